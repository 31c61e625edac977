"""Two replicas beside one, on models whose examples have unequal numbers of ignored labels."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import jobs

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("in_tmp_path")]

MODELS = Path(os.environ.get("ABELE_MODELS", "build/models")).absolute()
GPT = MODELS / "distilgpt2-dynamic.onnx", "--data", MODELS / "distilgpt2-dynamic.train.npz"


def losses(*flags):
    Path("log").unlink(missing_ok=True)
    flags += ("--loss", "cross-entropy", "--log", "log", "--output", "out.safetensors")
    subprocess.run([*jobs.ABELE, "train", *map(str, flags)], check=True)
    return [json.loads(line)["loss"] for line in Path("log").read_text().splitlines()]


def test_the_digits(root):
    digits = root / "examples/digits"
    flags = digits / "model.onnx", "--data", digits / "train.npz", "--steps", 20, "--lr", 1e-4
    assert losses(*flags, "--replicas", 2) == pytest.approx(losses(*flags), rel=1e-4)


def test_distilgpt2_with_uneven_parts_inside_a_budget():
    flags = *GPT, "--steps", 3, "--lr", 5e-5, "--batch-size", 3
    found = losses(*flags, "--replicas", 2, "--memory", "600MiB")
    assert found == pytest.approx(losses(*flags), rel=1e-4)
