"""Copies a model that is in memory to files, from which children read it and weights stream."""

import os
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ..support.errors import Error
from ..support.files.page_cache import uncache
from ..support.messages import reason
from .isolation import ModelFile

_DESCRIPTORS = Path("/proc/self/fd")


class Snapshot:
    """A model's copy, which lasts until it is closed. On Linux it has no name to outlive a kill."""

    def __init__(self, model: object, folder: Path, capacity: int):
        """Copies the model, with at most `capacity` bytes of memory."""
        self._folder, self._stack, self._files = folder, ExitStack(), list[IO[bytes]]()
        self.close = weakref.finalize(self, self._stack.close)
        # The caller has imported the library that the model came from, and only that.
        is_ir = hasattr(model, "trace")
        try:
            if is_ir:
                from ..frontend.builder.saving import save_builder

                self.file = ModelFile(save_builder(model, self._new_file), "the builder", is_ir)
            else:
                from ..frontend.onnx.saving import save_proto

                self.file = ModelFile(save_proto(model, self._new_file, capacity), "the model")
            for file in self._files:
                file.flush()
                os.fsync(file.fileno())
                uncache(file.fileno())
        except OSError as error:
            raise Error(
                f"cannot copy the model to {folder}: {reason(error)}; free some space there, name "
                "another spill folder, or give the model's path"
            ) from None

    def _new_file(self) -> tuple[IO[bytes], Path]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _DESCRIPTORS.is_dir():
            file = self._stack.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
            path = _DESCRIPTORS.resolve() / str(file.fileno())
        else:
            file = self._stack.enter_context(tempfile.NamedTemporaryFile(dir=self._folder))  # noqa: SIM115
            path = Path(file.name)
        self._files.append(file)
        return file, path
