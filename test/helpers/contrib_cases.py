"""Nodes of onnxruntime's contrib ops: each case is an op, its inputs and its attributes."""

import numpy as np
from helpers.onnx_models import f32, i32, model_of, noise, op, u8

from abele.frontend.onnx.microsoft import CONTRIB_OPS


def i8(*shape):
    """Bytes of 7 bits, as onnxruntime's products of full ones saturate on AVX2."""
    return np.random.default_rng(shape).integers(-64, 64, shape, np.int8)


def single(kind, inputs, outputs="y", **attributes):
    """A model of one node, and its feed: the first input. None leaves an input out."""
    names = ["_" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    weights = {n: np.asarray(x) for n, x in zip(names, inputs, strict=True) if x is not None}
    fed, domain = {"x0": weights.pop("x0")}, "" if kind in CONTRIB_OPS else "com.microsoft"
    node = op(kind, " ".join(names), outputs, domain=domain, **attributes)
    # onnxruntime cannot infer the type of attention's scores.
    typed = {name: f32([]) if name == "scores" else None for name in node.output if name}
    model = model_of([node], fed, typed, 14, **weights)
    if "scores" in typed:
        model.graph.output[-1].type.tensor_type.ClearField("shape")
    return model, fed


X, ROW, IMAGE = noise(2, 5, 8), noise(8), noise(2, 4, 5, 6)
PROJECTION = [X, noise(8, 24), noise(24)]
PADDED = i32([[1, 1, 1, 1, 1], [0, 0, 1, 1, 0]])
IDS, TABLES = i32(u8(2, 5) % 9), [noise(9, 8), noise(7, 8), noise(2, 8)]
HEADS, CAUSAL = {"num_heads": 2}, {"num_heads": 2, "unidirectional": 1}
CROSS = [X, noise(2, 3, 8), noise(2, 3, 12)]
A, B, C = (f32(0.02), np.uint8(120)), (f32(0.031), np.uint8(7)), (f32(0.047), np.uint8(99))
COLUMNS = abs(noise(6)) / 50, i8(6) // 8
PROJECTED = [u8(2, 5, 8), i8(8, 24), noise(24), f32(0.01)]
GEMM = [noise(3, 8), noise(8, 4), noise(4)]
CONV = [IMAGE, noise(4, 2, 3, 3), noise(4)]
PADS = {"group": 2, "pads": [1, 1, 1, 1]}
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": "y k v"}
SLIDING = {**GROUPS, "local_window_size": 3, "sliding_window_cache": 1}
ANGLES = np.cos(noise(20, 8)), np.sin(noise(20, 8))


def grouped(length, ends, total, room, width=16):
    """The inputs of grouped-query attention, for sequences that then have `ends` tokens."""
    past = noise(2, len(ends), 2, room, width)
    return [
        noise(len(ends), length, 8 * width),
        None,
        None,
        *past,
        i32(ends) - 1,
        i32(total),
        *ANGLES,
    ]


APART = [noise(1, 2, 64), *noise(2, 1, 2, 32), None, None, i32([1]), i32(2)]

CASES = [
    ("GroupQueryAttention", APART, {**GROUPS, "do_rotary": 0, "scale": 0.1}),
    ("GroupQueryAttention", grouped(5, [5, 2], 5, 0), {**GROUPS, "local_window_size": 2}),
    ("GroupQueryAttention", grouped(3, [3, 2], 3, 0), {**GROUPS, "causal": 0}),
    ("GroupQueryAttention", grouped(1, [8, 5], 8, 7), {**GROUPS, "softcap": 2.0}),
    ("GroupQueryAttention", grouped(3, [10], 10, 7, 32), {**GROUPS, "rotary_interleaved": 1}),
    ("GroupQueryAttention", grouped(3, [10], 10, 7, 32), {**GROUPS, "local_window_size": 4}),
    ("GroupQueryAttention", grouped(1, [4, 2], 9, 9), {**GROUPS, "smooth_softmax": 1}),
    ("GroupQueryAttention", [*grouped(3, [3, 3], 3, 0), np.int64([[4, 9, 2], [7, 1, 1]])], GROUPS),
    ("GroupQueryAttention", [*grouped(2, [5], 5, 3), np.int64([[9, 4]])], GROUPS),
    ("GroupQueryAttention", [*grouped(2, [4], 4, 6), None, noise(1, 4, 2, 4), noise(4)], GROUPS),
    ("GroupQueryAttention", [*grouped(2, [4, 3], 6, 6), *[None] * 7, i32([2, 2])], GROUPS),
    ("GroupQueryAttention", grouped(1, [6, 8], 8, 4), SLIDING),
    ("GroupQueryAttention", grouped(3, [8], 8, 4), SLIDING),
    ("GroupQueryAttention", grouped(6, [6], 6, 4), SLIDING),
    ("RotaryEmbedding", [noise(2, 3, 32), np.int64([[2, 9, 4], [0, 1, 1]]), *ANGLES], {}),
    ("RotaryEmbedding", [noise(2, 2, 3, 16), np.int64([5]), *ANGLES], {"interleaved": 1}),
    (
        "RotaryEmbedding",
        [noise(1, 3, 48), np.int64([5]), *ANGLES],
        {"num_heads": 2, "rotary_embedding_dim": 16},
    ),
    ("Attention", PROJECTION, {**HEADS, "scale": 0.1}),
    ("Attention", [*PROJECTION, i32([5, 2])], HEADS),
    ("Attention", [*PROJECTION, i32([5, 4, 1, 2])], HEADS),
    ("Attention", [*PROJECTION, i32([5, 3, 0, 5, 10, 0, 5, 10])], HEADS),
    ("Attention", [*PROJECTION, PADDED], {**HEADS, "mask_filter_value": -2.0}),
    ("Attention", [*PROJECTION, PADDED], {**CAUSAL, "mask_filter_value": -3.0}),
    ("Attention", [*PROJECTION, i32([[1], [0]])], HEADS),
    ("Attention", [*PROJECTION, i32(u8(2, 5, 5) > 90)], {**CAUSAL, "mask_filter_value": -3.0}),
    ("Attention", [*PROJECTION, None, None, noise(1, 2, 5, 5)], HEADS),
    ("Attention", [*PROJECTION, i32([8, 6]), noise(2, 2, 2, 3, 4)], {**CAUSAL, "outputs": "y z"}),
    ("Attention", PROJECTION, {**HEADS, "qkv_hidden_sizes": [6, 6, 12]}),
    ("MultiHeadAttention", [*CROSS, noise(28), i32([3, 2])], HEADS),
    ("MultiHeadAttention", [*CROSS, None, i32([[1, 1, 0], [0, 1, 1]]), noise(2, 1, 5, 3)], HEADS),
    ("MultiHeadAttention", [X, noise(2, 2, 3, 4), -noise(2, 2, 3, 4), noise(24)], HEADS),
    ("MultiHeadAttention", [X, X, -X, None, i32(u8(2, 5, 5) > 60)], HEADS),
    (
        "MultiHeadAttention",
        [X, -X, X, *[None] * 3, *noise(2, 2, 2, 3, 4)],
        {**CAUSAL, "outputs": "y k v"},
    ),
    ("MultiHeadAttention", [X, -X, X, None, PADDED], {**HEADS, "outputs": "y k v scores"}),
    ("MultiHeadAttention", [X, -X, X, None, PADDED], {**CAUSAL, "mask_filter_value": -3.0}),
    ("MultiHeadAttention", [X, -X, X, None, PADDED], {**CAUSAL, "outputs": "y k v scores"}),
    ("QAttention", [*PROJECTED, f32(0.01), PADDED, np.uint8(120), np.int8(3)], HEADS),
    ("QAttention", [*PROJECTED, abs(noise(24)) / 200, None, np.uint8(120), i8(24) // 8], CAUSAL),
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X, ROW], {}),
    ("QuickGelu", [X], {}),
    ("LayerNormalization", [X, noise(5, 8), noise(5, 8)], {"axis": 1, "outputs": "y m d"}),
    ("SimplifiedLayerNormalization", [X, ROW], {"epsilon": 0.1, "outputs": "y d"}),
    ("SkipLayerNormalization", [X, noise(5, 8), ROW, -ROW, ROW * 2], {"outputs": "y _ _ s"}),
    ("SkipLayerNormalization", [X[0], noise(5, 8), ROW], {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", [X, noise(1, 5, 8), ROW, -ROW], {"outputs": "y _ _ s"}),
    (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, *TABLES, ROW, -ROW, i32(np.tri(2, 5, 2))],
        {"outputs": "y n s"},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, None, *TABLES[:2], None, ROW, ROW, None, IDS[:1] % 7],
        {"outputs": "y n"},
    ),
    ("EmbedLayerNormalization", [IDS, None, *TABLES, ROW, -ROW], {"outputs": "y n"}),
    (
        "QEmbedLayerNormalization",
        [
            IDS,
            IDS % 2,
            u8(9, 8),
            u8(7, 8),
            u8(2, 8),
            u8(8),
            ~u8(8),
            None,
            *(p[k] for k in (0, 1) for p in (A, B, C, A, C)),
        ],
        {"outputs": "y n"},
    ),
    ("FusedMatMul", [X, noise(5, 3)], {"transA": 1, "alpha": 0.3}),
    ("FusedMatMul", [X, ROW], {"transB": 1}),
    (
        "FusedMatMul",
        [noise(3, 2, 4, 8), noise(5, 2, 4, 8)],
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    ("FusedGemm", GEMM, {"activation": "LeakyRelu", "activation_alpha": 0.2, "beta": 2.0}),
    ("FusedGemm", GEMM, {"activation": "Selu", "activation_alpha": 2.0, "activation_gamma": 3.0}),
    ("FusedGemm", GEMM, {"activation": "ThresholdedRelu", "activation_alpha": 0.5}),
    (
        "FusedGemm",
        GEMM,
        {"activation": "ScaledTanh", "activation_alpha": 2.0, "activation_beta": 0.3},
    ),
    (
        "FusedGemm",
        GEMM,
        {"activation": "ParametricSoftplus", "activation_alpha": 2.0, "activation_beta": 0.3},
    ),
    ("FusedConv", [*CONV, -IMAGE], {**PADS, "activation": "Relu"}),
    ("FusedConv", CONV, {**PADS, "activation": "Clip", "activation_params": [0.0, 2.0]}),
    ("FusedConv", CONV, {**PADS, "activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
    ("NhwcMaxPool", [u8(1, 5, 6, 3)], {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("QuantizeLinear", [X, abs(ROW) / 999, np.int16(i8(8))], {"axis": 2}),
    ("DequantizeLinear", [i8(3, 6), *COLUMNS], {}),
    ("QLinearAdd", [u8(3, 8), *A, u8(8), *B, *C], {}),
    ("QLinearMul", [i8(3, 8), A[0], np.int8(0), i8(3, 1), B[0], np.int8(-9), C[0], np.int8(4)], {}),
    ("QLinearSigmoid", [u8(3, 8), *A, f32(1 / 256), np.uint8(0)], {}),
    ("QLinearLeakyRelu", [u8(3, 8), *A, *C], {"alpha": 0.3}),
    ("QLinearSoftmax", [u8(2, 3, 4), *A, f32(1 / 200.9), np.uint8(0)], {"axis": 1, "opset": 13}),
    ("QLinearSoftmax", [u8(2, 3, 4), *A, f32(1 / 256), np.uint8(0)], {"axis": 1, "opset": 11}),
    (
        "QLinearAveragePool",
        [u8(1, 5, 6, 3), *A, *C],
        {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "channels_last": 1},
    ),
    ("QLinearGlobalAveragePool", [u8(2, 3, 4, 5), *A, *B], {}),
    ("QLinearConcat", [*C, u8(2, 3), *A, u8(2, 4), *C], {"axis": -1}),
    ("QLinearWhere", [u8(3, 8) > 99, u8(8), *A, u8(3, 1), *B, *C], {}),
    (
        "QLinearConv",
        [u8(1, 5, 6, 3), *A, i8(6, 3, 2, 2), COLUMNS[0], np.int8(0), *C, i32(i8(6))],
        {"channels_last": 1},
    ),
    (
        "QGemm",
        [u8(8, 3), *A, i8(6, 8), *COLUMNS, i32(i8(6)), *C],
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    ("QGemm", [u8(3, 8), *A, u8(8, 6), *B], {}),
    (
        "MatMulIntegerToFloat",
        [u8(2, 3, 8), i8(8, 6), A[0], COLUMNS[0], A[1], COLUMNS[1], noise(6)],
        {},
    ),
    ("DynamicQuantizeMatMul", [X, i8(8, 6), *COLUMNS, noise(6)], {}),
    ("DynamicQuantizeMatMul", [X, u8(8, 6), *B], {}),
    (
        "DynamicQuantizeLSTM",
        [
            X,
            i8(2, 8, 12),
            i8(2, 3, 12),
            noise(2, 24),
            *[None] * 4,
            *[abs(noise(2, 12)) / 99, np.zeros((2, 12), np.int8)] * 2,
        ],
        {"hidden_size": 3, "direction": "bidirectional", "outputs": "y h c"},
    ),
    (
        "DynamicQuantizeLSTM",
        [
            X,
            u8(1, 8, 12),
            u8(1, 3, 12),
            None,
            None,
            noise(1, 5, 3),
            None,
            None,
            *[f32([0.004]), np.uint8([120])] * 2,
        ],
        {"hidden_size": 3},
    ),
    (
        "MatMulNBits",
        [noise(2, 40), u8(3, 3, 8), noise(9), u8(6), None, noise(3)],
        {"K": 40, "N": 3, "block_size": 16},
    ),
    (
        "MatMulNBits",
        [noise(2, 32), u8(3, 2, 16), noise(3, 2)],
        {"K": 32, "N": 3, "block_size": 16, "bits": 8},
    ),
]
