"""When each tensor is in use, and the transfers at both ends of such a stretch."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph
from ....dialects.graph import PLACEMENT, Slot, Tiles, location_of, place, placement_of
from ....dialects.graph.marks import BACKWARD
from ....dialects.transfers import LoadOp, RemoteSymbol
from ....support.location import Location
from ...analysis.blocks import inputs_of

_AFTER_THE_LOSS = 1 << 62


class Timeline:
    """The time of each op of a block in phase order.

    Without phases there are two times, too far apart to keep anything: before the first backward
    op, and from there on.
    """

    def __init__(self, block: Block):
        self._block = block
        self.times: dict[Operation, int] = {}
        time, is_phased = 0, any(placement_of(op).phase is not None for op in block.ops)
        for op in block.ops:
            if (phase := placement_of(op).phase) is not None:
                time = max(time, phase)
            elif not is_phased and BACKWARD in op.attributes:
                time = _AFTER_THE_LOSS
            self.times[op] = time

    def readers(self, values: Iterable[SSAValue]) -> dict[SSAValue, list[Operation]]:
        """The block's ops that use each value, in order, once each time has its own views of it."""
        wanted = set(values)
        self._repeat_views(wanted)
        readers: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in self._block.ops:
            for value in wanted.intersection(inputs_of(op)):
                readers[value].append(op)
        return readers

    def stretches(self, ops: Sequence[Operation], gap: int) -> list[list[Operation]]:
        """The ops, cut wherever two are further apart than the gap."""
        stretches: list[list[Operation]] = []
        for op in ops:
            if not stretches or self.times[op] - self.times[stretches[-1][-1]] > gap:
                stretches.append([])
            stretches[-1].append(op)
        return stretches

    def _repeat_views(self, roots: Collection[SSAValue]) -> None:
        """A view would keep its root in memory, so each time makes it anew for its first reader."""
        views: dict[SSAValue, graph.ViewOp] = {}
        copies: dict[tuple[SSAValue, int], SSAValue] = {}
        for op in list(self._block.ops):
            if isinstance(op, graph.ViewOp) and _is_alias(op, roots, views):
                views[op.result] = op
                continue
            for value in [value for value in inputs_of(op) if value in views]:
                substitute([op], value, self._view_for(op, value, views, copies))
        for view in reversed(views.values()):
            Rewriter.erase_op(view)

    def _view_for(
        self,
        reader: Operation,
        value: SSAValue,
        views: dict[SSAValue, graph.ViewOp],
        copies: dict[tuple[SSAValue, int], SSAValue],
    ) -> SSAValue:
        time, chain = self.times[reader], list[graph.ViewOp]()
        while value in views and (value, time) not in copies:
            chain.append(views[value])
            value = chain[-1].input
        value = copies.get((value, time), value)
        for view in reversed(chain):
            copy = view.clone({view.input: value})
            place(copy, phase=placement_of(reader).phase, slot=placement_of(reader).slot)
            if placement_of(view).micro_batch is not None:
                place(copy, micro_batch=placement_of(reader).micro_batch)
            Rewriter.insert_op(copy, InsertPoint.before(reader))
            value = copies[view.result, time] = copy.result
            self.times[copy] = time
        return value


def _is_alias(
    view: graph.ViewOp, roots: Collection[SSAValue], aliases: Collection[SSAValue]
) -> bool:
    return location_of(view) is None and (view.input in roots or view.input in aliases)


def substitute(readers: Iterable[Operation], old: SSAValue, new: SSAValue) -> None:
    for op in (op for reader in readers for op in reader.walk()):
        if old in op.operands:
            op.operands = [new if operand is old else operand for operand in op.operands]


def tag(transfer: Operation, like: Operation, location: Location, slot: Slot) -> None:
    """Places a transfer where `like` is: in `slot` if it is scheduled, else among the work."""
    if PLACEMENT in like.attributes:
        transfer.attributes[PLACEMENT] = like.attributes[PLACEMENT]
    transfer.location = like.location
    is_scheduled = placement_of(like).phase is not None and location.io != "on-demand"
    tiles = Tiles.IO if location.load_tiles == "io" else None
    place(transfer, slot=slot if is_scheduled else Slot.COMPUTE, tiles=tiles)


def load_for(
    stretch: Sequence[Operation],
    value: SSAValue,
    remote: RemoteSymbol,
    location: Location,
    written_in: int | None = None,
) -> LoadOp:
    """Makes these ops read a load in place of the value. No preload precedes phase `written_in`."""
    bring_in(load := LoadOp(remote), stretch, value, location, written_in)
    return load


def bring_in(
    load: Operation,
    stretch: Sequence[Operation],
    value: SSAValue,
    location: Location,
    written_in: int | None = None,
) -> None:
    """Schedules an op as a load for these ops, which then read its result in place of the value."""
    tag(load, stretch[0], location, Slot.LOAD)
    if (at := placement_of(load)).slot is Slot.LOAD and at.phase is not None:
        place(load, phase=at.phase - 1 if written_in is None else max(at.phase - 1, written_in))
    if len({placement_of(op).micro_batch for op in stretch}) > 1:
        place(load, micro_batch=None)
    load.results[0].name_hint = value.name_hint
    Rewriter.insert_op(load, InsertPoint.before(stretch[0]))
    substitute(stretch, value, load.results[0])
