"""What programs from a `Builder` compute, keep and refuse."""

import re

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import abele
from abele import ops
from abele.dialects.reference.interpreter import Interpreter

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 3, 4)).astype(np.float32)
M = RANDOM.normal(size=(4, 5)).astype(np.float32)
LABELS = np.array([[0, 3, -100], [1, 1, 2]])


@pytest.fixture
def b():
    return abele.Builder()


def evaluated(function, x=X):
    b = abele.Builder()
    with b.in_sequence():
        b.output("y", function(b.input("x", x.shape, x.dtype)))
    module = b.trace.module()
    module.verify()
    return Interpreter(module, b.trace.bound).run({"x": x})["y"]


def assign(x, key, value):
    x[key] = value
    return x


def add_at(x, key):
    x[key] += 1
    return x


@pytest.mark.parametrize(
    "formula",
    [
        lambda np_, x: (1 - x) * 2 / (3 + x**2) - abs(-x) + 2**x,
        lambda np_, x: M[:, 0] * x + X[0],
        lambda np_, x: np_.where((x > 0) & ~(x >= 1) | (x == X), x, 0.5),
        lambda np_, x: np_.where(x < 0, 1, 0.5).astype("float32"),
        lambda np_, x: x @ M + (x @ M[:, 0])[..., None] + X[0, 0] @ (x[0, 0] @ M * M),
        lambda np_, x: x.T.reshape(-1, 6).transpose(1, 0).reshape((4, 6))[1:, ::-2],
        lambda np_, x: x[-1, ..., None, 1:100],
        lambda np_, x: x[:, [2, 0], [[1], [3]]],
        lambda np_, x: x[1, np_.argmax(x[0], 0)],
        lambda np_, x: x[:, 3:],
        lambda np_, x: assign(x, (0, slice(None), slice(None, None, -2)), 7),
        lambda np_, x: assign(x, (slice(None), [2, 0]), x[0, 1] * 2),
        lambda np_, x: add_at(add_at(x, [1]), (..., 0)),
        lambda np_, x: np_.concatenate([x, X, np_.broadcast_to(x[0, 0], (2, 1, 4))], axis=-2),
        lambda np_, x: np_.sum(x, (0, -1)) + np_.mean(x) + np_.prod(x, 0)[:, 0],
        lambda np_, x: np_.max(x, 1, keepdims=True) - np_.min(x, axis=2, keepdims=True),
        lambda np_, x: np_.log(np_.sqrt(np_.exp(np_.tanh(x)))) + np_.sin(x) * np_.cos(x),
        lambda np_, x: np_.subtract(np_.maximum(x, 0), np_.multiply(2, np_.minimum(x, X[0]))),
        lambda np_, x: sum(x),
    ],
)
def test_numpy_formulas(formula):
    expected = formula(np, X.copy())
    actual = evaluated(lambda x: formula(ops, x))
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


