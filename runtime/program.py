"""A loaded executable, and the course of one run of it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from functools import lru_cache, partial
from itertools import chain
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ..support.conventions.draws import RUN_NUMBER, RUN_SEED
from ..support.dims import Dim, Size, evaluate, shapes_at, substitute, upper
from ..support.dtypes import FLOAT64, Array, StaticShape
from ..support.errors import InputError, OutOfRange, SizeOutOfRange, SizesDiffer
from ..support.interrupts import handlers_deferred
from . import native
from .abi import FIRST_STEP_REGISTER, NO_FAILURE, Control
from .executable import Entry, Executable, RangeCheck, Stream
from .memory import address_of, new_array
from .request_thread import Handler
from .requirements import MemoryRequirements
from .storage import io_thread
from .storage.state import ResidentSet
from .storage.transaction import Transaction
from .write_check import WriteCheck

if TYPE_CHECKING:
    from .machine import Machine

_MOST_SIZES = 64
"""The sets of sizes for which a program remembers its outputs' shapes."""

_DENSE_BYTES = 1 << 20
"""The size of a run's largest buffer from which huge pages pay for what they leave unused."""


class LoadedProgram:
    """An executable with its kernels and variables in memory. `Machine.load` makes one."""

    def __init__(self, machine: "Machine", executable: Executable, changes_state: bool):
        self._machine, self.executable = machine, executable
        self._table = np.frombuffer(executable.table, np.int64)
        self._registers = np.zeros(executable.register_count, np.int64)
        self._arguments = np.zeros(executable.most_arguments, np.int64)
        self._addresses = [*map(address_of, (self._table, self._registers, self._arguments))]
        self._variable_registers = {
            variable.name: variable.register for variable in executable.variables
        }
        kernels = executable.kernels
        # All that needs the linker is done at once, so that its memory can be given back.
        addresses = native.load(executable.functions)
        self._registers[[kernel.register for kernel in kernels]] = addresses[: len(kernels)]
        remote = executable.remote
        self._registers[[member.register for member in remote.members]] = range(len(remote.members))
        self._services = [] if machine.runs_nothing else self._connect()
        self._forks = machine.forks
        self.requirements = MemoryRequirements.of(executable)
        self._resident_set = ResidentSet(changes_state)
        self._resident_at: int | None = None
        """The state's generation at which the variables were last put where they belong."""
        self._is_stateful = executable.is_stateful
        self.sizes: Mapping[str, int] = {}
        """The values of the symbols in their registers, which are those of the latest run."""
        self._is_sparse = False
        self._sized = lru_cache(maxsize=_MOST_SIZES)(partial(_sized, executable))

    def _connect(self) -> list[tuple[str, int, Handler]]:
        """Reserves disk space. Returns each request thread's name, channel register and handler."""
        machine, remote, network = self._machine, self.executable.remote, self.executable.network
        services: list[tuple[str, int, Handler]] = []
        if network.collectives:
            machine.peers.check_count(network.replicas)
            handler = partial(network.handle, machine.peers)
            services.append(("abele-network", network.channel_register, handler))
        extents, storage = machine.state.reserve(remote), machine.state.remote
        self._transaction = Transaction(self.executable, extents, storage)
        if extents:
            places = extents, self._transaction.guarded
            handler = partial(io_thread.handle, *places, storage.staging, machine.is_interrupted)
            services.append(("abele-io", remote.channel_register, handler))
        return services

    def make_resident(self) -> None:
        """Moves each variable to where the program expects it, in memory or on disk.

        Nothing is done if the state's generation is the same as after the last call.
        """
        machine, executable, needs = self._machine, self.executable, self.requirements
        with machine.lock:
            if self._resident_at == (state := machine.state).generation:
                return
            with machine.moving_variables():
                if self._forks != machine.forks:
                    self._services, self._forks = self._connect(), machine.forks
                state.send_to_disk(executable.remote)
                if machine.limit is not None:
                    is_whole = len(self._resident_set.arrays) == len(needs.resident)
                    size = needs.running if is_whole else needs.peak
                    machine.evict_for(size, needs.resident, needs.scratch if is_whole else 0)
                state.provide(executable, self._resident_set, self._initialize)
                self._bind(executable.main, self._resident_set.arrays)
                self._resident_at = state.generation

    def variable(self, name: str) -> Array | None:
        """The storage of a variable that the session has, in memory or on disk. It is no copy."""
        return self._machine.state.get(name)

    def run(self, inputs: Mapping[str, Array], seconds: Array | None = None) -> dict[str, Array]:
        """Runs on inputs that the executable accepts, and adds each step's time to `seconds`."""
        executable = self.executable
        arrays, sizes = _checked_inputs(executable, inputs)
        shapes, is_sparse = self._sized(*sizes.items())
        new = np.empty if self._machine.limit is None else new_array
        outputs = {s.name: new(shapes[s.name], s.dtype) for s in executable.outputs}
        if seconds is not None and not _holds_a_time_per_step(seconds, executable):
            raise ValueError("seconds must be a contiguous float64 array with an entry per step")
        streams = zip(
            executable.inputs + executable.outputs, [*arrays, *outputs.values()], strict=True
        )
        with self._machine.lock:
            self._machine.check_idle()
            if self._resident_at != self._machine.state.generation:
                self.make_resident()
            for stream, array in streams:
                self._registers[stream.register] = address_of(array)
            self.sizes, self._is_sparse = sizes, is_sparse
            for name, register in executable.symbol_registers:
                self._registers[register] = sizes.get(name, 0)
            if RUN_NUMBER in (held := self._resident_set.arrays):
                held[RUN_NUMBER][...] = self._machine.runs
            if RUN_SEED in held:
                held[RUN_SEED][...] = self._machine.seed
            memory = self._memory_of_run(arrays, outputs)
            enter = self._enter_atomically if self._is_stateful else self._enter
            enter(executable.main, 0 if seconds is None else address_of(seconds), memory)
            if executable.remote.variables:
                self._machine.state.remote.check_streamed()
            self._machine.runs += 1
            if executable.bound_ranges:
                self.sizes = sizes = self._present_sizes()
                return {s.name: _trimmed(outputs[s.name], s, sizes) for s in executable.outputs}
        return outputs

    def _present_sizes(self) -> dict[str, int]:
        """The symbols' values, with those that the run has bound so far."""
        registers = self.executable.symbol_registers
        return {**self.sizes, **{name: int(self._registers[n]) for name, n in registers}}

    def _memory_of_run(
        self, inputs: Iterable[Array], outputs: Mapping[str, Array]
    ) -> Iterator[tuple[str, Array]]:
        """The arrays that a run uses, under the names that a failed write check gives them."""
        names = (stream.name for stream in self.executable.inputs)
        yield from _named("input", dict(zip(names, inputs, strict=True)))
        yield from _named("output", outputs)
        yield from _named("variable", self._resident_set.arrays)

    def _bind(self, entry: Entry, variables: Mapping[str, Array]) -> None:
        for name in entry.variables:
            self._registers[self._variable_registers[name]] = address_of(variables[name])

    def _initialize(self, entry: Entry, variables: Mapping[str, Array], result: Array) -> None:
        self._bind(entry, variables)
        self._registers[entry.argument_registers[0]] = address_of(result)
        self._enter(entry, 0, chain(_named("variable", variables), [("its result", result)]))
        if self._machine.limit is not None:
            self._machine.drop_scratch()

    def _enter_atomically(
        self, entry: Entry, seconds: int, memory: Iterable[tuple[str, Array]]
    ) -> None:
        """Runs an entry point that uses state, so that no signal or fork leaves half a change."""
        machine, changes_state = self._machine, self._resident_set.changes_state
        # Without these, the run is one native call, after which handlers run anyway.
        is_paused = self.executable.pause_register is not None
        is_divided = self._services or is_paused or self._transaction.is_needed
        with handlers_deferred() if is_divided else nullcontext():
            try:
                machine.is_changing = changes_state
                machine.state.is_initial &= not changes_state
                is_limited = machine.limit is not None
                with self._transaction.running(self._resident_set.arrays, is_limited):
                    self._enter(entry, seconds, memory)
            finally:
                machine.is_changing = False

    def _enter(self, entry: Entry, seconds: int, memory: Iterable[tuple[str, Array]]) -> None:
        """Runs an entry point, a step at a time if writes are checked.

        `seconds` is the address of the steps' times, or 0. `memory` names the arrays that the entry
        uses, and is read only to check writes.
        """
        is_sparse = entry is self.executable.main and self._is_sparse
        scratch = self._machine.scratch(entry, is_sparse)
        pause = self.executable.pause_register
        self._registers[entry.frame_register] = address_of(scratch)
        if pause is None:
            self._walk(entry, entry.start, seconds)
            return
        check = WriteCheck({"scratch memory": scratch, **dict(memory)})
        self._registers[pause] = 0
        self._walk(entry, entry.start, seconds)
        while row := int(self._registers[pause]):
            number = int(self._registers[FIRST_STEP_REGISTER] + self._table[row + 1])
            step = self.executable.steps[number]
            sizes = self._present_sizes()
            writes = [(int(self._registers[w.register]), w.at(sizes)) for w in step.writes]
            self._registers[pause] = 0
            self._walk(entry, row, seconds)
            check.after(step, writes)

    def _walk(self, entry: Entry, start: int, seconds: int) -> None:
        """Runs the native driver from the word `start` of the table to the next stop."""
        workers = self._machine.workers(self.executable.driver)
        table, registers, arguments = self._addresses
        with ExitStack() as stack:
            for name, register, handler in self._services:
                thread = self._machine.request_thread(name)
                self._registers[register] = stack.enter_context(thread.serving(handler))
            step = workers.run(table, start, registers, arguments, seconds, not self._is_stateful)
        if step != NO_FAILURE:
            index, size = workers.control[Control.FAILED + 1 : Control.FAILED + 3]
            if check := (failed := self.executable.steps[step]).check:
                raise self._range_error(failed.label, check, int(index))
            raise InputError(
                f"{failed.label}: index {index} is out of range for an axis "
                f"of size {size}; check the inputs that it comes from"
            )

    def _range_error(self, label: str, check: RangeCheck, value: int) -> OutOfRange:
        """The error for a failed check, which says whether another program could go on."""
        ranges, sizes = self.executable.bound_ranges, self._present_sizes()
        if check.is_bind:
            return SizeOutOfRange(label, check.subject, value, ranges, not check.follows_change)
        low, high = evaluate(check.low, sizes), evaluate(check.high, sizes)
        if check.subject == SizesDiffer.SUBJECT and 1 in (value, low) and not self._is_stateful:
            found = {name: size for name, size in sizes.items() if name in ranges}
            return SizesDiffer(label, value, low, ranges, found)
        return OutOfRange(label, check.subject, value, low, high)


