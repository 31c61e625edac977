"""Variables of which each replica holds a shard, seen as the whole tensors that users know."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ...runtime.executable import Variable
from ...runtime.replicas import Replicas
from ...runtime.storage.state import ChunkedValue
from ...support.conventions.location import Locations
from ...support.conventions.replicas import Sharding
from ...support.dtypes import Array
from ...support.sizes import MIB

_CHUNK_BYTES = MIB
"""The size of a broadcast. It divides that of the chunks in which a variable is read from disk."""


def as_held(variable: Variable, rules: Locations, replicas: int) -> Variable:
    """A whole variable, as `graph-shard` leaves it."""
    is_wanted = replicas > 1 and rules.of_variable(variable.name, variable.shape).sharded
    if variable.sharding or not is_wanted:
        return variable
    sharding = Sharding(variable.shape, replicas)
    return replace(variable, shape=(sharding.length,), sharding=sharding)


def whole_value(variable: Variable, held: ChunkedValue, replicas: Replicas) -> ChunkedValue:
    """A variable's whole value. If it is sharded, all replicas must read its chunks together."""
    if (sharding := variable.sharding) is None:
        return held
    return ChunkedValue(
        sharding.whole, held.dtype, partial(_chunks, variable.name, sharding, held, replicas)
    )


def _chunks(
    name: str, sharding: Sharding, held: ChunkedValue, replicas: Replicas
) -> Iterator[Array]:
    buffer = np.empty(min(_CHUNK_BYTES // held.dtype.itemsize, sharding.length), held.dtype)
    own = (x[n : n + buffer.size] for x in held.chunks() for n in range(0, x.size, buffer.size))
    for rank in range(replicas.count):
        for left in range(len(sharding.elements(rank)), 0, -buffer.size):
            chunk = buffer[:left]
            if rank == replicas.rank:
                chunk[:] = next(own)[:left]
            replicas.broadcast(chunk, rank, f"gathering {name!r}")
            yield chunk


def write_on_first(
    write: Callable[[Mapping[str, ChunkedValue]], None],
    values: Mapping[str, ChunkedValue],
    sharded: Collection[str],
    replicas: Replicas,
    purpose: str,
) -> None:
    """Replica 0 writes the values. The others serve its reads of shards, and wait for the end."""

    def asking(name: str) -> Iterator[Array]:
        replicas.collect(name, purpose)
        return values[name].chunks()

    if replicas.rank == 0:
        write({**values, **{n: replace(values[n], chunks=partial(asking, n)) for n in sharded}})
    if not sharded:
        replicas.wait_for_root(purpose)
        return
    while (name := replicas.collect(None, purpose)[0]) is not None:
        for _ in values[name].chunks():
            pass
