"""The memory and disk space that programs need, from their executables alone."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

from ..support.sizes import round_up
from .executable import Entry, Executable, Stream, loading_order
from .storage.disk import BLOCK
from .storage.initial_values import lies_in_file


@dataclass(frozen=True)
class MemoryRequirements:
    """What one program has in memory, in bytes."""

    resident: Mapping[str, int]
    """The variables that its runs need there."""

    scratch: int
    inputs: int
    outputs: int
    initializing: int
    """The most that initializers, and variables that only they read, take at once."""

    loading: int
    """The most that loading takes if no variable is in memory yet."""

    @classmethod
    def of(cls, executable: Executable) -> Self:
        sizes = {variable.name: variable.nbytes for variable in executable.variables}
        resident = {name: sizes[name] for name in executable.main.variables}
        staying = passing = initializing = loading = 0
        for variable, spent in loading_order(executable):
            if variable.name in resident:
                staying += variable.nbytes
            else:
                passing += variable.nbytes
            frame = variable.source.frame_bytes if isinstance(variable.source, Entry) else 0
            initializing = max(initializing, passing + frame)
            loading = max(loading, staying + passing + frame)
            passing -= sum(sizes[name] for name in spent)
        inputs, outputs = _stream_bytes(executable.inputs), _stream_bytes(executable.outputs)
        return cls(resident, executable.scratch_bytes, inputs, outputs, initializing, loading)

    @classmethod
    def together(cls, demands: Sequence[Self]) -> Self:
        """That of programs which take turns, and push none of each other's variables out."""
        resident = {name: size for demand in demands for name, size in demand.resident.items()}
        names = ("scratch", "inputs", "outputs", "initializing", "loading")
        return cls(resident, *(max(getattr(demand, name) for demand in demands) for name in names))

    @property
    def running(self) -> int:
        return sum(self.resident.values()) + self.scratch + self.inputs + self.outputs

    @property
    def peak(self) -> int:
        """Also while some of the variables are loaded again."""
        return max(self.running, sum(self.resident.values()) + self.initializing + self.inputs)


def largest_tensor(executable: Executable) -> str:
    """The name of the largest variable or stream in memory."""
    tensors = (*executable.variables, *executable.inputs, *executable.outputs)
    return max(tensors, key=lambda t: prod(t.shape) * t.dtype.itemsize).name if tensors else ""


def mutable_bytes(executables: Iterable[Executable]) -> int:
    """The size of all that the programs may change, and that a checkpoint holds."""
    variables = (v for e in executables for v in e.variables + e.remote.variables if not v.frozen)
    return sum({variable.name: variable.whole_bytes for variable in variables}.values())


def spill_bytes(executables: Collection[Executable]) -> int:
    """The space that the programs' remote variables and buffers take in the spill folder."""
    variables = {v.name: v for executable in executables for v in executable.remote.variables}
    spilled = [v for v in variables.values() if not (v.frozen and lies_in_file(v))]
    spilled += (buffer for executable in executables for buffer in executable.remote.buffers)
    return sum(round_up(variable.nbytes, BLOCK) for variable in spilled)


def evicted_bytes(executables: Sequence[Executable], limit: int | None) -> int:
    """The further space for the variables that one program may push out of another's memory."""
    demands = [*map(MemoryRequirements.of, executables)]
    if limit is None or not demands or MemoryRequirements.together(demands).peak <= limit:
        return 0
    remote = {v.name for executable in executables for v in executable.remote.variables}
    mutable = {v.name: v for e in executables for v in e.variables if not v.frozen}
    return sum(
        round_up(variable.nbytes, BLOCK)
        for name, variable in mutable.items()
        if name not in remote and not all(name in demand.resident for demand in demands)
    )


def _stream_bytes(streams: Iterable[Stream]) -> int:
    return sum(prod(stream.shape) * stream.dtype.itemsize for stream in streams)
