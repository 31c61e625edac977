"""Each elementwise op's scalar form gives what its NumPy meaning gives, in every element type."""

from itertools import product

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.test import TestOp as Opaque
from xdsl.utils.exceptions import VerifyException

from abele.dialects import graph
from abele.dialects.reference.semantics import evaluate
from abele.dialects.types import tensor_type
from abele.lowering.to_tile.legalize import LEGALIZING_PATTERNS
from abele.passes.utils.rewriting import apply_patterns
from abele.support.dtypes import BOOL, DTYPES, is_float

KINDS = [
    kind for kind in graph.Graph.operations if issubclass(kind, graph.UnaryOp | graph.BinaryOp)
]


def samples(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if is_float(dtype):
        return np.array([0.0, -0.0, 0.5, -1.5, 2.5, 3, -9, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -3, 7, 70]).astype(dtype)
    return np.concatenate([small, np.array([limits.min, limits.max], dtype)])


def check(build, *arrays):
    source = Opaque(result_types=[tensor_type(a.shape, a.dtype) for a in arrays])
    op = build(*source.results)
    (expected,) = evaluate(op, arrays)
    module = ModuleOp([source, op, sink := Opaque([op.result])])
    apply_patterns(module, LEGALIZING_PATTERNS)
    module.verify()
    fused = sink.operands[0].owner
    assert isinstance(fused, graph.FusedOp)
    (actual,) = evaluate(fused, arrays)
    if isinstance(op, graph.GeluOp | graph.GeluTanhOp):
        tolerance = {2: 1e-2, 4: 1e-6, 8: 1e-14}[actual.itemsize]
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), *[tolerance] * 2)
    else:
        assert actual.dtype == expected.dtype
        assert str(actual.tolist()) == str(expected.tolist()), arrays[0].dtype


def operands(dtype, count):
    values = samples(dtype)
    return (values[:, None], values)[:count]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_arithmetic(kind):
    for dtype in DTYPES.values():
        arrays = operands(dtype, 1 if issubclass(kind, graph.UnaryOp) else 2)
        if kind.DOMAIN.holds(dtype):
            check(kind, *arrays)
        else:
            with pytest.raises(VerifyException, match="elements must be"):
                check(kind, *arrays)


def test_comparisons():
    for predicate, dtype in product(graph.Predicate, DTYPES.values()):
        check(lambda a, b, p=predicate: graph.CompareOp(p, a, b), *operands(dtype, 2))


def test_select():
    for dtype in DTYPES.values():
        check(graph.SelectOp, samples(BOOL)[:, None, None], *operands(dtype, 2))


def test_casts():
    for source, target in product(DTYPES.values(), repeat=2):
        (values,) = operands(source, 1)
        if is_float(source) and target.kind in "iu":
            # Beyond the integer's range the result is undefined.
            values = np.array([0, 0.9, 2.5, 100, 200 if target.kind == "u" else -7.9], source)
        check(lambda x, target=target: graph.CastOp(x, target), values)


def test_an_f64_is_rounded_to_f16_once():
    check(lambda x: graph.CastOp(x, DTYPES["f16"]), np.array([1 + 2**-11 + 2**-30]))
