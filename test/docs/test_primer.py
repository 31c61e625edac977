"""The primer on writing IR runs, and its programs compute what it says."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.usefixtures("in_tmp_path")
def test_the_primer_runs_and_trains(root, abele_opt):
    page, names = (root / "docs/guide/writing-ir.md").read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "mlir":
            Path(block.split()[1]).write_text(block)
        elif language == "sh":
            abele_opt(*shlex.split(block)[1:]).check()
        else:
            exec(block, names)

    x, losses = names["x"].astype(np.float64), names["losses"]

    def network(w):
        return np.tanh(np.tanh(np.tanh(x @ w) @ w) @ w) @ [[1, 2], [3, 4]]

    def loss(w):
        return np.mean((network(w) - x) ** 2)

    w, nudges = np.eye(2) / 2, 1e-6 * np.eye(4).reshape(4, 2, 2)
    gradient = np.reshape([(loss(w + d) - loss(w - d)) / 2e-6 for d in nudges], (2, 2))
    np.testing.assert_allclose(names["shifted"], np.maximum(x + np.array([1, -1]), 0))
    np.testing.assert_allclose(names["before"], network(w), rtol=1e-5)
    np.testing.assert_allclose(losses[:2], [loss(w), loss(w - 0.05 * gradient)], rtol=1e-4)
    assert losses[-1] < losses[0]
