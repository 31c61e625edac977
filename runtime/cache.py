"""The disk cache of kernels and executables. It is disposable: a fault in it costs only time."""

import os
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from ..support.files.destinations import replacing
from .native import host_cpu

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("llvmlite", "numba", "numpy", "onnx", "xdsl")

MAX_BYTES = 512 << 20
_CHECKSUM_BYTES = sha256().digest_size

_written: dict[Path, int] = {}
"""The bytes that this process has put in each folder since it last trimmed that."""


@cache
def _environment(folder: str | None) -> bytes:
    """A hash of the system, the libraries' versions and abele's source."""
    hash = sha256(repr([sys.platform, *host_cpu(), *map(version, _LIBRARIES)]).encode())
    # An editable install links each folder, and `rglob` would not follow the links.
    packages = sorted(init.parent for init in _PACKAGE.glob("*/__init__.py"))
    for package in [_PACKAGE / folder] if folder else packages:
        for path in sorted(package.rglob("*.py")):
            hash.update(sha256(path.read_bytes()).digest())
    return hash.digest()


def digest(*parts: str | bytes, folder: str | None = None) -> str:
    """A cache key: a hash of `parts`, the CPU, the libraries and abele's own source.

    The source is that of every sub-package, unless only one `folder` can matter.
    """
    hash = sha256(_environment(folder))
    for part in parts:
        data = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        hash.update(sha256(data).digest())
    return hash.hexdigest()


def default_directory() -> Path:
    if directory := os.environ.get("ABELE_CACHE_DIR"):
        return Path(directory).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "abele")


def spill_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given).absolute() if given else default_directory()


class Cache:
    """A file per key, with a checksum. Past its limit, the least recently used go."""

    def __init__(self, directory: Path | None = None, max_bytes: int = MAX_BYTES):
        self.directory = (directory or default_directory()) / "compiled"
        self._max_bytes = max_bytes

    def get(self, key: str) -> bytes | None:
        path = self.directory / key
        try:
            with path.open("rb", buffering=0) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def has(self, key: str) -> bool:
        return os.path.exists(self.directory / key)

    def put(self, key: str, data: bytes) -> None:
        with suppress(OSError):
            # Entries are machine code that we run, so nobody else may write them.
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self.directory / key) as temporary, temporary.open("wb") as file:
                file.writelines([_checksum(key, data), data])
            written = _written.get(self.directory, self._max_bytes) + len(data)
            _written[self.directory] = written
            if written > self._max_bytes // 16:
                self._trim()

    def _trim(self) -> None:
        _written[self.directory] = kept = 0
        entries = [(entry.stat(), entry.path) for entry in os.scandir(self.directory)]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            kept += status.st_size
            if kept > self._max_bytes:
                os.unlink(path)


def _checksum(key: str, data: bytes) -> bytes:
    (hash := sha256(key.encode())).update(data)
    return hash.digest()
