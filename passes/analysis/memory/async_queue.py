"""The queue of the transfers or collectives that are in flight at each point of a tile block."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ....dialects import tile
from .aliasing import AliasAnalysis
from .places import Place, Root


class _Busy(NamedTuple):
    """A memory that a start has in use."""

    start: tile.AsyncStartOp
    place: Place
    is_filled: bool


class AsyncQueue:
    """A block's starts of one kind that have not yet been waited for, oldest first.

    Its user walks the block, calling `push` at each start and `pop` at each wait. With `span_of`,
    two buffers also collide if they share bytes of the frame.
    """

    def __init__(
        self, aliases: AliasAnalysis, span_of: Callable[[Root], range] = lambda _: range(0)
    ):
        self._aliases, self._span_of = aliases, cache(span_of)
        self.starts: deque[tile.AsyncStartOp] = deque()
        self._busy: dict[Root, deque[_Busy]] = {}
        self._spans: dict[Root, tuple[int, int]] = {}
        """The start and the stop of each busy buffer that has a place in the frame."""

    def push(self, start: tile.AsyncStartOp) -> None:
        self.starts.append(start)
        for memory in start.memories:
            place = self._aliases.place(memory)
            busy = _Busy(start, place, memory is start.filled)
            self._busy.setdefault(place.root, deque()).append(busy)
            if span := self._span_of(place.root):
                self._spans[place.root] = span.start, span.stop

    def pop(self, count: int) -> list[SSAValue]:
        """Takes up to `count` of the oldest starts off the queue, and returns their memories."""
        oldest = [self.starts.popleft() for _ in range(min(count, len(self.starts)))]
        memories = [memory for start in oldest for memory in start.memories]
        for root in (self._aliases.place(memory).root for memory in memories):
            self._busy[root].popleft()
            if not self._busy[root]:
                self._spans.pop(root, None)
        return memories

    def blocking(self, op: Operation) -> int:
        """How many of the oldest starts must finish before `op` may run.

        Only memory counts: transfers keep their order, so those of one row on disk cannot cross.
        """
        count = 0
        for access in self._aliases.accesses(op) if self.starts else ():
            place = access.place
            colliding = [x for x in self._busy.get(place.root, ()) if x.place.overlaps(place)]
            if span := self._span_of(place.root):
                first, last = span.start, span.stop
                near = [x for x, (low, high) in self._spans.items() if low < last and first < high]
                colliding += (x for root in near if root != place.root for x in self._busy[root])
            for busy in colliding:
                if busy.is_filled or access.writes:
                    count = max(count, self.starts.index(busy.start) + 1)
        return count
