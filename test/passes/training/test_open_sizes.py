"""One step for open sizes must do what the static step does at each size."""

from dataclasses import replace
from functools import cache
from io import StringIO

import numpy as np
import pytest
from helpers.onnx_models import i64, noise
from helpers.open_models import (
    BATCH,
    LENGTH,
    after_steps,
    graph_ir,
    pictures,
    residual,
    texts,
    transformer,
)
from helpers.small_models import parse, save
from helpers.training import ops_of, parsed
from xdsl.printer import Printer

from abele import SGD, Lamb, Location
from abele.compiler.pipeline import graph_passes, passes_for
from abele.dialects import graph
from abele.dialects.exchange import transfers
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import is_open, most_elements_of, shape_of
from abele.frontend.mlir.printer import print_module
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.conventions.replicas import in_lockstep
from abele.support.dims import Undecided, symbol
from abele.support.plan import Plan

STEP = TrainingSpec("cross-entropy", SGD(0.5, momentum=0.5))
TIGHT = Plan(recompute="cheap", piece=600, scratch=20_000, window=4_000)
REMOTE = Location(remote=True, min_remote_elements=0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save(transformer(), tmp_path_factory.mktemp("model") / "m.onnx")


def assert_alike(actual, expected):
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, 1e-4, 1e-5, err_msg=name, strict=True)


@cache
def static_step(model, sizes, training=STEP):
    """A run of the static, unfused program. For no tokens, it is a run in which no label counts."""
    feed = texts(*sizes) if all(sizes) else texts(1, 1) | {"labels": i64([[-100]])}
    steps = after_steps(graph_ir(model, {"ids": feed["ids"].shape}, training, fuse=False), [feed])
    return {name: x for name, x in steps.items() if all(sizes) or "predictions" not in name}


@pytest.mark.parametrize(
    ("plan", "options"),
    [
        (None, {}),
        (None, {"recompute": True}),
        (None, {"phases": 2, "activations": REMOTE, "weights": REMOTE, "io_tiles": 1}),
        (TIGHT, {}),
        (TIGHT, {"fuse": False}),
    ],
)
def test_a_transformer_trains_with_the_same_dropout(model, plan, options):
    program = graph_ir(model, {"ids": (BATCH, LENGTH)}, STEP, plan, **options)
    for sizes in [(6, 24), (3, 17), (2, 0), (0, 5)]:
        assert_alike(after_steps(program, [texts(*sizes)]), static_step(model, sizes))
    assert bool(ops_of(program[0], graph.AttentionGradientOp)) == options.get("fuse", True)
    if plan:
        assert any(is_open(op.type) for op in ops_of(program[0], transfers.BufferOp))
        products = ops_of(program[0], graph.MatmulOp)
        scores = (op.result for op in products if shape_of(op.result)[1:] == (2, LENGTH, LENGTH))
        assert max(map(most_elements_of, scores), default=0) <= 2 * 24 * 24


@pytest.mark.parametrize(
    "options",
    [
        {"batch_method": "loop"},
        {"batch_method": "unroll-static"},
        {"batch_context": "forward"},
    ],
)
def test_micro_batches_leave_the_length_open(model, options):
    program = graph_ir(model, {"ids": (3, LENGTH)}, STEP, micro_batches=2, **options)
    for sizes in [(3, 17), (3, 0)]:
        assert_alike(after_steps(program, [texts(*sizes)]), static_step(model, sizes))
    # The product on the rows of all sequences is cut too, at a stride that is open.
    products = ops_of(program[0], graph.MatmulOp)
    assert 3 * 24 * 8 not in {most_elements_of(op.result) for op in products}


def test_micro_batches_ask_for_the_batch_size(model):
    with pytest.raises(Undecided, match="it needs batch as a number"):
        graph_ir(model, {"ids": (BATCH, LENGTH)}, STEP, micro_batches=2)


def test_an_evaluation_in_pieces(model):
    evaluation = STEP.evaluation
    program = graph_ir(model, {"ids": (BATCH, LENGTH)}, evaluation, TIGHT)
    for sizes in [(3, 17), (2, 0)]:
        actual = after_steps(program, [texts(*sizes)])
        assert_alike(actual, static_step(model, sizes, evaluation))


@pytest.mark.parametrize("plan", [None, replace(TIGHT, piece=100)])
def test_a_convolutional_net_on_open_sides(plan, tmp_path):
    path, training = save(residual(), tmp_path / "m.onnx"), replace(STEP, optimizer=Lamb(eps=0.1))
    shape = symbol("batch", 1, 6), 3, symbol("height", 1, 16), symbol("width", 1, 16)
    program = graph_ir(path, {"x": shape}, training, plan)
    for sizes in [(5, 16, 11), (2, 1, 6)]:
        feeds = [pictures(*sizes)]
        static = graph_ir(path, {"x": feeds[0]["x"].shape}, training)
        assert_alike(after_steps(program, feeds), after_steps(static, feeds))


def sequence_model(formula):
    """A model whose `loss` follows by a formula from `h`, of shape `[batch, length, 3]`."""
    graph = f"m (float[batch, length, 4] x) => (float loss) {{ h = MatMul(x, w) {formula} }}"
    numbers = {"zero": 0, "one": 1, "two": 2, "three": 3, "last": -1, "back": -2, "far": 99}
    constants = {name: i64([n]) for name, n in (numbers | {"before": -99}).items()}
    return parse(graph, w=noise(4, 3), **constants)


SEQUENCES = {"x": (BATCH, LENGTH, 4)}
OWN_LOSS = TrainingSpec("loss", SGD(1.0), train=("w",))


