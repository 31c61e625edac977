"""Scalar bodies: regions of `arith` and `math` ops that say what happens to each element."""

from collections.abc import Callable, Sequence
from math import erf

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr, IntegerAttr
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import IsTerminator, Pure
from xdsl.utils.hints import isa

from ..support.dtypes import BOOL, FLOAT64, Array, DType, is_float, widened
from .syntax import require
from .types import ELEMENT_TYPES, dtype_of, scalar_type


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    """Ends a scalar body with the elements to store.

    Example:
        %y = graph.fused %x : (tensor<4xf32>) -> tensor<4xf32> {
        ^bb0(%a: f32):
          %b = math.exp %a : f32
          graph.yield %b : f32
        }
    """

    name = "graph.yield"
    traits = traits_def(IsTerminator(), Pure())


@irdl_op_definition
class RemfOp(arith.FloatingPointLikeBinaryOperation):
    """C's `fmod` in a scalar body. It stands for MLIR's `arith.remf`, which xDSL lacks.

    Example:
        %y = graph.fused %x, %z : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
        ^bb0(%a: f32, %b: f32):
          %c = graph.remf %a, %b : f32
          graph.yield %c : f32
        }
    """

    name = "graph.remf"
    traits = traits_def(Pure())


def error_function(x: Array) -> Array:
    return np.vectorize(erf, otypes=[FLOAT64])(x).astype(x.dtype)


