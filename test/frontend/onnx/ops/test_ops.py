"""Ops in older opsets and with rarer attributes, against onnxruntime."""

from itertools import product

import numpy as np
import pytest
from helpers.onnx_models import (
    assert_same,
    f32,
    i64,
    interpret,
    model_of,
    noise,
    op,
    run_onnxruntime,
)

X = noise(2, 4, 5, 7)


def check(kind, opset, *inputs, outputs="y", **attributes):
    """The first input is fed, and the others are initializers. None leaves one out."""
    names = ["_" if array is None else f"x{i}" for i, array in enumerate(inputs)]
    weights = {name: x for name, x in zip(names[1:], inputs[1:], strict=True) if x is not None}
    node, fed = op(kind, " ".join(names), outputs, **attributes), {"x0": inputs[0]}
    model = model_of([node], fed, outputs, opset, **weights)
    assert_same(interpret(model, fed), run_onnxruntime(model, fed))


OLDER = [
    ("ArgMax", 7, [X], {"axis": 2}),
    ("BatchNormalization", 7, [X, noise(4), noise(4), noise(4), abs(noise(4))], {}),
    ("BatchNormalization", 7, [X, *[abs(noise(4, 5, 7))] * 4], {"spatial": 0}),
    ("Clip", 7, [X], {"min": -0.5}),
    ("Clip", 11, [X, None, f32(0.5)], {}),
    ("Dropout", 7, [X], {"ratio": 0.3}),
    ("Flatten", 9, [X], {"axis": 4}),
    ("Gemm", 7, [noise(3, 2), noise(4, 3), noise(4)], {"transA": 1, "transB": 1, "beta": 2.0}),
    ("GlobalLpPool", 7, [X], {"p": 3}),
    ("GroupNormalization", 21, [X, noise(4), noise(4)], {"num_groups": 2}),
    ("Hardmax", 11, [X], {"axis": 2}),
    ("LRN", 7, [X], {"size": 3, "alpha": 0.5}),
    ("LogSoftmax", 7, [X], {}),
    ("OneHot", 11, [i64([[0, -1], [5, 2]]), i64([3]), f32([1, 9])], {"axis": 1}),
    ("PRelu", 7, [X, noise(4, 1, 1)], {}),
    ("Pad", 7, [X], {"pads": [0, 0, 1, -2, 0, 1, -1, 3], "value": 2.0}),
    ("Pad", 7, [X], {"pads": [0, 0, 4, 2, 0, 0, 1, -1], "mode": "reflect"}),
    ("Pad", 11, [X, i64([0, 0, 9, -2, 0, 0, 1, 3])], {"mode": "edge"}),
    ("Pow", 12, [X, i64(3)], {}),
    ("ReduceL2", 11, [X], {"axes": [-1, 1], "keepdims": 0}),
    ("ReduceMean", 7, [np.int32([[7, -2], [-8, 1]])], {"axes": [1]}),
    ("ReduceSum", 11, [X], {}),
    ("Resize", 10, [X, f32([1, 1, 0.6, 0.7])], {}),
    ("Resize", 10, [X, f32([1, 1, 1.5, 2])], {"mode": "linear"}),
    ("Resize", 11, [X, f32([]), f32([]), i64([2, 4, 9, 3])], {}),
    ("Scatter", 9, [noise(3, 3), i64([[1, 0, 2]]), noise(1, 3)], {}),
    ("Selu", 7, [X], {}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [99, -1], "axes": [1, 3]}),
    ("Slice", 10, [X, i64([-99]), i64([-99]), i64([3]), i64([-2])], {}),
    ("Split", 7, [X], {"axis": 3, "split": [2, 5], "outputs": "a b"}),
    ("Squeeze", 7, [noise(1, 3, 1)], {"axes": [2]}),
    ("Squeeze", 13, [noise(1, 3, 1)], {}),
    ("ThresholdedRelu", 10, [X], {}),
    ("TopK", 9, [X], {"k": 2, "axis": 1, "outputs": "a b"}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", 9, [X, f32([1, 1, 2, 2.5])], {"mode": "linear"}),
]


@pytest.mark.parametrize(
    ("kind", "opset", "inputs", "attributes"), OLDER, ids=[f"{c[0]}-{c[1]}" for c in OLDER]
)
def test_older_versions(kind, opset, inputs, attributes):
    check(kind, opset, *inputs, **attributes)


@pytest.mark.parametrize("kind", ["Asinh", "Sinh", "Softplus", "Atan", "Sign", "Elu"])
def test_extreme_arguments(kind):
    check(kind, 20, f32([-np.inf, -1e30, -50, -1e-6, 0, 1e-6, 50, 1e30, np.inf]))


