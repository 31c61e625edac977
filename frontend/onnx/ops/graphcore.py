"""The ops of `ai.graphcore` that compute: losses, layers and calls."""

from collections.abc import Iterator
from itertools import islice
from math import prod

from ....dialects import graph
from ....dialects.graph import Window
from ....dialects.graph.expr import Expr
from ....support.dims import Span
from ....support.dtypes import INT64, is_float, is_integer
from ....support.errors import ModelError
from ....support.sizes import ceil_div
from ..building.value import OnnxValue
from ..node import Node, expect
from ..rules import rule
from .indexing import take_along
from .layers.normalization import moments
from .layers.windows import biased


def _reduced(node: Node, losses: Expr, counted: Expr | None = None) -> Expr:
    reduction = node.keyword("reduction", "Mean", "Sum", "None")
    if reduction != "Mean":
        return losses if reduction == "None" else losses.total()
    if counted is None:
        return losses.mean(range(losses.rank)).reshape()
    count = counted.cast(INT64).total().maximum(1).cast(losses.dtype)
    return losses.total() / count


@rule("ai.graphcore.L1")
def l1(node: Node, x: Expr) -> Expr:
    expect(is_float(x.dtype), f"its input must hold floats, got {x.dtype}")
    return _reduced(node, abs(x.widen())).scaled(node.real("lambda", 1)).cast(x.dtype)


@rule("ai.graphcore.Nll")
def nll(node: Node, probabilities: Expr, labels: Expr) -> Expr:
    last, wanted = probabilities.axis(-1), probabilities.shape[:-1]
    expect(is_integer(labels.dtype), f"labels must be integers, got {labels.dtype}")
    expect(labels.shape == wanted, f"labels must have shape {[*wanted]}, got {[*labels.shape]}")
    labels = labels.cast(INT64)
    counted = labels.ne(node.integer("ignoreIndex")) if node.has("ignoreIndex") else None
    # A gather would count a negative label from the end.
    classes = labels.where(labels >= 0, labels.minimum(-probabilities.shape[last] - 1))
    classes = classes.where(counted) if counted else classes
    picked = take_along(probabilities, classes.unsqueeze(last), last).squeeze([last]).widen()
    if node.flag("inputIsLogProbability"):
        logs = picked.where(counted) if counted else picked
    else:
        logs = (picked.where(counted, 1) if counted else picked).apply(graph.LogOp)
    return _reduced(node, -logs, counted).cast(probabilities.dtype)


@rule("ai.graphcore.IdentityLoss")
def identity_loss(node: Node, x: Expr) -> Expr:
    return _reduced(node, x.widen()).cast(x.dtype)


@rule("ai.graphcore.Gelu")
def gelu(_node: Node, x: Expr) -> Expr:
    return x.apply(graph.GeluTanhOp)


