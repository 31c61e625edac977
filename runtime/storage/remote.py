"""Space on disk for a session's tensors, and copying to and from it outside a run."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from pathlib import Path

import numpy as np

from ...support.dtypes import Array, DType, Shape
from ...support.files.page_cache import uncache
from ...support.files.ranges import FileRange
from ...support.sizes import MIB, round_up
from ..executable import Variable
from ..memory import allocate, discard
from .disk import BLOCK, STAGING_BYTES, DiskFile, Extent, ReopenedFile
from .initial_values import Reader, buffered, initial_value

CHUNK_BYTES = 4 * MIB
"""The size of the chunks in which a tensor that is not in memory is copied."""

_MOST_OPEN_FILES = 16
"""The files of weights that stay open. A model may have one for each tensor."""


class RemoteStorage:
    """The files in which a session's remote tensors lie.

    Frozen weights stay in the user's own file. All else gets space in a spill file.
    """

    def __init__(self, spill_dir: Path, bound: Mapping[str, Array], check: Callable[[str], None]):
        """Opens no file yet. `check` raises if the model's file of that path has changed."""
        self.spill_dir, self._bound, self._check = spill_dir, bound, check
        self._streamed_files: dict[str, DiskFile | ReopenedFile] = {}
        self._spill_file: DiskFile | None = None
        self._buffers: dict[tuple[str, Shape, DType], Extent] = {}
        self._spares: dict[tuple[str, int], Extent] = {}
        self.chunk = allocate(CHUNK_BYTES)
        """The buffer for copying between runs. A transaction has it during runs."""
        self.staging = allocate(STAGING_BYTES)
        """The bounce buffer for unaligned transfers. The IO thread has it during runs."""

    def in_place(self, variable: Variable) -> Extent:
        """The extent, in the user's own file, of a variable that `lies_in_file`."""
        source = variable.source
        assert isinstance(source, FileRange)
        if source.path not in self._streamed_files:
            self._check(source.path)
            has_room = len(self._streamed_files) < _MOST_OPEN_FILES
            opened = DiskFile.weights(source.path) if has_room else ReopenedFile(source.path)
            self._streamed_files[source.path] = opened
        file = self._streamed_files[source.path]
        return Extent(file, source.offset, variable.shape, variable.dtype)

    def discard_buffers(self) -> None:
        """Releases the memory of the chunk buffer and of the staging buffer."""
        discard(self.chunk)
        discard(self.staging)

    def check_streamed(self) -> None:
        """Raises if a file from which weights are streamed has changed."""
        for path, file in self._streamed_files.items():
            file.check_unchanged(partial(self._check, path))

    def reserve(self, variables: Sequence[Variable], is_lasting: bool = True) -> list[Extent]:
        """A zeroed extent for each variable.

        Lasting extents share one spill file. Others get a new one, whose space is freed with them.
        """
        if not variables:
            return []
        *starts, size = accumulate((round_up(v.nbytes, BLOCK) for v in variables), initial=0)
        if is_lasting and self._spill_file is not None:
            file, first = self._spill_file, self._spill_file.grow(self.spill_dir, size)
        else:
            file, first = DiskFile.spill(self.spill_dir, size), 0
            if is_lasting:
                self._spill_file = file
        places = zip(variables, starts, strict=True)
        return [Extent(file, first + at, v.shape, v.dtype) for v, at in places]

    def leave_parent(self) -> bool:
        """Gives up the spill file in a forked child. Returns whether lasting buffers lay there."""
        had_buffers, self._spill_file, self._buffers = bool(self._buffers), None, {}
        self._spares = {}
        return had_buffers

    def spares(self, variables: Sequence[Variable]) -> list[Extent]:
        """A second extent for each variable, which all programs share and only a run uses."""
        keys = [(variable.name, variable.nbytes) for variable in variables]
        new = {key: v for key, v in zip(keys, variables, strict=True) if key not in self._spares}
        self._spares.update(zip(new, self.reserve(list(new.values())), strict=True))
        return [self._spares[key] for key in keys]

    def buffers(self, buffers: Sequence[Variable]) -> list[Extent]:
        """An extent for each remote buffer.

        A buffer with an initial value is kept, for all programs that give it this name and type.
        """
        keys = {buffer: (buffer.name, buffer.shape, buffer.dtype) for buffer in buffers}
        new = [b for b in buffers if b.source is not None and keys[b] not in self._buffers]
        self._buffers.update(zip((keys[buffer] for buffer in new), self.reserve(new), strict=True))
        scratch = iter(self.reserve([b for b in buffers if b.source is None], is_lasting=False))
        return [next(scratch) if b.source is None else self._buffers[keys[b]] for b in buffers]

    def initial_value(self, variable: Variable, uncached: bool, is_model: bool = True) -> Reader:
        """A reader of a variable's initial value.

        With `uncached`, the page cache keeps nothing. Files are checked for changes only if they
        are the model's, as `is_model` says.
        """

        def from_file(place: FileRange) -> Reader:
            if is_model:
                self._check(place.path)
            is_direct = uncached and place.is_raw
            file = DiskFile.weights(place.path) if is_direct else None
            inner = self.reader(file, place.offset) if file else buffered(place)

            def read(chunk: Array) -> None:
                inner(chunk)
                if is_model:
                    self._check(place.path)
                if uncached and not is_direct:
                    uncache(place.path)

            return read

        return initial_value(variable, self._bound, from_file)

    def reader(self, file: DiskFile | ReopenedFile, offset: int) -> Reader:
        def read(chunk: Array) -> None:
            nonlocal offset
            file.transfer(offset, chunk.view(np.uint8), False, self.staging)
            offset += chunk.nbytes

        return read

    def chunks(self, variable: Variable, read: Reader) -> Iterator[Array]:
        """A variable's elements in order, a chunk at a time.

        All variables share one buffer, so a chunk is valid only until another is asked for.
        """
        buffer, count = self.chunk.view(variable.dtype), prod(variable.shape)
        for start in range(0, count, buffer.size):
            read(chunk := buffer[: count - start])
            yield chunk

    def checksum(self, variable: Variable, uncached: bool, is_model: bool = True) -> str:
        """The CRC-32 of a variable's initial value, as eight hex digits."""
        checksum = 0
        for chunk in self.chunks(variable, self.initial_value(variable, uncached, is_model)):
            checksum = zlib.crc32(chunk.view(np.uint8).data, checksum)
        return f"{checksum:08x}"

    def write(self, extent: Extent, chunks: Iterable[Array]) -> None:
        offset = extent.offset
        for chunk in chunks:
            extent.file.transfer(offset, chunk.view(np.uint8), True, self.staging)
            offset += chunk.nbytes
