"""Strided layouts: the geometry behind views, aliasing and bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..support.dtypes import Array, Shape

_OVERLAP_EFFORT = 100_000


@dataclass(frozen=True)
class Layout:
    """A strided layout: element `i` lies `offset + sum(i * strides)` elements into its storage."""

    shape: Shape
    strides: Shape
    offset: int = 0

    def __post_init__(self) -> None:
        # Nothing steps along an axis of size 1, so equal layouts must not differ there.
        if 1 in self.shape:
            pairs = zip(self.shape, self.strides, strict=True)
            object.__setattr__(self, "strides", tuple(s if n != 1 else 0 for n, s in pairs))

    @staticmethod
    def dense(shape: Shape, order: Sequence[int] | None = None) -> "Layout":
        """The contiguous layout with its axes in `order`, outermost first, or else row-major."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step *= shape[axis]
        return Layout(shape, tuple(strides))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def span(self) -> range:
        """The smallest range that holds every element's position."""
        if self.size == 0:
            return range(0)
        reaches = [(n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)]
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return range(self.offset + below, self.offset + above + 1)

    @property
    def order(self) -> Shape:
        """The axes from outermost to innermost. An axis of stride 0 follows the one before it."""
        steps, latest = list[float](), float("inf")
        for stride in self.strides:
            steps.append(latest := abs(stride) or latest)
        return tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))

    @property
    def inner_axis(self) -> int | None:
        """The axis with the smallest stride other than 0, if there is one."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride]
        return min(reversed(moving), key=lambda axis: abs(self.strides[axis]), default=None)

    @property
    def is_row_major(self) -> bool:
        return self.size == 0 or self.strides == Layout.dense(self.shape).strides

    @property
    def is_injective(self) -> bool:
        """Whether the elements provably lie apart, so that the view is safe to write."""
        reach = 0
        for step, count in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if count > 1 and step <= reach:
                return self.size == 0
            reach += (count - 1) * step
        return True

    def overlaps(self, other: "Layout") -> bool:
        """Whether two views of one storage share an element. It says yes when unsure."""
        mine, theirs = self.span, other.span
        if max(mine.start, theirs.start) >= min(mine.stop, theirs.stop):
            return False
        if self == other:
            return True
        origin = np.empty(1, np.uint8)
        try:
            return np.shares_memory(self._phantom(origin), other._phantom(origin), _OVERLAP_EFFORT)  # pyright: ignore[reportArgumentType]
        except np.exceptions.TooHardError:
            return True

    def _phantom(self, origin: Array) -> Array:
        """An array with this layout's addresses, for NumPy's overlap solver. It is never read."""
        first = as_strided(origin, (2,), (self.offset,))[1:]
        return as_strided(first, self.shape, self.strides)

    def shifted(self, elements: int) -> "Layout":
        return Layout(self.shape, self.strides, self.offset + elements)

    def select(self, axes: Sequence[int]) -> "Layout":
        """The layout of the given axes in the given order, with all others fixed at index 0."""
        shape, strides = tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes)
        return Layout(shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> "Layout":
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def slice(self, axis: int, start: int, size: int, step: int = 1) -> "Layout":
        shape, strides = list(self.shape), list(self.strides)
        offset = self.offset + start * strides[axis]
        shape[axis], strides[axis] = size, strides[axis] * step
        return Layout(tuple(shape), tuple(strides), offset)

    def reshape(self, shape: Shape) -> "Layout | None":
        """The layout of the same elements under another shape, if strides can express it."""
        if self.size == 0:
            return Layout.dense(shape)
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides: list[int] = []
        left, step = 1, 0
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step)
            left, step = left // size, step * size
        return Layout(shape, tuple(reversed(strides)), self.offset)


def merge_axes(layouts: Sequence[Layout]) -> list[Layout]:
    """Coalesces the axes that are contiguous in all of these layouts, which have one shape.

    The results have as few axes as will visit the elements in the same order.
    """
    shape: list[int] = []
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
