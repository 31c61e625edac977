"""Pretrained models, as `benchmarks/export_models.py` writes them, against onnxruntime."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import abele
from abele.frontend.model import Model
from abele.runtime.machine import Machine

pytestmark = pytest.mark.models


@pytest.mark.parametrize("variant", ["", "-dynamic", "-raw", "-legacy"])
@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "bert"])
def test_results_match_onnxruntime(name, variant, root):
    folder = Path(os.environ.get("ABELE_MODELS", root / "build" / "models"))
    model = folder / f"{name}{variant}.onnx"
    feed = dict(np.load(model.with_suffix(".inputs.npz")))
    with abele.InferenceSession(model) as session:
        ours = session.run(None, feed)
    theirs = onnxruntime.InferenceSession(model).run(None, feed)
    for actual, expected in zip(ours, theirs, strict=True):
        tolerance = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "bert"])
def test_inplacing_changes_no_bit_and_takes_no_more_memory(name, root):
    path = Path(os.environ.get("ABELE_MODELS", root / "build" / "models")) / f"{name}.onnx"
    feed = dict(np.load(path.with_suffix(".inputs.npz")))
    shapes = {input: array.shape for input, array in feed.items()}
    off, on = (Model(path).executable(shapes, abele.Options(inplace=on)) for on in (False, True))
    assert on.scratch_bytes <= off.scratch_bytes
    assert on.steps == off.steps
    expected, actual = (Machine().load(executable).run(feed) for executable in (off, on))
    assert all(actual[output].tobytes() == array.tobytes() for output, array in expected.items())
