"""A builder's program trains, whatever it writes in place and however it calls."""

import numpy as np
import pytest

import abele
from abele import ops
from abele.passes.inplace.functionalize import functionalize
from abele.passes.training.trainables.choose import judge_variables

X, W = np.random.default_rng(0).normal(0, 0.6, (2, 4, 4))


def loss_in_numpy(w):
    h = X.copy()
    for _ in range(3):
        h = np.tanh(h @ w)
        h[:, ::2] *= 2
    h.T[0] += X[0]
    return (h * h).mean()


def gradient_by_differences(w):
    nudges = np.eye(w.size).reshape(-1, *w.shape) * 1e-6
    slopes = [(loss_in_numpy(w + d) - loss_in_numpy(w - d)) / 2e-6 for d in nudges]
    return np.reshape(slopes, w.shape)


def built():
    b = abele.Builder()
    x, w = b.input("x", X.shape, "float64"), b.variable("w", W)
    layers = b.variable("layers", 0)

    def layer(h):
        h = ops.tanh_(h @ w)
        h[:, ::2] *= 2
        ops.add_(layers, 1)
        return h

    with b.in_sequence():
        h = ops.repeat(layer, 2, ops.call(layer, x))
        h.T[0] += x[0]
        b.output("loss", ops.mse_loss(h))
    return b


@pytest.mark.filterwarnings("error")
def test_a_step_follows_the_gradient_of_the_numpy_program():
    trainer = abele.TrainingSession(built(), "loss", abele.SGD(0.1), fetch=["w.grad"])
    results = trainer.step({"x": X})
    np.testing.assert_allclose(results["loss"], loss_in_numpy(W))
    np.testing.assert_allclose(results["w.grad"], gradient_by_differences(W), atol=1e-7)
    np.testing.assert_allclose(trainer.weight("w"), W - 0.1 * results["w.grad"])
    assert trainer.weight("layers") == 3


def test_evaluation_sees_the_programs_writes_but_keeps_none():
    b = abele.Builder()
    total = ops.add_(b.variable("total", 0.0), b.input("x", ()))
    b.output("loss", total * b.variable("w", 2.0))
    trainer, batch = abele.TrainingSession(b, "loss", abele.SGD(0)), {"x": np.float32(1)}
    losses = [trainer.evaluate(batch), trainer.step(batch)["loss"], trainer.evaluate(batch)]
    assert losses == [2, 2, 4]
    assert trainer.weight("total") == 1


def test_every_variable_of_floats_trains_unless_it_is_written():
    b = abele.Builder()
    scale, total = b.variable("scale", 2.0), b.variable("total", 0.0)
    y = ops.sum(b.input("x", (2000,)) * scale * b.constant(np.arange(2000.0), "float32"))
    b.output("loss", ops.add_(total, y))
    functionalize(module := b.trace.module())
    assert [name for name, verdict in judge_variables(module).items() if verdict.trains] == [
        "scale"
    ]
