"""The checkpoint of transformers that a folder from optimum gives."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file

from abele.runtime.storage.state import ChunkedValue
from abele.session.training.outputs import recovered

RNG = np.random.default_rng(0)
BATCH = {"ids": np.array([0, 1, 4, 2]), "labels": np.zeros((4, 5), np.float32)}
SHAPES = {"model.body.embed.weight": (5, 3), "model.body.layers.0.norm.weight": (3,)}
SHAPES |= {"onnx::MatMul_1": (3, 3), "onnx::MatMul_2": (3, 5)}
TRAIN = ("train", "exported", "--data", "d.npz", "--loss", "mse", "--output", "tuned")
EXPORTED = """<ir_version: 8, opset_import: ["": 14], producer_name: "pytorch">
main_graph (int64[n] ids) => (float[n, 5] logits) {
    "model.body.norm.weight" = Identity("model.body.layers.0.norm.weight")
    a = Gather("model.body.embed.weight", ids)
    b = Mul(a, "model.body.layers.0.norm.weight")
    ["/body/layers.0/up/MatMul"] c = MatMul(b, "onnx::MatMul_1")
    d = Mul(c, "model.body.norm.weight")
    ["/lm_head/MatMul"] logits = MatMul(d, "onnx::MatMul_2")
}"""


def write_folder(*changes):
    def changed(text):
        for old, new in changes:
            text = text.replace(old, new)
        return text

    model = onnx.parser.parse_model(changed(EXPORTED))
    for name, shape in SHAPES.items():
        weight = RNG.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, changed(name)))
    Path("exported").mkdir()
    onnx.save(model, "exported/model.onnx", save_as_external_data=True, size_threshold=64)
    config = {"model_type": "tiny", "vocab_size": 5, "torch_dtype": "bfloat16"}
    Path("exported/config.json").write_text(json.dumps(config))
    Path("exported/tokenizer.json").write_text("{}")
    np.savez("d.npz", **BATCH)


def logits_of(folder):
    return onnxruntime.InferenceSession(f"{folder}/model.onnx").run(None, {"ids": BATCH["ids"]})[0]


def test_the_checkpoint_computes_what_the_trained_model_does(in_tmp_path, abele_cli):
    write_folder()
    flags = "--batch-size", 4, "--optimizer", "sgd", "--lr", 0.1, "--train", "onnx::MatMul_2"
    assert abele_cli(*TRAIN, *flags).code == 0
    saved = load_file("tuned/model.safetensors")
    x = saved.pop("model.body.embed.weight")[BATCH["ids"]]
    x = x * saved.pop("model.body.layers.0.norm.weight")
    x = x @ saved.pop("model.body.layers.0.up.weight").T * saved.pop("model.body.norm.weight")
    logits = x @ saved.pop("lm_head.weight").T
    assert not saved
    assert not np.allclose(logits_of("exported"), logits, atol=1e-3)
    np.testing.assert_allclose(logits_of("tuned"), logits, atol=1e-5)
    config = json.loads(Path("tuned/config.json").read_text())
    assert (config["tie_word_embeddings"], config["torch_dtype"]) == (False, "float32")
    assert Path("tuned/tokenizer.json").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([('"pytorch"', '"onnxruntime-genai"')], "nor optimum wrote"),
        ([("/lm_head/MatMul", "node_MatMul_7")], "no parameter's name for 'onnx::MatMul_2'"),
        ([("model.body.embed.weight", "onnx::Gather_3")], "name for 'onnx::Gather_3'"),
        ([('["/', '["/model/')], "all names start with 'model'"),
    ],
)
def test_lost_names_are_refused_before_training(changes, cause, in_tmp_path, abele_cli):
    write_folder(*changes)
    assert cause in abele_cli(*TRAIN, "--log", "log").err
    assert not Path("log").exists()


@pytest.mark.parametrize("chunk", [2, 7, 9, 35])
def test_a_matrix_is_transposed_in_bands_from_any_chunks(chunk, monkeypatch):
    matrix = np.arange(35, dtype=np.float32).reshape(5, 7)
    monkeypatch.setattr(recovered, "BAND_BYTES", 3 * 5 * 4)
    pieces = np.split(matrix.reshape(-1), range(chunk, 35, chunk))
    value = ChunkedValue(matrix.shape, matrix.dtype, lambda: iter(pieces))
    np.testing.assert_array_equal(recovered._transposed(value).copy(), matrix.T)
