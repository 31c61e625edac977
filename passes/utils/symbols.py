"""Edits of a module's symbols: making state variables, and dead symbol elimination."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ...dialects import graph
from ...dialects.graph import LiteralAttr, VariableOp
from ...dialects.module import symbols_of
from ...dialects.types import tensor_type
from ...support.dtypes import DType, Shape
from ..analysis.calls import dependencies_first
from ..analysis.variables import frozen_variables


def state_variable(name: str, dtype: DType, shape: Shape = (), fill: float = 0) -> VariableOp:
    """A detached `mutable` variable whose elements all start as `fill`."""
    variable = VariableOp(name, tensor_type(shape, dtype), LiteralAttr.of(np.asarray(fill, dtype)))
    variable.mutable = UnitAttr()
    return variable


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
    symbols, counts = symbols_of(module), Counter(_references(module))
    frozen = frozen_variables(module)
    unused = [symbol for symbol in frozen if not counts[symbol]]
    while unused:
        op = symbols.pop(unused.pop())
        for symbol in _references(op):
            counts[symbol] -= 1
            is_disposable = symbol in frozen or _is_private_function(symbols.get(symbol))
            if is_disposable and not counts[symbol]:
                unused.append(symbol)
        module.body.block.erase_op(op)


def _is_private_function(op: Operation | None) -> bool:
    return isinstance(op, FuncOp) and op.sym_visibility == StringAttr("private")


def _references(root: Operation) -> Iterator[str]:
    for op in root.walk():
        for value in (*op.properties.values(), *op.attributes.values()):
            target = value.initializer if isinstance(value, graph.ComputedAttr) else value
            if isinstance(target, SymbolRefAttr):
                yield target.root_reference.data
