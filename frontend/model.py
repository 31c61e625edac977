"""A model as a session sees it: answered from the disk cache where possible, else compiled.

Nothing here imports onnx, xdsl or numba until the cache has missed.
"""

import json
import os
import pickle
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..runtime.cache import Cache, digest
from ..runtime.executable import Executable
from ..support.dtypes import Array
from ..support.errors import ModelError
from .feeds import Shapes
from .files.stamps import Stamps, changed_file, stamp, stamps_of
from .options import Options, compilation_key
from .signature import Signature, TensorInfo
from .training.recipe import Recipe, Survey

if TYPE_CHECKING:
    from onnx import ModelProto

    from .builder import Builder
    from .compiler.sources import Source

ModelLike: TypeAlias = "str | os.PathLike[str] | ModelProto | Builder"


class Model:
    """One version of a model. It refuses to go on once its files have changed."""

    def __init__(self, model: ModelLike, fetch: Sequence[str] = ()):
        """`fetch` names tensors that take the place of the outputs."""
        self.fetch = list(dict.fromkeys(fetch))
        self._cache = Cache()
        self._origin = Path(model).absolute() if isinstance(model, str | os.PathLike) else model
        self._stamps: Stamps = {}
        self.bound: dict[str, Array] = {}
        """The weights of a model that is in memory."""
        self.signature = self._describe()
        self.output_names = self.fetch or [info.name for info in self.signature.outputs]

    @property
    def files(self) -> list[str]:
        return list(self._stamps)

    @cached_property
    def source(self) -> "Source":
        """The model as the compiler reads it. Use it inside `unchanged`."""
        from .compiler.sources import open_source

        return open_source(self._origin)

    @contextmanager
    def unchanged(self) -> Generator[None]:
        """Guards a block that reads the files, so that two versions are never mixed."""
        self._check_files()
        yield
        self._check_files()

    def executable(
        self, shapes: Shapes, options: Options, recipe: Recipe | None = None
    ) -> Executable:
        key = self._key("executable", shapes, options, recipe)
        if key and (cached := self._cache.get(key)):
            return Executable.from_bytes(cached)

        from .compiler.driver import build

        with self.unchanged():
            training = recipe and recipe.training
            executable = build(self.source, shapes, self.fetch, options, self._cache, training)
        if key:
            self._cache.put(key, executable.to_bytes())
        return executable

    def with_known_inputs(self, shapes: Shapes, arrays: Mapping[str, Array]) -> Shapes:
        """`shapes`, with the elements of those of `arrays` that decide a shape."""
        if not arrays:
            return shapes
        with self.unchanged():
            return self.source.with_known_inputs(shapes, self.fetch, arrays)

    def survey(self, shapes: Shapes | None, options: Options, recipe: Recipe) -> Survey | None:
        """What would train. Without `shapes`, it is None if the model takes no guessed ones."""
        key = self._key("survey", shapes, options, recipe)
        if key and (cached := self._cache.get(key)):
            # The cache is trusted with machine code as well.
            return pickle.loads(cached)

        from .compiler.survey import survey

        with self.unchanged():
            found = survey(self.source, shapes, options, recipe.training)
        if key:
            self._cache.put(key, pickle.dumps(found))
        return found

    def _key(
        self, kind: str, shapes: Shapes | None, options: Options, recipe: Recipe | None
    ) -> str | None:
        request = [
            self._stamps,
            repr(shapes),
            self.fetch,
            compilation_key(options),
            recipe and recipe.key,
        ]
        return digest(kind, json.dumps(request)) if isinstance(self._origin, Path) else None

    def _describe(self) -> Signature:
        if not isinstance(self._origin, Path):
            self.bound = dict(self.source.bound)
            return self._read_signature()
        self._stamps = {str(self._origin): stamp(str(self._origin))}
        key = digest("signature", json.dumps([self._stamps, self.fetch]))
        if cached := self._cache.get(key):
            stamps, groups = json.loads(cached)
            if changed_file(stamps) is None:
                self._stamps = stamps
                return Signature(*(tuple(_info(*row) for row in group) for group in groups))
        signature = self._read_signature()
        self._cache.put(key, json.dumps([self._stamps, astuple(signature)], default=str).encode())
        return signature

    def _read_signature(self) -> Signature:
        with self.unchanged():
            # What is fetched may not depend on the ops that are unsupported.
            if not self.fetch:
                self.source.check_supported()
            self._stamps = stamps_of(self.source.files) | self._stamps
        return self.source.signature

    def _check_files(self) -> None:
        if path := changed_file(self._stamps):
            raise ModelError(
                f"{path} was changed or removed after the model was opened; open the model again"
            )


def _info(name: str, dtype: str | None, shape: list[Any] | None) -> TensorInfo:
    """A tensor's description, from the JSON that the cache holds."""
    return TensorInfo(
        name, None if dtype is None else np.dtype(dtype), None if shape is None else tuple(shape)
    )
