"""Dropout, batch normalisation and the loss ops, imported for training and for evaluation."""

import numpy as np
import pytest
from helpers.onnx_models import (
    assert_same,
    f32,
    graph_of,
    i64,
    interpret,
    model_of,
    noise,
    op,
    run_onnxruntime,
)
from helpers.training import gradients, imported_for, ops_of, transformed

from abele.dialects import graph
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.analysis.variables import variables_of
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.passes.training.trainables.choose import ChooseTrainablesPass
from abele.passes.weights.freeze import FreezePass
from abele.support.errors import InputError, ModelError

ONES = np.ones((100, 100), np.float32)
TRUE = np.array(True)


def trainer(model, **options):
    passes = ChooseTrainablesPass(), FreezePass(), DifferentiatePass(), AddOptimizerPass(rate=0.0)
    return Interpreter(transformed(imported_for("training", model, **options), *passes))


def dropouts(inputs="x ratio on", opset=20, **attributes):
    nodes = [
        op("Dropout", inputs, "y mask", **attributes),
        op("Dropout", inputs, "z", **attributes),
        op("MatMul", "y w", "t"),
        op("ReduceSum", "t", "loss"),
    ]
    constants = {"ratio": f32(0.2), "on": TRUE, "off": ~TRUE, "w": noise(100, 2)}
    return model_of(nodes, {"x": ONES, "switch": TRUE}, "y mask z loss", opset, **constants)


@pytest.mark.parametrize(
    ("model", "ratio"),
    [
        (dropouts(), 0.2),
        (dropouts("x _ on"), 0.5),
        (dropouts("x ratio switch"), 0.2),
        (dropouts("x", opset=11, ratio=0.75), 0.75),
    ],
)
def test_dropout_differs_between_nodes_and_steps(model, ratio):
    interpreter = trainer(model)
    first, second = (interpreter.run({"x": ONES, "switch": TRUE}) for _ in range(2))
    np.testing.assert_allclose(first["y"], first["mask"] / (1 - ratio), rtol=1e-6)
    assert first["mask"].mean() == pytest.approx(1 - ratio, abs=0.02)
    for other in (first["z"], second["y"]):
        assert (first["y"] != other).mean() == pytest.approx(2 * ratio * (1 - ratio), abs=0.02)


@pytest.mark.parametrize(
    ("mode", "inputs"),
    [
        ("evaluation", "x ratio on"),
        *(("training", f"x ratio {on}") for on in ("", "off", "switch")),
    ],
)
def test_dropout_can_be_off(mode, inputs):
    module = imported_for(mode, dropouts(inputs))
    outputs = Interpreter(module).run({"x": ONES, "switch": ~TRUE})
    np.testing.assert_array_equal(outputs["y"], ONES)
    assert outputs["mask"].all()


def test_dropout_differs_between_iterations_and_its_gradient_follows():
    inner = graph_of([op("Dropout", "w half on", "kept")], "element", "kept")
    outer = graph_of([op("Scan", "row", "rows", body=inner, num_scan_inputs=1)], "row", "rows")
    nodes = [op("Scan", "x", body=outer, num_scan_inputs=1), op("ReduceSum", "y", "loss")]
    inputs, w = {"x": ONES[:3, :4]}, ONES[0]
    module = imported_for(
        "training", model_of(nodes, inputs, "y loss", w=w, half=f32(0.5), on=TRUE)
    )
    module = transformed(module, ChooseTrainablesPass("w"), DifferentiatePass("w"))
    outputs = Interpreter(module).run(inputs)
    masks = outputs["y"].reshape(12, 100)
    assert len(np.unique(masks, axis=0)) == 12
    assert outputs["w.grad"].tolist() == masks.sum(0).tolist()


X = noise(4, 2, 3)
STATISTICS = {"mean": f32([1, 2]), "var": f32([3, 4])}


def batch_norm(inputs="x scale bias mean var", **attributes):
    nodes = [
        op("BatchNormalization", inputs, momentum=0.75, **attributes),
        op("ReduceSum", "y", "loss"),
    ]
    return model_of(nodes, {"x": X}, "y loss", scale=f32([2, 3]), bias=f32([5, 6]), **STATISTICS)


def normalized(mean, var):
    return (X - mean[:, None]) / np.sqrt(var[:, None] + 1e-5) * [[2], [3]] + [[5], [6]]


def test_updated_statistics_are_pytorchs_and_survive_a_bad_step():
    interpreter = trainer(batch_norm(), update_batch_norm=True)
    y = interpreter.run({"x": X})["y"]
    np.testing.assert_allclose(y, normalized(X.mean((0, 2)), X.var((0, 2))), rtol=1e-5)
    interpreter.run({"x": X * np.nan})
    for name, observed in {"mean": X.mean((0, 2)), "var": X.var((0, 2), ddof=1)}.items():
        wanted = 0.75 * STATISTICS[name] + 0.25 * observed
        np.testing.assert_allclose(interpreter.variable(name), wanted, rtol=1e-6)


