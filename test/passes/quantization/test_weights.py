"""Quantised weights stay narrow, in memory and from disk, and give what onnxruntime gives."""

import numpy as np
import onnx
import pytest
from helpers.compiled import lowered, parse
from helpers.onnx_models import (
    assert_same,
    f32,
    i64,
    imported,
    interpret,
    model_of,
    noise,
    op,
    run_onnxruntime,
    u8,
)
from helpers.planned import planned, traffic
from helpers.training import gradients, ops_of, program

import abele
from abele.compiler.planner.candidates import requirements_of
from abele.dialects import graph, tile
from abele.dialects.graph.formulas.quantization import Quantized
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import bytes_of, dtype_of
from abele.frontend.opening import open_source
from abele.lowering.numba import emit
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.quantization.expand import ExpandDequantizePass
from abele.passes.quantization.fold import FoldDequantizePass
from abele.passes.streaming.by_budget.splitting.split import SplitTensorsPass
from abele.passes.weights.freeze import FreezePass
from abele.passes.weights.hoist import HoistPass
from abele.passes.weights.pack import PackWeightsPass
from abele.protocol.request import TrainingSpec
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine
from abele.support.dtypes import BFLOAT16
from abele.support.errors import ModelError

KIB = 1 << 10


def i8(*shape):
    return u8(*shape).view(np.int8)


def contrib(kind, inputs, outputs="y", **attributes):
    return op(kind, inputs, outputs, domain="com.microsoft", **attributes)


