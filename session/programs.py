"""The programs that a session has loaded, by the input shapes that it has lately been run on."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from threading import RLock
from typing import TypeVar
from weakref import WeakSet

import numpy as np

from ..protocol.feeds import ArrayType, KnownInput, Shapes, check_feed
from ..protocol.request import CompileRequest, TrainingSpec
from ..runtime.forks import after_fork
from ..runtime.machine import LoadedProgram, Machine
from ..runtime.requirements import programs_bytes
from ..support.dtypes import Array, DType, Shape
from ..support.errors import Error, InputError, NeedsElementsError
from ..support.messages import suggestion
from .model import Model

MAX_PROGRAMS = 32
_FEW_PROGRAMS = 8
"""The limit under a budget. Large programs may have room for fewer."""

_T = TypeVar("_T")

Feed = Mapping[str, Array | ArrayType]
FeedKey = frozenset[tuple[str, Shape, DType] | tuple[str, bytes] | Shape]


@dataclass(frozen=True)
class Specialization:
    """The model, compiled and loaded for one set of input shapes."""

    key: FeedKey
    shapes: Shapes
    program: LoadedProgram


class ProgramCache:
    """A least-recently-used cache of one request's loaded programs, by their input shapes.

    It is safe to use from several threads, and shapes that are loaded never wait for a compilation.
    """

    def __init__(self, model: Model, request: CompileRequest, machine: Machine | None = None):
        """Starts empty. Caches that are given one `machine` share their variables."""
        self._model, self._request = model, request
        self._machine: Machine | None = machine or model.new_machine(request.options)
        self._loaded: OrderedDict[FeedKey, Specialization] = OrderedDict()
        self._siblings = WeakSet[ProgramCache]([self])
        self._make_locks()
        after_fork(self, ProgramCache._make_locks)
        self.latest: Specialization | None = None
        self._full_batch: Shapes = {}
        self._deciding: frozenset[str] = frozenset()
        """The inputs whose elements have been found to decide a shape."""

    def sibling(self, request: CompileRequest) -> "ProgramCache":
        """A cache for another request, which shares the machine and the room for programs."""
        cache = ProgramCache(self._model, request, self._machine)
        cache._siblings = self._siblings
        self._siblings.add(cache)
        return cache

    def seed(self, seed: int) -> None:
        """Sets the seed of the random numbers that inference draws."""
        self._open_machine().seed = seed

    def expect_batches(self, full_batch: Shapes) -> None:
        """Says that inputs are batches of these shapes, of which the last may be short."""
        self._full_batch = full_batch

    def request_for(self, shapes: Shapes, label_shape: Shape = ()) -> CompileRequest:
        return replace(self._request.for_batch(shapes, self._full_batch), label_shape=label_shape)

    def specialize(self, feed: Feed, label_shape: Shape = ()) -> Specialization:
        """The program for these inputs, which are checked only when first seen."""
        key, latest = self._key(feed, label_shape), self.latest
        if latest is not None and latest.key == key:
            return latest
        if found := self._recall(key):
            return found
        types = {name: ArrayType(array.shape, array.dtype) for name, array in feed.items()}
        shapes = check_feed(self._request.signature or self._model.signature, types)
        with self._compile_lock:
            load = partial(self._load, feed, label_shape)
            return with_deciding_inputs(load, shapes, feed, self._deciding)

    def weight(self, name: str) -> Array:
        """A copy of a weight's present value."""
        machine = self._open_machine()
        # Of a frozen weight, a replica may have only a shard in memory.
        is_whole = name in machine.state.mutable or machine.peers.count == 1
        if not is_whole or (value := machine.state.value(name)) is None:
            if name not in (weights := self._model.weights):
                raise InputError(f"the model has no weight {name!r}; {suggestion(name, weights)}")
            value = machine.state.value_of(weights[name])
        with self._model.budget.reserve(value.nbytes), machine.lock:
            machine.check_idle()
            return value.copy()

    def start_over(self, training: TrainingSpec) -> None:
        """Forgets the programs, and compiles later ones by another spec. The variables stay."""
        with self._compile_lock, self._table_lock:
            self._request, self.latest = replace(self._request, training=training), None
            self._loaded.clear()

    def close(self) -> None:
        with self._compile_lock, self._table_lock:
            machine, self._machine, self.latest = self._machine, None, None
            self._loaded.clear()
        if machine is not None:
            machine.close()
        self._model.close()

    def _make_locks(self) -> None:
        # Reentrant, since a signal handler may close the session.
        self._table_lock, self._compile_lock = RLock(), RLock()

    def _open_machine(self) -> Machine:
        if self._machine is None:
            raise Error("the session is closed; open a new one")
        return self._machine

    def _key(self, feed: Feed, label_shape: Shape) -> FeedKey:
        key: FeedKey = frozenset([(name, array.shape, array.dtype) for name, array in feed.items()])
        for name in self._deciding:
            if isinstance(array := feed.get(name), np.ndarray):
                key |= {(name, array.tobytes())}
        return key | {label_shape} if label_shape else key

    def _recall(self, key: FeedKey) -> Specialization | None:
        with self._table_lock:
            if found := self._loaded.get(key):
                self._loaded.move_to_end(key)
                self.latest = found
            return found

    def _load(self, feed: Feed, label_shape: Shape, shapes: Shapes) -> Specialization:
        self._deciding |= {name for name, shape in shapes.items() if isinstance(shape, KnownInput)}
        # Another thread may have loaded it while this one waited for the lock.
        if found := self._recall(key := self._key(feed, label_shape)):
            return found
        machine, request = self._open_machine(), self.request_for(shapes, label_shape)
        executable = self._model.executable(request)
        is_evaluation = request.training is not None and request.training.optimizer is None
        with self._model.unchanged():
            loaded = Specialization(key, shapes, machine.load(executable, not is_evaluation))
        with self._table_lock:
            self._loaded[key] = self.latest = loaded
            # Only now, so that the weights that both use are not freed and read again.
            while len(self._loaded) > (MAX_PROGRAMS if machine.limit is None else _FEW_PROGRAMS):
                self._loaded.popitem(last=False)
        if machine.limit is not None:
            self._make_room(loaded, machine.limit)
        return loaded

    def _make_room(self, newest: Specialization, limit: int) -> None:
        """Unloads programs until the records of all leave each the room for its tensors.

        The least recently used go first, and the latest of a sibling last.
        """
        held: list[tuple[ProgramCache, Specialization]] = []
        for cache in sorted(self._siblings, key=lambda cache: cache is not self):
            with cache._table_lock:
                held += [(cache, each) for each in cache._loaded.values() if each is not newest]
        held.sort(key=lambda pair: pair[1] is pair[0].latest)
        while held:
            programs = [newest.program, *(each.program for _, each in held)]
            records = programs_bytes(program.executable.loaded_bytes for program in programs)
            if records + max(program.requirements.peak for program in programs) <= limit:
                return
            cache, oldest = held.pop(0)
            with cache._table_lock:
                cache._loaded.pop(oldest.key, None)
                cache.latest = None if cache.latest is oldest else cache.latest


def with_deciding_inputs(
    compile: Callable[[Shapes], _T],
    shapes: Shapes,
    feed: Feed,
    deciding: frozenset[str] = frozenset(),
) -> _T:
    """Calls `compile`, and again for each further input whose elements decide a shape."""
    arrays = {name: array for name, array in feed.items() if isinstance(array, np.ndarray)}
    while True:
        known = {n: KnownInput.of(x.shape, x) for n, x in arrays.items() if n in deciding}
        try:
            return compile({**shapes, **known})
        except NeedsElementsError as error:
            if error.input in deciding or error.input not in arrays:
                raise
            deciding |= {error.input}
