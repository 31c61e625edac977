"""The parts of `abele import` that need no PyTorch."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import save_file

import abele
from abele.frontend.hugging_face.linking import add_defaults
from abele.frontend.hugging_face.pretrained import INDEX, Pretrained
from abele.frontend.hugging_face.unrolling import DOMAIN, RepeatedLayer, unroll


def parsed(graph):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 18, "{DOMAIN}": 1]>{graph}'
    )


def run(model, feed):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)


def test_a_skipped_layer_becomes_a_copy_with_its_own_weight_and_cache():
    model = parsed(f"""
        traced (float[2] x, float[2] w0, float[n] past0, float[n] past1)
            => (float[2] y, float[m] present0, float[m] present1) {{
            shared = Exp(x)
            begun = {DOMAIN}.Begin<layer = 0>(x)
            negated = Neg(w0)
            scaled = Mul(begun, negated)
            present0 = Concat<axis = 0>(past0, scaled)
            total = ReduceSum(present0)
            sum = Add(total, shared)
            ended = {DOMAIN}.End<layer = 0>(sum)
            y = {DOMAIN}.Skipped<layer = 1>(ended)
            present1 = Identity(past1)
        }}""")
    unroll(model, [RepeatedLayer(1, 0, {"w0": "w1", "past0": "past1", "present0": "present1"})])
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node].count("Exp") == 1
    values = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    feed = dict(zip(("x", "w0", "w1", "past0", "past1"), values, strict=True))
    hidden, presents = feed["x"], []
    for layer in "01":
        presents.append(np.concatenate([feed[f"past{layer}"], hidden * -feed[f"w{layer}"]]))
        hidden = presents[-1].sum() + np.exp(feed["x"])
    for found, wanted in zip(run(model, feed), [hidden, *presents], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("given", "positions", "length"),
    [
        ({}, [[0, 1, 2]] * 2, 0),
        ({"past_key_values.0.key": np.ones((2, 1, 4, 2), np.float32)}, [[4, 5, 6]] * 2, 4),
        ({"position_ids": np.array([[0, 0, 1], [7, 8, 9]])}, [[0, 0, 1], [7, 8, 9]], 0),
    ],
)
def test_the_past_is_empty_and_positions_follow_it_unless_given(given, positions, length):
    model = parsed("""
        traced (int64[b, s] input_ids, int64[b, s] position_ids, int64[b, s] token_type_ids,
                float[b, 1, p, 2] "past_key_values.0.key") => (int64[b, s] y, int64[4] shape) {
            y = Add(position_ids, token_type_ids)
            shape = Shape("past_key_values.0.key")
        }""")
    add_defaults(model.graph)
    y, shape = run(model, {"input_ids": np.ones((2, 3), np.int64), **given})
    assert (y.tolist(), shape.tolist()) == (positions, [2, 1, length, 2])


def test_shards_are_one_checkpoint_whose_tensors_compare_by_type_and_bytes(tmp_path):
    large = np.arange(300_000, dtype=np.float32)
    save_file({"a": large, "b": large.view(np.int32)}, tmp_path / "1.safetensors")
    save_file({"c": large, "d": np.append(large[:-1], large[:1])}, tmp_path / "2.safetensors")
    shards = {"a": "1.safetensors", "c": "2.safetensors"}
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": shards}))
    (tmp_path / "config.json").write_text("{}")
    checkpoint = Pretrained.read(tmp_path)
    assert [checkpoint.are_equal("a", key) for key in "bcd"] == [False, True, False]


def test_a_folder_with_a_new_head_is_a_checkpoint_in_which_that_hides_the_old(tmp_path):
    save_file({"body": np.ones(2), "head": np.ones(5)}, tmp_path / "model.safetensors")
    (folder := tmp_path / "imported").mkdir()
    for place in (tmp_path, folder):
        (place / "config.json").write_text("{}")
    tensors = Pretrained.read(tmp_path).link_into(folder, ["body", "head"], {"head": np.ones(3)})
    assert {key: x.entry.shape for key, x in tensors.items()} == {"body": (2,), "head": (3,)}
    assert Pretrained.read(folder).tensors == tensors


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no config.json"),
        ({"adapter_config.json": "{}"}, "it is an adapter"),
        ({"config.json": "[1]"}, "no JSON object"),
        ({"config.json": '{"quantization_config": {"bits": 4}}'}, "abele quantize"),
        ({"config.json": "{}"}, "neither model.safetensors nor"),
        ({"config.json": "{}", "pytorch_model.bin": ""}, "pickle"),
        ({"config.json": "{}", "model.safetensors": "12345678"}, "cut off"),
        ({"config.json": "{}", INDEX: "{}"}, "no weight_map"),
        ({"config.json": "{}", INDEX: '{"weight_map": {"w": "../w.safetensors"}}'}, "beside it"),
        ({"config.json": "{}", INDEX: r'{"weight_map": {"w": "\u0000.safetensors"}}'}, "beside it"),
        ({"config.json": "{}", INDEX: '{"weight_map": {"w": "w.safetensors"}}'}, "No such file"),
    ],
)
def test_a_folder_that_is_no_checkpoint_is_refused(files, message, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(abele.Error, match=message):
        Pretrained.read(tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task text-generation --output new", "pip install 'abele[hf]'"),
        ("--task text-generation --output old", "old exists"),
        ("--task text-generation --output new --labels a b", "is for classifiers"),
        ("--task text-classification --output new --labels a,b", "two names or more"),
        ("--task text-classification --output new --labels a b a", "'a' more than once"),
    ],
)
def test_a_refused_import_leaves_nothing(flags, message, abele_cli, in_tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for module in ("libraries", "driver"):
        monkeypatch.delitem(sys.modules, f"abele.frontend.hugging_face.{module}", raising=False)
    Path("old").mkdir()
    Path("old/mine").touch()
    assert message in abele_cli("import", "old", *flags.split()).err
    assert sorted(map(str, Path().rglob("*"))) == ["old", "old/mine"]
