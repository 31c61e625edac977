"""The repeat of a run that a size from data has stopped, in a program with room for that size."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import TypeVar

from ..protocol.computed import FIRST_BOUND, FIRST_BOUND_UNDER_BUDGET, ComputedRanges, SizeRange
from ..support.errors import BudgetError, InputError, ModelError, SizeOutOfRange, SizesDiffer
from ..support.system.memory import physical_bytes

_MOST_REMEMBERED = 64

_T = TypeVar("_T")


class Repeats:
    """The ladder of one session's sizes from data. A run starts on the rungs of the last one."""

    def __init__(self, is_tight: bool):
        self._first, self._ratio = (FIRST_BOUND_UNDER_BUDGET, 2) if is_tight else (FIRST_BOUND, 4)
        self.latest = ComputedRanges()
        self._left = deque[tuple[ComputedRanges, Mapping[str, tuple[int, int]]]](
            maxlen=_MOST_REMEMBERED
        )
        """The requests whose programs have stopped a run, each with that program's ranges."""

    def run(self, attempt: Callable[[ComputedRanges], _T]) -> _T:
        """Calls `attempt`, which compiles and runs, until all sizes from data are in range."""
        computed, tried = self.latest, set[ComputedRanges]()
        stops: dict[str, SizeOutOfRange] = {}
        while True:
            try:
                result = attempt(computed)
                break
            except SizeOutOfRange as stop:
                tried.add(computed)
                stops[stop.symbol] = stop
                computed = self._past(computed, stop, stops, tried)
                if not stop.is_repeatable:
                    self.latest = computed
                    raise InputError(
                        f"{stop.label}: a size of {stop.value} is outside this program's range, "
                        "and the run cannot be repeated, as it has changed the session's state; "
                        "later runs have room for it"
                    ) from None
            except SizesDiffer as stop:
                tried.add(computed)
                self._leave(computed, stop.ranges)
                if (computed := _pinned(computed, stop)) in tried:
                    raise
            except (BudgetError, MemoryError, ModelError) as error:
                # Room to spare, or room for an earlier call, is not worth a refusal.
                tried.add(computed)
                exact = (SizeRange(x.symbol, 0, x.value) for x in stops.values())
                is_plain = not computed.ranges
                computed = computed._replace(ranges=tuple(sorted(exact)))
                if is_plain or computed in tried:
                    if stops and not isinstance(error, BudgetError):
                        largest = max(stops.values(), key=lambda x: x.value)
                        raise _too_large(largest, error) from None
                    raise
        if tried:
            self.latest = computed
        return result

    def _leave(self, computed: ComputedRanges, ranges: Mapping[str, tuple[int, int]]) -> None:
        if (computed, ranges) not in self._left:
            self._left.append((computed, ranges))

    def _past(
        self,
        computed: ComputedRanges,
        stop: SizeOutOfRange,
        stops: Mapping[str, SizeOutOfRange],
        tried: set[ComputedRanges],
    ) -> ComputedRanges:
        """The ranges for the next attempt: an earlier program's if they would do, or new ones."""
        if stop.value > physical_bytes():
            raise _too_large(stop, "it is more than this machine has bytes") from None
        self._leave(computed, stop.ranges)
        for earlier, ranges in list(self._left):
            ends = ((ranges.get(x.symbol, (1, 0)), x.value) for x in stops.values())
            fits = all(low <= value <= high for (low, high), value in ends)
            if fits and earlier not in tried and earlier.varying == computed.varying:
                return earlier
        old, top, high = computed.of(stop.symbol), self._first, stop.ranges[stop.symbol][1]
        while top < max(stop.value, high, old.high if old else 0):
            top *= self._ratio
        # The rung alone is tried first, so that one program in the disk cache serves all its sizes.
        has_grown = stop.value > high and top > (old.high if old else self._first)
        value = None if has_grown else stop.value
        following = computed.with_range(SizeRange(stop.symbol, 0, top, value))
        if following in tried:
            raise InputError(
                f"{stop.label}: no one program serves all the values that this size takes in a "
                f"run, such as {stop.value}, since a rank or a count of tensors depends on it"
            ) from None
        return following


def _pinned(computed: ComputedRanges, stop: SizesDiffer) -> ComputedRanges:
    """The ranges with each size that was 1 fixed, since only a number broadcasts.

    Failing those, the 1 is an input's size or a formula, and all sizes are fixed.
    """
    ones = {name: size for name, size in stop.sizes.items() if size == 1}
    for name, size in (ones or stop.sizes).items():
        computed = computed.with_range(SizeRange(name, size, size))
    return computed


def _too_large(stop: SizeOutOfRange, cause: object) -> InputError:
    return InputError(
        f"{stop.label}: there is no program for a size of {stop.value} ({cause}); check the inputs "
        "that it comes from"
    )
