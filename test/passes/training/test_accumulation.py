"""Steps that add up their gradients, against single steps on the joined batches."""

import numpy as np
import pytest
from helpers.compiled import load
from helpers.training import normal, program, transformed

from abele.dialects.interpreter import Interpreter
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass

WEIGHTS = {"w": normal(3, 2), "b": normal(2)}
ROUNDS = [normal(6, 3, seed=seed) for seed in range(3)]
SETTINGS = [
    {"optimizer": "sgd", "momentum": 0.9},
    {"optimizer": "adamw", "weight_decay": 0.1},
    {"optimizer": "lamb", "clip_norm": 0.5},
]


def mean_square(x, w, b):
    y = x.matmul(w) + b
    return (y * y).mean([0, 1]).reshape()


def step(pieces, **settings):
    optimizer = AddOptimizerPass(rate=0.1, accumulation_steps=pieces, **settings)
    module = program(mean_square, WEIGHTS, {"x": ROUNDS[0][: 6 // pieces]})
    passes = DifferentiatePass(), optimizer, FuseElementwisePass(), FuseEpiloguesPass()
    return transformed(module, *passes)


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: settings["optimizer"])
@pytest.mark.parametrize("runner", [Interpreter, load])
def test_a_round_is_one_step_on_all_its_rows(settings, runner):
    whole, accumulating = Interpreter(step(1, **settings)), runner(step(3, **settings))
    for rows in ROUNDS:
        for piece in np.split(rows, 3):
            np.testing.assert_allclose(accumulating.variable("w"), whole.variable("w"), 1e-12)
            # A step whose loss is not finite leaves no trace, wherever it falls in the round.
            accumulating.run({"x": piece * np.nan})
            accumulating.run({"x": piece})
        whole.run({"x": rows})
    for name in WEIGHTS:
        np.testing.assert_allclose(accumulating.variable(name), whole.variable(name), 1e-12)
