"""Integer arithmetic for the layers that a QDQ graph spells as floats between conversions."""

from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.expr import Expr, concat
from ...dialects.graph.formulas import integer_products
from ...dialects.graph.formulas.integer_products import Bytes, flipped, top_bit
from ...dialects.graph.formulas.quantization import Quantized
from ...dialects.types import dtype_of, encoding_of, rank_of, shape_of
from ...support.dims import Size, surely, upper
from ...support.dtypes import FLOAT32, INT8, UINT8, is_integer
from ..analysis.invariants import Invariants
from ..analysis.matching import operand_orders, producer, scaling_of, splat_of
from ..base import Pass
from ..canonicalize.simplify import SimplifyPass
from ..utils.rewriting import apply_patterns, with_operands

_MAX_TERMS = 2**31 // 255**2
"""The longest sum that cannot overflow i32, whatever the bytes and their zero points."""

_HOMOGENEOUS = graph.AddOp | graph.SubOp | graph.MaxOp | graph.MinOp | graph.ReluOp
"""The ops for which `f(x) * s` is `f(x * s)`, if `s` is positive."""

_DEEPEST_SUM = 6


def _dequantized_bytes(value: SSAValue) -> graph.DequantizeOp | None:
    """The producer of the value, if that makes f32 of whole bytes, without blocks."""
    op = producer(value, graph.DequantizeOp)
    if op is None or replace(op.quantization, axis=0) != graph.Quantization():
        return None
    stored = {dtype_of(x) for x in (op.input, op.zero or op.input)}
    is_single = dtype_of(op.scale) == dtype_of(value) == FLOAT32
    return op if is_single and stored in ({UINT8}, {INT8}) else None


def _varying_axes(op: graph.DequantizeOp) -> set[int]:
    """The axes along which the scale or the zero point differs."""
    return {axis for x in op.operands[1:] for axis, size in enumerate(shape_of(x)) if size != 1}


def _factors(op: graph.ContractionOp, terms: Size) -> list[graph.DequantizeOp] | None:
    """The dequantisations that make both factors, if the op can sum their bytes instead."""
    factors = [factor for x in op.operands[:2] if (factor := _dequantized_bytes(x))]
    is_bare = op.epilogue is None and encoding_of(op.operands[1]) is None
    return factors if is_bare and len(factors) == 2 and upper(terms) <= _MAX_TERMS else None


class IntegerMatmul(RewritePattern):
    """matmul(dequantize(a, s, p), dequantize(b, t, q)) -> cast(matmul(a - p, b - q)) * (s * t)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        flags = bool(op.transpose_lhs), bool(op.transpose_rhs)
        summed = rank_of(op.lhs) - 1 - flags[0], rank_of(op.rhs) - 2 + flags[1]
        factors = _factors(op, shape_of(op.lhs)[summed[0]])
        if not factors or any(a in _varying_axes(x) for a, x in zip(summed, factors, strict=True)):
            return
        a, b = (Quantized.of(x, graph.Emitter(rewriter)) for x in factors)
        sums = integer_products.matmul(Bytes(a.input, a.zero), Bytes(b.input, b.zero), *flags)
        s, t = map(integer_products.untransposed, (a.scale, b.scale), flags)
        rewriter.replace(op, [], [(sums.cast(FLOAT32) * (s * t)).cast(dtype_of(op.result)).value])


class IntegerConv(RewritePattern):
    """conv(dequantize(x, s, p), dequantize(w, t, q)) -> cast(conv(x - p, w - q)) * (s * t)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ConvOp, rewriter: PatternRewriter) -> None:
        factors = _factors(op, prod(shape_of(op.kernel)[1:])) if op.is_plain else None
        if not factors or _varying_axes(factors[0]) or _varying_axes(factors[1]) - {0}:
            return
        x, w = (Quantized.of(factor, graph.Emitter(rewriter)) for factor in factors)
        image, kernel = Bytes(x.input, x.zero), Bytes(w.input, w.zero)
        sums = integer_products.conv(image, kernel, op.window.data, op.groups.value.data)
        scale = x.scale.reshape() * w.scale.along(1, sums.rank)
        rewriter.replace(op, [], [(sums.cast(FLOAT32) * scale).cast(dtype_of(op.result)).value])


def _unflipped(value: SSAValue) -> SSAValue | None:
    """The bytes of which the value is `flipped`, if it is."""
    cast = producer(value, graph.CastOp)
    flip = cast and producer(cast.input, graph.XorOp)
    if not flip or {dtype_of(value), dtype_of(flip.lhs)} != {UINT8, INT8}:
        return None
    is_flip = splat_of(flip.rhs) == top_bit(dtype_of(flip.lhs))
    return flip.lhs if is_flip and flip.lhs.type == flip.result.type else None


