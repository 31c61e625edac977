"""Pretrained models, as `benchmarks/export_models.py` writes them, against onnxruntime."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from xdsl.utils.arg_spec import parse_pipeline

import abele
from abele.protocol.request import CompileRequest
from abele.runtime.machine import Machine
from abele.session.model import Model

pytestmark = pytest.mark.models


@pytest.mark.parametrize("variant", ["", "-dynamic", "-raw", "-legacy"])
@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "bert"])
def test_results_match_onnxruntime(name, variant, folder):
    model = folder / f"{name}{variant}.onnx"
    feed = dict(np.load(model.with_suffix(".inputs.npz")))
    with abele.InferenceSession(model) as session:
        ours = session.run(None, feed)
    theirs = onnxruntime.InferenceSession(model).run(None, feed)
    for actual, expected in zip(ours, theirs, strict=True):
        tolerance = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "bert"])
def test_inplacing_changes_no_bit_and_takes_no_more_memory(name, folder):
    path = folder / f"{name}.onnx"
    feed = dict(np.load(path.with_suffix(".inputs.npz")))
    shapes = {input: array.shape for input, array in feed.items()}
    off, on = (
        Model(path).executable(CompileRequest(shapes, abele.Options(inplace=on)))
        for on in (False, True)
    )
    assert on.scratch_bytes <= off.scratch_bytes
    assert on.steps == off.steps
    expected, actual = (Machine().load(executable).run(feed) for executable in (off, on))
    assert all(actual[output].tobytes() == array.tobytes() for output, array in expected.items())


@pytest.mark.usefixtures("in_tmp_path")
@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2", "bert"])
def test_every_prefix_round_trips_and_gives_the_same_bits(name, folder, abele_cli, abele_opt):
    model, inputs = folder / f"{name}.onnx", folder / f"{name}.inputs.npz"

    def results_of(path):
        abele_cli("run", path, "--input", inputs, "--output", "y.npz").check()
        return [array.tobytes() for array in np.load("y.npz").values()]

    expected = results_of(model)
    line = abele_cli("plan", model, "--input", inputs, "--print-pipeline").out.strip()
    passes = [str(spec) for spec in parse_pipeline(line)]
    for count in range(1, len(passes) + 1):
        abele_opt(model, "-p", ",".join(passes[:count]), "-o", "ir.mlir").check()
        abele_opt("ir.mlir", "--print-op-generic", "-o", "generic.mlir").check()
        for path, form in (("ir.mlir", []), ("generic.mlir", ["--print-op-generic"])):
            assert abele_opt(path, *form).out == Path(path).read_text()
        assert results_of("ir.mlir") == expected, passes[count - 1]
