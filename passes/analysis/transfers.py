"""Which transfers are under way at each point of a tile block."""

from collections import deque
from collections.abc import Callable

from xdsl.ir import Operation

from ...dialects import tile
from .aliasing import AliasAnalysis
from .places import Place


class InFlight:
    """The transfers of one block that have started and were not yet waited for, oldest first."""

    def __init__(
        self, aliases: AliasAnalysis, collide: Callable[[Place, Place], bool] = Place.overlaps
    ):
        self._aliases, self._collide = aliases, collide
        self.starts: deque[tile.StartOp] = deque()

    def blocking(self, op: Operation) -> int:
        """How many of the oldest must finish before `op` may run.

        Only memory counts: transfers keep their order, so those of one row cannot cross.
        """
        accesses = list(self._aliases.accesses(op)) if self.starts else []
        for count, start in zip(range(len(self.starts), 0, -1), reversed(self.starts), strict=True):
            memory, is_load = self._aliases.place(start.memory), isinstance(start, tile.StartLoadOp)
            if any((is_load or a.writes) and self._collide(memory, a.place) for a in accesses):
                return count
        return 0
