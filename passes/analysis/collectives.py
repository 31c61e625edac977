"""Which collectives are under way at each point of a tile block."""

from collections import deque
from collections.abc import Callable

from xdsl.ir import Operation

from ...dialects import tile
from .aliasing import Access, AliasAnalysis, Place


class UnderWay:
    """The collectives of one block that have started and were not yet joined, oldest first."""

    def __init__(
        self, aliases: AliasAnalysis, collide: Callable[[Place, Place], bool] = Place.overlaps
    ):
        self._aliases, self._collide = aliases, collide
        self._held: deque[tuple[tile.StartCollectiveOp, list[Access]]] = deque()

    def __len__(self) -> int:
        return len(self._held)

    def start(self, op: tile.StartCollectiveOp) -> None:
        self._held.append((op, list(self._aliases.accesses(op))))

    def finish(self, count: int) -> list[tile.StartCollectiveOp]:
        return [self._held.popleft()[0] for _ in range(min(count, len(self)))]

    def blocking(self, op: Operation) -> int:
        """How many of the oldest must finish before `op` may run."""
        accesses = list(self._aliases.accesses(op)) if self._held else []
        for skipped, (_, held) in enumerate(reversed(self._held) if accesses else ()):
            pairs = ((a, b) for a in held for b in accesses if a.writes or b.writes)
            if any(self._collide(a.place, b.place) for a, b in pairs):
                return len(self) - skipped
        return 0
