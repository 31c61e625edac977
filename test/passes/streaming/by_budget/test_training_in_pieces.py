"""Steps that are split, streamed and spilled train as whole ones do."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import planned
from helpers.planned import VOCABULARY, convolutional, images, language_model, shapes_of, tokens
from helpers.small_models import save

import abele
from abele import InputError, Options
from abele.compiler.driver import lowered
from abele.compiler.pipeline import LOWERING, passes_for
from abele.dialects import graph
from abele.dialects.exchange import transfers
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import size_of
from abele.frontend.opening import open_source
from abele.passes.verify import check_module
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.plan import Plan

TIGHT = Plan(recompute="cheap", piece=4096, scratch=100_000, window=40_000)
SGD = abele.SGD(0.1, momentum=0.5)
# With a large epsilon, rounding in a gradient near zero is not blown up to a whole step.
ADAMW = abele.AdamW(0.01, eps=0.01, weight_decay=0.1)


def module_of(path, feed, training, plan, **options):
    source = open_source(path)
    passes = passes_for(source, CompileRequest(shapes_of(feed), Options(**options), training), plan)
    check_module(module := source.transformed(passes[: -len(LOWERING)]))
    return module


def trained(module, feed):
    interpreter = Interpreter(module)
    losses = [interpreter.run(feed)["loss"] for _ in range(2)]
    names = [op.sym_name.data for op in module.ops if getattr(op, "trainable", None)]
    return {"losses": np.array(losses)} | {name: interpreter.variable(name) for name in names}


def largest_tensor(module):
    ops = (op for op in module.walk() if isinstance(op, graph.MatmulOp | transfers.LoadOp))
    return max(size_of(op.result) for op in ops)


@pytest.mark.parametrize(
    ("model", "optimizer", "plan", "options"),
    [
        ({}, ADAMW, TIGHT, {}),
        ({"tied": False}, SGD, replace(TIGHT, recompute="segments", scratch=0), {}),
        ({}, abele.Lamb(0.01, eps=0.01, weight_decay=0.1), TIGHT, {}),
        ({}, replace(SGD, clip_norm=0.1), replace(TIGHT, resident=300_000), {}),
        ({}, SGD, TIGHT, {"accumulation_steps": 2}),
        ({}, SGD, replace(TIGHT, micro_batches=2), {}),
        ({}, SGD, replace(TIGHT, micro_batches=3, loops=True), {}),
        ({}, SGD, TIGHT, {"phases": 2, "fuse": False}),
        ({"dtype": np.float16}, SGD, TIGHT, {}),
    ],
)
def test_a_language_model(tmp_path, model, optimizer, plan, options):
    path, feed = save(language_model(1, **model), tmp_path / "m.onnx"), tokens()
    training = TrainingSpec("cross-entropy", optimizer)
    expected = trained(module_of(path, feed, training, None, **options), feed)
    module = module_of(path, feed, training, plan, **options)
    tolerance = 2e-3 if "dtype" in model else 1e-5
    for name, actual in trained(module, feed).items():
        np.testing.assert_allclose(actual, expected[name], tolerance, tolerance, err_msg=name)
    assert planned.traffic(lowered(module))[1] > 0
    if not plan.loops:
        assert largest_tensor(module) <= 24 * 4 * planned.WIDTH


@pytest.mark.parametrize("piece", [600, 3000])
def test_a_convolutional_net(tmp_path, piece):
    path, feed = save(convolutional(), tmp_path / "m.onnx"), images()
    training = TrainingSpec("cross-entropy", SGD)
    expected = trained(module_of(path, feed, training, None), feed)
    module = module_of(path, feed, training, replace(TIGHT, piece=piece))
    for name, actual in trained(module, feed).items():
        np.testing.assert_allclose(actual, expected[name], 1e-4, 1e-5, err_msg=name)
    assert any(isinstance(op, transfers.BufferOp) for op in module.ops)


@pytest.fixture(scope="module")
def evaluations(tmp_path_factory):
    path = save(language_model(1), tmp_path_factory.mktemp("model") / "m.onnx")
    training = TrainingSpec("cross-entropy", None)
    return [module_of(path, tokens(), training, plan) for plan in (None, TIGHT)]


def test_predictions_come_from_pieces_of_the_logits(evaluations):
    expected, actual = (Interpreter(module).run(tokens()) for module in evaluations)
    assert actual["loss.predictions"].tolist() == expected["loss.predictions"].tolist()
    np.testing.assert_allclose(actual["loss"], expected["loss"], 1e-6)
    assert not any(
        isinstance(op, graph.ConcatOp) and size_of(op.result) > 4096 for op in evaluations[1].walk()
    )


@pytest.mark.parametrize(
    ("name", "index"), [("labels", VOCABULARY), ("labels", -1), ("ids", -VOCABULARY - 1)]
)
def test_an_index_that_no_piece_holds_is_reported(evaluations, name, index):
    feed = tokens()
    feed[name][1, 1] = index
    with pytest.raises(InputError, match=f"{index} is out of"):
        Interpreter(evaluations[1]).run(feed)
