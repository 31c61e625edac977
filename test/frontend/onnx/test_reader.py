import os
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers.edge_cases import CASES
from helpers.onnx_models import assert_same, f32, imported, interpret, model_of, noise, op
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from abele.dialects.graph import FileAttr
from abele.frontend.onnx.model import read_model
from abele.protocol.signature import TensorInfo
from abele.support.dtypes import DTYPES, FLOAT32
from abele.support.errors import Error, ModelError, UnsupportedError


def saved(model, folder):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def scaling(w):
    return model_of([op("Mul", "x w")], {"x": w}, w=w)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_every_encoding_is_read_from_its_range(dtype, raw, tmp_path):
    w = np.array([[0, 1, -3], [100, -128, 7]]).astype(dtype)
    model = scaling(w)
    if not raw:
        element = helper.np_dtype_to_tensor_dtype(dtype)
        model.graph.initializer[0].CopyFrom(helper.make_tensor("w", element, w.shape, w))
    weight = read_model(saved(model, tmp_path)).weights["w"]
    assert isinstance(weight.source, FileAttr)
    assert (weight.shape, weight.dtype, weight.nbytes) == (w.shape, w.dtype, w.nbytes)
    assert weight.read().tobytes() == w.tobytes()


def sparse(indices):
    values = numpy_helper.from_array(f32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors_become_dense(indices, tmp_path):
    inputs = {"x": noise(2, 3)}
    nodes = [op("Constant", "", "c", sparse_value=sparse(indices)), op("Sum", "x w c")]
    (model := model_of(nodes, inputs)).graph.sparse_initializer.append(sparse(indices))
    want = {"y": inputs["x"] + f32([[0, 10, 0], [0, 0, 14]])}
    assert_same(interpret(saved(model, tmp_path), inputs), want)


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [1], [[0, 1], [0, 3]]])
def test_a_sparse_tensor_must_fit_its_shape(indices):
    model = model_of([op("Neg", "w")], "")
    model.graph.sparse_initializer.append(sparse(indices))
    with pytest.raises(ModelError, match=r"sparse tensor 'w'.*do not fit"):
        read_model(model)


def test_weights_are_not_loaded(tmp_path):
    w = np.ones(1 << 20, np.float32)
    model = scaling(w)
    model.graph.node.insert(0, op("Constant", "", "c", value=numpy_helper.from_array(w)))
    path = saved(model, tmp_path)
    tracemalloc.start()
    model = read_model(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, model.skeleton.ByteSize()) < w.nbytes / 8
    assert (model.bound, model.files) == ({}, (path,))


def test_a_model_in_memory_is_left_alone_and_binds_its_large_arrays():
    source = model_of([op("Sum", "x w b")], {"x": f32(0)}, w=noise(2000), b=f32([1]))
    before = source.SerializeToString()
    model = read_model(source)
    assert source.SerializeToString() == before
    assert_same(model.bound, {"w": noise(2000)})
    assert (model.path, model.files, model.opset, model.op_counts) == (None, (), 20, {"Sum": 1})


def test_signature():
    source = CASES["initializers_listed_as_inputs"]().model
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    signature = read_model(source).signature
    assert signature.inputs == (TensorInfo("x", FLOAT32, ("n",)),)
    assert [info.name for info in signature.overridable] == ["b", "w"]
    assert signature.outputs == (TensorInfo("y", FLOAT32, (2,)),)


def test_the_links_of_a_hub_cache_are_followed(tmp_path, monkeypatch):
    case = CASES["external_data_offsets"]()
    case.save(tmp_path)
    (snapshot := tmp_path / "snapshot").mkdir()
    for blob, name in enumerate(["model.onnx", "weights.bin"]):
        (snapshot / name).symlink_to((tmp_path / name).rename(tmp_path / f"blob{blob}"))
    monkeypatch.chdir(snapshot)
    assert read_model("model.onnx").files == (snapshot / "model.onnx", snapshot / "weights.bin")
    assert_same(interpret("model.onnx", case.inputs), case.expected)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (scaling(noise(64)).SerializeToString()[:200], "is cut off"),
        (LFS, "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"PK\x03\x04 a zip archive", "not an ONNX model: it is a zip archive"),
        (b'\x08\1\0\0\0\0\0\0{"w":{}}', "not an ONNX model: it is a safetensors file"),
        (b"\x08\x09", "no graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_for_what_it_is(data, message, tmp_path):
    if data is not None:
        (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=message) as error:
        read_model(tmp_path / "m.onnx")
    assert "m.onnx" in str(error.value)


@pytest.mark.parametrize(
    ("data", "entry", "message"),
    [
        (bytes(30), {}, "weights.bin is cut off"),
        (LFS * 2, {}, "Git LFS pointer"),
        (bytes(99), {"location": "other.bin"}, "other.bin is missing"),
        (bytes(99), {"location": "../weights.bin"}, "under the model's folder"),
        (bytes(99), {"location": os.path.abspath("weights.bin")}, "under the model's folder"),
        (bytes(99), {"offset": "-1"}, "whole numbers"),
        (bytes(99), {"length": "4"}, "needs 48 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_external_data_is_checked_up_front(data, entry, message, tmp_path):
    case = CASES["external_data_offsets"]()
    case.files["weights.bin"] = data
    for key, value in entry.items():
        case.model.graph.initializer[0].external_data.add(key=key, value=value)
    with pytest.raises(ModelError, match=f"tensor 'w': .*{message}"):
        read_model(case.save(tmp_path))


def test_external_data_needs_a_folder():
    with pytest.raises(ModelError, match="give the model's path"):
        read_model(CASES["external_data_offsets"]().model)


@pytest.mark.parametrize("in_file", [True, False])
def test_data_must_fill_its_shape(in_file, tmp_path):
    model = scaling(np.arange(3))
    model.graph.initializer[0].CopyFrom(
        onnx.TensorProto(
            name="w", dims=[3], data_type=onnx.TensorProto.INT64, int64_data=[999, 999]
        )
    )
    with pytest.raises(ModelError, match=r"tensor 'w': .*shape \[3\]"):
        read_model(saved(model, tmp_path) if in_file else model)


def test_an_unsupported_element_type_is_named():
    model = model_of([op("Cast", "w", to=1)], {}, w=np.ones(2, ml_dtypes.float8_e5m2))
    with pytest.raises(UnsupportedError, match="initializer 'w': float8e5m2"):
        imported(model)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(sorted(CASES)), st.integers(0, 999), st.integers(0, 255))
def test_a_damaged_file_imports_or_gets_one_of_our_errors(tmp_path_factory, name, place, byte):
    data = bytearray(CASES[name]().model.SerializeToString())
    data[place % len(data)] = byte
    (path := tmp_path_factory.getbasetemp() / "damaged.onnx").write_bytes(data)
    with suppress(Error):
        module, _ = imported(path)
        assert module.body.block.last_op.name == "func.func"


def test_saving_a_model_proto_does_not_import_xdsl():
    code = "import sys, abele.frontend.onnx.files.saving; sys.exit('xdsl' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
