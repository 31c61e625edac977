"""Checks the arrays that a caller gives against a model's signature."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ..support.dims import Dim, Size, lower, upper
from ..support.dtypes import (
    BOOL,
    SUB_BYTE_BITS,
    Array,
    DType,
    Shape,
    StaticShape,
    is_float,
    is_integer,
)
from ..support.errors import InputError
from ..support.messages import listed, reason, shape_text, suggestion
from .signature import Signature, TensorInfo

Shapes = Mapping[str, Shape]

Symbols = dict[str, tuple[Size, str]]
"""The first size of each symbolic dimension, and the input that has it."""

_OPAQUE_BYTE = np.dtype("V1")
"""The type under which NumPy saves elements of 4 and 2 bits."""

_GUESSES = ((2, 16), (2, 224), (2, 2), (1, 1))
"""A batch size, and a size for all other open dimensions."""


class ArrayType(NamedTuple):
    """An array's shape and element type, without its elements."""

    shape: StaticShape
    dtype: DType


class KnownInput(tuple[int, ...]):
    """The shape of an input that is compiled in, with its elements. It stands in `Shapes`."""

    elements: tuple[float, ...]

    @classmethod
    def of(cls, shape: StaticShape, elements: ArrayLike) -> Self:
        known, flat = cls(shape), np.ravel(np.asarray(elements, object))
        known.elements = tuple(int(x) if isinstance(x, int) else float(x) for x in flat)
        return known

    def __repr__(self) -> str:
        return f"KnownInput.of({tuple(self)}, {self.elements})"


def feedable(signature: Signature) -> dict[str, TensorInfo]:
    """Every input that takes an array, the optional ones too."""
    return {info.name: info for info in (*signature.inputs, *signature.overridable)}


def fixed_shapes(signature: Signature) -> Mapping[str, StaticShape] | None:
    """The shapes of the inputs, if the model leaves nothing open."""
    shapes: dict[str, StaticShape] = {}
    for info in signature.inputs:
        sizes = tuple(size for size in info.shape or () if isinstance(size, int))
        if sizes != info.shape:
            return None
        shapes[info.name] = sizes
    return shapes


def guessed_shapes(signature: Signature) -> Iterator[Shapes]:
    """Shapes that the model may take, for questions whose answers do not depend on them."""
    infos = [(info.name, info.shape or ()) for info in signature.inputs]
    batch = {shape[0] for _, shape in infos if shape and shape[0] is not None}
    for rows, other in _GUESSES:
        yield {
            name: tuple(
                size if isinstance(size, int) else rows if axis == 0 or size in batch else other
                for axis, size in enumerate(shape)
            )
            for name, shape in infos
        }


def open_inputs(signature: Signature) -> str:
    """Names the inputs whose shapes the model leaves open."""
    return ", ".join(
        f"{info.name!r} {shape_text(info.shape)}"
        for info in signature.inputs
        if fixed_shapes(Signature((info,), ())) is None
    )


def check_names(signature: Signature, names: Collection[str]) -> None:
    known = feedable(signature)
    missing = [info.name for info in signature.inputs if info.name not in names]
    for name in names:
        if name not in known:
            remedy = suggestion(name, missing or known, f"its inputs are: {listed(known)}")
            raise InputError(f"the model has no input {name!r}; {remedy}")
    if missing:
        raise InputError(f"no array was given for the input {listed(missing)}")


def check_feed(signature: Signature, types: Mapping[str, Array | ArrayType]) -> Shapes:
    """The shapes to compile for, in the model's order. Raises `InputError` if they do not fit."""
    infos = feedable(signature)
    if types.keys() != infos.keys():
        check_names(signature, types)
    checked: set[object] = set()
    shapes: dict[str, Shape] = {}
    for name, info in infos.items():
        if (given := types.get(name)) is not None:
            shapes[name] = shape = given.shape
            if info.dtype is not None and given.dtype != info.dtype:
                raise InputError(
                    f"input {name!r} must be {info.dtype}, got {given.dtype}; convert it with "
                    "astype"
                )
            if (info.shape, shape) not in checked:
                check_shape(info, shape, {})
                checked.add((info.shape, shape))
    return shapes


def check_shape(info: TensorInfo, shape: Shape, symbols: Symbols) -> None:
    """Checks one input's shape, and adds the symbolic dimensions that it has to `symbols`.

    As in onnxruntime, two axes of one name may differ.
    """

    def mismatch(cause: str) -> InputError:
        wanted, given = shape_text(info.shape), shape_text(shape)
        return InputError(f"input {info.name!r} must have shape {wanted}, got {given}: {cause}")

    if info.shape is None:
        return
    if len(shape) != len(info.shape):
        raise mismatch(f"its rank is {len(shape)}, not {len(info.shape)}")
    for axis, (declared, size) in enumerate(zip(info.shape, shape, strict=True)):
        if isinstance(declared, int) and size != declared:
            raise mismatch(f"axis {axis} is {size}, not {declared}")
        # Exporters also write "?" and formulas, which tie no two sizes together.
        if isinstance(declared, str) and declared.isidentifier():
            symbols.setdefault(declared, (size, info.name))


def name_clash(signature: Signature, shapes: Shapes) -> str | None:
    """A phrase on the first dimension that has two sizes in these shapes, if there is one."""
    symbols: Symbols = {}
    for name, info in feedable(signature).items():
        if name in shapes:
            check_shape(info, shapes[name], symbols)
            for declared, size in zip(info.shape or (), shapes[name], strict=False):
                first, owner = symbols.get(str(declared), (size, name))
                if size != first:
                    return (
                        f"the dimension {declared!r} is {first} in input {owner!r} but {size} in "
                        f"input {name!r}"
                    )
    return None


def can_cast(source: DType, target: DType) -> bool:
    """Whether both hold one kind of number. Integers given for floats are often raw pixels."""
    if is_float(target):
        return is_float(source)
    if target in SUB_BYTE_BITS and (source == _OPAQUE_BYTE or is_float(source)):
        return source == _OPAQUE_BYTE or target.name.startswith("float")
    return is_integer(source) or source == BOOL


def cast(name: str, array: Array, dtype: DType) -> Array:
    """Converts an input, refusing any loss but the rounding of floats."""
    if array.dtype == dtype:
        return array
    if array.dtype == _OPAQUE_BYTE:
        return array.view(dtype)
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    lost = np.isinf(result) & ~np.isinf(array) if is_float(dtype) else result != array
    if lost.any():
        raise InputError(f"input {name!r} must be {dtype}, which cannot hold {array[lost][0]}")
    return result


def as_array(name: str, value: object, signature: Signature) -> Array:
    """An array in native byte order. Python's lists and numbers take the input's type."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {name!r} is not an array: {reason(error)}") from None
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    info = feedable(signature).get(name)
    if hasattr(value, "dtype") or info is None or info.dtype is None:
        return array
    is_literal = array.size == 0 or is_integer(array.dtype)
    if is_literal or can_cast(array.dtype, info.dtype):
        return cast(name, array, info.dtype)
    return array


def shapes_key(shapes: Shapes) -> str:
    """The text by which a checkpoint tells one rung from another, as in `x[8, 0:64]`."""

    def text(size: Size) -> str:
        return f"{lower(size)}:{upper(size)}" if isinstance(size, Dim) else str(size)

    return " ".join(f"{name}[{', '.join(map(text, shapes[name]))}]" for name in sorted(shapes))
