"""One session's budget: the one that was given or, if the model needs one, what is available."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from ..protocol import reserves
from ..protocol.options import Options, budget_of
from ..protocol.request import CompileRequest, TrainingSpec
from ..protocol.reserves import COMPILER, LINKER, baseline
from ..protocol.results import Compilation, LeastCapacity
from ..runtime.cache import spill_folder
from ..runtime.executable import Executable
from ..runtime.forks import no_fork
from ..runtime.machine import Machine
from ..runtime.replicas import HostShare
from ..runtime.requirements import MemoryRequirements, spill_bytes
from ..support.errors import BudgetError, ChildStopped, DoesNotFit
from ..support.files.space import is_in_memory
from ..support.messages import warn_caller
from ..support.sizes import MIB, as_budget, byte_size, round_up
from ..support.system.memory import available_bytes
from .child import Child

_T = TypeVar("_T")

_TIGHT = 1024 * MIB
"""The available memory below which a compiler runs in a child even without a budget."""

_SHARE = 0.9
"""The part of the available memory that an automatic budget plans for."""

_SIGNIFICANT_BITS = 4
"""An automatic budget is rounded down, so that the next process finds its plan in the cache."""

_BYTES_PER_SHARDED_ELEMENT = 32
"""The capacity that a sharded update needs. It holds a whole weight and its gradient."""

_ROOMY = 8
"""The multiple of the weights' bytes at which the optimizer's state is no burden."""


class Purpose(Enum):
    """What a budget is opened for."""

    SESSION = auto()
    """Calls at any time, between which no child may stay."""

    JOB = auto()
    """Work that goes straight to its first program, so that one child can answer all until then."""

    PLAN = auto()
    """The forecast of a job. It calls the compiler even if the job could not."""

    COMPILE = auto()
    """Filling the cache for a job, which runs nothing. Its compiler may pass the budget."""


class Minimum(NamedTuple):
    """The least capacity for a program's tensors, and the one that has the largest part in it."""

    size: int
    tensor: str
    is_estimate: bool = False
    work: str = "compiling"
    """What needs that capacity, if no tensor does."""

    def cause(self, floor: int = COMPILER) -> str:
        """What sets the smallest budget, where no capacity is below `floor`."""
        if self.is_estimate:
            return f"{self.work}, which was stopped at the budget, so this is an estimate"
        if not self.tensor:
            return self.work
        if self.size > floor:
            return f"the tensor {self.tensor!r}"
        return f"{self.work}, which takes more than the tensor {self.tensor!r}"


