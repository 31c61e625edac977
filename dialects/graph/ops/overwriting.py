"""The property that makes an op work in place, and the effects that follow from it."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import opt_prop_def
from xdsl.traits import EffectInstance, MemoryEffectKind

from ...interfaces import Modifier, ViewLike, overwritten_by, reads, writes
from ...syntax import SIGNATURE, Integer, require

IN_PLACE = "(`inplace` $inplace^)?"
IN_PLACE_SIGNATURE = f"{IN_PLACE} {SIGNATURE}"


class OverwritingOp(Modifier, ABC):
    """An op that can work in place: with `inplace n`, it writes its result over operand `n`."""

    inplace = opt_prop_def(Integer)

    @property
    @abstractmethod
    def aliasable_operands(self) -> Container[int]:
        """The positions of the operands that can share storage with the result.

        The op reads no element of such an operand after it has written the result there.
        """

    @property
    def overwritten(self) -> int | None:
        return None if self.inplace is None else self.inplace.value.data

    def can_overwrite(self, position: int) -> bool:
        return position in self.aliasable_operands and self.result_types == (
            self.operands[position].type,
        )

    def effects(self) -> Iterable[EffectInstance]:
        if (operand := overwritten_by(self)) is None:
            return allocations(self)
        return reads(operand), writes(operand)

    def verify_(self) -> None:
        super().verify_()
        if (position := self.overwritten) is not None:
            require(
                position in self.aliasable_operands,
                f"{self.name} cannot overwrite an operand",
                position,
            )
            rule = "to work in place there must be one result, of the operand's type"
            require(self.can_overwrite(position), rule, self.result_types)


def allocations(op: Operation) -> list[EffectInstance]:
    """An `ALLOC` effect for each result of the op that an in-place op overwrites.

    Such a result has an identity, so CSE must not merge it with an equal one.
    """
    owned = () if isinstance(op, ViewLike) else op.results
    return [EffectInstance(MemoryEffectKind.ALLOC, x) for x in owned if _is_overwritten(x)]


def _is_overwritten(value: SSAValue) -> bool:
    """Whether an in-place op writes the value, directly or through views."""
    aliases = [value]
    for alias in aliases:
        for use in alias.uses:
            if overwritten_by(use.operation) is alias:
                return True
            if isinstance(use.operation, ViewLike):
                aliases += use.operation.results
    return False
