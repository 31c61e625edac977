"""Every gradient rule gives what finite differences give, in float64."""

from functools import partial

import numpy as np
import pytest
from helpers import conv_oracle
from helpers.training import check_gradients, gradients, normal, ops_of, program
from hypothesis import given, settings

from abele.dialects import graph
from abele.dialects.graph import Combiner, Window
from abele.dialects.graph.expr import concat
from abele.passes.training.autodiff.rules import RULES, STEP_FUNCTIONS

WITHOUT_GRADIENT = {
    # No float goes in.
    *(graph.ConstantOp, graph.IotaOp, graph.RandomOp, graph.ReadOp, graph.VariableOp),
    *(graph.InitOp, graph.SizesOp, graph.ExtentOp),
    *(graph.NotOp, graph.AndOp, graph.OrOp, graph.XorOp, graph.ShiftLeftOp, graph.ShiftRightOp),
    # It is there to have none.
    graph.StopGradientOp,
    # No float tensor comes out.
    *(graph.CompareOp, graph.ArgReduceOp, graph.ArgSortOp, graph.AssignOp, graph.GradientOp),
    *(graph.QuantizeOp, graph.BindOp, graph.CheckOp, graph.SuppressOp),
    # Gone before differentiation, since the program is pure by then.
    *(graph.BorrowOp, graph.CopyOp, graph.CallMarkOp),
    # Only a decoder's program has them, and it does not train.
    *(graph.AppendOp, graph.CachedAttentionOp),
    # Made by differentiation, or after it.
    *(graph.UnpoolOp, graph.PackOp, graph.FusedOp, graph.RemfOp, graph.YieldOp),
    *(graph.AttentionGradientOp, graph.AssignPartOp, graph.PackBlocksOp, graph.GatherBlocksOp),
    graph.GatherPanelsOp,
    # The sweep has its rule, which `test_attention_gradient.py` checks.
    graph.AttentionOp,
}

GRAPH_RULES = set(RULES) & set(graph.Graph.operations)
"""The rule for an all-reduce takes several replicas, and is checked with their passes."""

ONLY_IN_F32 = {graph.QuantizedMatmulOp}
"""The ops whose rule is checked against that of a plain matmul, with quantised weights."""

X, Y, POSITIVE = normal(2, 3), normal(3), np.abs(normal(2, 3, seed=1)) + 0.5
WITH_ZEROS = np.array([[2.0, 0, 3, 4], [0, 5, 0, 6], [1, 2, 3, 4]])


def indices(x, values):
    return x.wrap(x.emit.constant(values, np.dtype(np.int64)))


def unary(kind, *settings):
    return lambda x: x.wrap(kind(x.value, *settings))


def scatter(combiner):
    return lambda x, updates: x.scatter([indices(x, [1, 3, 1, -4])], 1, updates, combiner)


def pool(combiner, *windows):
    return lambda x: x.wrap(graph.PoolOp(combiner, x.value, [3, 2], windows))


def cross_entropy(labels, ignore):
    return lambda x: x.wrap(graph.CrossEntropyOp(x.value, indices(x, labels).value, ignore))


def dynamic_slice(x, is_known):
    index = indices(x, 1) if is_known else indices(x, 0) + 1
    return x.wrap(graph.DynamicSliceOp(x.value, index.value, 1, 2, 2, 1))


def dynamic_update(x, update):
    return x.wrap(graph.DynamicUpdateOp(update.value, x.value, indices(x, 1).value, 1))


def dequantize(scale, zero):
    stored = scale.emit.constant([[7, 200, 31], [90, 3, 255]], np.dtype("u1"))
    blocks = graph.Quantization(bits=4, signed=True, block=2, axis=1)
    return scale.wrap(graph.DequantizeOp(stored, scale.value, zero.value, blocks, shape=(2, 5)))


def split(x):
    a, b, c = (x.slice({1: part}) for part in (range(1, 3), range(5, 7), range(3, 5)))
    return a * b + c


_OF_ANY = "Neg Abs Relu Exp Expm1 Sin Cos Tanh Erf Sigmoid Gelu GeluTanh"
_BINARY = "Add Sub Mul Div Rem Pow Atan2 Max Min"
_POOLED = Window(pad=(1, 2), stride=2), Window(kernel_dilation=2)