@pytest.mark.parametrize(("mode", "update"), [("training", False), ("evaluation", True)])
def test_frozen_statistics(mode, update):
    module = imported_for(mode, batch_norm(training_mode=1), update_batch_norm=update)
    module = transformed(module, ChooseTrainablesPass(), FreezePass())
    y = Interpreter(module).run({"x": X})["y"]
    np.testing.assert_allclose(y, normalized(**STATISTICS), rtol=1e-5)
    assert not ops_of(module, graph.AssignOp)
    # Evaluation must still read the statistics that training updates.
    assert set(variables_of(module)) == {"scale", "bias", *(STATISTICS if update else ())}


def test_a_statistic_that_was_merged_with_a_bias_cannot_be_updated():
    with pytest.raises(ModelError, match=r"cannot update 'bias'.*optimize=False"):
        imported_for("training", batch_norm("x scale bias bias var"), update_batch_norm=True)


def test_each_call_of_a_layer_updates_its_statistics_in_turn():
    def call(x, outputs, statistics="mean var"):
        return op("BatchNormalization", f"{x} scale bias {statistics}", outputs, momentum=0.75)

    arms = {
        "then_branch": graph_of([call("row", "normal")], "", "normal"),
        "else_branch": graph_of([op("Neg", "row", "negated")], "", "negated"),
    }
    body = graph_of([op("If", "flag", "out", **arms)], "row flag", "out")
    nodes = [
        call("x", "a new_mean new_var"),
        call("a", "b", "new_mean new_var"),
        op("Scan", "rows flags", "c", body=body, num_scan_inputs=2),
        op("Sum", "b c"),
        op("ReduceSum", "y", "loss"),
    ]
    inputs = {"x": X, "rows": noise(3, 4, 2, 3), "flags": np.array([True, False, True])}
    model = model_of(nodes, inputs, "loss", scale=f32([2, 3]), bias=f32([5, 6]), **STATISTICS)
    interpreter = trainer(model, update_batch_norm=True)
    interpreter.run(inputs)
    mean, var = STATISTICS.values()
    for x in (X, normalized(X.mean((0, 2)), X.var((0, 2))), *inputs["rows"][::2]):
        mean, var = 0.75 * mean + 0.25 * x.mean((0, 2)), 0.75 * var + 0.25 * x.var((0, 2), ddof=1)
    np.testing.assert_allclose([*map(interpreter.variable, STATISTICS)], [mean, var], rtol=1e-5)


def test_layers_whose_statistics_were_merged_cannot_be_updated():
    model = batch_norm()
    model.graph.node.append(op("BatchNormalization", "x bias scale mean var", "z"))
    with pytest.raises(ModelError, match="cannot update 'mean'"):
        imported_for("training", model, update_batch_norm=True)


def test_the_five_outputs_of_older_opsets():
    outputs = "y new_mean new_var saved_mean saved_var"
    nodes = [op("BatchNormalization", "x scale bias mean var", outputs)]
    model = model_of(
        nodes, {"x": X}, outputs, 13, scale=f32([2, 3]), bias=f32([5, 6]), **STATISTICS
    )
    assert_same(interpret(model, {"x": X}), run_onnxruntime(model, {"x": X}))


def test_a_node_binds_to_the_highest_version_of_its_domain():
    model = model_of([op("Softmax", "x")], {"x": X}, opset=13)
    model.opset_import.add(domain="ai.onnx", version=11)
    np.testing.assert_allclose(interpret(model, {"x": X})["y"].sum(-1), 1, rtol=1e-6)


def cross_entropy():
    nodes = [
        op("Flatten", "targets", "flat"),
        op("SoftmaxCrossEntropyLoss", "w flat", "loss", ignore_index=-1),
    ]
    model = model_of(nodes, {"targets": i64([[0, 0]])}, "loss", w=noise(1, 3, 2))
    return imported_for("training", model)


def test_a_loss_node_with_every_label_ignored_gives_zero():
    module, inputs = (
        transformed(cross_entropy(), ChooseTrainablesPass()),
        {"targets": i64([[-1, -1]])},
    )
    assert Interpreter(module).run(inputs)["loss"] == 0
    assert not gradients(module, ["w"], inputs)["w"].any()


def test_a_bad_label_is_blamed_on_its_input():
    with pytest.raises(InputError, match="targets: label 3 is out of range"):
        Interpreter(cross_entropy()).run({"targets": i64([[0, 3]])})


@pytest.mark.parametrize(
    ("kind", "attributes", "slope"),
    [
        ("Elu", {}, 1),
        ("Celu", {"alpha": 2.0}, 1),
        ("Selu", {"alpha": 1.5, "gamma": 2.0}, 3),
        ("Clip", {}, 1),
        ("ReduceL2", {}, 0),
        ("LpNormalization", {}, 1),
        ("GlobalLpPool", {"p": 3}, 0),
    ],
)
def test_gradients_at_zero(kind, attributes, slope):
    first = op(kind, "w low" if kind == "Clip" else "w", **attributes)
    weights = {"w": np.zeros((1, 1, 2), np.float32), "low": f32(0)}
    model = model_of([first, op("ReduceSum", "y", "loss")], {}, "loss", **weights)
    module = transformed(imported_for("training", model), ChooseTrainablesPass())
    assert gradients(module, ["w"])["w"].tolist() == [[[slope, slope]]]
