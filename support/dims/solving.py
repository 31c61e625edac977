"""The values of symbols, solved from the real shapes of tensors whose declared shapes use them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .algebra import Dim, Size, Symbol, Undecided, exactly, surely
from .substitution import evaluate, substitute, symbols_in

_MOST_REMEMBERED = 1024


class Solution(NamedTuple):
    """The symbols' values, and what each tensor's shape is with them."""

    sizes: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]


class _Equation(NamedTuple):
    """An axis of a tensor whose size is `slope * unknown + rest`, in symbols solved before."""

    tensor: str
    axis: int
    unknown: Symbol
    slope: Size
    rest: Size


class ShapeSolver:
    """A solver of the symbols in declared shapes, by back substitution.

    An axis determines a symbol in which it is linear, once its other symbols are known. The
    constructor raises `Undecided` if that leaves one open.
    """

    def __init__(self, declared: Mapping[str, Sequence[Size]]):
        self._declared = {name: tuple(shape) for name, shape in declared.items()}
        axes: dict[Dim, tuple[str, int]] = {}
        for name, shape in self._declared.items():
            for axis, size in enumerate(shape):
                if isinstance(size, Dim):
                    axes.setdefault(size, (name, axis))
        self.symbols = symbols_in(axes)
        self._equations: list[_Equation] = []
        self._recent: dict[tuple[int, ...], Solution | None] = {}
        unknown = list(self.symbols)
        while unknown:
            found = (
                _equation(size, *axes[size], unknown) for size in sorted(axes, key=_is_formula)
            )
            if (equation := next(filter(None, found), None)) is None:
                raise Undecided(unknown[0].size, "value")
            self._equations.append(equation)
            unknown.remove(equation.unknown)

    def solve(self, shapes: Mapping[str, tuple[int, ...]]) -> Solution | None:
        """The solution, if each declared tensor has a shape that fits. Others are ignored."""
        try:
            key = tuple([shapes[equation.tensor][equation.axis] for equation in self._equations])
        except LookupError:
            return None
        if (solution := self._recent.get(key)) is None:
            if len(self._recent) >= _MOST_REMEMBERED:
                self._recent = {}
            solution = self._recent[key] = self._solution(key)
        return solution if solution and solution.shapes.items() <= shapes.items() else None

    def mismatch(self, shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, dict[str, int]]:
        """The tensor to blame where there is no solution, and the values that others have set."""
        for name, declared in self._declared.items():
            if name not in shapes or len(shapes[name]) != len(declared):
                return name, {}
        sizes = self._sizes([shapes[tensor][axis] for tensor, axis, *_ in self._equations])
        if len(sizes) < len(self._equations):
            name = self._equations[len(sizes)].tensor
        else:
            wanted = shapes_at(self._declared, sizes)
            name = next(name for name, shape in wanted.items() if shapes[name] != shape)
        used = symbols_in(self._declared[name])
        others = (e.unknown for e in self._equations[: len(sizes)] if e.tensor != name)
        return name, {other.name: sizes[other.name] for other in others if other in used}

    def _sizes(self, lengths: Sequence[int]) -> dict[str, int]:
        """The symbols' values, up to the first equation that has no solution in range."""
        sizes: dict[str, int] = {}
        for (_, _, unknown, slope, rest), length in zip(self._equations, lengths, strict=True):
            value, remainder = divmod(length - evaluate(rest, sizes), evaluate(slope, sizes))
            if remainder or not unknown.low <= value <= unknown.high:
                break
            sizes[unknown.name] = value
        return sizes

    def _solution(self, lengths: Sequence[int]) -> Solution | None:
        if len(sizes := self._sizes(lengths)) < len(self._equations):
            return None
        return Solution(sizes, shapes_at(self._declared, sizes))


def shapes_at(
    shapes: Mapping[str, tuple[Size, ...]], sizes: Mapping[str, int]
) -> dict[str, tuple[int, ...]]:
    """The shapes when their symbols have these values. Equal shapes are evaluated once."""
    real = {shape: tuple([evaluate(n, sizes) for n in shape]) for shape in set(shapes.values())}
    return {name: real[shape] for name, shape in shapes.items()}


def _is_formula(size: Dim) -> bool:
    return size.symbol is None


def _equation(size: Dim, tensor: str, axis: int, unknown: Sequence[Symbol]) -> _Equation | None:
    """The axis as an equation for its one unknown symbol, if it is linear in that."""
    if len(open_ones := [x for x in symbols_in([size]) if x in unknown]) != 1:
        return None
    line = as_line(size, open_ones[0])
    return line and _Equation(tensor, axis, open_ones[0], *line)


def as_line(size: Size, x: Symbol) -> "tuple[Size, Size] | None":
    """The `slope` and the `rest` of `size = slope * x + rest`, if the slope is never 0."""
    rest = substitute(size, {x.name: 0})
    slope = exactly(size - rest, x.size)
    if slope is None or x in symbols_in([slope]) or not (surely(1, slope) or surely(slope, -1)):
        return None
    return slope, rest
