"""Phases and locations as a user meets them: in options, sessions and commands."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import phased_models
from helpers import small_models as models
from helpers.compiled import parse
from helpers.phased_models import ON_DEMAND, REMOTE, everything, one_lane, table_of

import abele
from abele.compiler.pipeline import pipeline, pipeline_text
from abele.dialects.registry import new_context
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.session.model import Model
from abele.session.programs import ProgramCache

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def unplaced(layers, width=100):
    model, inputs = one_lane(layers, 1, (8, width), (width, width))
    for node in model.graph.node:
        kept = [attribute for attribute in node.attribute if not attribute.name.startswith("__")]
        del node.attribute[:]
        node.attribute.extend(kept)
    return model, inputs


def executable(model, inputs, training=None, **fields):
    runner = ProgramCache(Model(model), CompileRequest({}, abele.Options(**fields), training))
    return runner.specialize(inputs).program.executable


def test_every_op_gets_a_phase_and_all_work_a_device():
    model, _ = unplaced(6)
    options = abele.Options(phases=3, stages=2, outline=False)
    schedule = abele.TrainingSession(model, options=options).schedule()
    phases = [item.phase for item in schedule]
    assert phases == sorted(phases)
    products = [(item.phase, item.device) for item in schedule if item.op == "graph.matmul"]
    counts = {(0, 0): 2, (1, 1): 2, (2, 0): 2 + 4, (3, 1): 4, (4, 0): 3}
    assert products == [place for place, count in counts.items() for _ in range(count)]


@pytest.mark.parametrize(("location", "resident"), [(ON_DEMAND, 1), (REMOTE, 2)])
def test_a_weight_takes_memory_only_around_its_phase(location, resident):
    streamed = executable(*unplaced(12), phases=12, weights=location)
    assert streamed.state_bytes < 1000
    assert resident < streamed.scratch_bytes / (4 * 100 * 100) < resident + 0.5


def test_an_update_overwrites_the_state_that_it_loads():
    training = TrainingSpec("loss", abele.Adam())
    step = executable(*unplaced(1, width=400), training, **everything(ON_DEMAND))
    assert 4 < step.scratch_bytes / (4 * 400 * 400) < 4.5


def test_clipped_updates_take_turns_in_further_phases():
    model, _, options = phased_models.stride_two(n=3)
    trainer = abele.TrainingSession(model, "loss", abele.SGD(clip_norm=1), options)
    table = table_of(trainer.schedule())
    assert [(phase, row["SS"]) for phase, row in table.items() if "SS" in row] == [
        (9, 1),
        (11, 1),
        (13, 1),
    ]


@pytest.mark.parametrize(("gap", "loads"), [(0, 7), (2, 6), (4, 5), (6, 4)])
def test_the_gap_says_how_long_a_weight_stays(gap, loads):
    options = abele.Options(phases=4, weights=abele.Location(True, gap=gap), merge_exchange=False)
    table = table_of(abele.TrainingSession(unplaced(4)[0], options=options).schedule())
    assert sum(row.get("PL", 0) for row in table.values()) == loads


def test_a_tensors_own_location_overrides_its_class():
    own = {"w1": abele.Location(), "r0": ON_DEMAND, "optimizer.first_moment.w2": REMOTE}
    options = abele.Options(phases=4, weights=REMOTE, locations=own)
    text = abele.TrainingSession(unplaced(4)[0], options=options).ir("graph-assign-rows")
    remote = [line.split("@")[1].split()[0] for line in text.splitlines() if " remote @" in line]
    assert remote == ["w0", "w2", "w3", "optimizer.first_moment.w2"]
    assert text.count("exchange.buffer") == 1


@pytest.mark.parametrize("accumulation_steps", [1, 2])
def test_remote_state_is_saved_resumed_and_exported(accumulation_steps):
    model, inputs = unplaced(3)
    path = models.save(model, "model.onnx")
    plain = abele.Options(accumulation_steps=accumulation_steps)
    remote = abele.Options(accumulation_steps=accumulation_steps, phases=3, **everything(REMOTE))
    expected, trainer = abele.TrainingSession(path, options=plain), None
    for options in (remote, plain, remote, remote):
        is_resumed, trainer = trainer is not None, abele.TrainingSession(path, options=options)
        if is_resumed:
            trainer.load_checkpoint("checkpoint")
        np.testing.assert_allclose(
            trainer.step(inputs)["loss"], expected.step(inputs)["loss"], 1e-5
        )
        trainer.save_checkpoint("checkpoint")
    trainer.export("tuned.onnx")
    for tensor in onnx.load("tuned.onnx").graph.initializer:
        exported = onnx.numpy_helper.to_array(tensor)
        np.testing.assert_array_equal(exported, trainer.weight(tensor.name))
        np.testing.assert_allclose(exported, expected.weight(tensor.name), atol=1e-5)


def test_a_config_streams_and_the_profile_has_the_waits(abele_cli, abele_opt, tmp_path):
    model, inputs = unplaced(3)
    models.save(model, "m.onnx")
    np.savez("x.npz", **inputs)
    (tmp_path / "c.toml").write_text(
        'phases = 3\n[weights]\nremote = true\n[locations.w1]\nremote = true\nio = "on-demand"\n'
    )
    flags = "m.onnx", "--input", "x.npz", "--config", "c.toml"
    outcome = abele_cli("run", *flags, "--output", "y.npz", "--profile").check()
    assert "waiting for transfers" in outcome.out + outcome.err
    expected = abele.InferenceSession(model).run(["r2"], inputs)[0]
    np.testing.assert_allclose(np.load("y.npz")["r2"], expected, atol=1e-5)
    passes = abele_cli("plan", *flags, "--print-pipeline").check().out.strip()
    assert abele_opt("m.onnx", "-p", passes).check().out.count("tile.start_load") == 3


def test_phased_ir_keeps_its_numbers_and_parses_back_after_each_pass(abele_opt):
    model, _, options = phased_models.recomputed(n=4, k=2, size=8)
    models.save(model, "m.onnx")
    training = TrainingSpec("loss", abele.SGD(0.5, momentum=0.9))
    passes = pipeline(CompileRequest({}, replace(options, merge_exchange=True), training))
    names = [item.name for item in passes]
    first, last = names.index("graph-order-phases"), names.index("graph-assign-rows")
    front = "import-onnx{mode=training}," + pipeline_text(passes[:first])
    abele_opt("m.onnx", "-p", front, "-o", "ir.mlir").check()
    phasing = passes[first : last + 1]
    abele_opt("ir.mlir", "-p", pipeline_text(phasing), "--check-numerics").check()
    module = parse(text := Path("ir.mlir").read_text())
    for item in phasing:
        item.apply(new_context(), module)
        before, text = text, str(module)
        if text != before:
            module = parse(text)
            assert str(module) == text
    assert "exchange.multi" in text


def test_a_bad_location_in_ir_is_refused(abele_opt):
    Path("ir.mlir").write_text('module attributes {location = #graph.location<"far">} {}')
    abele_opt("ir.mlir").refused(1, "a location has no 'far'")


def test_options_with_locations_are_values():
    options = abele.Options(weights={"remote": True}, locations={"b": REMOTE, "a": ON_DEMAND})
    same = abele.Options(weights=REMOTE, locations={"a": ON_DEMAND, "b": REMOTE})
    assert pickle.loads(pickle.dumps(options)) == same
    assert (hash(options), repr(options)) == (hash(same), repr(same))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"phases": -1}, "phases must be a whole number from 0"),
        ({"stages": 0}, "stages must be a whole number from 1"),
        ({"io_tiles": -2}, "io_tiles must be a whole number from 0"),
        ({"phase_schedule": "fast"}, "phase_schedule must be one of interleaving, batch"),
        ({"weights": True}, "weights must be an abele.Location"),
        ({"weights": {"remot": True}}, "weights: a location has no 'remot'"),
        ({"weights": {"remote": 1}}, "remote must be true or false"),
        ({"activations": {"io": "lazy"}}, "io must be one of preload, on-demand"),
        ({"activations": {"load_tiles": "IO"}}, "load_tiles must be one of compute, io"),
        ({"locations": {"w": {"gap": -1}}}, "the location of 'w': gap must be a whole number"),
        ({"locations": ["w"]}, "locations must map tensors' names to locations"),
        ({"locations": {"w9": REMOTE}}, "locations names 'w9', but the model has no such tensor"),
        ({"locations": {"optimizer.moment.w0": REMOTE}}, "names 'optimizer.moment.w0', but"),
        ({"batch_method": "loop", "batch_schedule": "overlap-io"}, "which a loop cannot"),
        ({"accumulation_steps": 2}, "it needs training"),
        ({"phases": 4}, "is in phase 4, but the phases are 0 to 3"),
        ({"phases": 5, "stages": 3}, "on device 0, which differ modulo 3 stages"),
        ({"phases": 5, "micro_batches": 9}, "has a batch of 8, which cannot make 9 micro-batches"),
    ],
)
def test_a_mistake_is_refused(fields, message):
    model, _ = one_lane(3, 2, (8, 100), (100, 100))
    with pytest.raises(abele.Error, match=message):
        abele.InferenceSession(model, abele.Options(**fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"phases": 1}, "one phase is the same as none"),
        ({"phases": 2, "recompute": True, "locations": {"r0": REMOTE}}, "is recomputed"),
        ({"weights": {"sharded": True}}, "there is only one replica"),
    ],
)
def test_a_setting_without_effect_is_warned_of(fields, message):
    with pytest.warns(UserWarning, match=message):
        abele.TrainingSession(unplaced(2)[0], options=abele.Options(**fields)).schedule()
