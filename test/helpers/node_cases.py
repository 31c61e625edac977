"""Runs the node cases of the `onnx` package through the importer."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
from helpers.onnx_models import assert_same, interpret
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from abele.support.errors import UnsupportedError


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def _arrays(infos, values):
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    return {
        info.name: np.asarray(array) if info.type.HasField("tensor_type") else np.zeros(())
        for info, array in zip(infos, arrays, strict=True)
    }


def check_node_case(case):
    """Inputs that decide a shape become initializers. Raises `UnsupportedError` to decline."""
    for inputs, outputs in case.data_sets:
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        inputs = _arrays(model.graph.input, inputs)
        while True:
            try:
                got = interpret(model, inputs)
                break
            except UnsupportedError as error:
                if not (match := re.search(r"the data of input '(.*?)'", str(error))):
                    raise
                tensor = numpy_helper.from_array(inputs.pop(match[1]), match[1])
                model.graph.initializer.append(tensor)
        narrow = [array for array in got.values() if array.dtype.name == "bfloat16"]
        rtol = max(case.rtol, 2**-6) if narrow else case.rtol
        assert_same(got, _arrays(model.graph.output, outputs), rtol, case.atol)
