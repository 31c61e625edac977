"""Reads the members of a zip archive in bounded memory, and checks their CRCs.

`zipfile` lists them. Its own reader cannot seek back in a stored member, and unpacks bzip2 and LZMA
without a limit, so that a few KiB may become gigabytes at once.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any
from zipfile import ZIP_BZIP2, ZIP_LZMA, ZIP_STORED, ZipFile, ZipInfo

from ...support.files.array_formats import CUT_OFF, check_listing

_LOCAL_HEADER = struct.Struct("<26xHH")
"""A member's local file header, which ends with the lengths of two fields that follow it."""

_LZMA_HEADER = struct.Struct("<4xBI")
"""The start of an LZMA member: the coder's three settings in a byte, and its dictionary's size."""

_CHUNK_BYTES = 1 << 18


class FileWindow(io.RawIOBase):
    """A range of an open file's bytes, with a position of its own and no buffer."""

    def __init__(self, file: IO[bytes], start: int, size: int):
        self._file, self._start, self._size, self._position = file, start, size, 0
        self.longest_read: int | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._position)
        size = left if size < 0 else min(size, left)
        check_listing(size, self.longest_read)
        data = os.pread(self._file.fileno(), size, self._start + self._position)
        self._position += len(data)
        return data


class Member:
    """A member's unpacked bytes. Their CRC is checked once all have been read from the start."""

    def __init__(self, archive: ZipFile, file: IO[bytes], info: ZipInfo):
        self._source, self._info = _unpacked(archive, file, info), info
        self._position = self._summed = self._crc = 0

    def seek(self, offset: int, /) -> int:
        self._position = self._source.seek(offset)
        return self._position

    def read(self, size: int, /) -> bytes:
        start, end = self._position, self._info.file_size
        if len(data := self._source.read(size := min(size, end - start))) < size:
            raise ValueError(CUT_OFF)
        self._position += size
        if start <= self._summed < self._position:
            self._crc = zlib.crc32(data[self._summed - start :], self._crc)
            self._summed = self._position
        if self._summed == end and self._crc != self._info.CRC:
            raise ValueError("its CRC-32 is wrong, so it is damaged; copy or save it again")
        return data

    def chunks(self) -> Iterator[bytes]:
        self.seek(0)
        while data := self.read(_CHUNK_BYTES):
            yield data


def open_archive(file: IO[bytes], longest_listing: int | None) -> ZipFile:
    window = FileWindow(file, 0, os.fstat(file.fileno()).st_size)
    # The central directory comes in one read.
    window.longest_read = longest_listing
    archive = ZipFile(window)
    window.longest_read = None
    return archive


def _unpacked(archive: ZipFile, file: IO[bytes], info: ZipInfo) -> IO[bytes] | FileWindow:
    # This checks the local header, and refuses encryption and unknown methods.
    member = archive.open(info)
    if info.compress_type not in (ZIP_STORED, ZIP_BZIP2, ZIP_LZMA):
        return member
    member.close()
    lengths = _LOCAL_HEADER.unpack(os.pread(file.fileno(), _LOCAL_HEADER.size, info.header_offset))
    start, size = info.header_offset + _LOCAL_HEADER.size + sum(lengths), info.compress_size
    if start + size > os.fstat(file.fileno()).st_size:
        raise ValueError(CUT_OFF)
    if info.compress_type == ZIP_STORED:
        if size < info.file_size:
            raise ValueError(CUT_OFF)
        return FileWindow(file, start, size)
    if info.compress_type == ZIP_BZIP2:
        import bz2

        return bz2.BZ2File(FileWindow(file, start, size))
    import lzma

    skipped = _LZMA_HEADER.size
    settings, dictionary = _LZMA_HEADER.unpack(os.pread(file.fileno(), skipped, start))
    coder = {"id": lzma.FILTER_LZMA1, "dict_size": min(dictionary, info.file_size)}
    coder |= {"lc": settings % 9, "lp": settings // 9 % 5, "pb": settings // 45}
    packed: Any = FileWindow(file, start + skipped, size - skipped)
    return lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[coder])
