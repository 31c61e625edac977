"""Replicas that divide a batch must train as one does on all of it, wherever the state lies."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers import replicated
from helpers.onnx_models import f32, i64, noise
from helpers.replicated import ON_IO_TILES, interpreted_steps, sharded, split, step_module
from helpers.small_models import classifier, classifier_loss, examples, parse, save
from helpers.training import ops_of, parsed

from abele import SGD, Adam, AdamW, Lamb, Location, OptionError, Options
from abele.compiler.pipeline import passes_for, pipeline_text
from abele.dialects.exchange.collectives import (
    AllGatherOp,
    AllReduceOp,
    CollectiveOp,
    ReduceScatterOp,
)
from abele.dialects.exchange.transfers import LoadOp, StoreOp
from abele.dialects.graph import Tiles, VariableOp, placement_of
from abele.dialects.names import label_of
from abele.dialects.types import size_of
from abele.frontend.mlir.printer import print_module
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.runtime.machine import Machine
from abele.session.model import Model
from abele.support.conventions.replicas import in_lockstep
from abele.support.plan import Plan

WEIGHTS = {"u": noise(4, 5) / 2, "b": noise(5), "v": noise(5, 3) / 2}
BATCH = {"x": noise(7, 4), "labels": i64([0, -100, -100, 1, 2, -100, 1])}
OPTIMIZERS = {
    "adamw": AdamW(0.05, weight_decay=0.1),
    "momentum": SGD(0.1, momentum=0.9, clip_norm=0.1),
    "lamb": Lamb(0.05, weight_decay=0.1, clip_norm=0.1),
}
EVERYTHING = dict.fromkeys(("weights", "optimizer_state", "accumulators"), sharded())
REMOTE = dict.fromkeys(EVERYTHING, sharded(remote=True))


def network(dtype="float", weights=WEIGHTS):
    graph = f"""network ({dtype}[N, 4] x) => ({dtype}[N, C] y) {{
        p = MatMul(x, u)
        q = Add(p, b)
        h = Tanh(q)
        y = MatMul(h, v)
    }}"""
    cast = np.float32 if dtype == "float" else np.float16
    return parse(graph, **{name: cast(x) for name, x in weights.items()})


@cache
def alone(optimizer, accumulation_steps):
    training = TrainingSpec("cross-entropy", OPTIMIZERS[optimizer])
    options = Options(accumulation_steps=accumulation_steps)
    return interpreted_steps(network(), [BATCH], options, training, WEIGHTS, steps=4)


@pytest.mark.parametrize(
    ("optimizer", "sizes", "fields"),
    [
        ("adamw", [3, 4], {}),
        ("lamb", [1, 2, 4], {}),
        ("adamw", [3, 4], {"micro_batches": 2}),
        ("adamw", [3, 4], {"optimizer_state": sharded()}),
        ("lamb", [1, 2, 4], {"optimizer_state": sharded()}),
        ("momentum", [3, 4], {"weights": sharded()}),
        ("lamb", [3, 4], {"weights": sharded(remote=True)}),
        ("lamb", [3, 2, 2], EVERYTHING),
        ("momentum", [3, 4], {**EVERYTHING, "accumulation_steps": 2}),
        ("adamw", [3, 4], {"accumulators": sharded(), "accumulation_steps": 2}),
        ("lamb", [3, 4], {"optimizer_state": sharded(remote=True), "accumulation_steps": 2}),
        ("adamw", [3, 4], {**REMOTE, "micro_batches": 3, "batch_method": "loop"}),
        ("lamb", [3, 4], {**REMOTE, "phases": 2, "stages": 2, "micro_batches": 2}),
        ("adamw", [3, 4], {**EVERYTHING, "phases": 2, "phase_schedule": "batch"}),
        ("adamw", [3, 4], {"locations": {"optimizer.first_moment.u": sharded(), "v": sharded()}}),
        ("momentum", [3, 4], {"optimizer_state": sharded(**ON_IO_TILES), "io_tiles": 2}),
    ],
)
def test_replicas_train_as_one_does(optimizer, sizes, fields):
    options = Options(**fields)
    training = TrainingSpec("cross-entropy", OPTIMIZERS[optimizer], replicas=len(sizes))
    (wanted,), wanted_weights = alone(optimizer, options.accumulation_steps)
    parts = split(BATCH, sizes)
    outputs, weights = interpreted_steps(network(), parts, options, training, WEIGHTS, steps=4)
    for steps in outputs:
        np.testing.assert_allclose([x["loss"] for x in steps], [x["loss"] for x in wanted], 1e-5)
    for name, array in weights.items():
        np.testing.assert_allclose(array, wanted_weights[name], 1e-4, 1e-6, err_msg=name)


def test_half_weights_are_rounded_from_a_sharded_master():
    batch = BATCH | {"x": np.float16(BATCH["x"])}
    training = TrainingSpec("cross-entropy", OPTIMIZERS["adamw"], replicas=2)
    whole, shards = (
        interpreted_steps(network("float16"), split(batch, [3, 4]), options, training, WEIGHTS, 3)[
            1
        ]
        for options in (Options(), Options(optimizer_state=sharded()))
    )
    for name, array in shards.items():
        np.testing.assert_array_equal(array, whole[name], strict=True)


def test_sharded_state_takes_one_scatter_and_one_gather_for_each_weight():
    training = TrainingSpec("cross-entropy", OPTIMIZERS["adamw"], replicas=2)
    options = Options(optimizer_state=replace(sharded(), min_sharded_elements=6))
    module, _ = step_module(network(), BATCH, options, training)
    assert [label_of(op) for op in ops_of(module, ReduceScatterOp)] == ["v", "u"]
    assert [op.result.type.get_shape() for op in ops_of(module, AllGatherOp)] == [(5, 3), (4, 5)]
    # The scalars are the count of labels, the loss, and the checksum of the gradients' shards.
    assert sorted(size_of(op.result) for op in ops_of(module, AllReduceOp)) == [1, 1, 1, 5]
    sizes = {op.variable_name: size_of(op.type) for op in ops_of(module, VariableOp)}
    assert [sizes[f"optimizer.second_moment.{name}"] for name in "ubv"] == [10, 5, 8]


@pytest.mark.parametrize(
    "formula",
    [
        "loss = ReduceMean<keepdims = 0>(e)",
        "r = ReduceSum<keepdims = 0>(e, one) loss = ReduceMean<keepdims = 0>(r)",
        "m = ReduceMean<keepdims = 0>(e, zero) loss = ReduceSum<keepdims = 0>(m)",
        "m = ReduceMean<keepdims = 0>(e) loss = Sqrt(m)",
        "m = ReduceMean<keepdims = 0>(e) p = ReduceSumSquare<keepdims = 0>(u) loss = Add(m, p)",
        "s = ReduceSum<keepdims = 0>(e) t = ReduceL1<keepdims = 0>(y) loss = Div(s, t)",
        """s = ReduceSum<keepdims = 0>(e) d = Shape(x) n = Gather(d, zero) c = Cast<to = 1>(n)
        loss = Div(s, c)""",
        """k = Greater(x, half) f = Cast<to = 1>(k) n = ReduceSum<keepdims = 0>(f)
        c = Max(n, half) i = Reciprocal(c) s = ReduceSum<keepdims = 0>(e) loss = Mul(i, s)""",
        "s = ReduceSum<keepdims = 0>(e) loss = Mul(s, half)",
        "s = ReduceSum<keepdims = 0>(e) m = ReduceMean<keepdims = 0>(y) loss = Sub(s, m)",
    ],
)
def test_a_loss_of_the_model_has_its_value_on_the_whole_batch(formula):
    graph = f"m (float[N, 4] x) => (float loss) {{ y = MatMul(x, u) e = Mul(y, y) {formula} }}"
    constants = {"zero": i64([0]), "one": i64([1]), "half": f32(0.5)}
    model, batch = parse(graph, u=WEIGHTS["u"], **constants), {"x": BATCH["x"]}
    training = TrainingSpec("loss", SGD(0.1), train=("u",))
    ((wanted,),), after = interpreted_steps(model, [batch], Options(), training, ["u"])
    outputs, weights = interpreted_steps(
        model, split(batch, [4, 1, 2]), Options(), replace(training, replicas=3), ["u"]
    )
    np.testing.assert_allclose([steps[0]["loss"] for steps in outputs], wanted["loss"], 1e-5)
    np.testing.assert_allclose(weights["u"], after["u"], 1e-4, 1e-6)


def test_replicas_drop_different_elements_and_share_their_statistics():
    graph = """m (float[N, 4] x) => (float[N, 4] y) {
        n = BatchNormalization(x, scale, bias, mean, var)
        y = Dropout(n, ratio, on)
    }"""
    vectors = {name: f32(np.ones(4)) for name in ("scale", "bias", "mean", "var")}
    model = parse(graph, ratio=f32(0.5), on=np.array(True), **vectors)
    parts = split({"x": noise(8, 4), "labels": noise(8, 4)}, [4, 4])
    training = TrainingSpec("mse", OPTIMIZERS["adamw"], fetch=("y",), replicas=2)
    options = Options(update_batch_norm=True)
    ((first,), (second,)), state = interpreted_steps(model, parts, options, training, ["mean"])
    assert ((first["y"] == 0) != (second["y"] == 0)).any()
    np.testing.assert_allclose(state["mean"], 0.9 + 0.1 * noise(8, 4).mean(0), 1e-5)


_GATHERS = {(-1, AllGatherOp): 2, (0, AllGatherOp): 1}
_SCATTERS = {(1, ReduceScatterOp): 1, (2, ReduceScatterOp): 2}
_TRANSFERS = {(-1, LoadOp): 2, (0, LoadOp): 1, (1, StoreOp): 1, (2, StoreOp): 2}
_BUCKETS = {(1, AllReduceOp): 1, (2, AllReduceOp): 1}


@pytest.mark.parametrize("case", replicated.CASES)
def test_the_schedule_of_three_weights_in_two_phases(case):
    model, weights = replicated.three_weights(*replicated.SIZES[0])
    training = TrainingSpec("loss", SGD(), replicas=2)
    module, _ = step_module(model, {"x": weights["D"]}, replicated.CASES[case], training)
    ops = [op for op in ops_of(module, CollectiveOp | LoadOp | StoreOp) if label_of(op) != "loss"]
    if "shards" in case:
        (checksum,) = [op for op in ops if isinstance(op, AllReduceOp)]
        assert (size_of(checksum.result), placement_of(checksum).phase) == (1, 2)
        ops.remove(checksum)
    wanted = (_GATHERS | _SCATTERS if "shards" in case else _BUCKETS) | (
        _TRANSFERS if "remote" in case else {}
    )
    assert Counter((placement_of(op).phase, type(op)) for op in ops) == wanted
    assert {placement_of(op).tiles for op in ops} == {Tiles.IO if " on IO" in case else None}
    if "shards" in case:
        lengths = {op.variable_name: size_of(op.type) for op in ops_of(module, VariableOp)}
        assert [lengths[name] for name in "ABD"] == [11, 18, 8]


def test_a_frozen_weight_is_sharded_too():
    model, batch = classifier(weight=noise(4, 17)), examples(4)
    training = TrainingSpec("cross-entropy", OPTIMIZERS["adamw"], train=("b",), replicas=3)
    options = Options(locations={"w": Location(sharded=True)})
    assert "shard_of<[4, 17], 3>" in str(step_module(model, batch, options, training)[0])
    outputs, _ = interpreted_steps(model, split(batch, [2, 1, 1]), options, training, [])
    assert outputs[0][0]["loss"] == pytest.approx(classifier_loss(batch, noise(4, 17)))


@pytest.mark.parametrize("shard_limit", [1, 8192, 10**6])
def test_a_plan_splits_the_sums_of_weights_that_are_not_sharded(shard_limit):
    shapes = {"u": (4, 4096), "b": (4096,), "v": (4096, 2)}
    model = network(weights={name: noise(*shape) / 64 for name, shape in shapes.items()})
    batch = BATCH | {"labels": BATCH["labels"] % 2}
    training = TrainingSpec("cross-entropy", OPTIMIZERS["adamw"])
    _, wanted = interpreted_steps(model, [batch], Options(), training, shapes, steps=2)
    training = replace(training, replicas=2, shard_limit=shard_limit)
    plan = Plan(piece=4096, scratch=1 << 17, window=1 << 14)
    parts = split(batch, [3, 4])
    _, weights = interpreted_steps(model, parts, Options(), training, shapes, 2, plan)
    for name, array in weights.items():
        np.testing.assert_allclose(array, wanted[name], 1e-3, 1e-5, err_msg=name)
    module, _ = step_module(model, batch, Options(), training, plan)
    assert max(size_of(op.input) for op in ops_of(module, AllReduceOp)) == 4096
    scattered = [label_of(op) for op in ops_of(module, ReduceScatterOp)]
    assert scattered == [name for name in "vu" if np.prod(shapes[name]) <= shard_limit]


ADAM = TrainingSpec("cross-entropy", Adam(0.05), replicas=2)


def test_after_each_pass_the_ir_parses_back_and_runs(abele_opt, tmp_path):
    source = open_source(path := save(classifier(), tmp_path / "m.onnx"))
    passes = passes_for(source, CompileRequest({"x": (4, 4)}, Options(**EVERYTHING), ADAM))
    module = source.transformed(passes[:1])
    for item in passes[1:]:
        text = print_module(source.apply(module, [item]))
        module = parsed(text)
        assert print_module(module) == text
    assert "tile.join" in abele_opt(path, "-p", pipeline_text(passes), "--check-numerics").out


@pytest.mark.parametrize("fields", [{"check_writes": True}, {"target": "ipu-mk2"}])
def test_compiled_steps_in_other_modes(fields):
    options, parts = Options(**EVERYTHING, **fields), split(examples(8), [4, 4])
    executable = Model(classifier()).executable(CompileRequest({"x": (4, 4)}, options, ADAM))
    wanted = classifier_loss(examples(8))

    def replica(peers):
        return Machine(1, peers=peers).load(executable).run(parts[peers.rank])["loss"]

    assert in_lockstep(2, replica) == pytest.approx([wanted] * 2, rel=1e-5)
    with pytest.raises(OptionError, match="the program is one of 2 replicas, and the job has 1"):
        Machine(1).load(executable)