def _checked_inputs(
    executable: Executable, inputs: Mapping[str, Array]
) -> tuple[list[Array], Mapping[str, int]]:
    """The inputs as row-major arrays, in the program's order, and the values of its symbols."""
    arrays, shapes = list[Array](), dict[str, StaticShape]()
    for stream in executable.inputs:
        if (array := inputs.get(stream.name)) is None or array.dtype != stream.dtype:
            raise _input_error(stream, array, {})
        arrays.append(array if array.flags.c_contiguous else array.copy())
        shapes[stream.name] = array.shape
    # Kernels check no bounds, so all that they touch follows from this solution.
    if (solution := executable.solver.solve(shapes)) is None:
        name, others = executable.solver.mismatch(shapes)
        stream = next(stream for stream in executable.inputs if stream.name == name)
        raise _input_error(stream, inputs[name], others)
    return arrays, solution.sizes


def _sized(executable: Executable, *values: tuple[str, int]) -> tuple[dict[str, StaticShape], bool]:
    """The outputs' shapes at these sizes, and whether the run uses its scratch memory sparsely.

    Buffers lie apart by their bounds, so each small one would take a huge page for itself. Sizes
    from data count at their capacity.
    """
    sizes, largest = dict(values), executable.main.open_buffer_bytes
    declared = {stream.name: stream.shape for stream in executable.outputs}
    if executable.bound_ranges:
        shapes = {
            name: tuple(upper(substitute(n, sizes)) for n in x) for name, x in declared.items()
        }
        most = upper(substitute(largest, sizes))
    else:
        shapes, most = shapes_at(declared, sizes), evaluate(largest, sizes)
    return shapes, isinstance(largest, Dim) and most < _DENSE_BYTES


