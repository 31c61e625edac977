"""A model as a session sees it: answered from the disk cache where possible, else compiled.

Nothing here imports onnx, xdsl or numba until the cache has missed, and under a budget not even
then: child processes do the compiler's work.
"""

import json
import os
import pickle
import zlib
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..protocol.feeds import Shapes
from ..protocol.model_files import ModelFiles
from ..protocol.options import Options, compilation_key
from ..protocol.request import Recipe
from ..protocol.reserves import COMPILER, region_bytes
from ..protocol.results import Survey, Timeline
from ..protocol.signature import Signature, TensorInfo
from ..runtime.cache import Cache, digest, spill_folder
from ..runtime.executable import Executable, Variable
from ..runtime.machine import Machine
from ..runtime.requirements import MemoryRequirements, largest_tensor, spill_bytes
from ..runtime.storage.state import State
from ..support.dtypes import Array, bytes_view
from ..support.errors import DoesNotFit
from ..support.files.page_cache import uncache
from ..support.files.stamps import Stamps, changed_file, check_unchanged, stamp, stamps_of
from ..support.replicas import Peers
from ..support.training import REPLICA
from .budget import Budget, Need, largest_sharded
from .isolation import compile_in_children, isolated_compiler
from .snapshot import Snapshot

if TYPE_CHECKING:
    from onnx import ModelProto

    from ..compiler.service import Compiler
    from ..frontend.builder import Builder

ModelLike: TypeAlias = "str | os.PathLike[str] | ModelProto | Builder"

_Answer = TypeVar("_Answer")


class Request(NamedTuple):
    """What tells one of a model's programs from the others."""

    shapes: Shapes
    options: Options
    recipe: Recipe | None = None

    def within(self, memory: int) -> "Request":
        return self._replace(options=replace(self.options, memory=memory))


