"""What trains in ONNX files: by the exporter's marks, by ops' definitions, and in constants."""

import warnings

import numpy as np
import onnx
import pytest
from helpers.onnx_models import f32, i64, model_of, noise, op, run_onnxruntime
from helpers.training import imported_for, parsed
from onnx import numpy_helper

import abele
from abele.passes.training.trainables.choose import judge_variables

X = {"x": noise(2, 4)}
KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
FOLDED = "pkg.onnxscript.optimizer.folded_from"
SIGNATURE = """
# inputs
p_gate: PARAMETER target='gate'
p_log_scale: PARAMETER target='log_scale'
p_fc_weight: PARAMETER target='fc.weight'
b_basis: BUFFER target='basis' persistent=True
b_shift: BUFFER target='shift' persistent=False
x: USER_INPUT
"""


def outcome(model, mode="training", **options):
    """The names that train, and those that are guesses, as judged from printed IR."""
    verdicts = judge_variables(parsed(str(imported_for(mode, model, **options))))
    return (
        {name for name, verdict in verdicts.items() if verdict.trains},
        {name for name, verdict in verdicts.items() if verdict.is_guess},
    )


def note(model, name, key, value):
    model.graph.value_info.add(name=name).metadata_props.add(key=key, value=value)


def constant(name, array):
    return op("Constant", "", name, value=numpy_helper.from_array(array))


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_the_exporters_marks_beat_every_use(mode):
    steps = [("MatMul", "fc.weight"), ("Add", "fc.weight_bias"), ("Add", "shift"), ("Mul", "gate")]
    steps += [("MatMul", "t"), ("Mul", "exp"), ("Add", "ramp"), ("Mul", "half")]
    nodes = [op(kind, f"h{n} {name}", f"h{n + 1}") for n, (kind, name) in enumerate(steps)]
    weights = {name: noise(4, 4) if kind == "MatMul" else noise(4) for kind, name in steps}
    weights |= {"gate": f32(1), "exp": f32(14), "half": f32(0.5)}
    model = model_of(nodes, {"h0": X["x"]}, "h8", **weights)
    note(model, "gate", KIND, "PARAMETER")
    note(model, "shift", KIND, "BUFFER")
    note(model, "t", FOLDED, "['basis', 'val_1']")
    note(model, "exp", FOLDED, "['log_scale', 'shift']")
    note(model, "ramp", FOLDED, "['val_2', 'val_3']")
    trained, guessed = outcome(model, mode)
    assert trained & {"gate", "shift"} == {"gate"}
    assert "half" in guessed
    key = "pkg.torch.export.ExportedProgram.graph_signature"
    model.graph.metadata_props.add(key=key, value=SIGNATURE)
    assert outcome(model, mode) == ({"fc.weight", "fc.weight_bias", "gate", "exp"}, set())


def test_a_scale_that_was_merged_with_its_variance_stays():
    nodes = [op("BatchNormalization", "x ones bias mean ones")]
    model = model_of(nodes, X, ones=f32([1] * 4), bias=noise(4), mean=noise(4))
    note(model, "ones", KIND, "PARAMETER")
    assert outcome(model) == ({"bias"}, {"ones"})


@pytest.mark.parametrize("updates", [False, True])
def test_batch_normalisation_of_the_input_is_no_guess(updates):
    nodes = [op("BatchNormalization", "x scale bias mean var", "h"), op("MatMul", "h w")]
    vectors = {name: noise(4) ** 2 for name in ("scale", "bias", "mean", "var")}
    model = model_of(nodes, X, w=noise(4, 3), **vectors)
    assert outcome(model, update_batch_norm=updates) == ({"scale", "bias", "w"}, set())


@pytest.mark.parametrize(
    "nodes",
    [
        [op("SoftmaxCrossEntropyLoss", "h labels v")],
        [op("NegativeLogLikelihoodLoss", "h labels v")],
        [op("QuantizeLinear", "h v", "q"), op("DequantizeLinear", "q v")],
        [op("DequantizeLinear", "bytes v", "d"), op("MatMul", "h d")],
        [op("Cast", "bytes", "c", to=1), op("Mul", "c v", "d"), op("MatMul", "h d")],
    ],
    ids=lambda nodes: nodes[0].op_type,
)
def test_class_weights_and_scales_stay_for_certain(nodes):
    nodes = [op("MatMul", "x w", "t"), op("Relu", "t", "r"), op("Add", "r t", "h"), *nodes]
    weights = {"w": noise(4, 4), "v": f32([1, 2, 3, 4]), "bytes": np.ones((4, 4), np.int8)}
    model = model_of(nodes, {**X, "labels": i64([0, 3])}, **weights)
    trained, guessed = outcome(model)
    assert "v" not in trained | guessed


def test_beside_initializers_a_constant_trains_only_when_named():
    nodes = [constant("basis", noise(4, 4)), constant("half", f32(0.5))]
    nodes += [op("MatMul", "x basis", "a"), op("Mul", "a half", "b"), op("MatMul", "b w")]
    model = model_of(nodes, X, w=noise(4, 3))
    assert outcome(model) == ({"w"}, {"basis"})
    verdicts = judge_variables(imported_for("training", model), ["half"])
    assert [name for name, verdict in verdicts.items() if verdict.trains] == ["half"]
    assert "graph.variable @half" not in str(imported_for("inference", model))


def test_weights_in_constant_nodes_train_resume_and_are_exported_in_place(tmp_path, abele_cli):
    x, w, b, target = noise(2, 400), noise(400, 3) / 20, noise(3), noise(2, 3)
    nodes = [constant("w", w), constant("b", b), op("Gemm", "x w b")]
    onnx.save(model_of(nodes, {"x": x}), path := tmp_path / "model.onnx")
    assert "Would train: 2, with 1,203 elements" in abele_cli("info", path).check().out
    with warnings.catch_warnings(action="error"):
        first, second = (abele.TrainingSession(path, "mse", abele.SGD(0.01)) for _ in range(2))
    with first, second, abele.TrainingSession(path, "mse", freeze=["b"]) as frozen:
        np.testing.assert_array_equal(frozen.weight("b"), b)
        first.step({"x": x, "labels": target})
        first.save_checkpoint(tmp_path / "state")
        second.load_checkpoint(tmp_path / "state")
        second.export(tmp_path / "tuned.onnx")
    slope = (x @ w + b - target) * 2 / target.size
    w, b = w - 0.01 * x.T @ slope, b - 0.01 * slope.sum(0)
    tuned = onnx.load(tmp_path / "tuned.onnx")
    assert not tuned.graph.initializer
    np.testing.assert_allclose(run_onnxruntime(tuned, {"x": x})["y"], x @ w + b, atol=1e-4)