IMAGE = RANDOM.normal(size=(2, 4, 7, 6)).astype(np.float32)
KERNEL = RANDOM.normal(size=(6, 2, 3, 2)).astype(np.float32)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("function", "kind", "arrays", "attributes"),
    [
        (
            lambda x: ops.conv(x, KERNEL, (2, 1), (1, 0, 2, 1), (1, 2), groups=2),
            "Conv",
            [IMAGE, KERNEL],
            {"strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2], "group": 2},
        ),
        (lambda x: ops.max_pool(x, 3, 2, 1), "MaxPool", [IMAGE], WINDOW),
        (lambda x: ops.average_pool(x, (3, 3), 2, (1, 1)), "AveragePool", [IMAGE], WINDOW),
        (lambda x: ops.softmax(x, 1), "Softmax", [X], {"axis": 1}),
        (lambda x: ops.gather(x, [[3, -1]], 2), "Gather", [X, np.array([[3, -1]])], {"axis": 2}),
        (lambda x: ops.layer_norm(x, *X, axis=1), "LayerNormalization", [X, *X], {"axis": 1}),
        (
            lambda x: ops.nll_loss(ops.log_softmax(x, 1).transpose(0, 2, 1), LABELS),
            "SoftmaxCrossEntropyLoss",
            [X.transpose(0, 2, 1), LABELS],
            {"ignore_index": -100},
        ),
        *(
            (
                lambda x, how=how: ops.cross_entropy(x.transpose(0, 2, 1), LABELS, reduction=how),
                "SoftmaxCrossEntropyLoss",
                [X.transpose(0, 2, 1), LABELS],
                {"ignore_index": -100, "reduction": how},
            )
            for how in ("mean", "sum", "none")
        ),
    ],
)
def test_layers_match_onnxruntime(function, kind, arrays, attributes):
    feed = {f"x{n}": array for n, array in enumerate(arrays)}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(
        [helper.make_node(kind, feed, ["y"], **attributes)], "", inputs, [output]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    np.testing.assert_allclose(evaluated(function, arrays[0]), expected, atol=1e-5, strict=True)


def test_losses_on_differences():
    np.testing.assert_allclose(evaluated(ops.l1_loss), np.abs(X).mean(), rtol=1e-6)
    loss = evaluated(lambda x: ops.mse_loss(x, X * 3, "sum"))
    np.testing.assert_allclose(loss, (4 * X * X).sum(), rtol=1e-6)


def test_variables_keep_writes_and_inputs_do_not(b):
    start = np.zeros((40, 40), np.float32)
    w, x = b.variable("w", start), b.input("x", (40,))
    start += 100
    with b.in_sequence():
        b.output("before", w[1])
        x *= 2
        w.T.reshape(-1)[1::40] += x
        b.output("after", w[1])
    fed = np.ones(40, np.float32)
    with abele.InferenceSession(b) as session:
        assert not session.weight("w").any()
        for run in range(2):
            before, after = session.run(None, {"x": fed})
            assert (set(before), set(after), set(fed)) == ({2 * run}, {2 * run + 2}, {1})
        assert session.weight("w").sum(axis=1).tolist() == [0, 160] + [0] * 38


def test_a_session_keeps_the_program_that_it_was_made_from(b):
    w = b.variable("w", [1.0, 2.0])
    with b.in_sequence():
        b.output("y", w)
        with abele.InferenceSession(b) as first:
            b.output("z", ops.add_(w, 1))
            assert [y.tolist() for y in first.run(None, {})] == [[1, 2]]
            assert '"z"' not in first.ir()
    with abele.InferenceSession(b) as second:
        assert [y.tolist() for y in second.run(None, {})] == [[1, 2], [2, 3]]


def test_calls_that_do_the_same_share_a_function(b):
    def layer(x):
        with b.in_sequence():
            return ops.relu(x @ w)

    x, w = b.input("x", X.shape), b.variable("w", M)
    first = ops.call(layer, x) + ops.call(layer, x[0])
    w = b.variable("twice", 2 * M)
    b.output("y", first + ops.call(layer, x))
    assert (str(b).count("func.func private"), str(b).count("func.call")) == (2, 3)
    y = np.maximum(X @ M, 0)
    np.testing.assert_allclose(abele.InferenceSession(b).run(None, {"x": X})[0], 3 * y + y[0], 1e-5)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_repeat_means_a_python_loop(count):
    def step(a, b, total):
        total += a
        a *= 2
        return b + 0, a + b

    def program(x, repeat):
        a, b, total = x[0, 0], x[0, 1], x[1, 2]
        x[1, 0], x[1, 1] = repeat(step, count, a, b, total)
        return x

    def loop(body, count, a, b, total):
        for _ in range(count):
            a, b = body(a, b, total)
        return a, b

    expected = program(X.copy(), loop)
    np.testing.assert_array_equal(evaluated(lambda x: program(x, ops.repeat)), expected)


def test_placement_nests_and_stated_order_does_not_block_fusion(b):
    x = b.input("x", (4,))
    with b.in_sequence(), b.placed(phase=1, device=0):
        y = ops.exp(ops.relu_(x) + 1)
        with b.placed(phase=2):
            b.output("y", ops.tanh(y))
    schedule = abele.InferenceSession(b, abele.Options(phases=3)).schedule()
    assert [(op.phase, op.device) for op in schedule if op.op == "graph.fused"] == [(1, 0), (2, 0)]


def leaked(x):
    inner = []
    ops.call(lambda y: inner.append(y + 1), x)
    return inner[0]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda b, x: x + b.constant(M), r"\+: shapes must broadcast together, got \[2, 3\] and"),
        (lambda b, x: x @ x, "matmul: the contracted axes must be of one size"),
        (lambda b, x: x * b.input("i", (), "int32"), "one element type, got .float32, int32"),
        (lambda b, x: x.astype(int) + 0.5, "int64 cannot hold 0.5"),
        (lambda b, x: x + abele.Builder().constant(1.0), "different builders"),
        (lambda b, x: abele.Builder().output("y", x), "another builder"),
        (lambda b, x: b.variable("x", M), "the name 'x' is taken"),
        (lambda b, x: [b.output("y", x), b.output("y", x)], "an output 'y' already"),
        (lambda b, x: b.output(x, "y"), "must be a name, got Tensor"),
        (lambda b, x: b.input("z", (-1, 2)), "sizes must not be negative"),
        (lambda b, x: b.input("z", 2, "complex64"), "the type must be one of"),
        (lambda b, x: ops.add_(x[0], x), "to work in place there must be one result"),
        (lambda b, x: ops.copy_(x[0], x), r"the source must broadcast to \[3\]"),
        (lambda b, x: ops.relu_(ops.broadcast_to(x, (4, 2, 3))[0]), "cannot write to a broadcast"),
        (lambda b, x: ops.relu_(b.constant(M).T), "cannot write to a constant"),
        (lambda b, x: ops.relu(M), "expected a tensor, got ndarray"),
        (lambda b, x: ops.sum(x, 2), "axis 2 is out of range"),
        (lambda b, x: x.reshape(4, -1), "must hold 6 elements"),
        (lambda b, x: x[2], "index 2 is out of range"),
        (lambda b, x: x[x > 0], "use ops.where"),
        (lambda b, x: x[0, 0, 0], "at most 2 axes"),
        (lambda b, x: 1 if x else 0, "no value until the program runs"),
        (lambda b, x: ops.mse_loss(x, x[0]), "the target must have shape"),
        (lambda b, x: leaked(x) + 1, "made inside a function"),
        (lambda b, x: ops.repeat(ops.transpose, 2, x), "types of the first arguments"),
        (lambda b, x: b.placed(phase=-1), "must not be negative"),
    ],
)
def test_a_mistake_points_at_its_line(b, mistake, cause):
    line = f"{re.escape(__file__)}:{mistake.__code__.co_firstlineno}"
    with pytest.raises(abele.ModelError, match=f"^{line}: .*{cause}"):
        mistake(b, b.input("x", (2, 3)))


def test_a_function_cannot_write_a_broadcast_argument(b):
    ops.call(ops.relu_, ops.broadcast_to(b.input("x", (3,)), (2, 3)))
    with pytest.raises(
        abele.ModelError, match=r"test_builder.py:\d+: cannot write through a broad"
    ):
        abele.InferenceSession(b)


def test_the_examples_in_the_docs_run(root):
    examples = re.findall(
        r"```python\n(.*?)```", (root / "docs/guide/builder.md").read_text(), re.DOTALL
    )
    assert len(examples) >= 3
    exec("\n".join(examples), {})


def test_the_docs_name_every_op(root):
    text = (root / "docs/guide/builder.md").read_text()
    assert [name for name in ops.__all__ if not re.search(rf"`(ops\.)?{name}[`(]", text)] == []
