"""What a MODEL argument stands for."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models

import abele
from abele.support.files.model_folder import ModelFolder

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def lay_out(names, graph="own.onnx"):
    Path("m").mkdir()
    for name in names.split():
        (path := Path("m", name)).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"model": {"decoder": {"filename": graph}}}))


@pytest.mark.parametrize(
    ("files", "given", "graph"),
    [
        ("model.onnx other.onnx config.json", "m", "model.onnx"),
        ("only.onnx .hidden.onnx", "m", "only.onnx"),
        ("model.onnx own.onnx genai_config.json", "m", "own.onnx"),
        ("onnx/model.onnx onnx/model_q4.onnx model.safetensors", "m", "onnx/model.onnx"),
        ("onnx/model_q4.onnx config.json", "m/onnx/model_q4.onnx", "onnx/model_q4.onnx"),
        ("a.onnx b.onnx tokenizer.json", "m/b.onnx", "b.onnx"),
    ],
)
def test_the_graph_and_its_companions_are_found(files, given, graph):
    lay_out(files)
    folder = ModelFolder.of(given)
    assert (folder.graph, folder.root.absolute()) == (Path("m", graph), Path("m").absolute())


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("", "holds no .onnx file"),
        ("a.onnx b.onnx", "several models .'a.onnx', 'b.onnx'"),
        ("config.json model.safetensors", "abele import m --task"),
        ("adapter_config.json", "--adapter m"),
        ("genai_config.json", "outside its folder"),
    ],
)
def test_a_folder_without_one_graph_is_refused(files, message):
    lay_out(files, graph="../elsewhere.onnx")
    with pytest.raises(abele.ModelError, match=message):
        abele.InferenceSession("m")


@pytest.mark.parametrize("text", ["[1]", "{", ""])
def test_a_broken_configuration_is_named(text):
    Path("config.json").write_text(text)
    with pytest.raises(abele.ModelError, match=r"config\.json is no JSON object"):
        ModelFolder.of("model.onnx").json("config.json")


def test_sessions_and_commands_take_a_folder(abele_cli):
    Path("m").mkdir()
    models.save(models.layer(), "m/model.onnx")
    (y,) = abele.InferenceSession("m").run(None, {"x": models.rows(2)})
    np.testing.assert_array_equal(y, models.layer_result(models.rows(2)))
    assert "Inputs: 1" in abele_cli("info", "m").check().out


@pytest.mark.parametrize("name", ["", "\0", "\ud800"])
def test_a_graph_whose_name_no_file_can_have_is_refused(name):
    lay_out("genai_config.json", graph=name)
    with pytest.raises(abele.ModelError, match=r"genai_config\.json names .* no file's name"):
        ModelFolder.of("m")
