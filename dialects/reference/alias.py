"""The reference semantics of views and in-place ops: tensors that share storage, in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...support.dtypes import Array
from ..graph import ViewOp
from .semantics import SEMANTICS


@dataclass(eq=False)
class _Storage:
    """A mutable cell that all the aliases of one tensor share."""

    array: Array
    """The contents. A write replaces the array, so whoever holds the old one sees no change."""


@dataclass(frozen=True)
class Alias:
    """A tensor in the interpreter: some storage, seen through a chain of views."""

    storage: _Storage
    views: Sequence[ViewOp] = ()

    @staticmethod
    def of(array: Array) -> "Alias":
        """A tensor with new storage of its own, which starts as `array`."""
        return Alias(_Storage(array))

    def through(self, view: ViewOp) -> "Alias":
        """The same storage, seen through one more view."""
        return Alias(self.storage, (*self.views, view))

    def read(self) -> Array:
        return self._viewed(self.storage.array)

    def write(self, values: Array) -> None:
        array = np.array(self.storage.array, order="C")
        array.reshape(-1)[self._viewed(np.arange(array.size).reshape(array.shape))] = values
        self.storage.array = array

    def _viewed(self, array: Array) -> Array:
        for view in self.views:
            array = np.asarray(SEMANTICS[type(view)](view, array))
        return array
