"""A model as a session sees it: the compiler's answers about its files, through the disk cache."""

import os
import pickle
import warnings
import weakref
import zlib
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from ..protocol.adapter import Adapter
from ..protocol.imported import ImportRecord
from ..protocol.model_files import ModelFiles, SerializedModel
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.reserves import COMPILER, export_bytes
from ..protocol.restarts import Obstacle, is_lasting
from ..protocol.results import BatchingInfo, Compilation, ModelInfo, TrainingInfo
from ..protocol.service import CompilerService
from ..protocol.signature import Declarations
from ..runtime.cache import Cache, digest, spill_folder
from ..runtime.executable import Executable, Variable
from ..runtime.forks import no_fork
from ..runtime.machine import Machine
from ..runtime.native import offers_bf16
from ..runtime.requirements import MemoryRequirements
from ..runtime.storage.state import State
from ..support.dtypes import Array
from ..support.errors import (
    ChildStopped,
    CompilerWarning,
    DoesNotFit,
    Error,
    ModelError,
    OptionError,
)
from ..support.files.model_folder import ModelFolder
from ..support.files.page_cache import uncache
from ..support.files.safetensors import HeaderEntry
from ..support.files.stamps import Stamp, Stamps, check_unchanged, stamps_of, take_checksums
from ..support.lora import AdaptedLayer
from ..support.plugins import SCRIPT_NAMES, plugins_key
from ..support.replicas import Peers
from . import isolation
from .budget import Budget, Minimum
from .isolation import ModelFile, ServiceMethod
from .snapshot import Snapshot

if TYPE_CHECKING:
    from onnx import ModelProto

    from ..compiler.driver import Compiler
    from ..frontend.builder import Builder

ModelLike: TypeAlias = "str | os.PathLike[str] | ModelProto | SerializedModel | Builder"

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Obstructed(Exception):
    """Open sizes have no program. Each obstacle is that of the request past those before it."""

    def __init__(self, obstacles: Sequence[Obstacle]):
        super().__init__(obstacles[0].reason)
        self.obstacles = obstacles


