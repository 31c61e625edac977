"""Names the chip, gives each element a home tile, and divides each codelet among tiles."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from ....dialects import tile
from ....support.chips import Chip
from ...base import Pass
from .memory import TileMemory
from .planning import Planner
from .timeline import Step, Storage, Timeline
from .work import is_elementwise, work_of

_LEAST_GRAIN = 32
"""Elements. Fewer are not worth a vertex."""

_GRAIN_STEP = 4
"""Grains count elements, so that tensors of one size lie alike whatever their type."""

_FRUGAL_SHARE = 64
"""A pool that saves memory keeps its temporaries within this part of a tile."""


@dataclass(frozen=True)
class SetChipPass(Pass):
    """Afterwards the module says what chip each of its devices is.

    From then on, `lower-to-tile` keeps each step's device and tile set. Mappings made for another
    chip are dropped. Counts that are not given are those of the real chip.
    """

    name = "tile-set-chip"
    needs_pure_ir: ClassVar[bool] = False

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

    remap_results: bool = True
    pool_for_speed: bool = True

    def rewrite(self, module: ModuleOp) -> None:
        timeline = Timeline(module)
        self._map_storage(timeline)
        self._split_codelets(timeline)

    def _map_storage(self, timeline: Timeline) -> None:
        cursors: dict[tuple[int, range], int] = {}
        for storage in timeline.storages:
            if tile.MappingAttr.on(storage.op) is not None:
                continue
            # A copy may come from anywhere, so it says least about where its operands belong.
            workers = (
                s for s in storage.users if not (s.only_waits or isinstance(s.op, tile.CopyOp))
            )
            user = next(workers, storage.users[0])
            tiles = timeline.chip.tile_set(user.is_on_io_tiles)
            tiles = tiles if self.remap_results else _producing_tiles(storage, user) or tiles
            grain = max(-(-storage.size // len(tiles) // _GRAIN_STEP) * _GRAIN_STEP, _LEAST_GRAIN)
            count, first = -(-storage.size // grain), 0
            if storage.is_variable:
                # Small variables are always live, so they take turns rather than pile up.
                first = min(cursors.get((user.device, tiles), 0), len(tiles) - count)
                cursors[user.device, tiles] = (first + count) % len(tiles)
            tile.MappingAttr(tile.Mapping(grain, tiles[first], user.device)).put_on(storage.op)

    def _split_codelets(self, timeline: Timeline) -> None:
        chip, memory = timeline.chip, TileMemory(timeline)
        rooms: dict[tile.CodeletOp, tuple[range, int]] = {}
        for step in timeline.steps:
            codelets = [op for op in step.codelets if not is_elementwise(op)]
            free = chip.spec.tile_bytes - memory.base - memory.live(step.number)
            for op in codelets:
                share = tile.ShareAttr.on(op)
                tiles = share.tiles if share else chip.tile_set(step.is_on_io_tiles)
                room = int(free[memory.span(step.device, tiles, step.label)].min())
                room //= 1 if share else len(codelets)
                # A function's codelet must fit at each of its calls.
                rooms[op] = tiles, min(room, rooms.get(op, (tiles, room))[1])
        planner = Planner(chip)
        for op, (tiles, room) in rooms.items():
            if tile.SplitAttr.on(op) is None:
                if room <= 0:
                    # No split can help, so the error should show what an ordinary one needs.
                    room = planner.room
                if isinstance(op, tile.PoolOp) and not self.pool_for_speed:
                    room = min(room, chip.spec.tile_bytes // _FRUGAL_SHARE)
                tile.SplitAttr(planner.split(work_of(op), tiles, room)).put_on(op)


def _producing_tiles(storage: Storage, step: Step) -> range | None:
    for op in step.codelets:
        if step.addresses[op.output].storage is storage and (share := tile.ShareAttr.on(op)):
            return share.tiles
    return None
