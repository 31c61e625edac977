"""Shards and the meaning of collectives, on which the compiler and the runtime agree."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import reduce
from math import prod
from threading import Barrier, BrokenBarrierError
from typing import TypeVar

import numpy as np

from ..dtypes import Array, StaticShape
from ..errors import OptionError
from ..sizes import ceil_div

MAX_REPLICAS = 1 << 16

_Result = TypeVar("_Result")


class Collective(StrEnum):
    """The kinds of collective operation. Both reductions are sums."""

    ALL_REDUCE = auto()
    REDUCE_SCATTER = auto()
    ALL_GATHER = auto()


@dataclass(frozen=True)
class Sharding:
    """A tensor's division into equal runs of its row-major elements, the last ones zero-padded."""

    whole: StaticShape
    replicas: int

    @property
    def length(self) -> int:
        """The number of elements in each shard, padding included."""
        return ceil_div(prod(self.whole), self.replicas)

    def elements(self, rank: int) -> range:
        """The positions in the whole tensor that a replica holds."""
        return range(prod(self.whole))[rank * self.length :][: self.length]

    def shard_of(self, array: Array, rank: int) -> Array:
        held, shard = self.elements(rank), np.zeros(self.length, array.dtype)
        shard[: len(held)] = array.flat[held.start : held.stop]
        return shard


def sent_bytes(kind: Collective, whole_bytes: int, replicas: int) -> int:
    """The bytes that each replica sends, and receives, in a bandwidth-optimal collective."""
    rounds = 2 if kind is Collective.ALL_REDUCE else 1
    return rounds * (replicas - 1) * ceil_div(whole_bytes, replicas)


class Peers(ABC):
    """The communicator through which one replica takes part in collectives."""

    rank: int
    count: int

    @abstractmethod
    def exchange(self, kind: Collective, source: Array, result: Array, purpose: str = "") -> None:
        """Takes part in a collective on flat arrays, which are the same array or do not overlap."""

    def check_count(self, replicas: int) -> None:
        """Refuses a program that was compiled for another number of replicas."""
        if replicas != self.count:
            raise OptionError(
                f"the program is one of {replicas} replicas, and the job has {self.count}; "
                "only training starts replicas, from a model or from IR without collectives"
            )


class ThreadPeers(Peers):
    """Replicas as threads of one process. This NumPy code defines the collectives."""

    def __init__(
        self, rank: int = 0, barrier: Barrier | None = None, arrays: list[Array] | None = None
    ):
        self._barrier, self._arrays = barrier or Barrier(1), arrays or [np.empty(0)]
        self.rank, self.count = rank, self._barrier.parties

    def exchange(self, kind: Collective, source: Array, result: Array, purpose: str = "") -> None:
        self._arrays[self.rank] = source.copy()
        self._barrier.wait()
        if kind is Collective.ALL_GATHER:
            result[:] = np.concatenate(self._arrays)[: result.size]
        elif kind is Collective.ALL_REDUCE:
            result[:] = reduce(np.add, self._arrays)
        else:
            sharding = Sharding(source.shape, self.count)
            result[:] = sharding.shard_of(reduce(np.add, self._arrays), self.rank)
        self._barrier.wait()


def in_lockstep(count: int, replica: Callable[[Peers], _Result]) -> list[_Result]:
    """Runs a function as each of `count` replicas, on threads, to check a program without MPI."""
    if count == 1:
        return [replica(ThreadPeers())]
    barrier, arrays = Barrier(count), [np.empty(0)] * count

    def run(rank: int) -> _Result:
        try:
            return replica(ThreadPeers(rank, barrier, arrays))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        futures = [pool.submit(run, rank) for rank in range(count)]
    for future in futures:
        if (error := future.exception()) and not isinstance(error, BrokenBarrierError):
            raise error
    return [future.result() for future in futures]
