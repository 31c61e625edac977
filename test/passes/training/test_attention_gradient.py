"""Fused attention's gradient, against that of its spelled-out ops in f64."""

from math import inf, prod

import numpy as np
import pytest
from helpers.compiled import load
from helpers.training import normal, ops_of, program, transformed
from xdsl.rewriter import Rewriter

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import is_tensor, shape_of
from abele.passes.fuse.attention.fusion import FuseAttentionPass, RecognizeAttentionPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.training.expand_random import ExpandRandomPass
from abele.support.errors import UnsupportedError

LOWEST = float(np.finfo(np.float32).min)


def softmax(scores, safe=False):
    return scores.wrap(graph.SoftmaxOp(scores.value, scores.rank - 1, safe=safe))


def is_seen(scores, padding, window=10_000):
    distance = scores.positions(scores.rank - 2) - scores.positions(scores.rank - 1)
    return (distance >= 0) & (distance < window) & padding


def plain(scores, padding):
    return softmax(scores)


def causal(scores, padding):
    """A finite mask, under which a query that is padding gives every key an equal share."""
    return softmax((scores * 0.25).where(is_seen(scores, padding), LOWEST))


def capped_window(scores, padding):
    capped = (scores / 3).apply(graph.TanhOp) * 3
    return softmax(capped + scores.like(0).where(is_seen(scores, padding, 70), -inf), safe=True)


def masked_twice(scores, padding):
    """A query that is padding has a softmax of NaN, which the second mask drops."""
    seen = is_seen(scores, padding)
    return softmax(scores.where(seen, -inf)).where(seen)


def dropout(scores, padding):
    shares, seed = causal(scores, padding), scores.emit.constant(5, np.dtype(np.int64))
    drawn = shares.wrap(graph.RandomOp(seed, seed, 0, shares.shape))
    return (shares * 1.25).where(drawn >= 0.2)


def merged_heads(scores, padding):
    """The heads are part of the batch except where the mask is added, as in BART."""
    batch, heads, *matrix = scores.shape
    clipped = (1 - scores.reshape(batch * heads, *matrix)).maximum(-2).reshape(*scores.shape)
    masked = clipped.where(padding, -inf).reshape(batch * heads, *matrix)
    return softmax(masked).reshape(*scores.shape)


def step(shares_of, dtype, queries, length, depth, width, group=1):
    """A module whose loss weighs attention's results, with two sequences and two shared heads."""

    def repeated(x):
        batch, heads, *matrix = x.shape
        repeats = x.unsqueeze(2).broadcast((batch, heads, group, *matrix))
        return repeats.reshape(batch, heads * group, *matrix) if group > 1 else x

    def loss(q, k, v, g, padding):
        k, v = -k, -v  # Weights themselves would stay a matmul's.
        scores = q.matmul(repeated(k), transpose_rhs=True)
        return (shares_of(scores, padding).matmul(repeated(v)) * g).total()

    def drawn(*shape, seed):
        return normal(2, *shape, seed=seed).astype(np.float32).astype(dtype)

    q, k = drawn(2 * group, queries, depth, seed=1), drawn(2, length, depth, seed=2)
    weights = {"q": q / 2, "k": k, "v": drawn(2, length, width, seed=3)}
    ends = np.array([[0, length - length // 3], [length // 5, length]])
    padding = (ends[:, :1] <= np.arange(length)) & (np.arange(length) < ends[:, 1:])
    inputs = {"g": drawn(2 * group, queries, width, seed=4), "padding": padding[:, None, None]}
    return program(loss, weights, inputs), inputs


def differentiated(module, *passes):
    module = transformed(module, *passes, DifferentiatePass("q k v"), ExpandRandomPass())
    for op in ops_of(module, graph.GradientOp):
        Rewriter.erase_op(op)
    return module


def check(shares_of, *sizes):
    exact, inputs = step(shares_of, np.float64, *sizes)
    wanted = Interpreter(differentiated(exact)).run(inputs)
    module, inputs = step(shares_of, np.float32, *sizes)
    module = differentiated(module, RecognizeAttentionPass())
    assert len(ops_of(module, graph.AttentionGradientOp)) == 1
    tensors = (x for op in module.walk() for x in op.results if is_tensor(x))
    assert sizes[:2] not in {shape_of(x)[-2:] for x in tensors}
    for engine in Interpreter(module), load(transformed(module, FuseElementwisePass())):
        for name, found in engine.run(inputs).items():
            error = 1e-5 * abs(wanted[name]).max() if found.ndim else 1e-5 * prod(sizes)
            np.testing.assert_allclose(found, wanted[name], 0, error, err_msg=name)


@pytest.mark.parametrize(
    "shares_of", [plain, causal, capped_window, masked_twice, dropout, merged_heads]
)
def test_bodies(shares_of):
    check(shares_of, 100, 270, 7, 19)


@pytest.mark.parametrize("sizes", [(53, 37, 1023, 5), (50, 70, 3, 1021)])
def test_sizes(sizes):
    check(causal, *sizes)


def test_grouped_heads_sum_the_gradients_of_their_keys_and_values():
    check(dropout, 21, 23, 7, 19, 3)


@pytest.mark.parametrize(
    "scoring", [lambda scores, bias: scores + bias * 2, lambda scores, bias: scores.exp()]
)
def test_attention_stays_spelled_out_where_the_op_would_lack_a_gradient(scoring):
    def loss(x, bias):
        return softmax(scoring(x.matmul(-x), bias)).matmul(-x).total()

    weights = {name: normal(4, 4).astype(np.float32) for name in ("x", "bias")}
    module = transformed(program(loss, weights), RecognizeAttentionPass())
    assert not ops_of(module, graph.AttentionOp)


def test_two_layers_around_a_softmax_stay_matmuls():
    weights = {name: normal(4, 4).astype(np.float32) for name in ("x", "w")}
    module = program(lambda x, w: softmax(x.matmul(w)).matmul(w).total(), weights)
    assert not ops_of(transformed(module, RecognizeAttentionPass()), graph.AttentionOp)


def test_a_bias_that_trains_is_refused_once_it_is_an_extra():
    def loss(x, bias):
        return softmax(x.matmul(x) + bias).matmul(x).total()

    weights = {name: normal(4, 4).astype(np.float32) for name in ("x", "bias")}
    with pytest.raises(UnsupportedError, match="the extra operands of"):
        transformed(program(loss, weights), FuseAttentionPass(), DifferentiatePass())
