"""The rules against conflicts: within one step, within a call, and with work in flight."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, product

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from ...dialects import exchange, graph, tile
from ...dialects.interfaces import StreamResource
from ...dialects.names import label_of
from ...dialects.syntax import require
from ...dialects.types import bytes_of
from ...support.conventions.replicas import Collective
from ...support.errors import ModelError
from ..analysis.memory.aliasing import Access, AliasAnalysis
from ..analysis.memory.async_queue import AsyncQueue
from ..analysis.memory.liveness import Liveness
from ..analysis.memory.places import Place, Root
from .diagnostics import blaming, name_of, refuse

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


def check_writable(op: Operation, accesses: Iterable[Access]) -> None:
    """Refuses an op that writes through a broadcast."""
    if any(access.writes and access.place.is_broadcast for access in accesses):
        raise ModelError(
            f"{label_of(op)}: cannot write through a broadcast, whose elements share storage; "
            "use the out-of-place op"
        )


def check_waits(block: Block, aliases: AliasAnalysis) -> None:
    """Checks that the block waits for each start, in order and before a conflict."""
    for kind, (step_rule, wait_rule, end_rule) in _WAIT_RULES.items():
        queue = AsyncQueue(aliases, _frame_span)
        for op in block.ops:
            if count := queue.blocking(op):
                busy = map(aliases.place, queue.starts[count - 1].memories)
                pairs = product((access.place for access in aliases.accesses(op)), busy)
                names = next(filter(None, (_naming(*x) for x in pairs if _collide(*x))), "")
                refuse(op, f"{step_rule}, got {op.name}{names}")
            if isinstance(op, kind):
                with blaming(op):
                    require(queue.pop(op.count) == list(op.memories), wait_rule, op.operand_types)
            elif isinstance(op, kind.START):
                queue.push(op)
        if queue.starts:
            refuse(queue.starts[0], end_rule)


def _is_frozen(place: Place, symbols: Mapping[str, Operation]) -> bool:
    variable = symbols[place.root] if isinstance(place.root, str) else None
    return isinstance(variable, graph.VariableLike) and variable.frozen is not None


def check_accesses(op: Operation, accesses: Sequence[Access], aliases: AliasAnalysis) -> None:
    """Checks that an op writes nothing read-only, and that a step's operands do not conflict."""
    for place in (access.place for access in accesses if access.writes):
        require(not _is_frozen(place, aliases.symbols), "a frozen variable is read-only", "a write")
        is_input = isinstance(place.root, StreamResource) and place.root.is_input
        is_graph_op = isinstance(op, exchange.HostLoadOp | func.CallOp)
        require(not is_input or is_graph_op, "an input is read-only", "a write")
    if isinstance(op, tile.ComputeSetOp):
        _check_compute_set(op, aliases)
    elif isinstance(op, tile.CopyOp):
        source, destination = map(aliases.place, op.operands)
        _require_apart(destination, source, "a copy's views must lie apart")
    elif isinstance(op, tile.StartCollectiveOp):
        source, destination = map(aliases.place, op.operands)
        if op.KIND is not Collective.ALL_REDUCE or source != destination:
            _require_apart(destination, source, "a collective's memories must lie apart")


def _require_apart(first: Place, second: Place, rule: str, got: str = "an overlap") -> None:
    if _collide(first, second):
        raise VerifyException(f"{rule}, got {got}{_naming(first, second)}")


def _naming(first: Place, second: Place) -> str:
    """The end of a message that names the buffers of two colliding places, if they are two."""
    mine, theirs = first.root, second.root
    if mine is theirs or not (isinstance(mine, SSAValue) and isinstance(theirs, SSAValue)):
        return ""
    return f": {name_of(mine)} overlaps {name_of(theirs)}, which is live"


def _frame_span(root: Root) -> range:
    """The bytes of the frame that a buffer takes, which are none until it is allocated."""
    alloc = root.owner if isinstance(root, SSAValue) else None
    if not isinstance(alloc, tile.AllocOp) or (at := alloc.at) is None:
        return range(0)
    return range(at.value.data, at.value.data + bytes_of(alloc.result))


def _collide(first: Place, second: Place) -> bool:
    """Whether two operands of one step overlap, as views or by where their buffers are placed."""
    if first.root == second.root:
        return first.overlaps(second)
    mine, theirs = _frame_span(first.root), _frame_span(second.root)
    return max(mine.start, theirs.start) < min(mine.stop, theirs.stop)


def check_call(call: tile.CallOp, aliases: AliasAnalysis, callee: Liveness) -> None:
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
    sharing = _interfering(live_ranges, [_frame_span(place.root) for place in arguments])
    for first, second in (*pairs, *((arguments[m], arguments[n]) for m, n in sharing)):
        if first in written or second in written:
            _require_apart(second, first, "what a call writes must not be another argument")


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
                    _require_apart(written, used, rule, f"an overlap in {user.name}")
