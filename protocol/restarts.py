"""The obstacles to compiling open sizes, and the narrower sizes with which it starts again.

The choice depends on the obstacle and the sizes at hand alone, so a size always gets one program.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from math import lcm
from typing import NamedTuple, Self

from ..support.dims import (
    Compound,
    Dim,
    Size,
    Symbol,
    Undecided,
    as_line,
    decide,
    evaluate,
    exactly,
    lower,
    substitute,
    surely,
    symbol,
    symbols_in,
    upper,
)
from ..support.errors import BudgetError, Error, NeedsElementsError
from ..support.interrupts import is_from_handler
from ..support.messages import reason
from ..support.sizes import ceil_div

_MOST_RESTARTS = 48
_EQUATED_SINGLY = 4
"""The restarts after which all symbols of one size are equated at once."""

_FEW_RESIDUES = 4
_WORTH_A_CUT = 1 / 4
"""The share of a range that a cut must decide. Smaller ones would make too many programs."""

_remembered = lru_cache(maxsize=1 << 10)

Substitution = Mapping[str, Size]


class Question(NamedTuple):
    """An `Undecided` as plain data."""

    left: Size
    relation: str
    right: Size

    def under(self, substitution: Substitution) -> Self:
        left, right = (substitute(side, substitution) for side in (self.left, self.right))
        return self._replace(left=left, right=right)

    def is_equal_at(self, sizes: Mapping[str, int]) -> bool:
        """Whether the question is one of equality, which holds at these sizes."""
        return self.relation == "==" and evaluate(self.left, sizes) == evaluate(self.right, sizes)


class Obstacle(NamedTuple):
    """The reason why there is no program for some open sizes."""

    reason: str
    question: Question | None = None
    lacks_memory: bool = False

    @classmethod
    def of(cls, error: BaseException, place: str = "") -> Self:
        """The obstacle that an error stands for, with the question among its causes."""
        causes = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        asked = next((cause for cause in causes if isinstance(cause, Undecided)), None)
        told = [error, error.__cause__, asked]
        phrases = (phrase for each in told if each is not None for phrase in _phrases(each))
        text = ""
        for phrase in filter(None, (place, *phrases)):
            text += "" if phrase in text else f": {phrase}" if text else phrase
        question = None if asked is None else Question(asked.left, asked.question, asked.right)
        return cls(text, question, isinstance(error, BudgetError | MemoryError))


def is_lasting(error: BaseException) -> bool:
    """Whether a compilation's error follows from its request alone, and so would come again."""
    is_passing = isinstance(error, MemoryError | OSError | NeedsElementsError)
    return not is_passing and not is_from_handler(error)


def _phrases(error: BaseException) -> list[str]:
    kind = "" if isinstance(error, Error | Undecided | MemoryError) else type(error).__name__
    return [*getattr(error, "__notes__", ()), kind, reason(error)]


class Restart(NamedTuple):
    """The size that a symbol became because of an obstacle."""

    symbol: str
    size: Size
    obstacle: Obstacle

    @property
    def is_fixed(self) -> bool:
        """Whether the symbol became a number, other than a 0 or 1 that is a case of its own."""
        is_case = (question := self.obstacle.question) and question.relation != "value"
        return isinstance(self.size, int) and (self.size > 1 or not is_case)

    @property
    def change(self) -> str:
        if isinstance(self.size, int):
            return f"{'fixed at' if self.is_fixed else 'narrowed to'} {self.size}"
        if self.size.symbol and self.size.symbol.name == self.symbol:
            return f"narrowed to {lower(self.size)}:{upper(self.size)}"
        return f"equated with {self.size}"


