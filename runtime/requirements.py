"""The memory and disk space that programs need."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..support.sizes import MIB, round_up
from .executable import Entry, Executable
from .storage.disk import BLOCK
from .storage.initial_values import lies_in_file
from .storage.transaction import saved_variables

PROGRAM_ALLOWANCE = 2 * MIB
"""The bytes of loaded programs that count as a part of the process, and not against its limit."""


class Sized(NamedTuple):
    """A variable or a stream, as far as memory is concerned."""

    name: str
    nbytes: int
    frame_bytes: int = 0
    inputs: Collection[str] = ()
    """The variables that its initializer reads, beside a frame of `frame_bytes`."""


@dataclass(frozen=True)
class MemoryRequirements:
    """The bytes that one program has in memory. The planner and the runtime both go by them."""

    resident: Mapping[str, int]
    """The variables that its runs need there."""

    scratch: int
    inputs: int
    outputs: int
    initializing: int
    """The most that initializers, and variables that only they read, take at once."""

    loading: int
    """The most that loading takes if no variable is in memory yet."""

    largest: Sized
    """The largest variable or stream."""

    @classmethod
    def of(cls, executable: Executable) -> Self:
        variables = [
            Sized(v.name, v.nbytes, v.source.frame_bytes, v.source.variables)
            if isinstance(v.source, Entry)
            else Sized(v.name, v.nbytes)
            for v in executable.variables
        ]
        inputs, outputs = (
            [Sized(stream.name, stream.most_bytes) for stream in streams]
            for streams in (executable.inputs, executable.outputs)
        )
        main = executable.main
        return cls.of_sizes(variables, main.variables, main.frame_bytes, inputs, outputs)

    @classmethod
    def of_sizes(
        cls,
        variables: Sequence[Sized],
        used: Iterable[str],
        scratch: int,
        inputs: Sequence[Sized],
        outputs: Sequence[Sized],
    ) -> Self:
        """The requirements of a program whose runs read the variables `used`.

        `variables` are in the order of loading: each after those that its initializer reads.
        """
        sizes = {variable.name: variable.nbytes for variable in variables}
        resident = {name: sizes[name] for name in used}
        needed, staying, passing = set(resident), sum(resident.values()), 0
        initializing = loading = 0
        # Backwards, a variable arrives with its last reader and leaves where it is made.
        for variable in (v for v in reversed(variables) if v.name in needed):
            passing += sum(sizes[name] for name in variable.inputs if name not in needed)
            needed.update(variable.inputs)
            initializing = max(initializing, passing + variable.frame_bytes)
            loading = max(loading, staying + passing + variable.frame_bytes)
            if variable.name in resident:
                staying -= variable.nbytes
            else:
                passing -= variable.nbytes
        read, written = (sum(stream.nbytes for stream in group) for group in (inputs, outputs))
        everything = (*variables, *inputs, *outputs)
        largest = max(everything, key=lambda sized: sized.nbytes, default=Sized("", 0))
        return cls(resident, scratch, read, written, initializing, loading, largest)

    @classmethod
    def together(cls, programs: Sequence[Self]) -> Self:
        """The requirements of programs that take turns, and evict no variable of each other."""
        resident = {name: size for needs in programs for name, size in needs.resident.items()}
        names = ("scratch", "inputs", "outputs", "initializing", "loading")
        most = (max(getattr(needs, name) for needs in programs) for name in names)
        return cls(
            resident,
            *most,
            largest=max((needs.largest for needs in programs), key=lambda sized: sized.nbytes),
        )

    @property
    def variables(self) -> int:
        return sum(self.resident.values())

    @property
    def running(self) -> int:
        return self.variables + self.scratch + self.inputs + self.outputs

    @property
    def peak(self) -> int:
        """The most at any moment: in a run, or while some of the variables are loaded again."""
        return max(self.running, self.variables + self.initializing + self.inputs)


def programs_bytes(sizes: Iterable[int]) -> int:
    """The share of the tensors' limit that programs with these `loaded_bytes` take."""
    return max(sum(sizes) - PROGRAM_ALLOWANCE, 0)


def mutable_bytes(executables: Iterable[Executable]) -> int:
    """The size of all that the programs may change, and that a checkpoint holds."""
    variables = (v for e in executables for v in e.variables + e.remote.variables if not v.frozen)
    return sum({variable.name: variable.whole_bytes for variable in variables}.values())


def spill_bytes(executables: Collection[Executable]) -> int:
    """The space that the programs' remote variables and buffers take in the spill folder."""
    variables = {v.name: v for executable in executables for v in executable.remote.variables}
    spilled = [v for v in variables.values() if not (v.frozen and lies_in_file(v))]
    spilled += (buffer for executable in executables for buffer in executable.remote.buffers)
    spares = {v.name: v for e in executables for v in e.remote.members if v.speculative}
    spares |= {v.name: v for e in executables if e.plan for v in saved_variables(e)[1]}
    return sum(round_up(variable.nbytes, BLOCK) for variable in [*spilled, *spares.values()])


def evicted_bytes(executables: Sequence[Executable], limit: int | None) -> int:
    """The further space for the variables that one program may push out of another's memory."""
    programs = [*map(MemoryRequirements.of, executables)]
    if limit is None or not programs or MemoryRequirements.together(programs).peak <= limit:
        return 0
    remote = {v.name for executable in executables for v in executable.remote.variables}
    mutable = {v.name: v for e in executables for v in e.variables if not v.frozen}
    return sum(
        round_up(variable.nbytes, BLOCK)
        for name, variable in mutable.items()
        if name not in remote and not all(name in needs.resident for needs in programs)
    )
