"""Folding batch normalisation, and any other fixed scale and shift, into a convolution."""

from abc import ABC
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.types import dtype_of, encoding_of, most_elements_of, rank_of, shape_of, size_of
from ...support.dtypes import BFLOAT16, FLOAT32, FLOAT64
from ..analysis.counting import CountingProducts
from ..analysis.invariants import Invariants
from ..analysis.matching import are_placed_together, operand_orders, producer, splat_of
from ..base import Pass
from ..needs import FROZEN_WEIGHTS, VALUES
from ..utils.rewriting import apply_patterns, with_operands

_Shift = graph.AddOp | graph.SubOp


@dataclass
class _AfterConv(RewritePattern, ABC):
    """A pattern on an op that applies a fixed value per channel to `conv` or `conv + b`."""

    invariants: Invariants
    counting: CountingProducts
    least_reuse: int | None = None
    """The ratio of result size to kernel size above which a trained kernel is scaled too.

    If it is None, only invariant kernels, scales and shifts are folded.
    """

    def split(self, op: graph.BinaryOp) -> tuple[SSAValue, SSAValue] | None:
        """The operand that only this op uses, and the one that is fixed for each channel."""
        shape = shape_of(op.result)
        if len(shape) < 2 or dtype_of(op.result) not in (FLOAT32, FLOAT64):
            return None
        for x, fixed in operand_orders(op):
            sizes = (1,) * (len(shape) - rank_of(fixed)) + shape_of(fixed)
            is_allowed = self.least_reuse is not None or fixed in self.invariants
            is_per_channel = size_of(fixed) == sizes[1] and x.type == op.result.type
            if is_per_channel and is_allowed and _feeds_only(x, op):
                return x, fixed
        return None

    def shifted_conv(self, value: SSAValue) -> tuple[_Shift, graph.ConvOp, SSAValue] | None:
        """The shift, the convolution and `b`, if the value is `conv + b` or `conv - b`."""
        shift = value.owner
        if isinstance(shift, _Shift) and (parts := self.split(shift)):
            conv = producer(parts[0], graph.ConvOp)
            return (shift, conv, parts[1]) if conv else None
        return None


def _feeds_only(value: SSAValue, user: Operation) -> bool:
    op = value.owner
    return value.has_one_use() and isinstance(op, Operation) and are_placed_together(op, user)


def _before_rounding(conv: graph.ConvOp) -> SSAValue:
    """The kernel as it was before mixed precision, so that it is scaled first and rounded once."""
    cast = conv.kernel.owner
    is_mixed = dtype_of(conv.input) == dtype_of(conv.kernel) == BFLOAT16
    return cast.input if is_mixed and isinstance(cast, graph.CastOp) else conv.kernel


class MergeShifts(_AfterConv):
    """(conv(x, w) + a) + b -> conv(x, w) + (a + b), with either sign"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.AddOp | graph.SubOp, rewriter: PatternRewriter) -> None:
        if (parts := self.split(op)) and (inner := self.shifted_conv(parts[0])):
            first, conv, a = inner
            combine = graph.AddOp if type(op) is type(first) else graph.SubOp
            shift = graph.Emitter(rewriter)(combine(a, parts[1]))
            rewriter.replace(op, type(first)(conv.result, shift))


class ScaleKernel(_AfterConv):
    """(conv(x, w) + b) * s -> conv(x, w * s) + b * s, also without b, and for division"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MulOp | graph.DivOp, rewriter: PatternRewriter) -> None:
        if (parts := self.split(op)) is None:
            return
        x, scale = parts
        shifted = self.shifted_conv(x)
        conv = shifted[1] if shifted else producer(x, graph.ConvOp)
        if conv is None or conv.epilogue or not self._pays(conv, scale):
            return
        kernel = _before_rounding(conv)
        if encoding_of(kernel) or dtype_of(kernel) != dtype_of(scale):
            return
        if conv in self.counting:
            return
        emit, apply = graph.Emitter(rewriter), type(op)
        per_filter = emit.reshape(scale, (size_of(scale), *[1] * (rank_of(conv.kernel) - 1)))
        kernel = emit.cast(emit(apply(kernel, per_filter)), dtype_of(conv.kernel))
        scaled = with_operands(conv, [conv.input, kernel])
        scaled.location = conv.location
        result = emit(scaled)
        if shifted and splat_of(shifted[2]) != 0:
            shift, _, bias = shifted
            result = emit(type(shift)(result, emit(apply(bias, scale))))
        rewriter.replace(op, [], [result])

    def _pays(self, conv: graph.ConvOp, scale: SSAValue) -> bool:
        if conv.kernel in self.invariants:
            # A trained scale would make a frozen kernel need a gradient.
            return scale in self.invariants and self.invariants.is_worth_materializing(conv.kernel)
        reuse = self.least_reuse
        weights, results = most_elements_of(conv.kernel), most_elements_of(conv.result)
        return reuse is not None and weights * reuse < results


@dataclass(frozen=True)
class FoldScalesPass(Pass):
    """Afterwards a convolution with frozen f32 or f64 weights has no fixed scale after it.

    Scales per channel have moved into the weights, and the shifts have become a single one. A
    convolution that counts keeps its scale, which would round each of its terms.
    """

    name = "graph-fold-scales"
    needs = (*VALUES, FROZEN_WEIGHTS)

    def rewrite(self, module: ModuleOp) -> None:
        settings = Invariants(module), CountingProducts(module)
        apply_patterns(module, [MergeShifts(*settings), ScaleKernel(*settings)])


@dataclass(frozen=True)
class FoldTrainedScalesPass(Pass):
    """Afterwards a convolution has no scale after it if its trained kernel is the smaller tensor.

    Differentiation then finds the scale's gradient from the kernel's, so batch normalisation with
    frozen statistics keeps no activation of its own. `parts` is the number of micro-batches, each
    of which holds only its part of the result.
    """

    name = "graph-fold-trained-scales"
    parts: int = 1

    def rewrite(self, module: ModuleOp) -> None:
        settings = Invariants(module), CountingProducts(module), self.parts
        apply_patterns(module, [MergeShifts(*settings), ScaleKernel(*settings)])
