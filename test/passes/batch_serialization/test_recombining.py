"""What looks across the batch gives the same results in micro-batches, and is cut where it can."""

from pathlib import Path

import numpy as np
import pytest
from helpers import small_models
from helpers.onnx_models import f32, i64, model_of, noise, op
from helpers.training import normal, ops_of, program, step_module, transformed

import abele
from abele import ops
from abele.dialects import graph
from abele.dialects.graph import Combiner, micro_batch_of
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import shape_of
from abele.passes.analysis.tiling import TILING_RULES
from abele.passes.batch_serialization.serialize import SerializeBatchPass

METHODS = ["unroll-dynamic", "unroll-static", "loop"]
WAYS = [
    {"batch_method": "unroll-dynamic", "batch_context": "forward"},
    {"batch_method": "unroll-static", "batch_context": "backward"},
    {"batch_method": "loop"},
]


def serialized(formula, method, count=3, **inputs):
    """The module in micro-batches, once its result is checked."""
    module = program(formula, {}, inputs)
    cut = transformed(module, SerializeBatchPass(count, method))
    got, wanted = (Interpreter(m).run(inputs)["loss"] for m in (cut, module))
    np.testing.assert_allclose(got, wanted, 1e-6 if got.itemsize < 8 else 1e-12, strict=True)
    return cut


def first_sizes(module, kind):
    return [shape_of(op.operands[0])[0] for op in ops_of(module, kind)]


def test_every_op_on_tensors_has_a_rule():
    computing = graph.TensorOp | graph.FusedOp
    assert {x for x in graph.Graph.operations if issubclass(x, computing)} <= set(TILING_RULES)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batch", [6, 7])
@pytest.mark.parametrize("combiner", sorted(set(Combiner) - {Combiner.REPLACE}))
def test_reductions_over_the_batch(combiner, batch, method):
    cut = serialized(lambda x: (x * x - 1).reduce(combiner, [0]), method, x=normal(batch, 2))
    assert batch not in first_sizes(cut, graph.ReduceOp)


def test_pieces_differ_by_one_row():
    cut = serialized(lambda x: x.apply(graph.ExpOp), "unroll-static", 4, x=normal(10, 2))
    assert first_sizes(cut, graph.ExpOp) == [3, 3, 2, 2]


ALONG_THE_BATCH = {
    graph.SoftmaxOp: lambda x: x.wrap(graph.SoftmaxOp(x.value, 0)),
    graph.ArgReduceOp: lambda x: x.wrap(graph.ArgReduceOp(Combiner.MAX, x.value, 0, False)),
    graph.ScanOp: lambda x: x.wrap(graph.ScanOp(Combiner.SUM, x.value, 0)),
    graph.SliceOp: lambda x: x.slice({0: range(1, 4)}),
    graph.GatherOp: lambda x: x.gather([x.like(np.arange(6)[::-1], (6,)).cast(np.dtype("i8"))], 0),
}


@pytest.mark.parametrize("method", ["unroll-dynamic", "loop"])
@pytest.mark.parametrize("kind", ALONG_THE_BATCH)
def test_an_op_along_the_batch_runs_whole(kind, method):
    cut = serialized(lambda x: ALONG_THE_BATCH[kind](x.apply(graph.ExpOp)), method, x=normal(6, 2))
    assert first_sizes(cut, kind) == [6]
    assert set(first_sizes(cut, graph.ExpOp)) == {2}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_the_batch_is_followed_into_a_merged_axis(order, method):
    def formula(x):
        rows = x.transpose(*order).reshape(30, 4)
        return rows.matmul(x.like(normal(4, 4))).apply(graph.TanhOp).reshape(2, 15, 4)

    cut = serialized(formula, method, x=normal(6, 5, 4))
    assert set(first_sizes(cut, graph.MatmulOp)) == {10}


@pytest.mark.parametrize("joins", [True, False])
def test_the_batch_is_joined_between_phases_on_request(joins):
    module = program(lambda x: x.apply(graph.ExpOp).apply(graph.SinOp), {}, {"x": normal(6, 2)})
    for phase, unary in enumerate(ops_of(module, graph.UnaryOp)):
        graph.place(unary, phase=phase)
    cut = transformed(module, SerializeBatchPass(3, "unroll-static", concat_on_phase_change=joins))
    order = [(x.name, micro_batch_of(x)) for x in ops_of(cut, graph.UnaryOp)]
    assert order == [(name, n) for name in ("graph.exp", "graph.sin") for n in range(3)]
    assert len(ops_of(cut, graph.ConcatOp)) == 1 + joins


def test_attention_is_cut():
    def formula(q, k, v):
        return q.wrap(graph.AttentionOp([q.value, k.value, v.value], [], None, False, q.dtype))

    cut = serialized(formula, "loop", q=noise(6, 2, 4), k=noise(6, 4, 5), v=noise(6, 5, 3))
    assert first_sizes(cut, graph.AttentionOp) == [2]


