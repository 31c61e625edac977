"""How fast this machine can multiply, and read its memory, at best."""

from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np

from abele.lowering.numba.program import native
from abele.lowering.numba.source import KernelWriter
from abele.lowering.numba.target import Target
from abele.runtime import native as loader
from abele.runtime.cache import Cache
from abele.runtime.memory import address_of, allocate

_ITERATIONS = 10_000_000
_ROUNDS = 5
_READ_BYTES = 1 << 30


def _best_seconds(k: KernelWriter, addresses: list[int], count: int) -> float:
    """The least time in which a thread for each address runs the kernel."""
    (address,) = loader.load([native(k.kernel(), Target.host(), Cache())])
    run, seconds = loader.as_callable(address, 2), []
    with ThreadPoolExecutor(len(addresses)) as pool:
        for _ in range(_ROUNDS):
            began = perf_counter()
            list(pool.map(run, addresses, [count] * len(addresses)))
            seconds.append(perf_counter() - began)
    return min(seconds)


def fma_peak(threads: int) -> float:
    """GFLOP/s of independent f32 multiply-adds on registers, best of a few rounds."""
    target = Target.host()
    lanes, chains = target.vector_bytes // 4, target.registers - 4
    vector, k = f'"{lanes}xf32"', KernelWriter("peak", ("data", "iterations"))
    k.write(f"factor = load({vector}, data, 4, {lanes})")
    for n in range(chains):
        k.write(f"sum{n} = load({vector}, data + {n * target.vector_bytes}, 4, {lanes})")
    with k.block("for _ in range(iterations)"):
        for n in range(chains):
            k.write(f"sum{n} = multiply_add(factor, factor, sum{n})")
    for n in range(chains):
        k.write(f"store({vector}, data + {n * target.vector_bytes}, 4, {lanes}, sum{n})")
    data = np.zeros((threads, chains * lanes), np.float32)
    seconds = _best_seconds(k, [address_of(row) for row in data], _ITERATIONS)
    return 2 * lanes * chains * _ITERATIONS * threads / seconds / 1e9


def read_peak(threads: int) -> float:
    """GB/s of summing an array that no cache holds, best of a few rounds."""
    k = KernelWriter("read", ("data", "size"))
    k.write("""
        total = load("64xf32", data, 4, 64)
        for offset in range(0, size, 256):
            total = addf(total, load("64xf32", data + offset, 4, 64))
        store("64xf32", data, 4, 64, total)
    """)
    share = _READ_BYTES // threads // 256 * 256
    data = allocate(share * threads).reshape(threads, share)
    data.fill(0)
    return data.nbytes / _best_seconds(k, [address_of(row) for row in data], share) / 1e9
