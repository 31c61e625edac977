"""The tensors of a quantised matrix, as `MatMulNBits` lays them out, made band by band."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import IO, NamedTuple

import numpy as np

from ....runtime.storage.state import ChunkedValue
from ....support.dtypes import DTYPES, FLOAT32, Array, bytes_view
from ....support.sizes import MIB, ceil_div
from ..files.weights import StoredTensor
from .matrices import PIECE_ELEMENTS, Matrix, Storage, cut, opened
from .search import Format, search
from .uses import Use

_UINT8 = DTYPES["ui8"]

_BAND_ELEMENTS = 1 << 23
"""The weights whose results are held at once. A transposed matrix is read in runs of a band."""

_LONGEST_RUN = 4096
_FEWEST_ROWS = 256
"""The rows that a piece needs to tell which positions of the depth matter most."""


class Resources(NamedTuple):
    """What quantising runs on."""

    pool: Executor
    storage: Storage
    on_done: Callable[[str], None]
    """A function to call with the name of each weight that is finished."""


@dataclass(eq=False)
class QuantizedMatrix:
    """A matrix to quantise along its rows, with all its uses."""

    weights: list[StoredTensor]
    """The weights that hold these values. The first is the one that is read."""

    is_transposed: bool
    format: Format
    uses: list[Use]
    error: float = 0
    """The norm of the error over that of the weights, once the tensors are written."""

    @property
    def shape(self) -> tuple[int, int]:
        rows, depth = self.weights[0].shape
        return (depth, rows) if self.is_transposed else (rows, depth)

    @property
    def blocks(self) -> int:
        return ceil_div(self.shape[1], self.format.block)

    @property
    def nbytes(self) -> int:
        format, blocks = self.format, self.blocks
        each = format.block * format.bits // 8 + FLOAT32.itemsize
        return self.shape[0] * (blocks * each + format.has_zeros * ceil_div(blocks, 2))

    def tensors(self, resources: Resources) -> dict[str, ChunkedValue]:
        """The levels, the scales and any zero points. To read the first is to make them all."""
        rows, blocks, format = self.shape[0], self.blocks, self.format
        types = {
            "levels": ((rows, blocks, format.block * format.bits // 8), _UINT8),
            "scales": ((rows, blocks), FLOAT32),
        }
        if format.has_zeros:
            types["zeros"] = (rows, ceil_div(blocks, 2)), _UINT8
        spools: dict[str, IO[bytes]] = {}

        def chunks(part: str) -> Iterator[Array]:
            if part not in spools:
                spools.update({x: resources.storage.spool() for x in types if x != "levels"})
                if part == "levels":
                    yield from self._levels(resources, spools)
                    return
                spools["levels"] = resources.storage.spool()
                spools["levels"].writelines(map(bytes_view, self._levels(resources, spools)))
            with spools.pop(part) as file:
                file.seek(0)
                while data := file.read(MIB):
                    yield np.frombuffer(data, types[part][1])

        return {part: ChunkedValue(*type, partial(chunks, part)) for part, type in types.items()}

    def _levels(self, resources: Resources, spools: Mapping[str, IO[bytes]]) -> Iterator[Array]:
        """Quantises the matrix, and puts the scales and zero points aside for their turn."""
        format, (height, _), blocks = self.format, self.shape, self.blocks
        sums = np.zeros(2)
        with opened(self.weights[0], self.is_transposed, resources.storage) as matrix:
            for rows in cut(range(height), _BAND_ELEMENTS // (blocks * format.block)):
                band = _Band(matrix, format, rows, blocks)
                sums += np.sum([*resources.pool.map(band.fill, band.pieces())], 0)
                matrix.release()
                spools["scales"].write(bytes_view(band.scales))
                if format.has_zeros:
                    spools["zeros"].write(bytes_view(_nibbles(band.zeros)))
                # Copies, since the reader's last chunk would keep the whole band in memory.
                for part in cut(range(len(rows)), MIB // band.levels[0].size):
                    yield band.levels[part.start : part.stop].copy()
                del band
        self.error = sqrt(sums[0] / sums[1]) if sums[1] else 0
        resources.on_done(self.weights[0].name)


class _Band:
    """The results for a range of a matrix's rows, which threads fill piece by piece."""

    def __init__(self, matrix: Matrix, format: Format, rows: range, blocks: int):
        self._matrix, self._format, self._rows, self._blocks = matrix, format, rows, blocks
        self.levels = np.empty((len(rows), blocks, format.block * format.bits // 8), np.uint8)
        self.scales = np.empty((len(rows), blocks), FLOAT32)
        self.zeros = np.zeros((len(rows), blocks + blocks % 2), np.uint8)

    def pieces(self) -> list[tuple[range, range]]:
        """Ranges of rows and of blocks, which are long in the direction of the file."""
        most = PIECE_ELEMENTS // self._format.block
        if self._matrix.is_transposed:
            height = min(ceil_div(len(self._rows), ceil_div(len(self._rows), _LONGEST_RUN)), most)
        else:
            height = max(most // self._blocks, _FEWEST_ROWS)
        spans = [*cut(range(self._blocks), most // height)]
        return [(rows, blocks) for blocks in spans for rows in cut(self._rows, height)]

    def fill(self, piece: tuple[range, range]) -> tuple[float, float]:
        """Quantises a piece. Gives the sums of its squared errors and of its squared weights."""
        (rows, blocks), block = piece, self._format.block
        columns = range(blocks.start * block, min(blocks.stop * block, self._matrix.shape[1]))
        x = self._matrix.read(rows, columns)
        if padding := len(blocks) * block - len(columns):
            x = np.pad(x, [(0, 0), (0, padding)])
        x = x.reshape(len(rows), len(blocks), block)
        found = search(x.T.astype(np.float32, order="C"), self._format)
        levels, first = found.levels.T, rows.start - self._rows.start
        place = slice(first, first + len(rows)), slice(blocks.start, blocks.stop)
        self.levels[place] = _nibbles(levels) if self._format.bits == 4 else levels
        self.scales[place] = found.scales.T
        self.zeros[place] = found.zeros.T
        return found.error, found.energy


def _nibbles(x: Array) -> Array:
    """Pairs of 4-bit integers along the last axis as bytes, with the first in the low half."""
    return x[..., 0::2] | x[..., 1::2] << 4
