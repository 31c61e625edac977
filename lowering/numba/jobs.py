"""Kernels that are yet to be compiled, perhaps by another process."""

import gc
import pickle
from importlib import import_module
from typing import NamedTuple

from ...runtime.cache import Cache
from ...support.system.memory import release_memory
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


def run_job(pickled: bytes) -> dict[str, bytes]:
    """The object code of a pickled job, by its symbol."""
    job, cache = pickle.loads(pickled), Cache()
    return {job.symbol: cache.get(job.key) or job.run(cache)}


def import_numba() -> None:
    """Imports what `run_job` needs, and releases the parts of LLVM that only importing pages in."""
    import_module(".intrinsics.compiler", __package__)
    gc.freeze()
    release_memory()
