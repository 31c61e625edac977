"""The scalar form of each elementwise op: its work on one element, in `arith` and `math` ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import pi, sqrt

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.names import label_of
from ...dialects.plugins import missing_entry
from ...dialects.types import ELEMENT_TYPES, dtype_of, scalar_type
from ...support.dtypes import BOOL, DType, is_float, widened
from ...support.errors import UnsupportedError
from .body_builder import BodyBuilder

Form = Callable[..., SSAValue]
"""A function that emits a scalar form, given a `BodyBuilder`, the op and its operands' elements."""

GELU_CUBIC = 0.044715


@dataclass(frozen=True)
class _ByKind:
    """A form for each kind of element.

    Booleans take the unsigned one, by default the signed one.
    """

    floats: Form
    signed: Form
    unsigned: Form | None = None

    def __call__(self, emit: BodyBuilder, op: Operation, *elements: SSAValue) -> SSAValue:
        dtype = dtype_of(op.operands[0])
        integers = self.signed if dtype.kind == "i" else self.unsigned or self.signed
        return (self.floats if is_float(dtype) else integers)(emit, op, *elements)


def _op(kind: Callable[..., Operation]) -> Form:
    def form(emit: BodyBuilder, _op: Operation, *elements: SSAValue) -> SSAValue:
        return emit(kind(*elements))

    return form


def _by_kind(*kinds: Callable[..., Operation]) -> Form:
    return _ByKind(*map(_op, kinds))


def _with_constant(kind: Callable[..., Operation], value: int) -> Form:
    def form(emit: BodyBuilder, _op: Operation, x: SSAValue) -> SSAValue:
        return emit(kind(x, emit.constant(value, x)))

    return form


def _unchanged(_emit: BodyBuilder, _op: Operation, x: SSAValue) -> SSAValue:
    return x


def _negate_integer(emit: BodyBuilder, _op: Operation, x: SSAValue) -> SSAValue:
    return emit(arith.SubiOp(emit.constant(0, x), x))


def _unsigned_power(emit: BodyBuilder, _op: Operation, a: SSAValue, b: SSAValue) -> SSAValue:
    # `ipowi` would take an exponent with its top bit set for a negative one.
    one = emit.constant(1, b)
    even = emit(math.IPowIOp(emit(arith.MuliOp(a, a)), emit(arith.ShRUIOp(b, one))))
    return emit(arith.MuliOp(even, emit(math.IPowIOp(a, emit(arith.AndIOp(b, one))))))


def _shift_right(emit: BodyBuilder, op: graph.ShiftRightOp, a: SSAValue, b: SSAValue) -> SSAValue:
    return emit((arith.ShRSIOp if dtype_of(op.lhs).kind == "i" else arith.ShRUIOp)(a, b))


def _one_plus(emit: BodyBuilder, x: SSAValue) -> SSAValue:
    return emit(arith.AddfOp(x, emit.constant(1, x)))


def _times(emit: BodyBuilder, x: SSAValue, factor: float) -> SSAValue:
    return emit(arith.MulfOp(x, emit.constant(factor, x)))


def _sigmoid(emit: BodyBuilder, _op: Operation, x: SSAValue) -> SSAValue:
    divisor = _one_plus(emit, emit(math.ExpOp(emit(arith.NegfOp(x)))))
    return emit(arith.DivfOp(emit.constant(1, x), divisor))


def _gelu(emit: BodyBuilder, _op: Operation, x: SSAValue) -> SSAValue:
    gate = _one_plus(emit, emit(math.ErfOp(_times(emit, x, sqrt(0.5)))))
    return emit(arith.MulfOp(_times(emit, x, 0.5), gate))


def _gelu_tanh(emit: BodyBuilder, _op: Operation, x: SSAValue) -> SSAValue:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which costs one exponential.
    slope = -2 * sqrt(2 / pi)
    curve = _times(emit, emit(arith.MulfOp(x, x)), slope * GELU_CUBIC)
    exponent = emit(arith.MulfOp(x, emit(arith.AddfOp(curve, emit.constant(slope, x)))))
    return emit(arith.DivfOp(x, _one_plus(emit, emit(math.ExpOp(exponent)))))


def _compare(emit: BodyBuilder, op: graph.CompareOp, a: SSAValue, b: SSAValue) -> SSAValue:
    predicate, dtype = str(op.predicate.data), dtype_of(op.lhs)
    if is_float(dtype):
        return emit(arith.CmpfOp(a, b, "une" if predicate == "ne" else f"o{predicate}"))
    sign = "" if predicate in ("eq", "ne") else "s" if dtype.kind == "i" else "u"
    return emit(arith.CmpiOp(a, b, sign + predicate))


def _conversion(source: DType, target: DType) -> Callable[..., Operation] | None:
    if is_float(source) != is_float(target):
        if is_float(source):
            return arith.FPToSIOp if target.kind == "i" else arith.FPToUIOp
        return arith.SIToFPOp if source.kind == "i" else arith.UIToFPOp
    if source == BOOL or source.itemsize < target.itemsize:
        if is_float(source):
            return arith.ExtFOp
        return arith.ExtSIOp if source.kind == "i" else arith.ExtUIOp
    if source.itemsize > target.itemsize:
        return arith.TruncFOp if is_float(source) else arith.TruncIOp
    return None


