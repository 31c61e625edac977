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
    """A session in which a scalar input may have axes."""

    def __init__(self, model: ModelLike, options: Options, seed: int):
        super().__init__(model, options, seed=seed)
        self._options = options
        self._loosened: dict[frozenset[str], Self] = {}
        self.declarations = self._model.declarations()
        self.movable_files = self._model.files if self._model.is_onnx else []
        """The files that would serve in another folder too. IR names its own by their paths."""

    def reopened(self, model: ModelLike) -> "LenientSession":
        """Closes this session, and gives one that goes on with its random numbers."""
        seed, runs = self._programs.random_key
        self.close()
        session = LenientSession(model, self._options, seed)
        session._programs.seed(seed, runs)
        return session

    def run_leniently(
        self, names: Sequence[str] | None, feed: Mapping[str, ArrayLike]
    ) -> list[Array]:
        try:
            return self.run(names, feed)
        except InputError:
            arrays, infos = self._arrays(feed), feedable(self._signature)
            scalars = frozenset(
                name
                for name, x in arrays.items()
                if name in infos and x.ndim and infos[name].shape == ()
            )
            if not scalars:
                raise
        if (twin := self._loosened.get(scalars)) is None:
            # The twin shares the weights, the threads and the budget.
            twin, signature = copy(self), _loosened(self._signature, scalars)
            request = CompileRequest(options=self._options, signature=signature)
            twin._programs, twin._loosened = self._programs.sibling(request), {}
            self._loosened[scalars] = twin
        return twin.run(names, feed)


def _loosened(signature: Signature, scalars: frozenset[str]) -> Signature:
    def loose(info: TensorInfo) -> TensorInfo:
        return replace(info, shape=None) if info.name in scalars else info

    inputs, overridable = map(loose, signature.inputs), map(loose, signature.overridable)
    return replace(signature, inputs=tuple(inputs), overridable=tuple(overridable))
