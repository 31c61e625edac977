from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from abele.passes.tile.allocate import pack


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 5)), max_size=12))
def test_buffers_that_live_together_lie_apart(buffers):
    sizes, lives = [b[0] for b in buffers], [range(start, start + n) for _, start, n in buffers]
    spans = [range(at, at + size) for at, size in zip(pack(sizes, lives), sizes, strict=True)]
    for a, b in combinations(range(len(buffers)), 2):
        assert not (set(lives[a]) & set(lives[b]) and set(spans[a]) & set(spans[b]))


def test_a_chain_needs_two_buffers():
    assert pack([64] * 4, [range(n, n + 2) for n in range(4)]) == [0, 64, 0, 64]