def _trimmed(reserved: Array, stream: Stream, sizes: Mapping[str, int]) -> Array:
    """An output at its real shape. A small one is copied, so that it does not hold its capacity."""
    if (shape := tuple(evaluate(size, sizes) for size in stream.shape)) == reserved.shape:
        return reserved
    output = reserved.reshape(-1)[: prod(shape)].reshape(shape)
    return output.copy() if output.nbytes < _DENSE_BYTES else output


def _input_error(stream: Stream, array: Array | None, others: Mapping[str, int]) -> InputError:
    """The error for an input that does not fit, where other inputs have set `others`."""

    def text(size: Size) -> str:
        if isinstance(size, Dim):
            return size.spelled(lambda x: f"{x.name}[{x.low}:{x.high}]")
        return str(size)

    given = "nothing" if array is None else f"{array.dtype}{list(array.shape)}"
    wanted = f"{stream.dtype}[{', '.join(map(text, stream.shape))}]"
    if others:
        wanted += f", where other inputs have {', '.join(f'{x} = {n}' for x, n in others.items())}"
    return InputError(f"input {stream.name!r} must be {wanted}, got {given}")


def _holds_a_time_per_step(seconds: Array, executable: Executable) -> bool:
    fits = seconds.dtype == FLOAT64 and seconds.shape == (len(executable.steps),)
    return fits and seconds.flags.carray


def _named(kind: str, arrays: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    for name, array in arrays.items():
        yield f"{kind} {name!r}", array
