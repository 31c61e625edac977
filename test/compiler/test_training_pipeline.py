"""The training and evaluation pipelines, from an ONNX model to programs that share variables."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.onnx_models import f32, i64, interpret, model_of, noise, op
from helpers.training import parsed
from xdsl.utils.arg_spec import parse_pipeline

import abele
from abele import SGD
from abele.compiler.pipeline import LOWERING, passes_for, pipeline, pipeline_text
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.frontend.mlir.printer import print_module
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.runtime.machine import Machine
from abele.session.model import Model

ODD_NAME = 'w{1,"2"}'
BATCH = {"x": noise(4, 1, 6), "labels": i64([0, 2, -100, 1])}
SHAPES = {"x": BATCH["x"].shape}
OPTIONS = abele.Options(recompute=True, update_batch_norm=True)
STEP = TrainingSpec(
    "cross-entropy",
    SGD(0.1, weight_decay=1e-7),
    freeze=("bias",),
    fetch=("hidden", f"{ODD_NAME}.grad"),
)


def network():
    nodes = [
        op("Conv", "x kernel", "a", strides=[2], pads=[1, 1]),
        op("BatchNormalization", "a scale bias mean var", "b"),
        op("Relu", "b", "c"),
        op("MaxPool", "c", "d", kernel_shape=[2]),
        op("Flatten", "d", "hidden"),
        op("Dropout", "hidden ratio on", "e"),
        op("MatMul", f"e {ODD_NAME}"),
    ]
    vectors = {name: f32([1, 2]) for name in ("scale", "bias", "mean", "var")}
    weights = {"kernel": noise(2, 1, 3), ODD_NAME: noise(4, 3), **vectors}
    return model_of(nodes, {"x": BATCH["x"]}, ratio=f32(0.25), on=np.array(True), **weights)


def interpreted(training, options=OPTIONS):
    source = open_source(network())
    return Interpreter(
        source.transformed(passes_for(source, CompileRequest(SHAPES, options, training))[:-2])
    )


def test_after_each_pass_the_ir_parses_back_and_gives_the_same_results():
    source = open_source(network())
    passes = passes_for(source, CompileRequest(SHAPES, OPTIONS, STEP))[: -len(LOWERING)]
    start = [item.name for item in passes].index("graph-select-loss")
    expected, module = interpreted(STEP).run(BATCH), source.transformed(passes[:start])
    assert set(expected) == {"loss", *STEP.fetch}
    for item in passes[start:]:
        item.apply(new_context(), module)
        module = parsed(text := print_module(module))
        assert print_module(module) == text
        for name, array in Interpreter(module).run(BATCH).items():
            np.testing.assert_allclose(array, expected[name], 1e-5, 1e-6, err_msg=item.name)


def test_the_pipeline_prints_as_one_item_for_each_pass():
    passes = passes_for(open_source(network()), CompileRequest(SHAPES, OPTIONS, STEP))
    items = pipeline_text(passes).split(",")
    for item, text in zip(passes, items, strict=True):
        assert type(item).from_spec(*parse_pipeline(text)) == item


def test_evaluation_sees_what_training_changes_and_changes_nothing():
    model, machine = Model(network()), Machine(1)
    evaluate, step = (
        machine.load(model.executable(CompileRequest(SHAPES, OPTIONS, training)))
        for training in (replace(STEP, optimizer=None), STEP)
    )
    before, reference = evaluate.run(BATCH), interpreted(STEP)
    for _ in range(3):
        assert step.run(BATCH)["loss"] == pytest.approx(reference.run(BATCH)["loss"], rel=1e-4)
    after = evaluate.run(BATCH)
    assert set(after) == {"loss", "hidden", "loss.predictions"}
    assert evaluate.run(BATCH)["loss"] == after["loss"] != before["loss"]

    trained = network()
    for tensor in trained.graph.initializer:
        if (array := step.variable(tensor.name)) is not None:
            tensor.raw_data = array.tobytes()
    hidden = interpret(trained, {"x": BATCH["x"]}, ["hidden"])["hidden"]
    np.testing.assert_allclose(after["hidden"], hidden, 1e-5, 1e-6)


def test_ir_from_too_late_in_the_pipeline_is_refused():
    with pytest.raises(abele.Error, match="past the point for graph-select-loss"):
        pipeline(CompileRequest({}, OPTIONS, STEP), done=["graph-freeze"])
    done = [item.name for item in pipeline(CompileRequest({}, OPTIONS, STEP))]
    assert pipeline(CompileRequest({}, OPTIONS, STEP), done=done) == list(LOWERING)
    with pytest.raises(abele.Error, match="the IR is a training step"):
        pipeline(CompileRequest({}, OPTIONS, STEP.evaluation), done=done)


def test_numerics_can_be_checked_through_the_training_passes(abele_opt, tmp_path):
    (model := tmp_path / "m.onnx").write_bytes(network().SerializeToString())
    passes = passes_for(open_source(model), CompileRequest(SHAPES, OPTIONS, STEP))[: -len(LOWERING)]
    assert "graph.assign" in abele_opt(model, "-p", pipeline_text(passes), "--check-numerics").out
