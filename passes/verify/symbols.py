"""The rules for symbols: each is defined once, and is of the kind and type that its users need."""

from collections import Counter
from collections.abc import Mapping, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Attribute, Operation

from ...dialects import graph, tile
from ...dialects.exchange import transfers
from ...dialects.graph.ops.cache import check_append
from ...dialects.module import entry_of
from ...dialects.syntax import require
from ...dialects.types import dtype_of, shape_of, tensor_type
from ...support.dtypes import widened
from ..analysis.calls import AnyCallOp, symbols_used_by
from .diagnostics import blaming


def check_symbols(module: ModuleOp, symbols: Mapping[str, Operation]) -> None:
    _check_variable_names(module)
    uses = [use for symbol in symbols.values() for use in symbols_used_by(symbol)]
    for user, name in uses:
        with blaming(user):
            require(name in symbols, "the symbol must be defined", f"@{name}")
            _check_reference(user, symbols[name])
    _check_borrows(module, uses)


def _check_variable_names(module: ModuleOp) -> None:
    """Checks that variables have distinct names, which percent-encoding can spell in two ways."""
    names: set[str] = set()
    for op in module.ops:
        if isinstance(op, graph.VariableLike):
            with blaming(op):
                name = op.variable_name
                require(name not in names, "variables need distinct names", f"{name!r} twice")
            names.add(name)


def _check_reference(user: Operation, target: Operation) -> None:
    """Checks that a symbol is of the kind and the type that its user needs."""
    if isinstance(user, graph.VariableAccessOp | tile.StateOp):
        kind = tile.VariableOp if isinstance(user, tile.StateOp) else graph.VariableOp
        require(isinstance(target, kind), f"the symbol must be a {kind.name}", target.name)
        assert isinstance(target, graph.VariableLike)
        _check_access(user, target)
        is_reachable = not target.remote or isinstance(user, graph.GradientOp)
        require(is_reachable, "a remote variable must be loaded and stored", user.name)
    elif isinstance(user, transfers.RowAccessOp):
        _check_row(user, target)
    elif isinstance(user, transfers.TableAccessOp):
        _check_table(user, target)
    elif isinstance(user, AnyCallOp | graph.VariableLike):
        is_defined = isinstance(target, func.FuncOp) and not target.is_declaration
        require(is_defined, "the symbol must be a function with a body", target.name)
        assert isinstance(target, func.FuncOp)
        wanted = FunctionType.from_lists(user.operand_types, user.result_types)
        if isinstance(user, tile.VariableOp):
            wanted = FunctionType.from_lists([user.type], [])
        elif isinstance(user, graph.VariableOp):
            wanted = FunctionType.from_lists([], [user.type])
        found = target.function_type
        require(found == wanted, f"the function must have type {wanted}", found)


def _check_access(user: Operation, variable: graph.VariableLike) -> None:
    """Checks that what an op reads from a variable or writes to it has the type that fits."""
    held = variable.type
    if isinstance(user, graph.AppendOp):
        check_append(user.new, user.places, held, bool(user.keys))
        return
    (type,) = (*user.operand_types, *user.result_types)
    if isinstance(user, graph.GradientOp):
        held = tensor_type(shape_of(held), widened(dtype_of(held)))
    elif isinstance(user, graph.AssignPartOp):
        held = _part_of(held, user.positions)
    require(type == held, f"the variable has type {variable.type}", type)


def _part_of(whole: Attribute, positions: range | None) -> Attribute:
    """The type of some positions along the first axis, which must lie inside the whole."""
    if positions is None:
        return whole
    shape = shape_of(whole)
    is_inside = shape and positions.start >= 0 and positions.stop <= shape[0]
    require(is_inside, f"the part must lie inside {whole}", f"{positions.start}:{positions.stop}")
    return tensor_type((len(positions), *shape[1:]), dtype_of(whole))


def _check_table(user: transfers.TableAccessOp, target: Operation) -> None:
    is_table = isinstance(target, graph.VariableLike) and target.remote and shape_of(target.type)
    require(is_table, "the symbol must be a remote variable with an axis", target.name)
    assert isinstance(target, graph.VariableLike)
    shape, dtype = (*shape_of(user.indices), *shape_of(target.type)[1:]), dtype_of(target.type)
    fits = (shape_of(user.entries), dtype_of(user.entries)) == (shape, dtype)
    require(fits, f"the entries are {tensor_type(shape, dtype)}", user.entries.type)


def _check_row(user: transfers.RowAccessOp, target: Operation) -> None:
    is_variable = isinstance(target, graph.VariableLike) and target.remote is not None
    is_remote = is_variable or isinstance(target, transfers.BufferOp)
    require(is_remote, "the symbol must be a buffer or a remote variable", target.name)
    assert isinstance(target, transfers.RemoteSymbol)
    moved, held = user.moved.type, _part_of(target.type, user.positions)
    fits = (shape_of(moved), dtype_of(moved)) == (shape_of(held), dtype_of(held))
    require(fits, f"a row of @{user.symbol} has type {target.type}", moved)
    rows, row = transfers.rows_of(target), user.row.value.data
    require(row < rows, f"the row must be one of the {rows} of @{user.symbol}", row)


def _check_borrows(module: ModuleOp, uses: Sequence[tuple[Operation, str]]) -> None:
    counts = Counter(name for _, name in uses)
    entry = entry_of(module)
    for user, name in uses:
        if isinstance(user, graph.BorrowOp):
            with blaming(user):
                require(user.parent_op() is entry, "only the entry function may borrow", f"@{name}")
                require(counts[name] == 1, "a borrowed variable must have one use", counts[name])
