"""Forward-mode differentiation of the scalar bodies that scale and mask attention's scores."""

from xdsl.dialects import arith, math
from xdsl.ir import Operation, Region, SSAValue

from ...dialects.scalar import yielded_by
from ...dialects.types import dtype_of
from ...support.dtypes import FLOAT32
from ..analysis.blocks import without_terminator
from .body_builder import BodyBuilder
from .rewriting import erase_dead

_UNCHANGED = arith.AddfOp, arith.ExtFOp, arith.TruncFOp
_EXTREMES = arith.MaximumfOp, arith.MinimumfOp
_OTHERS = arith.SubfOp, arith.NegfOp, arith.MulfOp, arith.DivfOp, arith.SelectOp, math.TanhOp


def _path(body: Region) -> list[tuple[Operation, int]] | None:
    """The ops from the first argument to the first result, each with the operand that it enters by.

    It is None unless they are one chain of ops whose slope is bounded.
    """
    value: SSAValue = body.block.args[0]
    path: list[tuple[Operation, int]] = []
    while value.has_one_use():
        (use,) = value.uses
        op = use.operation
        if op is body.block.last_op:
            return path if use.index == 0 else None
        is_known = isinstance(op, (*_UNCHANGED, *_EXTREMES, *_OTHERS))
        if not is_known or (isinstance(op, arith.DivfOp) and use.index == 1):
            return None
        path.append((op, use.index))
        value = op.results[0]
    return None


def has_slope(body: Region) -> bool:
    """Whether the first result is one chain of sums, scales, selects, extremes and `tanh`.

    The chain starts at the first argument, on which no other result depends.
    """
    return _path(body) is not None


def score_alone(body: Region) -> Region:
    """A copy of the body that computes only its first result."""
    copy = body.clone()
    last = copy.block.last_op
    assert last is not None
    last.operands = last.operands[:1]
    erase_dead(copy.block.ops)
    return copy


def with_slope(body: Region) -> Region:
    """A body that yields the first result, the second or else 1, and the first's derivative."""
    emit, path = BodyBuilder(), _path(body)
    assert path is not None
    values: dict[SSAValue, SSAValue] = {x: emit.argument(dtype_of(x)) for x in body.block.args}
    for op in without_terminator(body.block):
        values[op.results[0]] = emit(op.clone(values))
    slope = one = emit.constant(1, FLOAT32)
    for op, position in path:
        operands = [values[operand] for operand in op.operands]
        slope = _chained(emit, slope, op, position, operands, values[op.results[0]])
    score, factor, *_ = *(values[x] for x in yielded_by(body)), one
    return emit.finish([score, factor, slope])


def _chained(
    emit: BodyBuilder,
    slope: SSAValue,
    op: Operation,
    position: int,
    operands: list[SSAValue],
    result: SSAValue,
) -> SSAValue:
    """The slope of the op's result, given that of the operand at `position`."""
    if isinstance(op, _UNCHANGED):
        return slope
    if isinstance(op, arith.SubfOp | arith.NegfOp):
        return emit(arith.NegfOp(slope)) if position == len(operands) - 1 else slope
    if isinstance(op, arith.MulfOp | arith.DivfOp):
        return emit(type(op)(slope, operands[1 - position]))
    if isinstance(op, math.TanhOp):
        square = emit(arith.MulfOp(result, result))
        return emit(arith.MulfOp(slope, emit(arith.SubfOp(emit.constant(1, slope), square))))
    zero = emit.constant(0, slope)
    if isinstance(op, arith.SelectOp):
        return emit(
            arith.SelectOp(operands[0], *((slope, zero) if position == 1 else (zero, slope)))
        )
    # Equal operands of an extreme share the gradient.
    own, other = operands[position], operands[1 - position]
    half = emit(arith.MulfOp(slope, emit.constant(0.5, slope)))
    unless_ahead = emit(arith.SelectOp(emit(arith.CmpfOp(own, other, "oeq")), half, zero))
    is_ahead = emit(arith.CmpfOp(own, other, "ogt" if isinstance(op, arith.MaximumfOp) else "olt"))
    return emit(arith.SelectOp(is_ahead, slope, unless_ahead))
