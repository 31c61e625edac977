"""The variables of a session, which all its programs share by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from weakref import WeakValueDictionary

from ..support.dtypes import Array
from .disk import Extent
from .executable import Entry, Executable, Remote, Variable
from .first_values import check_type, fill
from .memory import allocate
from .remote import RemoteStorage

_ALIGNMENT = 64

Initialize = Callable[[Entry, Mapping[str, Array], Array], None]
"""Runs an initializer on the variables that it reads, to fill an array."""


class Variables(Mapping[str, Array]):
    """The storage of some variables. One on disk takes memory only while its array is held."""

    def __init__(self, names: Iterable[str], storage_of: Callable[[str], Array | None]):
        self._names, self._storage_of = dict.fromkeys(names), storage_of

    def __getitem__(self, name: str) -> Array:
        if name not in self._names or (array := self._storage_of(name)) is None:
            raise KeyError(name)
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def only(self, names: Iterable[str]) -> "Variables":
        return Variables(names, self._storage_of)


class State:
    """A frozen variable lasts while a program holds it, and any other as long as the state.

    The first program to use a mutable variable settles whether it lies in memory or on disk. One
    that expects it on the other side reaches it there, through a mapping or by copying.
    """

    def __init__(self, bound: Mapping[str, Array], remote: RemoteStorage):
        self._bound, self._remote = bound, remote
        self._shared = WeakValueDictionary[str, Array]()
        self._kept: dict[str, Array] = {}
        self._on_disk: dict[str, Extent] = {}
        self._frozen_on_disk: dict[str, Extent] = {}
        self._mutable: dict[str, Variable] = {}
        self._settled: set[str] = set()

    def get(self, name: str) -> Array | None:
        if (array := self._shared.get(name)) is not None:
            return array
        if name in self._mutable and name not in self._on_disk:
            waiting = [v for n, v in self._mutable.items() if not self._has_storage(n)]
            self._on_disk |= self._remote.spill(waiting)
        extent = self._on_disk.get(name) or self._frozen_on_disk.get(name)
        return extent and extent.mapped()

    @property
    def mutable(self) -> Variables:
        """The storage of every variable that programs may change."""
        return Variables(self._mutable, self.get)

    def declare(self, variables: Iterable[Variable], in_memory: bool = True) -> None:
        """Makes stored, mutable variables known ahead of the programs that use them.

        Unless they go `in_memory` now, they wait for a program, and go to disk if asked for first.
        """
        missing: list[Variable] = []
        for variable in variables:
            known = self._mutable.setdefault(variable.name, variable)
            check_type(variable, known.shape, known.dtype)
            if in_memory and not self._has_storage(variable.name):
                missing.append(variable)
        for variable, array in zip(missing, _carve(missing).values(), strict=True):
            fill(variable, array, self._bound)
            self._shared[variable.name] = self._kept[variable.name] = array

    def provide_remote(self, remote: Remote) -> list[Extent | Array]:
        """Where each member lies. Programs share the variables by name."""
        frozen = [v for v in remote.variables if v.frozen and v.name not in self._frozen_on_disk]
        self._frozen_on_disk |= self._remote.frozen(frozen)
        mutable = [v for v in remote.variables if not v.frozen and v.name not in self._settled]
        moving = [variable for variable in mutable if variable.name not in self._on_disk]
        self._on_disk |= self._remote.spill(moving, self._kept)
        for variable in mutable:
            self._kept.pop(variable.name, None)
            self._shared.pop(variable.name, None)
            self._mutable[variable.name] = variable
            self._settled.add(variable.name)
        homes: list[Extent | Array] = []
        for variable in remote.variables:
            on_disk = self._frozen_on_disk if variable.frozen else self._on_disk
            homes.append(home := on_disk.get(variable.name) or self._kept[variable.name])
            check_type(variable, home.shape, home.dtype)
        return [*homes, *self._remote.buffers(remote.buffers)]

    def provide(self, executable: Executable, initialize: Initialize) -> dict[str, Array]:
        """The variables that a program's runs use.

        One that only initializers read is in memory just from the first of them to the last.
        """
        variables, resident = executable.variables, set(executable.main.variables)
        arrays = {v.name: array for v in variables if (array := self._existing(v)) is not None}
        needed, last_readers = set(resident), dict[str, str]()
        for variable in reversed(variables):
            is_missing = variable.name in needed and variable.name not in arrays
            if is_missing and isinstance(variable.source, Entry):
                for name in variable.source.variables:
                    needed.add(name)
                    last_readers.setdefault(name, variable.name)
        missing = [v for v in variables if v.name in needed and v.name not in arrays]
        kept = _carve([v for v in missing if v.name in resident or not v.frozen])
        for variable in missing:
            array = (
                kept[variable.name] if variable.name in kept else _carve([variable])[variable.name]
            )
            if isinstance(variable.source, Entry):
                initialize(variable.source, arrays, array)
                for name in set(variable.source.variables) - resident:
                    if last_readers[name] == variable.name:
                        del arrays[name]
            elif (extent := self._on_disk.pop(variable.name, None)) is not None:
                check_type(variable, extent.shape, extent.dtype)
                array[...] = extent.mapped()
            else:
                fill(variable, array, self._bound)
            arrays[variable.name] = self._shared[variable.name] = array
            if not variable.frozen:
                self._kept[variable.name] = array
                self._mutable[variable.name] = variable
        self._settled |= {name for name in arrays if name in self._mutable}
        return {name: arrays[name] for name in executable.main.variables}

    def _has_storage(self, name: str) -> bool:
        return name in self._kept or name in self._on_disk

    def _existing(self, variable: Variable) -> Array | None:
        name = variable.name
        array = self.get(name) if name in self._settled else self._shared.get(name)
        if array is not None:
            check_type(variable, array.shape, array.dtype)
        return array


def _carve(variables: list[Variable]) -> dict[str, Array]:
    """Arrays for the variables out of one allocation, so that small ones share large pages."""
    sizes = [-(-variable.nbytes // _ALIGNMENT) * _ALIGNMENT for variable in variables]
    memory, start, arrays = allocate(sum(sizes)), 0, dict[str, Array]()
    for variable, size in zip(variables, sizes, strict=True):
        piece = memory[start : start + variable.nbytes]
        arrays[variable.name] = piece.view(variable.dtype).reshape(variable.shape)
        start += size
    return arrays
