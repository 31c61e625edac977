"""The kernels that training adds, and whole training steps, against the interpreter."""

import numpy as np
import pytest
from helpers.compiled import load, lowered
from helpers.onnx_models import assert_same
from helpers.training import normal, ops_of, program, transformed

from abele.dialects import graph, tile
from abele.dialects.graph import Combiner, Window
from abele.dialects.names import node_location
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import size_of
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.inplace.automatic import InplacePass
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.training.expand_random import ExpandRandomPass
from abele.support.conventions.training import STEP
from abele.support.errors import InputError

FUSE = ExpandRandomPass(), SimplifyPass(), FuseElementwisePass(), FuseEpiloguesPass()


def check(module, inputs, **tolerances):
    assert_same(load(module).run(inputs), Interpreter(module).run(inputs), **tolerances)


def row_losses(ignore):
    def formula(x, labels):
        op = graph.CrossEntropyOp(x.value, labels.value, ignore)
        op.location = node_location("labels")
        return x.wrap(op)

    return formula


@pytest.mark.parametrize(
    ("shape", "dtype", "label_dtype", "ignore"),
    [((3, 40, 301), "f4", "i8", -100), ((5, 3), "f2", "i4", 1), ((2,), "f8", "i8", None)],
)
def test_cross_entropy(shape, dtype, label_dtype, ignore):
    labels = np.random.default_rng(0).integers(0, shape[-1], shape[:-1]).astype(label_dtype)
    labels.reshape(-1)[1::2] = ignore or 0
    inputs = {"x": (normal(*shape) * 30 - 100).astype(dtype), "labels": labels}
    check(program(row_losses(ignore), {}, inputs), inputs)


@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_stops_the_run(label):
    inputs = {"x": np.ones((2, 3), "f4"), "labels": np.array([-100, label])}
    with pytest.raises(InputError, match=f"labels: index {label} is out of range"):
        load(program(row_losses(-100), {}, inputs)).run(inputs)


@pytest.mark.parametrize(
    ("shape", "dtype", "taps", "windows"),
    [
        ((2, 37, 30, 31), "f4", [3, 3], [Window(pad=(1, 1), stride=2)] * 2),
        ((1, 3, 9), "f2", [2], [Window(pad=(4, 1), kernel_dilation=2)]),
    ],
)
def test_unpool_with_ties_and_infinities(shape, dtype, taps, windows):
    def formula(x):
        pooled = x.wrap(pool := graph.PoolOp(Combiner.MAX, x.value, taps, windows))
        updates = x.iota(pooled.size).reshape(*pooled.shape).cast(np.dtype("f4"))
        return x.wrap(graph.UnpoolOp(updates.value, pool))

    x = np.random.default_rng(0).choice([-np.inf, -np.inf, 0, 1], shape).astype(dtype)
    check(program(formula, {}, {"x": x}), {"x": x}, rtol=0, atol=0)


def test_random_numbers_have_the_same_bits():
    inputs = {"n": np.array(-5)}
    module = program(lambda n: n.wrap(graph.RandomOp(n.value, n.value, 2, (3, 700))), {}, inputs)
    assert_same(load(transformed(module, *FUSE)).run(inputs), Interpreter(module).run(inputs), 0, 0)


def tied_language_model(dtype):
    def loss(ids, scale, table, w):
        hidden = (table.gather([ids], 0).matmul(w) * scale).apply(graph.TanhOp)
        return row_losses(None)(hidden.matmul(table, transpose_rhs=True), ids).total()

    weights = {"table": normal(50, 8).astype(dtype), "w": (normal(8, 8) / 3).astype(dtype)}
    inputs = {"ids": np.array([[1, 4, 1], [0, 49, 7]]), "scale": np.ones((), dtype)}
    passes = DifferentiatePass(), AddOptimizerPass(rate=0.01, epsilon=1e-3), *FUSE, InplacePass()
    return transformed(program(loss, weights, inputs), *passes), inputs


def test_a_step_copies_no_weight_no_state_and_no_gradient():
    copies = ops_of(lowered(tied_language_model("f4")[0]), tile.CopyOp)
    assert max(map(size_of, (copy.source for copy in copies)), default=1) == 1


def test_compiled_steps_follow_the_interpreter_and_skip_a_bad_one():
    module, inputs = tied_language_model("f2")
    loaded, interpreter = load(module), Interpreter(module)
    for scale in (1, np.nan, 1):
        batch = inputs | {"scale": np.array(scale, "f2")}
        assert_same(loaded.run(batch), interpreter.run(batch), rtol=1e-2)
    assert loaded.variable(STEP) == 2
    for name in ("table", "optimizer.master.table"):
        np.testing.assert_allclose(loaded.variable(name), interpreter.variable(name), atol=3e-3)
