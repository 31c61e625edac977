from itertools import combinations
from operator import add
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from abele.passes.tile import offsets
from abele.passes.tile.offsets import assign_offsets


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 5)), max_size=12))
def test_buffers_that_live_together_lie_apart(buffers):
    sizes, lives = [b[0] for b in buffers], [range(start, start + n) for _, start, n in buffers]
    spans = [
        range(at, at + size) for at, size in zip(assign_offsets(sizes, lives), sizes, strict=True)
    ]
    for a, b in combinations(range(len(buffers)), 2):
        assert not (set(lives[a]) & set(lives[b]) and set(spans[a]) & set(spans[b]))


def test_a_chain_needs_two_buffers():
    assert assign_offsets([64] * 4, [range(n, n + 2) for n in range(4)]) == [0, 64, 0, 64]


def test_the_skyline_packs_a_full_frame_where_a_round_of_first_fit_does_not(monkeypatch):
    rng, sizes, lives = Random(3), [], []
    for now in range(300):
        size, taken = rng.choice([1, 2, 6]) << 20, zip(sizes, lives, strict=True)
        if size + sum(n for n, life in taken if now in life) <= 40 << 20:
            sizes.append(size)
            lives.append(range(now, now + rng.choice([2, 4, 8, 100])))
    monkeypatch.setattr(offsets, "_ROUNDS", 1)
    both = max(map(add, assign_offsets(sizes, lives), sizes))
    monkeypatch.setattr(offsets, "_SKYLINES", 0)
    assert 40 << 20 <= both < max(map(add, assign_offsets(sizes, lives), sizes))
