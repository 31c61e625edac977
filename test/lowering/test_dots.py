"""Each dot-product instruction compiles for its CPU, and it and its model give exact sums."""

import numpy as np
import pytest
from helpers.targets import CPUS, runnable
from llvmlite.binding import FeatureMap

from abele.lowering.numba import Target
from abele.lowering.numba.dots import DOTS, PORTABLE
from abele.lowering.numba.intrinsics.compiler import assembly
from abele.lowering.numba.program import native
from abele.lowering.numba.source import Kernel
from abele.runtime import native as linker
from abele.runtime.cache import Cache
from abele.runtime.native import as_callable, load
from abele.support.dtypes import DTYPES
from abele.support.system import LIBC

RANGES = {"ui8": (0, 255), "ui7": (0, 128), "i8": (-128, 127), "i16": (-32768, 32767)}


def kernel(dot):
    sums = '"16xf32"' if "bf16" in dot.operands else '"16xi32"'
    body = f"""
        x, y = load("16xi32", a, 4, 16), load("16xi32", b, 4, 16)
        store({sums}, total, 4, 16, dot_product("{dot.name}", load({sums}, total, 4, 16), x, y))
    """
    return Kernel("dot", ("total", "a", "b"), body)


def elements(type, seed):
    """64 bytes of elements. The first lanes hold the extremes."""
    dtype, (low, high) = DTYPES[type.replace("7", "8")], RANGES.get(type, (-99, 99))
    values = np.random.default_rng(seed).integers(low, high + 1, (16, 4 // dtype.itemsize))
    values[:3] = np.array([[high, high, low], [high, low, high]])[seed, :, None]
    return values.astype(dtype)


@pytest.mark.parametrize("dot", DOTS, ids=lambda dot: dot.name)
def test_instruction(dot):
    cpu = next(cpu for cpu in reversed(CPUS.values()) if cpu.dot(*dot.operands) == dot)
    if dot.mnemonic != PORTABLE:
        assert dot.mnemonic in assembly(kernel(dot), cpu)
    a, b = map(elements, dot.operands, (0, 1))
    for target in {runnable(cpu), Target.host().modelling(cpu)}:
        total = np.arange(16).astype("f4" if "bf16" in dot.operands else "i4")
        wanted = total + (a.astype("f8") * b.astype("f8")).sum(1)
        (address,) = load([native(kernel(target.dot(*dot.operands)), target, Cache())])
        as_callable(address, 3)(*(x.ctypes.data for x in (total, a, b)))
        np.testing.assert_array_equal(total, wanted)


def test_a_masked_feature_is_not_used():
    zen5 = CPUS["avx512"]
    routes = [zen5, zen5.without("avx512"), zen5.without("avx512", "avxvnni")]
    chosen = [cpu.dot("ui7", "i8").name for cpu in routes]
    assert chosen == ["vpdpbusd 64 ui8xi8", "vpdpbusd 32 ui8xi8", "vpmaddubsw 32 ui7xi8"]
    assert routes[2].dot("ui8", "i8").mnemonic == PORTABLE
    assert "zmm" not in assembly(kernel(routes[1].dot("ui8", "i8")), routes[1])


@pytest.mark.parametrize(("hardware", "wanted"), [(0x119FFB, "sdot"), (0x8FB, PORTABLE)])
def test_linux_says_whether_an_arm_cpu_has_sdot(monkeypatch, hardware, wanted):
    """The bits are those of a Neoverse N1 and of a Cortex-A53."""
    monkeypatch.setattr(linker.llvm, "get_process_triple", lambda: "aarch64-unknown-linux-gnu")
    monkeypatch.setattr(linker.llvm, "get_host_cpu_features", lambda: FeatureMap(neon=True))
    monkeypatch.setattr(LIBC, "getauxval", lambda _: hardware)
    assert Target.of(*linker.host_cpu.__wrapped__()).dot("i8", "i8").mnemonic == wanted
