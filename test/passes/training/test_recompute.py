"""Recomputation keeps the results and lowers the peak."""

from itertools import accumulate

import numpy as np
import pytest
from helpers.training import normal, ops_of, program, transformed
from xdsl.dialects import func

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import bytes_of
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.training.expand_random import ExpandRandomPass
from abele.passes.training.recompute import RecomputePass

X = normal(64, 2)


def residual_network(depth):
    """Each block widens fourfold and drops out, so only the cuts between blocks are narrow."""

    def loss(x, **weights):
        counter = x.emit.constant(1, np.dtype(np.int64))
        for layer in range(depth):
            wide = x.matmul(weights[f"up{layer}"]).apply(graph.TanhOp)
            kept = x.wrap(graph.RandomOp(counter, counter, layer, wide.shape)) >= 0.25
            x = x + wide.where(kept).matmul(weights[f"down{layer}"])
        return (x * x).total()

    weights = {
        f"{name}{layer}": normal(*shape, seed=layer) / 4
        for layer in range(depth)
        for name, shape in (("up", (2, 8)), ("down", (8, 2)))
    }
    return transformed(program(loss, weights, {"x": X}), DifferentiatePass()), list(weights)


def peak_bytes(module):
    ops = list(ops_of(module, func.FuncOp)[0].body.block.ops)
    positions, changes = {op: i for i, op in enumerate(ops)}, [0] * (len(ops) + 1)
    for op in ops:
        for result in op.results:
            last = max((positions[use.operation] for use in result.uses), default=positions[op])
            changes[positions[op]] += bytes_of(result)
            changes[last + 1] -= bytes_of(result)
    return max(accumulate(changes))


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_training_gives_the_same_bits(depth):
    module, names = residual_network(depth)
    results = []
    for passes in ([], [RecomputePass()]):
        interpreter = Interpreter(transformed(module, *passes, AddOptimizerPass()))
        losses = [interpreter.run({"x": X})["loss"] for _ in range(2)]
        results.append([array.tobytes() for array in (*losses, *map(interpreter.variable, names))])
    assert results[0] == results[1]


def test_the_saving_survives_later_passes():
    module, _ = residual_network(16)
    later = ExpandRandomPass(), SimplifyPass(), FuseElementwisePass(), FuseEpiloguesPass()
    plain, recomputed = (transformed(module, *first, *later) for first in ([], [RecomputePass()]))
    assert peak_bytes(recomputed) < 0.45 * peak_bytes(plain)
    extra = len(ops_of(recomputed, graph.MatmulOp)) - len(ops_of(plain, graph.MatmulOp))
    assert 0 < extra < 2 * 16
