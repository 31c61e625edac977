"""A CPU for each route of the kernels on narrow numbers."""

from abele.lowering.numba import Target

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = "+avx,+avx2,+fma,+f16c"
_AVX512 = "+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni,+avx512bf16"

CPUS = {
    "avx512": Target.of(_X86, "znver5", f"{_AVX2},+avxvnni,{_AVX512}"),
    "avxvnni": Target.of(_X86, "alderlake", f"{_AVX2},+avxvnni"),
    "avx2": Target.of(_X86, "haswell", _AVX2),
    "neon": Target.of(_ARM, "neoverse-n1", "+neon,+dotprod"),
    "portable": Target.of(_X86, "x86-64", "+sse2"),
}


def runnable(cpu):
    """The host with the routes of `cpu`: its own instructions if it has them, and else models."""
    host = Target.host()
    if host.triple.split("-")[0] == cpu.triple.split("-")[0] and cpu.enabled <= host.enabled:
        return Target.of(host.triple, "x86-64" if cpu.triple == _X86 else "generic", cpu.features)
    return host.modelling(cpu)
