"""The ladder: the ranges for which a model is compiled, given the sizes of one call."""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from math import prod

from ..protocol.feeds import KnownInput, Shapes, feedable
from ..protocol.signature import Dimension, Signature, TensorInfo
from ..support.dims import Size, evaluate, symbol, symbols_in
from ..support.dtypes import Shape, is_float
from ..support.errors import InputError, OptionError
from ..support.messages import listed, suggestion

_FIRST_ROWS, _FIRST_LENGTH, _FIRST_TWOFOLD = 8, 512, 32
"""The tops of the first rungs: of a batch, of a length, and of sides and lengths under a budget."""

_SMALL_BATCH = 1 << 12
"""The input elements up to which a training batch stays on the first rung."""

_WIDEST = 16
"""The ratio of two dimensions' own rungs beyond which they do not share the higher one."""

_NOT_A_BATCH = re.compile("seq|len|time|frame|token", re.IGNORECASE)
_OPERATORS: dict[type[ast.operator], Callable[[Size, Size], Size]] = {
    ast.Add: lambda a, b: a + b,
    ast.Sub: lambda a, b: a - b,
    ast.Mult: lambda a, b: a * b,
}
_LONGEST_FORMULA = 200

_Formula = Callable[[Mapping[str, Size]], Size]


class _Kind(Enum):
    """What a dimension counts: rows, the steps of a sequence, or the pixels of an image's side."""

    BATCH = auto()
    LENGTH = auto()
    SIDE = auto()


@dataclass
class _Axes:
    """The axes of a call's inputs that one symbol stands for."""

    name: str
    size: int
    reach: int
    """The largest size that the rung must hold as well."""

    bound: tuple[int, int] | None
    kind: _Kind = _Kind.SIDE
    counts_integers: bool = False


_Template = dict[str, tuple[int | str | _Formula, ...]]
"""Shapes whose axes are numbers, the names of symbols, or formulas of those."""


