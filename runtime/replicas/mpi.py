"""Replicas as the ranks of an MPI job."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
from mpi4py import MPI

from ...support.conventions.replicas import Collective, Sharding
from ...support.dtypes import Array
from ...support.system.memory import mapped_files
from ..memory import allocate
from .group import Replicas
from .rendezvous import Rendezvous, wait

_Value = TypeVar("_Value")

_CHUNK_BYTES = 1 << 20
"""The most bytes in one message. A chunk stays in the cache, and bounds the staging memory."""

_SMALL_BYTES = 16 << 10
"""The bytes per replica up to which an all-reduce is bound by latency, and best left to MPI."""


def world_size() -> int | None:
    """The number of ranks, or None while MPI is not running, when asking would end the process."""
    return MPI.COMM_WORLD.size if MPI.Is_initialized() and not MPI.Is_finalized() else None


class MpiReplicas(Replicas):
    """A group of MPI ranks, each of whose calls starts with a rendezvous.

    A large all-reduce is a reduce-scatter and an all-gather, chunk by chunk, by pairwise exchange.
    """

    def __init__(self) -> None:
        self._world, request = MPI.COMM_WORLD.Idup()
        wait(request)
        self.rank, self.count = self._world.rank, self._world.size
        self._rendezvous = Rendezvous(self._world)
        self._staging = allocate(_CHUNK_BYTES)
        self._rendezvous.synchronize("starting")
        _unlink_shared_memory()

    def exchange(self, kind: Collective, source: Array, result: Array, purpose: str = "") -> None:
        with self._rendezvous.lock:
            if kind is Collective.ALL_REDUCE:
                # Replicas with different plans may each have split the same tensor differently.
                done = 0
                while done < source.size:
                    end = done + self._rendezvous.synchronize(purpose, source.size - done)
                    self._all_reduce(source[done:end], result[done:end])
                    done = end
                return
            self._rendezvous.synchronize(purpose)
            if kind is Collective.REDUCE_SCATTER:
                self._reduce_scatter(source, result)
            else:
                self._all_gather(source, result)

    def collect(self, value: _Value, purpose: str) -> list[_Value]:
        with self._rendezvous.lock:
            self._rendezvous.synchronize(purpose)
            return self._world.allgather(value)

    def broadcast(self, array: Array, root: int, purpose: str) -> None:
        with self._rendezvous.lock:
            self._rendezvous.synchronize(purpose)
            wait(self._world.Ibcast(array.view(np.uint8), root))

    @property
    def is_abandoning(self) -> bool:
        return self._rendezvous.is_abandoning

    def together(self) -> AbstractContextManager[None]:
        return self._rendezvous.together()

    def wait_for_root(self, purpose: str) -> None:
        self._rendezvous.wait_for_root(purpose)

    def _all_reduce(self, source: Array, result: Array) -> None:
        if source.nbytes <= _SMALL_BYTES * self.count:
            result[:] = source
            wait(self._world.Iallreduce(MPI.IN_PLACE, result))
            return
        for terms, sums in zip(self._chunks(source), self._chunks(result), strict=True):
            self._reduce_parts(terms, sums[self.rank])
            self._gather_parts(sums)

    def _reduce_scatter(self, whole: Array, shard: Array) -> None:
        done = 0
        for parts in self._chunks(whole):
            self._reduce_parts(parts, shard[done : (done := done + parts[self.rank].size)])
        shard[done:] = 0

    def _all_gather(self, shard: Array, whole: Array) -> None:
        done = 0
        for parts in self._chunks(whole):
            parts[self.rank][:] = shard[done : (done := done + parts[self.rank].size)]
            self._gather_parts(parts)

    def _chunks(self, whole: Array) -> Iterator[list[Array]]:
        """Lists of views of `whole`, each with the next chunk of every shard, less the padding."""
        sharding, step = Sharding(whole.shape, self.count), _CHUNK_BYTES // whole.itemsize
        shards = [whole[x.start : x.stop] for x in map(sharding.elements, range(self.count))]
        for start in range(0, sharding.length, step):
            yield [shard[start : start + step] for shard in shards]

    def _reduce_parts(self, parts: Sequence[Array], total: Array) -> None:
        """Sends part `r` to replica `r`, and sums this replica's parts in a fixed order."""
        so_far, term = parts[self.rank], self._staging[: total.nbytes].view(total.dtype)
        for distance in range(1, self.count):
            self._shift(parts[(self.rank + distance) % self.count], term, distance)
            # A step that overflows is for its loss to report.
            with np.errstate(all="ignore"):
                so_far = np.add(so_far, term, total)

    def _gather_parts(self, parts: Sequence[Array]) -> None:
        """Fills part `r` from replica `r`."""
        for distance in range(1, self.count):
            self._shift(parts[self.rank], parts[self.rank - distance], distance)

    def _shift(self, sent: Array, received: Array, distance: int) -> None:
        """Sends to the replica `distance` ahead, and receives from the one as far behind.

        Beside busy cores, such messages take half the CPU time of MPI's own collectives.
        """
        arrival = self._world.Irecv(received.view(np.uint8), (self.rank - distance) % self.count)
        departure = self._world.Isend(sent.view(np.uint8), (self.rank + distance) % self.count)
        wait(arrival)
        wait(departure)


def _unlink_shared_memory() -> None:
    """Unlinks MPICH's shared-memory files, so that they cannot outlive the job.

    MPICH removes them only at a clean end, and they would hold memory after any other.
    """
    with suppress(OSError):
        for path in mapped_files():
            if re.fullmatch(r"/dev/shm/mpich_\w+", path):
                Path(path).unlink(missing_ok=True)
