"""Partial evaluation of the ops that compute with open sizes, element by element.

An element that does not fold holds the question that stopped it. That question is raised only if a
shape needs the element, so sizes that are mere data never cost a compilation.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial, reduce
from math import prod
from operator import add, mul, sub
from typing import Literal

import numpy as np
from xdsl.ir import Operation

from ....dialects import graph
from ....dialects.graph import Combiner, Predicate
from ....dialects.reference.semantics import SEMANTICS, identity_of
from ....dialects.types import dtype_of, shape_of, size_of, static_shape_of
from ....support.dims import (
    Dim,
    Size,
    Undecided,
    at_most,
    decide,
    exactly,
    greatest,
    is_static,
    least,
    lower,
    substitute,
    surely,
    symbol,
    upper,
)
from ....support.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    is_float,
    widened,
)
from ....support.limits import MAX_DECIDING_ELEMENTS, MAX_TABULATED_SIZES

_POSITION = ""
"""The name of the symbol for an element's position in a `Ramp`. No dimension has that name."""

_PRECISION = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}
"""The bits in each float's significand."""

_LARGEST_DIVISOR = 1 << 11
"""The largest denominator that a slope in f32 still tells from its neighbours."""


@dataclass(frozen=True)
class _Comparison:
    """A boolean that is true at some sizes only: `left relation right`, or else its negation."""

    left: Size
    relation: Literal["<=", "=="]
    right: Size
    holds: bool = True

    @property
    def flag(self) -> Size:
        """1 where the boolean is true, and 0 elsewhere."""
        is_equal = self.relation == "=="
        flag = (
            at_most(abs(self.left - self.right), 0) if is_equal else at_most(self.left, self.right)
        )
        return flag if self.holds else 1 - flag


@dataclass(frozen=True, eq=False)
class _Table:
    """A float that follows from one size, as its value at each number that the size can be."""

    size: Dim
    values: Array


Element = float | Dim | _Comparison | _Table | Undecided


@dataclass(frozen=True)
class Ramp:
    """A tensor whose one long axis is open, as an expression of the position on that axis."""

    element: "float | Dim"

    def at(self, position: Size) -> "float | Dim":
        element = self.element
        return substitute(element, {_POSITION: position}) if isinstance(element, Dim) else element


Partial = Array | Ramp | Undecided
"""A tensor that follows from sizes. An array of objects holds an `Element` that is no number."""


def question_about(element: Element) -> Undecided | None:
    """The question that keeps an element from being a number."""
    match element:
        case Undecided():
            return element
        case _Comparison(left, relation, right):
            return Undecided(left, relation, right)
        case _Table(size) | (Dim() as size):
            return Undecided(size, "value")
        case _:
            return None


def first_question(elements: Iterable[Element]) -> Undecided | None:
    return next(filter(None, map(question_about, elements)), None)


def is_numeric(value: Partial) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != object


def fold(op: Operation, operands: Sequence[Partial]) -> Partial:
    """The result of an op with an open size, or with an operand that is not numeric."""
    try:
        for operand in operands:
            if isinstance(operand, Undecided):
                return operand
        arrays = [x for x in operands if isinstance(x, np.ndarray)]
        if len(arrays) < len(operands) or not is_static(shape_of(op.results[0])):
            return _fold_open(op, operands)
        return _packed(op, _fold_elements(op, arrays))
    except Undecided as question:
        return question.with_traceback(None)


def _first_question(elements: Iterable[Element]) -> Undecided:
    question = first_question(elements)
    assert question is not None
    return question


def _packed(op: Operation, elements: object) -> Array:
    """The op's result, as a numeric array if every element is a number."""
    array = np.asarray(elements, object).reshape(static_shape_of(op.results[0]))
    return array if any(map(question_about, array.flat)) else array.astype(dtype_of(op.results[0]))


