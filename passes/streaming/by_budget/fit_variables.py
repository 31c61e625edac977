"""Choosing the variables that stay in memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph, transfers
from ....dialects.graph import place
from ....dialects.names import from_words
from ....dialects.types import bytes_of, dtype_of, shape_of, size_of, tensor_type
from ....support.costs import disk_seconds
from ....support.dtypes import INT64
from ....support.sizes import PAGE
from ...analysis.blocks import entry_block, inner_blocks, trip_count
from ...analysis.invariants import Invariants
from ...analysis.matching import is_lookup
from ...analysis.variables import variables_of
from ...base import Pass
from ...utils.rewriting import emitter_at, inherit, pass_name_on
from ...utils.symbols import erase_unused_variables

_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class FitVariablesPass(Pass):
    """Afterwards variables take about `bytes` of memory at most, and the others are `remote`.

    Those stay that save the most disk time for their size and, among equals, those that spread the
    loads evenly over the run. Variables of a page or less always stay, and so do the
    percent-encoded names in `keep`. One with a remote `location` never does. Of a frozen weight
    that is read in pieces, each piece that stays is a variable of its own.

    A remote variable is loaded where it was read and stored where it was assigned, a piece at a
    time if that is all that is used. A gather from it reads only the entries that it needs.
    """

    name = "graph-fit-variables"

    bytes: int = 0
    keep: str = ""

    def rewrite(self, module: ModuleOp) -> None:
        units, room, kept = residency_candidates(module), self.bytes, set(from_words(self.keep))

        def must_stay(unit: ResidencyCandidate) -> bool:
            is_small = bytes_of(unit.variable.type) <= PAGE and not unit.is_stated_remote
            return is_small or unit.variable.variable_name in kept

        whole = set[graph.VariableOp]()
        leaving = list[ResidencyCandidate]()
        for unit in sorted(units, key=lambda unit: not must_stay(unit)):
            if (unit.size > room or unit.is_stated_remote) and not must_stay(unit):
                leaving.append(unit)
                continue
            room -= unit.size
            if unit.part is None:
                whole.add(unit.variable)
            else:
                _set_apart(unit, unit.part)
        for unit in leaving:
            if unit.variable not in whole:
                _stream(unit)
        for read in [op for op in module.walk() if isinstance(op, graph.ReadOp)]:
            if not read.result.uses:
                Rewriter.erase_op(read)
        erase_unused_variables(module)


@dataclass
class Access:
    """A use of a variable that would be one transfer, and the read that it goes through."""

    op: Operation
    read: graph.ReadOp | None
    part: range | None
    times: int


@dataclass
class ResidencyCandidate:
    """What is either in memory or on disk: a variable, or a part of a frozen one."""

    variable: graph.VariableOp
    part: range | None
    accesses: list[Access] = field(default_factory=list[Access])
    size: int = 0
    """With what would be computed from it once and kept in its place."""

    @property
    def is_stated_remote(self) -> bool:
        location = graph.location_of(self.variable)
        return location is not None and location.remote

    @property
    def seconds(self) -> float:
        """The disk time that a run would spend on it."""
        read = written = count = 0
        for access in self.accesses:
            op, times = access.op, access.times
            if access.read is None:
                written += times * bytes_of(op.operands[0])
            else:
                read += times * bytes_of(op.results[0])
            count += times * (size_of(op.indices[0]) if isinstance(op, graph.GatherOp) else 1)
        return disk_seconds(read, written, count)


def residency_candidates(module: ModuleOp) -> list[ResidencyCandidate]:
    """All that could go to disk, with what is most worth keeping first."""
    if (block := entry_block(module)) is None:
        return []
    variables, invariants = variables_of(module), Invariants(module)
    others = (f for f in module.ops if f is not block.parent_op())
    elsewhere = {
        op.symbol for f in others for op in f.walk() if isinstance(op, graph.VariableAccessOp)
    }
    units: dict[tuple[str, range | None], ResidencyCandidate] = {}
    for symbol, access in _accesses(block, 1, defaultdict(int)):
        variable = variables[symbol]
        if symbol in elsewhere or isinstance(variable.source, graph.ComputedAttr):
            continue
        part = access.part if _lies_in_file(variable) else None
        unit = units.setdefault((symbol, part), ResidencyCandidate(variable, part))
        unit.accesses.append(access)
        own = bytes_of(access.op.results[0] if part else variable.type)
        unit.size = max(unit.size, own, *(_grown(x, invariants) for x in access.op.results))

    def rank(item: tuple[int, ResidencyCandidate]) -> tuple[float, float]:
        # Multiples of the golden ratio fall evenly into any share of the unit interval.
        number, unit = item
        return -float(f"{unit.seconds / max(unit.size, 1):.2e}"), number * _GOLDEN_RATIO % 1

    return [unit for _, unit in sorted(enumerate(units.values()), key=rank)]


def _lies_in_file(variable: graph.VariableOp) -> bool:
    source = variable.source
    is_fixed = bool(variable.frozen) and not variable.shard
    return is_fixed and isinstance(source, graph.FileAttr) and not source.data.varint


def _grown(value: SSAValue, invariants: Invariants) -> int:
    """The size of what hoisting would keep, such as the floats of a quantized weight."""
    while (
        (user := value.get_user_of_unique_use()) and user.results and user.results[0] in invariants
    ):
        value = user.results[0]
    return bytes_of(value) if invariants.is_worth_materializing(value) else 0


def _accesses(block: Block, times: int, writes: dict[str, int]) -> Iterator[tuple[str, Access]]:
    """`writes` counts each variable's assignments so far."""
    current: dict[SSAValue, int] = {}
    for op in block.ops:
        if isinstance(op, graph.ReadOp):
            current[op.result] = writes[op.symbol]
            users = dict.fromkeys(use.operation for use in op.result.uses)
            if not all(_part_taken(user) or _looks_up(user, op) for user in users):
                del current[op.result]
                yield op.symbol, Access(op, op, None, times)
        elif isinstance(op, graph.AssignOp | graph.AssignPartOp):
            writes[op.symbol] += 1
            yield op.symbol, Access(op, None, None, times)
        elif op.operands and op.operands[0] in current:
            read = op.operands[0].owner
            assert isinstance(read, graph.ReadOp)
            is_late = isinstance(op, graph.GatherOp) and current[read.result] != writes[read.symbol]
            yield read.symbol, Access(read if is_late else op, read, _part_taken(op), times)
        for inner in inner_blocks(op):
            yield from _accesses(inner, times * (trip_count(op) or 1), writes)