def _cast(emit: BodyBuilder, op: graph.CastOp, x: SSAValue) -> SSAValue:
    source, target = widened(dtype_of(op.input)), dtype_of(op.result)
    if target == BOOL:
        zero = emit.constant(0, x)
        return emit(
            arith.CmpfOp(x, zero, "une") if is_float(source) else arith.CmpiOp(x, zero, "ne")
        )
    is_narrow = widened(target) != target
    # Rounding an f64 to f32 on its way to 16 bits would round it twice.
    if (convert := _conversion(source, widened(target))) and not (is_narrow and is_float(source)):
        x = emit(convert(x, scalar_type(target)))
    if is_narrow:
        rounded = emit(arith.TruncFOp.build(operands=[x], result_types=[ELEMENT_TYPES[target]]))
        return emit(arith.ExtFOp(rounded, f32))
    return x


def _quantize(emit: BodyBuilder, op: graph.QuantizeOp, x: SSAValue, zero: SSAValue) -> SSAValue:
    dtype = dtype_of(op.result)
    offset = emit((arith.SIToFPOp if dtype.kind == "i" else arith.UIToFPOp)(zero, f32))
    for predicate, limit in (("ogt", np.iinfo(dtype).min), ("olt", np.iinfo(dtype).max)):
        bound = emit(arith.SubfOp(emit.constant(limit, x), offset))
        x = emit(arith.SelectOp(emit(arith.CmpfOp(x, bound, predicate)), x, bound))
    # Floats of this size are whole numbers, so the sum rounds, and its low bits are the integer.
    rounded = emit(arith.AddfOp(x, emit.constant(3 << 22, x)))
    bits = emit(arith.BitcastOp(emit(arith.AddfOp(rounded, offset)), i32))
    return emit(arith.TruncIOp.build(operands=[bits], result_types=[zero.type]))


SCALAR_FORMS: dict[type[Operation], Form] = {
    graph.NegOp: _ByKind(_op(arith.NegfOp), _negate_integer),
    graph.AbsOp: _ByKind(_op(math.AbsFOp), _op(math.AbsIOp), _unchanged),
    graph.ReluOp: _ByKind(
        _with_constant(arith.MaximumfOp, 0), _with_constant(arith.MaxSIOp, 0), _unchanged
    ),
    graph.NotOp: _with_constant(arith.XOrIOp, -1),
    graph.ExpOp: _op(math.ExpOp),
    graph.Expm1Op: _op(math.ExpM1Op),
    graph.LogOp: _op(math.LogOp),
    graph.Log1pOp: _op(math.Log1pOp),
    graph.SqrtOp: _op(math.SqrtOp),
    graph.SinOp: _op(math.SinOp),
    graph.CosOp: _op(math.CosOp),
    graph.TanhOp: _op(math.TanhOp),
    graph.ErfOp: _op(math.ErfOp),
    graph.FloorOp: _op(math.FloorOp),
    graph.CeilOp: _op(math.CeilOp),
    graph.RoundOp: _op(math.RoundEvenOp),
    graph.StopGradientOp: _unchanged,
    graph.SigmoidOp: _sigmoid,
    graph.GeluOp: _gelu,
    graph.GeluTanhOp: _gelu_tanh,
    graph.AddOp: _by_kind(arith.AddfOp, arith.AddiOp),
    graph.SubOp: _by_kind(arith.SubfOp, arith.SubiOp),
    graph.MulOp: _by_kind(arith.MulfOp, arith.MuliOp),
    graph.DivOp: _by_kind(arith.DivfOp, arith.DivSIOp, arith.DivUIOp),
    graph.RemOp: _by_kind(graph.RemfOp, arith.RemSIOp, arith.RemUIOp),
    graph.PowOp: _ByKind(_op(math.PowFOp), _op(math.IPowIOp), _unsigned_power),
    graph.Atan2Op: _op(math.Atan2Op),
    graph.MaxOp: _by_kind(arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp),
    graph.MinOp: _by_kind(arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp),
    graph.AndOp: _op(arith.AndIOp),
    graph.OrOp: _op(arith.OrIOp),
    graph.XorOp: _op(arith.XOrIOp),
    graph.ShiftLeftOp: _op(arith.ShLIOp),
    graph.ShiftRightOp: _shift_right,
    graph.CompareOp: _compare,
    graph.SelectOp: _op(arith.SelectOp),
    graph.CastOp: _cast,
    graph.QuantizeOp: _quantize,
}


def scalar_results(
    emit: BodyBuilder, op: Operation, elements: Sequence[SSAValue]
) -> list[SSAValue]:
    """Emits what an elementwise or fused op does to one element of each operand."""
    if isinstance(op, graph.FusedOp):
        return emit.inline(op.body, elements)
    if type(op) not in SCALAR_FORMS:
        raise UnsupportedError(f"{label_of(op)}: {missing_entry(op, 'kernel or decomposition')}")
    return [SCALAR_FORMS[type(op)](emit, op, *elements)]
