"""Copies a model that is in memory to files, from which children read it and weights stream."""

import os
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ..protocol.model_files import SerializedModel
from ..support.errors import Error
from ..support.files.descriptors import duplicate, moved_up
from ..support.files.page_cache import uncache
from ..support.messages import reason
from ..support.system.files import OWN_DESCRIPTORS, has_descriptor_paths
from .isolation import ModelFile


class Snapshot:
    """A model's copy, which lasts until it is closed.

    On Linux it has no name to outlive a kill. Each process reaches it through its own descriptors,
    so that a forked child does not depend on its parent.
    """

    def __init__(self, model: object, folder: Path, capacity: int):
        """Copies the model, with at most `capacity` bytes of memory."""
        self._folder, self._stack, self._files = folder, ExitStack(), list[IO[bytes]]()
        self.close = weakref.finalize(self, self._stack.close)
        # The caller has imported the library that the model came from, and only that.
        is_ir = hasattr(model, "trace")
        try:
            if is_ir:
                from ..frontend.builder.saving import save_builder

                path, name = save_builder(model, self._new_file), "the builder"
            elif isinstance(model, SerializedModel):
                (file, path), name = self._new_file(), "the model"
                file.write(model.data)
            else:
                from ..frontend.onnx.files.saving import save_proto

                path, name = save_proto(model, self._new_file, capacity), "the model"
            for file in self._files:
                file.flush()
                os.fsync(file.fileno())
                uncache(file.fileno())
        except OSError as error:
            raise Error(
                f"cannot copy the model to {folder}: {reason(error)}; free some space there, name "
                "another spill folder, or give the model's path"
            ) from None
        self.file = ModelFile(path, name, is_ir, tuple(file.fileno() for file in self._files))

    def _new_file(self) -> tuple[IO[bytes], Path]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if has_descriptor_paths():
            with tempfile.TemporaryFile(dir=self._folder) as nameless:
                descriptor = duplicate(nameless.fileno())
            path = OWN_DESCRIPTORS / str(descriptor)
        else:
            descriptor, name = tempfile.mkstemp(dir=self._folder)
            descriptor, path = moved_up(descriptor), Path(name)
            self._stack.callback(_remove, path, os.getpid())
        self._files.append(file := self._stack.enter_context(os.fdopen(descriptor, "r+b")))
        return file, path


def _remove(path: Path, owner: int) -> None:
    if owner == os.getpid():
        path.unlink(missing_ok=True)
