"""What trains in real exports, and that it trains as in PyTorch."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import abele
from abele.compiler.pipeline import passes_for
from abele.compiler.training_info import verdicts_for
from abele.dialects.types import size_of
from abele.frontend.opening import open_source
from abele.passes.training.trainables.choose import judge_variables
from abele.passes.training.trainables.lookalikes import training_warnings
from abele.protocol.request import CompileRequest

pytestmark = pytest.mark.models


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
    module = source.transformed(passes_for(source, CompileRequest(shapes, abele.Options()))[:1])
    verdicts = judge_variables(module)
    assert sum(size_of(v.variable.type) for v in verdicts.values() if v.trains) == parameters
    assert len(training_warnings(module, verdicts)) == twins


def from_pytorch(name, loss, data, steps, tmp_path):
    """The losses and the first gradients. $ABELE_TORCH_PYTHON may name another environment."""
    np.savez(tmp_path / "data.npz", **data)
    python = os.environ.get("ABELE_TORCH_PYTHON", sys.executable)
    script = Path(__file__).with_name("torch_reference.py")
    subprocess.run([python, script, name.partition("-")[0], loss, str(steps), tmp_path], check=True)
    return np.load(tmp_path / "reference.npz")


def kinks_in(path):
    """The tensors that decide the branches of the ReLUs and max pools, in their order.

    Where rounding tips one of these, all gradients before it move by a thousand roundings. So the
    reference takes our branches, and only arithmetic is left to differ.
    """
    nodes = onnx.load(path, load_external_data=False).graph.node
    kinks = (node for node in nodes if node.op_type in ("Relu", "MaxPool"))
    return [node.output[0] if node.op_type == "Relu" else node.input[0] for node in kinks]


def check_export(trainer, inputs, tmp_path):
    trainer.export(path := tmp_path / "tuned.onnx")
    (wanted,) = onnxruntime.InferenceSession(path).run(None, inputs)
    with abele.InferenceSession(path) as session:
        (got,) = session.run(None, inputs)
    np.testing.assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max())
    return wanted


def cross_entropy(logits, labels):
    rows = logits[labels != -100].astype(np.float64)
    rows -= rows.max(-1, keepdims=True)
    picked = rows[range(len(rows)), labels[labels != -100]]
    return np.mean(np.log(np.exp(rows).sum(-1)) - picked)


@pytest.mark.parametrize(
    ("name", "loss", "shape"),
    [
        ("minilm", "mse", (1, 128, 384)),
        ("bert", "cross-entropy", (1, 128)),
        ("resnet50-raw", "cross-entropy", (1,)),
    ],
)
def test_every_gradient_is_about_as_exact_as_pytorchs(name, loss, shape, folder, tmp_path):
    inputs, random = dict(np.load(folder / f"{name}.inputs.npz")), np.random.default_rng(0)
    labels = random.random(shape, np.float32) if loss == "mse" else random.integers(0, 1000, shape)
    batch = {**inputs, "labels": labels}
    source = open_source(path := folder / f"{name}.onnx")
    names = [name for name, verdict in verdicts_for(source, (), ())[0].items() if verdict.trains]
    kinks = kinks_in(path)
    fetch = [*dict.fromkeys(kinks), *(f"{name}.grad" for name in names)]
    with abele.TrainingSession(path, loss, abele.SGD(1e-4), fetch=fetch) as trainer:
        result = trainer.step(batch)
        np.savez(tmp_path / "kinks.npz", *(result[kink] for kink in kinks))
        reference = from_pytorch(name, loss, batch, 0, tmp_path)
        assert result["loss"] == pytest.approx(reference["losses"][0], rel=1e-4)
        ratios = {}
        for name in names:
            weight, got = source.weights[name].read(), result.pop(f"{name}.grad")
            if (key := hashlib.sha256(weight.tobytes()).hexdigest()) not in reference:
                key, got = hashlib.sha256(weight.T.tobytes()).hexdigest(), got.T
            error = np.linalg.norm(got - reference[key].reshape(got.shape))
            ratios[name] = error / reference[f"{key}.error"]
        # The order of a long sum's terms moves its error severalfold: most of all, about 14
        # times, for the sums over bert's 30,522 logits.
        assert {name: ratio for name, ratio in ratios.items() if not ratio <= 32} == {}
        assert np.median([*ratios.values()]) <= 5

        y = check_export(trainer, inputs, tmp_path)
        after = np.mean((y - labels) ** 2) if loss == "mse" else cross_entropy(y, labels)
        assert trainer.evaluate(batch) == pytest.approx(after, rel=1e-4)
        assert after < result["loss"]


def test_a_language_model_has_pytorchs_losses(folder, tmp_path):
    name, steps, size = "distilgpt2-dynamic", 5, 8
    data = {key: x[: steps * size] for key, x in np.load(folder / f"{name}.train.npz").items()}
    wanted = from_pytorch(name, "cross-entropy", data, steps, tmp_path)["losses"]
    optimizer = abele.AdamW(5e-5)
    with abele.TrainingSession(folder / f"{name}.onnx", "cross-entropy", optimizer) as trainer:
        batches = [{key: x[n * size :][:size] for key, x in data.items()} for n in range(steps)]
        np.testing.assert_allclose([trainer.step(batch)["loss"] for batch in batches], wanted, 1e-3)
        batch = {key: x[:1] for key, x in data.items()}
        evaluated, labels = trainer.evaluate(batch), batch.pop("labels")
        logits = check_export(trainer, batch, tmp_path)
        assert evaluated == pytest.approx(cross_entropy(logits, labels), rel=1e-4)
