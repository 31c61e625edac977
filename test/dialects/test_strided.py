"""Layouts, against arrays that spell out every element's position."""

import random
from itertools import product
from math import prod

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from abele.dialects.strided import Layout
from abele.dialects.tile.storage import memref_type
from abele.support.dims import evaluate, symbol
from abele.support.dtypes import FLOAT32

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


M, N = symbol("m", 0, 3), symbol("n", 0, 4)


def positions_at(layout, m, n):
    shape, strides, (offset,) = (
        tuple(evaluate(size, {"m": m, "n": n}) for size in sizes)
        for sizes in (layout.shape, layout.strides, [layout.offset])
    )
    return positions(Layout(shape, strides, offset))


def test_what_is_proved_of_open_layouts_holds_at_every_size():
    rng, apart, inside = random.Random(0), 0, 0

    def drawn():
        shape = rng.choices([1, 2, M, N, N // 2], k=2)
        strides = rng.choice([0, 4, 8, N, 2 * N, M + N, -N]), rng.choice([1, 1, 2, -1, M])
        return Layout(tuple(shape), strides, rng.choice([0, 1, 2, 4, M, N, 3 * N]))

    for _ in range(400):
        a, b = drawn(), drawn()
        is_apart, is_inside, is_injective = not a.overlaps(b), a.lies_within(b), a.is_injective
        apart, inside = apart + is_apart, inside + is_inside
        for sizes in product(range(4), range(5)):
            mine, theirs = positions_at(a, *sizes), positions_at(b, *sizes)
            assert not (is_apart and set(mine) & set(theirs))
            assert not is_inside or all(theirs and min(theirs) <= x <= max(theirs) for x in mine)
            assert not is_injective or len(set(mine)) == len(mine)
    assert apart > 20
    assert inside > 2


def test_the_parts_of_open_rows_lie_apart():
    for widths in [(32, 32, 8), (N, 3, M), (M * N, N, N)]:
        whole, starts = Layout.dense((M, sum(widths), N)), [0, widths[0], sum(widths[:2])]
        parts = [whole.slice(1, start, width) for start, width in zip(starts, widths, strict=True)]
        assert all(a.overlaps(b) == (a is b) for a, b in product(parts, parts))
    pairs = Layout.dense((M, 2 * N))
    assert not pairs.slice(1, 0, N, 2).overlaps(pairs.slice(1, 1, N, 2))


def test_views_at_other_offsets_share_a_type_that_stays_in_use():
    for size in range(1, 5000):
        memref_type(Layout((size, 7), (7, 1)), FLOAT32)
        kept = memref_type(Layout((3,), (1,)), FLOAT32)
    assert memref_type(Layout((3,), (1,), offset=12345), FLOAT32) is kept
