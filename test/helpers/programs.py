"""Builds a module from a Python function on graph values, and checks it against NumPy."""

import numpy as np
from helpers.compiled import load
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from abele.dialects import exchange, graph
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import tensor_type
from abele.support.dtypes import is_float


def noise(*shape, dtype=np.float32):
    values = np.random.default_rng([len(shape), *shape]).standard_normal(shape)
    return np.asarray(values if is_float(np.dtype(dtype)) else values * 30 // 1 % 100).astype(dtype)


def program(compute, *arrays):
    """`compute` takes an emitter and the inputs, and gives one value or a list of them."""
    main = func.FuncOp("main", ((), ()))
    builder = Builder(InsertPoint.at_end(main.body.block))
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    values = [
        builder.insert(exchange.HostLoadOp(name, tensor_type(array.shape, array.dtype))).result
        for name, array in inputs.items()
    ]
    results = compute(graph.Emitter(builder), *values)
    for n, result in enumerate(results if isinstance(results, list) else [results]):
        builder.insert(exchange.HostStoreOp(f"y{n}", result))
    builder.insert(func.ReturnOp())
    return ModuleOp([main]), inputs


def check(compute, *arrays, tolerance=2e-6, passes=(), **options):
    """The kernels give the interpreter's results, within `tolerance` of the largest."""
    module, inputs = program(compute, *arrays)
    expected = Interpreter(module).run(inputs)
    for kind in passes:
        kind().rewrite(module)
    outputs = load(module, **options).run(inputs)
    assert outputs.keys() == expected.keys()
    for name, wanted in expected.items():
        actual = outputs[name]
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        if is_float(wanted.dtype):
            actual, wanted = actual.astype(float), wanted.astype(float)
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, wanted, err_msg=name)
    return outputs
