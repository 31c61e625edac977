"""Evenly spaced positions whose start and number may be open sizes."""

from dataclasses import dataclass

from .algebra import Size
from .substitution import surely_unless_empty


@dataclass(frozen=True)
class Span:
    """`size` positions, `step` apart from `start` on: a `range` whose length is any size."""

    start: Size
    size: Size
    step: int = 1

    def __post_init__(self) -> None:
        # Spans of the same positions are equal.
        if self.size in (0, 1):
            object.__setattr__(self, "step", 1)
        if self.size == 0:
            object.__setattr__(self, "start", 0)

    @staticmethod
    def of(positions: "range | Span") -> "Span":
        if isinstance(positions, Span):
            return positions
        return Span(positions.start, len(positions), positions.step)

    @staticmethod
    def between(start: Size, stop: Size) -> "Span":
        return Span(start, stop - start)

    def __bool__(self) -> bool:
        return self.size != 0

    @property
    def stop(self) -> Size:
        return self.start + self.size * self.step

    @property
    def last(self) -> Size:
        return self.stop - self.step

    @property
    def positions(self) -> range:
        """The same positions as numbers, which they must be."""
        return range(self.start, self.stop, self.step)

    @property
    def reversed(self) -> "Span":
        return Span(self.last, self.size, -self.step)

    def shifted(self, distance: Size) -> "Span":
        return Span(self.start + distance, self.size, self.step)

    def select(self, places: "Span") -> "Span":
        """The positions that stand at these places among this span's."""
        return Span(self.start + places.start * self.step, places.size, self.step * places.step)

    def lies_within(self, start: Size, stop: Size) -> bool:
        """Whether every position is proved to lie in `[start, stop)`, at all sizes."""
        low, high = (self.start, self.last) if self.step > 0 else (self.last, self.start)
        claims = (start, low), (high + 1, stop)
        return all(surely_unless_empty(a, b, [self.size]) for a, b in claims)
