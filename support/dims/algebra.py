"""The algebra of sizes: polynomials in a canonical form, their bounds, and proofs from those.

A polynomial's variables are atoms: symbols, and the quotients, minima, maxima and choices that do
not simplify. Atoms and polynomials are interned, so equal ones are the same object.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from functools import lru_cache, reduce
from math import gcd, prod
from numbers import Integral
from typing import Literal, TypeAlias, overload
from zlib import crc32

Size: TypeAlias = "int | Dim"
_Monomial: TypeAlias = "tuple[Atom, ...]"
_Terms: TypeAlias = "tuple[tuple[_Monomial, int], ...]"

_PROOF_DEPTH = 3
_remembered = lru_cache(maxsize=1 << 14)


class Operator(IntEnum):
    """The operation of a compound atom."""

    FLOORDIV = 0
    MIN = 1
    MAX = 2
    PICK = 3

    def on(self, *operands: int) -> int:
        """The operator's value. A divisor of 0 counts as 1, so that an empty tensor never traps."""
        match self:
            case Operator.FLOORDIV:
                return operands[0] // max(operands[1], 1)
            case Operator.MIN:
                return min(operands)
            case Operator.MAX:
                return max(operands)
            case Operator.PICK:
                return operands[1] if operands[0] else operands[2]


class Undecided(Exception):
    """A question about sizes whose answer is not known to be the same over their whole range.

    It asks whether `left <= right`, whether `left == right`, or for the value of `left`.
    """

    def __init__(self, left: Size, question: Literal["<=", "==", "value"], right: Size = 0):
        super().__init__(left, question, right)
        self.left, self.question, self.right = left, question, right

    def __str__(self) -> str:
        if self.question == "value":
            return f"it needs {self.left} as a number"
        return f"it needs to know whether {self.left} {self.question} {self.right}"


class Atom(ABC):
    """A variable of a polynomial, which lies in `low..high` and is a multiple of `multiple`.

    `corners` are its values with every symbol at its lower bound, and with every symbol at its
    upper one. They are counterexamples, which end most searches for a proof before they begin.
    `key` orders atoms alike in every process, as IR text shows their order.
    """

    def __init__(
        self,
        low: int,
        high: int,
        multiple: int,
        corners: tuple[int, int],
        key: tuple[int, str, int],
    ):
        self.low, self.high, self.multiple = low, high, multiple
        self.corners, self.key = corners, key

    def __lt__(self, other: "Atom") -> bool:
        return self.key < other.key

    @abstractmethod
    def spelled(self, name: "Callable[[Symbol], str]") -> str: ...


