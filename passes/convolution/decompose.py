"""The polyphase decomposition of a convolution with any window into plain ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import gcd

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.graph import ConvOp, Emitter, Window
from ...dialects.graph.ops.base import replaced
from ...dialects.graph.window import Ends
from ...dialects.types import dtype_of, shape_of
from ...support.sizes import ceil_div
from ..base import Pass
from ..utils.rewriting import apply_patterns


@dataclass(frozen=True)
class _Component:
    """A polyphase component: the plain convolution that gives every n-th result along an axis."""

    elements: range
    taps: range
    window: Window


def _kept(size: int, truncate: Ends, pad: Ends, flip: bool) -> tuple[range, int]:
    """The positions that remain, in the order in which they are met, and the zeros before them."""
    positions = range(truncate[0], size - truncate[1])
    return (positions[::-1], pad[1]) if flip else (positions, pad[0])


def _components(
    w: Window, size: int, tap_count: int, count: int, length: int
) -> Iterator[_Component | None]:
    """The first `count` components, each of `length` results. One that meets only zeros is None."""
    elements, margin = _kept(size, w.truncate, w.pad, w.flip)
    taps, kernel_margin = _kept(tap_count, w.kernel_truncate, w.kernel_pad, w.kernel_flip)
    stride = w.stride // gcd(w.stride, w.dilation)
    tap_step = w.dilation // gcd(w.kernel_dilation, w.dilation)
    kernel_dilation = tap_step * w.kernel_dilation // w.dilation
    for component in range(count):
        # Where in the dilated input each tap lies, for the component's first result.
        origin = component * w.stride + w.output_truncate[0] + kernel_margin - margin
        places = range(origin, origin + len(taps) * w.kernel_dilation, w.kernel_dilation)
        first = next((i for i, at in enumerate(places[:tap_step]) if at % w.dilation == 0), None)
        if first is None:
            yield None
            continue
        met, start = taps[first::tap_step], places[first] // w.dilation
        stop = start + (length - 1) * stride + (len(met) - 1) * kernel_dilation + 1
        # A tail shorter than the stride is never reached, so it needs no cutting.
        end = len(elements) if len(elements) - stop < stride else stop
        read = elements[max(start, 0) : max(end, 0)]
        pad = (max(-start, 0), max(stop - len(elements), 0))
        window = Window(pad=pad, kernel_dilation=kernel_dilation, stride=stride)
        yield _Component(read, met, window) if read else None


def _interleave(emit: Emitter, parts: Sequence[SSAValue], axis: int) -> SSAValue:
    if len(parts) == 1:
        return parts[0]
    shape = shape_of(parts[0])
    columns = [emit.reshape(part, (*shape[: axis + 1], 1, *shape[axis + 1 :])) for part in parts]
    joined = emit.concat(columns, axis + 1)
    return emit.reshape(joined, replaced(shape, axis, shape[axis] * len(parts)))


class DecomposeConv(RewritePattern):
    """conv(x, w) -> pad(interleave(conv(x[a:b], w[p::n]) for p in range(n))), an axis at a time"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvOp, rewriter: PatternRewriter) -> None:
        windows, shape, dtype = list(op.window.data), shape_of(op.result), dtype_of(op.result)
        axis = next((i for i, window in enumerate(windows, 2) if not window.is_plain), None)
        if axis is None:
            return
        emit, w = Emitter(rewriter), windows[axis - 2]
        if (total := shape[axis] - sum(w.output_pad)) == 0:
            rewriter.replace(op, [], [emit.constant(0, dtype, shape)])
            return
        count = min(w.dilation // gcd(w.stride, w.dilation), total)
        length = ceil_div(total, count)
        parts: list[SSAValue] = []
        size, taps = shape_of(op.input)[axis], shape_of(op.kernel)[axis]
        for component in _components(w, size, taps, count, length):
            if component is None:
                parts.append(emit.constant(0, dtype, replaced(shape, axis, length)))
                continue
            windows[axis - 2] = component.window
            input = emit.slice(op.input, {axis: component.elements})
            kernel = emit.slice(op.kernel, {axis: component.taps})
            parts.append(emit(ConvOp(input, kernel, windows, op.groups.value.data, dtype)))
        result = emit.slice(_interleave(emit, parts, axis), {axis: range(total)})
        rewriter.replace(op, [], [emit.pad(result, axis, w.output_pad)])


@dataclass(frozen=True)
class DecomposeConvPass(Pass):
    """Afterwards every convolution only pads its input, dilates its kernel and strides.

    Truncation and flips are slices. A dilated input takes one convolution for each polyphase
    component of the result, over just the taps that meet its elements, so that no inserted zero is
    multiplied.
    """

    name = "graph-decompose-conv"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [DecomposeConv()])
