"""Sets of elements of one buffer, and whether two of them overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.ir import SSAValue
from xdsl.traits import Resource

from ....dialects import graph, tile
from ....dialects.interfaces import ViewLike
from ....dialects.strided import Layout
from ....dialects.types import shape_of, size_of
from ....support.dtypes import Array

Root = SSAValue | str | Resource
"""The identity of a buffer: the value that owns it, a variable's symbol, or a stream."""

_MAX_LISTED = 1 << 24
"""The size up to which places are compared element by element. Larger ones count as overlapping."""

_MAX_MODULI = 8


@dataclass(frozen=True)
class Place:
    """A set of elements of one buffer, as a chain of views selects them."""

    root: Root
    layout: Layout | None = None
    """The layout of the elements, or None if any element may be meant."""

    moves: tuple[tile.Move, ...] = ()
    """Loop indices that shift the layout, each with its step."""

    via: tuple[Layout, ...] = ()
    """The views that were reshaped in ways that strides cannot express.

    The first lies in the root. Each other, and then `layout`, counts the elements of the one
    before it in row-major order.
    """

    is_broadcast: bool = field(default=False, compare=False)
    """Whether the place is seen through a broadcast that repeats elements."""

    version: SSAValue | None = field(default=None, compare=False)
    """The result of the last in-place op through which the place is seen."""

    @property
    def contents(self) -> Root:
        """The value that the place holds. An in-place op ends one live range and starts another."""
        return self.root if self.version is None else self.version

    @property
    def hull(self) -> Layout | None:
        """A layout in the root that holds all of the elements, and perhaps others."""
        layout = self.via[0] if self.via else self.layout
        return tile.swept(layout, self.moves) if layout and self.moves else layout

    def through(self, view: ViewLike) -> "Place":
        """The place of a view's result, if this is the place of its operand."""
        assert self.layout is not None
        result = view.results[0]
        if (layout := view.view(self.layout)) is None:
            return replace(
                self, layout=Layout.dense(shape_of(result)), via=(*self.via, self.layout)
            )
        if isinstance(view, tile.ViewOp):
            return replace(self, layout=layout, moves=(*self.moves, *view.moves))
        is_broadcast = isinstance(view, graph.BroadcastOp)
        repeats = is_broadcast and size_of(result) not in (0, self.layout.size)
        return replace(self, layout=layout, is_broadcast=self.is_broadcast or repeats)

    def within(self, argument: "Place") -> "Place":
        """This part of a function's parameter as a part of the argument's buffer."""
        if self.layout is None or argument.layout is None:
            return argument
        via, layout = argument.via, argument.layout
        for inner in (*self.via, self.layout):
            is_whole = inner.is_row_major and inner.size == layout.size
            if layout.is_row_major:
                layout = inner.shifted(layout.offset)
            elif is_whole and (reshaped := layout.reshape(inner.shape)):
                layout = reshaped
            else:
                via, layout = (*via, layout), inner
        is_broadcast = self.is_broadcast or argument.is_broadcast
        return replace(argument, layout=layout, via=via, is_broadcast=is_broadcast)

    def overlaps(self, other: "Place") -> bool:
        """Whether two places may share an element. It says yes when unsure."""
        if self.root != other.root:
            return False
        mine, theirs = self.hull, other.hull
        if not (self.layout and other.layout and mine and theirs):
            return True
        if (self.moves, self.via) == (other.moves, other.via) and all(
            layout.is_injective for layout in self.via
        ):
            return self.layout.overlaps(other.layout)
        if 0 in (self.layout.size, other.layout.size) or not mine.overlaps(theirs):
            return False
        if not (self.via or other.via) or self.covers(other) or other.covers(self):
            return True
        is_open = not all(x.is_static for x in (self.layout, other.layout, *self.via, *other.via))
        if is_open or max(self.layout.size, other.layout.size) > _MAX_LISTED:
            return True
        return bool(np.isin(self._positions(), other._positions()).any())

    def covers(self, other: "Place") -> bool:
        """Whether this place provably holds every element of the other."""
        if self == other:
            return True
        layout, theirs = self.layout, other.hull
        if self.root != other.root or self.via or self.moves or not (layout and theirs):
            return False
        is_solid = layout.is_injective and layout.span.size == layout.size
        return is_solid and theirs.lies_within(layout)

    def _positions(self) -> Array:
        assert self.layout is not None
        positions: Array = np.arange(int(self.layout.size))
        for layout in (self.layout, *reversed(self.via)):
            ordinals, positions = positions, np.full_like(positions, int(layout.offset))
            for size, stride in zip(layout.shape[::-1], layout.strides[::-1], strict=True):
                ordinals, index = np.divmod(ordinals, int(size))
                positions += index * int(stride)
        return positions


class PlaceIndex:
    """An index of many places in one buffer, which finds overlaps without testing each pair.

    Rows differ in the range of their positions, and columns in that of the remainders by a stride.
    A place of open size is near all others.
    """

    def __init__(self, places: Sequence[Place]):
        hulls = [hull if (hull := place.hull) and hull.is_static else None for place in places]
        strides = {abs(int(stride)) for hull in hulls if hull for stride in hull.strides}
        moduli = [np.iinfo(np.int64).max, *sorted(strides - {0, 1})[-_MAX_MODULI:]]
        bounds = np.array([[_remainders(hull, modulus) for hull in hulls] for modulus in moduli])
        self._lows, self._highs = bounds[..., 0].copy(), bounds[..., 1].copy()

    def near(self, number: int) -> list[int]:
        """The numbers of the places that may overlap this one, its own among them."""
        low, high = self._lows[:, number, None], self._highs[:, number, None]
        return np.flatnonzero(((self._lows <= high) & (self._highs >= low)).all(axis=0)).tolist()


def _remainders(layout: Layout | None, modulus: int) -> tuple[int, int]:
    """The bounds of the layout's positions modulo `modulus`."""
    if layout is not None and layout.size:
        axes = zip(layout.shape, map(abs, layout.strides), strict=True)
        low = layout.span.start % modulus
        high = low + sum((size - 1) * (step % modulus) for size, step in axes)
        if high < modulus:
            return int(low), int(high)
    return 0, modulus - 1