CASES = {
    **{name: (unary(getattr(graph, f"{name}Op")), X) for name in _OF_ANY.split()},
    **{name: (unary(getattr(graph, f"{name}Op")), POSITIVE) for name in ("Log", "Log1p", "Sqrt")},
    **{
        name: (lambda a, b, name=name: a.apply(getattr(graph, f"{name}Op"), b), POSITIVE, Y)
        for name in _BINARY.split()
    },
    **{f"power {n}": (lambda x, n=n: x**n, WITH_ZEROS - 1) for n in (0, 1, 2, 3)},
    "equal maxima": (lambda a, b: a.maximum(b), Y, Y),
    "steps": (lambda x: x * x.apply(graph.FloorOp) + x.apply(graph.RoundOp), X),
    "select": (lambda a, b: a.where(a > b, b), X, Y),
    "cast": (
        lambda x: x.wrap(graph.CastOp(x.value, x.dtype)) * x.cast(np.dtype("i4")).cast(x.dtype),
        X,
    ),
    "both operands": (lambda x: x * x, X),
    "stretched axes": (lambda a, b, c: a * b + c, normal(2, 1, 3), normal(4, 1), normal()),
    "reshape": (lambda x: x.reshape(3, 1, 2), X),
    "transpose": (lambda x: x.transpose(1, 2, 0), normal(2, 3, 4)),
    "broadcast": (lambda x: x.broadcast((2, 3, 4)), normal(3, 1)),
    "slice": (lambda x: x.slice({0: range(1, 5, 3), 1: range(5, 0, -2)}), normal(5, 7)),
    "empty slice": (lambda x: x.slice({0: range(0)}), X),
    "overlapping slices": (lambda x: x.slice({1: range(2)}) * x.slice({1: range(1, 3)}), X),
    "split": (split, normal(2, 8)),
    "dynamic slice": (partial(dynamic_slice, is_known=True), normal(2, 6)),
    "dynamic slice at a computed index": (partial(dynamic_slice, is_known=False), normal(2, 6)),
    "dynamic update": (dynamic_update, normal(2, 4), normal(2, 2)),
    "concat": (lambda a, b: concat([a, b, a], 1), X, normal(2, 2)),
    "gather": (lambda x: x.gather([indices(x, [[2, 0], [2, -1]])], 1), X),
    "gather by two": (lambda x: x.gather([indices(x, [[1], [0]]), indices(x, [2, 2])], 0), X),
    **{
        f"scatter {combiner}": (scatter(combiner), normal(3, 4), normal(3, 4, seed=1))
        for combiner in set(Combiner) - {Combiner.MEAN}
    },
    "scatter prod of zeros": (scatter(Combiner.PROD), WITH_ZEROS, WITH_ZEROS[::-1]),
    **{
        f"reduce {combiner}": (lambda x, c=combiner: x.reduce(c, [0, 2]), normal(2, 3, 2))
        for combiner in set(Combiner) - {Combiner.REPLACE}
    },
    "reduce prod of zeros": (lambda x: x.reduce(Combiner.PROD, [1]), WITH_ZEROS),
    "reduce max of equals": (lambda x: x.reduce(Combiner.MAX, [0]), np.array([1.0, 2, 2])),
    "scan sum": (lambda x: x.wrap(graph.ScanOp(Combiner.SUM, x.value, 0)), WITH_ZEROS),
    "scan prod": (lambda x: x.wrap(graph.ScanOp(Combiner.PROD, x.value, 1)), WITH_ZEROS),
    "softmax": (unary(graph.SoftmaxOp, 0), X),
    "log softmax": (unary(graph.SoftmaxOp, 1, True), X),
    "layer norm": (unary(graph.NormalizeOp, 1, 0.1, True), X),
    "rms norm": (unary(graph.NormalizeOp, 0, 0.1, False), X),
    "cross-entropy": (cross_entropy([[2, -100], [0, 2]], -100), normal(2, 2, 3)),
    "cross-entropy ignoring a class": (cross_entropy([1, 2], 1), X),
    "cross-entropy of one row": (cross_entropy(1, None), Y),
    "max pool": (pool(Combiner.MAX, *_POOLED), normal(1, 2, 5, 4)),
    "sum pool": (pool(Combiner.SUM, *_POOLED), normal(1, 2, 5, 4)),
    "conv": (
        lambda x, w: x.wrap(graph.ConvOp(x.value, w.value, _POOLED, 2)),
        normal(2, 4, 3, 3),
        normal(2, 2, 2, 2),
    ),
    "dequantize": (dequantize, X, normal(1, 3)),
    "matmul": (lambda a, b: a.matmul(b), X, normal(3, 4)),
}


