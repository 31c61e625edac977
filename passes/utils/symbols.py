"""Edits of a module's symbols: making and reading variables, and dead symbol elimination."""

from collections import Counter
from collections.abc import Collection

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ...dialects.graph import Emitter, LiteralAttr, ReadOp, VariableOp
from ...dialects.graph.expr import Expr
from ...dialects.module import symbols_of
from ...dialects.types import tensor_type
from ...support.dtypes import DType, Shape
from ..analysis.calls import dependencies_first, symbols_used_by
from ..analysis.variables import frozen_variables


def state_variable(name: str, dtype: DType, shape: Shape = (), fill: float = 0) -> VariableOp:
    """A detached `mutable` variable whose elements all start as `fill`."""
    variable = VariableOp(name, tensor_type(shape, dtype), LiteralAttr.of(np.asarray(fill, dtype)))
    variable.mutable = UnitAttr()
    return variable


def read_variable(emit: Emitter, variable: VariableOp) -> Expr:
    return Expr(emit.builder.insert(ReadOp(variable)).result, emit)


def erase_unused_functions(module: ModuleOp, candidates: Collection[str]) -> None:
    """Erases those of these functions that are private, and that no other symbol needs."""
    symbols = symbols_of(module)
    private = {name: symbols[name] for name in candidates if _is_private_function(symbols[name])}
    needed = set(dependencies_first(symbols, (name for name in symbols if name not in private)))
    for function in private.values():
        if function not in needed:
            Rewriter.erase_op(function)


def erase_unused_variables(module: ModuleOp) -> None:
    """Erases the frozen variables that nothing reads, with the functions that only they need."""
    symbols, frozen = symbols_of(module), frozen_variables(module)
    counts = Counter(name for op in module.ops for _, name in symbols_used_by(op))
    unused = [symbol for symbol in frozen if not counts[symbol]]
    while unused:
        op = symbols.pop(unused.pop())
        for _, symbol in symbols_used_by(op):
            counts[symbol] -= 1
            is_disposable = symbol in frozen or _is_private_function(symbols.get(symbol))
            if is_disposable and not counts[symbol]:
                unused.append(symbol)
        module.body.block.erase_op(op)


def _is_private_function(op: Operation | None) -> bool:
    return isinstance(op, FuncOp) and op.sym_visibility == StringAttr("private")
