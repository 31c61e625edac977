"""The gradients of matrix products, convolutions and pools."""

from dataclasses import dataclass, replace
from math import prod

from xdsl.ir import SSAValue

from ....dialects.graph import Combiner, ConvOp, Emitter, MatmulOp, PoolOp, UnpoolOp, Window
from ....dialects.graph.base import broadcast_shapes
from ....dialects.graph.tensor import Tensor
from ....dialects.graph.window import Ends
from ....dialects.types import rank_of, shape_of, size_of
from .site import Site


@dataclass(frozen=True)
class _Matrices:
    """An operand of a matmul, with its flag."""

    value: SSAValue
    swapped: bool

    @property
    def transposed(self) -> "_Matrices":
        return _Matrices(self.value, not self.swapped)

    def stacked(self, emit: Emitter) -> SSAValue:
        """The rows of all the matrices, as one matrix. Only swapped ones are copied."""
        *batch, rows, columns = range(rank_of(self.value))
        value = emit.transpose(self.value, [*batch, columns, rows]) if self.swapped else self.value
        *outer, length = shape_of(value)
        return emit.reshape(value, (prod(outer), length))


def matmul(op: MatmulOp, s: Site) -> Tensor:
    """`g @ rhs.T` or `lhs.T @ g`. A matrix that a batch shares gets one product over all rows."""
    lhs, rhs = _Matrices(op.lhs, bool(op.transpose_lhs)), _Matrices(op.rhs, bool(op.transpose_rhs))
    g = _Matrices(s.g.value, False)
    a, b = (g, rhs.transposed) if s.position == 0 else (lhs.transposed, g)
    if (lhs, rhs)[s.position].swapped:
        a, b = b.transposed, a.transposed
    batch = prod(broadcast_shapes([shape_of(op.lhs)[:-2], shape_of(op.rhs)[:-2]]))
    copied = sum(size_of(factor.value) for factor in (a.transposed, b) if factor.swapped)
    is_shared = rank_of(op.result) > 2 and prod(s.shape[:-2]) == 1
    if is_shared and (copied == 0 or (batch > 1 and copied < batch * prod(s.shape))):
        rows = a.transposed.stacked(s.g.emit), b.stacked(s.g.emit)
        return s.g.wrap(MatmulOp(*rows, transpose_lhs=True, dtype=s.g.dtype)).reshape(*s.shape)
    return s.g.wrap(MatmulOp(a.value, b.value, a.swapped, b.swapped, s.g.dtype))


def _margins(w: Window, size: int, taps: int) -> Ends:
    """The zeros around the spread-out gradient that restore the whole correlation's length."""
    kept = w.kept_size(size, taps)
    unreached = (kept - 1) % w.stride if kept else 0
    return w.output_truncate[0], w.output_truncate[1] + unreached


def _input_window(w: Window, size: int, taps: int) -> Window:
    """The window that takes the result's gradient and the kernel to the input's gradient."""
    (lower, upper), reach = _margins(w, size, taps), w.kernel_size(taps) - 1
    return replace(
        w,
        truncate=w.output_pad,
        dilation=w.stride,
        pad=(lower + reach, upper + reach),
        kernel_flip=w.flip == w.kernel_flip,
        output_truncate=w.pad,
        stride=w.dilation,
        output_pad=w.truncate,
    )


def _kernel_window(w: Window, size: int, taps: int) -> Window:
    """The window that takes the input and the result's gradient to the kernel's gradient."""
    return replace(
        w,
        flip=w.flip != w.kernel_flip,
        kernel_truncate=w.output_pad,
        kernel_dilation=w.stride,
        kernel_pad=_margins(w, size, taps),
        output_truncate=w.kernel_pad,
        stride=w.kernel_dilation,
        output_pad=w.kernel_truncate,
    )


def _swap_leading(x: Tensor) -> Tensor:
    return x.transpose(1, 0, *range(2, len(x.shape)))


def _swap_in_groups(x: Tensor, groups: int) -> Tensor:
    """`[G * A, B, ...]` as `[G * B, A, ...]`."""
    if groups == 1:
        return _swap_leading(x)
    outer, inner, *field = x.shape
    split = x.reshape(groups, outer // groups, inner, *field)
    swapped = split.transpose(0, 2, 1, *range(3, len(split.shape)))
    return swapped.reshape(groups * inner, outer // groups, *field)


def conv(op: ConvOp, s: Site) -> Tensor:
    g, groups = s.g, op.groups.value.data
    axes = zip(op.window.data, shape_of(op.input)[2:], shape_of(op.kernel)[2:], strict=True)
    if s.position == 0:
        kernel = _swap_in_groups(g.wrap(op.kernel), groups)
        return g.wrap(
            ConvOp(g.value, kernel.value, [_input_window(*axis) for axis in axes], groups)
        )
    # The batch is summed over, so it trades places with the channels of each group.
    input = _swap_leading(g.wrap(op.input))
    input = input if groups == 1 else _swap_leading(_swap_in_groups(input, groups))
    windows = [_kernel_window(*axis) for axis in axes]
    return _swap_leading(
        g.wrap(ConvOp(input.value, _swap_leading(g).value, windows, groups, g.dtype))
    )


def pool(op: PoolOp, s: Site) -> Tensor:
    g = s.g
    if op.combiner.data == Combiner.MAX:
        return g.wrap(UnpoolOp(g.value, op))
    # Summing windows is convolving each channel with ones.
    channels, taps = s.shape[1], op.taps.get_values()
    ones = g.emit.constant(1, g.dtype, (channels, 1, *taps))
    windows = [_input_window(*axis) for axis in zip(op.window.data, s.shape[2:], taps, strict=True)]
    return g.wrap(ConvOp(g.value, ones, windows, channels))
