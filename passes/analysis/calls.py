"""The order in which functions and computed variables depend on each other."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from xdsl.dialects import func
from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation

from ...dialects import graph
from ...support.errors import ModelError


def symbols_used_by(symbol: Operation) -> Iterator[tuple[Operation, str]]:
    """Each op inside a function or variable that refers to a symbol, and that symbol's name."""
    if isinstance(symbol, graph.VariableLike) and isinstance(symbol.source, graph.ComputedAttr):
        yield symbol, symbol.source.initializer.root_reference.data
    for op in symbol.walk():
        for value in op.properties.values():
            if isinstance(value, SymbolRefAttr):
                yield op, value.root_reference.data


def callees_first(symbols: Mapping[str, Operation]) -> list[func.FuncOp]:
    """The functions, each after all those that it needs. Frames are static, so none may recur."""
    uses = {name: [used for _, used in symbols_used_by(op)] for name, op in symbols.items()}
    try:
        ordered = [symbols.get(name) for name in TopologicalSorter(uses).static_order()]
    except CycleError as cycle:
        path = " -> ".join(f"@{name}" for name in reversed(cycle.args[1]))
        raise ModelError(f"recursion is not supported: {path}") from None
    return [op for op in ordered if isinstance(op, func.FuncOp) and not op.is_declaration]
