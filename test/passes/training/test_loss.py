"""The losses against values worked out by hand."""

import numpy as np
import pytest
from helpers.compiled import load
from helpers.onnx_models import f32, i64, model_of, noise, op
from helpers.training import imported_for, ops_of, transformed

import abele
from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.streaming.by_budget.splitting.split import SplitTensorsPass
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


def loss_and_gradient(logits, labels):
    """Cross-entropy along the last axis, in f64."""
    counted, gradient = labels != -100, np.zeros(logits.shape)
    rows = logits[counted].astype(float)
    rows -= rows.max(-1, keepdims=True)
    rows -= np.log(np.exp(rows).sum(-1, keepdims=True))
    is_label = np.arange(logits.shape[-1]) == labels[counted][:, None]
    gradient[counted] = (np.exp(rows) - is_label) / len(rows)
    return -rows[is_label].mean(), gradient


def step_of(nodes, inputs, loss, *passes, **constants):
    """A program that gives the loss and its gradient for `t`, which is `x` plus zeros."""
    zeros = np.zeros_like(inputs["x"])
    outputs = "y" if loss.loss == "cross-entropy" else loss.loss
    model = model_of([op("Add", "x b", "t"), *nodes], inputs, outputs, b=zeros, **constants)
    first = loss, ChooseTrainablesPass("b"), DifferentiatePass("b")
    return transformed(imported_for("training", model), *first, *passes)


def check(outputs, logits, labels, axis=-1):
    loss, gradient = loss_and_gradient(np.moveaxis(logits, axis, -1), labels)
    assert outputs["loss"] == pytest.approx(loss, rel=1e-5)
    np.testing.assert_allclose(np.moveaxis(outputs["b.grad"], axis, -1), gradient, 1e-4, 1e-7)


@pytest.mark.parametrize("path", ["built in", "compiled", "in pieces", "one node", "two nodes"])
def test_masked_classes_and_rows(path):
    onnx_loss = {"outputs": "loss", "ignore_index": -100}
    nodes = {
        "one node": [op("SoftmaxCrossEntropyLoss", "t labels", **onnx_loss)],
        "two nodes": [
            op("LogSoftmax", "t"),
            op("NegativeLogLikelihoodLoss", "y labels", **onnx_loss),
        ],
    }
    labels = i64([1, -100, -100, 0, 5])
    inputs = {"x": noise(5, 200), "labels": labels}
    loss = SelectLossPass("loss" if path in nodes else "cross-entropy")
    passes = [SplitTensorsPass(128)] if path == "in pieces" else []
    module = step_of(nodes.get(path, [op("Identity", "t")]), inputs, loss, *passes)
    assert bool(ops_of(module, graph.ConcatOp)) == bool(passes)
    runner = load(module) if path == "compiled" else Interpreter(module)
    for fill in (-np.inf, np.finfo("f4").min, -1e9):
        x = noise(5, 200)
        x[:2, 0] = x[0, 50:] = x[2] = fill
        # A label may lie on a masked class, or in a masked row, as long as its loss is finite.
        x[3, 0] = x[4] = max(fill, -1e30)
        check(runner.run({"x": x, "labels": labels}), x, labels)


@pytest.mark.parametrize(
    "nodes",
    [
        [op("Identity", "t")],
        [op("LogSoftmax", "t", axis=1)],
        [op("Softmax", "t", "p", axis=1), op("Cast", "p", to=10)],
        [op("Exp", "t", "e"), op("ReduceSum", "e one", "sum"), op("Div", "e sum")],
        [
            op("Transpose", "t", "last", perm=[0, 2, 3, 1]),
            op("Flatten", "last", "rows", axis=3),
            op("Softmax", "rows", "p"),
            op("Reshape", "p shape", "q"),
            op("Transpose", "q", perm=[0, 3, 1, 2]),
        ],
    ],
)
def test_classes_on_axis_1_as_logits_or_behind_a_softmax(nodes):
    x, labels = noise(2, 3, 4, 5) * 9, np.arange(40).reshape(2, 4, 5) % 3
    loss = SelectLossPass("cross-entropy", evaluation=True, label_shape=(4, 5))
    module = step_of(nodes, {"x": x}, loss, one=i64([1]), shape=i64([2, 4, 5, 3]))
    check(outputs := Interpreter(module).run({"x": x, "labels": labels}), x, labels, axis=1)
    assert outputs["loss.predictions"].tolist() == x.argmax(1).tolist()


@pytest.mark.parametrize(
    ("node", "shape", "warning"),
    [
        (op("Neg", "x"), (2, 3, 3, 3), "axis 1 and on the last axis alike"),
        (op("Softmax", "x", axis=0), (2, 3), "not from one along its axis 1"),
        (op("Softmax", "x", axis=1), (2, 3, 3, 3), None),
        (op("Neg", "x"), (2, 3, 3, 4), None),
    ],
)
def test_doubts_about_the_classes(node, shape, warning):
    module = imported_for("training", model_of([node], {"x": noise(*shape)}))
    found = SelectLossPass("cross-entropy").classifier(module).warning
    assert warning in found if warning else found is None


def test_a_softmax_at_the_end_of_a_function_is_noticed():
    builder = abele.Builder()
    builder.output("y", abele.ops.call(lambda x: abele.ops.softmax(x), builder.input("x", X.shape)))
    module = transformed(builder.trace.module(), SelectLossPass("cross-entropy"))
    loss = Interpreter(module).run({"x": X, "labels": i64([1, -100, 1])})["loss"]
    assert loss == pytest.approx(-np.log(0.75 * 0.2) / 2)
