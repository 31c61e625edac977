"""Putting an adapter's own tensors in the place of a model's."""

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph.expr import Expr
from ...dialects.types import dtype_of, shape_of
from ..utils.rewriting import emitter_for, erase_dead, inherit, pass_name_on, with_operands
from ..utils.symbols import read_variable
from .layers import Linear


def rewire(layer: Linear, variable: graph.VariableOp, is_transposed: bool) -> None:
    """Has a layer multiply by another variable, of [outputs, inputs] unless it is transposed."""
    for op, side in layer.products:
        emit = emitter_for(op)
        x = Expr(op.operands[1 - side], emit).widen()
        matrix = read_variable(emit, variable).cast(x.dtype)
        if side:
            is_swapped = isinstance(op, graph.MatmulOp) and bool(op.transpose_lhs)
            y = x.matmul(matrix, is_swapped, not is_transposed)
        else:
            y = matrix.matmul(x, is_transposed, bool(op.transpose_rhs))
        y = y.reshape(*shape_of(op.result)).cast(dtype_of(op.result))
        pass_name_on(op, y.value)
        Rewriter.replace_op(op, [], [y.value])


def replace_variable(old: graph.VariableOp, new: graph.VariableOp, reads: list[SSAValue]) -> None:
    """Puts a variable of the same name and shape, but of any float type, in another's place."""
    Rewriter.replace_op(old, new)
    for read in (value.owner for value in reads):
        assert isinstance(read, graph.ReadOp)
        Rewriter.insert_op(fresh := graph.ReadOp(new), InsertPoint.before(read))
        inherit(fresh, read)
        _retype(read.result, fresh.result)
        erase_dead([read])


def _retype(old: SSAValue, new: SSAValue) -> None:
    """Moves the uses to a value of another type. What casts it anyway gets it unrounded."""
    for use in list(old.uses):
        op = use.operation
        emit = emitter_for(op)
        if isinstance(op, graph.ViewOp):
            _retype(op.result, emit(with_operands(op, [new])))
            erase_dead([op])
        else:
            is_cast = isinstance(op, graph.CastOp)
            op.operands[use.index] = new if is_cast else emit.cast(new, dtype_of(old))