@rule("ai.graphcore.GroupNormalization")
def group_normalization(node: Node, x: Expr, scale: Expr, bias: Expr) -> list[Expr]:
    """The result, and the mean and inverse standard deviation of each sample's groups."""
    expect(x.rank >= 2, f"its input needs a batch and channels, got {[*x.shape]}")
    batch, channels, *field = x.shape
    groups, epsilon = node.integer("num_groups"), node.real("epsilon", 1e-5)
    expect(groups > 0 and channels % groups == 0, f"{groups} groups must divide the channels")
    expect(scale.size == bias.size == channels, f"its scale and bias need {channels} elements")
    rows = x.reshape(batch, groups, channels // groups * prod(field))
    y = x.wrap(graph.NormalizeOp(rows.value, 2, epsilon, True)).reshape(*x.shape)
    y = biased(y * scale.along(1, x.rank), bias)
    if not node.wants(1):
        return [y]
    average, variance = moments(rows.widen(), [2])
    statistics = average, 1 / (variance + epsilon).sqrt()
    return [y, *(each.cast(x.dtype).reshape(batch * groups) for each in statistics)]


def _scaled(node: Node, x: Expr, name: str, factor: Expr | None = None) -> Expr:
    """The widened tensor times a factor, which an input gives or else the attribute `name`."""
    wide = x.widen()
    if factor is not None:
        expect(factor.size == 1, f"its input {name!r} must be one number, got {[*factor.shape]}")
        is_exact = is_float(x.dtype) or not is_float(factor.dtype)
        expect(is_exact, f"its input {name!r} must be an integer to scale {x.dtype}")
        return wide * factor.cast(wide.dtype).reshape()
    number = node.real(name, 1.0)
    expect(is_float(x.dtype) or number.is_integer(), f"{name} must be whole to scale {x.dtype}")
    return wide.scaled(number)


@rule("ai.graphcore.Scale")
def scale(node: Node, x: Expr) -> Expr:
    return _scaled(node, x, "scale").cast(x.dtype)


@rule("ai.graphcore.ScaledAdd")
def scaled_add(
    node: Node, x: Expr, y: Expr, scale0: Expr | None = None, scale1: Expr | None = None
) -> Expr:
    total = _scaled(node, x, "scale0", scale0) + _scaled(node, y, "scale1", scale1)
    expect(total.shape == x.shape, f"its input 'y' must fit {[*x.shape]}, got {[*y.shape]}")
    return total.cast(x.dtype)


@rule("ai.graphcore.Subsample")
def subsample(node: Node, x: Expr) -> Expr:
    strides = node.integers("strides", [])
    is_fit = len(strides) == x.rank and min(strides, default=1) > 0
    expect(is_fit, f"strides must hold {x.rank} positive integer(s), got {strides}")
    return x.slice({axis: Span(0, ceil_div(x.shape[axis], n), n) for axis, n in enumerate(strides)})


def _flattened(node: Node, name: str, count: int, least: int) -> Iterator[int]:
    """An attribute that lists a setting of each convolution in turn. Its default is the least."""
    values = node.integers(name, []) or [least] * count
    is_fit = len(values) == count and min(values) >= least
    expect(is_fit, f"{name} must hold {count} integer(s) from {least} on, got {values}")
    return iter(values)


@rule("ai.graphcore.MultiConv")
def multi_conv(node: Node, *inputs: Expr | None) -> list[Expr]:
    """Independent convolutions, whose groups follow from their channels."""
    count, triples = len(node.proto.output), "an input, a kernel and a bias or an empty name"
    expect(count and len(inputs) == 3 * count, f"each of its outputs needs {triples}")
    expect(node.integer("numConvs", count) == count, f"numConvs must be {count}, as its outputs")
    convolutions: list[tuple[Expr, Expr, Expr | None]] = []
    for n in range(count):
        x, kernel, bias = inputs[3 * n : 3 * n + 3]
        if x is None or kernel is None or not x.rank == kernel.rank > 2:
            raise ModelError(f"convolution {n} needs an input and a kernel of one rank, from 3 on")
        convolutions.append((x, kernel, bias))
    axes = sum(x.rank - 2 for x, _, _ in convolutions)
    strides, dilations = (_flattened(node, name, axes, 1) for name in ("strides", "dilations"))
    pads, results = _flattened(node, "pads", 2 * axes, 0), list[Expr]()
    for x, kernel, bias in convolutions:
        lower, upper = ([*islice(pads, x.rank - 2)] for _ in range(2))
        windows = [
            Window(pad=ends, kernel_dilation=next(dilations), stride=next(strides))
            for ends in zip(lower, upper, strict=True)
        ]
        groups = max(int(x.shape[1]) // max(int(kernel.shape[1]), 1), 1)
        results.append(biased(x.wrap(graph.ConvOp(x.value, kernel.value, windows, groups)), bias))
    return results


@rule("ai.graphcore.Detach")
def detach(_node: Node, x: Expr) -> Expr:
    return x.apply(graph.StopGradientOp) if is_float(x.dtype) else x


@rule("ai.graphcore.CheckpointOutput")
def checkpoint_output(_node: Node, *inputs: Expr) -> list[Expr]:
    """The inputs themselves. The scope then marks them to be kept."""
    return list(inputs)


@rule("ai.graphcore.Call")
def call(node: Node, *inputs: Expr) -> list[OnnxValue]:
    """The callee, inlined. No callee can write in place, so `modifiedInputs` changes nothing."""
    return node.inline(node.graph("callee"), inputs)
