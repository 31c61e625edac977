"""The planner's promises, on programs of a few hundred kilobytes."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.planned import (
    VOCABULARY,
    WIDTH,
    convolutional,
    images,
    language_model,
    planned,
    tokens,
    traffic,
)
from helpers.small_models import parse, save

import abele
from abele import AdamW
from abele.compiler.planner.candidates import requirements_of
from abele.dialects import tile
from abele.frontend.opening import open_source
from abele.lowering.numba import emit
from abele.protocol.request import TrainingSpec
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine
from abele.runtime.requirements import MemoryRequirements
from abele.session.model import Model
from abele.session.training.checkpoint import Checkpoint
from abele.session.training.trainer import Trainer
from abele.support.errors import DoesNotFit
from abele.support.plan import Plan

KIB = 1024
TRAINING = TrainingSpec("cross-entropy", AdamW())
WEIGHTS = 4 * (4000 * 96 + 4 * 12 * 96 * 96)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    model = language_model(4, vocabulary=4000, width=96)
    return open_source(save(model, tmp_path_factory.mktemp("model") / "m.onnx"))


def test_a_program_that_fits_has_no_plan(source):
    plan, module = planned(source, tokens(1), 8192 * KIB)
    assert plan is None
    assert traffic(module) == (0, 0)


def test_inference_reads_only_what_is_not_resident_and_less_with_more_room(source):
    reads = []
    for room in (800 * KIB, 1600 * KIB, 2800 * KIB):
        _, module = planned(source, tokens(1), room)
        needs, (read, written) = requirements_of(module), traffic(module)
        assert 0.85 * room <= needs.peak <= room
        assert written == 0
        assert read <= 1.05 * (WEIGHTS - needs.variables)
        reads.append(read)
    assert reads == sorted(set(reads), reverse=True)


def test_training_writes_its_state_and_little_else(source):
    _, module = planned(source, tokens(), 4096 * KIB, TRAINING)
    needs = requirements_of(module)
    assert needs.peak <= 4096 * KIB
    assert traffic(module)[1] <= 1.05 * (3 * WEIGHTS - needs.variables)


@pytest.mark.parametrize("training", [None, TRAINING])
def test_the_least_that_is_named_works(tmp_path, training):
    source = open_source(save(language_model(0, vocabulary=500), tmp_path / "m.onnx"))
    with pytest.raises(DoesNotFit) as refusal:
        planned(source, tokens(), KIB, training)
    least = refusal.value.least
    assert requirements_of(planned(source, tokens(), least, training)[1]).peak <= least
    with pytest.raises(DoesNotFit):
        planned(source, tokens(), least - 1, training)
    assert training or refusal.value.tensor == "logits"


def test_a_batch_is_cut_where_activations_outweigh_weights_unless_the_user_has_chosen(tmp_path):
    source = open_source(save(convolutional(), tmp_path / "m.onnx"))
    plan, module = planned(source, images(64), 1024 * KIB, TRAINING)
    assert plan.micro_batches > 1
    written = traffic(module)[1]
    plan, module = planned(
        source, images(64), 2048 * KIB, TRAINING, micro_batches=1, recompute=False
    )
    assert (plan.micro_batches, plan.recompute) == (1, "none")
    assert traffic(module)[1] > 4 * written


@pytest.mark.parametrize("choice", [{"batch_schedule": "overlap-io"}, {"batch_context": "forward"}])
def test_a_choice_that_rules_out_a_loop_is_kept(choice, tmp_path):
    source = open_source(save(convolutional(), tmp_path / "m.onnx"))
    plan, module = planned(source, images(64), 2048 * KIB, TRAINING, **choice)
    assert plan is not None
    assert not any(isinstance(op, tile.RepeatOp) for op in module.walk())


def test_the_locations_that_a_user_gave_are_kept(source):
    locations = {"down3": abele.Location(remote=False), "scale0": abele.Location(remote=True)}
    _, module = planned(source, tokens(1), 600 * KIB, locations=locations)
    remote = {
        op.variable_name for op in module.ops if isinstance(op, tile.VariableOp) and op.remote
    }
    assert "down3" not in remote
    assert {"scale0", "down2"} <= remote


def test_weights_that_a_user_made_remote_are_still_split(source):
    _, module = planned(source, tokens(1), 600 * KIB, weights=abele.Location(remote=True))
    assert requirements_of(module).variables < KIB
    assert requirements_of(module).peak <= 600 * KIB


def test_an_output_that_no_memory_holds_is_named():
    graph = "m (float[N] x) => (float[M, N] y) { y = Expand(x, shape) }"
    source = open_source(parse(graph, shape=np.array([1 << 36, 2])))
    with pytest.raises(DoesNotFit, match="'y'"):
        planned(source, {"x": np.zeros(2)}, 1024 * KIB)


def test_a_quantized_weight_counts_as_the_floats_that_would_be_kept(tmp_path):
    lines = (f"f{n} = DequantizeLinear(w{n}, s) h{n + 1} = MatMul(h{n}, f{n})" for n in range(8))
    weights = {f"w{n}": np.full((128, 128), n, np.int8) for n in range(8)}
    graph = f"m (float[N, 128] h0) => (float[N, 128] h8) {{ {' '.join(lines)} }}"
    source = open_source(save(parse(graph, s=np.float32(0.5), **weights), tmp_path / "m.onnx"))
    _, module = planned(source, {"h0": np.zeros((1, 128))}, 400 * KIB)
    assert requirements_of(module).variables >= 128 * KIB
    assert requirements_of(module).peak <= 400 * KIB


@pytest.mark.parametrize("padding", ["", "a"])
def test_kernels_read_pieces_and_entries_at_any_offset_of_the_file(tmp_path, padding):
    model = language_model(1, width=256)
    model.producer_name = padding
    path, feed = save(model, tmp_path / "m.onnx"), {"ids": tokens(2)["ids"]}
    _, module = planned(open_source(path), feed, 1200 * KIB)
    executable = emit(module).compile(Cache())
    assert MemoryRequirements.of(executable) == requirements_of(module)
    program = Machine(2).load(executable)
    with abele.InferenceSession(path) as session:
        (expected,) = session.run(None, feed)
    np.testing.assert_allclose(program.run(feed)["logits"], expected, atol=1e-4)
    feed["ids"][1, 1] = VOCABULARY
    with pytest.raises(abele.InputError, match=f"gather0: index {VOCABULARY} is out of range"):
        program.run(feed)


def test_a_checkpoint_records_the_plan_and_resuming_follows_it(tmp_path):
    path, feed = save(language_model(0), tmp_path / "m.onnx"), tokens()
    optimizer = abele.SGD(lr=0.1, momentum=0.5)
    # The table stays in memory and its velocity does not, so both are updated in parts.
    plan = Plan(piece=16384, resident=4 * VOCABULARY * WIDTH, scratch=200 * KIB, window=64 * KIB)
    training = TrainingSpec("cross-entropy", optimizer)
    first = Trainer(
        Model(path), replace(training, plans=(("ids[4, 6]", plan),)), abele.Options(), 0
    )
    first.step(feed)
    first.save(tmp_path / "saved")
    assert list(Checkpoint.open(tmp_path / "saved").plans.values()) == [plan]
    expected = [first.step(feed)["loss"] for _ in range(2)]

    with abele.TrainingSession(path, loss="cross-entropy", optimizer=optimizer) as session:
        whole = [session.step(feed)["loss"] for _ in range(3)]
        np.testing.assert_allclose(whole[1:], expected, 1e-5)
        assert "tile.start_store" not in session.ir()
        session.load_checkpoint(tmp_path / "saved")
        assert [session.step(feed)["loss"] for _ in range(2)] == expected
        assert "tile.start_store" in session.ir()