def _looks_up(op: Operation, read: graph.ReadOp) -> bool:
    return is_lookup(op) and op.parent is read.parent and read.result not in op.operands[1:]


def _part_taken(op: Operation) -> range | None:
    """The stretch of the first axis that a slice takes, if it takes all of the others."""
    if not isinstance(op, graph.SliceOp) or not size_of(op.result) or not op.ranges:
        return None
    (first, *others), read = op.ranges, op.input.owner
    is_near = isinstance(read, Operation) and read.parent is op.parent
    is_whole = others == [range(size) for size in shape_of(op.input)[1:]]
    return first if is_near and is_whole and first.step == 1 else None


def _stream(unit: ResidencyCandidate) -> None:
    variable = unit.variable
    variable.remote = UnitAttr()
    variable.attributes.pop(graph.LOCATION, None)
    for access in unit.accesses:
        op = access.op
        if op.parent is None:
            continue
        if access.read is None:
            start = op.positions.start if isinstance(op, graph.AssignPartOp) else None
            _replace(op, transfers.StoreOp(op.operands[0], variable, part=start), op)
        elif isinstance(op, graph.GatherOp):
            emit = emitter_at(InsertPoint.before(op), lambda new, op=op: inherit(new, op))
            _replace(op, transfers.LookupOp(variable, emit.cast(op.indices[0], INT64)), op)
        else:
            _replace(op, transfers.LoadOp(variable, part=access.part), access.read)


def _set_apart(unit: ResidencyCandidate, part: range) -> None:
    whole, source = unit.variable, unit.variable.source
    assert isinstance(source, graph.FileAttr)
    (_, *entry), dtype = shape_of(whole.type), dtype_of(whole.type)
    offset = source.data.offset + part.start * prod(entry) * dtype.itemsize
    piece = graph.VariableOp(
        f"{whole.variable_name}[{part.start}:{part.stop}]",
        tensor_type((len(part), *entry), dtype),
        graph.FileAttr(replace(source.data, offset=offset)),
        frozen=True,
    )
    Rewriter.insert_op(piece, InsertPoint.before(whole))
    for access in unit.accesses:
        _replace(access.op, graph.ReadOp(piece), access.op)


def _replace(old: Operation, new: Operation, at: Operation) -> None:
    inherit(new, old)
    place(new, slot=None)
    Rewriter.insert_op(new, InsertPoint.before(at))
    for result in new.results:
        result.name_hint = at.results[0].name_hint
        pass_name_on(old, result)
    Rewriter.replace_op(old, [], new.results)
