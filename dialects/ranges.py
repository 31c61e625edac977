"""The bases of the ops, at both levels, that read an integer and check its range."""

from abc import ABC
from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import prop_def
from xdsl.traits import EffectInstance, MemoryEffectKind, Resource

from ..support.dims import Size, is_static, symbol
from ..support.dtypes import INT64
from ..support.limits import MAX_ELEMENTS
from .dims import Sizes, sizes, sizes_in
from .interfaces import HasEffects
from .names import from_ir, to_ir
from .syntax import OPERAND_TYPES, require
from .types import dtype_of, shape_of

RANGE = f"$subject `in` custom<SizeProperty>($limits) {OPERAND_TYPES}"


@dataclass(frozen=True)
class _Checks(Resource):
    """The resource that stands for a run's checks."""

    def name(self) -> str:
        return "the checks of a run"


CHECKS = _Checks()
"""The resource that checks write, so that they stay and keep their order."""


class RangeOp(HasEffects, ABC):
    """An op that stops the run unless its operand lies within two limits, both included."""

    subject = prop_def(StringAttr)
    limits = prop_def(Sizes)

    def __init__(self, value: SSAValue, subject: str, low: Size, high: Size):
        properties = {"subject": to_ir(subject), "limits": sizes([low, high])}
        super().__init__(operands=[value], properties=properties)

    @property
    def subject_name(self) -> str:
        return from_ir(self.subject)

    @property
    def ends(self) -> tuple[Size, Size]:
        low, high = sizes_in(self.limits)
        return low, high

    def effects(self) -> Iterable[EffectInstance]:
        yield EffectInstance(MemoryEffectKind.WRITE, None, CHECKS)

    def verify_(self) -> None:
        (value,), limits = self.operands, sizes_in(self.limits)
        is_integer = shape_of(value) == () and dtype_of(value) == INT64
        require(is_integer, "the operand must be an i64 scalar", value.type)
        require(len(limits) == 2, "there must be two limits", limits)


class BindingOp(RangeOp, ABC):
    """A check whose operand is, from here to the end of the block, the value of a symbol."""

    @property
    def size(self) -> Size:
        """The symbol, or the number that it must be if the limits are equal."""
        return symbol(self.subject_name, *map(int, self.ends))

    def verify_(self) -> None:
        super().verify_()
        low, high = self.ends
        is_range = is_static(self.ends) and 0 <= low <= high <= MAX_ELEMENTS
        require(
            is_range, f"the limits must be numbers that rise from 0 to {MAX_ELEMENTS:,}", self.ends
        )
