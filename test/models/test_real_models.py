"""Pretrained models, as `benchmarks/export_models.py` writes them, against onnxruntime."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import abele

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
