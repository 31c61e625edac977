"""The records of a compiled program: its step table, object code, variables and streams.

They are plain data, so that a process can load and run a program without the compiler.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from ..support.chips import Estimate
from ..support.conventions.draws import RUN_NUMBER, RUN_SEED, Uniform
from ..support.conventions.replicas import Sharding
from ..support.dims import ShapeSolver, Size, evaluate, upper
from ..support.dtypes import DType, Shape, StaticShape
from ..support.files.ranges import FileRange
from ..support.plan import Plan
from .replicas import Network

WAITING = "(waiting for transfers)"
"""The label of the steps in which a run waits for the IO thread."""

JOINING = "(waiting for replicas)"
"""The label of the steps in which a run waits for a collective."""


@dataclass(frozen=True)
class Stream:
    """An input or an output of the program, with the register that holds its address.

    Its shape may have open sizes, which each run solves from its inputs. An output's may also come
    from data.
    """

    name: str
    shape: Shape
    dtype: DType
    register: int = 0

    @property
    def most_bytes(self) -> int:
        return upper(prod(self.shape)) * self.dtype.itemsize


@dataclass(frozen=True)
class WriteRegion:
    """The bytes of a strided view that a step writes, from `offset` past a register's address."""

    register: int
    offset: Size
    shape: Shape
    strides: Shape

    def at(self, sizes: Mapping[str, int]) -> "WriteRegion":
        shape, strides = (tuple(evaluate(n, sizes) for n in x) for x in (self.shape, self.strides))
        return WriteRegion(self.register, evaluate(self.offset, sizes), shape, strides)


@dataclass(frozen=True)
class RangeCheck:
    """The limits that a step checks an integer against. A bind's subject is its symbol."""

    subject: str
    low: Size
    high: Size
    is_bind: bool
    follows_change: bool
    """Whether a run may have changed state by then, so that it cannot be repeated."""


@dataclass(frozen=True)
class StepInfo:
    """A profile's record of a `RUN` row of the table, as reached by one chain of calls."""

    label: str
    kernel: str
    flops: Size
    writes: tuple[WriteRegion, ...] = ()
    """The writes that the step's op declares. Empty unless the executable checks writes."""

    check: RangeCheck | None = None


@dataclass(frozen=True)
class Entry:
    """An entry point of the step table: the main function, or an initializer."""

    start: int
    frame_register: int
    frame_bytes: int
    variables: tuple[str, ...]
    """The variables that must be in memory."""

    steps: tuple[int, int]
    """The number of the entry's first step, and the number after its last."""

    argument_registers: tuple[int, ...] = ()
    open_buffer_bytes: Size = 0
    """The size of the frame's largest buffer, if that is open. It shows how much a run touches."""


@dataclass(frozen=True)
class Variable:
    """A tensor that outlives a run, such as a weight, with the source of its initial value."""

    name: str
    shape: StaticShape
    dtype: DType
    register: int
    frozen: bool
    source: FileRange | bytes | Uniform | Entry | None
    """A file, a literal that may be one element, a draw, an initializer, or None if it is bound."""

    sharding: Sharding | None = None
    """The sharding of the source's tensor, if the variable is this replica's shard of it."""

    speculative: bool = False
    """Whether a training step that fails must have its writes to the variable taken back."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def whole_bytes(self) -> int:
        return prod(self.sharding.whole) * self.dtype.itemsize if self.sharding else self.nbytes


@dataclass(frozen=True)
class RemoteTensors:
    """The variables and buffers that a program keeps on disk.

    The register of each holds its index in `members`, which is how requests name it.
    """

    variables: tuple[Variable, ...] = ()
    buffers: tuple[Variable, ...] = ()
    """The remote buffers, whose first axis counts rows."""

    channel_register: int = 0

    @property
    def members(self) -> tuple[Variable, ...]:
        return self.variables + self.buffers


@dataclass(frozen=True)
class NativeFunction:
    """A function's object code, with the register that holds its address once it is loaded."""

    symbol: str
    object_code: bytes
    register: int = 0


@dataclass(frozen=True)
class Driver:
    """The native interpreter of the step table.

    `lead` walks the table, `follow` is a worker thread's loop, and `drain` claims and runs
    vertices.
    """

    lead: NativeFunction
    follow: NativeFunction
    drain: NativeFunction


