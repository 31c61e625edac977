"""Scalar bodies and combiners as source. An intrinsic has the name of the op that it stands for."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.ir import Region, SSAValue

from ....dialects.graph import Combiner
from ....dialects.reference.semantics import identity_of
from ....dialects.scalar import constant_of, predicate_of
from ....dialects.types import dtype_of
from ....support.dtypes import BFLOAT16, BOOL, DTYPE_NAMES, INT64, Array, DType, is_float, widened
from ..source import Cursor, KernelWriter, Lanes

_CONVERSIONS = (
    *(arith.ExtFOp, arith.TruncFOp, arith.ExtSIOp, arith.ExtUIOp, arith.TruncIOp),
    *(arith.SIToFPOp, arith.UIToFPOp, arith.FPToSIOp, arith.FPToUIOp, arith.BitcastOp),
)

_CHEAPER_BY_CONSTANTS = (
    *(arith.MuliOp, arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp),
    *(arith.FloorDivSIOp, arith.ShLIOp, arith.ShRSIOp, arith.ShRUIOp),
)
_SMALL_INDEX = 128


def write_body(
    k: KernelWriter,
    body: Region,
    arguments: Sequence[str],
    lanes: Lanes,
    stored: Sequence[DType] = (),
) -> list[str]:
    """Writes the body on whole vectors, and gives the names of what it yields.

    A result that is to be `stored` as bf16 comes unrounded, since the store rounds it.
    The constants of a body that quantises are arguments, since each layer has its own scales.
    Zeros are not, so that a zero point of 0 costs nothing. So are indices other than the smallest,
    since each piece of a table has its own.
    """
    names: dict[SSAValue, str] = {}

    def define(value: SSAValue, expression: str) -> None:
        names[value] = f"v{len(names)}"
        k.write(f"{names[value]} = {expression}")

    for argument, expression in zip(body.block.args, arguments, strict=True):
        define(argument, expression)
    *ops, last = body.block.ops
    quantizes = any(isinstance(op, arith.BitcastOp) for op in ops)
    needs_literals = any(isinstance(op, _CHEAPER_BY_CONSTANTS) for op in ops)
    for op in ops:
        (result,), operands = op.results, [names[operand] for operand in op.operands]
        if isinstance(op, arith.ConstantOp):
            value = constant_of(op)
            is_index = (
                not needs_literals and value.dtype == INT64 and abs(value.item()) > _SMALL_INDEX
            )
            define(result, _constant(k, value, lanes, is_argument=quantizes or is_index))
            continue
        if isinstance(op, arith.CmpfOp | arith.CmpiOp):
            operands.insert(0, f'"{predicate_of(op)}"')
        elif isinstance(op, _CONVERSIONS):
            operands.insert(0, f'"{DTYPE_NAMES[dtype_of(result)]}"')
        define(result, f"{op.name.partition('.')[2]}({', '.join(operands)})")
    results = list(last.operands)
    for position, dtype in enumerate(stored):
        if dtype == BFLOAT16:
            results[position] = _unrounded(results[position])
    return [names[result] for result in results]


def _unrounded(value: SSAValue) -> SSAValue:
    """The f32 that the value is the rounding of to bf16, or else the value."""
    if isinstance(wide := value.owner, arith.ExtFOp):
        narrow = wide.input.owner
        if isinstance(narrow, arith.TruncFOp) and dtype_of(narrow.result) == BFLOAT16:
            return narrow.input if narrow.input.type == value.type else value
    return value


def _constant(k: KernelWriter, value: Array, lanes: Lanes, is_argument: bool) -> str:
    is_literal = not is_argument or value.item() == 0
    if is_literal or value.dtype == BOOL or widened(value.dtype) != value.dtype:
        return lanes.splat(value.dtype, number(value.item()))
    bits = value.view(f"i{value.itemsize}")
    vector = lanes.splat(bits.dtype, k.argument(f"constant{len(k.arguments)}", bits.item()))
    return f'bitcast("{DTYPE_NAMES[value.dtype]}", {vector})'


def write_epilogue(
    k: KernelWriter,
    body: Region | None,
    value: str,
    cursors: Sequence[Cursor],
    indices: Sequence[str],
    lanes: Lanes,
) -> None:
    """Finishes `value` and stores it. The cursors are the output's and then the extras'."""
    output, *extras = cursors
    if body is not None:
        arguments = [value, *(extra.load(indices, lanes) for extra in extras)]
        (value,) = write_body(k, body, arguments, lanes, [output.dtype])
    k.write(output.store(indices, lanes, value))


def number(value: float) -> str:
    """A literal that fits a signed word or a double. `inf` and `nan` are globals of kernels."""
    if isinstance(value, float):
        return repr(value)
    return str(int(value) - (1 << 64) if value >= 1 << 63 else int(value))


_COMBINERS = {
    # For floats, signed integers and unsigned integers.
    Combiner.SUM: ("addf", "addi", "addi"),
    Combiner.MEAN: ("addf", "addi", "addi"),
    Combiner.PROD: ("mulf", "muli", "muli"),
    Combiner.MAX: ("maximumf", "maxsi", "maxui"),
    Combiner.MIN: ("minimumf", "minsi", "minui"),
}


def _family(dtype: DType) -> int:
    return 0 if is_float(dtype) else 1 if dtype.kind == "i" else 2


def combine(combiner: Combiner, dtype: DType) -> str:
    """The name of the intrinsic that combines two vectors."""
    return _COMBINERS[combiner][_family(dtype)]


def identity(combiner: Combiner, dtype: DType, lanes: Lanes) -> str:
    return lanes.splat(widened(dtype), number(identity_of(combiner, dtype)))


def exceeds(dtype: DType, a: str, b: str) -> str:
    """Source for whether an element is strictly greater than another. NaN is the greatest."""
    if is_float(dtype):
        is_nan = f'andi(cmpf("une", {a}, {a}), cmpf("oeq", {b}, {b}))'
        return f'scalar(ori(cmpf("ogt", {a}, {b}), {is_nan}))'
    return f'scalar(cmpi("{"sgt" if dtype.kind == "i" else "ugt"}", {a}, {b}))'
