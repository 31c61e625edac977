"""Tiny ONNX models that other tools have got wrong, each with its right answer.

Every function in CASES returns a Case. Expected values are worked out by hand or in NumPy,
never by running the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from helpers.onnx_models import f32, i64, info, model_of, noise, op, ramp

from abele.support.dtypes import Array

Arrays = dict[str, Array]
INT64_MIN = -(2**63)


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: Arrays
    expected: Arrays
    gradients: Arrays = field(default_factory=dict)  # of the output "loss", by initializer
    files: dict[str, bytes] = field(default_factory=dict)  # to be placed beside the model

    def save(self, directory: Path) -> Path:
        for name, data in {**self.files, "model.onnx": self.model.SerializeToString()}.items():
            (directory / name).write_bytes(data)
        return directory / "model.onnx"


CASES: dict[str, Callable[[], Case]] = {}


def case(function: Callable[[], Case]) -> Callable[[], Case]:
    CASES[function.__name__] = function
    return function


def softmax(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return f32(e / e.sum(-1, keepdims=True))


def build(
    nodes: Sequence[onnx.NodeProto],
    inputs: Arrays,
    expected: Arrays,
    opset: int = 20,
    **initializers: Array,
) -> Case:
    return Case(model_of(nodes, inputs, expected, opset, **initializers), inputs, expected)


@case
def maxpool_ceil_window_in_padding() -> Case:
    """A last window that would start in the padding is dropped, and padding is not zero."""
    pool = op("MaxPool", "x", kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4, ceil_mode=1)
    y = f32([[[[-1, -3], [-11, -13]]]])
    return build([pool], {"x": -1 - ramp(1, 1, 5, 5)}, {"y": y}, opset=22)


@case
def slice_negative_step() -> Case:
    """Going backwards, INT64_MIN means "through index 0", while -1 means the last index."""
    x = ramp(10)
    nodes = [
        op("Slice", "x last zero zero back3", "strided"),
        op("Slice", "x last low zero last", "reversed"),
        op("Slice", "x last last zero last", "nothing"),
    ]
    expected = {"strided": x[9:0:-3], "reversed": x[::-1], "nothing": x[:0]}
    bounds = {"last": i64([-1]), "zero": i64([0]), "back3": i64([-3]), "low": i64([INT64_MIN])}
    return build(nodes, {"x": x}, expected, 20, **bounds)


@case
def softmax_opset_11() -> Case:
    """Before opset 13 the default axis is 1 and all later axes are normalised with it."""
    x = noise(2, 3, 4)
    y = softmax(x.reshape(2, 12)).reshape(x.shape)
    return build([op("Softmax", "x")], {"x": x}, {"y": y}, opset=11)


@case
def empty_tensors() -> Case:
    """Reducing or contracting over nothing gives the identity; an empty cache concatenates."""
    nodes = [
        op("ReduceSum", "e one", "sum"),
        op("ReduceMax", "e one", "max"),
        op("MatMul", "e w", "product"),
        op("Concat", "e x", "joined", axis=1),
    ]
    expected = {
        "sum": f32([[0], [0]]),
        "max": f32([[-np.inf], [-np.inf]]),
        "product": f32(np.zeros((2, 3))),
        "joined": ramp(2, 3),
    }
    return build(nodes, {"e": ramp(2, 0), "x": ramp(2, 3)}, expected, one=i64([1]), w=ramp(0, 3))


@case
def initializers_listed_as_inputs() -> Case:
    """Such an initializer is a default: w is left alone, b is overridden by the caller."""
    nodes = [op("Mul", "x w", "t"), op("Add", "t b")]
    inputs = {"x": f32([1, 2]), "b": f32([100, 200])}
    result = build(nodes, inputs, {"y": f32([103, 208])}, w=f32([3, 4]), b=f32([7, 7]))
    result.model.graph.input.append(info("w", f32([3, 4])))
    return result


@case
def external_data_offsets() -> Case:
    """Tensors share a file, out of order and unaligned; the last one states no length."""
    x, w, b = noise(2, 3), noise(3, 4), noise(4)
    result = build([op("Gemm", "x w b")], {"x": x}, {"y": x @ w + b}, w=w, b=b)
    result.files["weights.bin"] = b"\xff" * 3 + b.tobytes() + b"\xff" * 2 + w.tobytes()
    places = [{"offset": 21}, {"offset": 3, "length": 16}]
    for tensor, place in zip(result.model.graph.initializer, places, strict=True):
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": "weights.bin", **place}.items():
            tensor.external_data.add(key=key, value=str(value))
    return result


@case
def non_contiguous_inputs() -> Case:
    """A transposed view, a reversed strided view and a read-only broadcast."""
    a, b, c = ramp(3, 2).T, ramp(2, 6)[::-1, ::2], np.broadcast_to(ramp(3), (2, 3))
    return build([op("Sum", "a b c")], {"a": a, "b": b, "c": c}, {"y": a + b + c})


@case
def shape_arithmetic() -> Case:
    """A symbolic batch flows through Shape; 0 in a Reshape copies; Expand broadcasts both ways."""
    x = ramp(2, 3, 4)
    nodes = [
        op("Shape", "x", "batch", end=1),
        op("Concat", "batch rest", "shape", axis=0),
        op("Reshape", "x shape", "t"),
        op("Expand", "t wider"),
    ]
    y = np.broadcast_to(x.reshape(2, 3, 2, 2), (2, 2, 3, 2, 2))
    result = build(nodes, {"x": x}, {"y": y}, rest=i64([0, -1, 2]), wider=i64([2, 1, 1, 1, 1]))
    result.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    return result


@case
def float16_accumulation() -> Case:
    """A float16 running sum of ones sticks at 2048, so partial sums need float32."""
    x = np.ones((1, 4096), np.float16)
    return build([op("MatMul", "x w")], {"x": x}, {"y": np.float16([[4096]])}, w=x.T)


@case
def masked_row_lowest_float() -> Case:
    """A finite mask swallows the scores, so a fully masked row is uniform, not zero or NaN."""
    low = np.finfo(np.float32).min
    inputs = {"x": f32([[0, 0, 5], [1, 2, 3]]), "mask": f32([[0, 0, low], [low] * 3])}
    y = f32([[0.5, 0.5, 0], [1 / 3] * 3])
    return build([op("Add", "x mask", "t"), op("Softmax", "t")], inputs, {"y": y})


@case
def masked_row_minus_infinity() -> Case:
    """Exported attention zeroes an all-NaN row afterwards; its gradient must be zero too."""
    nodes = [
        op("Where", "keep zero minus_inf", "mask"),
        op("Add", "s mask", "t"),
        op("Softmax", "t", "p"),
        op("IsNaN", "p", "bad"),
        op("Where", "bad zero p"),
        op("MatMul", "y v", "o"),
        op("ReduceSum", "o", "loss", keepdims=0),
    ]
    inputs = {"keep": np.array([[True, True, False], [False] * 3]), "v": f32([[1], [3], [9]])}
    expected = {"y": f32([[0.5, 0.5, 0], [0, 0, 0]]), "loss": f32(2)}
    s = f32([[1, 1, 5], [1, 2, 3]])
    result = build(nodes, inputs, expected, s=s, zero=f32(0), minus_inf=f32(-np.inf))
    result.gradients["s"] = f32([[-0.5, 0.5, 0], [0, 0, 0]])
    return result


@case
def tied_embedding() -> Case:
    """One table embeds and projects: it gets the sum of both gradients and one update."""
    nodes = [
        op("Gather", "table ids", "h"),
        op("Transpose", "table", "head"),
        op("MatMul", "h head", "logits"),
        op("SoftmaxCrossEntropyLoss", "logits labels", "loss"),
    ]
    table, ids, labels = noise(5, 3), i64([1, 4, 1]), i64([4, 1, 0])
    p = softmax(table[ids] @ table.T)
    loss = f32(-np.log(p[range(3), labels]).mean())
    result = build(nodes, {"ids": ids, "labels": labels}, {"loss": loss}, table=table)
    d_logits = (p - np.eye(5)[labels]) / 3
    result.gradients["table"] = f32(d_logits.T @ table[ids] + np.eye(5)[ids].T @ d_logits @ table)
    return result


@case
def mean_loss_with_ignored_labels() -> Case:
    """Micro-batches of two rows hold 2, 1 and 0 labels; the divisor is 3 however it is split."""
    nodes = [
        op("MatMul", "x w", "logits"),
        op("SoftmaxCrossEntropyLoss", "logits labels", "loss", ignore_index=-100),
    ]
    x, w, labels = noise(6, 3), noise(3, 4), i64([2, 0, 3, -100, -100, -100])
    p = softmax(x[:3] @ w)
    loss = f32(-np.log(p[range(3), labels[:3]]).mean())
    result = build(nodes, {"x": x, "labels": labels}, {"loss": loss}, w=w)
    result.gradients["w"] = f32(x[:3].T @ (p - np.eye(4)[labels[:3]]) / 3)
    return result


@case
def broadcast_gradients() -> Case:
    """Gradients sum over stretched and missing axes, and over both operands of t * t."""
    nodes = [
        op("Sum", "x column scalar", "t"),
        op("Mul", "t t", "square"),
        op("ReduceSum", "square", "loss", keepdims=0),
    ]
    x, column, scalar = noise(2, 3, 2), noise(3, 1), f32(0.5)
    t = x + column + scalar
    result = build(nodes, {"x": x}, {"loss": f32((t * t).sum())}, column=column, scalar=scalar)
    result.gradients = {"column": 2 * t.sum((0, 2))[:, None], "scalar": f32(2 * t.sum())}
    return result