class Symbol(Atom):
    """A named size. Its range is part of it."""

    def __init__(self, name: str, low: int, high: int):
        self.name = name
        super().__init__(
            low, high, 1, (low, high), (0, name, hash((crc32(name.encode()), low, high)))
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _interned_symbol, (self.name, self.low, self.high)

    @property
    def size(self) -> Size:
        """The size that is just this symbol."""
        return symbol(self.name, self.low, self.high)

    def spelled(self, name: "Callable[[Symbol], str]") -> str:
        return name(self)


class Compound(Atom):
    """An operator with its operands."""

    def __init__(self, operator: Operator, operands: tuple[Size, ...], low: int, high: int):
        self.operator, self.operands = operator, operands
        multiple = 1 if operator == Operator.FLOORDIV else gcd(*map(multiple_of, operands[-2:]))
        first, last = (operator.on(*(_corners(x)[end] for x in operands)) for end in (0, 1))
        keys = [_key(x) for x in operands]
        key = 1 + max(depth for depth, _ in keys), "", hash((int(operator), *keys))
        super().__init__(low, high, multiple, (first, last), key)

    def __reduce__(self) -> tuple[object, ...]:
        return _interned_compound, (self.operator, self.operands, self.low, self.high)

    @property
    def constant_divisor(self) -> int | None:
        divisor = self.operands[1]
        return divisor if self.operator == Operator.FLOORDIV and isinstance(divisor, int) else None

    def spelled(self, name: Callable[[Symbol], str]) -> str:
        operands = [x.spelled(name) if isinstance(x, Dim) else str(x) for x in self.operands]
        if self.operator != Operator.FLOORDIV:
            return f"{self.operator.name.lower()}({', '.join(operands)})"
        is_word = [not isinstance(x, Dim) or x.symbol is not None for x in self.operands]
        pairs = zip(operands, is_word, strict=True)
        return " floordiv ".join(text if alone else f"({text})" for text, alone in pairs)


class Dim:
    """A size that is not a constant: a sum of `terms`, each a product of atoms and a factor.

    Like any size but 0 it is true, even if it can be 0.
    """

    __slots__ = ("corners", "key", "terms")

    def __init__(self, terms: _Terms):
        self.terms = terms
        first, last = (sum(c * prod(a.corners[end] for a in m) for m, c in terms) for end in (0, 1))
        self.corners = first, last
        depth = max(atom.key[0] for monomial, _ in terms for atom in monomial)
        self.key = depth, hash(tuple((2 * c, *(atom.key[2] for atom in m)) for m, c in terms))

    def __reduce__(self) -> tuple[object, ...]:
        return _polynomial, (dict(self.terms),)

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that this is, if it is nothing more."""
        match self.terms:
            case (((Symbol() as only,), 1),):
                return only
            case _:
                return None

    def spelled(self, name: Callable[[Symbol], str]) -> str:
        """The expression as text, with each symbol as `name` writes it."""
        text = ""
        for monomial, factor in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            words = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            is_alone = len(words) + len(monomial) == 1 and (bool(text) or factor > 0)
            for atom in monomial:
                is_quotient = isinstance(atom, Compound) and atom.operator == Operator.FLOORDIV
                word = atom.spelled(name)
                words.append(f"({word})" if is_quotient and not is_alone else word)
            sign = (" - " if text else "-") if factor < 0 else " + " if text else ""
            text += sign + " * ".join(words)
        return text

    def __repr__(self) -> str:
        return self.spelled(lambda symbol: symbol.name)

    def __add__(self, other: Size) -> Size:
        return _apply(_sum, self, other)

    def __radd__(self, other: int) -> Size:
        return _apply(_sum, self, other)

    def __sub__(self, other: Size) -> Size:
        return _apply(_difference, self, other)

    def __rsub__(self, other: int) -> Size:
        return _apply(_difference, other, self)

    def __mul__(self, other: Size) -> Size:
        return _apply(_product, self, other)

    def __rmul__(self, other: int) -> Size:
        return _apply(_product, self, other)

    def __floordiv__(self, other: Size) -> Size:
        return _apply(_quotient, self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _apply(_quotient, other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: int) -> Size:
        return other - other // self * self

    def __neg__(self) -> Size:
        return self * -1

    def __abs__(self) -> Size:
        return greatest(self, -self)

    def __le__(self, other: Size) -> bool:
        return _is_at_most(self, other)

    def __lt__(self, other: Size) -> bool:
        return not _is_at_most(other, self)

    def __ge__(self, other: Size) -> bool:
        return _is_at_most(other, self)

    def __gt__(self, other: Size) -> bool:
        return not _is_at_most(self, other)

    def __index__(self) -> int:
        raise Undecided(self, "value")


_Whole = Dim | int | Integral
_atoms: dict[tuple[object, ...], Atom] = {}
_dims: dict[_Terms, Dim] = {}


def _interned_symbol(name: str, low: int, high: int) -> Atom:
    key = name, low, high
    return _atoms.get(key) or _atoms.setdefault(key, Symbol(*key))


def _interned_compound(operator: Operator, operands: tuple[Size, ...], low: int, high: int) -> Atom:
    key = operator, operands
    return _atoms.get(key) or _atoms.setdefault(key, Compound(*key, low, high))


def _polynomial(factors: Mapping[_Monomial, int]) -> Size:
    terms = tuple(sorted(term for term in factors.items() if term[1]))
    if not terms or not terms[-1][0]:
        return terms[0][1] if terms else 0
    return _dims.get(terms) or _dims.setdefault(terms, Dim(terms))


def _terms(x: Size) -> _Terms:
    return x.terms if isinstance(x, Dim) else (((), x),) if x else ()


def _corners(x: Size) -> tuple[int, int]:
    return x.corners if isinstance(x, Dim) else (x, x)


def _key(x: Size) -> tuple[int, int]:
    # Python gives -1 and -2 one hash.
    return x.key if isinstance(x, Dim) else (-1, 2 * x)


def _atom(operator: Operator, operands: tuple[Size, ...], low: int, high: int) -> Size:
    if low == high:
        return low
    return _polynomial({(_interned_compound(operator, operands, low, high),): 1})


def symbol(name: str, low: int, high: int) -> Size:
    """A size that is any number from `low` to `high`, both included."""
    assert 0 <= low <= high
    return low if low == high else _polynomial({(_interned_symbol(name, low, high),): 1})


def is_static(sizes: Iterable[object]) -> bool:
    return Dim not in map(type, sizes)


def _apply(operation: Callable[[Size, Size], Size], a: object, b: object) -> Size:
    """Applies an operation to sizes, which may be NumPy's integers. A float asks for a number."""
    if (type(a) is Dim or type(a) is int) and (type(b) is Dim or type(b) is int):
        return operation(a, b)
    operands = a, b
    sizes = [x if isinstance(x, Dim) else int(x) for x in operands if isinstance(x, _Whole)]
    if len(sizes) == len(operands):
        return operation(*sizes)
    if any(isinstance(x, float) for x in operands):
        raise Undecided(sizes[0], "value")
    return NotImplemented


@_remembered
def _sum(a: Size, b: Size) -> Size:
    factors = defaultdict(int, _terms(a))
    for monomial, factor in _terms(b):
        factors[monomial] += factor
    return _polynomial(factors)


@_remembered
def _difference(a: Size, b: Size) -> Size:
    return _sum(a, _product(b, -1))


@_remembered
def _product(a: Size, b: Size) -> Size:
    factors = defaultdict[_Monomial, int](int)
    for m, c in _terms(a):
        for n, d in _terms(b):
            factors[tuple(sorted(m + n))] += c * d
    return _polynomial(factors)


@overload
def exactly(a: int, b: int) -> int | None: ...
@overload
def exactly(a: Size, b: Size) -> "Size | None": ...
def exactly(a: Size, b: Size) -> "Size | None":
    """The polynomial whose product with `b` is `a`, if there is one. It is long division."""
    if not isinstance(b, Dim):
        divides = b and all(factor % b == 0 for _, factor in _terms(a))
        return _polynomial({m: factor // b for m, factor in _terms(a)}) if divides else None

    def leading(x: Size) -> tuple[_Monomial, int]:
        return max(_terms(x), key=lambda term: (len(term[0]), term[0][::-1]))

    (divisor, unit), quotient = leading(b), 0
    while a:
        monomial, factor = leading(a)
        rest = Counter(monomial)
        rest.subtract(divisor)
        if factor % unit or min(rest.values()) < 0:
            return None
        step = _polynomial({tuple(sorted(rest.elements())): factor // unit})
        a, quotient = a - step * b, quotient + step
    return quotient


@_remembered
def _quotient(a: Size, b: Size) -> Size:
    """Floor division. It means nothing where `b` is 0: `n // n` is 1 for all that."""
    if not isinstance(a, Dim) and not isinstance(b, Dim):
        return a // b
    if (quotient := exactly(a, b)) is not None:
        return quotient
    if not b >= 0:
        return -a // -b
    if isinstance(b, Dim):
        ends = [x // max(y, 1) for x in (lower(a), upper(a)) for y in (lower(b), upper(b))]
        return _atom(Operator.FLOORDIV, (a, b), min(ends), max(ends))
    # What follows gives one form to all spellings, such as (n - 1) // 2 + 1 and -(-n // 2).
    if next((factor for m, factor in reversed(_terms(a)) if m and factor % b), 0) < 0:
        return -((b - 1 - a) // b)
    whole = _polynomial({m: factor // b for m, factor in _terms(a)})
    if not isinstance(rest := a - whole * b, Dim):
        return whole
    unit = gcd(b, *(factor for m, factor in rest.terms if m))
    rest, b = _polynomial({m: factor // unit for m, factor in rest.terms}), b // unit
    for monomial, factor in _terms(rest):
        atom = monomial[0] if factor == len(monomial) == 1 else None
        if isinstance(atom, Compound) and (inner := atom.constant_divisor):
            others = rest - _polynomial({monomial: 1})
            return whole + (atom.operands[0] + others * inner) // (inner * b)
    return whole + _atom(Operator.FLOORDIV, (rest, b), lower(rest) // b, upper(rest) // b)


def _extreme(operator: Operator, a: Size, b: Size) -> Size:
    for small, large in ((a, b), (b, a)):
        if surely(small, large):
            return small if operator == Operator.MIN else large
    low, high = operator.on(lower(a), lower(b)), operator.on(upper(a), upper(b))
    return _atom(operator, tuple(sorted((a, b), key=_key, reverse=True)), low, high)


@overload
def least(*sizes: int) -> int: ...
@overload
def least(*sizes: Size) -> Size: ...
def least(*sizes: Size) -> Size:
    """The minimum, which unlike `min` needs no size to be the smallest everywhere."""
    return reduce(lambda a, b: _extreme(Operator.MIN, a, b), sizes)


@overload
def greatest(*sizes: int) -> int: ...
@overload
def greatest(*sizes: Size) -> Size: ...
def greatest(*sizes: Size) -> Size:
    """The maximum, which unlike `max` needs no size to be the largest everywhere."""
    return reduce(lambda a, b: _extreme(Operator.MAX, a, b), sizes)


def at_most(a: Size, b: Size) -> Size:
    """A flag: 1 where `a <= b`, and 0 elsewhere."""
    return least(greatest(b - a + 1, 0), 1)


def pick(flag: Size, then: Size, otherwise: Size) -> Size:
    """`then` where the flag is 1, and `otherwise` where it is 0."""
    if not isinstance(flag, Dim) or then == otherwise:
        return then if flag else otherwise
    low, high = min(lower(then), lower(otherwise)), max(upper(then), upper(otherwise))
    return _atom(Operator.PICK, (flag, then, otherwise), low, high)


def multiple_of(x: Size) -> int:
    """A number that divides `x` at all sizes."""
    return gcd(*(factor * prod(atom.multiple for atom in m) for m, factor in _terms(x)))


def lower(x: Size) -> int:
    """A number that `x` never falls below."""
    return _floor(x, min(x.corners), _PROOF_DEPTH) if isinstance(x, Dim) else x


def upper(x: Size) -> int:
    """A number that `x` never exceeds."""
    return -lower(-x) if isinstance(x, Dim) else x


def surely(a: Size, b: Size) -> bool:
    """Whether `a <= b` is proved at all sizes. A no says nothing."""
    if not isinstance(gap := b - a, Dim):
        return gap >= 0
    return min(gap.corners) >= 0 and _floor(gap, 0, _PROOF_DEPTH) >= 0


def decide(a: Size, b: Size) -> bool:
    """Whether `a == b`, as proved at all sizes. Raises `Undecided` if neither answer is."""
    if not isinstance(gap := b - a, Dim):
        return gap == 0
    if surely(1, gap) or surely(gap, -1):
        return False
    if surely(0, gap) and surely(gap, 0):
        return True
    raise Undecided(a, "==", b)


def _is_at_most(a: Size, b: Size) -> bool:
    if surely(a, b):
        return True
    if surely(b + 1, a):
        return False
    raise Undecided(a, "<=", b)


@_remembered
def _floor(x: Size, enough: int, depth: int) -> int:
    """A lower bound, which is refined by the atoms' definitions until it is `enough`."""
    if not isinstance(x, Dim):
        return x
    best = _floor_of_terms(x)
    atoms = {atom for monomial, _ in x.terms for atom in monomial if isinstance(atom, Compound)}
    for atom in sorted(atoms, reverse=True) if depth else ():
        if best >= enough:
            break
        best = max(best, _floor_by_definition(x, atom, enough, depth - 1, best))
    return best if best >= enough else max(best, _floor_at_an_end(x))


def _linear_in(x: Dim, atom: Atom) -> "tuple[Size, Size] | None":
    """The `rest` and the `slope` for which `x = rest + slope * atom`, if there are such."""
    if any(monomial.count(atom) > 1 for monomial, _ in x.terms):
        return None
    rest = _polynomial({m: c for m, c in x.terms if atom not in m})
    slope = _polynomial({tuple(a for a in m if a is not atom): c for m, c in x.terms if atom in m})
    return rest, slope


@_remembered
def _floor_at_an_end(x: Size) -> int:
    """A lower bound, with each atom along which `x` only falls at its upper bound.

    Terms that cancel then do so, as in `(5 - a) * b`.
    """
    if not isinstance(x, Dim):
        return x
    for atom in sorted({atom for monomial, factor in x.terms if factor < 0 for atom in monomial}):
        if (line := _linear_in(x, atom)) and _never_negative(-line[1]):
            return _floor_at_an_end(line[0] + line[1] * atom.high)
    return _floor_of_terms(x)


def _never_negative(x: Size) -> bool:
    return (_floor_of_terms(x) if isinstance(x, Dim) else x) >= 0


def _floor_by_definition(x: Dim, atom: Compound, enough: int, depth: int, known: int) -> int:
    """A lower bound of `x = rest + slope * atom` from what defines the atom, or else `known`."""
    if (line := _linear_in(x, atom)) is None:
        return known
    rest, slope = line
    rises, falls = _floor(slope, 0, 0) >= 0, _floor(-slope, 0, 0) >= 0
    if atom.operator == Operator.FLOORDIV:
        if (other := _as_other_half(atom, x)) is not None:
            known = max(known, _floor(rest + slope * other, enough, depth))
        if known >= enough or not (b := atom.constant_divisor) or not (rises or falls):
            return known
        for low, high in _bounds_by_others(x, atom, b):
            known = max(known, _floor(rest + slope * (low if rises else high), enough, depth))
            if known >= enough:
                return known
        # a - b + 1 <= b * (a // b) <= a
        scaled = b * rest + slope * (atom.operands[0] - (b - 1) * rises)
        return max(known, -(-_floor(scaled, b * (enough - 1) + 1, depth) // b))
    # The atom is one of two values. Both bound it from one side, and there either will do.
    floors = [_floor(rest + slope * value, enough, depth) for value in atom.operands[-2:]]
    is_either = {Operator.MAX: rises, Operator.MIN: falls}.get(atom.operator, False)
    return max(floors) if is_either else min(floors)


def _as_other_half(atom: Compound, x: Dim) -> "Size | None":
    """A quotient `n // 2` as `n - (n + 1) // 2` (Hermite's identity), if `x` holds `n` too."""
    if not (b := atom.constant_divisor) or b % 2:
        return None
    n, held = atom.operands[0] // (b // 2), {a for monomial, _ in x.terms for a in monomial}
    return n - (n + 1) // 2 if all(held.issuperset(m) for m, _ in _terms(n)) else None


def _bounds_by_others(x: Dim, quotient: Compound, b: int) -> Iterator[tuple[Size, Size]]:
    """Bounds of `a // b` by each `(a + c) // (k * b)` in `x`, as of an image by its halved one."""
    for other in dict.fromkeys(atom for monomial, _ in x.terms for atom in monomial):
        if isinstance(other, Compound) and other is not quotient:
            divisor, c = other.constant_divisor, other.operands[0] - quotient.operands[0]
            if divisor and divisor % b == 0 and isinstance(c, int):
                scaled = _polynomial({(other,): divisor // b})
                yield scaled + -c // b, scaled + (divisor - 1 - c) // b


@_remembered
def _floor_of_terms(x: Dim) -> int:
    """A lower bound, with each atom written as its lower bound plus a part that is not negative."""
    expanded = defaultdict[_Monomial, int](int)
    for monomial, factor in x.terms:
        parts: dict[_Monomial, int] = {(): factor}
        for atom in monomial:
            grown = defaultdict[_Monomial, int](int)
            for m, c in parts.items():
                grown[m] += c * atom.low
                grown[(*m, atom)] += c
            parts = grown
        for m, c in parts.items():
            expanded[m] += c
    return sum(c * prod(a.high - a.low for a in m) for m, c in expanded.items() if c < 0 or not m)