class Model:
    """One version of a model. It refuses to go on once its files have changed."""

    def __init__(
        self,
        model: ModelLike,
        budget: Budget | None = None,
        check_support: bool = True,
        adapter: str | os.PathLike[str] | None = None,
    ):
        """Opens a model, with the adapter in a folder as a part of all its programs.

        Without `check_support`, only the ops that a program needs are checked.
        """
        self.budget = budget or Budget(Options())
        self._cache, self._origin = Cache(), model
        self._hash = digest(model.data) if isinstance(model, SerializedModel) else None
        if not isinstance(adapter, str | os.PathLike | None):
            raise OptionError(f"adapter must be the path of a folder, got {adapter!r}")
        place = None if adapter is None else Path(adapter).absolute()
        self._stamps: Stamps = stamps_of(Adapter.files_in(place) if place else ())
        self.adapter = place and Adapter.read(place)
        self._file: ModelFile | None = None
        self._snapshot: Snapshot | None = None
        self._weights: dict[str, Variable] | None = None
        self._ahead: dict[str, Compilation] = {}
        """The program that the compiler has found past some obstacles, until it is asked for."""
        self.folder = ModelFolder.of(model) if isinstance(model, str | os.PathLike) else None
        """Where the configuration and the tokenizer lie, unless the model is in memory."""
        with no_fork(), isolation.collecting_rarely():
            if self.folder:
                self._file = ModelFile(path := self.folder.graph.absolute(), str(path))
            elif self.budget.memory is not None:
                # A budget that is below the floor is refused later, and more helpfully.
                capacity = max(self.budget.capacity or 0, COMPILER)
                folder = spill_folder(self.budget.options.spill_dir)
                self._snapshot = Snapshot(model, folder, capacity)
                self._file = self._snapshot.file
            self._file = self._file and self._file._replace(adapter=self.adapter)
            self.bound: dict[str, Array] = {} if self._file else dict(self._compiler.source.bound)
            """The weights of a model that is in memory."""
            info = self._describe(check_support)
        for message in info.warnings:
            warnings.warn(message, stacklevel=3)
        if self.budget.options.precision == "bf16" and not offers_bf16():
            message = "this CPU has no bf16 products (AVX-512 BF16), so the precision stays f32"
            warnings.warn(message, CompilerWarning, stacklevel=3)
        self.signature, self.is_onnx = info.signature, info.is_onnx
        self.export_bytes = export_bytes(info.graph_bytes)
        """The memory to reserve while `exported` is called, and its answer held."""
        self._stop_checksums = weakref.finalize(self, self._start_checksums())
        if self.folder and not self.is_onnx:
            self._warn_of_ignored(self.budget.options)

    @property
    def files(self) -> list[str]:
        return list(self._stamps)

    @property
    def record(self) -> ImportRecord | None:
        """What `abele import` has recorded, if it wrote the model's folder."""
        return self.folder and ImportRecord.beside(self.folder.graph)

    @property
    def file_bytes(self) -> int:
        return sum(map(os.path.getsize, self._stamps))

    @property
    def weight_bytes(self) -> int:
        return self.file_bytes + sum(array.nbytes for array in self.bound.values())

    def new_machine(self, options: Options, peers: Peers | None = None) -> Machine:
        stamps = self._stamps

        def check(path: str) -> None:
            check_unchanged({path: stamps[path]} if path in stamps else stamps, quickly=True)

        machine = Machine(options.threads, self.bound, options.spill_dir, peers, check)
        self.budget.attach(machine)
        return machine

    def close(self) -> None:
        self._stop_checksums()
        if self._snapshot is not None:
            self._snapshot.close()

    @contextmanager
    def unchanged(self) -> Generator[None]:
        """Guards a block that reads the files, so that two versions are never mixed."""
        try:
            check_unchanged(self._stamps)
            yield
            check_unchanged(self._stamps)
        finally:
            self._uncache()

    def ask(self, method: ServiceMethod[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Calls the compiler, with the memory that it needs kept free."""
        with self.unchanged():
            if not (self.budget.isolates and (file := self._file)):
                with self.budget.reserve(), no_fork(), isolation.collecting_rarely():
                    return isolation.ask(self._compiler, method, *args, **kwargs)

            def ask_child(limit: int | None) -> _T:
                with no_fork():
                    return isolation.ask_child(file, limit, method, *args, **kwargs)

            return self.budget.in_child(ask_child)

    def executable(self, request: CompileRequest) -> Executable:
        """The program within the budget, with all its kernels."""
        if not (compiled := self.compile(request)).jobs:
            return compiled.executable
        key = self._key("program", self.budget.applied(request).key)
        try:
            with self.budget.reserve(), no_fork(), isolation.collecting_rarely():
                if self._file and self.budget.isolates:
                    taken = self.budget.shortfall(compiled.executable)
                    codes = isolation.compile_kernels_in_children(compiled.jobs, taken)
                else:
                    codes = isolation.compile_kernels(compiled.jobs)
        except Exception as error:
            if request.sizes and is_lasting(error) and not isinstance(error, Error):
                self._store(key, Obstacle.of(error))
            raise
        executable = compiled.executable.with_code(codes)
        self._store(key, Compilation(executable))
        return executable

    def compile(self, request: CompileRequest, simulate: bool = False) -> Compilation:
        """The program within the budget, which may lack kernels.

        Raises `BudgetError`, and for open sizes `Obstructed`.
        """
        try:
            return self.budget.fit(request, partial(self._compile, simulate=simulate), self.minimum)
        except ChildStopped:
            if request.sizes:
                raise
            raise self.budget.refusal([self._estimate(self.budget.applied(request))]) from None

    def minimum(self, request: CompileRequest) -> Minimum:
        """The least capacity that the program needs, if that is more than compiling takes."""

        def compute() -> Minimum:
            try:
                executable = self._compile(request).executable
            except DoesNotFit as misfit:
                return Minimum(misfit.least, misfit.tensor)
            if executable.compiler_bytes > COMPILER:
                return Minimum(executable.compiler_bytes, "")
            return Minimum(0, MemoryRequirements.of(executable).largest.name)

        request = self.budget.at_floor(request)
        try:
            return self._recall(self._key("minimum", request.key), compute)
        except ChildStopped:
            return self._estimate(request)

    def declarations(self) -> Declarations:
        return self._recall(
            self._key("declarations"), partial(self.ask, CompilerService.declarations)
        )

    def training_info(self, request: CompileRequest, guess_shapes: bool) -> TrainingInfo | None:
        """What would train, or None if the shapes are to be guessed and the model takes none."""
        request = request.within(None)
        return self._recall(
            self._key("training", request.key, guess_shapes),
            lambda: self.ask(CompilerService.training_info, request, guess_shapes),
        )

    def batching_info(self, request: CompileRequest, batched: Sequence[str]) -> BatchingInfo:
        """What becomes of the rows on the first axis of the inputs `batched`."""
        request = request.within(None)
        return self._recall(
            self._key("batching", request.key, batched),
            lambda: self.ask(CompilerService.batching_info, request, batched),
        )

    @property
    def weights(self) -> dict[str, Variable]:
        # In Python 3.11 a cached property holds a lock, which a forked child could never take.
        if self._weights is None:
            self._weights = self.ask(CompilerService.weights)
        return self._weights

    def checksums(self, tensors: Sequence[Variable], state: State) -> dict[str, str]:
        """The CRC-32 of each of these tensors, as the model has them."""

        def compute() -> dict[str, str]:
            stored = (x for x in tensors if x.source is not None or x.name in self.bound)
            with self.unchanged():
                return {x.name: state.remote.checksum(x, state.bypasses_page_cache) for x in stored}

        return self._recall(self._key("checksums", [tensor.name for tensor in tensors]), compute)

    def checksum(self, state: State) -> str:
        """A checksum of the graph and all weights, wherever the files lie."""

        def compute() -> str:
            weights = sorted(self.checksums([*self.weights.values()], state).items())
            text = ascii([self.ask(CompilerService.graph_text), weights])
            return f"{zlib.crc32(text.encode()):08x}"

        return self._recall(self._key("checksum"), compute)

    def exported(
        self, new: Mapping[str, int], data_name: str, branches: Sequence[AdaptedLayer] = ()
    ) -> ModelFiles:
        """The files of the model with `new` weights, of these sizes, and with LoRA's `branches`."""
        key = self._key("export", sorted(new.items()), data_name, branches)
        return self._recall(key, lambda: self.ask(CompilerService.export, new, data_name, branches))

    def relinked(self, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
        """The model's graph, with these weights in the safetensors file of that name."""
        key = self._key("relinked", file, sorted(entries.items()))
        return self._recall(key, lambda: self.ask(CompilerService.relinked, file, entries))

    @cached_property
    def _compiler(self) -> "Compiler":
        origin = self._file.path if self._file else self._origin
        return isolation.open_compiler(origin, adapter=self.adapter)

    def _describe(self, check_support: bool) -> ModelInfo:
        """The model's description. On the way it stamps the files, its external data included."""
        if self._file:
            self._stamps = stamps_of([str(self._file.path)]) | self._stamps
        key = self._key("description", check_support)
        if cached := self._cached(key):
            info, versions = cached
            with suppress(ModelError):
                stamps = stamps_of(versions.keys() - self._stamps.keys()) | self._stamps
                if _versions(stamps) == versions:
                    self._stamps = {path: stamps[path] for path in versions}
                    self._uncache()
                    return info
        info = self.ask(CompilerService.describe, check_support)
        self._stamps = stamps_of(info.files) | self._stamps
        self._store(key, (info, _versions(self._stamps)))
        self._uncache()
        return info

    def _warn_of_ignored(self, options: Options) -> None:
        if options == Options():
            return
        key = self._key("ignored", options)
        if names := self._recall(key, lambda: self.ask(CompilerService.ignored_options, options)):
            message = (
                f"the IR is past the passes that take {', '.join(names)}, and stays as it is; "
                "print it earlier in the pipeline to change that"
            )
            warnings.warn(message, CompilerWarning, stacklevel=4)

    def _start_checksums(self) -> Callable[[], None]:
        """Has each version of a large file read once, in the background. Gives the way to stop."""
        cache, stamps = self._cache, {} if self._snapshot else self._stamps

        def key(stamp: Stamp) -> str:
            return digest(ascii(["checksum", stamp.path, stamp.key]))

        def keep(stamp: Stamp) -> None:
            cache.put(key(stamp), pickle.dumps(stamp.checksum))

        for stamp in stamps.values():
            if stamp.needs_checksum:
                stamp.checksum = self._cached(key(stamp))
        return take_checksums(stamps, self.budget.memory is not None, keep)

    def _compile(self, request: CompileRequest, simulate: bool = False) -> Compilation:
        key = self._key("program", request.key)
        if isinstance(cached := self._cached(key), Obstacle):
            raise Obstructed([cached])
        if cached and not simulate:
            return cached
        compiled = self._ahead.pop(repr((request.key, simulate)), None)
        if compiled is None and request.sizes:
            compiled = self._attempt(request, simulate)
        compiled = compiled or self.ask(CompilerService.compile, request, simulate)
        # Even an unlinked program is worth keeping if its plan was slow to find, or if the next
        # process may have to turn it down for its size.
        is_kept = request.options.memory is not None or bool(request.sizes)
        if not compiled.jobs or is_kept:
            self._store(key, replace(compiled, timeline=None))
        return compiled

    def _attempt(self, request: CompileRequest, simulate: bool) -> Compilation:
        """The program for open sizes. Obstacles take its place in the cache."""
        obstacles, compiled = self.ask(CompilerService.attempt, request, simulate)
        if compiled and not obstacles:
            return compiled
        for obstacle in obstacles:
            self._store(self._key("program", request.key), obstacle)
            request = request.past(obstacle)
        self._ahead = {repr((request.key, simulate)): compiled} if compiled else {}
        raise Obstructed(obstacles)

    def _estimate(self, request: CompileRequest) -> Minimum:
        """The capacity that a program is expected to need, whose compiler has been stopped."""
        size = self.ask(CompilerService.expected_bytes, request)
        return Minimum(max(size, (self.budget.capacity or 0) * 5 // 4), "", is_estimate=True)

    def _recall(self, key: str | None, compute: Callable[[], _T]) -> _T:
        if (answer := self._cached(key)) is None:
            self._store(key, answer := compute())
        return answer

    def _cached(self, key: str | None) -> Any:
        # The cache is trusted with machine code as well.
        return pickle.loads(data) if key and (data := self._cache.get(key)) else None

    def _store(self, key: str | None, answer: object) -> None:
        if key:
            self._cache.put(key, pickle.dumps(answer))

    def _key(self, *terms: object) -> str | None:
        """A key in the cache, unless the model is an object or a script has extended abele.

        Nothing identifies those.
        """
        is_hashed = self._hash and not self.adapter
        if SCRIPT_NAMES or not (is_hashed or (self._file and not self._snapshot)):
            return None
        # A program names a snapshot by its path, which is the same in most processes.
        versions = (
            [self._hash, *self._stamps] if self._hash else sorted(_versions(self._stamps).items())
        )
        return digest(ascii([versions, plugins_key(), offers_bf16(), terms]))

    def _uncache(self) -> None:
        for path in self._stamps if self.budget.memory is not None else ():
            uncache(path)


def _versions(stamps: Stamps) -> dict[str, str]:
    return {path: stamp.key for path, stamp in stamps.items()}