def quantised_model(nodes, feed, **weights):
    model = model_of(nodes, feed, opset=21, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def n_bits(bits=4, block=32, zero=None, level=0, dtype=np.float32, depth=75, columns=19):
    blocks, feed = -(-depth // block), {"x": noise(2, 3, depth).astype(dtype)}
    weights = {"b": u8(columns, blocks, block * bits // 8), "bias": noise(columns).astype(dtype)}
    weights["scales"] = (noise(columns * blocks) / 2**bits).astype(dtype)
    if zero == "packed":
        weights["zeros"] = u8(columns, -(-blocks * bits // 8))
    elif zero:
        weights["zeros"] = (noise(columns, blocks) + 7).astype(dtype)
    settings = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    inputs = f"x b scales {'zeros' if zero else '_'} _ bias"
    node = contrib("MatMulNBits", inputs, accuracy_level=level, **settings)
    return quantised_model([node], feed, **weights), feed


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bits": 2, "block": 16, "zero": "packed"},
        {"bits": 2, "block": 64},
        {"bits": 8, "block": 128, "zero": "packed", "level": 1},
        {"zero": "floats"},
        {"level": 4},
        {"level": 4, "block": 16, "zero": "packed"},
        {"level": 4, "block": 256, "depth": 700},
        {"level": 4, "bits": 8},
        {"dtype": np.float16, "zero": "packed"},
    ],
    ids=str,
)
def test_matmul_n_bits(settings):
    model, feed = n_bits(**settings)
    error = 2e-2 if "dtype" in settings else 2e-5
    assert_same(interpret(model, feed), run_onnxruntime(model, feed), atol=error)


@pytest.mark.parametrize("block", [6, 48, 512])
def test_matmul_n_bits_with_blocks_that_onnxruntime_refuses(block):
    model, feed = n_bits(block=block, depth=600)
    b, bias, scales = (onnx.numpy_helper.to_array(x) for x in model.graph.initializer)
    steps = np.stack([b & 15, b >> 4], -1).reshape(19, -1, block) - 8.0
    matrix = (steps * scales.reshape(19, -1, 1)).reshape(19, -1)[:, :600]
    assert_same(interpret(model, feed), {"y": f32(feed["x"] @ matrix.T + bias)}, atol=1e-4)


def test_matmul_n_bits_names_an_operand_of_the_wrong_size():
    model, feed = n_bits()
    next(x for x in model.graph.node[0].attribute if x.name == "N").i = 20
    with pytest.raises(ModelError, match=r"B needs 20 x 48 elements .* got \[19, 3, 16\]"):
        interpret(model, feed)


def folded(model, feed):
    module, source = imported(model, {name: x.shape for name, x in feed.items()})
    for kind in (FreezePass, SimplifyPass, FoldDequantizePass):
        kind().rewrite(module)
    module.verify()
    return module, source.bound


def largest_dequantised(module):
    return max((bytes_of(op.result) for op in ops_of(module, graph.DequantizeOp)), default=0)


@pytest.mark.parametrize(("bits", "has_zeros"), [(2, True), (4, False), (4, True), (8, False)])
def test_gather_block_quantized(bits, has_zeros):
    feed = {"i": i64([[0, 299, -300], [300, -1, -301]])}
    weights = {"data": u8(300, 96 * bits // 8), "scales": noise(300, 3)}
    weights |= {"zeros": u8(300, -(-3 * bits // 8))} if has_zeros else {}
    inputs = "data i scales" + " zeros" * has_zeros
    node = contrib("GatherBlockQuantized", inputs, bits=bits, block_size=32)
    module, bound = folded(model := quantised_model([node], feed, **weights), feed)
    assert largest_dequantised(module) == 6 * 96 * 4
    assert_same(Interpreter(module, bound).run(feed), run_onnxruntime(model, feed))
    ExpandDequantizePass().rewrite(module)
    assert_same(Interpreter(module, bound).run(feed), run_onnxruntime(model, feed))


def weight(**attributes):
    return op("DequantizeLinear", "q s z", "w", **attributes)


X, MATMUL, FLIP = {"x": noise(2, 3, 300)}, op("MatMul", "x w"), op("Transpose", "w", "t")
IDS = {"i": i64([[5, -1], [129, 0]])}
BY_ROWS = {"q": i8(300, 130), "s": noise(3, 130), "z": i8(3, 130)}
BY_COLUMNS = {"q": u8(130, 300), "s": noise(130), "z": u8(130)}
USES = {
    "one scale": ([weight(), MATMUL], X, {"q": u8(300, 130), "s": f32(0.5), "z": np.uint8(3)}),
    "blocks of rows": ([weight(axis=0, block_size=128), MATMUL], X, BY_ROWS),
    "blocks across the sum": (
        [weight(axis=1, block_size=64), MATMUL],
        X,
        {"q": i8(300, 130), "s": noise(300, 3), "z": i8(300, 3)},
    ),
    "transposed": ([weight(axis=0), FLIP, op("MatMul", "x t")], X, BY_COLUMNS),
    "gemm": (
        [weight(axis=0), op("Gemm", "x w s", transA=1, transB=1, alpha=0.5)],
        {"x": noise(300, 2)},
        BY_COLUMNS,
    ),
    "on the left": ([weight(axis=0), op("MatMul", "w x")], {"x": noise(2, 300, 3)}, BY_COLUMNS),
    "reshaped": (
        [weight(axis=0), op("Reshape", "w shape", "m"), op("MatMul", "x m")],
        {"x": noise(2, 320)},
        {"q": u8(10, 32, 130), "s": noise(10), "z": u8(10), "shape": i64([320, 130])},
    ),
    "lookup": ([weight(axis=0), op("Gather", "w i")], IDS, BY_COLUMNS),
    "lookup within blocks": ([weight(axis=0, block_size=128), op("Gather", "w i")], IDS, BY_ROWS),
    "transposed lookup": (
        [weight(axis=0, block_size=128), FLIP, op("Gather", "t i")],
        IDS,
        BY_ROWS,
    ),
}


@pytest.mark.parametrize("name", USES)
def test_a_dequantised_weight_folds_into_its_user_and_splits_there(name):
    nodes, feed, weights = USES[name]
    module, bound = folded(model := quantised_model(nodes, feed, **weights), feed)
    wanted = run_onnxruntime(model, feed)
    error = 1e-6 * abs(wanted["y"]).max()
    assert largest_dequantised(module) <= 8 * KIB
    assert_same(Interpreter(module, bound).run(feed), wanted, atol=error)
    SplitTensorsPass(20_000).rewrite(module)
    module.verify()
    products = ops_of(module, graph.ContractionOp)
    assert all(bytes_of(op.operands[1]) <= 22_000 for op in products)
    assert_same(Interpreter(module, bound).run(feed), wanted, atol=error)


IMAGE = {"x": noise(2, 48, 5, 4)}
KERNELS = {
    "symmetric": ("Conv", {"s": noise(50), "z": np.zeros(50, np.int8)}, {"pads": [1] * 4}, "i1"),
    "shifted": ("Conv", {"s": f32(0.5), "z": np.uint8(128)}, {"strides": [2, 1]}, "i1"),
    "zero points": ("Conv", {"s": noise(50), "z": u8(50)}, {}, "bfloat16"),
    "transposed": ("ConvTranspose", {"s": noise(50), "z": np.zeros(50, np.int8)}, {}, "i1"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_convolution_keeps_a_narrow_kernel(name, tmp_path):
    kind, weights, settings, stored = KERNELS[name]
    axis = int(kind == "ConvTranspose")
    q = u8(50, 48, 3, 3).swapaxes(0, axis).copy().view(weights["z"].dtype)
    model = quantised_model([weight(axis=axis), op(kind, "x w", **settings)], IMAGE, q=q, **weights)
    onnx.save(model, path := tmp_path / "m.onnx")
    wanted = run_onnxruntime(model, IMAGE)
    error = 2e-6 * abs(wanted["y"]).max()
    _, module = planned(open_source(path), IMAGE, 64 << 20)
    (conv,) = ops_of(module, tile.ConvOp)
    assert conv.packed
    assert dtype_of(conv.inputs[1]) == np.dtype(stored)
    assert_same(Machine(2).load(emit(module).compile(Cache())).run(IMAGE), wanted, atol=error)
    # A kernel that streams is not packed, and so is widened in each run.
    module, bound = folded(model, IMAGE)
    ExpandDequantizePass().rewrite(module)
    assert not any(op.takes_bytes for op in ops_of(module, graph.ConvOp))
    assert_same(Interpreter(module, bound).run(IMAGE), wanted, atol=error)


WORDS, WIDTH = 4000, 256


def tied_model(path, precision=np.float32):
    """An embedding, a layer, and a head that shares the embedding's bytes, as genai writes them."""
    blocks = {"bits": 4, "block_size": 32}
    nodes = [
        op("Reshape", "table rows", "data"),
        op("Reshape", "scales rows", "factors"),
        contrib("GatherBlockQuantized", "data ids factors zeros", "h", **blocks),
        op("Mul", "h gain", "g"),
        contrib("MatMulNBits", "g table scales zeros", K=WIDTH, N=WORDS, **blocks),
    ]
    scales = f32((noise(WORDS * 8) / 50).astype(precision))
    weights = {"table": u8(WORDS, 8, 16), "scales": scales, "zeros": u8(WORDS, 4)}
    feed = {"ids": i64([[7, WORDS - 1, 7]])}
    model = quantised_model(nodes, feed, **weights, gain=noise(WIDTH), rows=i64([WORDS, -1]))
    onnx.save(model, path)
    return feed, sum(x.nbytes for x in weights.values())


@pytest.mark.parametrize(("precision", "saved"), [(np.float32, 0), (BFLOAT16, WORDS * 8 * 2)])
def test_a_tied_matrix_is_one_narrow_copy_with_scales_as_narrow_as_they_fit(
    tmp_path, precision, saved
):
    feed, stored = tied_model(path := tmp_path / "m.onnx", precision)
    stored -= saved
    _, module = planned(open_source(path), feed, 64 << 20)
    assert stored <= requirements_of(module).variables < 1.01 * stored
    assert ops_of(module, tile.GatherBlocksOp)
    outputs = Machine(2).load(emit(module).compile(Cache())).run(feed)
    assert_same(outputs, run_onnxruntime(str(path), feed), atol=1e-4)


def test_a_packed_matrix_is_spread_over_the_tiles_of_an_ipu(tmp_path):
    feed, _ = tied_model(path := tmp_path / "m.onnx")
    with abele.InferenceSession(path, abele.Options(target="ipu-mk2")) as session:
        assert_same({"y": session.run(None, feed)[0]}, run_onnxruntime(str(path), feed), atol=1e-4)


def test_a_streamed_matrix_is_read_once_and_narrow_and_a_lookup_reads_its_rows(tmp_path):
    feed, stored = tied_model(path := tmp_path / "m.onnx")
    _, module = planned(open_source(path), feed, 300 * KIB)
    assert requirements_of(module).peak <= 300 * KIB
    assert stored - 300 * KIB < traffic(module)[0] < 1.01 * stored
    assert traffic(module)[1] == 0
    outputs = Machine(2).load(emit(module).compile(Cache())).run(feed)
    assert_same(outputs, run_onnxruntime(str(path), feed), atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
def test_gradients_are_those_of_a_matmul_with_the_dequantised_matrix(transposed):
    blocks = graph.Quantization(bits=4, block=16, axis=1)
    arrays = {"x": noise(2, 3, 40 if transposed else 6), "scale": noise(6, 3), "zero": noise(1, 3)}

    def gradients_by(multiply):
        def loss(x, scale, zero):
            stored = x.wrap(x.emit.constant(u8(6, 20), np.dtype("u1")))
            y = multiply(Quantized(stored, scale, zero, (6, 40), blocks), x)
            return (y * y.like(noise(*y.shape))).total()

        return gradients(program(loss, arrays), list(arrays))

    whole = gradients_by(lambda w, x: w.multiplied(x, transposed))
    assert_same(whole, gradients_by(lambda w, x: x.matmul(w.written_out(), False, transposed)))


def test_training_keeps_one_narrow_copy_and_leaves_the_scales_alone(tmp_path):
    feed, stored = tied_model(path := tmp_path / "m.onnx")
    spec = TrainingSpec("cross-entropy", abele.SGD(0.1))
    _, module = planned(open_source(path), feed, 64 << 20, spec)
    assert requirements_of(module).variables < 1.1 * stored
    assert [op.sums_along_blocks for op in ops_of(module, tile.QuantizedMatmulOp)] == [True, False]


def test_the_largest_matrix_is_packed_while_memory_is_still_empty():
    sizes = {"a": (4096, 4096), "b": (4096, 4096), "head": (16384, 4096)}
    lines = [
        f"""graph.variable frozen @{name} : tensor<{n}x{k}xui8> = #graph.bound"""
        for name, (n, k) in sizes.items()
    ]
    steps = [
        f"""%{name} = graph.read @{name} : tensor<{n}x{k}xui8>
        %x{i + 1} = graph.quantized_matmul %x{i}, %{name}, %scale axis 1 transpose_rhs
          : tensor<1x{k}xf32>, tensor<{n}x{k}xui8>, tensor<f32> -> tensor<1x{n}xf32>"""
        for i, (name, (n, k)) in enumerate(sizes.items())
    ]
    module = parse(f"""{" ".join(lines)}
        func.func @main(%x0: tensor<1x4096xf32>) -> tensor<1x16384xf32> {{
          %scale = graph.constant 0.5 : tensor<f32>
          {" ".join(steps)}
          return %x3 : tensor<1x16384xf32>
        }}""")
    for kind in (PackWeightsPass, HoistPass):
        kind().rewrite(module)
    needs = requirements_of(lowered(module))
    assert needs.initializing >= 64 << 20
    assert needs.loading <= needs.variables + (32 << 20)
