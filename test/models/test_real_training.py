"""What trains in real exports, and that a step learns."""

import os
from pathlib import Path

import numpy as np
import pytest

import abele
from abele.dialects.types import size_of
from abele.frontend.compiler.driver import build
from abele.frontend.compiler.sources import open_source
from abele.frontend.pipeline import Training
from abele.passes.training import AddOptimizerPass
from abele.passes.training.trainables import judge_variables, training_warnings
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine

pytestmark = pytest.mark.models


@pytest.fixture
def folder(root):
    return Path(os.environ.get("ABELE_MODELS", root / "build" / "models"))


@pytest.mark.parametrize(
    ("name", "parameters", "twins"),
    [
        ("minilm", 22_565_376, 0),
        ("bert", 109_514_298, 0),
        ("distilgpt2", 81_912_576, 0),
        ("distilgpt2-legacy", 81_912_576 + 50_257 * 768, 1),
        ("resnet50-raw", 25_557_032, 0),
    ],
)
def test_the_weights_that_train_are_the_parameters(name, parameters, twins, folder):
    source = open_source(folder / f"{name}.onnx")
    shapes = {key: x.shape for key, x in np.load(folder / f"{name}.inputs.npz").items()}
    module = source.transformed(source.passes(shapes, (), abele.Options())[:1])
    verdicts = judge_variables(module)
    assert sum(size_of(v.variable.type) for v in verdicts.values() if v.trains) == parameters
    assert len(training_warnings(module, verdicts)) == twins


def test_the_loss_of_a_language_model_falls(folder):
    batch = {key: x[:2] for key, x in np.load(folder / "distilgpt2-dynamic.train.npz").items()}
    shapes = {key: x.shape for key, x in batch.items() if key != "labels"}
    training = Training("cross-entropy", AddOptimizerPass(rate=5e-5))
    source = open_source(folder / "distilgpt2-dynamic.onnx")
    step = Machine().load(build(source, shapes, (), abele.Options(), Cache(), training))
    first, second, third = (step.run(batch)["loss"] for _ in range(3))
    assert first > second > third
