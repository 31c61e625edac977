"""The table of the micro-kernel's inner steps, by operand types and CPU."""

from dataclasses import dataclass

from ...support.dtypes import BFLOAT16, DTYPE_NAMES, DTYPES, DType, accumulator
from .dots import PORTABLE, Dot
from .target import Target


@dataclass(frozen=True)
class InnerStep:
    """The product of one row of a panel by an element, or a lane's worth, of each row of a strip.

    With a `dot` both operands stay narrow. Without, they are widened in registers.
    """

    lhs: DType
    rhs: DType
    interleave: int = 1
    """The consecutive terms of a sum that a panel holds side by side, in one 32-bit lane."""

    dot: Dot | None = None

    @staticmethod
    def plain(stored: DType) -> "InnerStep":
        """The step for rows of the accumulator's type, and panels that are not interleaved."""
        return InnerStep(accumulator(stored), stored)

    @staticmethod
    def interleaved(lhs: DType, rhs: DType, target: Target) -> "InnerStep":
        """The fastest step for two bf16 operands, or for two of bytes."""
        if rhs == BFLOAT16:
            dot = target.dot("bf16", "bf16")
            return InnerStep(lhs, rhs, 2, None if dot.mnemonic == PORTABLE else dot)
        if rhs.kind == "u":
            return InnerStep(lhs, rhs, 4, target.dot("ui8", "i8"))
        dots = [target.dot(first, "i8") for first in (DTYPE_NAMES[lhs], "ui8", "i8", "ui7")]
        return InnerStep(lhs, rhs, 4, next((d for d in dots if d.mnemonic != PORTABLE), dots[0]))

    @property
    def name(self) -> str:
        """The literal by which a kernel's source names the step to the micro-kernel."""
        types = f"{DTYPE_NAMES[self.lhs]} {DTYPE_NAMES[self.rhs]} {self.interleave}"
        return f"{types} {self.dot.name}" if self.dot else types

    @staticmethod
    def named(name: str) -> "InnerStep":
        lhs, rhs, interleave, *dot = name.split(" ", 3)
        return InnerStep(DTYPES[lhs], DTYPES[rhs], int(interleave), *map(Dot.named, dot))

    @property
    def row_elements(self) -> int:
        """The elements of a first factor's row that one load takes."""
        return 4 // self.lhs.itemsize if self.interleave > 1 else 1

    @property
    def converts(self) -> bool:
        """Whether the panel holds integers, which become floats in registers."""
        return accumulator(self.lhs) != accumulator(self.rhs)

    @property
    def swaps(self) -> bool:
        """Whether the panel is the instruction's first operand, which is the unsigned one."""
        return self.dot is not None and self.rhs.kind == "u"

    @property
    def flips(self) -> bool:
        """Whether the rows' top bits are inverted, since the instruction wants the other sign.

        That shifts each element by 128, so the sums of a row of zeros must be subtracted.
        """
        if self.dot is None or self.interleave != 4:
            return False
        return self.dot.operands[self.swaps].startswith("u") != (self.lhs.kind == "u")

    @property
    def is_guarded(self) -> bool:
        """Whether it sums in i16, and so needs flags for the weights that may overflow it."""
        return self.dot is not None and self.dot.operands[0] == "ui7"
