"""Reads tensors in place from users' files, such as the weights inside an ONNX model."""

from dataclasses import dataclass, replace
from io import BufferedReader, FileIO

import numpy as np

from ..dtypes import Array, DType
from ..errors import ModelError
from ..messages import reason

_LONGEST_VARINT = 10
_DECODED_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class FileRange:
    """The place in a file at which a tensor's elements start, in row-major order."""

    path: str
    offset: int
    varint: bool = False
    """Whether elements are protobuf varints, as in ONNX's typed fields, not little-endian."""

    stored: DType | None = None
    """The type of the file's elements, if they are converted as they are read."""

    @property
    def is_raw(self) -> bool:
        """Whether the file holds the elements just as memory does."""
        return not self.varint and self.stored is None

    def read_into(self, array: Array) -> "FileRange":
        """Fills a contiguous array, and returns the place of the elements that follow."""
        if self.stored is not None:
            return self._convert_into(array.reshape(-1), self.stored)
        try:
            end = self._read_varints(array) if self.varint else self._read_bytes(array)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot read weights from {self.path}: {reason(error)}") from None
        if end is None:
            raise ModelError(
                f"{self.path} is cut off: it ends inside the tensor at byte {self.offset}; "
                "copy or download it again"
            )
        return replace(self, offset=end)

    def _convert_into(self, elements: Array, stored: DType) -> "FileRange":
        place = replace(self, stored=None)
        for first in range(0, elements.size, _DECODED_AT_ONCE):
            chunk = elements[first : first + _DECODED_AT_ONCE]
            place = place.read_into(raw := np.empty(chunk.size, stored))
            chunk[:] = raw
        return replace(place, stored=stored)

    def _read_bytes(self, array: Array) -> int | None:
        # With a size for the buffer, opening asks the system nothing more.
        with BufferedReader(FileIO(self.path), 512) as file:
            file.seek(self.offset)
            count = file.readinto(array.reshape(-1).view(np.uint8).data)
        return self.offset + count if count == array.nbytes else None

    def _read_varints(self, array: Array) -> int | None:
        # Truncating to unsigned keeps the bits of negative integers and of 16-bit floats.
        elements, offset = array.reshape(-1).view(f"u{array.itemsize}"), self.offset
        with open(self.path, "rb") as file:
            for first in range(0, elements.size, _DECODED_AT_ONCE):
                chunk = elements[first : first + _DECODED_AT_ONCE]
                file.seek(offset)
                data = np.frombuffer(file.read(chunk.size * _LONGEST_VARINT), np.uint8)
                ends = np.flatnonzero(data < 0x80)[: chunk.size] + 1
                if ends.size < chunk.size:
                    return None
                lengths = np.diff(ends, prepend=0)
                starts, used = ends - lengths, int(ends[-1])
                shifts = 7 * (np.arange(used) - np.repeat(starts, lengths))
                digits = (data[:used] & 0x7F).astype(np.uint64) << shifts.astype(np.uint64)
                chunk[:] = np.add.reduceat(digits, starts).astype(chunk.dtype)
                offset += used
        return offset
