"""The reference semantics of graph ops, against an oracle and values worked by hand."""

import numpy as np
import pytest
from helpers import conv_oracle
from hypothesis import given, settings
from xdsl.dialects.test import TestOp as Opaque

from abele.dialects import graph
from abele.dialects.graph import Combiner, Window
from abele.dialects.reference.semantics import SEMANTICS, evaluate
from abele.dialects.types import tensor_type
from abele.passes.utils.scalar_forms import SCALAR_FORMS
from abele.support.errors import InputError

NAN, INF = np.nan, np.inf


def run(build, *operands):
    arrays = [np.asarray(operand) for operand in operands]
    source = Opaque(result_types=[tensor_type(a.shape, a.dtype) for a in arrays])
    return evaluate(build(*source.results), arrays)[0]


def ops_derived_from(base):
    return {kind for kind in graph.Graph.operations if issubclass(kind, base)}


def test_every_op_that_computes_has_reference_semantics():
    assert SEMANTICS.keys() == ops_derived_from(graph.TensorOp | graph.FusedOp | graph.InitOp)


def test_every_elementwise_op_has_a_scalar_form():
    assert SCALAR_FORMS.keys() == ops_derived_from(graph.ElementwiseOp)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(conv_oracle.convolutions())
def test_conv_matches_the_oracle(case):
    x, w, windows, groups = case
    result = run(lambda x, w: graph.ConvOp(x, w, windows, groups), x, w)
    np.testing.assert_array_equal(result, conv_oracle.conv(*case), strict=True)


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        (Window(), [21, 32, 43, 54]),
        (Window(dilation=2), [1, 20, 2, 30, 3, 40, 4, 50]),
        (Window(pad=(1, 0), flip=True), [45, 34, 23, 12, 1]),
        (Window(kernel_truncate=(1, 0)), [10, 20, 30, 40, 50]),
        (Window(kernel_dilation=2), [31, 42, 53]),
        (Window(kernel_pad=(1, 0), kernel_flip=True), [12, 23, 34]),
        (Window(output_truncate=(1, 0), stride=2, output_pad=(0, 1)), [32, 54, 0]),
    ],
)
def test_each_transform_of_a_window(window, expected):
    result = run(lambda x, w: graph.ConvOp(x, w, [window]), [[[1, 2, 3, 4, 5]]], [[[1, 10]]])
    assert result.ravel().tolist() == expected


def pool(combiner):
    return lambda x: graph.PoolOp(combiner, x, [2], [Window(pad=(1, 1), stride=2)])


def scatter(combiner):
    return lambda updates, x, index: graph.ScatterOp(combiner, updates, x, [index], 0)


@pytest.mark.parametrize(
    ("build", "operands", "expected"),
    [
        (graph.DivOp, ([7, -7, 7, 7], [2, 2, -2, 0]), [3, -3, -3, 0]),
        (graph.RemOp, ([7, -7, 7], [2, 2, -2]), [1, -1, 1]),
        (graph.PowOp, ([2, 2, -1, 0], [3, -1, -3, 0]), [8, 0, -1, 1]),
        (graph.ShiftLeftOp, ([1, 1], [3, 64]), [8, 0]),
        (graph.ShiftRightOp, ([-8, -8], [1, 64]), [-4, -1]),
        (graph.RoundOp, ([0.5, 1.5, 2.5],), [0, 2, 2]),
        (graph.ReluOp, ([-1, NAN, 2],), [0, NAN, 2]),
        (pool(Combiner.MAX), ([[[-1, -2, -3, -4]]],), [[[-1, -2, -4]]]),
        (pool(Combiner.SUM), ([[[1, 2, 3, 4]]],), [[[1, 5, 4]]]),
        (scatter(Combiner.SUM), ([1, 2, 3], [10, 20], [0, -1, 0]), [14, 22]),
        (scatter(Combiner.REPLACE), ([1, 2, 3], [10, 20], [0, -1, 0]), [3, 2]),
        (lambda x: graph.ArgReduceOp(Combiner.MAX, x, 0, last=True), ([5, 1, 5, 2],), [2]),
        (lambda x: graph.ArgReduceOp(Combiner.MIN, x, 0), ([1, NAN, 0],), [1]),
        (lambda x: graph.ArgSortOp(x, 0, descending=True), ([1, 2, NAN, 2],), [2, 1, 3, 0]),
        (lambda x: graph.SoftmaxOp(x, 0), ([1000.0, 1000.0, -INF],), [0.5, 0.5, 0]),
        (lambda x: graph.SoftmaxOp(x, 0), ([-INF, -INF],), [NAN, NAN]),
        (lambda x: graph.SoftmaxOp(x, 0, safe=True), ([-INF, -INF],), [0, 0]),
        (lambda x: graph.NormalizeOp(x, 0, 3, centered=True), ([1.0, 3.0],), [-0.5, 0.5]),
        (lambda x: graph.NormalizeOp(x, 0, 11, centered=False), ([1.0, 3.0],), [0.25, 0.75]),
    ],
)
def test_values_worked_by_hand(build, operands, expected):
    np.testing.assert_array_equal(run(build, *operands), expected)


def test_half_precision_accumulates_in_single():
    ones = np.ones((1, 4096), np.float16)
    assert run(graph.MatmulOp, ones, ones.T).item() == 4096


@pytest.mark.parametrize("index", [2, -3])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(InputError, match=f"index {index} is out of range for an axis of size 2"):
        run(lambda x, i: graph.GatherOp(x, [i], 0), [1.0, 2.0], [0, index])
