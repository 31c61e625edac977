"""Kernels that are yet to be compiled, perhaps by another process."""

import gc
import pickle
import sys
from importlib import import_module
from typing import NamedTuple

from ...runtime.cache import Cache
from ...runtime.process_memory import release_memory, resident_bytes
from ...support.sizes import MIB
from .source import Kernel
from .target import Target


class KernelJob(NamedTuple):
    """A kernel to compile for a target, with the cache key and the symbol of its object code."""

    key: str
    symbol: str
    kernel: Kernel
    target: Target

    def run(self, cache: Cache) -> bytes:
        # Importing Numba takes a second, and memory that is never given back.
        from .intrinsics.compiler import compile_kernel

        cache.put(self.key, object_code := compile_kernel(self.kernel, self.symbol, self.target))
        return object_code


def run_job(pickled: bytes, most_bytes: int | None = None) -> dict[str, bytes]:
    """The object code of a pickled job, by its symbol.

    A process that comes to `most_bytes` releases what it can.
    """
    job, cache = pickle.loads(pickled), Cache()
    if most_bytes is not None and "numba" not in sys.modules:
        # Importing pages in parts of LLVM that compiling has no use for.
        import_module(".intrinsics.compiler", __package__)
        gc.freeze()
        release_memory()
    code = cache.get(job.key) or job.run(cache)
    if most_bytes is not None and resident_bytes() + MIB > most_bytes:
        gc.collect()
        release_memory()
    return {job.symbol: code}
