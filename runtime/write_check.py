"""A debugging aid: after each step, all memory but what the step declares must be as it was."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..support.dtypes import Array
from ..support.errors import Error
from .executable import StepInfo, WriteRegion
from .memory import address_of

_CHUNK_BYTES = 1 << 20


class WriteCheck:
    """A shadow copy of each named array, which only the declared writes bring up to date."""

    def __init__(self, memory: Mapping[str, Array]):
        self._memory = {name: array.reshape(-1).view(np.uint8) for name, array in memory.items()}
        self._copies = {name: array.copy() for name, array in self._memory.items()}

    def after(self, step: StepInfo, writes: Sequence[tuple[int, WriteRegion]]) -> None:
        """Raises if the step that has just run changed a byte outside its declared writes.

        `writes` holds those at the run's sizes, each after the address in its register.
        """
        for name, array in self._memory.items():
            copy = self._copies[name]
            for address, region in writes:
                if 0 <= (start := address + int(region.offset) - address_of(array)) < array.size:
                    _bytes_of(region, copy[start:])[...] = _bytes_of(region, array[start:])
            if (byte := _first_difference(array, copy)) is not None:
                raise Error(
                    f"{step.label}: its {step.kernel} kernel changed byte {byte} of {name}, which "
                    "its op does not declare that it writes; this is a fault in abele"
                )


def _bytes_of(region: WriteRegion, first: Array) -> Array:
    return as_strided(first, [*map(int, region.shape)], [*map(int, region.strides)])


def _first_difference(array: Array, copy: Array) -> int | None:
    for start in range(0, array.size, _CHUNK_BYTES):
        chunk = slice(start, start + _CHUNK_BYTES)
        if (differs := array[chunk] != copy[chunk]).any():
            return start + int(differs.argmax())
    return None
