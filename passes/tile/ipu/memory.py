"""The memory allocation of all tiles at once, in arrays with an entry for each tile."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ....dialects import tile
from ....support.dtypes import Array
from ....support.errors import ModelError
from .rates import round_up
from .trace import Allocation, ExecutionTrace

TileSlice: TypeAlias = "slice[int, int, None]"
"""The entries of some consecutive tiles in such an array."""

_ALIGNMENT = 8

# No sizes are published for these three, so they are assumptions.
_STACK_BYTES = 1024
"""The stack of each worker."""

_CODE_BYTES = 1024
"""The code of each kind of codelet."""

_FIELD_BYTES = 8
"""The vertex state of each operand of each codelet in the program."""


class TileMemory:
    """The memory in use on each tile at each step, apart from the step's own temporaries.

    Those lie above it. In the arrays, the tiles of the devices in use stand one after another.
    """

    def __init__(self, trace: ExecutionTrace):
        self.chip, steps, allocations = trace.chip, trace.steps, trace.allocations
        used = {step.device for step in steps} | {
            allocation.mapping.device for allocation in allocations
        }
        self.devices = sorted(used) or [0]
        self.tile_count = len(self.devices) * self.chip.tiles
        variables = [each for each in allocations if each.is_variable]
        self.fixed = {
            "stacks": self.zeros() + self.chip.workers * _STACK_BYTES,
            "code": self.zeros(),
            "vertex state": self.zeros(),
            "variables, always live": sum(map(self.bytes_of, variables), self.zeros()),
        }
        for device in self.devices:
            codelets = {op for step in steps if step.device == device for op in step.codelets}
            tiles = self.tile_slice(device, range(self.chip.tiles))
            self.fixed["code"][tiles] = len({op.name for op in codelets}) * _CODE_BYTES
            fields = sum(len(op.operands) for op in codelets)
            self.fixed["vertex state"][tiles] = fields * _FIELD_BYTES
        self.base: Array = sum(self.fixed.values(), self.zeros())
        self._stack([each for each in allocations if not each.is_variable], len(steps))

    def zeros(self) -> Array:
        return np.zeros(self.tile_count, np.int64)

    def tile_slice(self, device: int, tiles: range, user: str = "") -> TileSlice:
        """The entries of some tiles of a device. `user` is named if the chip lacks those tiles."""
        if tiles.stop > self.chip.tiles:
            raise ModelError(
                f"{user} is mapped up to tile {tiles.stop - 1}, and the chip has "
                f"{self.chip.tiles} tiles; correct or remove its mapping"
            )
        first = self.devices.index(device) * self.chip.tiles
        return slice(first + tiles.start, first + tiles.stop)

    def home(self, allocation: Allocation) -> tuple[TileSlice, Array]:
        """An allocation's tiles, and its borders: the first element on each, and then its size."""
        mapping: tile.TileMapping = allocation.mapping
        tiles = mapping.tiles(allocation.size)
        span = self.tile_slice(mapping.device, tiles, allocation.name)
        return span, np.minimum(np.arange(len(tiles) + 1) * mapping.grain, allocation.size)

    def bytes_of(self, allocation: Allocation) -> Array:
        """The bytes that an allocation takes on each tile."""
        held, (span, borders) = self.zeros(), self.home(allocation)
        held[span] = round_up(np.diff(borders) * allocation.itemsize, _ALIGNMENT)
        return held

    def live(self, step: int) -> Array:
        """The end of the memory that inputs, outputs and scratch use at a step, gaps included."""
        return self._ends[self._uppermost[step]].max(axis=0)

    def _stack(self, allocations: Sequence[Allocation], steps: int) -> None:
        """Places each allocation just above those whose live ranges overlap its own.

        They are taken in the order of the host's frame. That order has been packed well, and a tile
        holds about the same part of everything.
        """
        self._ends = np.zeros((len(allocations) + 1, self.tile_count), np.int64)
        # Sets of tiles have nothing to do with each other, so each has a stack of its own.
        self._uppermost = np.zeros((steps, 2 * len(self.devices)), np.int64)
        compute, everything = self.chip.tile_set(), range(self.chip.tiles)
        sets = [
            self.tile_slice(device, tiles)
            for device in self.devices
            for tiles in (compute, everything[compute.stop :])
        ]
        for number, allocation in enumerate(sorted(allocations, key=lambda s: s.host_offset), 1):
            held, live = self.bytes_of(allocation), allocation.live_range
            uppermost = self._uppermost[live.start : live.stop]
            for column, tiles in enumerate(sets):
                if held[tiles].any():
                    below = self._ends[np.unique(uppermost[:, column]), tiles]
                    self._ends[number, tiles] = below.max(axis=0) + held[tiles]
                    uppermost[:, column] = number
