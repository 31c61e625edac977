"""Terms: formulas for one element of a tensor, in symbols that stand for its index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import TypeAlias

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import graph
from ...support.dims import Dim, Size, symbol, symbols_in, upper
from ...support.dtypes import Array, DType, Shape, is_float

KEY, HEAD, GROUP, WIDTH = "key", "head", "group", "width"
"""The symbols of a key's position, a head of the cache, a query of its group, and an element."""

Subscripts = tuple[Size, ...]


@dataclass(frozen=True)
class ElementRef:
    """A read of one element of a tensor that has no formula."""

    value: SSAValue
    index: Subscripts


@dataclass(frozen=True)
class Application:
    """An elementwise op on terms."""

    op: graph.ElementwiseOp
    operands: "tuple[Term, ...]"


@dataclass(frozen=True)
class Choice:
    """The term `then` where `margin >= 0`, and `otherwise` elsewhere."""

    margin: Size
    then: "Term"
    otherwise: "Term"


Term: TypeAlias = int | float | Dim | ElementRef | Application | Choice
"""A number has the type of the operand that it stands for. Booleans are 0 and 1."""


def subterms(term: Term) -> Iterator[Term]:
    """The term and all that it is made of, the sizes of its indices included."""
    yield term
    match term:
        case ElementRef(_, parts) | Application(_, parts):
            pass
        case Choice(margin, then, otherwise):
            parts = margin, then, otherwise
        case _:
            parts = ()
    for part in parts:
        yield from subterms(part)


def symbol_names(term: Term) -> set[str]:
    return {x.name for x in symbols_in(part for part in subterms(term) if isinstance(part, Dim))}


def only_name(size: Size) -> str:
    """The name of the one symbol in a size."""
    (name,) = symbol_names(size)
    return name


def number_of(element: np.generic | Array | float, dtype: DType) -> int | float:
    """An element of this type as a term."""
    return float(element) if is_float(dtype) else int(element)


def position_in(name: str, size: Size) -> Size:
    """A symbol for any position along an axis of this size."""
    return symbol(name, 0, max(upper(size) - 1, 0))


def any_index(shape: Shape, name: str = "axis") -> Subscripts:
    """An index of new symbols, which stands for each element of this shape."""
    return tuple(position_in(f"{name}.{axis}", size) for axis, size in enumerate(shape))


def ravel(index: Subscripts, shape: Shape) -> Size:
    """The element's position in row-major order."""
    return sum(at * prod(shape[axis + 1 :]) for axis, at in enumerate(index))


def unravel(position: Size, shape: Shape) -> Subscripts:
    """The inverse of `ravel`."""
    index: list[Size] = []
    for axis, size in reversed([*enumerate(shape)]):
        is_outermost = all(n == 1 for n in shape[:axis])
        index.append(0 if size == 1 else position if is_outermost else position % size)
        position //= size
    return tuple(reversed(index))


def unbroadcast(index: Sequence[Size], shape: Shape) -> Subscripts:
    """The element of an operand of this shape that broadcasts to `index`."""
    own = index[len(index) - len(shape) :]
    return tuple(0 if size == 1 else at for at, size in zip(own, shape, strict=True))
