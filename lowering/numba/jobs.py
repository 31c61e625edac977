"""Kernels that are yet to be compiled, perhaps by another process."""

import pickle
from collections.abc import Sequence
from typing import NamedTuple

from ...runtime.cache import Cache
from ...runtime.process_memory import resident_bytes, shed
from .source import Kernel
from .target import Target


class Order(NamedTuple):
    key: str
    symbol: str
    kernel: Kernel
    target: Target

    def fill(self, cache: Cache) -> bytes:
        # Importing Numba takes a second, and memory that is never given back.
        from .intrinsics.compiler import compile_kernel

        cache.put(self.key, object_code := compile_kernel(self.kernel, self.symbol, self.target))
        return object_code


def fill_orders(orders: Sequence[bytes], most_bytes: int | None = None) -> dict[str, bytes]:
    """The object code of pickled orders, by symbol. It stops once it keeps `most_bytes`."""
    cache, codes = Cache(), dict[str, bytes]()
    for order in map(pickle.loads, orders):
        codes[order.symbol] = cache.get(order.key) or order.fill(cache)
        if most_bytes is not None:
            shed()
            if resident_bytes() > most_bytes:
                break
    return codes
