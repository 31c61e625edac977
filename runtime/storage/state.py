"""The variables of a session, which all its programs share by name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from ...support.dtypes import Array, DType, StaticShape
from ..executable import Entry, Executable, RemoteTensors, Variable, loading_order
from ..memory import suballocate
from .disk import BLOCK, Extent
from .initial_values import Reader, check_type, lies_in_file, starts_as_zeros
from .remote import RemoteStorage

Initialize = Callable[[Entry, Mapping[str, Array], Array], None]
"""A function that runs an initializer on its inputs, to fill an array."""

_MOST_RECYCLED = 8 << 20


@dataclass(eq=False)
class ResidentSet:
    """The variables that one program keeps in memory, until the state evicts them."""

    changes_state: bool
    arrays: dict[str, Array] = field(default_factory=dict[str, Array])


@dataclass(frozen=True)
class ChunkedValue:
    """A variable's present value, which is read a flat chunk at a time, wherever it lies."""

    shape: StaticShape
    dtype: DType
    chunks: Callable[[], Iterator[Array]]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def copy(self) -> Array:
        array, start = np.empty(self.shape, self.dtype), 0
        for chunk in self.chunks():
            array.reshape(-1)[start : start + chunk.size] = chunk
            start += chunk.size
        return array


class _PassingMemory:
    """The memory of variables that only initializers read. It keeps up to `room` bytes for reuse.

    Reading a file into new pages takes several times as long as into ones that are in use.
    """

    def __init__(self, room: int):
        self._room, self._taken, self._free = room, dict[str, Array](), list[Array]()

    def take(self, variable: Variable) -> Array:
        # Only a file's elements are sure to overwrite all that was there.
        if not lies_in_file(variable):
            return _suballocate([variable])[0]
        sizes = [each.size for each in self._free]
        if variable.nbytes in sizes:
            memory = self._free.pop(sizes.index(variable.nbytes))
        else:
            (memory,) = suballocate([variable.nbytes])
        self._taken[variable.name] = memory
        return memory.view(variable.dtype).reshape(variable.shape)

    def release(self, name: str) -> None:
        if (memory := self._taken.pop(name, None)) is not None and memory.size <= self._room:
            self._free.append(memory)
            while sum(each.size for each in self._free) > self._room:
                del self._free[0]


