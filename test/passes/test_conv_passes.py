"""Rewritten convolutions give the oracle's results, and multiply no inserted zero."""

from math import prod

import numpy as np
import pytest
from helpers import conv_oracle
from helpers.programs import check, noise, program
from hypothesis import given, settings
from xdsl.dialects import func

from abele.dialects import graph
from abele.dialects.interpreter import Interpreter
from abele.dialects.module import new_module
from abele.dialects.types import shape_of, size_of, tensor_type
from abele.passes.convolution.decompose import DecomposeConvPass
from abele.passes.convolution.spread_taps import SpreadTapsPass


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
