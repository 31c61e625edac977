"""Kernels that are yet to be compiled, perhaps by another process."""

import pickle
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from ...runtime.cache import Cache
from ...runtime.process_memory import release_memory, resident_bytes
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


def run_jobs(jobs: Sequence[bytes], most_bytes: int | None = None) -> dict[str, bytes]:
    """The object code of pickled jobs, by symbol. It stops early if it holds over `most_bytes`."""
    cache, codes = Cache(), dict[str, bytes]()
    if most_bytes is not None:
        # Importing pages in parts of LLVM that compiling has no use for.
        import_module(".intrinsics.compiler", __package__)
        release_memory()
    for job in map(pickle.loads, jobs):
        codes[job.symbol] = cache.get(job.key) or job.run(cache)
        if most_bytes is not None:
            release_memory()
            if resident_bytes() > most_bytes:
                break
    return codes
