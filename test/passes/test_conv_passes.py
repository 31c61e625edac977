"""Rewritten convolutions give the oracle's results, and multiply no inserted zero."""

from math import prod

import numpy as np
import pytest
from helpers import conv_oracle
from helpers.programs import check, noise, program
from hypothesis import given, settings
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.ir import Block, Region
from xdsl.rewriter import InsertPoint

from abele.dialects import graph
from abele.dialects.exchange import HostLoadOp, HostStoreOp
from abele.dialects.graph.expr import Expr
from abele.dialects.graph.formulas.conv_gradients import input_gradient, kernel_gradient
from abele.dialects.module import new_module
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.types import shape_of, size_of, tensor_type
from abele.passes.convolution.decompose import DecomposeConvPass
from abele.passes.convolution.spread_taps import SpreadTapsPass
from abele.support.dims import symbol


def decomposed(x, w, windows, groups):
    function = func.FuncOp("main", ([tensor_type(a.shape, a.dtype) for a in (x, w)], []))
    conv = graph.ConvOp(*function.args, windows, groups)
    function.body.block.add_ops([conv, func.ReturnOp(conv)])
    function.update_function_type()
    module = new_module()
    module.body.block.add_op(function)
    DecomposeConvPass().rewrite(module)
    module.verify()
    return module, [op for op in module.walk() if isinstance(op, graph.ConvOp)]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(conv_oracle.convolutions())
def test_results_match_the_oracle(case):
    module, convs = decomposed(*case)
    assert all(window.is_plain for conv in convs for window in conv.window.data)
    (result,) = Interpreter(module).call("main", case[:2])
    np.testing.assert_array_equal(result, conv_oracle.conv(*case), strict=True)


def test_a_transposed_convolution_costs_a_quarter_of_the_dilated_one():
    window = graph.Window(dilation=2, pad=(2, 2), kernel_flip=True)
    _, convs = decomposed(np.ones((1, 1, 8, 8)), np.ones((1, 1, 4, 4)), [window] * 2, 1)
    products = sum(size_of(conv.result) * prod(shape_of(conv.kernel)) for conv in convs)
    assert products == 16 * 16 * 4 * 4 // 4


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float16, 1e-3)])
def test_spread_taps_give_the_same_result(dtype, tolerance):
    def compute(emit, x, w):
        windows = [graph.Window(stride=2), graph.Window(pad=(4, 1), kernel_dilation=2)]
        return emit(graph.ConvOp(x, w, windows))

    arrays = noise(2, 20, 60, 50, dtype=dtype), noise(3, 20, 2, 7, dtype=dtype)
    module, _ = program(compute, *arrays)
    SpreadTapsPass().rewrite(module)
    assert [shape_of(op.kernel)[0] for op in module.walk() if isinstance(op, graph.ConvOp)] == [21]
    check(compute, *arrays, passes=[SpreadTapsPass], tolerance=tolerance)


@pytest.mark.parametrize("seed", range(12))
def test_open_sides_give_the_oracles_convolution_and_its_adjoints(seed):
    rng = np.random.default_rng(seed)
    stride, dilation, spacing, taps = (int(n) for n in rng.integers(1, 4, 4))
    pad = tuple(int(n) for n in rng.integers(0, 3, 2))
    window = graph.Window(pad=pad, stride=stride, dilation=dilation, kernel_dilation=spacing)
    block = Block()
    emit = graph.Emitter(Builder(InsertPoint.at_end(block)))

    def load(name, *shape):
        op = emit.builder.insert(HostLoadOp(name, tensor_type(shape, np.dtype(np.float64))))
        return Expr(op.result, emit)

    x, w = load("x", symbol("b", 0, 3), 2, symbol("n", 9, 20)), load("w", 3, 2, taps)
    y = x.wrap(graph.ConvOp(x.value, w.value, [window]))
    dx = input_gradient(y, w, x.shape[2:], [window], 1, x.dtype)
    dw = kernel_gradient(y, x, w.shape[2:], [window], 1, x.dtype)
    stores = [HostStoreOp(name, t.value) for name, t in {"y": y, "dx": dx, "dw": dw}.items()]
    block.add_ops([*stores, func.ReturnOp()])
    module = new_module()
    module.body.block.add_op(func.FuncOp("main", ([], []), Region(block)))
    DecomposeConvPass().rewrite(module)
    module.verify()
    for batch, length in [(0, 9), (1, 9), (2, 10), (3, 11), (1, 19), (2, 20)]:
        arrays = {"x": rng.normal(size=(batch, 2, length)), "w": rng.normal(size=w.shape)}
        got = Interpreter(module).run(arrays)
        np.testing.assert_allclose(got["y"], conv_oracle.conv(*arrays.values(), [window], 1))
        for name, array in arrays.items():
            np.testing.assert_allclose((got[f"d{name}"] * array).sum(), (got["y"] ** 2).sum())
