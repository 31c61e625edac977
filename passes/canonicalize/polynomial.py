"""Reading short float expressions as polynomials, whatever their order and brackets."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from math import isclose

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.types import dtype_of
from ..analysis.matching import splat_of

Polynomial = dict[tuple[int, ...], float]
"""The coefficient of each term, keyed by the indices of the unknowns that are its factors.

Terms that cancel stay, with a zero coefficient, since in floats they leave a rounding error.
"""

_MAX_DEPTH = 5


def _add(a: Polynomial, b: Polynomial) -> Polynomial:
    return {term: a.get(term, 0) + b.get(term, 0) for term in a | b}


def _multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    terms: Polynomial = defaultdict(float)
    for left, right in product(a, b):
        terms[tuple(sorted(left + right))] += a[left] * b[right]
    return terms


def _divide(a: Polynomial, b: Polynomial) -> Polynomial | None:
    return _multiply(a, {(): 1 / b[()]}) if list(b) == [()] and b[()] else None


_ARITHMETIC: dict[type[Operation], Callable[[Polynomial, Polynomial], Polynomial | None]] = {
    graph.AddOp: _add,
    graph.MulOp: _multiply,
    graph.DivOp: _divide,
}


def _expand(value: SSAValue, unknowns: Sequence[SSAValue], depth: int) -> Polynomial | None:
    if value in unknowns:
        return {(unknowns.index(value),): 1}
    if (number := splat_of(value)) is not None:
        return {(): number}
    op = value.owner
    if depth == 0 or not isinstance(op, graph.BinaryOp) or type(op) not in _ARITHMETIC:
        return None
    lhs = _expand(op.lhs, unknowns, depth - 1)
    rhs = lhs and _expand(op.rhs, unknowns, depth - 1)
    return lhs and rhs and _ARITHMETIC[type(op)](lhs, rhs)


def computes(value: SSAValue, unknowns: Sequence[SSAValue], wanted: Polynomial) -> bool:
    """Whether the value is this polynomial, up to the rounding of two constants in each term."""
    found = _expand(value, unknowns, _MAX_DEPTH)
    if found is None or found.keys() != wanted.keys():
        return False
    tolerance = float(np.spacing(np.ones((), dtype_of(value))))
    return all(isclose(found[term], wanted[term], rel_tol=tolerance) for term in wanted)


def subexpressions(value: SSAValue) -> list[SSAValue]:
    """The values inside this one's arithmetic, nearest first, which could be its unknowns."""
    found: dict[SSAValue, None] = {}
    level = [value]
    for _ in range(_MAX_DEPTH):
        ops = (
            op for x in level if isinstance(op := x.owner, Operation) and type(op) in _ARITHMETIC
        )
        level = list({x: None for op in ops for x in op.operands if x not in found})
        found.update(dict.fromkeys(level))
    return list(found)
