"""Steps that turn an integer in memory into a size, or compare it with sizes."""

from abc import ABC
from collections.abc import Iterable

from xdsl.dialects.builtin import MemRefType, StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.traits import EffectInstance

from ...support.dims import Size
from ..interfaces import reads
from ..names import to_ir
from ..ranges import RANGE, BindingOp, RangeOp


class RangeStepOp(RangeOp, ABC):
    """A check of an integer in memory, with a label for its error."""

    label = prop_def(StringAttr)
    value = operand_def(MemRefType)

    def __init__(self, label: str, value: SSAValue, subject: str, low: Size, high: Size):
        super().__init__(value, subject, low, high)
        self.label = to_ir(label)

    def effects(self) -> Iterable[EffectInstance]:
        return [reads(self.value), *super().effects()]


@irdl_op_definition
class BindOp(RangeStepOp, BindingOp):
    """`graph.bind`. Only a `tile.output` or a `tile.alloc` may name the symbol before it.

    Example:
        tile.bind "nonzero" %count to "found" in [0, 8] : memref<i64>
    """

    name = "tile.bind"
    assembly_format = f"$label $value `to` {RANGE}"


@irdl_op_definition
class CheckOp(RangeStepOp):
    """`graph.check`.

    Example:
        tile.check "top" %k as "its k" in [0, 8] : memref<i64>
    """

    name = "tile.check"
    assembly_format = f"$label $value `as` {RANGE}"
