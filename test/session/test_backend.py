import numpy as np
import pytest
from helpers import small_models as models
from helpers.onnx_models import i64, model_of, op, ramp
from onnx import numpy_helper

import abele

RESHAPE = models.parse("""fold (float[2, 4] x, int64[2] to) => (float[A, B] y) {
    positive = Relu(x)
    y = Reshape(positive, to)
}""")


def test_inputs_come_by_position_by_name_or_alone():
    prepared, x = abele.backend.prepare(models.layer()), models.rows(2)
    for inputs in ([x], (numpy_helper.from_array(x),), {"x": x}, x):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs, [models.layer_result(x)])
        assert outputs["y"] is outputs[0]
    with pytest.raises(abele.InputError, match=r"takes 1 input\(s\), got 2.*'x'"):
        prepared.run([x, x])


def test_only_the_cpu_is_a_device():
    assert abele.backend.supports_device("CPU")
    assert not abele.backend.supports_device("CUDA")
    with pytest.raises(abele.UnsupportedError, match="'CUDA'"):
        abele.backend.run_model(models.layer(), [models.rows(2)], "CUDA")


def test_an_input_that_decides_a_shape_is_compiled_in_and_no_other(tmp_path):
    with abele.InferenceSession(models.save(RESHAPE, tmp_path / "m.onnx")) as session:
        for step, shape in enumerate([(4, 2), (1, 8), (4, 2)]):
            x = ramp(2, 4) - step
            (y,) = session.run(None, {"x": x, "to": i64(shape)})
            np.testing.assert_array_equal(y, np.maximum(x, 0).reshape(shape), strict=True)
        text = session.ir(after="import-onnx")
    assert text.count("exchange.host_load") == 1
    assert "graph.relu" in text


def test_the_printed_pipeline_carries_such_an_input(in_tmp_path, abele_cli, abele_opt):
    models.save(RESHAPE, "m.onnx")
    np.savez("x.npz", x=ramp(2, 4), to=i64([8, 1]))
    pipeline = abele_cli("plan", "m.onnx", "--input", "x.npz", "--print-pipeline").check().out
    assert "to:2=8;1" in pipeline
    abele_opt("m.onnx", "-p", pipeline.strip(), "-o", "m.mlir").check()
    for model in ("m.onnx", "m.mlir"):
        abele_cli("run", model, "--input", "x.npz", "--output", "y.npz").check()
        np.testing.assert_array_equal(np.load("y.npz")["y"], ramp(8, 1), strict=True)
    abele_opt("m.onnx", "-p", 'import-onnx{shapes="to:2=8"}').refused(2, "every element")


def test_an_axis_that_takes_the_models_work_to_find_is_refused():
    nodes = [op("ArgMax", "x", "axis"), op("Unsqueeze", "x axis")]
    with pytest.raises(abele.UnsupportedError, match=r"\(Unsqueeze\).*data of input 'x'"):
        abele.InferenceSession(model_of(nodes, {"x": ramp(4)}))
