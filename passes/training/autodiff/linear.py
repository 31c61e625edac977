"""The gradients of matrix products, convolutions and pools."""

from dataclasses import dataclass
from math import prod

from xdsl.ir import SSAValue

from ....dialects.graph import Combiner, ConvOp, Emitter, MatmulOp, PoolOp, UnpoolOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.formulas.conv_gradients import input_gradient, kernel_gradient
from ....dialects.graph.ops.base import broadcast_shapes
from ....dialects.types import rank_of, shape_of, size_of
from ....support.dims import upper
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


def matmul(op: MatmulOp, s: Site) -> Expr:
    """`g @ rhs.T` or `lhs.T @ g`. A matrix that a batch shares gets one product over all rows."""
    lhs, rhs = _Matrices(op.lhs, bool(op.transpose_lhs)), _Matrices(op.rhs, bool(op.transpose_rhs))
    g = _Matrices(s.g.value, False)
    a, b = (g, rhs.transposed) if s.position == 0 else (lhs.transposed, g)
    if (lhs, rhs)[s.position].swapped:
        a, b = b.transposed, a.transposed
    batch = prod(broadcast_shapes([shape_of(op.lhs)[:-2], shape_of(op.rhs)[:-2]]))
    copied = sum(size_of(factor.value) for factor in (a.transposed, b) if factor.swapped)
    is_shared = rank_of(op.result) > 2 and prod(s.shape[:-2]) == 1
    is_cheaper = upper(batch) > 1 and upper(copied) < upper(batch * prod(s.shape))
    if is_shared and (copied == 0 or is_cheaper):
        rows = a.transposed.stacked(s.g.emit), b.stacked(s.g.emit)
        return s.g.wrap(MatmulOp(*rows, transpose_lhs=True, dtype=s.g.dtype)).reshape(*s.shape)
    return s.g.wrap(MatmulOp(a.value, b.value, a.swapped, b.swapped, s.g.dtype))


def conv(op: ConvOp, s: Site) -> Expr:
    gradient = (input_gradient, kernel_gradient)[s.position]
    other = s.g.wrap(op.operands[1 - s.position])
    return gradient(s.g, other, s.shape[2:], op.window.data, op.groups.value.data, s.g.dtype)


def pool(op: PoolOp, s: Site) -> Expr:
    g = s.g
    if op.combiner.data == Combiner.MAX:
        return g.wrap(UnpoolOp(g.value, op))
    # Summing windows is convolving each channel with ones.
    if not isinstance(channels := s.shape[1], int):
        # The number of groups is static, so open channels join the batch.
        g, channels = g.reshape(prod(g.shape[:2]), 1, *g.shape[2:]), 1
    ones = g.like(1, (channels, 1, *op.taps.get_values()))
    return input_gradient(g, ones, s.shape[2:], op.window.data, channels, g.dtype).reshape(*s.shape)
