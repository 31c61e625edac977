"""Substitution of numbers or other sizes for symbols, and the proofs by cases that rest on it."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod

from .algebra import (
    Atom,
    Compound,
    Dim,
    Operator,
    Size,
    Symbol,
    greatest,
    is_static,
    least,
    pick,
    surely,
    symbol,
)

_MOST_CASES_DEEP = 16


def symbols_in(sizes: Iterable[Size]) -> list[Symbol]:
    """The symbols that these sizes depend on, in the order of their names."""
    found: set[Atom] = set()
    waiting = list(sizes)
    while waiting:
        if isinstance(size := waiting.pop(), Dim):
            new = {atom for monomial, _ in size.terms for atom in monomial} - found
            found |= new
            waiting += (x for atom in new if isinstance(atom, Compound) for x in atom.operands)
    return sorted(atom for atom in found if isinstance(atom, Symbol))


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """The size with `values` in the place of the symbols that they name, simplified."""
    known: dict[Atom, Size] = {}

    def of_atom(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return values.get(atom.name, atom.size)
        assert isinstance(atom, Compound)
        if atom not in known:
            operands = [of_size(x) for x in atom.operands]
            match atom.operator:
                case Operator.FLOORDIV:
                    known[atom] = operands[0] // (operands[1] or 1)
                case Operator.MIN:
                    known[atom] = least(*operands)
                case Operator.MAX:
                    known[atom] = greatest(*operands)
                case Operator.PICK:
                    known[atom] = pick(*operands)
        return known[atom]

    def of_size(x: Size) -> Size:
        if not isinstance(x, Dim):
            return x
        return sum(prod(map(of_atom, monomial), start=factor) for monomial, factor in x.terms)

    return of_size(size)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """The number that a size is when its symbols have these values."""
    if not isinstance(size, Dim):
        return size
    # A run evaluates its inputs' and outputs' sizes, which are mostly plain polynomials.
    total = 0
    for monomial, factor in size.terms:
        for atom in monomial:
            if not isinstance(atom, Symbol) or atom.name not in values:
                return int(substitute(size, values))
            factor *= values[atom.name]
        total += factor
    return total


def surely_unless_empty(a: Size, b: Size, shape: Sequence[Size]) -> bool:
    """Whether `a <= b` is proved wherever a tensor of this shape has elements."""
    if is_static((a, b, *shape)):
        return a <= b or any(size <= 0 for size in shape)
    return _by_cases(b - a, tuple(shape), _MOST_CASES_DEEP)


@lru_cache(maxsize=1 << 12)
def _by_cases(gap: Size, shape: tuple[Size, ...], depth: int) -> bool:
    """Proves `gap >= 0` by cutting a symbol's range where a size starts or stops being 0."""
    if surely(0, gap) or any(surely(size, 0) or surely(size - 1, gap) for size in shape):
        return True
    doubtful = next((size for size in shape if not surely(1, size)), None)
    if doubtful is None or not depth:
        return False
    # In a product, the symbol to cut is one that makes it 0.
    cut = min(symbols_in([doubtful]), key=lambda x: substitute(doubtful, {x.name: x.low}) != 0)

    def within(size: Size, low: int, high: int) -> Size:
        return substitute(size, {cut.name: symbol(cut.name, low, high)})

    def is_doubtful_up_to(high: int) -> bool:
        size = within(doubtful, cut.low, high)
        return not (surely(1, size) or surely(size, 0))

    middle = cut.low + max(bisect_left(range(cut.low, cut.high), True, key=is_doubtful_up_to), 1)
    return all(
        _by_cases(within(gap, *ends), tuple(within(size, *ends) for size in shape), depth - 1)
        for ends in ((cut.low, middle - 1), (middle, cut.high))
    )
