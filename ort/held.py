"""A model's files, kept open so that a session outlives their names, as onnxruntime's does."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..support.files.descriptors import moved_up
from ..support.files.destinations import in_real_folder
from ..support.system.files import has_descriptor_paths, shared_descriptors

_MOST_FILES = 16
"""The limit on one model's descriptors. Some exporters write a file for each tensor."""


class HeldFiles:
    """Descriptors of a model's own file and its external data. They serve only on Linux."""

    def __init__(self, files: Sequence[str]):
        """Opens the files, of which the first is the model's own, if all lie under its folder."""
        self._model = in_real_folder(files[0])
        self._held: dict[Path, tuple[int, os.stat_result]] = {}
        self._is_whole = False
        paths = {self._model, *map(Path, files[1:])}
        are_together = all(path.is_relative_to(self._model.parent) for path in paths)
        if has_descriptor_paths() and are_together and len(paths) <= _MOST_FILES:
            with suppress(OSError):
                for path in paths:
                    descriptor = moved_up(os.open(path, os.O_RDONLY))
                    weakref.finalize(self, os.close, descriptor)
                    self._held[path] = descriptor, os.fstat(descriptor)
                self._is_whole = True

    def relinked(self) -> Path | None:
        """A new path to the model, once a file has lost its name and none has been written to.

        It lies in a temporary folder of links to the descriptors, and is given only once.
        """
        if not self._is_whole:
            return None
        is_intact = all(_version(os.fstat(fd)) == _version(x) for fd, x in self._held.values())
        if not is_intact or all(_is_at(path, x) for path, (_, x) in self._held.items()):
            return None
        self._is_whole = False
        try:
            folder = Path(tempfile.mkdtemp(prefix="abele-"))
            weakref.finalize(self, _remove, folder, os.getpid())
            for path, (descriptor, _) in self._held.items():
                link = folder / path.relative_to(self._model.parent)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(shared_descriptors() / str(descriptor))
        except OSError:
            return None
        return folder / self._model.name


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _is_at(path: Path, status: os.stat_result) -> bool:
    return os.path.exists(path) and os.path.samestat(os.stat(path), status)


def _remove(folder: Path, owner: int) -> None:
    if owner == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)