def way_past(
    obstacle: Obstacle, symbols: Sequence[Symbol], sizes: Mapping[str, int], restarts: int
) -> tuple[Substitution, Mapping[str, int]]:
    """New sizes for some of the `symbols`, and the values of any symbols that those bring in.

    The sizes at hand stay among those that the symbols can take, and others always go.
    """
    question = obstacle.question
    asked = _symbols_of(question) if question else ()
    if restarts >= _MOST_RESTARTS:
        return {each.name: sizes[each.name] for each in symbols}, {}
    if question is None or not asked or not set(asked) <= set(symbols):
        return _tighter(symbols, sizes, obstacle.lacks_memory), {}
    fixed = {each.name: sizes[each.name] for each in asked}
    if question.relation == "value" and not any(_compounds(question.left)):
        return fixed, {}
    if question.relation == "==" and (equated := _equated(question, symbols, sizes, restarts)):
        return equated, {}
    narrowed = _narrowed(question, sizes)
    # A class of residues must hold more sizes than those ranges, as it may decide by chance.
    period = _period(question)
    is_small = any(
        period * _count(narrowed[x.name]) <= _count(x.size) for x in asked if x.name in narrowed
    )
    if period > 1 and is_small and (question.is_equal_at(sizes) or period <= _FEW_RESIDUES):
        residues = tuple(sizes[each.name] % period for each in asked)
        if classes := _residue_classes(question, period, residues):
            return classes, {_multiple(x, period): sizes[x] // period for x in classes}
    return narrowed or fixed, {}


def _equated(
    question: Question, symbols: Sequence[Symbol], sizes: Mapping[str, int], restarts: int
) -> Substitution | None:
    """A symbol solved so that the two sides are equal, or so that one is 1, as they are at hand."""
    if not question.is_equal_at(sizes):
        # A size of 1 may be meant to broadcast.
        for side in (question.left, question.right):
            is_one = isinstance(side, Dim) and evaluate(side, sizes) == 1
            if is_one and (solved := _solved(side - 1)):
                return dict([solved])
        return None
    if (solved := _solved(question.left - question.right)) is None:
        return None
    name, size = solved
    if not (isinstance(size, Dim) and size.symbol and restarts >= _EQUATED_SINGLY):
        return {name: size}
    alike = (x.name for x in symbols if sizes[x.name] == sizes[name] and x.size != size)
    return dict.fromkeys([name, *alike], size)


def _narrowed(question: Question, sizes: Mapping[str, int]) -> Substitution:
    """The narrower ranges of that leaf of the question's k-d tree which holds the sizes at hand."""
    asked = _symbols_of(question)
    box = tuple(each.size for each in asked)
    while cut := _cut(question, box):
        n, last = cut
        low, high, name = lower(box[n]), upper(box[n]), asked[n].name
        part = symbol(name, low, last) if sizes[name] <= last else symbol(name, last + 1, high)
        box = (*box[:n], part, *box[n + 1 :])
    return {x.name: size for x, size in zip(asked, box, strict=True) if size != x.size}


def _count(size: Size) -> int:
    return upper(size) - lower(size) + 1


@_remembered
def _symbols_of(question: Question) -> tuple[Symbol, ...]:
    return tuple(symbols_in([question.left, question.right]))


def _tighter(
    symbols: Sequence[Symbol], sizes: Mapping[str, int], lacks_memory: bool
) -> Substitution:
    """Each symbol within a factor of two, or the exact sizes if that would not help."""
    twofold: dict[str, Size] = {}
    for each in symbols:
        top = sizes[each.name] and 1 << (sizes[each.name] - 1).bit_length()
        low, high = max(each.low, min(top // 2 + 1, top)), min(each.high, top)
        if high < each.high or (low > each.low and not lacks_memory):
            twofold[each.name] = symbol(each.name, low, high)
    return twofold or {each.name: sizes[each.name] for each in symbols}


@_remembered
def _solved(gap: Size) -> tuple[str, Size] | None:
    """A symbol, the widest if there is a choice, and the size for it at which `gap` is 0."""
    for each in sorted(symbols_in([gap]), key=lambda x: (x.high - x.low, x.name), reverse=True):
        with suppress(Undecided):
            if line := as_line(gap, each):
                slope, rest = line
                if (size := exactly(-rest, slope)) is not None and surely(0, size):
                    return each.name, size
    return None


def _compounds(size: Size) -> Iterator[Compound]:
    for monomial, _ in size.terms if isinstance(size, Dim) else ():
        for atom in (atom for atom in monomial if isinstance(atom, Compound)):
            yield atom
            yield from (inner for operand in atom.operands for inner in _compounds(operand))


@_remembered
def _period(question: Question) -> int:
    """The least common multiple of the question's divisors."""
    atoms = (*_compounds(question.left), *_compounds(question.right))
    return lcm(*(atom.constant_divisor or 1 for atom in atoms))


def _multiple(name: str, period: int) -> str:
    """The name of the symbol that counts the periods in another symbol's value."""
    return f"{name}_by_{period}"


@_remembered
def _residue_classes(
    question: Question, period: int, residues: tuple[int, ...]
) -> Substitution | None:
    """Each symbol as a multiple of the period plus its residue, if that decides the question."""
    classes: dict[str, Size] = {}
    for each, residue in zip(_symbols_of(question), residues, strict=True):
        low, high = ceil_div(each.low - residue, period), (each.high - residue) // period
        classes[each.name] = period * symbol(_multiple(each.name, period), low, high) + residue
    return classes if is_decided(question, classes) else None


def is_decided(question: Question, substitution: Substitution) -> bool:
    """Whether the question has one answer at all the sizes that the substitution leaves."""
    with suppress(Undecided):
        left, relation, right = question.under(substitution)
        if relation == "<=":
            return surely(left, right) or surely(right + 1, left)
        if relation == "==":
            decide(left, right)
        return relation == "==" or isinstance(left, int)
    return False


@_remembered
def _cut(question: Question, box: tuple[Size, ...]) -> tuple[int, int] | None:
    """The next cut of a k-d tree over the question's symbols, unless the `box` decides it.

    A cut is a symbol's position and the last value of its lower part.
    """
    names = [each.name for each in _symbols_of(question)]
    ranges = dict(zip(names, box, strict=True))
    if is_decided(question, ranges):
        return None

    def cuts(n: int) -> Iterator[tuple[float, int, int]]:
        """The largest decided start and end of a symbol's range, each with its share."""
        values = range(lower(box[n]), upper(box[n]) + 1)

        def decides(low: int, high: int) -> bool:
            return is_decided(question, ranges | {names[n]: symbol(names[n], low, high)})

        first = bisect_left(values[:-1], True, key=lambda high: not decides(values[0], high))
        last = bisect_left(values[:0:-1], True, key=lambda low: not decides(low, values[-1]))
        yield first / len(values), n, values[0] + first - 1
        yield last / len(values), n, values[-1] - last

    open_ones = [n for n, size in enumerate(box) if isinstance(size, Dim)]
    share, n, last = max(cut for n in open_ones for cut in cuts(n))
    if share >= _WORTH_A_CUT:
        return n, last
    # An empty tensor is the commonest exception.
    for n in open_ones:
        if lower(box[n]) == 0:
            return n, 0
    n = max(open_ones, key=lambda n: upper(box[n]) - lower(box[n]))
    return n, (lower(box[n]) + upper(box[n])) // 2
