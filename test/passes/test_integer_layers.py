"""QDQ graphs and integer ops, which run on bytes, against onnxruntime running them op by op."""

import numpy as np
import onnx
import pytest
from helpers.onnx_models import f32, imported, interpret, model_of, noise, op, run_onnxruntime

import abele
from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import dtype_of
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.quantization.integer_layers import IntegerLayersPass
from abele.passes.weights.freeze import FreezePass

SIGNS = [(a, b) for a in (np.uint8, np.int8) for b in (np.uint8, np.int8)]


def octets(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


def in_integers(model, inputs):
    """The result after the pass, and the types of the first factors of the products."""
    module, source = imported(model, {name: x.shape for name, x in inputs.items()})
    for kind in (FreezePass, SimplifyPass, IntegerLayersPass):
        kind().rewrite(module)
    module.verify()
    readers = (x for x in module.walk() if isinstance(x, graph.ContractionOp | graph.PoolOp))
    return Interpreter(module, source.bound).run(inputs), {dtype_of(x.operands[0]) for x in readers}


def layer(kind, x, w, axis, zeros, **attributes):
    """A product of dequantised tensors. The second has parameters for each position on `axis`."""
    nodes = [
        op("DequantizeLinear", "x s p", "a"),
        op("DequantizeLinear", "w t q", "b", axis=axis),
        op(kind, "a b", **attributes),
    ]
    count = w.shape[axis]
    p, q = octets(x.dtype, 1)[0] * zeros, octets(w.dtype, count) * zeros
    t = f32(2.0 ** -(np.arange(count) % 3))
    return model_of(nodes, {"x": x}, w=w, s=f32(0.5), t=t, p=np.asarray(p), q=q)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(("lhs", "rhs"), SIGNS)
@pytest.mark.parametrize(
    ("kind", "x", "w", "axis", "attributes"),
    [
        ("MatMul", (2, 3, 17), (17, 5), 1, {}),
        ("Gemm", (17, 3), (5, 17), 0, {"transA": 1, "transB": 1}),
        ("Conv", (2, 3, 5, 6), (4, 3, 3, 2), 0, {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ("Conv", (1, 4, 5), (12, 2, 3), 0, {"pads": [1, 1], "group": 2}),
        ("Conv", (1, 24, 5), (24, 1, 3), 0, {"pads": [2, 2], "group": 24, "dilations": [2]}),
    ],
)
def test_products_with_zero_points_are_exact(kind, x, w, axis, attributes, lhs, rhs, zeros):
    inputs = {"x": octets(lhs, *x)}
    model = layer(kind, inputs["x"], octets(rhs, *w), axis, zeros, **attributes)
    outputs, factors = in_integers(model, inputs)
    assert factors == {np.dtype(np.uint8)}
    np.testing.assert_array_equal(outputs["y"], run_onnxruntime(model, inputs)["y"])


def test_a_scale_that_differs_along_the_sum_keeps_the_floats():
    inputs = {"x": octets(np.uint8, 3, 17)}
    model = layer("MatMul", inputs["x"], octets(np.int8, 17, 5), 0, True)
    outputs, factors = in_integers(model, inputs)
    assert factors == {np.dtype(np.float32)}
    np.testing.assert_array_equal(outputs["y"], run_onnxruntime(model, inputs)["y"])


def test_a_zero_point_that_differs_along_the_sum_is_refused():
    a, b = octets(np.uint8, 3, 4), octets(np.uint8, 4, 2)
    model = model_of([op("MatMulInteger", "a b p")], {"a": a}, b=b, p=a[:1])
    with pytest.raises(abele.ModelError, match="must share their zero point"):
        interpret(model, {"a": a})


def residual_network(dtype):
    """A convolution, a pool, a residual block, a concatenation and a classifier, as QDQ."""
    nodes, values = [], {}

    def rounded(name, scale, zero):
        values[f"{name}s"] = f32(scale)
        values[f"{name}z"] = np.asarray(zero + np.iinfo(dtype).min, dtype)
        nodes.append(op("QuantizeLinear", f"{name} {name}s {name}z", f"{name}q"))
        nodes.append(op("DequantizeLinear", f"{name}q {name}s {name}z", f"{name}d"))

    def product(kind, x, name, *shape, **attributes):
        values.update({f"{name}w": octets(np.int8, *shape), f"{name}b": noise(shape[0])})
        nodes.append(op("DequantizeLinear", f"{name}w t", f"{name}k"))
        nodes.append(op(kind, f"{x} {name}k {name}b", name, **attributes))

    rounded("x", 0.031173, 120)
    product("Conv", "xd", "a", 16, 3, 3, 3, pads=[1] * 4)
    nodes.append(op("Relu", "a", "r"))
    rounded("r", 0.023419, 0)
    nodes.append(op("MaxPool", "rd", "m", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    rounded("m", 0.023419, 0)
    product("Conv", "md", "b", 16, 16, 3, 3, pads=[1] * 4)
    rounded("b", 0.210877, 131)
    nodes.append(op("Add", "bd md", "c"))
    rounded("c", 0.131593, 40)
    nodes.append(op("Concat", "cd md", "j", axis=1))
    rounded("j", 0.131593, 40)
    nodes.append(op("Flatten", "jd", "f"))
    product("Gemm", "f", "y", 10, 32 * 16, transB=1)
    return model_of(nodes, {"x": noise(2, 3, 8, 8)}, t=f32(0.0037), **values)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_activations_stay_bytes_between_layers(dtype):
    model, inputs = residual_network(dtype), {"x": noise(2, 3, 8, 8)}
    outputs, factors = in_integers(model, inputs)
    assert factors == {np.dtype(np.uint8)}
    np.testing.assert_allclose(outputs["y"], run_onnxruntime(model, inputs)["y"], atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_term_of_a_sum_rounds_ties_to_even_and_saturates(dtype):
    nodes = [
        op("QuantizeLinear", "x one p", "q"),
        op("DequantizeLinear", "q one p", "a"),
        op("Add", "a b", "c"),
        op("QuantizeLinear", "c two p"),
    ]
    inputs = {"x": f32([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.4999, 300, -300, np.inf, -np.inf])}
    p = np.asarray(np.iinfo(dtype).min + 101, dtype)
    model = model_of(nodes, inputs, one=f32(1), two=f32(2), b=f32(0.75), p=p)
    wanted = np.rint((np.rint(inputs["x"]).clip(-101, 154) + 0.75) / 2) + p
    np.testing.assert_array_equal(in_integers(model, inputs)[0]["y"], wanted)


def test_a_session_on_an_open_batch(tmp_path):
    model = residual_network(np.int8)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.save(model, tmp_path / "qdq.onnx")
    session = abele.InferenceSession(tmp_path / "qdq.onnx", abele.Options(bounds={"batch": 4}))
    for batch in (1, 3):
        inputs = {"x": noise(batch, 3, 8, 8)}
        wanted = run_onnxruntime(model, inputs)["y"]
        np.testing.assert_allclose(session.run(None, inputs)[0], wanted, atol=1e-3)
