"""Training an imported model, and the checkpoint of transformers that it gives."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.imported import imported_folder
from safetensors import safe_open
from safetensors.numpy import load, load_file, save, save_file

import abele
from abele.support.sizes import byte_size

X = np.random.default_rng(1).normal(size=(4, 32)).astype(np.float32)
BATCH = {"x": X, "labels": np.zeros((4, 3), np.float32)}
RATE = 1e-3
TRAIN = ("train", "imported", "--data", "d.npz", "--loss", "mse", "--batch-size", 4)
SGD = ("--optimizer", "sgd", "--lr", RATE, "--no-shuffle")


@pytest.fixture
def weights(in_tmp_path, tmp_path):
    np.savez("d.npz", **BATCH)
    return imported_folder(tmp_path)[1]


def after_a_step(weights):
    dense, head = (weights[key].astype(np.float64) for key in ("dense.weight", "head.weight"))
    d_logits = 2 * (hidden := X @ dense.T) @ head.T / BATCH["labels"].size
    return dense - RATE * (d_logits @ head).T @ X, head - RATE * d_logits.T @ hidden


def test_the_checkpoint_keeps_steps_too_small_for_bf16_and_is_a_model(weights, abele_cli):
    assert abele_cli(*TRAIN, *SGD, "--output", "tuned").code == 0
    shutil.rmtree("source")
    saved, (dense, head) = load_file("tuned/model.safetensors"), after_a_step(weights)
    assert sorted(saved) == ["body.dense.weight", "body.pooler.weight", "head.weight"]
    np.testing.assert_allclose(saved["body.dense.weight"], dense, atol=1e-7)
    np.testing.assert_allclose(saved["head.weight"], head, atol=1e-7)
    assert saved["body.pooler.weight"].tobytes() == weights["pooler.weight"].tobytes()
    assert safe_open("tuned/model.safetensors", "np").metadata() == {"format": "pt"}
    assert json.loads(Path("tuned/config.json").read_text())["dtype"] == "float32"
    assert Path("tuned/preprocessor_config.json").read_text() == "{}"
    with abele.InferenceSession("tuned") as session:
        np.testing.assert_allclose(session.run(None, {"x": X})[0], X @ dense.T @ head.T, atol=1e-5)

    for _ in range(2):
        assert abele_cli("train", "tuned", *TRAIN[2:], *SGD, "--output", "again").code == 0
    dense, _ = after_a_step({"dense.weight": dense, "head.weight": head})
    again = load_file("again/model.safetensors")
    assert again.keys() == saved.keys()
    np.testing.assert_allclose(again["body.dense.weight"], dense, atol=1e-7)


def test_onnx_gets_the_trained_weights_in_f32_and_the_others_as_they_were(weights, abele_cli):
    assert abele_cli(*TRAIN, *SGD, "--freeze", "dense.*", "--output", "t.onnx").code == 0
    saved = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load("t.onnx").graph.initializer}
    np.testing.assert_allclose(saved["head.weight"], after_a_step(weights)[1], atol=1e-7)
    assert saved["dense.weight"].tobytes() == weights["dense.weight"].tobytes()


def test_dropout_drops_only_in_a_training_step(tmp_path):
    folder, weights = imported_folder(tmp_path, np.float32, dropout=0.5)
    logits = X @ weights["dense.weight"].T @ weights["head.weight"].T
    with abele.InferenceSession(folder) as session:
        np.testing.assert_allclose(session.run(None, {"x": X})[0], logits, atol=1e-5)
    with abele.TrainingSession(folder, "mse") as session:
        assert session.evaluate(BATCH) == pytest.approx(np.mean(logits**2))
        assert session.step(BATCH) != pytest.approx(np.mean(logits**2), rel=0.05)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output", "source"], "would overwrite"),
        (["--output", "imported"], "would overwrite"),
        (["--output", "mine"], "holds other files ('notes.txt')"),
        (["--output", "d.npz"], "would overwrite"),
        (["--output", "no/tuned"], "cannot write no/tuned"),
        (["--output", "tuned", "--log", "tuned/log"], "--log must lie outside it"),
    ],
)
def test_a_harmful_output_is_refused_before_training(flags, message, weights, abele_cli):
    os.mkdir("mine")
    Path("mine/notes.txt").touch()
    before = sorted(Path().rglob("*"))
    assert message in abele_cli(*TRAIN, *flags).err
    assert sorted(Path().rglob("*")) == before


def test_a_quantised_folder_needs_no_source_and_keeps_its_layers_names(weights, abele_cli):
    assert abele_cli("quantize", "imported", "--bits", 8, "--output", "small").code == 0
    shutil.rmtree("source")
    assert abele_cli("info", "small").code == 0
    nodes = onnx.load("small/model.onnx").graph.node
    assert [x.name for x in nodes if x.op_type == "MatMulNBits"] == ["body.dense", "head"]


def test_a_source_that_has_changed_or_gone_is_named(weights):
    shard = next(Path("source").glob("*1-of-*"))
    save_file({key: x.astype(np.float32) for key, x in load_file(shard).items()}, shard)
    with pytest.raises(abele.ModelError, match=r"has changed.*import the model again"):
        abele.InferenceSession("imported")
    shard.unlink()
    with pytest.raises(abele.ModelError, match=f"is a link to .*{shard.name}, which is gone"):
        abele.InferenceSession("imported")


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x: save({f"model.{key}": y for key, y in load(x).items()}), "has changed"),
        (lambda x: save({key: y.reshape(-1, 2) for key, y in load(x).items()}), "has changed"),
        (lambda x: x[:9] + x[8:], "header is damaged"),
    ],
)
def test_weights_are_not_read_from_where_they_once_were(damage, message, is_copy, tmp_path):
    folder, _ = imported_folder(tmp_path, np.float32)
    data = (shard := next(folder.glob("*1-of-*"))).read_bytes()
    if is_copy:
        shard.unlink()
    shard.write_bytes(damage(data))
    with pytest.raises(abele.ModelError, match=f"{shard.name}.*{message}"):
        abele.InferenceSession(folder)


def test_a_plan_counts_the_trained_weights_in_f32(weights, abele_cli):
    files = [Path("imported/model.onnx"), *Path("source").iterdir()]
    size = sum(x.stat().st_size for x in files) + 2 * (32 * 32 + 3 * 32)
    report = abele_cli("plan", *TRAIN[1:], *SGD).out
    assert re.search(f"trained model +{byte_size(size)}", report)
