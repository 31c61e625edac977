"""Strided layouts: the geometry behind views, aliasing and bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..support.dims import Dim, Size, Span, exactly, is_static, surely, surely_unless_empty, upper
from ..support.dtypes import Array, Shape

_OVERLAP_EFFORT = 100_000


@dataclass(frozen=True)
class Layout:
    """A strided layout: element `i` lies `offset + sum(i * strides)` elements into its storage."""

    shape: Shape
    strides: Shape
    offset: Size = 0

    def __post_init__(self) -> None:
        # Nothing steps along an axis of size 1, so equal layouts must not differ there.
        if 1 in self.shape:
            pairs = zip(self.shape, self.strides, strict=True)
            object.__setattr__(self, "strides", tuple(s if n != 1 else 0 for n, s in pairs))

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> "Layout":
        """The contiguous layout with its axes in `order`, outermost first, or else row-major."""
        strides: list[Size] = [0] * len(shape)
        step = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis]
        return Layout(shape, tuple(strides))

    @property
    def size(self) -> Size:
        return prod(self.shape)

    @property
    def unbroadcast_shape(self) -> Shape:
        """The shape with 1 on each axis that repeats its elements."""
        return tuple(n if step else 1 for n, step in zip(self.shape, self.strides, strict=True))

    @cached_property
    def is_static(self) -> bool:
        return is_static((*self.shape, *self.strides, self.offset))

    @cached_property
    def span(self) -> Span:
        """The shortest run that holds every element's position, wherever there are elements."""
        if self.size == 0:
            return Span(0, 0)
        first = last = self.offset
        for size, stride in zip(self.shape, self.strides, strict=True):
            if _runs_backwards(stride):
                first += (size - 1) * stride
            else:
                last += (size - 1) * stride
        return Span.between(first, last + 1)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost. An axis of stride 0 follows the one before it."""
        steps, latest = list[float](), float("inf")
        for stride in self.strides:
            steps.append(latest := upper(abs(stride)) or latest)
        return tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))

    @property
    def inner_axis(self) -> int | None:
        """The axis with the smallest stride other than 0, if there is one."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        return min(reversed(moving), key=lambda axis: upper(abs(self.strides[axis])), default=None)

    @cached_property
    def is_row_major(self) -> bool:
        return self.size == 0 or self.strides == Layout.dense(self.shape).strides

    @property
    def has_dense_rows(self) -> bool:
        """Whether the elements along the last axis lie side by side."""
        return not self.shape or surely(self.shape[-1], 1) or self.strides[-1] == 1

    @property
    def is_injective(self) -> bool:
        """Whether the elements provably lie apart, so that the view is safe to write."""
        reach = 0
        for axis in sorted(range(len(self.shape)), key=lambda a: upper(abs(self.strides[a]))):
            step, count = abs(self.strides[axis]), self.shape[axis]
            # An axis steps only where it has a second element.
            if not surely_unless_empty(reach + 1, step, (count - 1, *self.shape)):
                return self.size == 0
            reach += (count - 1) * step
        return True

    def lies_within(self, other: "Layout") -> bool:
        """Whether every element is proved to lie in the span of another layout, at all sizes."""
        mine, theirs = self.span, other.span
        # A span means nothing at the sizes at which its layout is empty.
        is_not_empty = ((1, size) for size in other.shape)
        claims = (theirs.start, mine.start), (mine.stop, theirs.stop), *is_not_empty
        return all(surely_unless_empty(a, b, self.shape) for a, b in claims)

    def overlaps(self, other: "Layout") -> bool:
        """Whether two views of one storage share an element. It says yes when unsure."""
        mine, theirs = self.span, other.span
        both = self.shape + other.shape
        gaps = (mine.stop, theirs.start), (theirs.stop, mine.start)
        if not (mine and theirs) or any(surely_unless_empty(*gap, both) for gap in gaps):
            return False
        if self == other:
            return True
        if not (self.is_static and other.is_static):
            periods = dict.fromkeys(map(abs, self.strides + other.strides))
            return not any(self._interleaves(other, p) for p in periods if p not in (0, 1))
        origin = np.empty(1, np.uint8)
        try:
            return np.shares_memory(self._phantom(origin), other._phantom(origin), _OVERLAP_EFFORT)  # pyright: ignore[reportArgumentType]
        except np.exceptions.TooHardError:
            return True

    def _interleaves(self, other: "Layout", period: Size) -> bool:
        """Whether the two views' positions provably differ modulo `period`, as columns do."""
        if not surely(0, period):
            return False
        mine, theirs = (
            x.select([a for a, step in enumerate(x.strides) if exactly(step, period) is None]).span
            for x in (self, other)
        )
        both = self.shape + other.shape
        return any(
            surely_unless_empty(mine.stop + turns * period, theirs.start, both)
            and surely_unless_empty(theirs.stop, mine.start + (turns + 1) * period, both)
            for turns in dict.fromkeys((0, -1, (theirs.start - mine.start) // period))
        )

    def _phantom(self, origin: Array) -> Array:
        """An array with this layout's addresses, for NumPy's overlap solver. It is never read."""
        first = as_strided(origin, (2,), (int(self.offset),))[1:]
        return as_strided(first, [*map(int, self.shape)], [*map(int, self.strides)])

    def at_corner(self, end: int) -> "Layout":
        """The layout with every symbol at its lower bound (0), or at its upper bound (1)."""
        if self.is_static:
            return self
        shape, strides, (offset,) = (
            tuple(n.corners[end] if isinstance(n, Dim) else n for n in sizes)
            for sizes in (self.shape, self.strides, [self.offset])
        )
        return Layout(shape, strides, offset)

    def shifted(self, elements: Size) -> "Layout":
        return Layout(self.shape, self.strides, self.offset + elements)

    def select(self, axes: Sequence[int]) -> "Layout":
        """The layout of the given axes in the given order, with all others fixed at index 0."""
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return Layout(shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> "Layout":
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def slice(self, axis: int, start: Size, size: Size, step: int = 1) -> "Layout":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = size, strides[axis] * step
        return Layout(tuple(shape), tuple(strides), offset)

    def reshape(self, shape: Shape) -> "Layout | None":
        """The layout of the same elements under another shape, if strides can express it."""
        if self.size == 0:
            return Layout.dense(shape)
        if self.is_row_major:
            return Layout.dense(shape).shifted(self.offset)
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[Size] = []
        left, step = 1, 0
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, step = runs.pop()
            if (rest := exactly(left, size)) is None:
                return None
            strides.append(step)
            left, step = rest, step * size
        is_used_up = left == 1 and not runs
        return Layout(shape, tuple(reversed(strides)), self.offset) if is_used_up else None


def _runs_backwards(stride: Size) -> bool:
    return stride != 0 and (surely(stride, 0) or stride < 0)


def merge_axes(layouts: Sequence[Layout]) -> list[Layout]:
    """Coalesces the axes that are contiguous in all of these layouts, which have one shape.

    The results have as few axes as will visit the elements in the same order.
    """
    shape: list[Size] = []
    strides: list[Shape] = []
    for axis, size in enumerate(layouts[0].shape):
        if size == 1:
            continue
        steps = tuple(layout.strides[axis] for layout in layouts)
        if shape and strides[-1] == tuple(step * size for step in steps):
            shape[-1], strides[-1] = shape[-1] * size, steps
        else:
            shape.append(size)
            strides.append(steps)
    return [
        Layout(tuple(shape), tuple(steps[n] for steps in strides), layout.offset)
        for n, layout in enumerate(layouts)
    ]
