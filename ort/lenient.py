"""A session that holds its inputs to no more than onnxruntime does."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from numpy.typing import ArrayLike

from ..protocol.feeds import feedable
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.signature import Signature, TensorInfo
from ..session.inference import InferenceSession
from ..session.model import ModelLike
from ..support.dtypes import Array
from ..support.errors import InputError


class LenientSession(InferenceSession):
    """A session in which two axes of one name may differ, and a scalar input may have axes.

    Clients rely on that: a decoder's first step gets an empty cache, whatever its axes are called.
    """

    def __init__(self, model: ModelLike, options: Options, seed: int):
        super().__init__(model, options, seed=seed)
        self._options = options
        self._loosened: dict[tuple[frozenset[str], frozenset[str]], Self] = {}
        self.declarations = self._model.declarations()

    def run_leniently(
        self, names: Sequence[str] | None, feed: Mapping[str, ArrayLike]
    ) -> list[Array]:
        try:
            return self.run(names, feed)
        except InputError:
            if not any(breaches := _breaches(self._signature, self._arrays(feed))):
                raise
        if (twin := self._loosened.get(breaches)) is None:
            # The twin shares the weights, the threads and the budget.
            twin, signature = copy(self), _loosened(self._signature, *breaches)
            request = CompileRequest(options=self._options, signature=signature)
            twin._programs, twin._loosened = self._programs.sibling(request), {}
            self._loosened[breaches] = twin
        return twin.run(names, feed)


def _breaches(
    signature: Signature, arrays: Mapping[str, Array]
) -> tuple[frozenset[str], frozenset[str]]:
    """The dimensions that have several sizes, and the scalar inputs that have axes."""
    sizes: dict[str, int] = {}
    dimensions, scalars = set[str](), set[str]()
    for name, info in feedable(signature).items():
        shape = arrays[name].shape if name in arrays else ()
        if info.shape == () and shape:
            scalars.add(name)
        if info.shape is None or len(info.shape) != len(shape):
            continue
        for declared, size in zip(info.shape, shape, strict=True):
            if isinstance(declared, str) and sizes.setdefault(declared, size) != size:
                dimensions.add(declared)
    return frozenset(dimensions), frozenset(scalars)


def _loosened(
    signature: Signature, dimensions: frozenset[str], scalars: frozenset[str]
) -> Signature:
    def loose(info: TensorInfo) -> TensorInfo:
        if info.shape is None or info.name in scalars:
            return replace(info, shape=None)
        return replace(info, shape=tuple(None if d in dimensions else d for d in info.shape))

    inputs, overridable = map(loose, signature.inputs), map(loose, signature.overridable)
    return replace(signature, inputs=tuple(inputs), overridable=tuple(overridable))
