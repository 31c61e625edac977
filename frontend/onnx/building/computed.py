"""Sizes from data: an integer that a shape needs, and that does not fold, is bound to a symbol."""

import re
from bisect import bisect_left
from collections import ChainMap, Counter
from collections.abc import Container, Generator, Hashable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from xdsl.ir import Operation, SSAValue

from ....dialects import graph
from ....dialects.graph.expr import Expr
from ....dialects.reference.semantics import SEMANTICS, evaluate
from ....dialects.specialization import is_closed
from ....dialects.types import dtype_of, is_open, size_of, static_shape_of
from ....passes.analysis.binds import names_in
from ....passes.analysis.matching import structure_of
from ....protocol.computed import ComputedRanges, SizeRange
from ....protocol.restarts import Question, is_decided
from ....support.dims import Dim, Size, Span, Undecided, surely, symbol, symbols_in, upper
from ....support.dtypes import FLOAT64, INT32, INT64, Array
from ....support.errors import SizesDiffer
from ....support.limits import MAX_DECIDING_ELEMENTS, MAX_ELEMENTS
from .size_arithmetic import fold, is_numeric, question_about
from .value import OnnxValue

if TYPE_CHECKING:
    from .importer import Importer, Unknown

_COUNTED = 32
"""The factor by which a count, which has a bound by nature, may start out larger."""

_DEEPEST = 64
"""The most ops through which the known elements of a tensor are traced."""

_HUGE = float(1 << 62)

ListEntry: TypeAlias = "float | Dim | Expr"
"""An element of a small tensor: a number, an open size, or a scalar that only a run computes."""


class _Hole(Undecided):
    """An element that only a run computes, by the tensor in which it first stands."""

    def __init__(self, value: SSAValue, index: int):
        super().__init__(0, "value")
        self.value, self.index = value, index


@dataclass(frozen=True)
class _Bound:
    """The size that an integer has been bound to."""

    size: Size
    is_clamped: bool
    """Whether the integer may be negative, and the size then 0."""


