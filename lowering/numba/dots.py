"""The table of dot-product instructions, which every kernel on narrow numbers draws from."""

from dataclasses import dataclass, replace

_MODELLED = " modelled"


@dataclass(frozen=True)
class Dot:
    """An instruction that adds to each 32-bit lane the products of the elements in two others.

    Integer sums are exact. The operand type `ui7` is a byte that is known to be at most 128.
    """

    mnemonic: str
    operands: tuple[str, str]
    feature: str
    """The CPU feature that it needs, as LLVM names it."""

    vector_bytes: int
    intrinsic: str
    is_modelled: bool = False
    """Whether plain IR of the same width stands in for it, so that it runs on any CPU."""

    @property
    def name(self) -> str:
        """The literal by which a kernel's source names the instruction to an intrinsic."""
        key = f"{self.mnemonic} {self.vector_bytes} {'x'.join(self.operands)}"
        return key + _MODELLED * self.is_modelled

    @staticmethod
    def named(name: str) -> "Dot":
        dot = next(dot for dot in DOTS if dot.name == name.removesuffix(_MODELLED))
        return replace(dot, is_modelled=name.endswith(_MODELLED))

    def takes(self, first: str, second: str) -> bool:
        """Whether operands of these types fit the instruction's."""
        return self.operands in ((first, second), (first.replace("ui7", "ui8"), second))


PORTABLE = "portable"

DOTS = (
    Dot("vpdpbusd", ("ui8", "i8"), "avx512vnni", 64, "x86.avx512.vpdpbusd.512"),
    Dot("vpdpbusd", ("ui8", "i8"), "avxvnni", 32, "x86.avx512.vpdpbusd.256"),
    Dot("vpmaddubsw", ("ui7", "i8"), "avx2", 32, "x86.avx2.pmadd.ub.sw"),
    Dot("vpmaddwd", ("i16", "i16"), "avx2", 32, "x86.avx2.pmadd.wd"),
    Dot("vdpbf16ps", ("bf16", "bf16"), "avx512bf16", 64, "x86.avx512bf16.dpbf16ps.512"),
    Dot("sdot", ("i8", "i8"), "dotprod", 16, "aarch64.neon.sdot.v4i32.v16i8"),
    *(
        Dot(PORTABLE, operands, "", 16, "")
        for operands in (("ui8", "i8"), ("i8", "i8"), ("i16", "i16"), ("bf16", "bf16"))
    ),
)
"""The instructions, fastest first. A portable one is plain IR, and needs no feature."""
