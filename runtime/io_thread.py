"""What the IO thread does with the driver's requests."""

from collections.abc import Sequence

from ..support.dtypes import Array
from .disk import Extent
from .memory import bytes_at


def carry_out(extents: Sequence[Extent], staging: Array, request: Sequence[int]) -> None:
    number, offset, address, size, is_store = request
    extent = extents[number]
    extent.file.transfer(extent.offset + offset, bytes_at(address, size), bool(is_store), staging)
