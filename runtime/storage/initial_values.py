"""Readers of the value that a variable holds before any program has run."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ...support.conventions.draws import Uniform
from ...support.conventions.training import REPLICA
from ...support.dtypes import Array, DType, Shape
from ...support.errors import ModelError
from ...support.files.ranges import FileRange
from ..executable import Variable

Reader = Callable[[Array], None]
"""A function that fills a flat array with a tensor's next elements."""

Opener = Callable[[FileRange], Reader]

_SKIPPED_AT_ONCE = 1 << 16


def buffered(place: FileRange) -> Reader:
    """A reader of a file range that goes through the page cache."""

    def read(chunk: Array) -> None:
        nonlocal place
        place = place.read_into(chunk)

    return read


def initial_value(variable: Variable, bound: Mapping[str, Array], from_file: Opener) -> Reader:
    """A reader of a variable's initial value, or of this replica's shard of it.

    The variable must not be one that an initializer computes.
    """
    if variable.sharding is None:
        return _whole(variable, bound, from_file)
    held, source = variable.sharding.elements(int(bound[REPLICA])), variable.source
    if isinstance(source, FileRange) and source.is_raw:
        first = source.offset + held.start * variable.dtype.itemsize
        return _padded(from_file(replace(source, offset=first)), len(held))
    read = _whole(replace(variable, shape=variable.sharding.whole), bound, from_file)
    for start in range(0, held.start, _SKIPPED_AT_ONCE):
        read(np.empty(min(_SKIPPED_AT_ONCE, held.start - start), variable.dtype))
    return _padded(read, len(held))


def _padded(inner: Reader, count: int) -> Reader:
    """A reader of the first `count` elements of `inner`, followed by zeros."""

    def read(chunk: Array) -> None:
        nonlocal count
        inner(chunk[:count])
        chunk[count:] = 0
        count = max(count - chunk.size, 0)

    return read


def _whole(variable: Variable, bound: Mapping[str, Array], from_file: Opener) -> Reader:
    source = variable.source
    if isinstance(source, FileRange):
        return from_file(source)
    if isinstance(source, Uniform):
        return source.reader()
    if isinstance(source, bytes):
        literal = np.frombuffer(source or bytes(variable.dtype.itemsize), variable.dtype)
        return _copying(literal) if literal.size > 1 else lambda chunk: np.copyto(chunk, literal)
    if variable.name not in bound:
        raise ModelError(
            f"the variable {variable.name!r} is bound to an array that is not here: this IR "
            "came from a model in memory; save the model to a file and print its IR again"
        )
    check_type(variable, bound[variable.name].shape, bound[variable.name].dtype)
    return _copying(bound[variable.name].reshape(-1))


def _copying(elements: Array) -> Reader:
    def read(chunk: Array) -> None:
        nonlocal elements
        chunk[:], elements = elements[: chunk.size], elements[chunk.size :]

    return read


def starts_as_zeros(variable: Variable) -> bool:
    """Whether the initial value is all zeros.

    New memory and new files hold that already, and take no space until they are written.
    """
    return isinstance(variable.source, bytes) and not any(variable.source)


def lies_in_file(variable: Variable) -> bool:
    """Whether a file holds the initial value just as memory would."""
    source = variable.source
    return isinstance(source, FileRange) and source.is_raw and not variable.sharding


def check_type(variable: Variable, shape: Shape, dtype: DType) -> None:
    if (shape, dtype) != (variable.shape, variable.dtype):
        raise ModelError(
            f"the variable {variable.name!r} is {variable.dtype}{list(variable.shape)} in this "
            f"program, but the session holds it as {dtype}{list(shape)}"
        )