class Budget:
    """The accounts of a memory budget: it fits programs in, and refuses those that exceed it."""

    def __init__(
        self,
        options: Options,
        tell: Callable[[str], None] = warn_caller,
        share: HostShare | None = None,
        purpose: Purpose = Purpose.SESSION,
        command: str = "`abele compile` with the same model, shapes and options",
    ):
        """Takes the budget from the options. With a `share`, it is one replica's.

        A refusal names `command` if that would let the work do without a compiler.
        """
        self.purpose, self._command = purpose, command
        self.floor = LINKER if purpose is Purpose.COMPILE else COMPILER
        """The least capacity for a program that the cache lacks."""
        self.options, self.tell, self._share = options, tell, share
        self.memory = budget_of(options)
        self.set_aside = {"MPI": reserves.REPLICA} if share else {}
        """What libraries take beside the fixed reserves. Add to it before anything is compiled."""
        self.compiler = COMPILER
        """The most capacity that compiling has taken."""
        self.preparing = Minimum(0, "")
        """The capacity that preparing the data has needed."""
        self._expected: list[CompileRequest] = []
        self._machine: Machine | None = None
        self._idle: Child | None = None
        """The compiler's child between two calls, while no program has been admitted."""
        self._is_automatic = self._has_warned = self._has_admitted = self._is_passed = False
        self._is_tight = self.memory is None and (self._available() or _TIGHT) < _TIGHT

    @property
    def overhead(self) -> int:
        return sum(self.set_aside.values())

    @property
    def isolates(self) -> bool:
        """Whether compiling belongs in child processes."""
        return self.memory is not None or self._is_tight

    @property
    def capacity(self) -> int | None:
        """The bytes that the budget leaves for tensors."""
        return self._net and self._net - baseline(self.options)

    @property
    def holds_compiler(self) -> bool:
        return self.capacity is None or self.capacity >= COMPILER

    @property
    def has_admitted(self) -> bool:
        """Whether a program has been loaded, whose runs may take the capacity at any time."""
        return self._has_admitted

    def applied(self, request: CompileRequest) -> CompileRequest:
        """The request under this budget."""
        return request if self.memory is None else request.within(self._net)

    def at_floor(self, request: CompileRequest) -> CompileRequest:
        """The request under the smallest budget that any model has."""
        if spec := request.training:
            limit = min(spec.shard_limit, self.floor // _BYTES_PER_SHARDED_ELEMENT)
            request = replace(request, training=replace(spec, shard_limit=limit))
        return request.within(baseline(self.options) + self.floor)

    def replicated(self, spec: TrainingSpec, replicas: int, weight_bytes: int) -> TrainingSpec:
        """The spec of one of so many replicas, who shard their state unless memory is plentiful.

        Sharding adds no traffic. Its limit must not depend on a program's shapes.
        """
        free = self._available() if self.capacity is None else self.capacity
        if replicas == 1 or free is None or free >= _ROOMY * weight_bytes:
            return replace(spec, replicas=replicas)
        limit = max(free // _BYTES_PER_SHARDED_ELEMENT, 1)
        return replace(spec, replicas=replicas, shard_limit=limit)

    def expect(self, request: CompileRequest) -> None:
        """Announces a program, so that a refusal names a budget that works for it too."""
        self._expected.append(request)

    def fit(
        self,
        request: CompileRequest,
        compile: Callable[[CompileRequest], Compilation],
        minimum_of: Callable[[CompileRequest], Minimum],
        is_refused: Callable[[CompileRequest], bool],
    ) -> Compilation:
        """Compiles within the budget. If there is none and memory is short, one is chosen.

        Open sizes that may only be too wide for what is available raise `MemoryError` instead.
        """
        others = [other for other in self._expected if other != request]
        while True:
            if self._is_passed or is_refused(request):
                raise self.refusal(map(minimum_of, [request, *others]))
            try:
                compiled = compile(self.applied(request))
            except DoesNotFit as misfit:
                own = self.minimum_for(LeastCapacity(misfit.least, misfit.tensor, misfit.compiler))
                raise self.refusal([own, *map(minimum_of, others)]) from None
            needs = MemoryRequirements.of(compiled.executable)
            if request.sizes and self._is_too_wide(needs):
                raise MemoryError(
                    f"at the bounds its tensors take {byte_size(needs.peak)}, which is more than "
                    "is available"
                )
            if not self._choose_automatically(needs):
                break
        # The count has a margin, so a graph may compile in less.
        counted = compiled.executable.compiler_bytes
        self.compiler = max(self.compiler, min(counted, self.capacity or counted))
        self._check_spill_folder(spill_bytes([compiled.executable]))
        return compiled

    def admit(self, needs_compiler: bool) -> None:
        """Says that a program is about to be loaded, if need be after its kernels are compiled."""
        self.dismiss_compiler()
        is_over = self._is_passed or (needs_compiler and not self.holds_compiler)
        if is_over and self.purpose is not Purpose.COMPILE:
            raise self.refusal([Minimum(0, "")])
        self._has_admitted = True

    def minimum_for(self, least: LeastCapacity) -> Minimum:
        if self.purpose is Purpose.COMPILE:
            return Minimum(least.tensors, least.tensor, work="linking")
        if least.compiler > max(least.tensors, COMPILER):
            return Minimum(least.compiler, "")
        return Minimum(least.tensors, least.tensor)

    def smallest(self, minimum: Minimum) -> int:
        """The smallest budget that has this capacity."""
        return round_up(baseline(self.options) + max(minimum.size, self.floor) + self.overhead, MIB)

    def refusal(self, minimums: Iterable[Minimum]) -> BudgetError:
        """The error that names the smallest budget for all of these."""
        minimum = max(*minimums, self.preparing, key=lambda minimum: minimum.size)
        lack = "too little memory is available" if self._is_automatic else "the budget is too small"
        message = (
            f"{lack}: the smallest budget that works is {as_budget(self.smallest(minimum))}, set "
            f"by {minimum.cause(self.floor)}"
        )
        is_compiling = minimum.work == Minimum(0, "").work
        is_compiling &= not minimum.tensor or minimum.size <= COMPILER
        if is_compiling and not self._is_automatic and (self.capacity or 0) >= LINKER:
            message += f"; to do without a compiler, first run {self._command}"
        self._is_passed = False
        self.dismiss_compiler()
        return BudgetError(message)

    def attach(self, machine: Machine) -> None:
        """Holds the machine's tensors to the capacity, also if a budget is chosen later."""
        self._machine, machine.runs_nothing = machine, self.purpose is Purpose.COMPILE
        if self.capacity is not None:
            machine.restrict(self.capacity)

    def detach(self) -> None:
        """Forgets a machine that has been closed, so that another may take its place."""
        self._machine = None

    def reserve(self, size: int | None = None) -> AbstractContextManager[None]:
        """Keeps so many bytes free of tensors, or enough to compile. No program runs meanwhile."""
        self.dismiss_compiler()
        if self._machine is None or self.memory is None:
            return nullcontext()
        return self._machine.reserving(self.compiler if size is None else size)

    def shortfall(self, unlinked: Executable) -> int:
        """What this program and the loaded ones take of the room for a child that runs Numba."""
        needed = COMPILER + self._programs_bytes + unlinked.loaded_bytes
        return max(needed - (self.capacity or needed), 0) if self.holds_compiler else 0

    def kernel_workers(self, kernels: int, unlinked: Executable) -> int:
        """How many children may compile so many kernels of this program at once."""
        if self.memory is not None and self.holds_compiler:
            room = self._child_limit() - unlinked.loaded_bytes
        else:
            room = (self._available() or 0) // 2
        return reserves.kernel_workers(self.options, kernels, room)

    def in_child(self, call: Callable[[int | None], _T]) -> _T:
        """Makes room for a child, and calls with the bytes at which it must be stopped, if any.

        A budget that is below every floor will be refused, so it sets no limit.
        """
        with self.reserve():
            if (capacity := self.capacity) is None or capacity < LINKER:
                return call(None)
            first = self._child_limit()
            try:
                return call(first)
            except ChildStopped:
                with self.reserve(capacity):
                    if self._child_limit() == first:
                        raise
                    return call(self._child_limit())

    def in_compiler(
        self, call: Callable[[Child, int | None, int], _T], descriptors: Sequence[int]
    ) -> _T:
        """Calls with the compiler's child, its limit, and the room in which it may stay.

        A budget that holds no compiler is passed only to find the smallest that does.
        """
        if not self.holds_compiler and self.purpose in (Purpose.SESSION, Purpose.JOB):
            if self._has_admitted:
                raise self.refusal([Minimum(0, "")])
            self._is_passed = True
        is_stopped = self.holds_compiler and self.purpose is not Purpose.COMPILE
        stays = self.purpose is not Purpose.SESSION and not self._has_admitted
        used, self._idle = [*filter(None, [self._idle])], None

        def attempt(limit: int | None) -> _T:
            room = (limit or 0) - reserves.IO_BUFFERS if self.holds_compiler else _TIGHT
            is_used = bool(used)
            with no_fork():
                child = used.pop() if used else Child(descriptors)
                try:
                    return call(child, limit if is_stopped else None, room if stays else 0)
                except ChildStopped:
                    if not is_used:
                        raise
                finally:
                    self._idle = child if child.is_open else None
            # What earlier calls have left in the child may have been too much.
            return attempt(limit)

        return self.in_child(attempt)

    def dismiss_compiler(self) -> None:
        """Ends the compiler's child, if it has stayed."""
        if self._idle is not None:
            self._idle.close()
            self._idle = None

    def spare_bytes(self) -> int:
        """What variables may take while no program is there to say which of them it needs."""
        if self._machine is not None and self.capacity is not None:
            self._machine.drop_scratch()
            return self.capacity - self._programs_bytes
        return (self._available() or _TIGHT) // 2

    def _child_limit(self) -> int:
        tensors = self._machine.resident_bytes if self._machine else 0
        return (self.capacity or 0) - tensors - self._programs_bytes + reserves.IO_BUFFERS

    @property
    def _programs_bytes(self) -> int:
        return self._machine.programs_bytes if self._machine else 0

    @property
    def _net(self) -> int | None:
        """The budget as programs are planned for it."""
        return self.memory and max(self.memory - self.overhead, 1)

    def _free(self) -> int | None:
        """The memory that is available to tensors, unless there is a budget."""
        if self.memory is not None or (free := self._available()) is None:
            return None
        free += self._machine.resident_bytes if self._machine and not self._share else 0
        return free - reserves.IO_BUFFERS - reserves.workspace_bytes(self.options)

    def _exceeds(self, size: int, free: int) -> bool:
        # Numba has yet to run, and without a budget its memory stays taken.
        return size + (0 if self.isolates else COMPILER) > free

    def _is_too_wide(self, needs: MemoryRequirements) -> bool:
        """Whether a program needs more than is available, though its variables alone do not."""
        if (free := self._free()) is None or not self._exceeds(needs.peak, free):
            return False
        return not self._exceeds(needs.variables + needs.initializing, free)

    def _choose_automatically(self, needs: MemoryRequirements) -> bool:
        """Makes what is available the budget, if there is none and a program needs more."""
        if (free := self._free()) is None or not self._exceeds(needs.peak, free):
            return False
        fixed = baseline(self.options) + self.overhead
        memory = fixed + max(int(free * _SHARE), 0)
        coarse = memory.bit_length() - _SIGNIFICANT_BITS
        # The margin gives way before the smallest budget does.
        memory = max(memory >> coarse << coarse, fixed + min(free, COMPILER))
        self.memory, self._is_automatic = memory, True
        if self._machine is not None:
            self.attach(self._machine)
        self.tell(
            f"with {byte_size(needs.peak)} of tensors the model needs more memory than is "
            f"available, so it is planned for a budget of {byte_size(memory)}"
        )
        return True

    def _check_spill_folder(self, spilled: int) -> None:
        folder = spill_folder(self.options.spill_dir)
        if spilled and self.memory is not None and not self._has_warned and is_in_memory(folder):
            self._has_warned = True
            self.tell(
                f"files in {folder} lie in memory, so the {byte_size(spilled)} that spill there "
                "are not covered by the budget; name a spill folder on a disk"
            )

    def _available(self) -> int | None:
        """The memory that is free. For replicas, who must agree, it is a share and not live."""
        return self._share.memory if self._share else available_bytes()


def with_threads(share: HostShare | None, options: Options) -> Options:
    """The options of a replica, which by default has its share of the cores."""
    return replace(options, threads=options.threads or share.threads) if share else options
