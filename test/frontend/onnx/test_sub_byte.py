"""ONNX's element types of 4 and 2 bits, against onnxruntime and ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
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
from onnx import TensorProto, helper, numpy_helper

import abele
from abele.dialects import graph
from abele.dialects.types import bytes_of
from abele.support.errors import ModelError, UnsupportedError

INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
FLOAT4 = ml_dtypes.float4_e2m1fn


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def drawn(dtype, *shape):
    codes = 4 if dtype in INTEGERS[2:] else 16
    return np.random.default_rng(shape).integers(codes, size=shape, dtype=np.uint8).view(dtype)


def recent(nodes, inputs, outputs="y", **initializers):
    return model_of(nodes, inputs, outputs, opset=25, **initializers)


@pytest.mark.parametrize("dtype", [*INTEGERS, FLOAT4])
@pytest.mark.parametrize("shape", [(), (3, 5), (2, 8), (0, 4)])
def test_every_way_to_store_a_tensor(tmp_path, dtype, shape):
    w = drawn(dtype, *shape)
    typed = helper.make_tensor("t", code_of(dtype), shape, w.ravel().astype(np.float32).tolist())
    nodes = [op("Constant", "", "c", value=numpy_helper.from_array(w))]
    nodes += [op("Cast", name, f"y{name}", to=1) for name in "wct"]
    model = recent(nodes, {}, "yw yc yt", w=w)
    model.graph.initializer.append(typed)
    want = dict.fromkeys(("yw", "yc", "yt"), w.astype(np.float32))
    assert_same(interpret(model, {}), want)
    for external in (False, True):
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=external, size_threshold=1)
        assert_same(interpret(tmp_path / "m.onnx", {}), want)


def test_too_few_bytes_are_refused():
    model = recent([op("Cast", "w", to=1)], {}, w=drawn(ml_dtypes.int4, 3, 5))
    model.graph.initializer[0].raw_data = bytes(7)
    with pytest.raises(ModelError, match="tensor 'w'"):
        imported(model)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(("shape", "axis"), [((40, 8), 0), ((6, 40), 1), ((33, 7), 0)])
def test_blocked_quantisation_there_and_back(dtype, shape, axis):
    blocks = [-(-size // 16) if n == axis else size for n, size in enumerate(shape)]
    settings, x = {"axis": axis, "block_size": 16}, 4 * noise(*shape)
    nodes = [op("QuantizeLinear", "x s z", "q", **settings)]
    nodes += [op("DequantizeLinear", f"{name} s z", f"y{name}", **settings) for name in "qw"]
    weights = {
        "s": abs(noise(*blocks)) + 0.1,
        "z": drawn(dtype, *blocks),
        "w": drawn(dtype, *shape),
    }
    model = recent(nodes, {"x": x}, "yq yw", **weights)
    assert_same(interpret(model, {"x": x}), run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize("kind", ["QuantizeLinear", "DequantizeLinear"])
@pytest.mark.parametrize(
    ("scales", "zeros", "block", "message"),
    [
        ((2, 4), (0, 4), 16, "zero point has no elements"),
        ((3, 4), (3, 4), 16, r"has 2 blocks of 16 on axis 0, .* \[3, 4\] do not fit"),
        ((2,), (2,), 16, r"\[2\] do not fit"),
        ((), (), -1, "must not be negative"),
    ],
)
def test_parameters_that_fit_no_blocks_are_refused(kind, scales, zeros, block, message):
    x = noise(32, 4) if kind == "QuantizeLinear" else drawn(np.uint8, 32, 4)
    weights = {"s": np.ones(scales, np.float32), "z": np.zeros(zeros, np.uint8)}
    with pytest.raises(abele.ModelError, match=message):
        imported(recent([op(kind, "x s z", axis=0, block_size=block)], {"x": x}, **weights))


@pytest.mark.parametrize("dtype", [*INTEGERS, FLOAT4])
def test_casts_round_to_even_and_then_wrap_or_saturate(dtype):
    x = f32(np.arange(-80, 80) / 8)
    model = recent([op("Cast", "x", "q", to=code_of(dtype)), op("Cast", "q", to=1)], {"x": x})
    want = (x if dtype is FLOAT4 else np.rint(x)).astype(dtype).astype(np.float32)
    assert_same(interpret(model, {"x": x}), {"y": want})


def test_shape_ops_keep_the_type():
    w, x = drawn(ml_dtypes.int4, 3, 4), f32([-9, 3, 9])
    nodes = [op("Reshape", "w shape", "a"), op("Unsqueeze", "a zero", "b"), op("Flatten", "b", "c")]
    nodes += [op("Transpose", "c", "d"), op("Pad", "d pads", "e"), op("Cast", "e", to=1)]
    nodes += [op("CastLike", "x e", "like"), op("Cast", "like", "z", to=1)]
    nodes += [op("ConstantOfShape", "shape", "f", value=numpy_helper.from_array(w[0, :1]))]
    nodes += [op("DequantizeLinear", "a one", "v")]
    weights = {"shape": i64([6, 2]), "zero": i64([0]), "pads": i64([1, 0, 0, 0]), "one": f32(1)}
    got = interpret(recent(nodes, {"x": x}, "y z f v", w=w, **weights), {"x": x})
    want = {"y": f32([0, *w.ravel()])[:, None], "z": f32([7, 3, -7])}
    want |= {"f": np.full((6, 2), w[0, 0], np.int8), "v": f32(w).reshape(6, 2)}
    assert_same(got, want)


@pytest.mark.parametrize("dtype", INTEGERS[:2])
def test_a_table_of_4_bit_integers(dtype):
    node = op("GatherBlockQuantized", "w i s z", domain="com.microsoft", block_size=16)
    weights = {"w": drawn(dtype, 5, 48), "s": noise(5, 3), "z": drawn(dtype, 5, 3)}
    feed = {"i": i64([4, 0, -2])}
    for _ in range(2):
        model = model_of([node], feed, opset=21, **weights)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        assert_same(interpret(model, feed), run_onnxruntime(model, feed))
        del node.input[3:]


def test_a_weight_stays_packed_into_its_product():
    x, w, s = noise(3, 256), drawn(ml_dtypes.int4, 256, 96), noise(8, 96)
    z = drawn(ml_dtypes.int4, 8, 96)
    nodes = [op("DequantizeLinear", "w s z", "d", axis=0, block_size=32), op("MatMul", "x d")]
    model = recent(nodes, {"x": x}, w=w, s=s, z=z)
    variables = [x for x in imported(model)[0].ops if isinstance(x, graph.VariableOp)]
    assert sum(bytes_of(x.type) for x in variables) == (w.size + z.size) // 2 + s.nbytes
    with abele.InferenceSession(model) as session:
        (y,) = session.run(None, {"x": x})
        assert "#graph.blocks<0, 4, 32" in session.ir("graph-pack-weights")
    assert_same({"y": y}, run_onnxruntime(model, {"x": x}), atol=1e-3)


def test_inputs_and_outputs_are_arrays_of_ml_dtypes(abele_cli, in_tmp_path):
    x, want = drawn(ml_dtypes.int4, 2, 7), drawn(FLOAT4, 2, 7)
    model = recent([op("Cast", "x", to=TensorProto.FLOAT4E2M1)], {"x": x}, {"y": want})
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, "m.onnx")
    want = f32(x).astype(FLOAT4)
    with abele.InferenceSession("m.onnx") as session:
        assert session.get_outputs()[0].type == "tensor(float4e2m1)"
        (y,) = session.run(None, {"x": x})
        assert (y.dtype, y.tobytes()) == (want.dtype, want.tobytes())
        with pytest.raises(abele.InputError, match="must be int4, got uint8"):
            session.run(None, {"x": x.view(np.uint8)})
    command = "run", "m.onnx", "--input", "x.npy", "--output"
    for given in (x, x.astype(np.int64)):
        np.save("x.npy", given)
        abele_cli(*command, "y.npy").check()
        assert np.load("y.npy").tobytes() == want.tobytes()
    abele_cli(*command, "y.safetensors").refused(2, "cannot hold the float4_e2m1fn of 'y'")


@pytest.mark.parametrize(
    "node",
    [
        op("Add", "w w"),
        op(
            "If",
            "c",
            **dict.fromkeys(
                ("then_branch", "else_branch"), graph_of([op("Identity", "w", "v")], "", "v")
            ),
        ),
    ],
)
def test_ops_that_would_lose_the_type_are_refused(node):
    with pytest.raises(UnsupportedError, match="int4 elements are not supported"):
        imported(recent([node], {"c": np.array(True)}, w=drawn(ml_dtypes.int4, 4)))
