"""The ranges that a request gives to sizes from data."""

from typing import NamedTuple

FIRST_BOUND = 512
"""The upper bound of a size from data that has none by nature, until a run outgrows it."""

FIRST_BOUND_UNDER_BUDGET = 32


class SizeRange(NamedTuple):
    """The range of a size from data. Where a program needs less, it keeps the part with `value`."""

    symbol: str
    low: int
    high: int
    value: int | None = None


class ComputedRanges(NamedTuple):
    """The ranges of the sizes from data that runs have found to need their own."""

    ranges: tuple[SizeRange, ...] = ()
    varying: tuple[str, ...] = ()
    """The inputs whose elements count as data, and so get no program for each value."""

    def of(self, symbol: str) -> SizeRange | None:
        return next((each for each in self.ranges if each.symbol == symbol), None)

    def with_range(self, new: SizeRange) -> "ComputedRanges":
        others = (each for each in self.ranges if each.symbol != new.symbol)
        return self._replace(ranges=tuple(sorted([*others, new], key=lambda each: each.symbol)))
