"""The alias analysis against the elements that NumPy's own views pick."""

import random
from itertools import combinations

import numpy as np
from xdsl.dialects import func

import abele
from abele import ops
from abele.dialects.module import entry_of
from abele.dialects.strided import Layout
from abele.passes.analysis import AliasAnalysis
from abele.passes.analysis.memory.places import PlaceIndex

NUMBERS = np.arange(48).reshape(4, 6, 2)


def random_view(pick, shape):
    size, cuts = np.prod(shape), [slice(None), slice(None, None, -2), slice(-2, None), slice(2)]
    rows = pick([n for n in range(1, size + 1) if size % n == 0])
    key = tuple(pick(cuts) for _ in shape)
    return pick([lambda x: x[key], lambda x: x.T.reshape(rows, -1), lambda x: x.T])


def test_overlap_is_exact_through_views_and_calls():
    pick, b = random.Random(0).choice, abele.Builder()
    tensors, arrays = [b.input("x", NUMBERS.shape)], [NUMBERS]
    for _ in range(80):
        source = pick(range(len(arrays)))
        first = random_view(pick, arrays[source].shape)
        second = random_view(pick, first(arrays[source]).shape)

        def both(x, first=first, second=second):
            return second(first(x))

        tensors.append(ops.call(both, tensors[source]) if pick([0, 1]) else both(tensors[source]))
        arrays.append(both(arrays[source]))
    aliases = AliasAnalysis(b.trace.library)
    places = [aliases.place(tensor.value) for tensor in tensors]
    index, apart = PlaceIndex(places), 0
    for m, n in combinations(range(len(places)), 2):
        meet = np.isin(arrays[m], arrays[n]).any()
        assert places[m].overlaps(places[n]) == meet
        assert not meet or n in index.near(m)
        apart += not meet and bool(places[m].via or places[n].via)
    assert apart > 100


def test_a_call_tells_its_aliases_regions_and_access_types():
    def body(loaded, updated, source):
        ops.relu_(updated[1:3])
        return ops.add_(ops.copy_(loaded, source), 1)

    b = abele.Builder()
    ops.call(body, *(b.input(name, (4, 8)).T for name in "abc"))
    module = b.trace.module()
    aliases = AliasAnalysis(module)
    (call,) = (op for op in entry_of(module).walk() if isinstance(op, func.CallOp))
    accesses = list(aliases.accesses_and_uses(call))
    kinds = [
        {
            "write" if access.writes else "read"
            for access in accesses
            if access.place.overlaps(place)
        }
        for place in map(aliases.place, call.arguments)
    ]
    assert kinds == [{"write"}, {"read", "write"}, {"read"}]
    assert aliases.place(call.results[0]) == aliases.place(call.arguments[0])
    written = [
        access.place for access in aliases.summary_of(aliases.body_of(call)) if access.writes
    ]
    assert {place.root.index: place.layout for place in written} == {
        0: Layout((8, 4), (4, 1)),
        1: Layout((2, 4), (4, 1), 4),
    }