@pytest.mark.parametrize(
    "formula",
    [
        "y = Slice(h, one, far, one)",
        "y = Slice(h, zero, last, one)",
        "y = Slice(h, two, far, one, three)",
        "y = Slice(h, back, before, one, back)",
        "a = Slice(h, zero, two, one) b = Slice(h, two, far, one) y = Concat<axis = 1>(b, h, a)",
        "m = ReduceMean(h, one) y = Mul(h, m)",
        "m = ReduceMax(h, one) y = Sub(h, m)",
        "y = CumSum(h, one)",
        "y = LayerNormalization<axis = 1>(h, gain)",
        "c = Unsqueeze(h, two) y = AveragePool<kernel_shape = [1, 2]>(c)",
        "i = ArgMax<axis = 2>(h) y = GatherElements<axis = 2>(h, i)",
    ],
)
def test_gradients_along_an_open_axis(formula):
    ending = "t = Tanh(y) s = CumSum(t, one) loss = ReduceSumSquare<keepdims = 0>(s)"
    model = sequence_model(f"gain = Constant<value_float = 2.0>() {formula} {ending}")
    program = graph_ir(model, SEQUENCES, OWN_LOSS)
    assert_alike(after_steps(program, [{"x": noise(2, 0, 4)}]), {"w": noise(4, 3)})
    for length in (3, 7):
        feeds = [{"x": noise(2, length, 4)}]
        static = graph_ir(model, {"x": (2, length, 4)}, OWN_LOSS, fuse=False)
        assert_alike(after_steps(program, feeds), after_steps(static, feeds))


@pytest.mark.parametrize(
    ("formula", "counts"),
    [
        ("loss = ReduceMean<keepdims = 0>(e)", lambda batch, length: batch * length * 3),
        ("n = Size(e) c = Cast<to = 1>(n) loss = Div(s, c)", lambda b, length: b * length * 3),
        ("d = Shape(x) n = Gather(d, zero) c = Cast<to = 1>(n) loss = Div(s, c)", lambda b, _: b),
        ("loss = Identity(s)", None),
    ],
)
@pytest.mark.parametrize(("replicas", "steps"), [(1, 2), (2, 1)])
def test_batches_of_different_lengths_weigh_by_their_counts(formula, counts, replicas, steps):
    model = sequence_model(f"e = Mul(h, h) s = ReduceSum<keepdims = 0>(e) {formula}")
    parts, training = [noise(2, 5, 4), noise(3, 2, 4)], replace(OWN_LOSS, replicas=replicas)
    program = graph_ir(model, SEQUENCES, training, accumulation_steps=steps)

    def replica(peers):
        interpreter = Interpreter(*program, peers)
        for x in parts[peers.rank :: replicas]:
            interpreter.run({"x": x})
        return interpreter.variable("w")

    rows, w = np.concatenate([x.reshape(-1, 4) for x in parts]), noise(4, 3)
    count = sum(counts(*x.shape[:2]) for x in parts) if counts else 1
    for trained in in_lockstep(replicas, replica):
        np.testing.assert_allclose(trained, w - 2 * rows.T @ rows @ w / count, 1e-4, 1e-5)


@pytest.mark.parametrize("label_shape", [(LENGTH,), (7,)])
def test_the_labels_tell_where_the_classes_are(label_shape):
    graph = "m (float[batch, 4, length] x) => (float[batch, 3, length] y) { y = MatMul(w, x) }"
    source = open_source(parse(graph, w=noise(3, 4)))
    request = CompileRequest({"x": (BATCH, 4, LENGTH)}, training=STEP, label_shape=label_shape)
    module = source.transformed(graph_passes(passes_for(source, request)))
    x, labels = noise(2, 4, 7), np.arange(14).reshape(2, 7) % 3
    y = np.exp(noise(3, 4) @ x)
    wanted = -np.log(np.take_along_axis(y / y.sum(1, keepdims=True), labels[:, None], 1)).mean()
    loss = Interpreter(module, source.bound).run({"x": x, "labels": labels})["loss"]
    np.testing.assert_allclose(loss, wanted, 1e-5)


@pytest.mark.parametrize("reduction", ["Mean", "Max"])
def test_an_open_axis_is_reduced_in_pieces_that_may_be_empty(reduction):
    formula = f"t = Tanh(h) m = Reduce{reduction}(t, one) loss = ReduceSumSquare<keepdims = 0>(m)"
    model, plan = sequence_model(formula), Plan(piece=16, resident=999, scratch=99_999)
    program = graph_ir(model, {"x": (1, LENGTH, 4)}, OWN_LOSS, plan)
    assert max(most_elements_of(op.input) for op in ops_of(program[0], graph.ReduceOp)) <= 16
    for length in (1, 7, 24):
        feeds = [{"x": noise(1, length, 4)}]
        static = graph_ir(model, {"x": (1, length, 4)}, OWN_LOSS)
        assert_alike(after_steps(program, feeds), after_steps(static, feeds))


def test_a_step_round_trips_after_every_pass():
    formula = "y = Slice(h, one, far, one, two) e = Exp(y) loss = ReduceMean<keepdims = 0>(e)"
    source, module, texts_seen = open_source(sequence_model(formula)), None, set()
    request = CompileRequest(SEQUENCES, training=replace(OWN_LOSS, replicas=2))
    for item in graph_passes(passes_for(source, request, Plan(piece=100))):
        module = source.apply(module, [item]) if module else source.transformed([item])
        if (body := str(module.body.block.last_op)) in texts_seen:
            continue
        texts_seen.add(body)
        Printer(generic := StringIO(), print_generic_format=True).print_op(module)
        for text in (print_module(module), generic.getvalue()):
            assert print_module(parsed(text)) == print_module(module), item.name