def _fold_elements(op: Operation, arrays: Sequence[Array]) -> object:
    """The elements of an op's result, where all shapes are static."""
    if isinstance(op, graph.SizesOp):
        return op.sizes.data
    if isinstance(op, graph.ViewOp | graph.ConcatOp):
        if isinstance(op, graph.SliceOp) and not is_static(span.start for span in op.spans):
            raise _first_question([span.start for span in op.spans])
        return SEMANTICS[type(op)](op, *arrays)
    if isinstance(op, graph.GatherOp) and all(map(is_numeric, arrays[1:])):
        return SEMANTICS[type(op)](op, *arrays)
    is_overwriting = isinstance(op, graph.ScatterOp) and op.combiner.data == Combiner.REPLACE
    if is_overwriting and all(map(is_numeric, arrays[2:])):
        return SEMANTICS[type(op)](op, *(x.astype(object) for x in arrays[:2]), *arrays[2:])
    if int(size_of(op.results[0])) <= MAX_DECIDING_ELEMENTS:
        if isinstance(op, graph.ElementwiseOp):
            return np.frompyfunc(partial(_element, op), len(arrays), 1)(*arrays)
        if isinstance(op, graph.ReduceOp | graph.ScanOp) and op.combiner.data in _COMBINERS:
            function, dtype = _COMBINERS[op.combiner.data], dtype_of(op.result)
            combine = np.frompyfunc(partial(_combined, function, dtype), 2, 1)
            if isinstance(op, graph.ScanOp):
                return combine.accumulate(arrays[0], op.row_axis)
            start = identity_of(op.combiner.data, dtype)
            along = partial(combine.reduce, keepdims=True, initial=start)
            return reduce(along, op.axes.get_values(), arrays[0])
    raise _first_question([element for array in arrays[::-1] for element in array.flat])


def _fold_open(op: Operation, operands: Sequence[Partial]) -> Partial:
    """The result of an op on a tensor of open shape, such as the last element of a range."""
    shape = shape_of(op.results[0])
    stuck = _first_question([n for x in (*op.results, *op.operands) for n in shape_of(x)])
    if isinstance(op, graph.GatherOp) and isinstance(source := operands[0], Ramp):
        indices, size = operands[1], shape_of(op.input)[op.axis.value.data]
        if len(operands) == 2 and isinstance(indices, np.ndarray) and isinstance(size, Dim):
            places = [_size(index) for index in indices.flat]
            return _packed(op, [source.at(at + size if at < 0 else at) for at in places])
    if sum(size != 1 for size in shape) > 1:
        return stuck
    count = size_of(op.results[0])
    position = symbol(_POSITION, 0, upper(count))
    if isinstance(op, graph.SliceOp) and isinstance(source := operands[0], Ramp):
        span = next(s for s, n in zip(op.spans, shape_of(op.input), strict=True) if n != 1)
        if isinstance(count, Dim):
            return Ramp(source.at(span.start + position * span.step))
        if count <= MAX_DECIDING_ELEMENTS:
            return _packed(op, [source.at(span.start + at * span.step) for at in range(count)])
    singles = [x for x in operands if isinstance(x, np.ndarray) and x.size == 1]
    if len(singles) + sum(isinstance(x, Ramp) for x in operands) < len(operands):
        return stuck
    elements = [x.item() if isinstance(x, np.ndarray) else x for x in operands]
    elements = [x.element if isinstance(x, Ramp) else x for x in elements]
    if isinstance(op, graph.IotaOp):
        return Ramp(position)
    if isinstance(op, graph.ElementwiseOp):
        element = _element(op, *elements)
    else:
        is_same = isinstance(op, graph.ReshapeOp | graph.BroadcastOp | graph.TransposeOp)
        element = elements[0] if is_same else stuck
    return Ramp(element) if isinstance(element, int | float | Dim) else stuck


def _size(element: Element) -> Size:
    """The element as a size, which it must be. A float is one if it is a whole number."""
    if isinstance(element, Dim):
        return element
    if isinstance(element, _Comparison | _Table | Undecided):
        raise _first_question([element])
    return int(element)


def _is_size(element: Element) -> bool:
    return isinstance(element, int | Dim) or (isinstance(element, float) and element.is_integer())


