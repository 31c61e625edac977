"""A quick, seeded share of `make fuzz`. It stops at the kernels' source, and compiles none."""

from pathlib import Path

import onnx
import pytest
from google.protobuf.message import DecodeError
from helpers import mutants
from helpers.onnx_models import i64, model_of, noise, op
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import abele
from abele.frontend.onnx.model import read_model

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def fuzzed(count):
    seeded = settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seeded(given(random=st.randoms(use_true_random=True))(test))


@fuzzed(500)
def test_our_reader_finds_the_weights_that_protobuf_finds(random):
    model = model_of([op("Add", "w b")], {}, w=noise(2, 3), b=i64([1, -1]))
    for kind, values in ((onnx.TensorProto.INT32, [-1, 300]), (onnx.TensorProto.FLOAT, [1, 2])):
        model.graph.initializer.append(onnx.helper.make_tensor(f"t{kind}", kind, [2], values))
    Path("m.onnx").write_bytes(data := mutants.mutate_bytes(model.SerializeToString(), random))
    try:
        ours = {name: weight.read() for name, weight in read_model("m.onnx").weights.items()}
        theirs = onnx.ModelProto.FromString(data).graph.initializer
    # We pass over the elements of a type that we do not support, damaged or not.
    except (abele.Error, DecodeError):
        return
    for tensor in (tensor for tensor in theirs if tensor.name in ours):
        assert ours[tensor.name].tobytes() == numpy_helper.to_array(tensor).tobytes()


@fuzzed(60)
def test_models_with_other_fields(random):
    model = mutants.mutate_model(random.choice(mutants.sound_models()), random)
    onnx.save(model, "m.onnx")
    mutants.try_file(Path("m.onnx"), runs=False)


@fuzzed(120)
def test_ir_with_other_tokens(random):
    text = mutants.mutate_ir(random.choice(mutants.lit_texts()), random)
    Path("m.mlir").write_text(text, encoding="utf-8")
    mutants.try_file(Path("m.mlir"), runs=False)
