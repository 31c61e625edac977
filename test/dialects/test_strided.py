"""Layouts, against arrays that spell out every element's position."""

from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from abele.dialects.strided import Layout

quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@st.composite
def layouts(draw):
    axes = draw(st.lists(st.tuples(st.integers(0, 4), st.integers(-8, 12)), max_size=3))
    return Layout(tuple(n for n, _ in axes), tuple(s for _, s in axes), draw(st.integers(-9, 9)))


def positions(layout):
    return [layout.offset + int(np.dot(i, layout.strides)) for i in np.ndindex(*layout.shape)]


@quick
@given(layouts(), layouts())
def test_overlap_is_exact(a, b):
    assert a.overlaps(b) == bool(set(positions(a)) & set(positions(b)))


@quick
@given(layouts())
def test_span_is_tight_and_injective_is_safe(layout):
    at = positions(layout)
    assert layout.span.positions == (range(min(at), max(at) + 1) if at else range(0))
    assert not layout.is_injective or len(set(at)) == len(at)


@quick
@given(layouts(), st.integers(1, 4))
def test_reshape_succeeds_just_when_strides_can_express_it(layout, rows):
    if (size := prod(layout.shape)) and size % rows == 0:
        wanted = np.reshape(positions(layout), (rows, -1))
        is_strided = all(len(np.unique(np.diff(wanted, axis=axis))) <= 1 for axis in (0, 1))
        reshaped = layout.reshape(wanted.shape)
        assert (reshaped and positions(reshaped)) == (positions(layout) if is_strided else None)
