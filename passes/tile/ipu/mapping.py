"""The passes that name the chip, give each element a home tile, and divide codelets among tiles."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ....dialects import tile
from ....support.chips import Chip
from ....support.sizes import ceil_div, round_up
from ...base import Pass
from ...needs import TILE_IR
from .memory import TileMemory
from .planning import SplitPlanner
from .trace import Allocation, ExecutionTrace, TraceStep
from .work import is_elementwise, work_of

_MIN_GRAIN = 32
"""The fewest elements of an allocation on one tile. Fewer are not worth a vertex."""

_GRAIN_STEP = 4
"""The unit of a grain. It counts elements, so that tensors of one size lie alike in any type."""

_FRUGAL_SHARE = 64
"""A pool that saves memory keeps its temporaries within a tile's bytes divided by this."""


@dataclass(frozen=True)
class SetChipPass(Pass):
    """Afterwards the module says what chip each of its devices is.

    From then on, `lower-to-tile` keeps each step's device and tile set. Mappings made for another
    chip are dropped. Counts that are not given are those of the real chip.
    """

    name = "tile-set-chip"
    needs = ()

    target: str = "ipu-mk2"
    tiles_per_ipu: int | None = None
    workers: int | None = None
    ipus: int = 1
    io_tiles: int = 0

    def rewrite(self, module: ModuleOp) -> None:
        chip = Chip.of(self.target, self.tiles_per_ipu, self.workers, self.ipus, self.io_tiles)
        if tile.ChipAttr.on(module) not in (None, chip):
            for op in module.walk():
                for kind in (tile.MappingAttr, tile.ShareAttr, tile.SplitAttr, tile.EstimateAttr):
                    op.attributes.pop(kind.KEY, None)
        tile.ChipAttr(chip).put_on(module)


@dataclass(frozen=True)
class MapToTilesPass(Pass):
    """Afterwards all storage that a run uses has a `mapping`, and its codelets have a `split`.

    Storage is spread evenly over the tile set of its first user. Maps and copies need no split,
    since each tile computes the elements that it holds. Any other codelet gets the fastest split
    whose temporaries fit the free memory and 60% of a tile. What is mapped already stays.

    Without `remap-results`, the result of a codelet with a `share` stays on those tiles. Without
    `pool-for-speed`, a pool works in rounds that take little memory.
    """

    name = "tile-map"
    needs = (TILE_IR,)
    is_essential = True

    remap_results: bool = True
    pool_for_speed: bool = True

    def rewrite(self, module: ModuleOp) -> None:
        trace = ExecutionTrace(module)
        self._map_allocations(trace)
        self._split_codelets(trace)

    def _map_allocations(self, trace: ExecutionTrace) -> None:
        cursors: dict[tuple[int, range], int] = {}
        for allocation in trace.allocations:
            if tile.MappingAttr.on(allocation.op) is not None:
                continue
            # A copy may come from anywhere, so it says least about where its operands belong.
            workers = (
                s for s in allocation.users if not (s.only_waits or isinstance(s.op, tile.CopyOp))
            )
            user = next(workers, allocation.users[0])
            tiles = trace.chip.tile_set(user.is_on_io_tiles)
            tiles = tiles if self.remap_results else _producing_tiles(allocation, user) or tiles
            grain = max(round_up(ceil_div(allocation.size, len(tiles)), _GRAIN_STEP), _MIN_GRAIN)
            count, first = ceil_div(allocation.size, grain), 0
            if allocation.is_variable:
                # Small variables are always live, so they take turns rather than pile up.
                first = min(cursors.get((user.device, tiles), 0), len(tiles) - count)
                cursors[user.device, tiles] = (first + count) % len(tiles)
            tile.MappingAttr(tile.TileMapping(grain, tiles[first], user.device)).put_on(
                allocation.op
            )

    def _split_codelets(self, trace: ExecutionTrace) -> None:
        chip, memory = trace.chip, TileMemory(trace)
        rooms: dict[tile.CodeletOp, tuple[range, int]] = {}
        for step in trace.steps:
            codelets = [op for op in step.codelets if not is_elementwise(op)]
            free = chip.spec.tile_bytes - memory.base - memory.live(step.number)
            for op in codelets:
                share = tile.ShareAttr.on(op)
                tiles = share.tiles if share else chip.tile_set(step.is_on_io_tiles)
                room = int(free[memory.tile_slice(step.device, tiles, step.label)].min())
                room //= 1 if share else len(codelets)
                # A function's codelet must fit at each of its calls.
                rooms[op] = tiles, min(room, rooms.get(op, (tiles, room))[1])
        planner = SplitPlanner(chip)
        for op, (tiles, room) in rooms.items():
            if tile.SplitAttr.on(op) is None:
                if room <= 0:
                    # No split can help, so the error should show what an ordinary one needs.
                    room = planner.room
                if isinstance(op, tile.PoolOp) and not self.pool_for_speed:
                    room = min(room, chip.spec.tile_bytes // _FRUGAL_SHARE)
                tile.SplitAttr(planner.split(work_of(op), tiles, room)).put_on(op)


def _producing_tiles(allocation: Allocation, step: TraceStep) -> range | None:
    """The `share` of the step's codelet that writes the allocation, if it has one."""
    for op in step.codelets:
        if step.origins[op.output].allocation is allocation and (share := tile.ShareAttr.on(op)):
            return share.tiles
    return None
