"""The verifier of whole modules: the rules that no op can check by itself.

Together with the ops' own verifiers, they make a module safe to run.
"""

from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, ShapedType, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ..dialects import exchange, graph, tile, transfers
from ..dialects.collectives import ReplicatedOp
from ..dialects.interfaces import StreamResource
from ..dialects.module import check_format, entry_of, functions_of, symbols_of
from ..dialects.names import label_of
from ..dialects.syntax import require
from ..dialects.types import bytes_of, check_size, dtype_of, shape_of, tensor_type
from ..support.dtypes import widened
from ..support.errors import ModelError
from ..support.replicas import Collective
from .analysis.aliasing import AliasAnalysis
from .analysis.async_queue import AsyncQueue
from .analysis.calls import symbols_used_by
from .analysis.expansion import check_extent
from .analysis.liveness import Liveness, liveness_through_calls
from .analysis.places import Place

_WAIT_RULES: dict[type[tile.AsyncWaitOp], tuple[str, str, str]] = {
    tile.WaitOp: (
        "memory in transfer must be waited for",
        "a wait names the oldest transfers, in order",
        "the block must wait for this transfer",
    ),
    tile.JoinOp: (
        "memory in a collective must be joined first",
        "a join names the oldest collectives, in order",
        "the block must join this collective",
    ),
}
"""For each kind of wait, the rules that a step, a wait and the end of a block must keep."""


def check_module(module: ModuleOp) -> None:
    """Verifies every op, and then symbols, the order of definitions, streams and conflicts."""
    check_format(module)
    module.verify()
    symbols = symbols_of(module)
    _check_variable_names(module)
    for symbol in symbols.values():
        for user, name in symbols_used_by(symbol):
            with _blaming(user):
                require(name in symbols, "the symbol must be defined", f"@{name}")
                _check_reference(user, symbols[name])
    _check_borrows(module, symbols)
    _check_replicas(module)
    for function in functions_of(module):
        with _blaming(function):
            _check_signature(function)
        _check_order(function.body.block, set())
    check_extent(symbols)
    aliases = AliasAnalysis(module)
    livenesses = liveness_through_calls(aliases)
    streams: dict[str, Attribute] = {}
    for function in aliases.functions:
        has_waits = tile.NEEDS_WAITS not in function.attributes
        for op in function.walk():
            with _blaming(op):
                _check_stream(op, streams)
                _check_accesses(op, aliases)
                if isinstance(op, tile.CallOp):
                    _check_call(op, aliases, livenesses[op.callee.root_reference.data])
            if has_waits and isinstance(op, func.FuncOp | tile.RepeatOp | tile.IfOp):
                for block in (block for region in op.regions for block in region.blocks):
                    for kind in _WAIT_RULES:
                        _check_waits(block, kind, aliases)
            check_writable(op, aliases)
    for variable in symbols.values():
        with _blaming(variable):
            _check_initializer(variable, aliases)


def check_writable(op: Operation, aliases: AliasAnalysis) -> None:
    """Refuses an op that writes through a broadcast."""
    if any(access.writes and access.place.is_broadcast for access in aliases.own_accesses(op)):
        raise ModelError(
            f"{label_of(op)}: cannot write through a broadcast, whose elements share storage; "
            "use the out-of-place op"
        )


@contextmanager
def _blaming(op: Operation) -> Generator[None]:
    """Reports a broken rule as xDSL's verifier does, against the op that breaks it."""
    try:
        yield
    except VerifyException as error:
        # A new exception, since `contextmanager` would cut the op out of this one's traceback.
        op.emit_error(f"Operation does not verify: {error}", VerifyException(*error.args))


def _check_variable_names(module: ModuleOp) -> None:
    """Checks that variables have distinct names, which percent-encoding can spell in two ways."""
    names: set[str] = set()
    for op in module.ops:
        if isinstance(op, graph.VariableLike):
            with _blaming(op):
                name = op.variable_name
                require(name not in names, "variables need distinct names", f"{name!r} twice")
            names.add(name)


def _check_signature(function: func.FuncOp) -> None:
    for type in function.function_type.inputs:
        if isa(type, TensorType):
            check_size(shape_of(type), dtype_of(type))
        elif isinstance(type, ShapedType):
            tile.check_memref(type)
    for op in function.walk():
        for region in op.regions:
            require(len(region.blocks) <= 1, "a region holds one block", len(region.blocks))


