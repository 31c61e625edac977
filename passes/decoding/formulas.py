"""Symbolic evaluation of single elements, which finds what a mask or a position is made of."""

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ...dialects.graph import Combiner, Predicate
from ...dialects.graph.ops.base import broadcast_shapes, replaced
from ...dialects.reference.semantics import evaluate
from ...dialects.specialization import is_closed
from ...dialects.types import dtype_of, rank_of, shape_of
from ...support.dims import Dim, Size, greatest, least, lower, substitute, surely, upper
from ...support.dtypes import BOOL, DType, is_float, is_integer
from ..utils.rewriting import with_operands
from .terms import (
    Application,
    Choice,
    ElementRef,
    Subscripts,
    Term,
    any_index,
    number_of,
    ravel,
    unbroadcast,
    unravel,
)

_ON_SIZES: dict[type[Operation], Callable[[Sequence[Size]], Size]] = {
    graph.AddOp: lambda x: x[0] + x[1],
    graph.SubOp: lambda x: x[0] - x[1],
    graph.MulOp: lambda x: x[0] * x[1],
    graph.NegOp: lambda x: -x[0],
    graph.AbsOp: lambda x: greatest(x[0], -x[0]),
    graph.MinOp: lambda x: least(*x),
    graph.MaxOp: lambda x: greatest(*x),
    graph.CastOp: lambda x: x[0],
}

_NEUTRAL: dict[type[Operation], int] = {graph.AddOp: 0, graph.MulOp: 1, graph.OrOp: 0}


def values_without_data(block: Block) -> set[SSAValue]:
    """The values that follow from constants, sizes and variables, and from no input."""
    found: set[SSAValue] = set()
    for op in block.ops:
        if isinstance(op, graph.TensorOp | graph.ReadOp) and found.issuperset(op.operands):
            found.update(op.results)
    return found


class Formulas:
    """The term of any element of a block's values, simplified under some facts.

    It looks through the ops that have an open size and those that make `without_data`, up to the
    `leaves`. `facts` rewrites symbols so that their ranges prove what is known, as `n = k + d` does
    for `k <= n`. `tabulated` may know a formula for an element that follows from no op.
    """

    def __init__(
        self,
        without_data: Container[SSAValue],
        leaves: Container[SSAValue],
        facts: Mapping[str, Size] | None = None,
        tabulated: Callable[[ElementRef], Term] = lambda element: element,
    ):
        self._without_data, self._leaves, self._facts = without_data, leaves, facts or {}
        self._tabulated = tabulated
        self._known: dict[ElementRef, Term] = {}

    def __call__(self, value: SSAValue, index: Subscripts) -> Term:
        element, op = ElementRef(value, index), value.owner
        if value in self._leaves:
            return element
        if element not in self._known:
            term = None
            if isinstance(op, Operation) and (value in self._without_data or not is_closed(op)):
                kind = graph.ElementwiseOp if isinstance(op, graph.ElementwiseOp) else type(op)
                term = _RULES[kind](self, op, index) if kind in _RULES else None
            self._known[element] = self._pruned(self._tabulated(element)) if term is None else term
        return self._known[element]

    def _pruned(self, term: Term) -> Term:
        if isinstance(term, Choice):
            return self.choice(term.margin, *map(self._pruned, _cases(term)))
        return term

    def proves(self, margin: Size) -> bool:
        """Whether `margin >= 0` is certain."""
        return surely(0, substitute(margin, self._facts))

    def choice(self, margin: Size, then: Term, otherwise: Term) -> Term:
        if then == otherwise or self.proves(margin):
            return then
        if isinstance(margin, int) or self.proves(-1 - margin):
            return otherwise
        return Choice(margin, then, otherwise)

    def apply(self, op: graph.ElementwiseOp, operands: tuple[Term, ...]) -> Term:
        """The op on terms, folded as far as it goes."""
        unknown = [n for n, x in enumerate(operands) if not isinstance(x, int | float)]
        dtype, first = dtype_of(op.result), operands[0]
        if not unknown:
            return _folded(op, operands)
        is_tabular = len(unknown) == 1 or all(map(_numbers, operands))
        if is_tabular and isinstance(x := operands[n := unknown[0]], Choice):
            cases = (self.apply(op, (*operands[:n], y, *operands[n + 1 :])) for y in _cases(x))
            return self.choice(x.margin, *cases)
        if isinstance(op, graph.SelectOp):
            if isinstance(first, Choice) and set(_cases(first)) == {0, 1}:
                return self.choice(first.margin, *(operands[1 if y else 2] for y in _cases(first)))
            if isinstance(first, int) or operands[1] == operands[2]:
                return operands[1 if first else 2]
        neutral = 1 if isinstance(op, graph.AndOp) and dtype == BOOL else _NEUTRAL.get(type(op))
        if neutral in operands:
            return operands[unknown[0]]
        if dtype == BOOL and isinstance(op, graph.AndOp | graph.OrOp) and len(unknown) == 1:
            return operands[1 - unknown[0]]
        sizes = [x for x in operands if isinstance(x, int | Dim)]
        if len(sizes) == len(operands) and is_integer(dtype_of(op.operands[0])):
            if isinstance(op, graph.CompareOp):
                return self._compared(op.predicate.data, sizes[0] - sizes[1])
            if type(op) in _ON_SIZES and _holds(dtype, size := _ON_SIZES[type(op)](sizes)):
                return size
        return Application(op, operands)

    def _compared(self, predicate: Predicate, gap: Size) -> Term:
        """Whether the predicate holds between `gap` and 0."""
        above = int(predicate in (Predicate.GT, Predicate.GE, Predicate.NE))
        equal = int(predicate in (Predicate.EQ, Predicate.GE, Predicate.LE))
        below = int(predicate in (Predicate.LT, Predicate.LE, Predicate.NE))
        if equal == below:
            return self.choice(gap - 1, above, below)
        return self.choice(gap, self.choice(gap - 1, above, equal), below)


