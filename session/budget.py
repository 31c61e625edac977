"""One session's budget: the one that was given or, if the model needs one, what is available."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from ..protocol.options import Options, budget_of
from ..protocol.reserves import (
    COMPILER,
    IO_BUFFERS,
    REPLICA,
    baseline,
    region_bytes,
    workspace_bytes,
)
from ..runtime.cache import spill_folder
from ..runtime.machine import Machine
from ..runtime.process_memory import available_bytes
from ..runtime.replicas import HostShare
from ..runtime.requirements import MemoryRequirements
from ..support.errors import BudgetError
from ..support.files.space import is_in_memory
from ..support.sizes import MIB, as_budget, byte_size, round_up

_TIGHT = 1024 * MIB
"""With less available, a compiler's memory is worth getting back even without a budget."""

_SHARE = 0.9
"""Of the available memory, so much is planned for."""

_SIGNIFICANT_BITS = 4
"""A budget that is found is rounded down, so that the next process finds its plan in the cache."""

_ROOM_FOR_AN_ELEMENT = 32
_ROOMY = 8
"""With so many times the weights' bytes, the optimizer's state is no burden."""


class Need(NamedTuple):
    """The least room for a program's tensors, and the one that has the largest part in it."""

    size: int
    tensor: str


def largest_sharded(room: int) -> int:
    """In elements. A sharded update needs all of a weight and its gradient, and cannot be split."""
    return max(room // _ROOM_FOR_AN_ELEMENT, 1)


def _warn_caller(message: str) -> None:
    warnings.warn(message, stacklevel=2)


class Budget:
    def __init__(
        self,
        options: Options,
        tell: Callable[[str], None] = _warn_caller,
        share: HostShare | None = None,
    ):
        """A `share` makes it the budget of one of several replicas."""
        self.options, self._tell, self._share = options, tell, share
        self.overhead = REPLICA if share else 0
        """What being one of several replicas takes."""
        self.memory = budget_of(options)
        self.is_found = False
        """Whether `memory` stands for what was available."""
        self._machine: Machine | None = None
        self._has_warned = False
        self.compiler = COMPILER
        """The room that compiling has taken at most."""
        self._is_tight = self.memory is None and (self._available() or _TIGHT) < _TIGHT

    @property
    def isolates(self) -> bool:
        """Whether compiling belongs in child processes."""
        return self.memory is not None or self._is_tight

    def applied(self, options: Options) -> Options:
        return options if self.memory is None else replace(options, memory=self.net)

    @property
    def net(self) -> int | None:
        """The budget as programs are planned for it."""
        return self.memory and max(self.memory - self.overhead, 1)

    @property
    def regions(self) -> int | None:
        return region_bytes(self.applied(self.options))

    def govern(self, machine: Machine) -> Machine:
        self._machine = machine
        self._restrict()
        return machine

    def room(self, size: int | None = None) -> AbstractContextManager[None]:
        """Keeps so many bytes free of tensors, or enough to compile. No program runs meanwhile."""
        size = self.compiler if size is None else size
        is_limited = self._machine is not None and self.memory is not None
        return self._machine.reserving(size) if self._machine and is_limited else nullcontext()

    def spare_bytes(self) -> int:
        """What variables may take while no program is there to say which of them it needs."""
        if self._machine is not None and (regions := self.regions) is not None:
            self._machine.drop_scratch()
            return regions
        return (self._available() or _TIGHT) // 2

    def shard_limit(self, weight_bytes: int) -> int:
        """The elements of the largest weight whose state replicas should shard, or 0 for none.

        That saves memory and adds no traffic. It must not depend on a program's shapes.
        """
        room = self._available() if self.regions is None else self.regions
        return 0 if room is None or room >= _ROOMY * weight_bytes else largest_sharded(room)

    def adopt(self, demand: MemoryRequirements) -> bool:
        """Takes what is available for the budget, if there is none and `demand` exceeds it."""
        if self.memory is not None or (free := self._available()) is None:
            return False
        free += self._machine.resident_bytes if self._machine and not self._share else 0
        free -= IO_BUFFERS + workspace_bytes(self.options)
        # Numba has yet to run, and without a budget its memory stays taken.
        if demand.peak + (0 if self.isolates else COMPILER) <= free:
            return False
        fixed = baseline(self.options) + self.overhead
        memory = fixed + max(int(free * _SHARE), 0)
        coarse = memory.bit_length() - _SIGNIFICANT_BITS
        # The margin gives way before the smallest budget does.
        memory = max(memory >> coarse << coarse, fixed + min(free, COMPILER))
        self.memory, self.is_found = memory, True
        self._restrict()
        self._tell(
            f"with {byte_size(demand.peak)} of tensors the model needs more memory than is "
            f"available, so it is planned for a budget of {byte_size(memory)}"
        )
        return True

    def check_spill_folder(self, spilled: int) -> None:
        folder = spill_folder(self.options.spill_dir)
        if spilled and self.memory is not None and not self._has_warned and is_in_memory(folder):
            self._has_warned = True
            self._tell(
                f"files in {folder} lie in memory, so the {byte_size(spilled)} that spill there "
                "are not covered by the budget; name a spill folder on a disk"
            )

    @property
    def floor(self) -> int:
        """The least that any model needs."""
        return baseline(self.options) + COMPILER

    def minimum(self, need: Need) -> int:
        return round_up(max(baseline(self.options) + need.size, self.floor) + self.overhead, MIB)

    def cause(self, need: Need) -> str:
        """What sets the minimum."""
        if not need.tensor:
            return "compiling"
        if need.size > COMPILER:
            return f"the tensor {need.tensor!r}"
        return f"compiling, which takes more than the tensor {need.tensor!r}"

    def refusal(self, need: Need) -> BudgetError:
        subject = "too little memory is available" if self.is_found else "the budget is too small"
        return BudgetError(
            f"{subject}: the smallest budget that works is {as_budget(self.minimum(need))}, set by "
            f"{self.cause(need)}"
        )

    def _available(self) -> int | None:
        """Replicas must all come to the same budget, so theirs does not follow the live figure."""
        return self._share.memory if self._share else available_bytes()

    def _restrict(self) -> None:
        if self._machine is not None and (regions := self.regions) is not None:
            self._machine.restrict(regions)


def with_threads(share: HostShare | None, options: Options) -> Options:
    """By default, replicas divide the cores."""
    return replace(options, threads=options.threads or share.threads) if share else options
