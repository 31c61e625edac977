"""onnxruntime's contrib ops, and the files that its tools write, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers.contrib_cases import (
    ANGLES,
    APART,
    CASES,
    CAUSAL,
    CROSS,
    GEMM,
    GROUPS,
    HEADS,
    IMAGE,
    PROJECTION,
    ROW,
    TABLES,
    X,
    grouped,
    single,
)
from helpers.decoders import Tiny
from helpers.onnx_models import (
    assert_same,
    i32,
    imported,
    interpret,
    model_of,
    noise,
    op,
    run_onnxruntime,
    u8,
)
from onnxruntime import quantization
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from onnxruntime.transformers.float16 import convert_float_to_float16

import abele
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.onnx.microsoft import CONTRIB_OPS
from abele.support.dims import symbol


@pytest.mark.parametrize(("kind", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_op_gives_the_results_of_onnxruntime(kind, inputs, attributes):
    model, fed = single(kind, inputs, **attributes)
    assert_same(interpret(model, fed), run_onnxruntime(model, fed), atol=1e-4)


def result_of(run, kind, inputs, **attributes):
    return run(*single(kind, inputs, **attributes))


def test_forms_of_attention_that_onnxruntime_runs_only_on_a_gpu():
    packed = noise(2, 5, 2, 3, 4)
    apart = [packed[:, :, :, n].reshape(2, 5, 8) for n in range(3)]
    want = result_of(run_onnxruntime, "MultiHeadAttention", apart, **HEADS)
    for inputs in ([packed], [apart[0], packed[:, :, :, 1:]]):
        assert_same(result_of(interpret, "MultiHeadAttention", inputs, **HEADS), want)
    roomy, past = i32(u8(2, 1, 9, 9) > 60), noise(2, 2, 2, 3, 4)
    settings = {**HEADS, "outputs": "y present"}
    assert_same(
        result_of(interpret, "Attention", [*PROJECTION, roomy, past], **settings),
        result_of(
            run_onnxruntime, "Attention", [*PROJECTION, roomy[:, 0, 3:8, :8], past], **settings
        ),
    )


GPU_ONLY = [
    ("BiasAdd", [X, ROW, -X], {}, "t = Add(x0, x1) y = Add(t, x2)"),
    ("GemmFastGelu", GEMM, {}, 't = Gemm(x0, x1, x2) y = Gelu<approximate="tanh">(t)'),
    (
        "BiasSplitGelu",
        [X, ROW],
        {},
        "t = Add(x0, x1) a, b = Split<axis=2, num_outputs=2>(t) g = Gelu(b) y = Mul(a, g)",
    ),
    (
        "NhwcConv",
        [IMAGE, noise(3, 2, 2, 6)],
        {},
        "a = Transpose<perm=[0,3,1,2]>(x0) w = Transpose<perm=[0,3,1,2]>(x1) t = Conv(a, w) "
        "y = Transpose<perm=[0,2,3,1]>(t)",
    ),
    (
        "SkipGroupNorm",
        [IMAGE, noise(6), -noise(6), IMAGE**2, noise(6) * 2],
        {"groups": 3, "activation": 1},
        "s = Sum(x0, x3, x4) a = Transpose<perm=[0,3,1,2]>(s) "
        "n = GroupNormalization<num_groups=3>(a, x1, x2) g = Sigmoid(n) t = Mul(n, g) "
        "y = Transpose<perm=[0,2,3,1]>(t)",
    ),
]


@pytest.mark.parametrize(("kind", "inputs", "attributes", "text"), GPU_ONLY)
def test_an_op_for_gpus_equals_its_standard_spelling(kind, inputs, attributes, text):
    model, fed = single(kind, inputs, **attributes)
    nodes = onnx.parser.parse_graph(f"g () => () {{ {text} }}").node
    spelled = model_of(nodes, fed, opset=21, **{f"x{n}": x for n, x in enumerate(inputs) if n})
    assert_same(interpret(model, fed), run_onnxruntime(spelled, fed))


def test_grouped_attention_normalises_queries_and_keys_before_it_rotates_them():
    def normalized(x, weight):
        heads = x.reshape(1, 2, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.1) * weight).reshape(x.shape)

    weights, rest = noise(2, 16), [*APART[2:], *ANGLES]
    fused = [*APART[:2], *rest, *[None] * 5, *weights]
    got = result_of(interpret, "GroupQueryAttention", fused, **GROUPS, qk_norm_epsilon=0.1)
    inputs = [*map(normalized, APART, weights), *rest]
    assert_same(got, result_of(run_onnxruntime, "GroupQueryAttention", inputs, **GROUPS), atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (grouped(1, [9], 8, 7), r"seqlens_k \+ 1"),
        (grouped(1, [5], 5, 2), "tokens in each sequence's past"),
        (grouped(1, [30], 30, 29), "out of range"),
    ],
)
def test_grouped_attention_stops_at_lengths_that_its_operands_do_not_hold(inputs, message):
    with pytest.raises(abele.InputError, match=message):
        result_of(interpret, "GroupQueryAttention", inputs, **GROUPS)


def test_a_decoder_of_contrib_ops_runs_on_open_sizes():
    model = Tiny(layers=1, head_size=16, window=4, style="genai").model()
    with abele.InferenceSession(model, abele.Options(threads=1)) as session:
        for length, past, mask in [
            (3, 0, [[1, 1, 1], [1, 1, 0]]),
            (1, 5, [[1] * 6]),
            (2, 9, [[1] * 7]),
        ]:
            feed = {
                "input_ids": np.int64(u8(len(mask), length) % 50),
                "attention_mask": np.int64(mask),
            }
            for kind, x in zip(("key", "value"), noise(2, len(mask), 2, past, 16), strict=True):
                feed[f"past_key_values.0.{kind}"] = x
            want = run_onnxruntime(model, feed)
            assert_same(dict(zip(want, session.run(None, feed), strict=True)), want, atol=1e-4)


def test_the_schemas_are_those_of_onnxruntime():
    theirs = {
        f"{s.domain}.{s.name}".lstrip("."): s
        for s in get_all_operator_schema()
        if s.since_version == 1
    }
    for name, (schema, _) in CONTRIB_OPS.items():
        assert len(schema.parameters) == len(theirs[name].inputs), name
        for key, attribute in theirs[name].attributes.items():
            assert schema._types[key] == int(attribute.type), (name, key)
            if (default := onnx.AttributeProto.FromString(attribute._default_value)).type:
                value = onnx.helper.get_attribute_value
                assert value(schema.defaults[key]) == value(default), (name, key)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("Attention", PROJECTION, {**HEADS, "do_rotary": 1}, "the attribute 'do_rotary' is not"),
        ("MultiHeadAttention", [*CROSS, *[None] * 5, i32(1)], HEADS, "'past_sequence_length'"),
        ("FusedGemm", GEMM, {"activation": "Odd"}, "the activation 'Odd'"),
        ("SparseAttention", CROSS, HEADS, "com.microsoft.SparseAttention"),
        ("GroupQueryAttention", [*grouped(1, [4], 4, 3), *[None] * 3, ROW], GROUPS, "'k_scale'"),
        ("RotaryEmbedding", [X, np.int64([0]), *ANGLES], {"scale": 2.0}, "'scale'"),
    ],
)
def test_what_has_no_implementation_is_refused_by_name(kind, inputs, attributes, message):
    with pytest.raises(abele.UnsupportedError, match=message):
        imported(single(kind, inputs, **attributes)[0])


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "message"),
    [
        ("Attention", [*PROJECTION, None, None, noise(1, 2, 5, 5)], {"num_heads": 1}, "1 heads"),
        (
            "RotaryEmbedding",
            [noise(1, 3, 16), np.int64([0]), ANGLES[0], noise(20, 1)],
            {},
            "need 8 columns",
        ),
        ("GroupQueryAttention", [*grouped(1, [4], 4, 3)[:-1], noise(20, 1)], GROUPS, "differ"),
    ],
)
def test_an_operand_that_would_only_broadcast_is_refused(kind, inputs, attributes, message):
    with pytest.raises(abele.ModelError, match=message):
        imported(single(kind, inputs, **attributes)[0])


def test_a_mask_of_no_known_form_is_named():
    with pytest.raises(abele.ModelError, match=r"its mask \[3\] fits no form"):
        imported(single("Attention", [*PROJECTION, i32([1, 2, 3])], **HEADS)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_encoder_layer_is_fused_and_runs_at_any_size(dtype):
    own = {"domain": "com.microsoft"}
    nodes = [
        op("Attention", "x w b lengths", "a", **CAUSAL, **own),
        op("MatMul", "a out", "p"),
        op("SkipLayerNormalization", "p x row row", "n", **own),
        op("BiasGelu", "n row", **own),
    ]
    weights = {"w": noise(8, 24) / 3, "b": noise(24), "out": noise(8, 8) / 3, "row": ROW}
    fed = {"x": X.astype(dtype), "lengths": i32([5, 3])}
    model = model_of(nodes, fed, **{name: x.astype(dtype) for name, x in weights.items()})
    for input in model.graph.input:
        for dim, name in zip(input.type.tensor_type.shape.dim, ("batch", "length"), strict=False):
            dim.dim_param = name
    with abele.InferenceSession(model, abele.Options(threads=1)) as session:
        for feed in (fed, {"x": noise(1, 7, 8).astype(dtype), "lengths": i32([6])}):
            got = {"y": session.run(None, feed)[0]}
            assert_same(got, run_onnxruntime(model, feed), atol=50 * np.finfo(dtype).eps)
        assert "graph.attention" in session.ir("graph-fuse-attention")


def small_network():
    nodes = [
        op("Conv", "x k", "c", pads=[1, 1, 1, 1]),
        op("LeakyRelu", "c", "r"),
        op("Add", "r x", "s"),
        op("GlobalAveragePool", "s", "p"),
        op("Flatten", "p", "f"),
        op("Gemm", "f w b", "g"),
        op("Softmax", "g"),
    ]
    model = model_of(nodes, {"x": IMAGE}, opset=17, k=noise(4, 4, 3, 3), w=noise(4, 6), b=noise(6))
    return onnx.shape_inference.infer_shapes(model)


def optimize(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.intra_op_num_threads = str(target), 1
    onnxruntime.InferenceSession(source, options)


def halve(source, target):
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def quantize(source, target):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": IMAGE}])

        def get_next(self):
            return next(self.feeds, None)

    form, kind = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, target, Reader(), form, activation_type=kind, weight_type=kind
    )


@pytest.mark.parametrize(("tool", "atol"), [(optimize, 1e-5), (halve, 5e-3), (quantize, 1e-5)])
def test_a_file_that_a_tool_of_onnxruntime_writes(tool, atol, tmp_path):
    onnx.save(small_network(), tmp_path / "plain.onnx")
    tool(tmp_path / "plain.onnx", path := tmp_path / "written.onnx")
    assert_same(interpret(path, {"x": IMAGE}), run_onnxruntime(path, {"x": IMAGE}), atol=atol)


BATCH, LENGTH = symbol("batch", 1, 4), symbol("length", 1, 7)
OPEN = [
    ("Attention", lambda b, s: [noise(b, s, 8), i32([s] * b + [1] * b), noise(2, b, 2, s + 1, 4)]),
    (
        "Attention",
        lambda b, s: [noise(b, s, 8), i32(u8(b, 2 * s + 1) > 9), noise(2, b, 2, s + 1, 4)],
    ),
    ("EmbedLayerNormalization", lambda b, s: [i32(u8(b, s) % 9), i32(np.tri(b, s))]),
]


@pytest.mark.parametrize(("kind", "arrays"), OPEN)
def test_one_import_serves_every_batch_and_length(kind, arrays):
    def feed(*sizes):
        return dict(zip("xmp", arrays(*sizes), strict=False))

    node = op(kind, "x _ words places _ row row m", "y z", domain="com.microsoft")
    shapes = {"x": (BATCH, LENGTH), "m": (BATCH, LENGTH)}
    if kind == "Attention":
        node = op(kind, "x w b m p", "y z", domain="com.microsoft", **CAUSAL)
        mask = (2 * BATCH,) if feed(2, 3)["m"].ndim == 1 else (BATCH, 2 * LENGTH + 1)
        shapes = {"x": (BATCH, LENGTH, 8), "m": mask, "p": (2, BATCH, 2, LENGTH + 1, 4)}
    weights = {"w": noise(8, 24), "b": noise(24), "words": TABLES[0], "places": TABLES[1]}
    model = model_of([node], feed(2, 3), "y z", row=ROW, **weights)
    for input in model.graph.input:
        input.type.tensor_type.ClearField("shape")
    module, read = imported(model, shapes)
    for inputs in (feed(1, 2), feed(3, 7)):
        got = Interpreter(module, read.bound).run(inputs)
        assert_same(got, run_onnxruntime(model, inputs), atol=1e-4)