def _check_reference(user: Operation, target: Operation) -> None:
    """Checks that a symbol is of the kind and the type that its user needs."""
    if isinstance(user, graph.VariableAccessOp | tile.StateOp):
        kind = tile.VariableOp if isinstance(user, tile.StateOp) else graph.VariableOp
        require(isinstance(target, kind), f"the symbol must be a {kind.name}", target.name)
        assert isinstance(target, graph.VariableLike)
        (type,) = (*user.operand_types, *user.result_types)
        held = target.type
        if isinstance(user, graph.GradientOp):
            held = tensor_type(shape_of(held), widened(dtype_of(held)))
        elif isinstance(user, graph.AssignPartOp):
            held = _part_of(held, user.positions)
        require(type == held, f"the variable has type {target.type}", type)
        is_reachable = not target.remote or isinstance(user, graph.GradientOp)
        require(is_reachable, "a remote variable must be loaded and stored", user.name)
    elif isinstance(user, transfers.RowAccessOp):
        _check_row(user, target)
    elif isinstance(user, transfers.TableAccessOp):
        _check_table(user, target)
    elif isinstance(user, func.CallOp | tile.CallOp | graph.VariableLike):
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


def _check_waits(block: Block, kind: type[tile.AsyncWaitOp], aliases: AliasAnalysis) -> None:
    """Checks that the block waits for each start of one kind, in order and before a conflict."""
    queue, (step_rule, wait_rule, end_rule) = AsyncQueue(aliases, _collide), _WAIT_RULES[kind]
    for op in block.ops:
        if queue.starts or isinstance(op, kind):
            with _blaming(op):
                require(not queue.blocking(op), step_rule, op.name)
                if isinstance(op, kind):
                    require(queue.pop(op.count) == list(op.memories), wait_rule, op.operand_types)
        if isinstance(op, kind.START):
            queue.starts.append(op)
    if queue.starts:
        with _blaming(queue.starts[0]):
            raise VerifyException(end_rule)


def _check_replicas(module: ModuleOp) -> None:
    first: int | None = None
    for op in module.walk():
        if isinstance(op, ReplicatedOp):
            count = op.replicas.value.data
        elif isinstance(op, graph.VariableLike) and op.sharding:
            count = op.sharding.replicas
        else:
            continue
        with _blaming(op):
            require(
                count == (first := first or count), f"there are {first} replicas elsewhere", count
            )


def _check_borrows(module: ModuleOp, symbols: Mapping[str, Operation]) -> None:
    uses = [use for symbol in symbols.values() for use in symbols_used_by(symbol)]
    counts = Counter(name for _, name in uses)
    entry = entry_of(module)
    for user, name in uses:
        if isinstance(user, graph.BorrowOp):
            with _blaming(user):
                require(user.parent_op() is entry, "only the entry function may borrow", f"@{name}")
                require(counts[name] == 1, "a borrowed variable must have one use", counts[name])


def _check_order(block: Block, visible: set[SSAValue]) -> None:
    """Checks that each definition dominates its uses, which xDSL's verifier does not."""
    defined: list[SSAValue] = list(block.args)
    visible.update(block.args)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            with _blaming(op):
                raise VerifyException("an operand is used before it is defined")
        for inner in (inner for region in op.regions for inner in region.blocks):
            _check_order(inner, visible)
        visible.update(op.results)
        defined += op.results
    visible.difference_update(defined)


def _check_stream(op: Operation, streams: dict[str, Attribute]) -> None:
    if isinstance(op, exchange.HostStreamOp | tile.StreamOp):
        stream = op.resource.name()
        (type,) = (*op.operand_types, *op.result_types)
        first = streams.setdefault(stream, type)
        require(type == first, f"{stream} has type {first} elsewhere", type)


def _is_frozen(place: Place, symbols: Mapping[str, Operation]) -> bool:
    variable = symbols[place.root] if isinstance(place.root, str) else None
    return isinstance(variable, graph.VariableLike) and variable.frozen is not None


