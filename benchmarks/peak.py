"""How many floating-point operations a second this machine can do at best."""

from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np

from abele.lowering.numba.program import native
from abele.lowering.numba.source import KernelWriter
from abele.lowering.numba.target import Target
from abele.runtime import native as loader
from abele.runtime.cache import Cache
from abele.runtime.memory import address_of

_ITERATIONS = 10_000_000
_ROUNDS = 5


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
    (address,) = loader.load([native(k.kernel(), target, Cache())])
    spin, data = loader.as_callable(address, 2), np.zeros((threads, chains * lanes), np.float32)
    seconds: list[float] = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_ROUNDS):
            began = perf_counter()
            list(pool.map(spin, map(address_of, data), [_ITERATIONS] * threads))
            seconds.append(perf_counter() - began)
    return 2 * lanes * chains * _ITERATIONS * threads / min(seconds) / 1e9
