"""The buffers and variables of a session that lie on disk."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..support.dtypes import Array
from ..support.file_range import FileRange
from .disk import BLOCK, STAGING_BYTES, DiskFile, Extent
from .executable import Variable
from .memory import allocate
from .state import check_type, fill


class RemoteState:
    """Frozen weights stay in the user's own file. All else gets space in a spill file."""

    def __init__(self, spill_dir: Path, bound: Mapping[str, Array]):
        self._spill_dir, self._bound = spill_dir, bound
        self._files: dict[str, DiskFile] = {}
        self.variables: dict[str, Extent] = {}

    def provide(self, variables: Sequence[Variable], buffers: Sequence[Variable]) -> list[Extent]:
        """An extent for each. Programs share the variables by name, but not the buffers."""
        missing = [variable for variable in variables if variable.name not in self.variables]
        spilled: list[Variable] = []
        for variable in missing:
            source = variable.source
            if variable.frozen and isinstance(source, FileRange) and not source.varint:
                self.variables[variable.name] = self._in_place(variable, source)
            else:
                spilled.append(variable)
        staging = allocate(2 * STAGING_BYTES)
        for variable, extent in zip(spilled, self._reserve(spilled), strict=True):
            self._initialize(variable, extent, staging)
            self.variables[variable.name] = extent
        for variable in variables:
            extent = self.variables[variable.name]
            check_type(variable, extent.shape, extent.dtype)
        return [*(self.variables[v.name] for v in variables), *self._reserve(buffers)]

    def _in_place(self, variable: Variable, source: FileRange) -> Extent:
        if source.path not in self._files:
            self._files[source.path] = DiskFile.weights(source.path)
        return Extent(self._files[source.path], source.offset, variable.shape, variable.dtype)

    def _reserve(self, variables: Sequence[Variable]) -> list[Extent]:
        if not variables:
            return []
        *starts, size = np.cumsum([0, *(-(-v.nbytes // BLOCK) * BLOCK for v in variables)]).tolist()
        file = DiskFile.spill(self._spill_dir, size)
        return [Extent(file, at, v.shape, v.dtype) for v, at in zip(variables, starts, strict=True)]

    def _initialize(self, variable: Variable, extent: Extent, memory: Array) -> None:
        source = variable.source
        if isinstance(source, FileRange) and not source.varint:
            origin, (piece, staging) = self._in_place(variable, source), np.split(memory, 2)
            for start in range(0, variable.nbytes, piece.size):
                part = piece[: variable.nbytes - start]
                origin.file.transfer(origin.offset + start, part, False, staging)
                extent.file.transfer(extent.offset + start, part, True, staging)
        else:
            fill(variable, extent.mapped(), self._bound)
