"""What a variable holds before any program has run."""

from collections.abc import Mapping

import numpy as np

from ..support.dtypes import Array, DType, Shape
from ..support.errors import ModelError
from ..support.file_range import FileRange
from .executable import Variable


def fill(variable: Variable, array: Array, bound: Mapping[str, Array]) -> None:
    """Gives new storage the first value of a variable that is not computed."""
    source = variable.source
    if isinstance(source, FileRange):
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


def check_type(variable: Variable, shape: Shape, dtype: DType) -> None:
    if (shape, dtype) != (variable.shape, variable.dtype):
        raise ModelError(
            f"the variable {variable.name!r} is {variable.dtype}{list(variable.shape)} in this "
            f"program, but the session holds it as {dtype}{list(shape)}"
        )