def assert_same_steps(model, batch, loss, fetch, count, **options):
    def two_steps(**way):
        interpreter = Interpreter(*step_module(model, batch, loss, fetch, **options, **way))
        return [interpreter.run(batch) for _ in range(2)]

    whole = two_steps()
    for way in WAYS:
        for got, wanted in zip(two_steps(micro_batches=count, **way), whole, strict=True):
            for name, array in wanted.items():
                np.testing.assert_allclose(got[name], array, 1e-4, 1e-5, err_msg=f"{name}, {way}")


def test_a_mean_divides_by_the_labels_of_the_whole_batch():
    batch = small_models.examples(7) | {"labels": i64([-100, -100, -100, 1, -100, 2, 0])}
    assert_same_steps(small_models.classifier(), batch, "cross-entropy", ("w.grad",), 3)


@pytest.mark.parametrize("count", [2, 5])
def test_dropout_has_one_mask_for_any_count(count):
    nodes = [op("MatMul", "x w", "h"), op("Dropout", "h ratio on", "kept"), op("Tanh", "kept")]
    batch = {"x": noise(5, 3, 4), "labels": noise(5, 3, 6)}
    model = model_of(nodes, {"x": batch["x"]}, w=noise(4, 6), ratio=f32(0.5), on=np.array(True))
    assert_same_steps(model, batch, "mse", ("kept", "w.grad"), count, recompute=count == 2)


def test_batch_statistics_are_those_of_the_whole_batch():
    nodes = [
        op("Conv", "x w", "c"),
        op("BatchNormalization", "c scale bias mean var", "n"),
        op("MaxPool", "n", kernel_shape=[2]),
    ]
    batch = {"x": noise(5, 3, 6), "labels": noise(5, 2, 4)}
    vectors = {name: f32([1, 2]) for name in ("scale", "bias", "mean", "var")}
    model = model_of(nodes, {"x": batch["x"]}, w=noise(2, 3, 2), **vectors)
    assert_same_steps(model, batch, "mse", ("w.grad", "y"), 2, update_batch_norm=True)


def test_accumulation_over_steps():
    model, batch = small_models.classifier(), small_models.examples(4)
    assert_same_steps(model, batch, "cross-entropy", (), 2, accumulation_steps=2)


def test_each_micro_batch_recomputes_alike():
    nodes = [op("MatMul", "x w", "h0"), *(op("Tanh", f"h{n}", f"h{n + 1}") for n in range(9))]
    batch = {"x": noise(6, 4), "labels": noise(6, 4)}
    model = model_of(nodes, {"x": batch["x"]}, "h9", w=noise(4, 4))
    options = {"recompute": True, "micro_batches": 3, "fuse": False, "outline": False}
    module, _ = step_module(model, batch, "mse", (), **options)
    again = [
        micro_batch_of(op) for op in ops_of(module, graph.TanhOp) if "recomputed" in op.attributes
    ]
    assert again.count(0) == again.count(1) == again.count(2) > 0


def test_the_body_of_a_call_is_cut():
    b = abele.Builder()
    b.output("y", ops.call(ops.relu, b.input("x", (6, 4))))
    session = abele.InferenceSession(b, abele.Options(micro_batches=2, outline=False))
    assert {entry.micro_batch for entry in session.schedule()} == {None, 0, 1}
    np.testing.assert_array_equal(session.run(None, {"x": noise(6, 4)})[0], noise(6, 4).clip(0))


def test_more_micro_batches_than_rows_are_refused():
    session = abele.InferenceSession(small_models.layer(), abele.Options(micro_batches=4))
    with pytest.raises(abele.Error, match=r"input 'x' has a batch of 3, .* 4 micro-batches"):
        session.run(None, {"x": small_models.rows(3)})


@pytest.mark.usefixtures("in_tmp_path")
def test_the_commands_take_a_last_batch_that_is_too_short(abele_cli):
    small_models.save(small_models.classifier(), "m.onnx")
    np.savez("d.npz", **(data := small_models.examples(5)))
    flags = ("m.onnx", "--batch-size", 4, "--micro-batches", 2)
    abele_cli("run", *flags, "--input", "d.npz", "--output", "y.npz").check()
    np.testing.assert_allclose(np.load("y.npz")["y"], data["x"] @ small_models.CLASSIFIER_WEIGHT)
    train = ("train", *flags, "--data", "d.npz", "--loss", "cross-entropy", "--output", "t.onnx")
    abele_cli(*train, "--micro-batches", 5).refused(2, "'x'", "batch of 4", "5 micro-batches")
    assert not Path("t.onnx").exists()
    abele_cli(*train, "--validation", "d.npz").check()
