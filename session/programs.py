"""Keeps a model loaded for each of the input shapes that it has lately been run on."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from ..protocol.feeds import ArrayType, KnownInput, Shapes, check_feed
from ..protocol.options import Options
from ..protocol.request import Recipe
from ..runtime.machine import LoadedProgram, Machine
from ..support.dtypes import Array, DType, Shape
from ..support.errors import Error, InputError, NeedsElementsError
from ..support.messages import suggestion
from .model import Model

MAX_PROGRAMS = 32
_FEW_PROGRAMS = 8
"""Under a budget, whose baseline must cover their tables."""

FeedKey = frozenset[tuple[str, Shape, DType] | tuple[str, bytes]]


@dataclass(frozen=True)
class Specialization:
    """The model, compiled and loaded for one set of input shapes."""

    key: FeedKey
    shapes: Shapes
    program: LoadedProgram


class Runner:
    """Safe to use from several threads. Shapes that are loaded never wait for a compilation."""

    def __init__(
        self,
        model: Model,
        options: Options,
        recipe: Recipe | None = None,
        machine: Machine | None = None,
    ):
        """Runners that are given one `machine` share their variables."""
        self._model, self._options, self.recipe = model, options, recipe
        self._machine: Machine | None = machine or model.new_machine(options)
        self._loaded: OrderedDict[FeedKey, Specialization] = OrderedDict()
        self._table_lock, self._compile_lock = Lock(), Lock()
        self.latest: Specialization | None = None
        self.full_batch: Shapes = {}
        """The usual shapes, where data is walked. What is left at its end may have fewer rows."""

        self._deciding: frozenset[str] = frozenset()
        """The inputs whose elements have been found to decide a shape."""

    def specialize(self, feed: Mapping[str, Array | ArrayType]) -> Specialization:
        """The program for these inputs, which are checked only when first seen."""
        while True:
            known = {n: a for n in self._deciding if isinstance(a := feed.get(n), np.ndarray)}
            try:
                return self._specialize(feed, known)
            except NeedsElementsError as error:
                if error.input in known or not isinstance(feed.get(error.input), np.ndarray):
                    raise
                self._deciding |= {error.input}

    def _specialize(
        self, feed: Mapping[str, Array | ArrayType], known: Mapping[str, Array]
    ) -> Specialization:
        key: FeedKey = frozenset([(name, array.shape, array.dtype) for name, array in feed.items()])
        if known:
            key |= {(name, array.tobytes()) for name, array in known.items()}
        latest = self.latest
        if latest is not None and latest.key == key:
            return latest
        if found := self._recall(key):
            return found
        types = {name: ArrayType(array.shape, array.dtype) for name, array in feed.items()}
        shapes = dict(check_feed(self._model.signature, types))
        shapes |= {name: KnownInput.of(array.shape, array) for name, array in known.items()}
        with self._compile_lock:
            return self._recall(key) or self._load(key, shapes)

    def weight(self, name: str) -> Array:
        """A copy of a weight's present value."""
        machine = self._open_machine()
        # Of a frozen weight, a replica may have only a shard in memory.
        is_whole = name in machine.state.mutable or machine.peers.count == 1
        if not is_whole or (value := machine.state.value(name)) is None:
            if name not in (weights := self._model.weights):
                raise InputError(f"the model has no weight {name!r}; {suggestion(name, weights)}")
            value = machine.state.value_of(weights[name])
        with self._model.budget.room(value.nbytes), machine.lock:
            return value.copy()

    def start_over(self, recipe: Recipe) -> None:
        """Forgets the programs. The variables stay."""
        with self._compile_lock, self._table_lock:
            self.recipe, self.latest = recipe, None
            self._loaded.clear()

    def close(self) -> None:
        with self._compile_lock, self._table_lock:
            machine, self._machine, self.latest = self._machine, None, None
            self._loaded.clear()
        if machine is not None:
            machine.close()
        self._model.close()

    def _open_machine(self) -> Machine:
        if self._machine is None:
            raise Error("the session is closed; open a new one")
        return self._machine

    def _recall(self, key: FeedKey) -> Specialization | None:
        with self._table_lock:
            if found := self._loaded.get(key):
                self._loaded.move_to_end(key)
                self.latest = found
            return found

    def _load(self, key: FeedKey, shapes: Shapes) -> Specialization:
        machine, options = self._open_machine(), options_for(shapes, self.full_batch, self._options)
        executable = self._model.executable(shapes, options, self.recipe)
        is_evaluation = self.recipe is not None and self.recipe.optimizer is None
        with self._model.unchanged():
            loaded = Specialization(key, shapes, machine.load(executable, not is_evaluation))
        with self._table_lock:
            self._loaded[key] = self.latest = loaded
            # Only now, so that the weights that both use are not freed and read again.
            while len(self._loaded) > (MAX_PROGRAMS if machine.limit is None else _FEW_PROGRAMS):
                self._loaded.popitem(last=False)
        return loaded


def options_for(shapes: Shapes, full_batch: Shapes, options: Options) -> Options:
    """A short batch has at most one micro-batch for each row."""
    count = options.micro_batches or 1
    for name, full in full_batch.items():
        if (shape := shapes.get(name)) and full and 0 < shape[0] < min(count, full[0]):
            return replace(options, micro_batches=shape[0])
    return options
