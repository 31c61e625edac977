"""The generator's numbers are even and independent, and its expansion gives the same ones."""

import numpy as np
import pytest
from helpers.training import ops_of, program, transformed

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import size_of
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.training.expand_random import ExpandRandomPass

EXPAND = ExpandRandomPass(), SimplifyPass(), FuseElementwisePass()


def generator(shape, stream=0):
    def numbers(seed, step):
        return seed.wrap(graph.RandomOp(seed.value, step.value, stream, shape))

    return program(numbers, {}, {"seed": np.array(0), "step": np.array(0)})


def draw(module, seed=0, step=0):
    return Interpreter(module).run({"seed": np.array(seed), "step": np.array(step)})["loss"]


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 700), (0, 2)])
@pytest.mark.parametrize("seed", [0, -1, 2**63 - 1])
def test_the_expansion_gives_the_same_bits(shape, seed):
    module = generator(shape, stream=3)
    expanded = transformed(module, *EXPAND)
    assert not ops_of(expanded, graph.RandomOp)
    np.testing.assert_array_equal(draw(expanded, seed, 9), draw(module, seed, 9), strict=True)


def test_only_the_numbers_themselves_are_as_large_as_the_result():
    expanded = transformed(generator((600, 700)), *EXPAND)
    sizes = [size_of(result) for op in ops_of(expanded, graph.FusedOp) for result in op.results]
    assert sorted(sizes)[-2:] == [700, 600 * 700]


def test_numbers_are_uniform_and_unrelated():
    module = generator((300, 300))
    x = draw(module)
    counts, _ = np.histogram(x, 10, (0, 1))
    np.testing.assert_allclose(counts, x.size / 10, rtol=0.04)
    others = draw(module, seed=1), draw(module, step=1), draw(generator(x.shape, stream=1))
    for other in (*others, np.roll(x, 1, 0), np.roll(x, 1, 1), x.T):
        assert abs(np.corrcoef(x.ravel(), other.ravel())[0, 1]) < 0.015
