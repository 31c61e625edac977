"""Steps that add up their gradients, against single steps on the joined batches."""

import numpy as np
import pytest
from helpers.compiled import load
from helpers.onnx_models import f32, i64, noise
from helpers.replicated import split, step_module
from helpers.small_models import parse
from helpers.training import normal, program, transformed

from abele import SGD, Options
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.protocol.request import TrainingSpec
from abele.support.conventions.replicas import in_lockstep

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


LABELLED = {"x": noise(9, 4), "labels": i64([0, 1, 2, -100, 1, -100, -100, 2, 0])}
ENTROPY = "loss = SoftmaxCrossEntropyLoss<ignore_index = -100, reduction = {}>(y, labels{})"


def weight_after(formula, window, **fields):
    """The weight after a window of steps, each of which is a list of the replicas' batches."""
    output = "float loss" if formula else "float[N, 3] y"
    graph = f"m (float[N, 4] x, int64[N] labels) => ({output}) {{ y = MatMul(x, w) {formula} }}"
    model = parse(graph, w=noise(4, 3), classes=f32([0.1, 0.2, 3]), zero=i64([0]))
    replicas, options = len(window[0]), Options(accumulation_steps=len(window), **fields)
    loss = "loss" if formula else "cross-entropy"
    training = TrainingSpec(loss, SGD(1.0), train=("w",), replicas=replicas)
    steps = [[step_module(model, part, options, training) for part in parts] for parts in window]

    def replica(peers):
        state = {}
        for modules, parts in zip(steps, window, strict=True):
            module, bound = modules[peers.rank]
            interpreter = Interpreter(module, bound, peers)
            interpreter._state = state
            interpreter.run(parts[peers.rank])
        return interpreter.variable("w")

    return in_lockstep(replicas, replica)[0]


@pytest.mark.parametrize(
    ("formula", "sizes", "fields"),
    [
        ("", [[4], [1], [2], [2]], {}),
        ("", [[4], [5]], {"micro_batches": 2}),
        ("", [[4], [5]], {"micro_batches": 2, "batch_method": "loop"}),
        ("", [[3, 2], [2, 2]], {"phases": 2}),
        (ENTROPY.format('"mean"', ", classes"), [[1], [8]], {}),
        (ENTROPY.format('"sum"', ""), [[4], [5]], {"micro_batches": 2}),
        (ENTROPY.format('"sum"', ""), [[3, 2], [2, 2]], {}),
        ("e = Mul(y, y) loss = ReduceMean<keepdims = 0>(e)", [[8], [1]], {}),
        (
            """s = ReduceSumSquare<keepdims = 0>(y) d = Shape(x) n = Gather(d, zero)
            c = Cast<to = 1>(n) loss = Div(s, c)""",
            [[6], [1], [2]],
            {},
        ),
        (
            """s = ReduceSumSquare<keepdims = 0>(y) n = Size(y) c = Cast<to = 1>(n)
            two = Constant<value_float = 2.0>() d = Mul(two, c) r = Reciprocal(d)
            loss = Mul(s, r)""",
            [[8], [1]],
            {},
        ),
        (
            """s = ReduceSumSquare<keepdims = 0>(y) n = Size(y) c = Cast<to = 1>(n)
            d = Add(c, c) loss = Div(s, d)""",
            [[8], [1]],
            {},
        ),
    ],
)
def test_uneven_steps_make_the_update_of_their_one_batch(formula, sizes, fields):
    parts = iter(split(LABELLED, [size for each in sizes for size in each]))
    window = [[next(parts) for _ in each] for each in sizes]
    wanted = weight_after(formula, [[LABELLED]])
    np.testing.assert_allclose(weight_after(formula, window, **fields), wanted, 1e-4, 1e-5)


@pytest.mark.parametrize(("rows", "divisor"), [("4", 8), ("N", 4)])
def test_a_literal_divisor_makes_a_mean_only_of_a_fixed_batch(rows, divisor):
    graph = f"""m (float[{rows}, 4] x) => (float loss) {{
        y = MatMul(x, w) s = ReduceSum<keepdims = 0>(y) loss = Div(s, four) }}"""
    model, x = parse(graph, w=f32(np.zeros((4, 1))), four=f32(4)), noise(8, 4)
    options, training = Options(accumulation_steps=2), TrainingSpec("loss", SGD(1.0))
    interpreter = Interpreter(*step_module(model, {"x": x[:4]}, options, training))
    for part in np.split(x, 2):
        interpreter.run({"x": part})
    np.testing.assert_allclose(interpreter.variable("w")[:, 0], -x.sum(0) / divisor, 1e-5, 1e-6)