class Model:
    """One version of a model. It refuses to go on once its files have changed."""

    def __init__(self, model: ModelLike, fetch: Sequence[str] = (), budget: Budget | None = None):
        """`fetch` names tensors that take the place of the outputs."""
        self.fetch = list(dict.fromkeys(fetch))
        self.budget = budget or Budget(Options())
        self.expected: list[Request] = []
        """Programs to come. A budget that is refused names one that works for all of them."""
        self._cache = Cache()
        self._origin = Path(model).absolute() if isinstance(model, str | os.PathLike) else model
        self._is_file = isinstance(self._origin, Path)
        self._snapshot: Snapshot | None = None
        if not self._is_file and self.budget.memory is not None:
            # A budget that is below the floor is refused later, and more helpfully.
            room = max(self.budget.regions or 0, COMPILER)
            self._snapshot = Snapshot(model, spill_folder(self.budget.options.spill_dir), room)
            self._origin = self._snapshot.path
        self._stamps: Stamps = {}
        self.bound: dict[str, Array] = {}
        """The weights of a model that is in memory."""
        self.signature = self._describe()
        self.output_names = self.fetch or [info.name for info in self.signature.outputs]

    @property
    def files(self) -> list[str]:
        return list(self._stamps)

    @property
    def file_bytes(self) -> int:
        return sum(map(os.path.getsize, self._stamps))

    def new_machine(self, options: Options, peers: Peers | None = None) -> Machine:
        check = partial(check_unchanged, self._stamps, quickly=True)
        machine = Machine(options.threads, self.bound, options.spill_dir, peers, check)
        return self.budget.govern(machine)

    def close(self) -> None:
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

    @contextmanager
    def compiler(self) -> Generator["Compiler"]:
        """The compiler, and the memory that it needs."""
        with self.unchanged(), self.budget.room():
            if not self._is_isolated:
                yield self._own_compiler
            elif (copy := self._snapshot) is not None:
                yield isolated_compiler(copy.path, copy.is_ir, copy.name)
            else:
                yield isolated_compiler(Path(str(self._origin)))

    def executable(
        self, shapes: Shapes, options: Options, recipe: Recipe | None = None
    ) -> Executable:
        executable, jobs = self.draft(request := Request(shapes, options, recipe))
        if jobs:
            with self.budget.room():
                executable = executable.with_code(self._compile(jobs))
            self._keep(self._budgeted(request), executable, [])
        return executable

    def draft(self, request: Request) -> tuple[Executable, list[bytes]]:
        """A program that fits, and jobs for those of its kernels that are yet to be compiled."""
        return self._fitting(request, self._draft)

    def rehearse(self, request: Request) -> tuple[Executable, Timeline]:
        """A program that fits, and how it would run. It may lack kernels."""

        def ask(request: Request) -> tuple[Executable, Timeline]:
            with self.compiler() as compiler:
                answer = compiler.rehearse(request.shapes, self.fetch, *request[1:])
            return self._keep(request, *answer[:2])[0], answer[2]

        return self._fitting(request, ask)

    def pipeline_text(self, request: Request) -> str:
        # This refuses a budget that is too small, and finds one if the model needs it.
        self.draft(request)
        with self.compiler() as compiler:
            return compiler.pipeline_text(request.shapes, self.fetch, *self._budgeted(request)[1:])

    def need(self, requests: Sequence[Request]) -> Need:
        """The least room for each of the programs, if that is more than compiling takes."""
        needs: list[Need] = []
        for request in requests:
            if recipe := request.recipe:
                limit = min(recipe.shard_limit, largest_sharded(COMPILER))
                request = request._replace(recipe=replace(recipe, shard_limit=limit))
            key = self._key("need", request := request.within(self.budget.floor))
            if (need := self._cached(key)) is None:
                try:
                    need = Need(0, largest_tensor(self._draft(request)[0]))
                except DoesNotFit as misfit:
                    need = Need(misfit.least, misfit.tensor)
                self._store(key, need)
            needs.append(need)
        return max(needs, key=lambda need: need.size)

    def with_known_inputs(self, shapes: Shapes, arrays: Mapping[str, Array]) -> Shapes:
        """`shapes`, with the elements of those of `arrays` that decide a shape."""
        if not arrays:
            return shapes
        with self.compiler() as compiler:
            return compiler.with_known_inputs(shapes, self.fetch, arrays)

    def replicated(self, recipe: Recipe, replicas: int) -> Recipe:
        """The recipe of one of so many replicas, with what sharding their budget calls for."""
        weights = self.file_bytes + sum(array.nbytes for array in self.bound.values())
        limit = self.budget.shard_limit(weights) if replicas > 1 else 0
        return replace(recipe, replicas=replicas, shard_limit=limit)

    def survey(self, shapes: Shapes | None, options: Options, recipe: Recipe) -> Survey | None:
        """What would train. Without `shapes`, it is None if the model takes no guessed ones."""
        options = replace(options, memory=None)
        key = self._digest("survey", repr(shapes), compilation_key(options), recipe.key)
        return self._recall(key, lambda compiler: compiler.survey(shapes, options, recipe))

    @cached_property
    def weights(self) -> dict[str, Variable]:
        with self.compiler() as compiler:
            return compiler.weights()

    def checksum(self, state: State) -> str:
        """Of the graph and of all weights, wherever the files lie. `state` must be new."""

        def compute(compiler: "Compiler") -> str:
            checksum = zlib.crc32(compiler.graph_text().encode())
            for name, weight in sorted(compiler.weights().items()):
                if name == REPLICA:
                    continue
                for chunk in state.value_of(weight).chunks():
                    checksum = zlib.crc32(bytes_view(chunk), checksum)
            return f"{checksum:08x}"

        return self._recall(self._digest("checksum"), compute)

    def exported(self, new: Mapping[str, int], data_name: str) -> ModelFiles:
        """The files of the model with `new` weights, of these sizes."""
        key = self._digest("export", sorted(new.items()), data_name)
        return self._recall(key, lambda compiler: compiler.export(new, data_name))

    @property
    def _is_isolated(self) -> bool:
        return self.budget.isolates and isinstance(self._origin, Path)

    @cached_property
    def _own_compiler(self) -> "Compiler":
        from ..compiler.service import Compiler

        return Compiler(self._origin)

    def _budgeted(self, request: Request) -> Request:
        return request if self.budget.net is None else request.within(self.budget.net)

    def _fitting(
        self, request: Request, build: Callable[[Request], tuple[Executable, _Answer]]
    ) -> tuple[Executable, _Answer]:
        others = [other for other in self.expected if other != request]
        if self.budget.net is not None and self.budget.net < self.budget.floor:
            raise self.budget.refusal(self.need([request, *others]))
        try:
            executable, rest = build(self._budgeted(request))
        except DoesNotFit as misfit:
            needs = [Need(misfit.least, misfit.tensor), *([self.need(others)] if others else [])]
            raise self.budget.refusal(max(needs)) from None
        if self.budget.adopt(MemoryRequirements.of(executable)):
            return self._fitting(request, build)
        self.budget.compiler = max(self.budget.compiler, executable.compiler_bytes)
        self.budget.check_spill_folder(spill_bytes([executable]))
        return executable, rest

    def _draft(self, request: Request) -> tuple[Executable, list[bytes]]:
        key = self._key("executable", request)
        if key and (cached := self._cache.get(key)):
            return Executable.from_bytes(cached), []
        if draft := self._cached(self._key("draft", request)):
            return draft
        with self.compiler() as compiler:
            return self._keep(request, *compiler.build(request.shapes, self.fetch, *request[1:]))

    def _keep(
        self, request: Request, executable: Executable, jobs: list[bytes]
    ) -> tuple[Executable, list[bytes]]:
        if jobs and request.options.memory is not None:
            # Finding a plan is slow, and `abele plan` compiles no kernels.
            self._store(self._key("draft", request), (executable, jobs))
        elif not jobs and (key := self._key("executable", request)):
            self._cache.put(key, executable.to_bytes())
        return executable, jobs

    def _compile(self, jobs: Sequence[bytes]) -> dict[str, bytes]:
        if self._is_isolated:
            return compile_in_children(jobs)

        from ..lowering.numba.jobs import run_jobs

        return run_jobs(jobs)

    def _recall(self, key: str | None, ask: Callable[["Compiler"], _Answer]) -> _Answer:
        if (answer := self._cached(key)) is None:
            with self.compiler() as compiler:
                self._store(key, answer := ask(compiler))
        return answer

    def _cached(self, key: str | None) -> Any:
        # The cache is trusted with machine code as well.
        return pickle.loads(data) if key and (data := self._cache.get(key)) else None

    def _store(self, key: str | None, answer: object) -> None:
        if key:
            self._cache.put(key, pickle.dumps(answer))

    def _key(self, kind: str, request: Request) -> str | None:
        shaping = compilation_key(request.options), region_bytes(request.options)
        return self._digest(
            kind, repr(request.shapes), shaping, request.recipe and request.recipe.key
        )

    def _digest(self, kind: str, *terms: object) -> str | None:
        """A key in the cache, unless the model is in memory, where nothing identifies it."""
        return (
            digest(kind, json.dumps([self._stamps, self.fetch, terms])) if self._is_file else None
        )

    def _describe(self) -> Signature:
        if isinstance(self._origin, Path):
            self._stamps = {str(self._origin): stamp(str(self._origin))}
        else:
            self.bound = dict(self._own_compiler.source.bound)
        key = self._digest("signature")
        if key and (cached := self._cache.get(key)):
            stamps, groups = json.loads(cached)
            if changed_file(stamps) is None:
                self._stamps = stamps
                self._uncache()
                return Signature(*(tuple(_info(*row) for row in group) for group in groups))
        with self.compiler() as compiler:
            signature, files = compiler.describe(self.fetch)
            self._stamps = stamps_of(files) | self._stamps
        if key:
            record = json.dumps([self._stamps, astuple(signature)], default=str)
            self._cache.put(key, record.encode())
        return signature

    def _uncache(self) -> None:
        for path in self._stamps if self.budget.memory is not None else ():
            uncache(path)


def _info(name: str, dtype: str | None, shape: list[Any] | None) -> TensorInfo:
    """A tensor's description, from the JSON that the cache holds."""
    return TensorInfo(
        name, None if dtype is None else np.dtype(dtype), None if shape is None else tuple(shape)
    )
