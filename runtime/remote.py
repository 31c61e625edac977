"""Space on disk for the remote buffers and variables of a session."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..support.dtypes import Array, DType, Shape
from ..support.file_range import FileRange
from .disk import BLOCK, STAGING_BYTES, DiskFile, Extent
from .executable import Variable
from .first_values import check_type, fill
from .memory import allocate


class RemoteStorage:
    """Frozen weights stay in the user's own file. All else gets space in a spill file."""

    def __init__(self, spill_dir: Path, bound: Mapping[str, Array]):
        self._spill_dir, self._bound = spill_dir, bound
        self._files: dict[str, DiskFile] = {}
        self._buffers: dict[tuple[str, Shape, DType], Extent] = {}

    def frozen(self, variables: Sequence[Variable]) -> dict[str, Extent]:
        extents = {v.name: extent for v in variables if (extent := self._origin(v))}
        return extents | self.spill([v for v in variables if v.name not in extents])

    def spill(
        self, variables: Sequence[Variable], present: Mapping[str, Array] | None = None
    ) -> dict[str, Extent]:
        """New space for each, which holds its `present` value or else its first."""
        extents, memory = self.reserve(variables), allocate(2 * STAGING_BYTES)
        for variable, extent in zip(variables, extents, strict=True):
            if present and variable.name in present:
                check_type(variable, present[variable.name].shape, present[variable.name].dtype)
                extent.mapped()[...] = present[variable.name]
            elif origin := self._origin(variable):
                _copy(origin, extent, variable.nbytes, memory)
            else:
                fill(variable, extent.mapped(), self._bound)
        return {v.name: extent for v, extent in zip(variables, extents, strict=True)}

    def buffers(self, buffers: Sequence[Variable]) -> list[Extent]:
        """One with first contents is kept, for all programs that give it this name and type."""
        keys = {buffer: (buffer.name, buffer.shape, buffer.dtype) for buffer in buffers}
        new = [b for b in buffers if b.source is not None and keys[b] not in self._buffers]
        self._buffers.update(zip((keys[buffer] for buffer in new), self.reserve(new), strict=True))
        scratch = iter(self.reserve([buffer for buffer in buffers if buffer.source is None]))
        return [next(scratch) if b.source is None else self._buffers[keys[b]] for b in buffers]

    def reserve(self, variables: Sequence[Variable]) -> list[Extent]:
        if not variables:
            return []
        *starts, size = np.cumsum([0, *(-(-v.nbytes // BLOCK) * BLOCK for v in variables)]).tolist()
        file = DiskFile.spill(self._spill_dir, size)
        return [Extent(file, at, v.shape, v.dtype) for v, at in zip(variables, starts, strict=True)]

    def _origin(self, variable: Variable) -> Extent | None:
        """Where the first value lies in the user's file, if that holds it as memory would."""
        source = variable.source
        if not isinstance(source, FileRange) or source.varint or variable.sharding:
            return None
        if source.path not in self._files:
            self._files[source.path] = DiskFile.weights(source.path)
        return Extent(self._files[source.path], source.offset, variable.shape, variable.dtype)


def _copy(source: Extent, target: Extent, size: int, memory: Array) -> None:
    piece, staging = np.split(memory, 2)
    for start in range(0, size, piece.size):
        part = piece[: size - start]
        source.file.transfer(source.offset + start, part, False, staging)
        target.file.transfer(target.offset + start, part, True, staging)
