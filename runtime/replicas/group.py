"""The processes that train one model together, as one of them sees them."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeVar

import numpy as np

from ...support.conventions.replicas import Collective, Peers
from ...support.dtypes import FLOAT64, Array
from ...support.errors import InputError
from ...support.system.cpu import allowed_cores, usable_cores
from ...support.system.memory import available_bytes

_Value = TypeVar("_Value")


class HostShare(NamedTuple):
    """One replica's share of its machine's cores and memory."""

    replicas: int
    threads: int
    memory: int | None
    """The bytes that were available when the session began, if the system tells."""


class Replicas(Peers):
    """The group of replicas that a process belongs to. This base class is a group of one.

    In a larger group, every replica must make the same calls in the same order. A `purpose` says
    what the caller is doing, as in "replica 1 is saving a checkpoint".
    """

    rank, count = 0, 1

    @property
    def is_abandoning(self) -> bool:
        """Whether this replica has failed, and timed out waiting to tell the others."""
        return False

    def exchange(self, kind: Collective, source: Array, result: Array, purpose: str = "") -> None:
        result[:] = source

    def collect(self, value: _Value, purpose: str) -> list[_Value]:
        """All-gathers a small Python value, in the order of the ranks."""
        return [value]

    def broadcast(self, array: Array, root: int, purpose: str) -> None:
        """Fills every replica's flat array with that of the replica `root`."""

    def together(self) -> AbstractContextManager[None]:
        """A block whose error is also raised on the other replicas, at their next rendezvous."""
        return nullcontext()

    def wait_for_root(self, purpose: str) -> None:
        """Waits until replica 0 has made the same call. Replica 0 itself needs no other replica."""

    def total(self, values: Sequence[float], purpose: str) -> list[float]:
        """The sum of each value over all replicas."""
        array = np.array(values, FLOAT64)
        self.exchange(Collective.ALL_REDUCE, array, array, purpose)
        return array.tolist()

    def agree(self, terms: Mapping[str, object], purpose: str) -> None:
        """Raises `InputError` on all replicas unless they all give the same named values."""
        first, *others = self.collect(dict(terms), purpose)
        for rank, other in enumerate(others, 1):
            for name, value in first.items():
                if other.get(name) != value:
                    raise InputError(
                        f"the replicas differ in {name}: replica 0 has {value}, and replica {rank} "
                        f"has {other.get(name)}; give all of them the same"
                    )

    def fair_share(self) -> HostShare | None:
        """The threads and memory that each replica may use, or None for a lone replica.

        The replicas on a machine divide it evenly, and then all take the smallest share.
        """
        if self.count == 1:
            return None
        host, purpose = socket.gethostname(), "dividing its machine"
        cores = allowed_cores()
        beside = [theirs for other, theirs in self.collect((host, cores), purpose) if other == host]
        threads = usable_cores() // sum(not cores.isdisjoint(theirs) for theirs in beside)
        shares = self.collect((threads, available_bytes() // len(beside)), purpose)
        threads, memory = map(min, zip(*shares, strict=True))
        return HostShare(self.count, max(threads, 1), memory or None)


ALONE = Replicas()
