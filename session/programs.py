"""The programs that a session has loaded, by the rungs that it has lately been run on."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import RLock
from typing import NamedTuple, TypeVar
from weakref import WeakSet

import numpy as np

from ..protocol.computed import ComputedRanges
from ..protocol.feeds import ArrayType, KnownInput, Shapes, check_feed
from ..protocol.request import CompileRequest, TrainingSpec
from ..protocol.signature import Signature, TensorInfo
from ..runtime.executable import Executable, Stream
from ..runtime.forks import after_fork
from ..runtime.machine import Machine
from ..runtime.memory import allocate
from ..runtime.program import LoadedProgram
from ..runtime.requirements import programs_bytes
from ..support.conventions.training import LABELS
from ..support.dims import ShapeSolver, substitute, upper
from ..support.dtypes import SUB_BYTE_BITS, Array, Shape, StaticShape
from ..support.errors import Error, InputError, NeedsElementsError, OutOfRange
from ..support.messages import shape_text, suggestion
from .model import Model
from .repeats import Repeats
from .rungs import Rungs, hull_of, identity_of

MAX_PROGRAMS = 32
_FEW_PROGRAMS = 8
"""The limit under a budget. Large programs may have room for fewer."""

_MOST_INPUTS = 1024
"""The inputs, in all, of the feeds whose programs are found without a look at the ladder."""

_FEW_VALUES = 2
"""The values of an input that decides a shape, after the first, that each get a program."""

_T = TypeVar("_T")

Feed = Mapping[str, Array | ArrayType]


class FeedKey(NamedTuple):
    """All that chooses a feed's program: its shapes, and the rest."""

    shapes: tuple[StaticShape, ...]
    rest: Hashable


class _Program(NamedTuple):
    """A loaded program, and the request that it answers."""

    identity: Hashable
    request: CompileRequest
    loaded: LoadedProgram


@dataclass(frozen=True)
class Specialization:
    """The exact shapes of one feed, and the loaded program that takes them."""

    key: FeedKey
    shapes: Shapes
    identity: Hashable
    request: CompileRequest
    program: LoadedProgram
    sizes: Mapping[str, int] | None = None
    """The symbols' values, if they alone chose the program: in inference, and with no restart."""

    def shape_of(self, stream: Stream) -> StaticShape:
        """The shape of one of the program's streams in a run on this feed."""
        declared = {
            x.name: x.shape for x in self.program.executable.inputs if x.name in self.shapes
        }
        real = {name: tuple(map(int, self.shapes[name])) for name in declared}
        if (solution := _solver(tuple(declared.items())).solve(real)) is None:
            given = ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in real.items())
            wanted = ", ".join(map(shape_text, declared.values()))
            raise InputError(f"the inputs {given} must have the shapes {wanted}")
        return tuple(upper(substitute(size, solution.sizes)) for size in stream.shape)


@lru_cache(maxsize=_FEW_PROGRAMS)
def _solver(declared: tuple[tuple[str, Shape], ...]) -> ShapeSolver:
    return ShapeSolver(dict(declared))


