"""Fused attention against its three ops, at sizes that leave a remainder in every loop."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.compiled import load
from helpers.programs import noise, program

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.lowering.numba import Target
from abele.passes.fuse.attention.fusion import FuseAttentionPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass


def check(*arrays, safe=False, regrouped=None, repeats=1, tolerance=2e-5, target=None):
    def repeated(emit, x):
        batch, heads, *matrix = x.type.get_shape()
        x = emit.reshape(x, (batch, heads, 1, *matrix))
        x = emit.broadcast(x, (batch, heads, repeats, *matrix))
        return emit.reshape(x, (batch, heads * repeats, *matrix))

    def compute(emit, query, keys, values, *masks):
        if repeats > 1:
            keys, values = repeated(emit, keys), repeated(emit, values)
        scores = emit(graph.MatmulOp(query, keys, transpose_rhs=True))
        for mask in masks:
            scores = emit(graph.AddOp(scores, mask))
        if regrouped:
            scores = emit(graph.ReshapeOp(scores, regrouped))
        last = len(scores.type.get_shape()) - 1
        return emit(graph.MatmulOp(emit(graph.SoftmaxOp(scores, last, safe=safe)), values))

    module, inputs = program(compute, *arrays)
    (wanted,) = Interpreter(module).run(inputs).values()
    for kind in (FuseElementwisePass, FuseEpiloguesPass, FuseAttentionPass):
        kind().rewrite(module)
    assert sum(isinstance(op, graph.AttentionOp) for op in module.walk()) == 1
    results = [engine.run(inputs) for engine in (Interpreter(module), load(module, target=target))]
    for (found,) in (outputs.values() for outputs in results):
        np.testing.assert_allclose(found.astype(float), wanted.astype(float), tolerance, tolerance)


@pytest.mark.parametrize(
    ("queries", "depth", "keys", "width"),
    [(1, 3, 1, 1), (13, 7, 21, 19), (128, 32, 128, 32), (250, 5, 1100, 3), (401, 9, 75, 1023)],
)
def test_sizes(queries, depth, keys, width):
    check(noise(3, queries, depth), noise(3, keys, depth), noise(3, keys, width), noise(keys))


@pytest.mark.parametrize(("depth", "keys", "width"), [(21, 1100, 19), (128, 530, 96)])
def test_a_lone_query_reads_keys_and_values_in_place(depth, keys, width):
    query = noise(3, 1, depth) / 4
    check(query, noise(3, keys, depth), noise(3, keys, width), noise(keys))


def test_the_weights_of_two_keys_at_every_distance():
    distances = np.float32([*np.linspace(0, 100, 4001), 1e30, np.inf]).reshape(-1, 1)
    arrays = distances, np.float32([[0], [-1]]), np.float32([[0], [1]])

    def compute(emit, query, keys, values):
        scores = emit(graph.MatmulOp(query, keys, transpose_rhs=True))
        return emit(graph.MatmulOp(emit(graph.SoftmaxOp(scores, 1)), values))

    module, inputs = program(compute, *arrays)
    FuseAttentionPass().rewrite(module)
    (found,) = load(module).run(inputs).values()
    wanted = 1 / (1 + np.exp(distances[:-2].astype(float)))
    np.testing.assert_allclose(found[:-2], wanted, rtol=2e-6, atol=2e-38)
    # The last query's first score is infinity times 0.
    np.testing.assert_array_equal(found[-2:, 0], [0, np.nan])


def test_heads_share_keys_and_values():
    check(noise(2, 3, 5, 7), noise(2, 1, 9, 7), noise(9, 5), noise(2, 1, 5, 9))


def test_groups_of_heads_repeat_keys_and_values():
    masks = noise(6, 1, 9), noise(2, 1, 5, 9), noise(9)
    check(noise(2, 6, 5, 7), noise(2, 2, 9, 7), noise(2, 2, 9, 5), *masks, repeats=3)


def test_leading_axes_are_regrouped_on_the_way():
    check(noise(6, 5, 7), noise(6, 9, 7), noise(2, 3, 9, 5), regrouped=(2, 3, 5, 9))


@pytest.mark.parametrize(("vector_bytes", "registers"), [(32, 16), (16, 32), (16, 16)])
def test_other_register_files(vector_bytes, registers):
    target = replace(Target.host(), vector_bytes=vector_bytes, registers=registers)
    check(noise(3, 13, 7), noise(3, 21, 7), noise(3, 21, 19), noise(21), target=target)


def test_half_precision():
    arrays = noise(2, 5, 7), noise(2, 9, 7), noise(2, 9, 5)
    check(*(array.astype(np.float16) for array in arrays), tolerance=5e-3)


def test_keys_that_a_mask_hides_are_not_read():
    def compute(emit, query, keys, values, mask):
        scores = emit(graph.AddOp(emit(graph.MatmulOp(query, keys, transpose_rhs=True)), mask))
        return emit(graph.MatmulOp(emit(graph.SoftmaxOp(scores, 2)), values))

    mask, hidden = np.zeros((7, 1100), np.float32), np.r_[:528, 1040:1100]
    mask[:, hidden] = -1e9
    module, inputs = program(compute, noise(3, 7, 5), noise(3, 1100, 5), noise(3, 1100, 3), mask)
    (wanted,) = Interpreter(module).run(inputs).values()
    FuseAttentionPass().rewrite(module)
    inputs["x2"][:, hidden] = np.nan
    np.testing.assert_allclose(load(module).run(inputs)["y0"], wanted, 2e-5, 2e-5)


@pytest.mark.parametrize("safe", [False, True])
def test_masks_that_hide_blocks_and_rows(safe):
    mask = np.zeros((7, 1100), np.float32)
    mask[0] = mask[1, :600] = mask[2, 500:] = -np.inf
    mask[3], mask[4, 1050], mask[5, 3], mask[6, 700] = np.finfo("f").min, 200, np.nan, np.inf
    check(noise(3, 7, 5), noise(3, 1100, 5), noise(3, 1100, 3), mask, safe=safe)
