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
from ...support.dims import Size, Span, decide, greatest, is_static, least, surely, upper
from ...support.sizes import ceil_div
from ..base import Pass
from ..utils.rewriting import apply_patterns


@dataclass(frozen=True)
class _Component:
    """A polyphase component: the plain convolution that gives every n-th result along an axis."""

    elements: Span
    taps: Span
    window: Window


def _kept(size: Size, truncate: Ends, pad: Ends, flip: bool) -> tuple[Span, Size]:
    """The positions that remain, in the order in which they are met, and the zeros before them."""
    positions = Span.between(truncate[0], size - truncate[1])
    return (positions.reversed, pad[1]) if flip else (positions, pad[0])


def _components(
    w: Window, size: Size, tap_count: Size, count: int, length: Size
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
        places = [origin + n * w.kernel_dilation for n in range(min(tap_step, upper(taps.size)))]
        first = next((n for n, at in enumerate(places) if decide(at % w.dilation, 0)), None)
        if first is None:
            yield None
            continue
        met = taps.select(Span(first, ceil_div(taps.size - first, tap_step), tap_step))
        start = places[first] // w.dilation
        stop = start + (length - 1) * stride + (met.size - 1) * kernel_dilation + 1
        begin, end = greatest(start, 0), least(stop, elements.size)
        pad = (begin - start, stop - end)
        # A tail shorter than the stride is never reached, so it needs no cutting.
        if is_static([tail := elements.size - end]) and tail < stride:
            end = elements.size
        window = Window(pad=pad, kernel_dilation=kernel_dilation, stride=stride)
        read = elements.select(Span.between(begin, end))
        yield None if surely(end, begin) else _Component(read, met, window)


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
        count = min(w.dilation // gcd(w.stride, w.dilation), upper(total))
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
        result = emit.slice(_interleave(emit, parts, axis), {axis: Span(0, total)})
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
