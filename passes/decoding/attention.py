"""Recognising attention on a past, from the formulas of its factors and its scores."""

from bisect import bisect_left
from collections.abc import Container, Mapping
from dataclasses import dataclass
from math import prod

from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.types import is_open, shape_of
from ...support.dims import Size, exactly, symbol, upper
from .emission import refusal
from .formulas import Formulas
from .tables import Tables
from .terms import (
    GROUP,
    HEAD,
    KEY,
    WIDTH,
    Application,
    Choice,
    ElementRef,
    Subscripts,
    Term,
    any_index,
    only_name,
    position_in,
    subterms,
    symbol_names,
    unbroadcast,
    unravel,
)

_MASKED = -65504.0
"""The lowest f16. Adding this or less to a score gives its key a probability of 0."""


@dataclass(frozen=True)
class Factor:
    """The keys or the values that attention reads."""

    present: ElementRef
    """The element of the file's past and new rows, at `[0, head, key, width]`."""

    term: Term
    """What is done to that element on its way to the matmul, such as a cast or a scale."""


@dataclass(frozen=True)
class Attention:
    """One token's attention. Its terms are in the symbols of `index`, and in that of the key."""

    index: Subscripts
    """The query's `[0, head, group, width]`."""

    query: Term
    keys: Factor
    values: Factor
    product: ElementRef
    score: Term
    """What the softmax takes, for a key inside the window."""

    window: int | None


class AttentionFinder:
    """The analysis of the attention of one step, whose `presents` join a past and a new row."""

    def __init__(
        self,
        without_data: Container[SSAValue],
        presents: Container[SSAValue],
        past: Size,
        frozen: Mapping[str, graph.VariableOp],
    ):
        self._without_data, self._presents, self._past = without_data, presents, past
        self._key = position_in(KEY, past + 1)
        self._tables = Tables(frozen, self._key, past)
        self._formulas: dict[tuple[int, int], Formulas] = {}

    def _at_distances(self, low: int, high: int) -> Formulas:
        """The formulas for a key that lies so many positions before the query."""
        if (low, high) not in self._formulas:
            key = symbol(KEY, 0, upper(self._past) - low)
            facts = {KEY: key, only_name(self._past): key + symbol("distance", low, high)}
            self._formulas[low, high] = Formulas(
                self._without_data, self._presents, facts, self._tables
            )
        return self._formulas[low, high]

    def find(self, op: graph.MatmulOp) -> Attention:
        """The attention that ends in this matmul, which sums over the past."""
        furthest, key = upper(self._past), self._key
        formula = self._at_distances(0, furthest)
        *rows, width = shape = shape_of(op.result)
        cached = self._cached(formula(*_factors(op, any_index(shape), key)[1]), op)
        heads = shape_of(cached.value)[1]
        if (size := exactly(prod(rows), heads)) is None:
            raise refusal(op, f"its {prod(rows)} rows do not form groups for {heads} heads")
        head, group = position_in(HEAD, heads), position_in(GROUP, size)
        index = (*unravel(head * size + group, tuple(rows)), position_in(WIDTH, width))
        probability, values = (formula(*factor) for factor in _factors(op, index, key))

        softmax, at = self._softmax(probability, op)
        window = self._window(softmax.input, at)
        if window == 0:
            raise refusal(softmax, "its mask hides every key")
        score = self._at_distances(0, window - 1 if window else furthest)(softmax.input, at)
        products = {x for x in subterms(score) if isinstance(x, ElementRef) and is_open(x.value)}
        for source in (x.value.owner for x in products):
            if not isinstance(source, graph.MatmulOp):
                raise refusal(source, "the scores depend on it, and it on the whole past")
        if len(products) != 1:
            raise refusal(softmax, f"it takes {len(products)} products of queries and keys")
        (product,) = products

        first = product.value.owner
        assert isinstance(first, graph.MatmulOp)
        depth = position_in(WIDTH, first.depth)
        query, keys = (formula(*factor) for factor in _factors(first, product.index, depth))
        if KEY in symbol_names(query):
            raise refusal(first, "its first factor is no query")
        return Attention(
            (0, head, group, depth),
            query,
            self._factor(keys, (0, head, key, depth), first),
            self._factor(values, (0, head, key, index[-1]), op),
            product,
            score,
            window,
        )

    def _softmax(self, term: Term, op: graph.MatmulOp) -> tuple[graph.SoftmaxOp, Subscripts]:
        """The softmax over the keys that the term is an element of, and that element's index."""
        while isinstance(term, Application) and isinstance(term.op, graph.CastOp):
            (term,) = term.operands
        softmax = term.value.owner if isinstance(term, ElementRef) else None
        if not (isinstance(term, ElementRef) and isinstance(softmax, graph.SoftmaxOp)):
            raise refusal(op, "it weighs the cache by something other than a softmax")
        is_keyed = [KEY in symbol_names(at) for at in term.index]
        is_row = term.index[softmax.row_axis] == self._key and sum(is_keyed) == 1
        if softmax.log or not is_row or softmax.row_length != self._past + 1:
            raise refusal(softmax, "it is no softmax over just the past and the new key")
        return softmax, term.index

    def _window(self, scores: SSAValue, at: Subscripts) -> int | None:
        """The least distance from which on every key is masked, by bisection."""
        furthest = upper(self._past)

        def hides_from(distance: int) -> bool:
            return _is_masked(self._at_distances(distance, furthest)(scores, at))

        return bisect_left(range(furthest), True, key=hides_from) if hides_from(furthest) else None

    def _cached(self, term: Term, op: graph.MatmulOp) -> ElementRef:
        found = {
            x for x in subterms(term) if isinstance(x, ElementRef) and x.value in self._presents
        }
        if len(found) != 1:
            raise refusal(op, "its second factor is not the past and the new row of one cache")
        return found.pop()

    def _factor(self, term: Term, index: Subscripts, op: graph.MatmulOp) -> Factor:
        present = self._cached(term, op)
        _, heads, _, width = shape_of(present.value)
        if present.index != index or (upper(index[1]), upper(index[3])) != (heads - 1, width - 1):
            raise refusal(op, "it does not read each head of the cache whole, for one group")
        if not _is_storable(term, present):
            raise refusal(op, "what it reads of the cache changes from step to step")
        return Factor(present, term)


def _factors(
    op: graph.MatmulOp, index: Subscripts, summed: Size
) -> list[tuple[SSAValue, Subscripts]]:
    """The two elements whose product is one summand of the result's element."""
    *batch, row, column = index
    left = (summed, row) if op.transpose_lhs else (row, summed)
    right = (column, summed) if op.transpose_rhs else (summed, column)
    pairs = (op.lhs, left), (op.rhs, right)
    return [(x, (*unbroadcast(batch, shape_of(x)[:-2]), *own)) for x, own in pairs]


def _is_storable(term: Term, present: ElementRef) -> bool:
    """Whether the term is the same function of the cache's element in every step."""
    if isinstance(term, Application):
        return all(_is_storable(x, present) for x in term.operands)
    return term == present or isinstance(term, int | float)


def _is_masked(score: Term) -> bool:
    """Whether the score is so low that its probability is 0, whatever the product is."""
    match score:
        case Application(graph.AddOp() | graph.MinOp() | graph.CastOp(), operands):
            return any(map(_is_masked, operands))
        case Application(graph.MaxOp(), operands):
            return all(map(_is_masked, operands))
        case Choice(_, then, otherwise):
            return _is_masked(then) and _is_masked(otherwise)
        case _:
            return isinstance(score, float) and score <= _MASKED