class ComputedSizes:
    """The binds of one import. Value numbering gives equal integers one symbol."""

    def __init__(self, importer: "Importer", given: ComputedRanges, first_bound: int):
        self._importer, self._given, self._first_bound = importer, given, max(first_bound, 1)
        self.binds: dict[str, graph.BindOp] = {}
        self.removable: set[str] = set()
        """The symbols whose binds may go if no op uses them, as nothing rests on their range."""

        self.masks: dict[SSAValue, Expr] = {}
        """The mask of each result of NonZero."""

        self._bound = ChainMap[Hashable, _Bound]()
        self._numbers: dict[SSAValue, int] = {}
        self._structures: dict[Hashable, int] = {}
        self._places: dict[SSAValue, tuple[SSAValue, int]] = {}
        self._stems = Counter[str]()

    @contextmanager
    def in_block(self) -> Generator[None]:
        """A context for a region, whose binds serve nothing outside it."""
        self._bound = self._bound.new_child()
        try:
            yield
        finally:
            self._bound = self._bound.parents

    def among(self, *sizes: Size) -> bool:
        """Whether any of the sizes depends on data."""
        return bool(self.binds) and not names_in(sizes).isdisjoint(self.binds)

    def serves(self, tensor: Expr, unknown: "Unknown") -> bool:
        """Whether a tensor's elements are better left to the run than to another compilation."""
        if is_open(tensor.value) or size_of(tensor.value) > MAX_DECIDING_ELEMENTS:
            return False
        if question := unknown.question:
            return unknown.input is not None or self.among(question.left, question.right)
        return unknown.input is None or unknown.input in self._given.varying

    def entries(self, tensor: Expr) -> list[ListEntry]:
        """The elements of a small tensor, each of them as a number or a size if it is known."""
        elements = self._partly(tensor.value, _DEEPEST, {}).ravel().tolist()
        return [self._scalar(x) if isinstance(x, _Hole) else x for x in elements]

    def _scalar(self, hole: _Hole) -> Expr:
        source = Expr(hole.value, self._importer.emit)
        scalar = source.reshape(source.size).at(0, hole.index) if source.rank else source
        scalar = scalar.cast(INT64) if scalar.dtype.kind in "iu" else scalar
        self._places[scalar.value] = hole.value, hole.index
        return scalar

    def _partly(self, value: SSAValue, depth: int, seen: dict[SSAValue, Array]) -> Array:
        """Partial evaluation of a small tensor, with a `_Hole` for each unknown element."""
        if value in seen:
            return seen[value]
        known, op = self._importer.evaluate_sizes(Expr(value, self._importer.emit)), value.owner
        if isinstance(known, np.ndarray):
            return known
        result, sources = None, set[int]()
        if depth and isinstance(op, Operation) and type(op) in SEMANTICS and _is_small(op):
            operands = [self._partly(operand, depth - 1, seen) for operand in op.operands]
            sources = {id(x) for n in _moved_by(op) for x in operands[n].flat}
            if isinstance(op, graph.CastOp) and _moved_by(op):
                result = operands[0]
            else:
                is_plain = all(map(is_numeric, operands)) and is_closed(op)
                result = evaluate(op, operands)[0] if is_plain else fold(op, operands)
        shape = static_shape_of(value)
        elements = result.ravel().tolist() if isinstance(result, np.ndarray) else None
        filled = np.empty(prod(shape), object)
        for index, element in enumerate(elements or [Undecided(0, "value")] * filled.size):
            is_kept = isinstance(element, Dim) or (
                isinstance(element, _Hole) and id(element) in sources
            )
            if question_about(element) and not is_kept:
                bound = self._bound.get((self._number(value), index))
                element = bound.size if bound and not bound.is_clamped else _Hole(value, index)
            filled[index] = element
        is_known = not any(map(question_about, filled))
        seen[value] = (filled.astype(dtype_of(value)) if is_known else filled).reshape(shape)
        return seen[value]

    def _number(self, value: SSAValue) -> int:
        """A number that two values share if the same ops compute them from the same tensors."""
        numbers, pending = self._numbers, [value]
        while pending:
            op = (latest := pending[-1]).owner
            operands = op.operands if isinstance(op, graph.TensorOp) else ()
            if unnumbered := [operand for operand in operands if operand not in numbers]:
                pending += unnumbered
                continue
            structure = structure_of(op) if isinstance(op, graph.TensorOp) else latest
            key = structure, *(numbers[operand] for operand in operands)
            numbers[pending.pop()] = self._structures.setdefault(key, len(self._structures))
        return numbers[value]

    def size(self, entry: ListEntry, what: str, beside: int = 0, base: Size = 0) -> Size:
        """An entry as a size, which a run checks not to be negative.

        `beside` counts the sizes from data that multiply with it, and `base` is a size that it is
        likely to exceed.
        """
        if not isinstance(entry, Expr):
            return entry if isinstance(entry, Dim) else int(entry)
        if (bound := self._bound.get(key := self._key(entry))) is None or bound.is_clamped:
            self.check(entry := _as_integer(entry), what, 0, MAX_ELEMENTS)
            room = max(self._first_bound >> 2 * max(beside - 1, 0), 1)
            size = bound.size if bound else self._bind(entry, upper(base) + room)
            bound = self._bound[key] = _Bound(size, is_clamped=False)
        return bound.size

    def clamped(self, value: Expr, what: str) -> Size:
        """An integer as a size that is 0 if the integer is negative."""
        if (key := self._key(value)) not in self._bound:
            self.check(value := _as_integer(value).maximum(0), what, 0, MAX_ELEMENTS)
            self._bound[key] = _Bound(self._bind(value, self._first_bound), is_clamped=True)
        return self._bound[key].size

    def count(self, value: Expr, most: Size) -> Size:
        """An integer that is known to lie in `[0, most]`, as a size."""
        if (key := self._key(value)) not in self._bound:
            # A training step may not be repeated once it has changed a weight.
            limit = self._first_bound * _COUNTED if self._importer.mode == "inference" else None
            size = self._bind(value, limit or upper(most), upper(most))
            self._bound[key] = _Bound(size, is_clamped=False)
        return self._bound[key].size

    def _key(self, scalar: Expr) -> Hashable:
        value, index = self._places.get(scalar.value, (scalar.value, 0))
        return self._number(value), index

    def capacity(self, most: Size) -> int:
        """The upper bound that `trips` will give its symbol, for what must be filled before it."""
        return self._next_symbol(self._first_bound, min(upper(most), MAX_ELEMENTS))[-1]

    def trips(self, value: Expr, most: Size) -> Size:
        """A loop's number of trips, which is known to lie in `[0, most]`, as a size."""
        return self._bind(value, self._first_bound, min(upper(most), MAX_ELEMENTS))

    def _next_symbol(self, first_bound: int, most: int) -> tuple[str, str, int, int]:
        """The stem, name and range of the node's next symbol, alike in every import of a model."""
        output = next((name for name in self._importer.path[-1] if name), "")
        stem = re.sub(r"[^\w./]", "_", output, flags=re.ASCII) + ".size"
        name = f"{stem}{self._stems[stem] or ''}"
        given = self._given.of(name) or SizeRange(name, 0, first_bound)
        return stem, name, min(given.low, most), min(given.high, most)

    def _bind(self, value: Expr, first_bound: int, most: int = MAX_ELEMENTS) -> Size:
        stem, name, low, high = self._next_symbol(first_bound, most)
        self._stems[stem] += 1
        self.binds[name] = bind = graph.BindOp(value.value, name, low, high)
        self._importer.insert(bind)
        if (low, high) == (0, most):
            self.removable.add(name)
        return bind.size

    def check(self, value: "Expr | Size", what: str, low: Size, high: Size) -> None:
        """Makes a run stop unless an integer lies within these limits."""
        if not isinstance(value, Expr):
            if surely(low, value) and surely(value, high):
                return
            value = Expr(self._importer.emit.constant(value, INT64), self._importer.emit)
        self._importer.insert(graph.CheckOp(value.value, what, low, high))

    def window(self, x: Expr, axis: int, start: "Expr | Size", size: Size) -> Expr:
        """`size` positions of an axis from `start` on, which a run has checked to lie inside it.

        Unless that is also proved, they are gathered, so that no kernel has to take it on trust.
        """
        if not isinstance(start, Expr) and Span(start, size).lies_within(0, x.shape[axis]):
            return x.slice({axis: Span(start, size)})
        return x.gather([x.iota(size) if start == 0 else x.iota(size) + start], axis)

    def conformed(
        self, inputs: Sequence[OnnxValue | None], question: Undecided
    ) -> list[OnnxValue | None] | None:
        """A node's inputs with one size for two that it needs equal, and that a run checks to be.

        One of them must be from data. Whether a size is 1 is a true question, and not a need.
        """
        sides = question.left, question.right
        axes = {size for x in inputs if isinstance(x, Expr) for size in x.shape}
        olds = [size for size in sides[::-1] if size in axes and self.among(size)]
        if question.question != "==" or 1 in sides or not self.among(*sides):
            return None
        if not (olds := olds or [size for size in sides if size in axes]):
            return None
        old, new = olds[0], sum(sides) - olds[0]
        self.check(old, SizesDiffer.SUBJECT, new, new)

        def resized(x: Expr) -> Expr:
            for axis in [axis for axis, size in enumerate(x.shape) if size == old]:
                x = self.window(x, axis, 0, new)
            return x

        return [resized(x) if isinstance(x, Expr) else x for x in inputs]