def _held(size: Size, dtype: DType) -> Size:
    """The size, which the element type must hold exactly."""
    if is_float(dtype):
        low, high = -(1 << _PRECISION[dtype]), 1 << _PRECISION[dtype]
    else:
        low, high = (int(identity_of(end, dtype)) for end in (Combiner.MAX, Combiner.MIN))
    if not low <= size <= high:
        raise Undecided(size, "value")
    return size


def _truncated_quotient(a: Size, b: Size) -> Size:
    if b == 0:
        raise Undecided(a, "value")
    if (quotient := exactly(a, b)) is not None:
        return quotient
    if not b >= 0:
        return -_truncated_quotient(a, -b)
    return -(-a // b) if surely(a, 0) or a < 0 else a // b


def _remainder(a: Size, b: Size) -> Size:
    return a - _truncated_quotient(a, b) * b


def _negative(size: Size) -> Size:
    return -size


def _magnitude(size: Size) -> Size:
    return abs(size)


def _positive_part(size: Size) -> Size:
    return greatest(size, 0)


def _same(size: Size) -> Size:
    return size


_EXACT: dict[type[Operation], Callable[..., Size]] = {
    graph.AddOp: add,
    graph.SubOp: sub,
    graph.MulOp: mul,
    graph.NegOp: _negative,
    graph.AbsOp: _magnitude,
    graph.MaxOp: greatest,
    graph.MinOp: least,
    graph.ReluOp: _positive_part,
    graph.RemOp: _remainder,
    graph.CastOp: _same,
    graph.FloorOp: _same,
    graph.CeilOp: _same,
    graph.RoundOp: _same,
    graph.StopGradientOp: _same,
}
"""The ops that give whole numbers for whole numbers, in integers and in floats alike."""

_COMBINERS: dict[Combiner, Callable[..., Size]] = {
    Combiner.SUM: add,
    Combiner.PROD: mul,
    Combiner.MAX: greatest,
    Combiner.MIN: least,
}


def _combined(function: Callable[..., Size], dtype: DType, a: Element, b: Element) -> Element:
    try:
        if is_float(dtype) and not (_is_size(a) and _is_size(b)):
            raise _first_question([a, b])
        return _held(function(_size(a), _size(b)), dtype)
    except Undecided as question:
        return question.with_traceback(None)


def _element(op: Operation, *elements: Element) -> Element:
    """One element of an elementwise op's result."""
    try:
        if not any(map(question_about, elements)):
            return _computed(op, [np.asarray(x) for x in elements]).item()
        if isinstance(op, graph.SelectOp):
            return _selected(*elements)
        if dtype_of(op.operands[0]) == BOOL:
            return _logic(op, elements)
        if all(map(_is_size, elements)) and (exact := _on_sizes(op, *map(_size, elements))):
            return exact[0]
        return _tabulated(op, elements)
    except Undecided as question:
        return question.with_traceback(None)


def _computed(op: Operation, arrays: Sequence[Array]) -> Array:
    """An elementwise op's reference semantics, on arrays of any shape."""
    dtypes = [widened(dtype_of(operand)) for operand in op.operands]
    with np.errstate(all="ignore"):
        result = SEMANTICS[type(op)](op, *map(np.ndarray.astype, arrays, dtypes))
        return np.asarray(result).astype(dtype_of(op.results[0]))


def _on_sizes(op: Operation, *sizes: Size) -> tuple[Element] | None:
    """The result of an op on whole numbers, if it is one too or is a boolean."""
    dtype, first, last = dtype_of(op.results[0]), sizes[0], sizes[-1]
    if isinstance(op, graph.CompareOp):
        return (_compared(op.predicate.data, first, last),)
    if dtype == BOOL:
        return (_compared(Predicate.NE, first, 0),)
    if type(op) in _EXACT:
        return (_held(_EXACT[type(op)](*sizes), dtype),)
    if isinstance(op, graph.PowOp) and last in range(5):
        return (_held(prod([first] * int(last)), dtype),)
    if isinstance(op, graph.DivOp) and not is_float(dtype):
        return (_truncated_quotient(first, last),)
    if isinstance(op, graph.DivOp) and (quotient := exactly(first, last)) is not None:
        return (quotient,)
    return None


def _compared(predicate: Predicate, a: Size, b: Size) -> Element:
    holds = predicate in (Predicate.EQ, Predicate.LE, Predicate.GE)
    a, b = (b, a) if predicate in (Predicate.GE, Predicate.LT) else (a, b)
    relation = "==" if predicate in (Predicate.EQ, Predicate.NE) else "<="
    try:
        return holds == (decide(a, b) if relation == "==" else a <= b)
    except Undecided:
        return _Comparison(a, relation, b, holds)


def _logic(op: Operation, elements: Sequence[Element]) -> Element:
    """An op on booleans, one of which depends on sizes."""
    first, *others = sorted(elements, key=lambda element: question_about(element) is None)
    known = bool(others[0]) if others and not question_about(others[0]) else None
    if isinstance(op, graph.AndOp | graph.OrOp) and known is not None:
        return known if known == isinstance(op, graph.OrOp) else first
    if isinstance(first, _Comparison):
        if isinstance(op, graph.CastOp):
            return first.flag
        if isinstance(op, graph.NotOp):
            return replace(first, holds=not first.holds)
        if isinstance(op, graph.XorOp) and known is not None:
            return replace(first, holds=first.holds != known)
    raise _first_question(elements)


def _selected(condition: Element, a: Element, b: Element) -> Element:
    """`a if condition else b`, where the choice is known, idle, a minimum or a maximum."""
    if (question := question_about(condition)) is None or a == b:
        return a if condition else b
    if not (isinstance(condition, _Comparison) and _is_size(a) and _is_size(b)):
        raise question
    then, otherwise = (_size(a), _size(b)) if condition.holds else (_size(b), _size(a))
    gap, gain = condition.right - condition.left, then - otherwise
    if condition.relation == "==":
        if exactly(gain, gap) is not None:
            return otherwise
    elif gain - gap in (0, 1):
        return greatest(then, otherwise)
    elif gain + gap in (0, -1):
        return least(then, otherwise)
    raise question


def _tabulated(op: Operation, elements: Sequence[Element]) -> Element:
    """Float arithmetic on one size, done at each of its values, so that it rounds as in a run."""
    for element in elements:
        if isinstance(element, Undecided):
            raise element
    sizes = {x.size if isinstance(x, _Table) else x for x in elements if question_about(x)}
    size, dtype = sizes.pop(), dtype_of(op.results[0])
    if sizes or not isinstance(size, Dim) or upper(size) - lower(size) > MAX_TABULATED_SIZES:
        raise _first_question(elements)
    numbers = np.arange(lower(size), upper(size) + 1)
    arrays = [
        x.values if isinstance(x, _Table) else numbers if x is size else np.asarray(x)
        for x in elements
    ]
    values = _computed(op, arrays)
    if (values == values[0]).all():
        return values[0].item()
    is_rounding = isinstance(op, graph.FloorOp | graph.CeilOp | graph.RoundOp | graph.CastOp)
    line = _line(size, numbers, values, arrays[0] if is_rounding else values)
    if dtype != BOOL and line is not None:
        return line
    if not is_float(dtype):
        raise Undecided(size, "value")
    return _Table(size, values)


def _line(size: Dim, numbers: Array, values: Array, unrounded: Array) -> "Size | None":
    """The `(a * size + b) // c` that is `values` where the size is `numbers`, if there is one."""
    exact, rise = values.astype(np.float64), float(unrounded[-1]) - float(unrounded[0])
    if not (abs(exact) < 1 << 40).all() or not abs(rise) < 1 << 40 or (exact % 1).any():
        return None
    slope = Fraction(rise / (len(numbers) - 1)).limit_denominator(_LARGEST_DIVISOR)
    offsets = exact.astype(INT64) * slope.denominator - numbers * slope.numerator
    if np.ptp(offsets) >= slope.denominator:
        return None
    return (size * slope.numerator + int(offsets.max())) // slope.denominator
