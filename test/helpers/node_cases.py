"""Runs the node cases of the `onnx` package, compiled or in the interpreter."""

import warnings
from copy import deepcopy
from functools import cache

import numpy as np
import onnx
from helpers.onnx_models import imported
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import abele
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.onnx.model import read_model
from abele.frontend.onnx.unsupported import check_support
from abele.protocol.feeds import KnownInput
from abele.support.dtypes import SUB_BYTE_BITS
from abele.support.errors import NeedsElementsError


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def _arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def run_interpreted(model, inputs):
    """As a backend would, but with no passes and no kernels."""
    check_support(read_model(model))
    names = [input.name for input in model.graph.input]
    arrays = dict(zip(names, map(np.asarray, inputs), strict=True))
    shapes = {name: array.shape for name, array in arrays.items()}
    while True:
        try:
            module, read = imported(model, shapes)
            # The IR has the bytes of arrays whose elements are narrower than one.
            given = {n: x.view("u1") if x.dtype in SUB_BYTE_BITS else x for n, x in arrays.items()}
            results = Interpreter(module, read.bound).run(given)
            return [
                results[x.name].view(x.dtype) if x.dtype in SUB_BYTE_BITS else results[x.name]
                for x in read.signature.outputs
            ]
        except NeedsElementsError as error:
            shapes[error.input] = KnownInput.of(shapes[error.input], arrays[error.input])


def check_node_case(case, run=None):
    """Judges as the `onnx` package does. `run` raises `UnsupportedError` to decline."""
    run = run or abele.backend.run_model
    for inputs, outputs in case.data_sets:
        if case.name.startswith(("test_bernoulli", "test_training_dropout")):
            _check_distribution(case, run, _arrays(inputs), _arrays(outputs))
        else:
            got = run(case.model, _arrays(inputs))
            Runner.assert_similar_outputs(_arrays(outputs), got, case.rtol, case.atol)


def _check_distribution(case, run, inputs, outputs, copies=2000):
    """The judge of cases that expect NumPy's draws: an element has a known value or is 0."""
    x, *settings = inputs
    if settings:
        chance = 1 - settings[0]
        values = x / chance, True
    else:
        # The function body that the expanded cases spell out compares the wrong way round.
        chance, values = 1 - x if case.name.endswith("_expanded") else x, [1]
    model, rows = deepcopy(case.model), onnx.TensorShapeProto.Dimension(dim_value=copies)
    model.graph.input[0].type.tensor_type.shape.dim.insert(0, rows)
    results = run(model, [np.stack([x] * copies), *settings])
    assert len(results) == len(outputs)
    is_drawn = results[-1] != 0
    for got, sample, value in zip(results, outputs, values, strict=False):
        assert (got.shape[1:], got.dtype) == (sample.shape, sample.dtype)
        np.testing.assert_allclose(got, is_drawn * value, case.rtol, case.atol)
    assert (abs(is_drawn.mean(0) - chance) <= 5 * np.sqrt(chance * (1 - chance) / copies)).all()


def judge(case):
    """A verdict, which is passed, refused, noisy or wrong, and the message that goes with it."""
    try:
        check_node_case(case)
    except abele.UnsupportedError as error:
        return "refused", str(error)
    except Exception as error:
        is_noisy = isinstance(error, AssertionError) and _is_exact_inverse_dft(case)
        return "noisy" if is_noisy else "wrong", f"{type(error).__name__}: {error}"
    return "passed", ""


def _is_exact_inverse_dft(case):
    """Two cases expect an f32 FFT's 1.9e-7 where the answer is 0, so f64 must judge instead."""
    if not case.name.startswith("test_dft_inverse"):
        return False
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    (got,) = abele.backend.run_model(case.model, inputs)
    return np.allclose(got, np.stack([exact.real, exact.imag], -1), case.rtol, case.atol)
