"""The call graph: the order in which functions and computed variables depend on each other."""

from collections.abc import Iterable, Iterator, Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from ...dialects import graph, tile
from ...dialects.types import bytes_of
from .blocks import outside_bodies

AnyCallOp = func.CallOp | tile.CallOp

_LARGE_BYTES = 16 << 20


def callee_name(call: AnyCallOp) -> str:
    return call.callee.root_reference.data


def symbols_used_by(symbol: Operation) -> Iterator[tuple[Operation, str]]:
    """Each op inside a function or variable that refers to a symbol, and that symbol's name."""
    if isinstance(symbol, graph.VariableLike) and isinstance(symbol.source, graph.ComputedAttr):
        yield symbol, symbol.source.initializer.root_reference.data
    for op in outside_bodies(symbol):
        for value in op.properties.values():
            if type(value) is SymbolRefAttr:
                yield op, value.root_reference.data


def initializers_of(module: ModuleOp) -> set[str]:
    """The names of the functions that compute variables."""
    variables = (op for op in module.ops if isinstance(op, graph.VariableLike))
    return {name for variable in variables for _, name in symbols_used_by(variable)}


def dependencies_first(symbols: Mapping[str, Operation], roots: Iterable[str]) -> list[Operation]:
    """The roots and all the symbols that they need, in post-order. Recursion is refused."""
    ordered: dict[str, Operation] = {}
    path: dict[str, Iterator[str]] = {"": iter(roots)}
    while path:
        name, needs = next(reversed(path.items()))
        need = next((need for need in needs if need in symbols and need not in ordered), None)
        if need in path:
            cycle = [*list(path)[list(path).index(need) :], need]
            raise VerifyException(f"recursion is not supported: @{' -> @'.join(cycle)}")
        if need is not None:
            path[need] = (used for _, used in symbols_used_by(symbols[need]))
        elif path.popitem() and path:
            ordered[name] = symbols[name]
    return list(ordered.values())


def in_loading_order(symbols: Mapping[str, Operation], main: str) -> list[Operation]:
    """The function `main` and all that it needs, each after its own needs.

    Large computed variables come first, so that what each is computed from is gone again before
    the others fill the memory.
    """
    needed = dependencies_first(symbols, [main])
    sizes = {
        op.sym_name.data: bytes_of(op.type)
        for op in needed
        if isinstance(op, graph.VariableLike) and isinstance(op.source, graph.ComputedAttr)
    }
    if not (large := [name for name, size in sizes.items() if size >= _LARGE_BYTES]):
        return needed
    return dependencies_first(symbols, [*sorted(large, key=lambda name: -sizes[name]), main])


def callees_first(symbols: Mapping[str, Operation]) -> list[func.FuncOp]:
    """The functions that have a body, each after those that it calls."""
    ordered = dependencies_first(symbols, symbols)
    return [op for op in ordered if isinstance(op, func.FuncOp) and not op.is_declaration]
