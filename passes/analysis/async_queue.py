"""Which transfers or collectives are in flight at each point of a tile block."""

from collections import deque
from collections.abc import Callable

from xdsl.ir import Operation, SSAValue

from ...dialects import tile
from .aliasing import AliasAnalysis
from .places import Place


class AsyncQueue:
    """A block's starts of one kind that have not yet been waited for, oldest first.

    Its user walks the block, appending to `starts` at each start and calling `pop` at each wait.
    """

    def __init__(
        self, aliases: AliasAnalysis, collide: Callable[[Place, Place], bool] = Place.overlaps
    ):
        self._aliases, self._collide = aliases, collide
        self.starts: deque[tile.AsyncStartOp] = deque()

    def pop(self, count: int) -> list[SSAValue]:
        """Takes up to `count` of the oldest starts off the queue, and returns their memories."""
        oldest = [self.starts.popleft() for _ in range(min(count, len(self.starts)))]
        return [memory for start in oldest for memory in start.memories]

    def blocking(self, op: Operation) -> int:
        """How many of the oldest starts must finish before `op` may run.

        Only memory counts: transfers keep their order, so those of one row on disk cannot cross.
        """
        accesses = list(self._aliases.accesses(op)) if self.starts else []
        for younger, start in enumerate(reversed(self.starts) if accesses else ()):
            for memory in start.memories:
                place, is_filled = self._aliases.place(memory), memory is start.filled
                if any((is_filled or a.writes) and self._collide(place, a.place) for a in accesses):
                    return len(self.starts) - younger
        return 0