@dataclass(frozen=True)
class Executable:
    """A compiled program: all that `Machine.load` needs to run it."""

    inputs: tuple[Stream, ...]
    outputs: tuple[Stream, ...]
    variables: tuple[Variable, ...]
    """The variables that lie in memory, each after those that its initializer reads."""

    main: Entry
    steps: tuple[StepInfo, ...]
    """The steps by their numbers in the table, those of initializers included."""

    table: bytes
    register_count: int
    most_arguments: int
    kernels: tuple[NativeFunction, ...]
    driver: Driver
    remote: RemoteTensors
    network: Network
    pause_register: int | None = None
    """The register in which the table leaves its position when it stops before a step.

    It stops only if writes are checked, and otherwise this is None.
    """

    symbol_registers: tuple[tuple[str, int], ...] = ()
    """The symbols that the table reads, each with the register in which a run gives its value."""

    plan: Plan | None = None
    """The plan by which the program was made to fit a budget."""
    estimate: Estimate | None = None
    """The estimated cycles and memory on the IPU that the program was mapped onto."""

    compiler_bytes: int = 0
    """The memory that compiling the program takes under a budget."""

    loaded_bytes: int = 0
    """The memory that these records, and a session's own for them, take beside the tensors."""

    @cached_property
    def solver(self) -> ShapeSolver:
        """The solver of the symbols from the inputs' real shapes."""
        return ShapeSolver({stream.name: stream.shape for stream in self.inputs})

    @cached_property
    def bound_ranges(self) -> dict[str, tuple[int, int]]:
        """The range of each size from data, in the order of their binds."""
        checks = (step.check for step in self.steps if step.check and step.check.is_bind)
        return {check.subject: (int(check.low), int(check.high)) for check in checks}

    def accepts(self, shapes: Mapping[str, StaticShape]) -> bool:
        """Whether the program runs on inputs of these shapes. Names that it lacks are ignored."""
        return self.solver.solve(shapes) is not None

    @property
    def functions(self) -> list[NativeFunction]:
        """The kernels, and then the parts of the driver."""
        return [*self.kernels, self.driver.lead, self.driver.follow, self.driver.drain]

    @property
    def run_steps(self) -> list[StepInfo]:
        """The steps of a run, without those that only prepare weights."""
        return list(self.steps[slice(*self.main.steps)])

    @property
    def is_stateful(self) -> bool:
        """Whether a run uses mutable variables, lasting remote buffers or other replicas."""
        variables = self.variables + self.remote.variables
        is_mutable = not all(v.frozen or v.name in (RUN_SEED, RUN_NUMBER) for v in variables)
        keeps_rows = any(buffer.source is not None for buffer in self.remote.buffers)
        return is_mutable or keeps_rows or bool(self.network.collectives)

    @property
    def scratch_bytes(self) -> int:
        return self.main.frame_bytes

    @property
    def state_bytes(self) -> int:
        """The size of the variables that stay in memory."""
        resident = set(self.main.variables)
        return sum(variable.nbytes for variable in self.variables if variable.name in resident)

    def with_code(self, codes: Mapping[str, bytes]) -> "Executable":
        """A copy in which each symbol of `codes` has that object code."""

        def filled(function: NativeFunction) -> NativeFunction:
            return replace(function, object_code=codes.get(function.symbol, function.object_code))

        driver = Driver(*map(filled, (self.driver.lead, self.driver.follow, self.driver.drain)))
        return replace(self, kernels=tuple(map(filled, self.kernels)), driver=driver)


def loading_order(
    executable: Executable, present: Collection[str] = ()
) -> list[tuple[Variable, list[str]]]:
    """The variables that must be read or computed before a run, in dependency order.

    Each comes with the initializer inputs that can be freed once it has its value. Variables that
    are `present` need no loading.
    """
    needed, order = set(executable.main.variables), list[tuple[Variable, list[str]]]()
    for variable in reversed(executable.variables):
        if variable.name in needed and variable.name not in present:
            inputs = variable.source.variables if isinstance(variable.source, Entry) else ()
            order.append((variable, [name for name in inputs if name not in needed]))
            needed.update(inputs)
    return order[::-1]
