"""What a variable holds before any program has run."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..support.dtypes import Array, DType, Shape
from ..support.errors import ModelError
from ..support.file_range import FileRange
from ..support.replicas import Sharding
from ..support.training import REPLICA
from .executable import Variable


def fill(variable: Variable, array: Array, bound: Mapping[str, Array]) -> None:
    """Gives new storage the first value of a variable that is not computed."""
    source = variable.source
    if variable.sharding:
        _fill_shard(variable, variable.sharding, array, bound)
    elif isinstance(source, FileRange):
        source.read_into(array)
    elif isinstance(source, bytes):
        # New memory is zero already, and stays free until it is written.
        if any(source):
            array.reshape(-1)[:] = np.frombuffer(source, variable.dtype)
    elif variable.name in bound:
        check_type(variable, bound[variable.name].shape, bound[variable.name].dtype)
        array[...] = bound[variable.name]
    else:
        raise ModelError(
            f"the variable {variable.name!r} is bound to an array that is not here: this IR "
            "came from a model in memory; save the model to a file and print its IR again"
        )


def _fill_shard(
    variable: Variable, sharding: Sharding, array: Array, bound: Mapping[str, Array]
) -> None:
    source, rank = variable.source, int(bound[REPLICA])
    whole, held = replace(variable, shape=sharding.whole, sharding=None), sharding.elements(rank)
    if isinstance(source, FileRange) and not source.varint:
        first = source.offset + held.start * array.itemsize
        replace(source, offset=first).read_into(array[: len(held)])
    elif isinstance(source, bytes) and len(source) == array.itemsize:
        fill(whole, array[: len(held)], bound)
    else:
        fill(whole, values := np.zeros(whole.shape, whole.dtype), bound)
        array[:] = sharding.shard_of(values, rank)


def check_type(variable: Variable, shape: Shape, dtype: DType) -> None:
    if (shape, dtype) != (variable.shape, variable.dtype):
        raise ModelError(
            f"the variable {variable.name!r} is {variable.dtype}{list(variable.shape)} in this "
            f"program, but the session holds it as {dtype}{list(shape)}"
        )
