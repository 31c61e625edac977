"""What a variable holds before any program has run."""

from collections.abc import Callable, Mapping

import numpy as np

from ..support.dtypes import Array, DType, Shape
from ..support.errors import ModelError
from ..support.file_range import FileRange
from .executable import Variable

Reader = Callable[[Array], None]
"""Fills a flat array with a tensor's next elements."""


def first_value(variable: Variable, bound: Mapping[str, Array]) -> Reader:
    """For a variable that is not computed."""
    source = variable.source
    if isinstance(source, FileRange):
        place = source

        def read(piece: Array) -> None:
            nonlocal place
            place = place.read_into(piece)

        return read
    if isinstance(source, bytes):
        literal = np.frombuffer(source or bytes(variable.dtype.itemsize), variable.dtype)
        return _copying(literal) if literal.size > 1 else lambda piece: np.copyto(piece, literal)
    if variable.name not in bound:
        raise ModelError(
            f"the variable {variable.name!r} is bound to an array that is not here: this IR "
            "came from a model in memory; save the model to a file and print its IR again"
        )
    check_type(variable, bound[variable.name].shape, bound[variable.name].dtype)
    return _copying(bound[variable.name].reshape(-1))


def _copying(elements: Array) -> Reader:
    def read(piece: Array) -> None:
        nonlocal elements
        piece[:], elements = elements[: piece.size], elements[piece.size :]

    return read


def starts_as_zeros(variable: Variable) -> bool:
    """As new memory and new files do, which take no room until they are written."""
    return isinstance(variable.source, bytes) and not any(variable.source)


def lies_in_file(variable: Variable) -> bool:
    """Whether a file holds the first value just as memory would."""
    return isinstance(variable.source, FileRange) and not variable.source.varint


def check_type(variable: Variable, shape: Shape, dtype: DType) -> None:
    if (shape, dtype) != (variable.shape, variable.dtype):
        raise ModelError(
            f"the variable {variable.name!r} is {variable.dtype}{list(variable.shape)} in this "
            f"program, but the session holds it as {dtype}{list(shape)}"
        )
