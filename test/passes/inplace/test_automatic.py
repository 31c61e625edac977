"""`graph-inplace` changes no bit, adds no copy, and saves memory."""

import numpy as np
import pytest
from helpers.compiled import compiled, load, lowered
from helpers.random_graphs import random_graph

import abele
from abele import ops
from abele.compiler.pipeline import LOWERING, pipeline
from abele.dialects import tile
from abele.dialects.graph.ops.storage import is_pure
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.lowering.numba import emit
from abele.passes.inplace.ambiguity import CheckAmbiguityPass
from abele.protocol.request import CompileRequest


def optimized(module, **options):
    module = module.clone()
    for step in pipeline(CompileRequest({}, abele.Options(**options)))[: -len(LOWERING)]:
        step.apply(new_context(), module)
    return module


def copies(module):
    return sum(isinstance(op, tile.CopyOp) for op in lowered(module).walk())


def bits(outputs):
    return {name: array.tobytes() for name, array in outputs.items()}


def off_and_on(seed, steps):
    case = random_graph(seed, steps, dtypes=("f32",))
    return case, [optimized(case.module, inplace=on, fuse=bool(seed % 2)) for on in (False, True)]


def test_random_graphs_need_less_memory_and_no_more_copies():
    arenas = np.zeros(2)
    for seed in range(30):
        case, (off, on) = off_and_on(seed, steps=16)
        CheckAmbiguityPass().rewrite(on)
        assert bits(Interpreter(on).run(case.inputs)) == bits(Interpreter(off).run(case.inputs))
        assert copies(on) <= copies(off), seed
        arenas += [emit(lowered(module)).main.frame_bytes for module in (off, on)]
    assert arenas[1] < arenas[0]


def test_random_graphs_compile_to_the_same_bits():
    cases = (off_and_on(seed, steps=8) for seed in range(100))
    changed = ((case, modules) for case, modules in cases if not is_pure(modules[1]))
    for _ in range(5):
        case, (off, on) = next(changed)
        assert bits(load(on).run(case.inputs)) == bits(load(off).run(case.inputs)), case.seed


def test_a_residual_block_needs_one_buffer_less():
    b, weight = abele.Builder(), np.random.default_rng(0).normal(size=(64, 64))
    x = b.input("x", (64, 64))
    h = x @ weight
    b.output("y", ops.softmax((h @ weight.T) @ -weight + h) @ weight)
    off, on = (optimized(b.trace.module(), inplace=on) for on in (False, True))
    assert [compiled(module).scratch_bytes // weight.size for module in (off, on)] == [12, 8]


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_scatter_into_a_dying_or_carried_tensor_needs_no_copy(in_a_loop):
    b = abele.Builder()
    x, rows = b.input("x", (4, 8)), b.input("rows", (2,), "int64")

    def cleared(h):
        h *= 2
        h[rows] = 0
        return h

    with b.in_sequence():
        b.output("y", ops.repeat(cleared, 3, x) if in_a_loop else cleared(x))
    off, on = (optimized(b.trace.module(), inplace=on) for on in (False, True))
    # A loop's value is copied in and out, and its body writes where the next turn reads.
    assert (copies(off), copies(on)) == ((2, 2) if in_a_loop else (1, 0))
    feed = {"x": np.arange(32, dtype="float32").reshape(4, 8), "rows": np.array([3, 0])}
    expected = feed["x"] * (8 if in_a_loop else 2)
    expected[[3, 0]] = 0
    np.testing.assert_array_equal(load(on).run(feed)["y"], expected)