def narrowed(
    given: ComputedRanges, undecided: Undecided, inputs: Container[str]
) -> ComputedRanges | None:
    """Ranges in which a size from data in the question answers it, if there is such a size.

    They are the widest around the value that a run has found. Until one has, that is a guess.
    """
    question = Question(undecided.left, undecided.question, undecided.right)
    asked = [x for x in symbols_in([question.left, question.right]) if x.name not in inputs]
    if not asked:
        return None
    name, low, high = asked[0].name, asked[0].low, asked[0].high
    found = old.value if (old := given.of(name)) else None
    guess = 1 if question.relation == "value" else high
    value = min(max(guess if found is None else found, low), high)

    def fails(first: int, last: int) -> bool:
        return not is_decided(question, {name: symbol(name, first, last)})

    last = value + bisect_left(range(value + 1, high + 1), True, key=lambda n: fails(value, n))
    first = value - bisect_left(range(value - 1, low - 1, -1), True, key=lambda n: fails(n, last))
    first, last = (value, value) if (first, last) == (low, high) else (first, last)
    return given.with_range(SizeRange(name, first, last, found))


def _as_integer(value: Expr) -> Expr:
    """The value as an i64. A float that none can hold, or that is no number, becomes too large."""
    if value.dtype.kind in "iu":
        return value.cast(INT64)
    value = value.cast(FLOAT64)
    return value.maximum(-_HUGE).where(value < _HUGE, _HUGE).cast(INT64)


def _moved_by(op: Operation) -> range:
    """The positions of the operands whose elements the op hands on as they are."""
    if isinstance(op, graph.CastOp):
        return range((dtype_of(op.input), dtype_of(op.result)) == (INT32, INT64))
    if isinstance(op, graph.SelectOp):
        return range(1, 3)
    if isinstance(op, graph.ConcatOp):
        return range(len(op.operands))
    return range(isinstance(op, graph.ViewOp | graph.GatherOp))


def _is_small(op: Operation) -> bool:
    values = (*op.operands, *op.results)
    return all(not is_open(x) and size_of(x) <= MAX_DECIDING_ELEMENTS for x in values)
