"""What is done with a release's files: by that release to record results, and by the tests."""

import json
from pathlib import Path

import numpy as np

import abele

SEED = 7

TRAIN = (
    *("train", "wide.onnx", "--data", "examples.npz", "--loss", "cross-entropy"),
    *("--batch-size", 4, "--lr", 0.05, "--warmup-steps", 5, "--seed", SEED),
    *("--output", "tuned.onnx"),
)
"""The command whose checkpoint is stored."""

GUESSED_TRAIN = ("train", "guessed.onnx", *TRAIN[2:])


def results_of(path, feed):
    """The outputs of two runs of an IR file, or of two steps, so that its state counts too."""
    if path.stem.startswith("training"):
        with abele.TrainingSession(path, seed=SEED) as session:
            runs = [session.step(feed) for _ in range(2)]
    else:
        with abele.InferenceSession(path) as session:
            names = [output.name for output in session.get_outputs()]
            runs = [dict(zip(names, session.run(None, feed), strict=True)) for _ in range(2)]
    return {f"run {n}/{name}": array for n, run in enumerate(runs) for name, array in run.items()}


def continued_losses(session, batch):
    return np.array([session.step(batch)["loss"] for _ in range(3)])


def logged_losses(path):
    return np.array([json.loads(line)["loss"] for line in Path(path).read_text().splitlines()])
