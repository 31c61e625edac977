"""The cost model counts the operations that the kernels will do."""

import numpy as np
import pytest
from helpers.compiled import lowered
from helpers.programs import noise, program
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, f32
from xdsl.ir import Block, Region

from abele.compiler.planner.estimate import flops_of
from abele.dialects import graph, tile
from abele.dialects.graph.ops.cache import cache_shape
from abele.dialects.scalar import YieldOp
from abele.frontend.mlir.inspection import entry_function
from abele.support.dtypes import FLOAT32

FACTORS = noise(2, 5, 8), noise(2, 8, 7), noise(2, 7, 16)
SCORES = 2 * 5 * 7


def counted(compute, *arrays):
    """The planner's count, which must be that of the codelets."""
    module, _ = program(compute, *arrays)
    flops = flops_of(entry_function(module).body.block)
    assert flops == sum(x.flops for x in lowered(module).walk() if isinstance(x, tile.CodeletOp))
    return flops


def test_attention_counts_as_its_two_products():
    def compute(emit, *factors):
        return emit(graph.AttentionOp(factors, [], None, False, FLOAT32))

    assert counted(compute, *FACTORS) == 2 * SCORES * (8 + 16)


def test_attentions_gradient_counts_five_more():
    def compute(emit, gradient, *factors):
        emit(forward := graph.AttentionOp(factors, [], None, False, FLOAT32, statistics=True))
        body, one = Block(arg_types=[f32]), arith.ConstantOp(FloatAttr(1, f32))
        body.add_ops([one, YieldOp(body.args[0], one, one)])
        return emit(graph.AttentionGradientOp(forward, gradient, Region(body)))

    assert counted(compute, noise(2, 5, 16), *FACTORS) == 2 * SCORES * (4 * 8 + 3 * 16)


@pytest.mark.parametrize(("window", "reach"), [(None, 64), (10, 10)])
def test_attention_on_a_cache_counts_half_of_its_reach(window, reach):
    def compute(emit, places, *factors):
        return emit(graph.CachedAttentionOp(factors, places, places, 16, FLOAT32, window))

    cache = noise(*cache_shape(2, 64, 8, True)), noise(*cache_shape(2, 64, 16, False))
    assert counted(compute, np.arange(3), noise(3, 2, 4, 8), *cache) == 3 * 2 * 4 * reach * (8 + 16)