@pytest.mark.parametrize(("stride", "pad", "ceil"), [*product([1, 2, 3], [0, 1, 2], [0, 1])])
def test_pools(stride, pad, ceil):
    window = {"kernel_shape": [3, 3], "strides": [stride, 2], "pads": [pad, 0, pad, 1]}
    check("MaxPool", 22, X, outputs="y i", ceil_mode=ceil, **window)
    for counts in (0, 1):
        check("AveragePool", 22, X, ceil_mode=ceil, count_include_pad=counts, **window)


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"auto_pad": "VALID", "strides": [3, 1]},
        {"pads": [3, 0, 1, 4], "dilations": [1, 2], "strides": [2, 2]},
    ],
)
def test_convolutions(attributes):
    check("Conv", 11, X, noise(6, 2, 2, 3), noise(6), group=2, **attributes)
    check("ConvTranspose", 11, X, noise(4, 3, 3, 4), noise(6), group=2, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "transform", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(mode, transform):
    settings = {"mode": mode, "coordinate_transformation_mode": transform}
    check("Resize", 19, X, None, f32([1, 1, 2, 1.7]), **settings)
    for sizes in ([3, 20], [5, 2], [10, 21]):
        check("Resize", 19, X, None, None, i64([2, 4, *sizes]), **settings)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
@pytest.mark.parametrize("kind", ["Resize", "GridSample"])
def test_cubic_interpolation_saturates_integers(kind, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edge = np.tile(np.array([low] * 3 + [high] * 3, dtype), (1, 1, 2, 1))
    grid = f32([[[[x, 0] for x in np.linspace(-0.9, 0.9, 12)]]])
    inputs, settings = ("x _ s", f32([1, 1, 1, 2])) if kind == "Resize" else ("x s", grid)

    def result(run, x):
        return run(model_of([op(kind, inputs, mode="cubic")], {"x": x}, s=settings), {"x": x})["y"]

    exact = np.float64(result(run_onnxruntime, f32(edge)))
    assert exact.min() < low - 1
    assert exact.max() > high + 1
    np.testing.assert_allclose(result(interpret, edge), exact.clip(low, high), 1e-5, 1)


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    [*product(["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1])],
)
def test_grid_sample(mode, padding, aligned):
    settings = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    check("GridSample", 20, X, 2 * noise(2, 3, 6, 2), **settings)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bkhd->bhqk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->jk", [(3, 3, 2), (4,)]),
        ("da,ac", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    check("Einsum", 12, *(noise(*shape) for shape in shapes), equation=equation)


@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {"linear_before_reset": 0}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.5}),
        ("LSTM", 4, {"input_forget": 1}),
        ("LSTM", 4, {"clip": 0.5}),
    ],
)
def test_recurrent_layers(kind, gates, attributes):
    weights = noise(2, gates * 4, 2), noise(2, gates * 4, 4), noise(2, gates * 8)
    inputs = [noise(5, 3, 2), *weights, np.int32([5, 2, 3]), noise(2, 3, 4)]
    inputs += [-noise(2, 3, 4), noise(2, 12)] if kind == "LSTM" else []
    outputs = "y h c" if kind == "LSTM" else "y h"
    check(
        kind, 14, *inputs, outputs=outputs, hidden_size=4, direction="bidirectional", **attributes
    )


def test_dynamic_quantisation_of_zeros():
    check("DynamicQuantizeLinear", 11, f32([0, 0]), outputs="y scale zero")


@pytest.mark.parametrize("zero", [np.int8(0), np.int8(-3), np.int8([1, -2, 3])])
def test_integer_products_take_out_either_zero_point(zero):
    a, b = (noise(2, 4, 5) * 40 + 128).astype(np.uint8), (noise(5, 3) * 20).astype(np.int8)
    check("MatMulInteger", 10, a, b, np.uint8(120), zero)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_regions_may_be_thin_or_overhang(opset, mode):
    boxes = f32([[0, 1, 9, 7], [-6, -5, 20, 16], [3, 3, 3.2, 3.1]])
    sizes = {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "spatial_scale": 0.5}
    check("RoiAlign", opset, X, boxes, i64([1, 0, 1]), mode=mode, **sizes)


def test_deformable_convolution():
    window = {"strides": [2, 1], "pads": [1, 0, 1, 2], "dilations": [1, 2]}
    inputs = X, noise(6, 2, 2, 3), 2 * noise(2, 24, 3, 5), noise(6), noise(2, 12, 3, 5)
    check("DeformConv", 19, *inputs, group=2, offset_group=2, **window)


@pytest.mark.parametrize(("bands", "length", "rate"), [(80, 400, 16000), (13, 64, 8000)])
def test_mel_weights(bands, length, rate):
    settings = {"n": i64(bands), "l": i64(length), "r": i64(rate), "a": f32(20), "b": f32(3900)}
    model = model_of([op("MelWeightMatrix", "n l r a b")], {}, **settings)
    assert_same(interpret(model, {}), run_onnxruntime(model, {}))
