"""PopART's layers against NumPy and onnxruntime, and their gradients against differences."""

import numpy as np
import pytest
from helpers.onnx_models import (
    assert_same,
    f32,
    graph_of,
    i64,
    imported,
    interpret,
    model_of,
    noise,
    op,
    run_onnxruntime,
)
from helpers.popart_models import graphcore, popart_model
from helpers.training import check_gradients, imported_for, normal
from xdsl.dialects.builtin import UnitAttr

import abele
from abele.dialects import graph

X, Y, AT = normal(3, 4), normal(3, 4, seed=1), np.uint32([2, 1])
PART = {"axes": [1, 0], "sizes": [2, 1]}


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def group_norm(x, s, b):
    rows = x.reshape(4, -1)
    mean, inverse = rows.mean(1), (rows.var(1) + 0.25) ** -0.5
    y = ((rows - mean[:, None]) * inverse[:, None]).reshape(x.shape)
    return y * s[:, None] + b[:, None], mean, inverse


def with_part(x, change):
    x = x.copy()
    x[1:2, 2:4] = change(x[1:2, 2:4])
    return x


CALLEE = graph_of([op("Mul", "p z", "q"), op("Sin", "q", "r")], "p", "r q")
CASES = {
    "gelu": (graphcore("Gelu", "x"), {"x": X}, gelu),
    "group norm": (
        graphcore("GroupNormalization", "x s b", "y mean inverse", num_groups=2, epsilon=0.25),
        {"x": normal(2, 4, 2), "s": normal(4), "b": normal(4, seed=1)},
        group_norm,
    ),
    "scale": (graphcore("Scale", "x", scale=-0.5), {"x": X}, lambda x: -x / 2),
    "scale by default": (graphcore("Scale", "x"), {"x": X}, lambda x: x),
    "scaled add": (
        graphcore("ScaledAdd", "x z", scale1=-3.0),
        {"x": X, "z": Y},
        lambda x, z: x - 3 * z,
    ),
    "scaled add of inputs": (
        graphcore("ScaledAdd", "x z s t", scale0=9.0, scale1=9.0),
        {"x": X, "z": Y, "s": normal(1), "t": normal(1, seed=1)},
        lambda x, z, s, t: s * x + t * z,
    ),
    **{
        f"loss {word}": (graphcore("IdentityLoss", "x", reduction=word), {"x": X}, reduce)
        for word, reduce in [("Sum", np.sum), ("Mean", np.mean), ("None", np.asarray)]
    },
    "checkpoint": (
        graphcore("CheckpointOutput", "x z", "y v"),
        {"x": X, "z": Y},
        lambda x, z: (x, z),
    ),
    "call": (
        graphcore("Call", "x", "y v", callee=CALLEE),
        {"x": X, "z": Y},
        lambda x, z: (np.sin(x * z), x * z),
    ),
    "dynamic add": (
        graphcore("DynamicAdd", "x at u", **PART),
        {"x": X, "u": normal(1, 2)},
        lambda x, u: with_part(x, lambda part: part + u),
    ),
    "dynamic zero": (
        graphcore("DynamicZero", "x at", **PART),
        {"x": X},
        lambda x: with_part(x, np.zeros_like),
    ),
    "subsample": (graphcore("Subsample", "x", strides=[2, 3]), {"x": X}, lambda x: x[::2, ::3]),
}

CONVOLVED = {
    "x": normal(1, 2, 3, 3),
    "k": normal(2, 1, 2, 2),
    "z": normal(1, 1, 5),
    "l": normal(2, 1, 2),
    "b": normal(2),
}
MULTI_CONV = graphcore(
    "MultiConv",
    "x k _ z l b",
    "y v",
    numConvs=2,
    strides=[2, 1, 3],
    dilations=[1, 2, 1],
    pads=[1, 0, 2, 1, 0, 3],
)


@pytest.mark.parametrize("case", CASES)
def test_results(case):
    node, arrays, formula = CASES[case]
    inputs, outputs = arrays | {"at": AT}, " ".join(node.output)
    wanted = formula(*arrays.values())
    wanted = wanted if isinstance(wanted, tuple) else [np.asarray(wanted)]
    got = interpret(popart_model([node], inputs, outputs), inputs)
    assert_same(got, dict(zip(node.output, wanted, strict=True)), 1e-9, 1e-12)