class State:
    """The store of a session's variables, which moves them between memory and disk.

    A frozen variable lasts while a program holds it, and any other as long as the state. A mutable
    variable stays in its source until it is needed. From then on it lies in memory or on disk, and
    moves to the side on which the program that runs next expects it.
    """

    def __init__(self, remote: RemoteStorage):
        self.remote = remote
        self.bypasses_page_cache = False
        self.generation = 0
        """A counter that grows whenever a variable may have moved from where a program had it."""
        self.is_initial = True
        """Whether every mutable variable and remote buffer is sure to hold its initial value."""
        self.mutable: dict[str, Variable] = {}
        self._in_memory = WeakValueDictionary[str, Array]()
        self._kept: dict[str, Array] = {}
        """The mutable variables in memory."""
        self._space: dict[str, Extent] = {}
        self._on_disk: set[str] = set()
        """The mutable variables whose extent in `_space` holds their present value."""
        self._written: set[str] = set()
        """The mutable variables whose extent no longer holds zeros."""
        self._assigned: dict[str, Variable] = {}
        """The sources given to `assign`, which take the place of those that programs name."""
        self._streamed: dict[str, Extent] = {}
        self._resident_sets = WeakSet[ResidentSet]()

    def declare(self, variables: Iterable[Variable]) -> None:
        """Makes mutable variables known ahead of the programs that use them."""
        for variable in variables:
            known = self.mutable.setdefault(variable.name, variable)
            check_type(variable, known.shape, known.dtype)

    def get(self, name: str) -> Array | None:
        """A variable's own storage, or None if it has none. One on disk is mapped from its file."""
        self.is_initial &= name not in self.mutable
        if name in self.mutable and name not in self._kept:
            if name in self._on_disk:
                return self._space[name].mapped()
            self._fill(self.mutable[name], *_suballocate([self.mutable[name]]))
        if (array := self._in_memory.get(name)) is not None:
            self._on_disk.discard(name)
            return array
        return self._streamed[name].mapped() if name in self._streamed else None

    def value(self, name: str) -> ChunkedValue | None:
        """The value of the named variable, or None unless it is mutable or in memory."""
        if name in self.mutable:
            return self.value_of(self.mutable[name])
        if (array := self._in_memory.get(name)) is None:
            return None
        return ChunkedValue(array.shape, array.dtype, lambda: iter([array.reshape(-1)]))

    def value_of(self, variable: Variable) -> ChunkedValue:
        """A variable's present value, which is its initial one unless the state has a later one."""
        return ChunkedValue(variable.shape, variable.dtype, lambda: self._chunks(variable))

    def assign(self, variable: Variable, room: int | None) -> None:
        """Sets the mutable variable of this name to the value in `variable`'s source.

        If it has no place yet, it goes to memory as long as all that is there fits in `room` bytes.
        Without `room` it is read only when needed, and the source must stay as it is until then.
        """
        self.declare([variable])
        name, self.is_initial = variable.name, False
        is_placed = name in self._kept or name in self._space
        if room is None and not is_placed:
            self._assigned[name] = variable
            return
        self._assigned.pop(name, None)
        read = self.remote.initial_value(variable, self.bypasses_page_cache, is_model=False)
        if not is_placed and self.resident_bytes() + variable.nbytes <= (room or 0):
            (self._kept[name],) = (self._in_memory[name],) = _suballocate([variable])
        if name in self._kept:
            self._on_disk.discard(name)
            read(self._kept[name].reshape(-1))
        else:
            self._reserve([variable])
            self.remote.write(self._space[name], self.remote.chunks(variable, read))
            self._on_disk.add(name)
            self._written.add(name)

    def forget(self, name: str) -> None:
        """Resets a mutable variable, so that the next program to use it loads its initial value."""
        del self.mutable[name]
        self._assigned.pop(name, None)
        self._on_disk.discard(name)
        self._drop(name)
        self.generation += 1

    def leave_parent(self) -> bool:
        """Gives up, in a forked child, all disk space to which the parent may write.

        Returns whether each value can still be had. Frozen variables are only read, and so shared.
        """
        had_values = self.remote.leave_parent() or not self._on_disk <= self._kept.keys()
        self._space, self._on_disk, self._written = {}, set(), set()
        self.generation += 1
        return self.is_initial or not had_values

    def resident_bytes(self, but: Collection[str] = ()) -> int:
        return sum(array.nbytes for name, array in self._in_memory.items() if name not in but)

    def evict(self, down_to: int, but: Collection[str] = ()) -> None:
        """Evicts variables until those outside `but` take at most `down_to` bytes.

        Frozen ones go first, as they need not be written. Those smaller than a disk block stay.
        """
        excess, leaving = self.resident_bytes(but) - down_to, list[str]()
        # Newest first: the variables loaded last are the likeliest to serve only one program.
        sizes = [(n, x.nbytes) for n, x in self._in_memory.items() if n not in but][::-1]
        for name, size in sorted(sizes, key=lambda item: item[0] in self.mutable):
            if excess > 0 and size >= BLOCK:
                leaving.append(name)
                excess -= size
        self._take_out(leaving)

    def reserve(self, remote: RemoteTensors) -> list[Extent]:
        """An extent for each of a program's remote tensors. Programs share variables by name."""
        self._reserve([variable for variable in remote.variables if not variable.frozen])
        new = [v for v in remote.variables if v.frozen and v.name not in self._streamed]
        self._streamed |= {v.name: self.remote.in_place(v) for v in new if lies_in_file(v)}
        copied = [variable for variable in new if not lies_in_file(variable)]
        for variable, extent in zip(copied, self.remote.reserve(copied), strict=True):
            read = self.remote.initial_value(variable, uncached=True)
            self.remote.write(extent, self.remote.chunks(variable, read))
            self._streamed[variable.name] = extent
        extents = [(self._streamed if v.frozen else self._space)[v.name] for v in remote.variables]
        for variable, extent in zip(remote.variables, extents, strict=True):
            check_type(variable, extent.shape, extent.dtype)
        return [*extents, *self.remote.buffers(remote.buffers)]

    def send_to_disk(self, remote: RemoteTensors) -> None:
        """Moves to disk the mutable variables that a program expects there."""
        self.declare(mutable := [variable for variable in remote.variables if not variable.frozen])
        self._take_out([variable.name for variable in mutable])

    def provide(self, executable: Executable, held: ResidentSet, initialize: Initialize) -> None:
        """Brings into memory the variables that a program's runs use, and puts them in `held`.

        One that only initializers read is there just from the first of them to the last.
        """
        arrays: dict[str, Array] = {}
        for variable in executable.variables:
            if (array := self._in_memory.get(variable.name)) is not None:
                check_type(variable, array.shape, array.dtype)
                arrays[variable.name] = array
        order, resident = loading_order(executable, arrays), set(executable.main.variables)
        staying = [v for v, _ in order if v.name in resident or not v.frozen]
        fresh = dict(zip((v.name for v in staying), _suballocate(staying), strict=True))
        passing = _PassingMemory(0 if self.bypasses_page_cache else _MOST_RECYCLED)
        for variable, spent in order:
            array = fresh[variable.name] if variable.name in fresh else passing.take(variable)
            if isinstance(variable.source, Entry) and not self._has_value(variable):
                initialize(variable.source, arrays, array)
                self._hold(variable, array)
            else:
                self._fill(variable, array)
            arrays[variable.name] = array
            for name in spent:
                del arrays[name]
                passing.release(name)
        held.arrays = {name: arrays[name] for name in executable.main.variables}
        self._resident_sets.add(held)
        if held.changes_state:
            self._on_disk -= resident

    def _fill(self, variable: Variable, array: Array) -> None:
        """Reads a variable's present value into newly allocated, and so zeroed, memory."""
        if variable.name in self._on_disk:
            self.generation += 1
        if self._has_value(variable) or not starts_as_zeros(variable):
            self._reader(variable, self.bypasses_page_cache)(array.reshape(-1))
        self._hold(variable, array)

    def _has_value(self, variable: Variable) -> bool:
        """Whether the variable has a value other than its initial one."""
        return any(variable.name in each for each in (self._kept, self._on_disk, self._assigned))

    def _hold(self, variable: Variable, array: Array) -> None:
        self._in_memory[variable.name] = array
        if not variable.frozen:
            self.declare([variable])
            self._kept[variable.name] = array

    def _reader(self, variable: Variable, uncached: bool) -> Reader:
        if variable.name in self._on_disk:
            extent = self._space[variable.name]
            return self.remote.reader(extent.file, extent.offset)
        if assigned := self._assigned.get(variable.name):
            return self.remote.initial_value(assigned, uncached, is_model=False)
        return self.remote.initial_value(variable, uncached)

    def _chunks(self, variable: Variable) -> Iterator[Array]:
        if variable.name in self._kept:
            return iter([self._kept[variable.name].reshape(-1)])
        return self.remote.chunks(variable, self._reader(variable, uncached=True))

    def _reserve(self, variables: Sequence[Variable]) -> None:
        new = [variable for variable in variables if variable.name not in self._space]
        self._space |= zip((v.name for v in new), self.remote.reserve(new), strict=True)

    def _take_out(self, names: Sequence[str]) -> None:
        """Drops the named variables from memory, once the mutable ones are saved on disk."""
        unsaved = [self.mutable[n] for n in names if n in self.mutable and n not in self._on_disk]
        self._reserve(unsaved)
        for variable in unsaved:
            is_new = not self._has_value(variable) and variable.name not in self._written
            if not (is_new and starts_as_zeros(variable)):
                self.remote.write(self._space[variable.name], self._chunks(variable))
            self._on_disk.add(variable.name)
            self._written.add(variable.name)
        for name in names:
            self._drop(name)

    def _drop(self, name: str) -> None:
        if self._in_memory.pop(name, None) is not None:
            self.generation += 1
            for arrays in (self._kept, *(each.arrays for each in self._resident_sets)):
                arrays.pop(name, None)


def _suballocate(variables: Sequence[Variable]) -> list[Array]:
    parts = zip(variables, suballocate([variable.nbytes for variable in variables]), strict=True)
    return [part.view(variable.dtype).reshape(variable.shape) for variable, part in parts]