def _cases(choice: Choice) -> tuple[Term, Term]:
    return choice.then, choice.otherwise


def _numbers(term: Term) -> set[float]:
    """The numbers among which the term chooses, or none if it may be something else."""
    if isinstance(term, Choice):
        then, otherwise = map(_numbers, _cases(term))
        return then | otherwise if then and otherwise else set()
    return {term} if isinstance(term, int | float) else set()


def _holds(dtype: DType, size: Size) -> bool:
    """Whether the type is of integers, and the size never wraps around in it."""
    if dtype.kind not in "iu":
        return False
    return np.iinfo(dtype).min <= lower(size) and upper(size) <= np.iinfo(dtype).max


def _folded(op: graph.ElementwiseOp, numbers: tuple[Term, ...]) -> Term:
    arrays = [np.asarray(x, dtype_of(y)) for x, y in zip(numbers, op.operands, strict=True)]
    scalars = [graph.ConstantOp(array).result for array in arrays]
    return number_of(evaluate(with_operands(op, scalars, ()), arrays)[0], dtype_of(op.result))


def _elementwise(formula: Formulas, op: graph.ElementwiseOp, index: Subscripts) -> Term:
    operands = (formula(x, unbroadcast(index, shape_of(x))) for x in op.operands)
    return formula.apply(op, tuple(operands))


def _constant(_formula: Formulas, op: graph.ConstantOp, index: Subscripts) -> Term | None:
    at = ravel(index, shape_of(op.result))
    if op.value.is_splat or isinstance(at, int):
        at = 0 if op.value.is_splat else int(at)
        return number_of(op.value.elements[at], dtype_of(op.result))
    return None


def _sizes(formula: Formulas, op: graph.SizesOp, index: Subscripts) -> Term:
    at, term = ravel(index, shape_of(op.result)), op.sizes.data[-1]
    for n, size in reversed([*enumerate(op.sizes.data[:-1])]):
        term = formula.choice(n - at, size, term)
    return term


def _reshape(formula: Formulas, op: graph.ReshapeOp, index: Subscripts) -> Term:
    # Axes that both shapes start or end with keep their symbols, which no division would restore.
    shape = shape_of(op.input)
    old = [axis for axis, size in enumerate(shape) if size != 1]
    new = [(at, size) for at, size in zip(index, shape_of(op.result), strict=True) if size != 1]
    found: dict[int, Size] = {}
    for end in (0, -1):
        while old and new and shape[old[end]] == new[end][1]:
            found[old.pop(end)] = new.pop(end)[0]
    position = ravel(tuple(at for at, _ in new), tuple(size for _, size in new))
    found.update(zip(old, unravel(position, tuple(shape[axis] for axis in old)), strict=True))
    return formula(op.input, tuple(found.get(axis, 0) for axis in range(len(shape))))


def _transpose(formula: Formulas, op: graph.TransposeOp, index: Subscripts) -> Term:
    return formula(op.input, tuple(index[axis] for axis in op.inverse_perm))


def _slice(formula: Formulas, op: graph.SliceOp, index: Subscripts) -> Term:
    pairs = zip(op.spans, index, strict=True)
    return formula(op.input, tuple(span.start + at * span.step for span, at in pairs))


