"""The variables of a session, which all its programs share by name."""

from collections.abc import Callable, Mapping
from weakref import WeakValueDictionary

import numpy as np

from ..support.dtypes import Array, DType, Shape
from ..support.errors import ModelError
from ..support.file_range import FileRange
from .executable import Entry, Executable, Variable
from .memory import allocate

_ALIGNMENT = 64

Initialize = Callable[[Entry, Mapping[str, Array], Array], None]
"""Runs an initializer on the variables that it reads, to fill an array."""


class State:
    """A frozen variable lasts while a program holds it, and any other as long as the state."""

    def __init__(self, bound: Mapping[str, Array]):
        self._bound = bound
        self._shared = WeakValueDictionary[str, Array]()
        self._mutable: dict[str, Array] = {}

    def get(self, name: str) -> Array | None:
        return self._shared.get(name)

    def provide(self, executable: Executable, initialize: Initialize) -> dict[str, Array]:
        """The variables that a program's runs use.

        One that only initializers read is in memory just from the first of them to the last.
        """
        variables, resident = executable.variables, set(executable.main.variables)
        arrays = {v.name: array for v in variables if (array := self._existing(v)) is not None}
        needed, last_readers = set(resident), dict[str, str]()
        for variable in reversed(variables):
            is_missing = variable.name in needed and variable.name not in arrays
            if is_missing and isinstance(variable.source, Entry):
                for name in variable.source.variables:
                    needed.add(name)
                    last_readers.setdefault(name, variable.name)
        missing = [v for v in variables if v.name in needed and v.name not in arrays]
        kept = _carve([v for v in missing if v.name in resident or not v.frozen])
        for variable in missing:
            array = (
                kept[variable.name] if variable.name in kept else _carve([variable])[variable.name]
            )
            if isinstance(variable.source, Entry):
                initialize(variable.source, arrays, array)
                for name in set(variable.source.variables) - resident:
                    if last_readers[name] == variable.name:
                        del arrays[name]
            else:
                fill(variable, array, self._bound)
            arrays[variable.name] = self._shared[variable.name] = array
            if not variable.frozen:
                self._mutable[variable.name] = array
        return {name: arrays[name] for name in executable.main.variables}

    def _existing(self, variable: Variable) -> Array | None:
        array = self._shared.get(variable.name)
        if array is not None:
            check_type(variable, array.shape, array.dtype)
        return array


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


def _carve(variables: list[Variable]) -> dict[str, Array]:
    """Arrays for the variables out of one allocation, so that small ones share large pages."""
    sizes = [-(-variable.nbytes // _ALIGNMENT) * _ALIGNMENT for variable in variables]
    memory, start, arrays = allocate(sum(sizes)), 0, dict[str, Array]()
    for variable, size in zip(variables, sizes, strict=True):
        piece = memory[start : start + variable.nbytes]
        arrays[variable.name] = piece.view(variable.dtype).reshape(variable.shape)
        start += size
    return arrays
