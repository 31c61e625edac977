"""Which tokens a decoder's cache holds where."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ...support.sizes import round_up
from ..text.chat import shared_length

ALIGNMENT = 16
"""A sequence starts at a multiple of this many places."""


@dataclass(eq=False)
class CacheRange:
    """A range of places for one sequence. It keeps its tokens after that has ended."""

    start: int
    stop: int
    tokens: list[int] = field(default_factory=list[int])
    """The tokens whose keys and values are in the first places."""
    is_busy: bool = True
    """Whether its sequence is unfinished."""
    is_lost: bool = False
    """Whether its places have gone to another sequence."""

    def overlaps(self, start: int, stop: int) -> bool:
        return self.start < stop and start < self.stop


class CacheRanges:
    """The allocator of a cache's places: first fit, unless a range has a prefix to offer."""

    def __init__(self, capacity: int):
        self.capacity = capacity
        self._ranges: list[CacheRange] = []

    def claim(
        self, tokens: Sequence[int], size: int, pinned: Collection[CacheRange], spares_busy: bool
    ) -> CacheRange | None:
        """A range of `size` places for a sequence that starts with `tokens`, if there is room.

        It takes the place of any ranges but the `pinned`, and inherits the longest prefix that it
        can, short of the last token. With `spares_busy` it avoids busy ranges where it can.
        """
        size = round_up(size, ALIGNMENT)
        shared = {0: 0, **{held.stop: 0 for held in self._ranges}}
        shared |= {
            x.start: shared_length(x.tokens, tokens) for x in self._ranges if x not in pinned
        }
        spared = [held for held in self._ranges if held.is_busy and spares_busy]

        def is_clear(start: int, of: Collection[CacheRange]) -> bool:
            return not any(held.overlaps(start, start + size) for held in of)

        starts = [x for x in shared if x + size <= self.capacity and is_clear(x, pinned)]
        if not starts:
            return None
        start = max(starts, key=lambda x: (is_clear(x, spared), shared[x], -x))
        for held in self._ranges:
            held.is_lost = held.overlaps(start, start + size)
        claimed = CacheRange(
            start, start + size, list(tokens[: min(shared[start], len(tokens) - 1)])
        )
        self._ranges = [*(held for held in self._ranges if not held.is_lost), claimed]
        return claimed

    def clear(self) -> None:
        for held in self._ranges:
            held.is_lost = True
        self._ranges = []
