"""The light models of the `onnx` package, and the published int8 MiniLM."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR

import abele

pytestmark = pytest.mark.models

LIGHT = sorted(Path(DATA_DIR, "light").glob("*.onnx"))


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_a_light_model_gives_its_stored_output(path):
    with abele.InferenceSession(path) as session:
        (input,) = session.get_inputs()
        count = np.prod(input.shape)
        image = (np.arange(count) / count).astype(np.float32).reshape(input.shape)
        (actual,) = session.run(None, {input.name: image})
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=1e-7, strict=True)


def test_the_int8_minilm_is_as_close_as_its_quantisation_allows(folder):
    """One activation that rounds the other way spreads, as it does between onnxruntime's levels."""
    path, feed = folder / "minilm-int8.onnx", dict(np.load(folder / "minilm-int8.inputs.npz"))
    (ours,) = abele.InferenceSession(path).run(None, feed)
    theirs, unquantised = (
        onnxruntime.InferenceSession(model).run(None, feed)[0]
        for model in (path, folder / "minilm.onnx")
    )
    quantisation = np.linalg.norm(theirs - unquantised)
    assert np.linalg.norm(ours - theirs) < quantisation
    assert np.linalg.norm(ours - unquantised) < 1.1 * quantisation
