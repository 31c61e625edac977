"""What the IO thread does with the driver's requests."""

from collections.abc import Sequence

import numpy as np

from ..support.dtypes import Array
from .disk import Extent
from .memory import address_of, bytes_at


def carry_out(extents: Sequence[Extent | Array], staging: Array, request: Sequence[int]) -> None:
    number, offset, address, size, is_store = request
    _transfer(extents[number], offset, bytes_at(address, size), is_store, staging)


def _transfer(
    home: Extent | Array, offset: int, memory: Array, is_store: int, staging: Array
) -> None:
    if isinstance(home, Extent):
        home.file.transfer(home.offset + offset, memory, bool(is_store), staging)
    else:
        resident = bytes_at(address_of(home) + offset, memory.size)
        np.copyto(*((resident, memory) if is_store else (memory, resident)))
