"""Live intervals measured in phases, and the placement of the transfers at their ends.

Streaming by phase and sharding both hold a tensor only during its live intervals.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.graph import Placement, Slot, Tiles, ViewOp, location_of, place, placement_of
from ...dialects.graph.marks import BACKWARD
from ...support.conventions.location import Location
from ..analysis.blocks import inputs_of
from ..utils.cloning import clone_backward_slice, remap_operands
from ..utils.rewriting import apply_once

_AFTER_THE_LOSS = 1 << 62


def times_of(block: Block) -> dict[Operation, int]:
    """The time of each op of a block that is in phase order: the latest phase so far.

    Without phases there are two times, too far apart to keep anything: before the first backward
    op, and from there on.
    """
    times: dict[Operation, int] = {}
    time, is_phased = 0, any(placement_of(op).phase is not None for op in block.ops)
    for op in block.ops:
        if (phase := placement_of(op).phase) is not None:
            time = max(time, phase)
        elif not is_phased and BACKWARD in op.attributes:
            time = _AFTER_THE_LOSS
        times[op] = time
    return times


@dataclass
class RematerializeViews(RewritePattern):
    """v = view(x); f(v) -> f(view(x)), with one clone of each view for each time"""

    views: Collection[SSAValue]
    users: Collection[Operation]
    times: dict[Operation, int]
    clones: Mapping[int, dict[SSAValue, SSAValue]] = field(
        default_factory=lambda: defaultdict(dict)
    )

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op in self.users:
            at, clones = placement_of(op), self.clones[self.times[op]]
            for view in clone_backward_slice(inputs_of(op), self.views, clones):
                micro_batch = None if placement_of(view).micro_batch is None else at.micro_batch
                place(view, phase=at.phase, slot=at.slot, micro_batch=micro_batch)
                self.times[rewriter.insert(view)] = self.times[op]
            remap_operands(op, clones, rewriter)


def direct_users(
    block: Block, values: Collection[SSAValue], times: dict[Operation, int]
) -> dict[SSAValue, list[Operation]]:
    """The block's ops that use each value, in order.

    A view would keep its tensor in memory from one time to the next. So the views of the values are
    first rematerialized at each time that needs them, and the clones are added to `times`.
    """
    views: dict[SSAValue, Operation] = {}
    viewers: set[Operation] = set()
    for op in block.ops:
        is_view = isinstance(op, ViewOp) and (op.input in values or op.input in views)
        if is_view and location_of(op) is None:
            views[op.results[0]] = op
        elif views and not views.keys().isdisjoint(inputs_of(op)):
            viewers.add(op)
    if viewers and (function := block.parent_op()):
        apply_once(function, RematerializeViews(views, viewers, times))
    for view in reversed(views.values()):
        block.erase_op(view)
    users: dict[SSAValue, list[Operation]] = {value: [] for value in values}
    for op in block.ops:
        for value in users.keys() & inputs_of(op):
            users[value].append(op)
    return users


def live_intervals(
    users: Sequence[Operation], times: Mapping[Operation, int], gap: int
) -> list[list[Operation]]:
    """The users of a tensor, cut wherever two are more than `gap` apart in time."""
    intervals: list[list[Operation]] = []
    for op in users:
        if not intervals or times[op] - times[intervals[-1][-1]] > gap:
            intervals.append([])
        intervals[-1].append(op)
    return intervals


def transfer_placement(served: Operation, location: Location, slot: Slot) -> Placement:
    """The placement of a transfer for an op: in `slot` if it is scheduled, else among the work."""
    at = placement_of(served)
    is_scheduled = at.phase is not None and location.io != "on-demand"
    tiles = Tiles.IO if location.load_tiles == "io" else None
    return replace(at, slot=slot if is_scheduled else Slot.COMPUTE, tiles=tiles)


def load_placement(
    interval: Sequence[Operation], location: Location, written_in: int | None = None
) -> Placement:
    """The placement of the load that opens a live interval.

    A preload is one phase early, but not before the phase `written_in`.
    """
    at = transfer_placement(interval[0], location, Slot.LOAD)
    if at.slot is Slot.LOAD and at.phase is not None:
        early = at.phase - 1
        at = replace(at, phase=early if written_in is None else max(early, written_in))
    is_shared = any(placement_of(op).micro_batch != at.micro_batch for op in interval)
    return replace(at, micro_batch=None) if is_shared else at
