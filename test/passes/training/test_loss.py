"""The losses against values worked out by hand."""

import numpy as np
import pytest
from helpers.onnx_models import f32, i64, model_of, op
from helpers.training import imported_for, transformed

from abele.dialects.interpreter import Interpreter
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.training.loss import SelectLossPass
from abele.passes.training.trainables.choose import ChooseTrainablesPass
from abele.support.errors import InputError, ModelError

X = f32(np.log([[1, 3], [1, 1], [4, 1]]))


def run(loss, labels, inputs=None):
    nodes = [op("Add", "x b"), op("ReduceSum", "y", "sum"), op("Shape", "y", "shape")]
    model = model_of(nodes, {"x": X, **(inputs or {})}, "y sum shape", b=f32([0, 0]))
    passes = loss, ChooseTrainablesPass(), DifferentiatePass("b")
    module = transformed(imported_for("training", model), *passes)
    return Interpreter(module).run({"x": X, "labels": labels})


def test_cross_entropy_is_the_mean_over_the_labels_that_count():
    outputs = run(SelectLossPass("cross-entropy", evaluation=True), i64([1, -100, 1]))
    assert outputs["loss"] == pytest.approx(-np.log(0.75 * 0.2) / 2)
    assert outputs["b.grad"] == pytest.approx([0.525, -0.525])
    assert outputs["loss.predictions"].tolist() == [1, 0, 0]


def test_with_every_label_ignored_the_loss_and_the_gradient_are_zero():
    outputs = run(SelectLossPass("cross-entropy"), i64([-100] * 3))
    assert {name: x.tolist() for name, x in outputs.items()} == {"loss": 0, "b.grad": [0, 0]}


@pytest.mark.parametrize("label", [2, -1])
def test_a_label_out_of_range_is_an_error(label):
    module = imported_for("training", model_of([op("Neg", "x")], {"x": X}))
    SelectLossPass("cross-entropy").rewrite(module)
    with pytest.raises(InputError, match=f"labels: label {label} is out of range for 2 classes"):
        Interpreter(module).run({"x": X, "labels": i64([0, label, 0])})


@pytest.mark.parametrize(
    ("name", "loss", "gradient"), [("mse", 2.5, [1, -2]), ("l1", 1.5, [0.5, -0.5])]
)
def test_mean_errors(name, loss, gradient):
    outputs = run(SelectLossPass(name), X - f32([1, -2]))
    assert outputs["loss"] == pytest.approx(loss)
    assert outputs["b.grad"] == pytest.approx(gradient)


def test_an_output_of_one_element_can_be_the_loss():
    outputs = run(SelectLossPass("sum", keep="y"), None)
    assert list(outputs) == ["y", "loss", "b.grad"]
    assert (outputs["loss"].shape, outputs["loss"]) == ((), pytest.approx(np.log(12)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nll", "no output 'nll'; the loss can be 'sum', cross-entropy, mse, l1"),
        ("y", r"output 'y' has shape \[3, 2\]"),
        ("shape", "a loss needs floats"),
    ],
)
def test_other_losses_are_refused(name, message):
    with pytest.raises(ModelError, match=message):
        run(SelectLossPass(name), None)


def test_an_input_called_labels_must_fit_the_loss():
    with pytest.raises(ModelError, match="the model has an input of that name"):
        run(SelectLossPass("cross-entropy"), None, {"labels": X})
