"""Pretrained models with open sizes are one program, with no dimension fixed."""

import numpy as np
import onnxruntime
import pytest

import abele

pytestmark = pytest.mark.models

LENGTHS = [(5,), (1,), (67,), (128,)]
SIDES = [(129, 256), (224, 224), (200, 97)]


@pytest.mark.parametrize("name", ["minilm", "bert-open", "distilgpt2-open", "resnet50-open"])
def test_one_program_takes_many_sizes(name, folder):
    model = folder / f"{name}.onnx"
    sample, oracle = np.load(model.with_suffix(".inputs.npz")), onnxruntime.InferenceSession(model)
    with abele.InferenceSession(model) as session:
        for sizes in SIDES if name == "resnet50-open" else LENGTHS:
            feed = {input.name: sample[input.name][:1] for input in session.get_inputs()}
            for axis, size in enumerate(sizes, -len(sizes)):
                feed = {key: x.take(range(size), axis, mode="wrap") for key, x in feed.items()}
            for ours, theirs in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
                tolerance = 1e-3 * np.abs(theirs).max()
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
        assert (session.compilations, session.fixed_sizes) == (1, {})
