"""A quick, seeded share of `make fuzz`. It stops at the kernels' source, and compiles none."""

from pathlib import Path
from random import Random

import onnx
import pytest
from google.protobuf.message import DecodeError
from helpers.mutants import TRIALS, name_of
from helpers.mutants.texts import mutate_bytes
from helpers.onnx_models import i64, model_of, noise, op
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import abele
from abele.frontend.onnx.model import read_model

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@settings(
    max_examples=500,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(random=st.randoms(use_true_random=True))
def test_our_reader_finds_the_weights_that_protobuf_finds(random):
    model = model_of([op("Add", "w b")], {}, w=noise(2, 3), b=i64([1, -1]))
    for kind, values in ((onnx.TensorProto.INT32, [-1, 300]), (onnx.TensorProto.FLOAT, [1, 2])):
        model.graph.initializer.append(onnx.helper.make_tensor(f"t{kind}", kind, [2], values))
    Path("m.onnx").write_bytes(data := mutate_bytes(model.SerializeToString(), random))
    try:
        ours = {name: weight.read() for name, weight in read_model("m.onnx").weights.items()}
        theirs = onnx.ModelProto.FromString(data).graph.initializer
    # We pass over the elements of a type that we do not support, damaged or not.
    except (abele.Error, DecodeError):
        return
    for tensor in (tensor for tensor in theirs if tensor.name in ours):
        assert ours[tensor.name].tobytes() == numpy_helper.to_array(tensor).tobytes()


SHARES = {
    "ONNX ops": 30,
    "IR of lit": 100,
    "checkpoints": 30,
    "ONNX decoders": 1,
    "IR of passes": 2,
    "IR of kernels": 0,
}


@pytest.mark.parametrize("kind", TRIALS)
def test_damaged_files_give_at_most_one_message(kind, tmp_path, monkeypatch):
    for number in range(SHARES.get(kind, 6)):
        (folder := tmp_path / name_of(kind, number)).mkdir()
        monkeypatch.chdir(folder)
        TRIALS[kind](Random(folder.name), runs=False)
