"""A model as a session sees it: the compiler's answers about its files, through the disk cache."""

import os
import warnings
import weakref
import zlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar

from ..protocol.adapter import Adapter
from ..protocol.feeds import shapes_key
from ..protocol.imported import RECORD, ImportRecord
from ..protocol.model_files import ModelLayout, SerializedModel
from ..protocol.options import Options
from ..protocol.request import CompileRequest
from ..protocol.reserves import COMPILER, LINKER, export_bytes
from ..protocol.restarts import Obstacle, is_lasting
from ..protocol.results import BatchingInfo, Compilation, ModelInfo, TrainingInfo
from ..protocol.service import CompilerService
from ..protocol.signature import Declarations
from ..runtime.cache import default_directory, digest, spill_folder
from ..runtime.executable import Executable, Variable
from ..runtime.forks import no_fork
from ..runtime.machine import Machine
from ..runtime.native import offers_bf16
from ..runtime.storage.state import State
from ..support.checks import folder_path
from ..support.conventions.lora import AdaptedLayer
from ..support.conventions.replicas import Peers
from ..support.conventions.torch_names import ExportedParameter
from ..support.dtypes import Array
from ..support.errors import ChildStopped, CompilerWarning, Error, ModelError
from ..support.files.model_folder import ModelFolder
from ..support.files.page_cache import uncache
from ..support.files.safetensors import HeaderEntry
from ..support.files.stamps import Stamp, Stamps, check_unchanged, stamps_of
from ..support.plugins import SCRIPT_NAMES
from ..support.progress import reporting
from . import isolation
from .answers import AnswerCache, FileRoles
from .budget import Budget, Minimum, Purpose
from .child import Child
from .isolation import ModelFile, ServiceMethod
from .kernel_pool import KernelPool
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
        self._origin = model
        self._hash = digest(model.data) if isinstance(model, SerializedModel) else ""
        place = None if adapter is None else Path(folder_path("adapter", adapter)).absolute()
        self._stamps: Stamps = stamps_of(Adapter.files_in(place) if place else ())
        self.adapter = place and Adapter.read(place)
        self._file: ModelFile | None = None
        self._snapshot: Snapshot | None = None
        self._weights: dict[str, Variable] | None = None
        self._ahead: dict[str, Compilation] = {}
        """The program that the compiler has found past some obstacles, until it is asked for."""
        self._pool: KernelPool | None = None
        """The children that may start on the first program's kernels before its compiler ends."""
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
            info, self._answers = self._describe(check_support)
        self._uncache()
        for message in info.warnings:
            warnings.warn(message, stacklevel=3)
        if self.budget.options.precision == "bf16" and not offers_bf16():
            message = "this CPU has no bf16 products (AVX-512 BF16), so the precision stays f32"
            warnings.warn(message, CompilerWarning, stacklevel=3)
        self.signature, self.is_onnx = info.signature, info.is_onnx
        self.export_bytes = export_bytes(info.graph_bytes)
        """The memory to reserve while `exported` is called, and its answer held."""
        self._stop_checksums = weakref.finalize(self, self._answers.start())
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
        self.budget.dismiss_compiler()
        if self._pool is not None:
            self._pool.close()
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
        with self.unchanged(), reporting():
            if not (self.budget.isolates and (file := self._file)):
                with self.budget.reserve(), no_fork(), isolation.collecting_rarely():
                    return isolation.ask(self._compiler, method, *args, **kwargs)

            def ask_child(child: Child, limit: int | None, room: int) -> _T:
                child.companion = self._pool
                return isolation.ask_child(child, file, limit, room, method, *args, **kwargs)

            return self.budget.in_compiler(ask_child, file.descriptors)

    def executable(self, request: CompileRequest) -> Executable:
        """The program within the budget, with all its kernels."""
        pool = self._pool or KernelPool(self.budget.options)
        self._pool = None if self.budget.has_admitted else pool
        try:
            compiled = self.compile(request)
            self._pool = None
            self.budget.admit(needs_compiler=bool(compiled.jobs))
            executable = compiled.executable
            if compiled.jobs:
                executable = self._linked(request, compiled, pool)
        finally:
            # A program that was found past an obstacle is asked for next.
            if not (self._pool and self._ahead):
                self._pool = None
                pool.close()
        if self.budget.purpose is Purpose.COMPILE and not self._has(request):
            raise Error(
                f"cannot write to the cache in {default_directory()}; make room there, or name "
                "another folder in ABELE_CACHE_DIR"
            )
        return executable

    def compile(self, request: CompileRequest, simulate: bool = False) -> Compilation:
        """The program within the budget, which may lack kernels.

        Raises `BudgetError`, and for open sizes `Obstructed`.
        """
        compile = partial(self._compile, simulate=simulate)
        try:
            return self.budget.fit(request, compile, self.minimum, self.is_refused)
        except ChildStopped:
            if request.sizes:
                raise
            raise self.budget.refusal([self._estimate(self.budget.applied(request))]) from None

    def is_refused(self, request: CompileRequest) -> bool:
        """Whether the budget is below the floor, and no program in the cache makes up for that."""
        if (capacity := self.budget.capacity) is None or capacity >= self.budget.floor:
            return False
        return capacity < LINKER or not self._has(request)

    def minimum(self, request: CompileRequest) -> Minimum:
        """The least capacity that the program needs, if that is more than the floor."""
        request = self.budget.at_floor(request)
        try:
            least = self._recall(
                lambda: self.ask(CompilerService.least_capacity, request), "minimum", request.key
            )
        except ChildStopped:
            return self._estimate(request)
        self._answers.settle()
        return self.budget.minimum_for(least)

    def declarations(self) -> Declarations:
        return self._recall(partial(self.ask, CompilerService.declarations), "declarations")

    def training_info(self, request: CompileRequest, guess_shapes: bool) -> TrainingInfo | None:
        """What would train, or None if the shapes are to be guessed and the model takes none."""
        request = request.within(None)
        return self._recall(
            lambda: self.ask(CompilerService.training_info, request, guess_shapes),
            "training",
            request.key,
            guess_shapes,
        )

    def batching_info(self, request: CompileRequest, batched: Sequence[str]) -> BatchingInfo:
        """What becomes of the rows on the first axis of the inputs `batched`."""
        request = request.within(None)
        return self._recall(
            lambda: self.ask(CompilerService.batching_info, request, batched),
            "batching",
            request.key,
            batched,
        )

    @property
    def weights(self) -> dict[str, Variable]:
        # In Python 3.11 a cached property holds a lock, which a forked child could never take.
        if self._weights is None:
            self._weights = self._recall(partial(self.ask, CompilerService.weights), "weights")
        return self._weights

    def checksums(self, tensors: Sequence[Variable], state: State) -> dict[str, str]:
        """The CRC-32 of each of these tensors, as the model has them."""

        def compute() -> dict[str, str]:
            stored = (x for x in tensors if x.source is not None or x.name in self.bound)
            with self.unchanged():
                return {x.name: state.remote.checksum(x, state.bypasses_page_cache) for x in stored}

        return self._recall(compute, "checksums", [tensor.name for tensor in tensors])

    def checksum(self, state: State) -> str:
        """A checksum of the graph and all weights, wherever the files lie."""

        def compute() -> str:
            weights = sorted(self.checksums([*self.weights.values()], state).items())
            text = ascii([self.ask(CompilerService.graph_text), weights])
            return f"{zlib.crc32(text.encode()):08x}"

        return self._recall(compute, "checksum")

    def exported(
        self, new: Mapping[str, int], branches: Sequence[AdaptedLayer] = ()
    ) -> ModelLayout:
        """The model's layout with `new` weights of these sizes, and LoRA's `branches`."""
        return self._recall(
            lambda: self.ask(CompilerService.export, new, branches),
            "export",
            sorted(new.items()),
            branches,
        )

    def parameters(self) -> dict[str, ExportedParameter]:
        """The weight of each parameter of the PyTorch module that the model was exported from."""
        return self._recall(partial(self.ask, CompilerService.parameters), "parameters")

    def relinked(self, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
        """The model's graph, with these weights in the safetensors file of that name."""
        return self._recall(
            lambda: self.ask(CompilerService.relinked, file, entries),
            "relinked",
            file,
            sorted(entries.items()),
        )

    @cached_property
    def _compiler(self) -> "Compiler":
        origin = self._file.path if self._file else self._origin
        return isolation.open_compiler(origin, adapter=self.adapter)

    def _describe(self, check_support: bool) -> tuple[ModelInfo, AnswerCache]:
        """The model's description, and the cache for its files, all of which it stamps."""
        if self.adapter and self.folder and self.record:
            # The record says which layers the adapter's names stand for.
            self._stamps |= stamps_of([str(self.folder.graph.with_name(RECORD).absolute())])
        adapter, uncached = [*self._stamps], self.budget.memory is not None
        if self._file:
            self._stamps = stamps_of([str(self._file.path)]) | self._stamps
        terms, contents = ("description", check_support), self._hash
        if self._snapshot:
            # A program names a snapshot by its path, which is the same in most processes.
            contents += str(self._snapshot.file.path)
        graph = self._stamps[str(self._file.path)] if self._file and self.folder else None
        roles = FileRoles(graph, [self._stamps[path] for path in adapter])
        with suppress(ModelError):
            if self._is_cached and (stamps := roles.recalled()) is not None:
                answers = AnswerCache(stamps, uncached, contents)
                if info := answers.get(*terms):
                    self._stamp(info, stamps.values())
                    return info, answers
        info = self.ask(CompilerService.describe, check_support)
        stamps = roles.assigned([] if self._snapshot else info.files)
        self._stamp(info, stamps.values())
        answers = AnswerCache(stamps, uncached, contents)
        if self._is_cached:
            answers.put(info, *terms)
        return info, answers

    def _stamp(self, info: ModelInfo, known: Iterable[Stamp]) -> None:
        self._stamps |= {stamp.path: stamp for stamp in known}
        self._stamps |= stamps_of(path for path in info.files if path not in self._stamps)

    def _warn_of_ignored(self, options: Options) -> None:
        if options == Options():
            return
        if names := self._recall(
            lambda: self.ask(CompilerService.ignored_options, options),
            "ignored",
            replace(options, spill_dir=None),
        ):
            message = (
                f"the IR is past the passes that take {', '.join(names)}, and stays as it is; "
                "print it earlier in the pipeline to change that"
            )
            warnings.warn(message, CompilerWarning, stacklevel=4)

    def _compile(self, request: CompileRequest, simulate: bool = False) -> Compilation:
        terms = self._terms_of(request)
        if isinstance(cached := self._cached(*terms), Obstacle):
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
        if not compiled.jobs or (is_kept and not cached):
            self._store(replace(compiled, timeline=None), *terms)
            self._answers.settle()
        return compiled

    def _attempt(self, request: CompileRequest, simulate: bool) -> Compilation:
        """The program for open sizes. Obstacles take its place in the cache."""
        obstacles, compiled = self.ask(CompilerService.attempt, request, simulate)
        if compiled and not obstacles:
            return compiled
        for obstacle in obstacles:
            self._store(obstacle, *self._terms_of(request))
            request = request.past(obstacle)
        self._ahead = {repr((request.key, simulate)): compiled} if compiled else {}
        raise Obstructed(obstacles)

    def _has(self, request: CompileRequest) -> bool:
        """Whether the cache has the program within the budget, or else its obstacle."""
        return self._is_cached and self._answers.has(*self._terms_of(self.budget.applied(request)))

    def _terms_of(self, request: CompileRequest) -> tuple[str, str]:
        """A program's name in the cache. A resumed run shares that of the run that it follows."""
        if (spec := request.training) and spec.plans:
            terms = self._terms_of(replace(request, training=replace(spec, plans=())))
            if (recorded := dict(spec.plans).get(shapes_key(request.shapes))) is None:
                return terms
            cached = self._cached(*terms)
            if isinstance(cached, Compilation) and cached.executable.plan == recorded:
                return terms
        return "program", request.key

    def _linked(
        self, request: CompileRequest, compiled: Compilation, pool: KernelPool
    ) -> Executable:
        terms = self._terms_of(self.budget.applied(request))
        try:
            with self.budget.reserve(), reporting():
                codes = self._kernels(compiled, pool)
        except Exception as error:
            if request.sizes and is_lasting(error) and not isinstance(error, Error):
                self._store(Obstacle.of(error), *terms)
            raise
        executable = compiled.executable.with_code(codes)
        self._store(Compilation(executable), *terms)
        self._answers.settle()
        return executable

    def _kernels(self, compiled: Compilation, pool: KernelPool) -> dict[str, bytes]:
        """The object code for a program's jobs, from as many cores as there is room for."""
        budget, jobs = self.budget, compiled.jobs
        workers = budget.kernel_workers(len(jobs), compiled.executable)
        taken = budget.shortfall(compiled.executable)
        with no_fork(), isolation.collecting_rarely(), closing(pool):
            if self._file and budget.isolates:
                return pool.finish(jobs, workers, taken)
            if workers > 1:
                # Here children only save time, and this process can do without them.
                with suppress(Error, OSError):
                    return pool.finish(jobs, workers)
                pool.close()
            return isolation.compile_kernels(jobs)

    def _estimate(self, request: CompileRequest) -> Minimum:
        """The capacity that a program is expected to need, whose compiler has been stopped."""
        size = self.ask(CompilerService.expected_bytes, request)
        return Minimum(max(size, (self.budget.capacity or 0) * 5 // 4), "", is_estimate=True)

    def _recall(self, compute: Callable[[], _T], *terms: object) -> _T:
        # In a tuple, since None is an answer too.
        if (found := self._cached(*terms)) is None:
            self._store(found := (compute(),), *terms)
        return found[0]

    def _cached(self, *terms: object) -> Any:
        return self._answers.get(*terms) if self._is_cached else None

    def _store(self, answer: object, *terms: object) -> None:
        if self._is_cached:
            self._answers.put(answer, *terms)

    @property
    def _is_cached(self) -> bool:
        """Whether answers are kept. Nothing identifies an object, or a script's extensions."""
        return bool(self._hash or self.folder) and not SCRIPT_NAMES

    def _uncache(self) -> None:
        for path in self._stamps if self.budget.memory is not None else ():
            uncache(path)