def weighted(function, *arrays):
    """A program whose loss gives each result of the function a weight of its own."""

    def loss(**tensors):
        y = function(*tensors.values())
        return (y * y.like(normal(*y.shape, seed=7))).total()

    return program(loss, {f"w{position}": array for position, array in enumerate(arrays)})


def test_every_op_has_a_rule_or_needs_none():
    assert set(graph.Graph.operations) - WITHOUT_GRADIENT - STEP_FUNCTIONS == GRAPH_RULES


def test_every_rule_has_a_case():
    used = {type(op) for case in CASES.values() for op in weighted(*case).walk()}
    assert used >= GRAPH_RULES - ONLY_IN_F32


@pytest.mark.parametrize("name", sorted(CASES))
def test_rule(name):
    check_gradients(weighted(*CASES[name]))


@pytest.mark.parametrize("flags", [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize(
    "batches", [((2,), ()), ((), (2,)), ((2, 1), (1, 2)), ((2,), (1, 1)), ((1,), ())], ids=str
)
@pytest.mark.parametrize("sizes", [(1, 3, 4), (3, 2, 1)], ids=str)
def test_matmul(flags, batches, sizes):
    matrices = [
        shape[::-1] if flag else shape
        for shape, flag in zip((sizes[:2], sizes[1:]), flags, strict=True)
    ]
    arrays = [normal(*batch, *shape) for batch, shape in zip(batches, matrices, strict=True)]
    check_gradients(weighted(lambda a, b: a.matmul(b, *flags), *arrays))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(conv_oracle.convolutions())
def test_conv_gradients_are_adjoint_to_the_oracle_for_any_window(case):
    x, w, windows, groups = case
    x, w = x.astype(float), w.astype(float)
    module = weighted(lambda x, w: x.wrap(graph.ConvOp(x.value, w.value, windows, groups)), x, w)
    dx, dw = gradients(module, ["w0", "w1"]).values()
    u, v = normal(*x.shape, seed=2), normal(*w.shape, seed=3)
    for slope, operands in ((dx * u, (u, w)), (dw * v, (x, v))):
        y = conv_oracle.conv(*operands, windows, groups)
        assert slope.sum() == pytest.approx((y * normal(*y.shape, seed=7)).sum())


def test_max_pooling_routes_to_the_first_of_equal_maxima_and_never_to_padding():
    def loss(x):
        return x.wrap(graph.PoolOp(Combiner.MAX, x.value, [2], [Window(pad=(1, 0))])).total()

    module = program(loss, {"x": np.array([[[-np.inf, 3, 3, 1, 1]]])})
    assert gradients(module, ["x"])["x"].tolist() == [[[1, 2, 1, 1, 0]]]


@pytest.mark.parametrize("log", [False, True])
def test_a_safe_softmax_gives_a_masked_row_no_gradient(log):
    def softmax(x, safe):
        return x.wrap(graph.SoftmaxOp(x.value, 1, log, safe))

    masked = weighted(partial(softmax, safe=True), np.array([[1.0, 2], [-np.inf, -np.inf]]))
    plain = weighted(partial(softmax, safe=False), np.array([[1.0, 2], [0, 0]]))
    got, wanted = (gradients(module, ["w0"])["w0"] for module in (masked, plain))
    np.testing.assert_array_equal(got, [wanted[0], [0, 0]])


def test_half_precision_gradients_are_f32_and_do_not_underflow():
    x = np.full((1, 2), 2.0**-12, np.float16)
    module = program(lambda x, w: (x.matmul(w) * 2.0**-14).total(), {"w": x.T}, {"x": x})
    got = gradients(module, ["w"], {"x": x})["w"]
    np.testing.assert_array_equal(got, np.float32([[2.0**-26]] * 2), strict=True)
    assert not ops_of(module, graph.CastOp)