class Ladder:
    """The rungs of one signature under stated bounds. A rung depends on a call's sizes alone."""

    def __init__(self, signature: Signature, bounds: Mapping[str, tuple[int, int]]):
        """Refuses a bound on a name that no input has. IR with open sizes has its own bounds."""
        self._signature, self._infos = signature, feedable(signature)
        infos = self._infos.values()
        names = {d: None for info in infos for d in info.shape or () if isinstance(d, str)}
        self._names = {name for name in names if not _formula(name)}
        required = {d for info in signature.inputs for d in info.shape or ()}
        self._optional = dict.fromkeys(self._names - required, 0)
        """The sizes that formulas take for the dimensions of inputs that a call leaves out."""
        first: dict[object, str] = {}
        self._alike = {
            info.name: first.setdefault((info.dtype, info.shape), info.name)
            if info.shape is not None and None not in info.shape
            else info.name
            for info in infos
        }
        """For each input, the first that is declared as it is, with a name for every open axis."""
        ranges = symbols_in(size for info in infos for size in info.sizes or ())
        self._own = {each.name: (each.low, each.high) for each in ranges}
        for name, (low, high) in bounds.items():
            if name not in names:
                known = f"its inputs have: {listed(names)}" if names else "its inputs name none"
                raise OptionError(
                    f"the model has no dimension {name!r} to bound; "
                    f"{suggestion(name, names, known)}"
                )
            least, most = self._own.get(name, (low, high))
            if (low and low < least) or not least <= high <= most:
                raise OptionError(
                    f"the IR is written for {name}={least}:{most}, so it cannot take the bound "
                    f"{name}={low}:{high}; import the model again with that range"
                )
        stated = {n: (max(x[0], self._own.get(n, x)[0]), x[1]) for n, x in bounds.items()}
        self._bounds = self._own | stated

    @property
    def has_own_sizes(self) -> bool:
        """Whether the model is IR with open sizes, which is one program as it stands."""
        return bool(self._own)

    def check(self, shapes: Shapes) -> None:
        """Raises `InputError` if a size lies outside its bound."""
        for name, shape in shapes.items() if self._bounds else ():
            for axis, dimension in enumerate(self._infos[name].shape or ()):
                if isinstance(dimension, str) and (bound := self._bounds.get(dimension)):
                    low, high = bound
                    if not low <= shape[axis] <= high:
                        raise InputError(
                            f"input {name!r} has size {shape[axis]} on axis {axis}, outside the "
                            f"bound {dimension}={low}:{high}; give a size within it, or widen it"
                        )

    def at_bounds(self, shapes: Shapes) -> Shapes:
        """The shapes with each dimension that has a bound at its largest."""
        if self._own:
            return self.largest() or shapes
        template, symbols = self._symbols(shapes, {})
        sizes = {axes.name: axes.bound[1] if axes.bound else axes.size for axes in symbols}
        return _filled(template, sizes, shapes)

    def largest(self) -> Shapes | None:
        """The inputs' largest shapes, if the bounds leave no size open."""
        most = {name: high for name, (_, high) in self._bounds.items()}

        def size(dimension: Dimension) -> Size:
            if isinstance(dimension, int):
                return dimension
            formula = _formula(dimension) if dimension and dimension not in most else None
            return formula(most | self._optional) if formula else most[dimension or ""]

        shapes: dict[str, Shape] = {}
        with suppress(KeyError):
            for info in self._signature.inputs:
                if info.shape is None:
                    return None
                own = info.sizes and tuple(evaluate(n, most) for n in info.sizes)
                shapes[info.name] = own or tuple(map(size, info.shape))
            return shapes
        return None

    def rung(
        self, shapes: Shapes, cover: Shapes, is_tight: bool, trains: bool
    ) -> tuple[Shapes, dict[str, int]]:
        """The open shapes that hold these and the sizes of `cover`, and their symbols' values.

        A ladder that `is_tight` is twofold throughout, and applies within stated bounds too.
        """
        if self._own:
            return {name: self._infos[name].sizes or x for name, x in shapes.items()}, {}
        template, symbols = self._symbols(shapes, cover)
        ranges = {
            axes.name: axes.bound
            for axes in symbols
            if axes.bound and (not is_tight or (trains and axes.kind is _Kind.BATCH))
        }
        free = [axes for axes in symbols if axes.name not in ranges]
        batches, lengths, sides = ([x for x in free if x.kind is kind] for kind in _Kind)

        first_rows, first_length = _FIRST_ROWS, _FIRST_LENGTH
        is_single = all(axes.size == axes.reach == 1 for axes in batches)
        if trains:
            is_single &= is_tight
        elif len(lengths) > 1:
            # One token beside other lengths is a decoder's step, whose work is linear in those.
            for axes in [x for x in lengths if x.counts_integers and x.size == x.reach == 1]:
                ranges[axes.name], first_length = (1, 1), 4 * _FIRST_LENGTH
                lengths.remove(axes)
        elif batches and lengths and not sides and not is_tight:
            # One rung holds twice the first in both, so that no third one lies within that.
            is_single &= lengths[0].reach <= _FIRST_LENGTH
            if not is_single and max(axes.reach for axes in batches) <= _FIRST_ROWS:
                first_length *= 4
        ratio = 2 if is_tight else 4
        ranges |= _shared(lengths, _FIRST_TWOFOLD if is_tight else first_length, ratio)
        for axes, (_, top) in zip(sides, _shared(sides, _FIRST_TWOFOLD, 2).values(), strict=True):
            # Windows need a least size, and asking for it would cost a restart.
            is_small = top == _FIRST_TWOFOLD or axes.size < top // _WIDEST
            ranges[axes.name] = 0 if is_small else top // _WIDEST, top
        if trains and not is_tight:
            tops = {n: top for n, (_, top) in ranges.items()} | {x.name: 1 for x in batches}
            row = sum(int(prod(shape)) for shape in _filled(template, tops, shapes).values())
            first_rows, ratio = max(first_rows, _top(_SMALL_BATCH // max(row, 1), 1, 2)), 2
        rows = _shared(batches, 1 if is_tight else first_rows, ratio)
        ranges |= dict.fromkeys(rows, (1, 1)) if is_single else rows

        sizes: dict[str, Size] = {}
        for axes in symbols:
            (low, high), (least, most) = ranges[axes.name], axes.bound or ranges[axes.name]
            sizes[axes.name] = symbol(axes.name, max(low, least), min(high, most))
        values = {x.name: x.size for x in symbols if not isinstance(sizes[x.name], int)}
        return _filled(template, sizes, shapes), values

    def are_alike(
        self, sizes: Mapping[str, int], others: Mapping[str, int], known: Iterable[str]
    ) -> bool:
        """Whether a call that fits another's rung surely has that rung, by their symbols' values.

        `rung` compares sizes only with powers of two, and with others of their name or formula. No
        new match can arise if each name has one symbol, and none is on a `known` input's axis.
        """
        shapes = [self._infos[name].shape for name in known]
        return all(x is not None and all(isinstance(n, int) for n in x) for x in shapes) and all(
            name in self._names and _octave(size) == _octave(others[name])
            for name, size in sizes.items()
        )

    def _symbols(self, shapes: Shapes, cover: Shapes) -> tuple[_Template, list[_Axes]]:
        """The symbols of a call. Axes share one if they have one name and one size.

        So do first axes that have no name. A formula stands for an axis only if it is true.
        """
        # A decoder has many inputs of one declaration and one shape, and one stands for them all.
        groups: dict[object, str] = {}
        stand_ins = {
            name: groups.setdefault((self._alike[name], type(shape), shape, cover.get(name)), name)
            for name, shape in shapes.items()
        }
        shapes = {name: shapes[name] for name in groups.values()}
        declared = {n: self._infos[n].shape or (None,) * len(shape) for n, shape in shapes.items()}
        dimensions = {d for each in declared.values() for d in each if isinstance(d, str)}
        formulas = {d: f for d in dimensions - self._bounds.keys() if (f := _formula(d))}
        has_batch = any("batch" in dimension.lower() for dimension in dimensions)
        found: dict[tuple[object, int], _Axes] = {}
        first: dict[str, Size] = {}
        known: set[tuple[object, Size]] = set()
        for name, shape in shapes.items():
            for dimension, size in zip(declared[name], shape, strict=True):
                if isinstance(dimension, str) and dimension not in formulas:
                    first.setdefault(dimension, size)
                    known.update([(dimension, size)] if isinstance(shape, KnownInput) else ())

        def entry(info: TensorInfo, axis: int, size: int) -> int | str | _Formula:
            dimension, rank = declared[info.name][axis], len(declared[info.name])
            if isinstance(dimension, int):
                return size
            word = dimension or ""
            with suppress(KeyError):
                if word in formulas and formulas[word](self._optional | first) == size:
                    return lambda sizes: formulas[word]({**self._optional, **first, **sizes})
            if (key := (dimension or (axis and (info.name, axis)), size)) in known:
                return size
            if (axes := found.get(key)) is None:
                name = word
                if first.get(word) != size:
                    name = f"{info.name}_{axis}"
                    while name in dimensions or any(name == x.name for x in found.values()):
                        name += "_"
                axes = found[key] = _Axes(name, size, size, self._bounds.get(word))
            if len(other := cover.get(info.name, ())) == rank:
                axes.reach = max(axes.reach, int(other[axis]))
            is_first = axis == 0 and rank > 1 and not _NOT_A_BATCH.search(word)
            if "batch" in word.lower() or (is_first and not has_batch):
                axes.kind = _Kind.BATCH
            elif axes.kind is _Kind.SIDE and not (axis and _is_image(info, declared[info.name])):
                axes.kind = _Kind.LENGTH
            axes.counts_integers |= info.dtype is not None and info.dtype.kind == "i"
            return axes.name

        template = {
            name: tuple([entry(self._infos[name], n, int(size)) for n, size in enumerate(shape)])
            for name, shape in shapes.items()
            if not isinstance(shape, KnownInput)
        }
        every = {name: template[other] for name, other in stand_ins.items() if other in template}
        return every, list(found.values())


def _is_image(info: TensorInfo, declared: tuple[Dimension, ...]) -> bool:
    if len(declared) < 4 or sum(not isinstance(each, int) for each in declared[1:]) < 2:
        return False
    return info.dtype is None or is_float(info.dtype) or info.dtype.itemsize == 1


def _octave(size: int) -> tuple[int, int]:
    """A key that is equal for two sizes if they compare alike with every power of two."""
    return size.bit_length(), (size - 1).bit_length()


def _top(size: int, first: int, ratio: int) -> int:
    """The top of a size's rung, where each is `ratio` times the last."""
    while first < size:
        first *= ratio
    return first


def _shared(symbols: list[_Axes], first: int, ratio: int) -> dict[str, tuple[int, int]]:
    """The ranges of dimensions of one kind, which take the rung of the largest of them."""
    own = {axes.name: _top(axes.reach, first, ratio) for axes in symbols}
    shared = max(own.values(), default=0)
    return {name: (0, shared if shared <= _WIDEST * top else top) for name, top in own.items()}


def _filled(template: _Template, sizes: Mapping[str, Size], shapes: Shapes) -> Shapes:
    """The `shapes`, with those of the template at these sizes."""

    def size(entry: int | str | _Formula) -> Size:
        if isinstance(entry, int):
            return entry
        return sizes[entry] if isinstance(entry, str) else entry(sizes)

    filled = {axes: tuple(map(size, axes)) for axes in set(template.values())}
    return {**shapes, **{name: filled[axes] for name, axes in template.items()}}


@lru_cache(maxsize=256)
def _formula(text: str) -> _Formula | None:
    """The function that a dimension such as `past + seq` states. A mere name is none."""

    def compiled(node: ast.expr) -> _Formula:
        match node:
            case ast.Name(name):
                return operator.itemgetter(name)
            case ast.Constant(int(number)):
                return lambda _: number
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                apply, a, b = _OPERATORS[type(op)], compiled(left), compiled(right)
                return lambda sizes: apply(a(sizes), b(sizes))
            case _:
                raise ValueError(text)

    is_arithmetic = re.fullmatch(r"(?:[A-Za-z_]\w*+|\d++\b|[-+*() ])+", text)
    if is_arithmetic and len(text) <= _LONGEST_FORMULA:
        with suppress(SyntaxError, ValueError):
            if isinstance(tree := ast.parse(text.strip(), mode="eval").body, ast.BinOp):
                return compiled(tree)
    return None
