"""Small ONNX models, and ways to run them through the importer and through onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from abele.dialects.module import new_module
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.onnx.import_pass import ImportOnnxPass
from abele.frontend.onnx.model import read_model


def f32(values):
    return np.asarray(values, np.float32)


def i64(values):
    return np.asarray(values, np.int64)


def i32(values):
    return np.asarray(values, np.int32)


def u8(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def ramp(*shape):
    return f32(np.arange(np.prod(shape))).reshape(shape)


def noise(*shape):
    return f32(np.random.default_rng(shape).standard_normal(shape))


def op(kind, inputs, outputs="y", **attributes):
    """A node, whose inputs and outputs are words. An underscore leaves one out."""
    inputs, outputs = ([word.strip("_") for word in words.split()] for words in (inputs, outputs))
    return helper.make_node(kind, inputs, outputs, **attributes)


def info(name, array=None):
    if array is None:
        return onnx.ValueInfoProto(name=name)
    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element, array.shape)


def graph_of(nodes, inputs, outputs, **initializers):
    """Inputs and outputs are arrays by name, or just names in a string."""

    def infos(values):
        values = dict.fromkeys(values.split()) if isinstance(values, str) else values
        return [info(*item) for item in values.items()]

    tensors = [numpy_helper.from_array(array, name) for name, array in initializers.items()]
    return helper.make_graph(nodes, "graph", infos(inputs), infos(outputs), tensors)


def model_of(nodes, inputs, outputs="y", opset=20, **initializers):
    graph = graph_of(nodes, inputs, outputs, **initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def imported(source, shapes=None, fetch=()):
    """The verified module, and the model that was read."""
    model, module = read_model(source), new_module()
    ImportOnnxPass.of(shapes or {}, fetch).import_into(module, model)
    module.verify()
    return module, model


def interpret(source, inputs, fetch=()):
    module, model = imported(source, {name: x.shape for name, x in inputs.items()}, fetch)
    return Interpreter(module, model.bound).run(inputs)


def run_onnxruntime(source, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    assert list(got) == list(want)
    for name, array in want.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind in "biu":
            np.testing.assert_array_equal(got[name], array, name)
        else:
            pair = got[name].astype(np.float64), array.astype(np.float64)
            np.testing.assert_allclose(*pair, rtol=rtol, atol=atol, err_msg=name)
