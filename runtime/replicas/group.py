"""The processes that train one model together, as one of them sees them."""

import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

import numpy as np

from ...support.dtypes import FLOAT64, Array
from ...support.errors import InputError
from ...support.replicas import Collective, Peers
from ..cores import usable_cores
from ..process_memory import available_bytes

_Value = TypeVar("_Value")


class HostShare(NamedTuple):
    """One replica's part of its machine."""

    replicas: int
    threads: int
    memory: int | None
    """The bytes that were available when the session began, if the system tells."""


class Replicas(Peers):
    """A replica that is alone. With others, every one must make the same calls in the same order.

    A `purpose` says what the caller is doing, as in "replica 1 is saving a checkpoint".
    """

    rank, count = 0, 1

    @property
    def is_abandoning(self) -> bool:
        """Whether this one has failed, and gave up waiting to tell the others."""
        return False

    def exchange(self, kind: Collective, source: Array, result: Array, purpose: str = "") -> None:
        result[:] = source

    def collect(self, value: _Value, purpose: str) -> list[_Value]:
        """Each replica's small value."""
        return [value]

    def broadcast(self, array: Array, root: int, purpose: str) -> None:
        """Fills everyone's flat array with the root's."""

    def together(self) -> AbstractContextManager[None]:
        """An error in the block is also raised on the others, when they next expect this one."""
        return nullcontext()

    def wait_for_root(self, purpose: str) -> None:
        """Waits until replica 0 has made the same call, for which that one needs no other."""

    def total(self, values: Sequence[float], purpose: str) -> list[float]:
        array = np.array(values, FLOAT64)
        self.exchange(Collective.ALL_REDUCE, array, array, purpose)
        return array.tolist()

    def agree(self, terms: Mapping[str, object], purpose: str) -> None:
        """Refuses to go on unless all replicas have the same terms."""
        first, *others = self.collect(dict(terms), purpose)
        for rank, other in enumerate(others, 1):
            for name, value in first.items():
                if other.get(name) != value:
                    raise InputError(
                        f"the replicas differ in {name}: replica 0 has {value}, and replica {rank} "
                        f"has {other.get(name)}; give all of them the same"
                    )

    def fair_share(self) -> HostShare | None:
        """What each of several replicas may use of their machines. All get the least."""
        if self.count == 1:
            return None
        host, purpose = socket.gethostname(), "dividing its machine"
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        beside = [theirs for other, theirs in self.collect((host, cores), purpose) if other == host]
        threads = usable_cores() // sum(not cores.isdisjoint(theirs) for theirs in beside)
        shares = self.collect((threads, (available_bytes() or 0) // len(beside)), purpose)
        threads, memory = map(min, zip(*shares, strict=True))
        return HostShare(self.count, max(threads, 1), memory or None)


ALONE = Replicas()