def divide(a: Array, b: Array) -> Array:
    """`a / b`. Integers round towards zero, and give zero when divided by zero."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def power(a: Array, b: Array) -> Array:
    """`a ** b`. A negative power of an integer rounds towards zero."""
    if is_float(a.dtype):
        return np.power(a, b)
    return np.where(b >= 0, a ** np.maximum(b, 0), np.where(abs(a) == 1, a ** (b & 1), 0))


def _unsigned(x: Array) -> Array:
    return np.asarray(x).view(f"u{x.itemsize}")


def _on_unsigned(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *operands: function(*map(_unsigned, operands))


def to_unsigned(x: Array) -> Array:
    """Floats as unsigned integers. Negative ones wrap, whereas NumPy on Arm would give zeros."""
    return np.where(x < 0, x.astype(np.int64).astype(np.uint64), x.astype(np.uint64))


def _bits(x: Array) -> Array:
    return np.asarray(x).view(f"i{x.itemsize}")


def _unchanged(x: Array) -> Array:
    return x


COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_FLOAT_PREDICATES = ("oeq", "une", "olt", "ole", "ogt", "oge")

SCALAR_SEMANTICS: dict[type[Operation], Callable[..., Array]] = {
    arith.AddfOp: np.add,
    arith.AddiOp: np.add,
    arith.SubfOp: np.subtract,
    arith.SubiOp: np.subtract,
    arith.MulfOp: np.multiply,
    arith.MuliOp: np.multiply,
    arith.DivfOp: divide,
    arith.DivSIOp: divide,
    arith.DivUIOp: _on_unsigned(divide),
    RemfOp: np.fmod,
    arith.RemSIOp: np.fmod,
    arith.RemUIOp: _on_unsigned(np.fmod),
    arith.NegfOp: np.negative,
    arith.MaximumfOp: np.maximum,
    arith.MinimumfOp: np.minimum,
    arith.MaxSIOp: np.maximum,
    arith.MinSIOp: np.minimum,
    arith.MaxUIOp: _on_unsigned(np.maximum),
    arith.MinUIOp: _on_unsigned(np.minimum),
    arith.AndIOp: np.bitwise_and,
    arith.OrIOp: np.bitwise_or,
    arith.XOrIOp: np.bitwise_xor,
    arith.ShLIOp: np.left_shift,
    arith.ShRSIOp: np.right_shift,
    arith.ShRUIOp: _on_unsigned(np.right_shift),
    arith.SelectOp: np.where,
    arith.ExtFOp: _unchanged,
    arith.TruncFOp: _unchanged,
    arith.ExtSIOp: _unchanged,
    arith.ExtUIOp: _unsigned,
    arith.TruncIOp: _unchanged,
    arith.SIToFPOp: _unchanged,
    arith.UIToFPOp: _unsigned,
    arith.FPToSIOp: _unchanged,
    arith.FPToUIOp: to_unsigned,
    arith.BitcastOp: _bits,
    math.AbsFOp: np.abs,
    math.AbsIOp: np.abs,
    math.Atan2Op: np.arctan2,
    math.CeilOp: np.ceil,
    math.CosOp: np.cos,
    math.ErfOp: error_function,
    math.ExpOp: np.exp,
    math.ExpM1Op: np.expm1,
    math.FloorOp: np.floor,
    math.IPowIOp: power,
    math.LogOp: np.log,
    math.Log1pOp: np.log1p,
    math.PowFOp: power,
    math.RoundEvenOp: np.rint,
    math.SinOp: np.sin,
    math.SqrtOp: np.sqrt,
    math.TanhOp: np.tanh,
}
"""The NumPy semantics of each op that a body may hold, beside constants and comparisons."""

_BOOLEAN_OPS = (arith.AndIOp, arith.OrIOp, arith.XOrIOp, arith.SelectOp, arith.ConstantOp)
_FROM_BOOLEAN_OPS = (arith.CmpiOp, arith.ExtUIOp, arith.UIToFPOp)
_CONVERSIONS = (arith.ExtFOp, arith.TruncFOp)


def predicate_of(op: arith.CmpfOp | arith.CmpiOp) -> str:
    """The predicate as MLIR spells it: `olt`, `sge`, `eq` and so on."""
    is_cmpf = isinstance(op, arith.CmpfOp)
    names = arith.CMPF_COMPARISON_OPERATIONS if is_cmpf else arith.CMPI_COMPARISON_OPERATIONS
    number = op.predicate.value.data
    require(0 <= number < len(names), "the predicate must be known", number)
    return names[number]


def constant_of(op: arith.ConstantOp) -> Array:
    assert isa(op.value, FloatAttr) or isa(op.value, IntegerAttr)
    return np.asarray(op.value.value.data).astype(dtype_of(op.result))


def yielded_by(body: Region) -> Sequence[SSAValue]:
    return last.operands if (last := body.block.last_op) else ()


def copy_of_body(body: Region) -> Region:
    """`Region.clone` in one pass, as a body uses only what it has defined earlier."""
    old, new = body.block, Block(arg_types=body.block.arg_types)
    copies: dict[SSAValue, SSAValue] = dict(zip(old.args, new.args, strict=True))
    for op in old.ops:
        copy = op.create(
            operands=[copies[operand] for operand in op.operands],
            result_types=op.result_types,
            properties=op.properties,
            attributes=op.attributes,
            location=op.location,
        )
        copies.update(zip(op.results, copy.results, strict=True))
        new.add_op(copy)
    for value, copy in copies.items():
        if value.name_hint:
            copy.name_hint = value.name_hint
    return Region(new)


def check_body(body: Region, arguments: Sequence[DType], results: Sequence[DType]) -> None:
    """Verifies that the body maps elements of `arguments` to elements of `results`."""
    block = body.block
    wanted = [scalar_type(dtype) for dtype in arguments]
    listed = ", ".join(map(str, wanted))
    require(list(block.arg_types) == wanted, f"the body must take ({listed})", block.arg_types)
    last = block.last_op
    require(isinstance(last, YieldOp), "the body must end in graph.yield", last and last.name)
    defined: set[SSAValue] = set(block.args)
    for op in block.ops:
        require(defined.issuperset(op.operands), "operands must be defined earlier", op.name)
        defined.update(op.results)
        if op is not last:
            _check_scalar_op(op)
    assert last is not None
    wanted = [scalar_type(dtype) for dtype in results]
    listed = ", ".join(map(str, wanted))
    yielded = list(last.operand_types)
    require(yielded == wanted, f"the body must yield ({listed})", yielded)


def _check_scalar_op(op: Operation) -> None:
    is_known = isinstance(op, arith.ConstantOp | arith.CmpfOp | arith.CmpiOp)
    require(is_known or type(op) in SCALAR_SEMANTICS, "a body needs ops that kernels have", op.name)
    for value in (*op.operands, *op.results):
        require(value.type in _SCALAR_TYPES, "a body works on signless scalars", value.type)
        dtype = dtype_of(value)
        is_narrow = widened(dtype) != dtype and not isinstance(op, _CONVERSIONS)
        require(not is_narrow, f"{op.name} needs 16-bit floats widened first", value.type)
        takes_booleans = isinstance(op, (*_BOOLEAN_OPS, *_FROM_BOOLEAN_OPS, arith.CmpfOp))
        require(dtype != BOOL or takes_booleans, f"{op.name} needs numbers", value.type)
    if isinstance(op, arith.BitcastOp):
        require(not is_float(dtype_of(op.result)), "a bitcast gives an integer", op.result.type)
    elif isinstance(op, arith.CmpfOp):
        predicate = predicate_of(op)
        rule = f"the predicate must be one of {', '.join(_FLOAT_PREDICATES)}"
        require(predicate in _FLOAT_PREDICATES, rule, predicate)
    elif isinstance(op, arith.CmpiOp):
        is_signed = predicate_of(op).startswith("s")
        require(dtype_of(op.lhs) != BOOL or not is_signed, "i1 has no sign", predicate_of(op))


_SCALAR_TYPES = {type for dtype, type in ELEMENT_TYPES.items() if dtype.kind != "u"}


def evaluate_body(body: Region, arguments: Sequence[Array]) -> list[Array]:
    """Runs the body on whole arrays, which broadcast."""
    values: dict[SSAValue, Array] = {
        argument: np.asarray(array).astype(dtype_of(argument), copy=False)
        for argument, array in zip(body.block.args, arguments, strict=True)
    }
    *ops, last = body.block.ops
    for op in ops:
        operands = [values[operand] for operand in op.operands]
        if isinstance(op, arith.ConstantOp):
            value = constant_of(op)
        elif isinstance(op, arith.CmpfOp | arith.CmpiOp):
            predicate = predicate_of(op)
            if isinstance(op, arith.CmpiOp) and predicate.startswith("u"):
                operands = [*map(_unsigned, operands)]
            value = COMPARISONS[predicate[-2:]](*operands)
        else:
            value = SCALAR_SEMANTICS[type(op)](*operands)
        values[op.results[0]] = np.asarray(value).astype(dtype_of(op.results[0]), copy=False)
    return [values[operand] for operand in last.operands]