@dataclass
class _OnActivations(RewritePattern):
    """A pattern that leaves weights alone, whose dequantisation other passes absorb."""

    invariants: Invariants


class UnsignedActivations(_OnActivations):
    """quantize(x, p) -> flipped(quantize(x, flipped(p))), for i8

    A product wants its first factor unsigned. The flips then cancel, and readers share one tensor.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.QuantizeOp, rewriter: PatternRewriter) -> None:
        if dtype_of(op.result) == INT8 and op.result not in self.invariants:
            zero = flipped(Expr(op.zero, graph.Emitter(rewriter)))
            steps = zero.wrap(graph.QuantizeOp(op.input, zero.value))
            rewriter.replace(op, [], [flipped(steps).value])


class AbsorbFlip(RewritePattern):
    """dequantize(flipped(q), s, p) -> dequantize(q, s, flipped(p))"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DequantizeOp, rewriter: PatternRewriter) -> None:
        if _dequantized_bytes(op.result) and (steps := _unflipped(op.input)):
            tensor = Quantized.of(op, graph.Emitter(rewriter))
            zero = flipped(tensor.zero or tensor.input.like(0))
            real = replace(tensor, input=zero.wrap(steps), zero=zero).dequantize()
            rewriter.replace(op, [], [real.value])


class CancelFlips(RewritePattern):
    """flipped(flipped(q)) -> q"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.CastOp, rewriter: PatternRewriter) -> None:
        if (once := _unflipped(op.result)) and (steps := _unflipped(once)):
            rewriter.replace(op, [], [steps])


class SinkDequantize(_OnActivations):
    """view(dequantize(q)) -> dequantize(view(q)), and likewise a max pool, for one scale"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ViewOp | graph.PoolOp, rewriter: PatternRewriter) -> None:
        source = _dequantized_bytes(op.input)
        if source is None or _varying_axes(source) or source.input in self.invariants:
            return
        if isinstance(op, graph.PoolOp) and not _keeps_the_largest(op, source):
            return
        tensor = Quantized.of(source, graph.Emitter(rewriter))
        if isinstance(op, graph.PoolOp):
            taps, windows = op.taps.get_values(), op.window.data
            moved = graph.PoolOp(graph.Combiner.MAX, source.input, taps, windows)
        else:
            moved = with_operands(op, [source.input])
        steps, zero = tensor.input.wrap(moved), tensor.zero and tensor.zero.reshape()
        real = Quantized(steps, tensor.scale.reshape(), zero, steps.shape).dequantize()
        rewriter.replace(op, [], [real.value])


def _keeps_the_largest(op: graph.PoolOp, source: graph.DequantizeOp) -> bool:
    """Whether the largest byte of each window is its largest real. No window may be empty."""
    pairs = zip(op.window.data, op.taps.get_values(), strict=True)
    is_met = all(w.kernel_dilation == 1 and surely(n + 1, taps) for w, taps in pairs for n in w.pad)
    is_maximum = op.combiner.data == graph.Combiner.MAX and op.epilogue is None
    return is_met and is_maximum and 0 < (splat_of(source.scale) or 0) < inf


def _steps_of(op: graph.QuantizeOp) -> tuple[SSAValue, float] | None:
    """The real tensor that the op quantises, and the reciprocal of its one positive scale."""
    real, factor = scaling_of(op.input) or (op.input, 1)
    return (real, factor) if dtype_of(real) == FLOAT32 and 0 < factor < inf else None


class DropRoundTrip(RewritePattern):
    """quantize(dequantize(q, s, p) / s, p) -> q"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.QuantizeOp, rewriter: PatternRewriter) -> None:
        if not (steps := _steps_of(op)) or not (source := _dequantized_bytes(steps[0])):
            return
        scale, zero = splat_of(source.scale), splat_of(source.zero) if source.zero else 0
        if scale is None or zero is None or source.input.type != op.result.type:
            return
        if abs(scale * steps[1] - 1) < 1e-6 and zero == splat_of(op.zero):
            rewriter.replace(op, [], [source.input])


class QuantizeBeforeConcat(RewritePattern):
    """quantize(concat(x, y) / s) -> concat(quantize(x / s), quantize(y / s))"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.QuantizeOp, rewriter: PatternRewriter) -> None:
        steps = _steps_of(op)
        joined = steps and producer(steps[0], graph.ConcatOp)
        is_private = joined and joined.result.has_one_use() and op.input.has_one_use()
        if not joined or not is_private or rank_of(op.zero):
            return
        emit, parts = graph.Emitter(rewriter), list[Expr]()
        for part in joined.inputs:
            if joined.result is not op.input:
                scaling = op.input.owner
                assert isinstance(scaling, graph.BinaryOp)
                operands = [part if x is joined.result else x for x in scaling.operands]
                part = emit(with_operands(scaling, operands, shape_of(part)))
            parts.append(Expr(emit(graph.QuantizeOp(part, op.zero)), emit))
        rewriter.replace(op, [], [concat(parts, joined.axis.value.data).value])