class ProgramCache:
    """A least-recently-used cache of one request's loaded programs, by their rungs.

    It is safe to use from several threads, and a rung that is loaded never waits for a compilation.
    """

    def __init__(self, model: Model, request: CompileRequest, machine: Machine | None = None):
        """Starts empty. Caches that are given one `machine` share their variables."""
        self._model, self._request = model, request
        self._rungs = Rungs(model, request)
        self._machine: Machine | None = machine or model.new_machine(request.options)
        self._loaded: OrderedDict[Hashable, _Program] = OrderedDict()
        self._seen: dict[FeedKey, Specialization] = {}
        self.siblings = WeakSet[ProgramCache]([self])
        self._make_locks()
        after_fork(self, ProgramCache._make_locks)
        self.latest: Specialization | None = None
        self.compilations = 0
        """The programs that have been compiled, or read from the disk cache."""
        self.fixed: dict[str, str] = {}
        """The symbols that one of those has as a number, each with the reason."""
        self._full_batch: Shapes = {}
        self._has_checked_fit = False
        self._repeats = Repeats(is_tight=model.budget.memory is not None)
        self._deciding: frozenset[str] = frozenset()
        """The inputs whose elements have been found to decide a shape."""
        self._values: dict[str, set[bytes]] = {}

    def sibling(self, request: CompileRequest) -> "ProgramCache":
        """A cache for another request, which shares the machine and the room for programs."""
        cache = ProgramCache(self._model, request, self._machine)
        cache.siblings = self.siblings
        self.siblings.add(cache)
        return cache

    @property
    def random_key(self) -> tuple[int, int]:
        """The seed of the random numbers that inference draws, and the count of finished runs."""
        return (machine := self._open_machine()).seed, machine.runs

    def seed(self, seed: int, runs: int = 0) -> None:
        """Sets `random_key`."""
        machine = self._open_machine()
        machine.seed, machine.runs = seed, runs

    def expect_batches(self, full_batch: Shapes) -> None:
        """Says that inputs are batches of at most these shapes."""
        self._full_batch = full_batch

    def request_for(self, shapes: Shapes, label_shape: StaticShape = ()) -> CompileRequest:
        """The request for exactly these shapes."""
        return replace(self._request.for_batch(shapes, self._full_batch), label_shape=label_shape)

    def expect(self, shapes: Shapes, label_shape: StaticShape) -> None:
        """Announces a program, so that a refusal names a budget that works for it too."""
        self._model.budget.expect(self._rungs.at_bounds(self.request_for(shapes, label_shape)))

    def check_bounds(self) -> None:
        """Raises `BudgetError` if the bounds leave no size open, and do not fit the budget."""
        if shapes := self._rungs.ladder.largest():
            self._check_fit(self.request_for(shapes))

    def specialize(
        self,
        feed: Feed,
        label_shape: StaticShape = (),
        cover: Shapes | None = None,
        computed: ComputedRanges | None = None,
    ) -> Specialization:
        """The program for these inputs, on a rung that also holds the shapes of `cover`.

        Sizes from data have the ranges in `computed`, or else those of the latest run.
        """
        computed = computed or self._repeats.latest
        extra = (label_shape, computed, *(cover.items() if cover else ()))
        key, latest = _key(feed, extra, self._deciding), self.latest
        if latest is not None and latest.key == key:
            return latest
        with self._table_lock:
            if found := self._seen.get(key):
                self._loaded.move_to_end(found.identity)
                self.latest = found
                return found
        if latest and not self._full_batch and (found := self._on_same_rung(latest, key, feed)):
            return self._remember(found)
        signature = self._request.signature or self._model.signature
        self._rungs.ladder.check(shapes := check_feed(signature, feed))
        self._open_machine()

        def find(shapes: Shapes) -> Specialization:
            known = frozenset(name for name, x in shapes.items() if isinstance(x, KnownInput))
            self._deciding |= known
            exact = replace(self.request_for(shapes, label_shape), computed=computed)
            return self._find(_key(feed, extra, known), exact, cover)

        return self._remember(with_deciding_inputs(find, shapes, feed, self._deciding))

    def _on_same_rung(
        self, other: Specialization, key: FeedKey, feed: Feed
    ) -> Specialization | None:
        """The feed with another feed's program, if it surely has the same rung.

        This spares the ladder for sizes that change at each call, as a decoder's past does.
        """
        if not other.sizes or key.rest != other.key.rest:
            return None
        shapes: dict[str, StaticShape] = dict(zip(feed, key.shapes, strict=True))
        solution = _solver(tuple(other.request.shapes.items())).solve(shapes)
        known = {name: x for name, x in other.shapes.items() if type(x) is KnownInput}
        if not solution or not self._rungs.ladder.are_alike(other.sizes, solution.sizes, known):
            return None
        program = other.identity, other.request, other.program
        return Specialization(key, {**shapes, **known}, *program, solution.sizes)

    def _remember(self, found: Specialization) -> Specialization:
        with self._table_lock:
            if found.identity in self._loaded:
                if len(self._seen) * len(found.shapes) >= _MOST_INPUTS:
                    del self._seen[next(iter(self._seen))]
                self._seen[found.key] = self.latest = found
        return found

    def repeating(self, attempt: Callable[[ComputedRanges], _T]) -> _T:
        """Calls `attempt`, which specializes and runs, until no size from data stops the run."""
        # IR has its ranges for good.
        return self._repeats.run(attempt) if self._model.is_onnx else attempt(ComputedRanges())

    def run(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs of inference."""

        def attempt(computed: ComputedRanges) -> dict[str, Array]:
            return self.specialize(feed, computed=computed).program.run(feed)

        if self._deciding:
            self._note_values(feed)
        varying = self._repeats.latest.varying
        try:
            return self.repeating(attempt)
        except OutOfRange:
            if not varying:
                raise
        # A program for the very elements may broadcast or crop, where one for all cannot.
        self._repeats.latest = self._repeats.latest._replace(varying=())
        return self.repeating(attempt)

    def _note_values(self, feed: Mapping[str, Array]) -> None:
        """Counts the values of each input that decides a shape. After a few, it counts as data."""
        if (latest := self.latest) is None or latest.program.executable.is_stateful:
            return
        for name in self._deciding:
            values = self._values.setdefault(name, set())
            if len(values) <= _FEW_VALUES and name in feed and feed[name].dtype.kind in "iu":
                values.add(feed[name].tobytes())
                if len(values) > _FEW_VALUES:
                    computed = self._repeats.latest
                    self._repeats.latest = computed._replace(varying=(*computed.varying, name))
                    # If no bind can take its place, compiling asks for the elements again.
                    self._deciding -= {name}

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
            self._seen.clear()
            self._rungs = Rungs(self._model, self._request)

    def close(self) -> None:
        with self._compile_lock, self._table_lock:
            machine, self._machine, self.latest = self._machine, None, None
            self._loaded.clear()
            self._seen.clear()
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

    def _check_fit(self, exact: CompileRequest) -> None:
        if not self._has_checked_fit:
            with self._compile_lock:
                self._rungs.check_fit(exact)
                self._has_checked_fit = True

    def _find(self, key: FeedKey, exact: CompileRequest, cover: Shapes | None) -> Specialization:
        """The program for a request's exact shapes, which is compiled and loaded if need be."""
        self._check_fit(exact)
        if self._full_batch:
            cover = hull_of(cover or exact.shapes, self._full_batch)
        request = self._rungs.first(exact, cover or {})
        found = Specialization(key, exact.shapes, *self._rungs.settle(request, self._program))
        if request.label_shape != exact.label_shape:
            labels = (x for x in found.program.executable.inputs if x.name == LABELS)
            if any(found.shape_of(stream)[1:] != exact.label_shape for stream in labels):
                # The classes may be on another axis, which only the labels' real sizes can tell.
                request = replace(request, label_shape=exact.label_shape)
                program = self._rungs.settle(request, self._program)
                return Specialization(key, exact.shapes, *program)
        is_direct = not (cover or request.training) and found.request.shapes == request.shapes
        return replace(found, sizes=request.sizes) if is_direct else found

    def _recall(self, identity: Hashable) -> _Program | None:
        with self._table_lock:
            if found := self._loaded.get(identity):
                self._loaded.move_to_end(identity)
            return found

    def _program(self, request: CompileRequest) -> _Program:
        if found := self._recall(identity := identity_of(request)):
            return found
        with self._compile_lock:
            # Another thread may have loaded it while this one waited for the lock.
            return self._recall(identity) or self._load(identity, request)

    def _load(self, identity: Hashable, request: CompileRequest) -> _Program:
        machine, executable = self._open_machine(), self._model.executable(request)
        executable = _with_declared_types(executable, self._model.signature)
        if request.sizes or executable.bound_ranges:
            # A run could not go to a lower rung any more, if the system refused this.
            allocate(executable.scratch_bytes)
        is_evaluation = request.training is not None and request.training.optimizer is None
        with self._model.unchanged():
            program = _Program(identity, request, machine.load(executable, not is_evaluation))
        with self._table_lock:
            self._loaded[identity] = program
            self.compilations += 1
            self.fixed |= {x.symbol: x.obstacle.reason for x in request.restarts if x.is_fixed}
            # Only now, so that the weights that both use are not freed and read again.
            while len(self._loaded) > (MAX_PROGRAMS if machine.limit is None else _FEW_PROGRAMS):
                self._unload(next(iter(self._loaded)))
        if machine.limit is not None:
            self._make_room(program, machine.limit)
        return program

    def _unload(self, identity: Hashable) -> None:
        with self._table_lock:
            self._loaded.pop(identity, None)
            self._seen = {key: x for key, x in self._seen.items() if x.identity != identity}
            if self.latest is not None and self.latest.identity == identity:
                self.latest = None

    def _make_room(self, newest: _Program, limit: int) -> None:
        """Unloads programs until those that are left fit beside the tensors of the largest.

        The least recently used go first, and the latest of a sibling last.
        """

        def is_latest(cache: ProgramCache, each: _Program) -> bool:
            latest = cache.latest
            return cache is not self and latest is not None and latest.program is each.loaded

        held: list[tuple[ProgramCache, _Program]] = []
        for cache in sorted(self.siblings, key=lambda cache: cache is not self):
            with cache._table_lock:
                held += [(cache, each) for each in cache._loaded.values() if each is not newest]
        held.sort(key=lambda pair: is_latest(*pair))
        while held:
            programs = [newest.loaded, *(each.loaded for _, each in held)]
            records = programs_bytes(program.executable.loaded_bytes for program in programs)
            if records + max(program.requirements.peak for program in programs) <= limit:
                return
            cache, oldest = held.pop(0)
            cache._unload(oldest.identity)


def _with_declared_types(executable: Executable, signature: Signature) -> Executable:
    """The program with streams of the model's 4-bit and 2-bit types, whose bytes the IR has."""

    def typed(streams: tuple[Stream, ...], *infos: TensorInfo) -> tuple[Stream, ...]:
        types = {info.name: info.dtype for info in infos if info.dtype in SUB_BYTE_BITS}
        return tuple(replace(x, dtype=types[x.name]) if x.name in types else x for x in streams)

    return replace(
        executable,
        inputs=typed(executable.inputs, *signature.inputs, *signature.overridable),
        outputs=typed(executable.outputs, *signature.outputs),
    )


def _key(feed: Feed, extra: Hashable, deciding: frozenset[str]) -> FeedKey:
    arrays, given = feed.values(), ((name, feed.get(name)) for name in deciding)
    elements = deciding and {(n, x.tobytes()) for n, x in given if isinstance(x, np.ndarray)}
    rest = *feed, *[x.dtype for x in arrays], frozenset(elements), extra
    return FeedKey(tuple([x.shape for x in arrays]), rest)


def with_deciding_inputs(
    compile: Callable[[Shapes], _T],
    shapes: Shapes,
    feed: Feed,
    deciding: frozenset[str] = frozenset(),
) -> _T:
    """Calls `compile`, and again for each further input whose elements decide a shape."""
    while True:
        given = ((name, feed.get(name)) for name in deciding)
        known = {n: KnownInput.of(x.shape, x) for n, x in given if isinstance(x, np.ndarray)}
        try:
            return compile({**shapes, **known})
        except NeedsElementsError as error:
            if error.input in deciding or not isinstance(feed.get(error.input), np.ndarray):
                raise
            deciding |= {error.input}