def _concat(formula: Formulas, op: graph.ConcatOp, index: Subscripts) -> Term | None:
    axis = op.axis.value.data
    ends = [*accumulate(shape_of(x)[axis] for x in op.inputs)]
    term = None
    for x, start, end in reversed([*zip(op.inputs, [0, *ends], ends, strict=False)]):
        # The other inputs' cases are computed too, so their indices must stay in range.
        at, last = index[axis] - start, end - start - 1
        at = at if formula.proves(last - at) else least(at, last)
        part = formula(x, replaced(index, axis, at if formula.proves(at) else greatest(at, 0)))
        term = part if term is None else formula.choice(end - 1 - index[axis], part, term)
    return term


def _gather(formula: Formulas, op: graph.GatherOp, index: Subscripts) -> Term | None:
    first, shape = op.axis.value.data, shape_of(op.input)
    end = first + max(map(rank_of, op.indices))
    taken: list[Size] = []
    for x, size in zip(op.indices, shape[first:], strict=False):
        at = formula(x, unbroadcast(index[first:end], shape_of(x)))
        if not isinstance(at, int | Dim) or not (formula.proves(at) or formula.proves(-1 - at)):
            return _uniform(formula, op.input, index[:first], len(op.indices), index[end:])
        taken.append(at if formula.proves(at) else at + size)
    return formula(op.input, (*index[:first], *taken, *index[end:]))


def _uniform(
    formula: Formulas, value: SSAValue, before: Subscripts, count: int, after: Subscripts
) -> int | float | None:
    """The one number that the value holds along `count` axes, between those that are indexed."""
    free = any_index(shape_of(value)[len(before) :][:count], "any")
    term = formula(value, (*before, *free, *after))
    return term if isinstance(term, int | float) else None


def _scatter(formula: Formulas, op: graph.ScatterOp, index: Subscripts) -> Term | None:
    """The update, if each one replaces the element at its own index, as in `x[:, :n] = y`."""
    first, shape = op.axis.value.data, shape_of(op.input)
    space = shape[first:][: len(op.indices)]
    if op.combiner.data != Combiner.REPLACE:
        return None
    if broadcast_shapes([shape_of(x) for x in op.indices]) != space:
        return None
    anywhere = any_index(space, "any")
    targets = tuple(formula(x, unbroadcast(anywhere, shape_of(x))) for x in op.indices)
    return formula(op.updates, index) if targets == anywhere else None


def _times(number: Term, count: Size, dtype: DType) -> Term | None:
    """The sum of so many equal whole numbers, if the type holds it exactly."""
    if not isinstance(number, int | float) or not float(number).is_integer():
        return None
    total = int(number) * count
    if is_float(dtype):
        return total if dtype.itemsize >= 4 and upper(abs(total)) < 1 << 24 else None
    return total if _holds(dtype, total) else None


def _reduce(formula: Formulas, op: graph.ReduceOp, index: Subscripts) -> Term | None:
    shape, axes, combiner = shape_of(op.input), op.axes.get_values(), op.combiner.data

    def at(reduced: Subscripts) -> Term:
        own = (reduced[n] if n in axes else x for n, x in enumerate(index))
        return formula(op.input, tuple(own))

    term, count = at(any_index(shape, "any")), prod(shape[n] for n in axes)
    if combiner == Combiner.SUM:
        return _times(term, count, dtype_of(op.result))
    if not (numbers := _numbers(term)) or not surely(1, count):
        return None
    if combiner in (Combiner.MAX, Combiner.MIN):
        # A bound is the result if an element reaches it, as a token's own key does in a mask.
        bound = max(numbers) if combiner == Combiner.MAX else min(numbers)
        return bound if at(tuple(size - 1 for size in shape)) == bound else None
    return term if len(numbers) == 1 and (combiner == Combiner.MEAN or term in (0, 1)) else None


def _scan(formula: Formulas, op: graph.ScanOp, index: Subscripts) -> Term | None:
    axis = op.row_axis
    number = _uniform(formula, op.input, index[:axis], 1, index[axis + 1 :])
    if number is None or op.combiner.data != Combiner.SUM:
        return None
    return _times(number, index[axis] + 1, dtype_of(op.result))


_RULES: dict[type[Operation], Callable[[Formulas, Any, Subscripts], Term | None]] = {
    graph.ElementwiseOp: _elementwise,
    graph.ConstantOp: _constant,
    graph.IotaOp: lambda _formula, _op, index: index[0],
    graph.SizesOp: _sizes,
    graph.ReshapeOp: _reshape,
    graph.TransposeOp: _transpose,
    graph.BroadcastOp: lambda formula, op, at: formula(
        op.input, unbroadcast(at, shape_of(op.input))
    ),
    graph.SliceOp: _slice,
    graph.ConcatOp: _concat,
    graph.GatherOp: _gather,
    graph.ScatterOp: _scatter,
    graph.ReduceOp: _reduce,
    graph.ScanOp: _scan,
}
"""The formula of an op's element. None means that it has none."""