def _check_accesses(op: Operation, aliases: AliasAnalysis) -> None:
    """Checks that an op writes nothing read-only, and that a step's operands do not conflict."""
    accesses = list(aliases.own_accesses(op))
    for place in (access.place for access in accesses if access.writes):
        require(not _is_frozen(place, aliases.symbols), "a frozen variable is read-only", "a write")
        is_input = isinstance(place.root, StreamResource) and place.root.is_input
        is_graph_op = isinstance(op, exchange.HostLoadOp | func.CallOp)
        require(not is_input or is_graph_op, "an input is read-only", "a write")
    if isinstance(op, tile.ComputeSetOp):
        _check_compute_set(op, aliases)
    elif isinstance(op, tile.CopyOp):
        source, destination = map(aliases.place, op.operands)
        require(not _collide(source, destination), "a copy's views must lie apart", "an overlap")
    elif isinstance(op, tile.StartCollectiveOp):
        source, destination = map(aliases.place, op.operands)
        is_in_place = op.KIND is Collective.ALL_REDUCE and source == destination
        rule = "a collective's memories must lie apart"
        require(is_in_place or not _collide(source, destination), rule, "an overlap")


def _collide(first: Place, second: Place) -> bool:
    """Whether two operands of one step overlap, as views or by where their buffers are placed."""
    if first.root == second.root:
        return first.overlaps(second)
    mine, theirs = _frame_span(first), _frame_span(second)
    return max(mine.start, theirs.start) < min(mine.stop, theirs.stop)


def _frame_span(place: Place) -> range:
    """The bytes of the frame that a place's buffer takes, which are none until it is allocated."""
    alloc = place.root.owner if isinstance(place.root, SSAValue) else None
    if not isinstance(alloc, tile.AllocOp) or alloc.at is None:
        return range(0)
    return range(alloc.at.value.data, alloc.at.value.data + bytes_of(alloc.result))


def _check_call(call: tile.CallOp, aliases: AliasAnalysis, callee: Liveness) -> None:
    """Checks that what a call writes overlaps no other argument, nor the state that it uses.

    The callee was verified on that assumption. Two arguments may still share bytes of the frame, if
    the callee is done with one before it uses the other.
    """
    accesses = list(aliases.own_accesses(call))
    arguments = [aliases.place(argument) for argument in call.arguments]
    written = {access.place for access in accesses if access.writes}
    by_root: dict[Hashable, list[Place]] = defaultdict(list)
    for place in (*arguments, *{a.place for a in accesses if a.place.layout is None}):
        by_root[place.root].append(place)
    pairs = [pair for places in by_root.values() for pair in combinations(places, 2)]
    live_ranges = [callee.argument_live_range(index) for index in range(len(arguments))]
    sharing = _interfering(live_ranges, [*map(_frame_span, arguments)])
    for first, second in (*pairs, *((arguments[m], arguments[n]) for m, n in sharing)):
        conflicts = (first in written or second in written) and _collide(first, second)
        require(not conflicts, "what a call writes must not be another argument", "an overlap")


def _interfering(live_ranges: Sequence[range], spans: Sequence[range]) -> Iterator[tuple[int, int]]:
    """The pairs of buffers whose live ranges and whose bytes both overlap."""
    alive: list[int] = []
    placed = (n for n, span in enumerate(spans) if span)
    for n in sorted(placed, key=lambda n: live_ranges[n].start):
        alive, span = [m for m in alive if live_ranges[m].stop > live_ranges[n].start], spans[n]
        yield from (
            (m, n) for m in alive if spans[m].start < span.stop and span.start < spans[m].stop
        )
        alive.append(n)


def _check_compute_set(compute_set: tile.ComputeSetOp, aliases: AliasAnalysis) -> None:
    for writer in compute_set.codelets:
        for position, written in enumerate(map(aliases.place, writer.outputs), len(writer.inputs)):
            for user in compute_set.codelets:
                for index, used in enumerate(map(aliases.place, user.operands)):
                    in_place = index < len(user.inputs) and user.may_overwrite(index)
                    if user is writer and (index == position or (in_place and used == written)):
                        continue
                    rule = "what one vertex writes no other may use"
                    require(not _collide(written, used), rule, f"an overlap in {user.name}")


def _check_initializer(variable: Operation, aliases: AliasAnalysis) -> None:
    if isinstance(variable, graph.VariableLike) and isinstance(variable.source, graph.ComputedAttr):
        function = aliases.symbols[variable.source.initializer.root_reference.data]
        for access in aliases.accesses(function):
            root = access.place.root
            read = aliases.symbols[root] if isinstance(root, str) and not access.writes else None
            is_resident = isinstance(read, graph.VariableLike) and not read.remote
            is_pure = isinstance(root, SSAValue) or is_resident
            require(is_pure, "an initializer only reads variables", "a transfer or an assignment")
