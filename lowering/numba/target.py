"""The description of a CPU, from which kernels take their vector widths and blocking."""

from dataclasses import dataclass, replace

from ...dialects.graph import PANEL_WIDTH
from ...runtime.native import host_cpu, is_arm
from ...support.dtypes import DType
from .dots import DOTS, Dot

_MOST_ROWS = 6
_MOST_PANELS = 4


@dataclass(frozen=True)
class Target:
    """A CPU and its vector registers. Kernels use generic vectors, so any choice runs correctly.

    Only dot-product instructions need a feature, without which they abort the process.
    """

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    modelled: str | None = None
    """The features of another CPU, whose dot-product instructions plain IR stands in for."""

    @staticmethod
    def of(triple: str, cpu: str, features: str) -> "Target":
        enabled = features.split(",")
        if "+avx512f" in enabled:
            return Target(triple, cpu, features, vector_bytes=64, registers=32)
        if "+avx" in enabled:
            return Target(triple, cpu, features, vector_bytes=32, registers=16)
        registers = 32 if is_arm(triple) else 16
        return Target(triple, cpu, features, vector_bytes=16, registers=registers)

    @staticmethod
    def host() -> "Target":
        return Target.of(*host_cpu())

    @property
    def converts_f16(self) -> bool:
        """Whether the CPU has instructions that convert between f16 and f32."""
        return is_arm(self.triple) or "+f16c" in self.features.split(",")

    @property
    def enabled(self) -> frozenset[str]:
        """The features that choose among dot-product instructions."""
        features = self.features if self.modelled is None else self.modelled
        return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))

    def without(self, *prefixes: str) -> "Target":
        """The CPU less the features whose names start with one of these."""
        listed = self.features.split(",")
        masked = [f"-{name[1:]}" for name in listed if name[1:].startswith(prefixes)]
        # LLVM reads them in order, and a later feature turns on those that it implies.
        kept = [name for name in listed if not name[1:].startswith(prefixes)]
        return Target.of(self.triple, self.cpu, ",".join([*kept, *masked]))

    def modelling(self, other: "Target") -> "Target":
        """This CPU with the blocking of another, and with models of its dot products."""
        widths = {"vector_bytes": other.vector_bytes, "registers": other.registers}
        return replace(self, modelled=other.features, **widths)

    def dot(self, first: str, second: str) -> Dot:
        """The fastest dot product for operands of these types. It may be the portable one."""
        usable = {"", *self.enabled}
        dot = next(dot for dot in DOTS if dot.takes(first, second) and dot.feature in usable)
        return replace(dot, is_modelled=self.modelled is not None and bool(dot.feature))

    @property
    def lanes(self) -> int:
        """The lanes of elementwise work: two registers of f32, which hides some latency."""
        return min(self.vector_bytes // 2, 16)

    def strip_rows(self, accumulator: DType) -> int:
        """The rows of sums that fit the registers, beside a row of the panel and one factor."""
        per_row = self._registers_per_row(accumulator)
        return min(max((self.registers - 1) // per_row - 1, 1), _MOST_ROWS)

    def strip_panels(self, rows: int, accumulator: DType) -> int:
        """The number of panels whose sums fit the registers side by side, with this many rows."""
        # A single row uses each vector of the panel once, so it need not hold them.
        held_rows = rows + 1 if rows > 1 else 1
        fitting = (self.registers - 1) // (held_rows * self._registers_per_row(accumulator))
        return next(count for count in (_MOST_PANELS, 2, 1) if count <= max(fitting, 1))

    def _registers_per_row(self, accumulator: DType) -> int:
        return max(PANEL_WIDTH * accumulator.itemsize // self.vector_bytes, 1)
