"""What training with an adapter writes: PEFT's folder, and merged ONNX that onnxruntime runs."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import adapters
from helpers.adapters import BATCH, FACTORS, WEIGHTS, cross_entropy, logits, read_adapter
from helpers.imported import imported_folder
from helpers.onnx_models import noise, run_onnxruntime
from helpers.small_models import parse, save
from onnx import numpy_helper

import abele
from abele.protocol.imported import ImportRecord
from abele.session.training.outputs import merged
from abele.support.dtypes import BFLOAT16

SCALES = {"up": 3, "down": 3}
LORA = "--lora-rank 2 --lora-alpha 6"


@pytest.fixture
def train(abele_cli, in_tmp_path):
    """Takes two steps. Gives the outcome, with the validation loss if it has succeeded."""
    save(adapters.network(), "model.onnx")
    np.savez("data.npz", **BATCH)

    def call(flags):
        Path("log").unlink(missing_ok=True)
        common = "--data data.npz --validation data.npz --batch-size 6 --loss cross-entropy"
        course = "--optimizer sgd --lr 0.5 --steps 2 --log log"
        return abele_cli("train", *f"{common} {course} {flags}".split())

    return call


def losses():
    return [json.loads(line)["loss"] for line in Path("log").read_text().splitlines()]


def loss_in_onnxruntime(path):
    (scores,) = run_onnxruntime(path, {"x": BATCH["x"]}).values()
    return cross_entropy(np.float64(scores))


def initializers(path):
    return {x.name: numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


def test_the_folder_holds_the_factors_and_the_whole_of_each_module_that_trains(train):
    train(f"model.onnx {LORA} --train head.bias --freeze up.lora_A* --output tuned").check()
    config, tensors = read_adapter("tuned")
    assert tensors.keys() == {*FACTORS, "head.weight", "head.bias"}
    assert cross_entropy(logits(tensors, SCALES)) == pytest.approx(losses()[-1], 1e-5)
    wanted = {
        "r": 2,
        "lora_alpha": 6,
        "target_modules": ["up", "down"],
        "modules_to_save": ["head"],
    }
    assert config.items() >= (wanted | {"peft_type": "LORA", "fan_in_fan_out": True}).items()


def test_a_module_gets_the_prefix_that_its_node_lacks(train):
    model = adapters.network()
    model.graph.node[0].name = "/decoder/up/Gemm"
    model.graph.node[0].input[2] = model.graph.initializer[1].name = "model.decoder.up.bias"
    save(model, "model.onnx")
    train(f"model.onnx {LORA} --output tuned").check()
    assert read_adapter("tuned")[0]["target_modules"] == ["model.decoder.up", "down"]


def test_training_goes_on_from_an_adapter_in_f32_and_keeps_its_settings(train):
    narrow = {name: value.astype(BFLOAT16) for name, value in FACTORS.items()}
    adapters.write_adapter(tensors=narrow, use_rslora=True)
    train(f"model.onnx --adapter adapter {LORA} --output tuned").check()
    config, tensors = read_adapter("tuned")
    scales = dict.fromkeys(SCALES, 6 / 2**0.5)
    assert config["use_rslora"]
    assert {value.dtype.name for value in tensors.values()} == {"float32"}
    assert losses()[0] == pytest.approx(cross_entropy(logits(narrow, scales)), 1e-5)
    assert losses()[-1] == pytest.approx(cross_entropy(logits(tensors, scales)), 1e-5)


def test_a_merged_model_has_the_same_nodes_and_computes_as_the_adapter_did(train, monkeypatch):
    monkeypatch.setattr(merged, "_MERGED_AT_ONCE", 100)
    train(f"model.onnx {LORA} --output tuned.onnx").check()
    assert onnx.load("tuned.onnx").graph.node == adapters.network().graph.node
    assert initializers("tuned.onnx").keys() == WEIGHTS.keys()
    assert loss_in_onnxruntime("tuned.onnx") == pytest.approx(losses()[-1], 1e-5)


def test_a_quantised_model_keeps_its_weights_and_gets_the_branches_as_nodes(train, abele_cli):
    abele_cli("quantize", "model.onnx", "--bits", 4, "--output", "narrow.onnx").check()
    train(f"narrow.onnx {LORA} --output tuned.onnx").check()
    old, new = initializers("narrow.onnx"), initializers("tuned.onnx")
    np.testing.assert_equal({name: new[name] for name in old}, old)
    assert new.keys() - old.keys() == FACTORS.keys()
    assert losses()[-1] < 0.9 * losses()[0]
    assert loss_in_onnxruntime("tuned.onnx") == pytest.approx(losses()[-1], 1e-3)


@pytest.mark.usefixtures("in_tmp_path")
def test_a_weight_with_other_uses_stays_as_it_is():
    """`w` is used twice and merged, and `v` as it is, transposed and on the left."""
    graph = """tied (float[6, 32] x) => (float[6, 32] y) {
        a = MatMul(x, w)
        b = Gemm<alpha = 0.5>(a, w)
        c = Gemm<transB = 1>(v, b)
        y = Gemm<transA = 1, alpha = 0.5>(c, v)
    }"""
    w, v = noise(32, 32) / 6, noise(7, 32) / 6
    lora = abele.LoRA(2, 6, ["*"])
    with abele.TrainingSession(
        parse(graph, w=w, v=v), "cross-entropy", abele.SGD(1), lora=lora
    ) as s:
        s.step(BATCH)
        s.export("tuned.onnx")
        assert loss_in_onnxruntime("tuned.onnx") == pytest.approx(s.evaluate(BATCH), 1e-5)
    weights = initializers("tuned.onnx")
    assert (weights["v"] == v).all()
    assert (weights["w"] != w).any()
    assert len(weights) == 6


def test_an_imported_model_trains_a_new_head_too_and_is_merged_without_rounding(train, tmp_path):
    folder, weights = imported_folder(tmp_path)
    record = replace(ImportRecord.of(folder), new=["head.weight"])
    (folder / "abele.json").write_text(record.text())
    train(f"imported {LORA} --output tuned").check()
    config, tensors = read_adapter("tuned")
    a, b, head = (
        tensors.pop(f"{x}.weight") for x in ("body.dense.lora_A", "body.dense.lora_B", "head")
    )
    scores = BATCH["x"] @ (np.float64(weights["dense.weight"]) + 3 * b @ a).T @ head.T
    assert not tensors
    assert (head != weights["head.weight"]).any()
    assert cross_entropy(scores) == pytest.approx(losses()[-1], 1e-5)
    assert config["modules_to_save"] == ["head"]
    assert Path("tuned/preprocessor_config.json").exists()
    train(f"imported {LORA} --freeze he* --output frozen").check()
    assert (read_adapter("frozen")[1]["head.weight"] == weights["head.weight"]).all()
    train("imported --adapter tuned --output tuned.onnx").check()
    assert losses()[0] == pytest.approx(cross_entropy(scores), 1e-5)
    assert loss_in_onnxruntime("tuned.onnx") == pytest.approx(losses()[-1], 1e-5)


def test_an_output_that_cannot_be_written_is_refused_before_the_first_step(train):
    train(f"model.onnx {LORA} --train up.bias --output tuned").refused(
        2, "'up.bias'", "replace 'up'"
    )
    adapters.write_adapter()
    train("model.onnx --adapter adapter --output adapter").refused(2, "would overwrite")
    assert not Path("log").exists()
