"""Exchange and memory, against counts that are made element by element."""

from itertools import combinations, product

import numpy as np
import pytest
from helpers.compiled import parse
from hypothesis import given, settings
from hypothesis import strategies as st

import abele
from abele import ops
from abele.compiler.pipeline import passes_for
from abele.dialects import tile
from abele.dialects.strided import Layout
from abele.frontend.opening import open_source
from abele.passes.tile.ipu.exchange import StepLoad, count_below, splits_of
from abele.passes.tile.ipu.mapping import SetChipPass
from abele.passes.tile.ipu.profile import ChipProfile
from abele.passes.tile.ipu.work import is_elementwise
from abele.protocol.request import CompileRequest

TILES = 12


def mapped(builder, **options):
    source = open_source(builder)
    passes = passes_for(source, CompileRequest({}, abele.Options(target="ipu-mk2", **options)))
    small = SetChipPass(tiles_per_ipu=TILES)
    return source.transformed([small if isinstance(p, SetChipPass) else p for p in passes])


def positions(layout):
    grids = np.indices(layout.shape)
    return layout.offset + np.tensordot(np.array(layout.strides, int), grids, 1)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_elements_below_a_position_are_counted_exactly(rng):
    shape = tuple(rng.randint(1, 6) for _ in range(rng.randint(1, 4)))
    layout = Layout.dense(shape, rng.sample(range(len(shape)), len(shape)))
    for axis, size in enumerate(shape):
        kept = range(size)[:: rng.choice([1, 1, 2, -1, -2])]
        layout = layout.slice(axis, kept.start, len(kept), kept.step)
    starts = [rng.randrange(size) for size in layout.shape]
    extents = [rng.randint(0, n - start) for n, start in zip(layout.shape, starts, strict=True)]
    box = positions(layout)[*(slice(s, s + n) for s, n in zip(starts, extents, strict=True))]
    limits = np.arange(-1, np.prod(shape) + 2)
    counted = count_below(limits, layout, np.c_[starts], np.c_[extents])
    assert counted.tolist() == [int((box < limit).sum()) for limit in limits]


def homes(step, value):
    """The tile of each element of an operand."""
    origin = step.origins[value]
    mapping = origin.allocation.mapping
    return mapping.first + positions(tile.layout_of(value).shifted(origin.offset)) // mapping.grain


def matmul_needs(op, box):
    rows, columns, terms = box
    return [np.ix_(rows, terms), np.ix_(terms, columns), np.ix_(rows, columns)]


def conv_needs(op, box):
    batch, field, groups, columns, terms, taps = box
    (window,), width = op.window.data, op.space[2]
    met = {o * window.stride + k - window.pad[0] for o, k in product(field, taps)}
    met = sorted(met & set(range(op.inputs[0].type.get_shape()[1])))
    inputs = [g * op.depth + c for g, c in product(groups, terms)]
    outputs = [g * width + c for g, c in product(groups, columns)]
    return [np.ix_(batch, met, inputs), np.ix_(taps, terms, outputs), np.ix_(batch, field, outputs)]


def matmul(b):
    return b.input("x", (30, 20)) @ b.input("w", (20, 40))


def conv(b):
    return ops.conv(b.input("x", (2, 8, 21)), b.input("w", (6, 4, 3)), 2, 1, groups=2)


@pytest.mark.parametrize(
    ("build", "needs", "box"),
    [
        (matmul, matmul_needs, (8, 16, 20)),
        (matmul, matmul_needs, (3, 40, 20)),
        (conv, conv_needs, (1, 4, 1, 3, 4, 3)),
        (conv, conv_needs, (2, 3, 2, 1, 4, 3)),
    ],
)
def test_a_tile_receives_what_it_needs_and_is_not_home_to(build, needs, box):
    b = abele.Builder()
    b.output("y", build(b))
    module = mapped(b)
    (op,) = (op for op in module.walk() if isinstance(op, tile.GemmOp))
    tile.SplitAttr(tile.TileSplit(box)).put_on(op)
    profile = ChipProfile(module)
    (step,) = (step for step in profile.trace.steps if op in step.codelets)
    sizes = splits_of(op, "")[0].work.sizes
    cuts = [[range(n)[i : i + e] for i in range(0, n, e)] for n, e in zip(sizes, box, strict=True)]

    received, temporary = np.zeros((2, TILES), int)
    for number, part in enumerate(product(*cuts)):
        for value, index in zip(op.operands, needs(op, part), strict=True):
            away = (at := homes(step, value)[index])[at != number]
            temporary[number] += 4 * away.size
            np.add.at(received, away if value is op.output else np.full_like(away, number), 4)
    load = StepLoad(step, profile.memory)
    assert received.any()
    assert load.received.tolist() == received.tolist()
    assert load.temporary.tolist() == temporary.tolist()


SUM = """
builtin.module attributes {{abele.chip = #tile.chip<target = "ipu-mk1", tiles_per_ipu = 8, workers = 6>}} {{
  func.func @main() {{
    %x = tile.input "x" {{mapping = #tile.mapping<{}>}} : memref<400xf32>
    %y = tile.output "y" {{mapping = #tile.mapping<grain = 100>}} : memref<400xf32>
    tile.copy "copy" %x to %y : memref<400xf32>, memref<400xf32>
    func.return
  }}
}}
"""  # noqa: E501


@pytest.mark.parametrize(
    ("mapping", "moved", "cycles"),
    [
        ("grain = 100", 0, 0),
        ("grain = 100, first = 4", 400, 100),
        ("grain = 400", 300, 300),
        ("grain = 110", 10 + 20 + 30, 30),
        ("grain = 100, device = 1", 400, 100),
    ],
)
def test_exchange_follows_the_mapping(mapping, moved, cycles):
    (step,) = ChipProfile(parse(SUM.format(mapping))).steps
    assert (step.moved_bytes, step.exchange) == (4 * moved, cycles)


def test_no_tile_holds_less_than_what_is_live_on_it():
    b = abele.Builder()
    x, w = b.input("x", (40, 48)), b.variable("w", np.ones((48, 48), np.float32))
    first = ops.call(lambda h: ops.softmax(h @ w), x)
    later = ops.repeat(lambda h: ops.softmax(h @ w) + first, 3, first)
    b.output("y", ops.concat([later[:5], first]))
    profile = ChipProfile(mapped(b))
    memory, scratch = profile.memory, [s for s in profile.trace.allocations if not s.is_variable]
    assert any(
        max(a.live_range.start, c.live_range.start) >= min(a.live_range.stop, c.live_range.stop)
        for a, c in combinations(scratch, 2)
    )
    assert {item.step.times for item in profile.steps} == {1, 3}
    for step in profile.trace.steps:
        assert all(step.number in a.allocation.live_range for a in step.origins.values())
        live = sum(memory.bytes_of(s) for s in scratch if step.number in s.live_range)
        assert (memory.live(step.number) >= live).all()
    assert profile.categories["variables, not always live"].sum() < sum(
        memory.bytes_of(s).sum() for s in scratch
    )


def test_a_step_that_does_not_fit_at_once_works_in_rounds():
    b = abele.Builder()
    b.output("y", b.input("x", (700, 800)) @ b.input("w", (800, 700)))
    module = mapped(b)
    (op,) = (
        op for op in module.walk() if isinstance(op, tile.CodeletOp) and not is_elementwise(op)
    )
    assert tile.SplitAttr.on(op).round
    assert tile.EstimateAttr.on(module).fullest_tile <= 624 << 10