def _rounded(op: graph.DequantizeOp, emit: graph.Emitter) -> Expr | None:
    """The op's bytes less their zero point, as floats, if it alone reads a quantisation to them.

    NaN gives the least, as it does there. A zero may be negative.
    """
    source, zero = producer(op.input, graph.QuantizeOp), splat_of(op.zero) if op.zero else 0
    if source is None or zero is None or zero != splat_of(source.zero):
        return None
    is_private = op.input.has_one_use() and op.result.has_one_use()
    if not is_private or shape_of(source.input) != shape_of(op.result):
        return None
    x, limits = Expr(source.input, emit), np.iinfo(dtype_of(op.input))
    low, high = limits.min - int(zero), limits.max - int(zero)
    x = x.where(x > low, low)
    return x.where(x < high, high).apply(graph.RoundOp)


class Requantize(_OnActivations):
    """quantize((cast(q) * t + b) / s) -> quantize(cast(q) * (t / s) + b / s), for any such sum

    The terms may be dequantisations too, and a ReLU or a clip may stand between. A term that is
    quantised only for this sum is clamped and rounded as a float.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.QuantizeOp, rewriter: PatternRewriter) -> None:
        steps = _steps_of(op)
        if not steps or steps[1] == 1 or not op.input.has_one_use() or op.input in self.invariants:
            return
        if self._has_scales(steps[0], _DEEPEST_SUM):
            scaled = self._scaled(Expr(steps[0], graph.Emitter(rewriter)), steps[1])
            rewriter.replace(op, graph.QuantizeOp(scaled.value, op.zero))

    def _integers_and_scale(self, x: SSAValue) -> tuple[SSAValue, SSAValue] | None:
        product = producer(x, graph.MulOp)
        for integers, scale in operand_orders(product) if product else ():
            cast = producer(integers, graph.CastOp)
            if cast and is_integer(dtype_of(cast.input)) and scale in self.invariants:
                return integers, scale
        return None

    def _has_scales(self, x: SSAValue, depth: int) -> bool:
        """Whether each term of the value has a fixed factor that can take in another."""
        if x in self.invariants or _dequantized_bytes(x):
            return True
        if not x.has_one_use() or (op := producer(x, graph.ElementwiseOp)) is None:
            return False
        if isinstance(op, _HOMOGENEOUS):
            return depth > 0 and all(self._has_scales(term, depth - 1) for term in op.operands)
        return self._integers_and_scale(x) is not None

    def _scaled(self, x: Expr, factor: float) -> Expr:
        if x.value in self.invariants:
            return x * factor
        if source := _dequantized_bytes(x.value):
            tensor = Quantized.of(source, x.emit)
            if source.input not in self.invariants and (steps := _rounded(source, x.emit)):
                return steps * (tensor.scale * factor)
            return replace(tensor, scale=tensor.scale * factor).dequantize()
        if parts := self._integers_and_scale(x.value):
            return x.wrap(parts[0]) * (x.wrap(parts[1]) * factor)
        op = x.value.owner
        assert isinstance(op, _HOMOGENEOUS)
        terms = [self._scaled(x.wrap(term), factor).value for term in op.operands]
        return x.wrap(with_operands(op, terms))


@dataclass(frozen=True)
class IntegerLayersPass(Pass):
    """Afterwards a matmul or a convolution of two dequantised tensors of bytes sums the bytes.

    The sums are exact, and their scales, biases and residuals are merged with the scale of the next
    quantisation. Views, max pools and concatenations between layers work on bytes. Nothing is
    quantised that was not before.
    """

    name = "graph-integer-layers"

    def rewrite(self, module: ModuleOp) -> None:
        if not any(isinstance(op, graph.DequantizeOp | graph.QuantizeOp) for op in module.walk()):
            return
        invariants = Invariants(module)
        rounds = (
            [UnsignedActivations(invariants), AbsorbFlip(), CancelFlips()],
            [SinkDequantize(invariants), DropRoundTrip(), QuantizeBeforeConcat()],
            [IntegerMatmul(), IntegerConv()],
            [Requantize(invariants)],
        )
        for patterns in rounds:
            if apply_patterns(module, patterns):
                SimplifyPass().rewrite(module)