def test_a_multi_convolution_is_its_convolutions():
    inputs = {name: f32(x) for name, x in CONVOLVED.items()}
    nodes = [
        op("Conv", "x k", group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]),
        op("Conv", "z l b", "v", strides=[3], pads=[0, 3]),
    ]
    wanted = run_onnxruntime(model_of(nodes, inputs, "y v"), inputs)
    assert_same(interpret(popart_model([MULTI_CONV], inputs, "y v"), inputs), wanted)


def test_group_normalization_has_the_standard_epsilon():
    inputs = {"x": noise(2, 4, 3) / 300, "s": noise(4), "b": noise(4)}
    standard = model_of([op("GroupNormalization", "x s b", num_groups=2)], inputs, opset=21)
    model = popart_model([graphcore("GroupNormalization", "x s b", num_groups=2)], inputs)
    assert_same(interpret(model, inputs), run_onnxruntime(standard, inputs))


@pytest.mark.parametrize("case", [*CASES, "multi-convolution"])
def test_gradients(case):
    node, arrays, *_ = CASES.get(case, (MULTI_CONV, CONVOLVED))
    nodes = [node]
    for name in node.output:
        nodes += [op("Sin", name, f"{name}1"), op("ReduceSum", f"{name}1", f"{name}2", keepdims=0)]
    nodes.append(op("Sum", " ".join(f"{name}2" for name in node.output), "loss"))
    module = imported_for("training", popart_model(nodes, {"at": AT}, "loss", **arrays))
    for variable in (item for item in module.ops if isinstance(item, graph.VariableOp)):
        variable.source = graph.LiteralAttr.of(arrays[variable.variable_name])
        variable.trainable = UnitAttr()
    check_gradients(module, {"at": AT})


def test_detach_passes_its_input_on_and_no_gradient_back():
    x, w = f32(X), f32(Y)
    nodes = [
        op("Mul", "x w", "p"),
        graphcore("Detach", "p", "held"),
        op("Mul", "held p", "square"),
        graphcore("IdentityLoss", "square", "loss", reduction="Sum"),
    ]
    model = popart_model(nodes, {"x": x}, "loss", w=w)
    with abele.TrainingSession(model, "loss", abele.SGD(1.0), trainable=["w"]) as trainer:
        np.testing.assert_allclose(trainer.step({"x": x})["loss"], np.sum((x * w) ** 2), 1e-6)
        np.testing.assert_allclose(trainer.weight("w"), w - x * w * x, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (graphcore("Gelu", "x", approximate="none"), "takes no attribute 'approximate'"),
        (graphcore("GroupNormalization", "x x x"), "'num_groups' is missing"),
        (graphcore("GroupNormalization", "x x x", num_groups=2), "2 groups must divide"),
        (graphcore("GroupNormalization", "x x x", num_groups=1), "scale and bias need 3 elements"),
        (graphcore("Scale", "x", scale=2), "'scale' must be of type float"),
        (graphcore("Scale", "n", scale=0.5), "scale must be whole to scale int64"),
        (graphcore("ScaledAdd", "x x x"), "'scale0' must be one number"),
        (graphcore("IdentityLoss", "x"), "'reduction' is missing"),
        (graphcore("Subsample", "x", strides=[1, 0]), "strides must hold 2 positive"),
        (graphcore("DynamicAdd", "x n x", axes=[0], sizes=[1]), r"shape of its part, \[1, 3\]"),
        (graphcore("DynamicZero", "x n", axes=[0]), "'sizes' is missing"),
        (graphcore("Call", "x x", callee=CALLEE), "its subgraph must take 2 input"),
        (graphcore("CheckpointOutput", "x", "y v"), "does not compute its output 'v'"),
        (graphcore("MultiConv", "k k"), "each of its outputs needs an input, a kernel and a bias"),
        (graphcore("MultiConv", "k _ _"), "convolution 0 needs an input and a kernel"),
        (graphcore("MultiConv", "k k _", pads=[1]), "pads must hold 2 integer"),
        (graphcore("MultiConv", "k k _", numConvs=2), "numConvs must be 1"),
    ],
)
def test_mistakes(node, message):
    with pytest.raises(abele.ModelError, match=f"^node '{node.op_type}_0'.*{message}"):
        imported(popart_model([node], {"x": noise(2, 3)}, n=i64([0]), k=noise(1, 1, 2)))
