"""Formulas for the masks and biases that a file stores as tables, found by reading every entry."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product

import numpy as np

from ...dialects import graph
from ...dialects.reference.interpreter import stored_value
from ...dialects.types import dtype_of
from ...support.dims import Size, evaluate, exactly, substitute, symbols_in, upper
from ...support.dtypes import INT64, Array, is_float
from .terms import KEY, Application, Choice, ElementRef, Term, number_of, only_name, symbol_names

_MAX_STEPS = 4


class Tables:
    """The formulas of stored tensors' elements, as functions of a key's distance from the query.

    Two kinds are known: a few steps, as in a band mask, and a line for each head, as in ALiBi.
    """

    def __init__(self, frozen: Mapping[str, graph.VariableOp], key: Size, past: Size):
        self._frozen, self._key, self._past = frozen, key, past
        self._known: dict[ElementRef, Term] = {}

    def __call__(self, element: ElementRef) -> Term:
        """The element's formula, or else the element."""
        if KEY not in symbol_names(element):
            return element
        if element not in self._known:
            table, entries = self._stored(element), None
            # A table that is shorter than the context has no formula.
            with suppress(IndexError):
                entries = None if table is None else self._by_distance(table, element)
            term = None if entries is None else self._formula(entries, element)
            self._known[element] = element if term is None else term
        return self._known[element]

    def _stored(self, element: ElementRef) -> Array | None:
        if isinstance(op := element.value.owner, graph.ConstantOp):
            return op.array
        variable = self._frozen.get(op.symbol) if isinstance(op, graph.ReadOp) else None
        if variable and isinstance(variable.source, graph.FileAttr | graph.LiteralAttr):
            return stored_value(variable, {})
        return None

    def _by_distance(self, table: Array, element: ElementRef) -> Array | None:
        """The entries as `[heads, distances]`, if they are the same at every position."""
        past, last = only_name(self._past), upper(self._past)
        starts = [substitute(at, {KEY: 0}) for at in element.index]
        slopes = [exactly(at - x, self._key) for at, x in zip(element.index, starts, strict=True)]
        steps = [slope for slope in slopes if isinstance(slope, int)]
        if len(steps) < len(slopes):
            return None
        others = [x for x in symbols_in(starts) if x.name != past]
        pasts = range(last + 1) if self._moves(element) else [last]
        heads: list[Array] = []
        for values in product(*(range(x.high + 1) for x in others)):
            fixed = {x.name: value for x, value in zip(others, values, strict=True)}
            longest = None
            for n in reversed(pasts):
                keys, sizes = np.arange(n, -1, -1), {**fixed, past: n}
                pairs = zip(starts, steps, strict=True)
                row = table[tuple(evaluate(at, sizes) + step * keys for at, step in pairs)]
                if longest is None:
                    heads.append(longest := row)
                elif not np.array_equal(row, longest[: n + 1]):
                    return None
        return np.array(heads)

    def _moves(self, element: ElementRef) -> bool:
        """Whether the index changes when key and query move on together."""
        later = {KEY: self._key + 1, only_name(self._past): self._past + 1}
        return any(substitute(at, later) != at for at in element.index)

    def _formula(self, entries: Array, element: ElementRef) -> Term | None:
        distance, dtype, row = self._past - self._key, dtype_of(element.value), entries[0]
        changes = np.flatnonzero(row[1:] != row[:-1]) + 1
        if len(changes) <= _MAX_STEPS and (entries == row).all():
            term: Term = number_of(row[0], dtype)
            for start in map(int, changes):
                term = Choice(distance - start, number_of(row[start], dtype), term)
            return term
        line = entries[:, 1:2] * np.arange(len(row)).astype(dtype)
        if not is_float(dtype) or not np.array_equal(entries, line):
            return None
        at_one = {KEY: 0, only_name(self._past): 1}
        slope = ElementRef(element.value, tuple(substitute(at, at_one) for at in element.index))
        cast = graph.CastOp(graph.ConstantOp(np.zeros((), INT64)).result, dtype)
        scaled = graph.MulOp(cast.result, cast.result)
        return Application(scaled, (slope, Application(cast, (distance,))))
