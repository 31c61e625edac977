"""Transfers to and from disk. They run on the IO thread, one after another, while steps go on."""

from abc import ABC
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import MemRefType, StringAttr, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import EffectInstance, MemoryEffectKind
from xdsl.utils.hints import isa

from ..interfaces import HasEffects, InstanceEffects, reads, writes
from ..names import to_ir
from ..syntax import require
from ..transfers import ROW, RowAccessOp, TableAccessOp
from .control import trip_count
from .storage import layout_of


class StartOp(RowAccessOp, ABC):
    """Starts a transfer of row-major memory. The same block must wait for it."""

    label = prop_def(StringAttr)
    memory = operand_def(MemRefType)
    index = opt_operand_def()

    def __init__(self, label: str, memory: SSAValue, access: RowAccessOp, index: SSAValue | None):
        properties = {"label": to_ir(label), **access.properties}
        super().__init__(operands=[memory, index], properties=properties)

    def effects(self) -> Iterable[EffectInstance]:
        if self.index is not None and isinstance(self.index.type, MemRefType):
            yield reads(self.index)

    def verify_(self) -> None:
        super().verify_()
        require(layout_of(self.memory).is_row_major, "memory must be row-major", self.memory.type)
        if self.index is not None and not isinstance(self.index.type, MemRefType):
            trip_count(self.index)


@irdl_op_definition
class StartLoadOp(StartOp):
    """Starts to read a row into memory, which nothing may use until it is waited for."""

    name = "tile.start_load"
    assembly_format = f"$label $memory `from` {ROW} attr-dict `:` type($memory)"

    def effects(self) -> Iterable[EffectInstance]:
        return [*super().effects(), reads(self.buffer), writes(self.memory)]


@irdl_op_definition
class StartStoreOp(StartOp):
    """Starts to write memory to a row. Nothing may change it until it is waited for."""

    name = "tile.start_store"
    assembly_format = f"$label $memory `to` {ROW} attr-dict `:` type($memory)"

    def effects(self) -> Iterable[EffectInstance]:
        return [*super().effects(), reads(self.memory), writes(self.buffer)]


@irdl_op_definition
class WaitOp(HasEffects):
    """Waits for the oldest transfers under way in its block, whose memory it names in order."""

    name = "tile.wait"
    memories = var_operand_def(MemRefType)
    traits = traits_def(InstanceEffects())
    assembly_format = "$memories attr-dict `:` type($memories)"

    def __init__(self, memories: Sequence[SSAValue]):
        super().__init__(operands=[memories])

    def verify_(self) -> None:
        require(self.memories, "there must be a transfer to wait for", "none")

    def effects(self) -> Iterable[EffectInstance]:
        # It changes no memory, but it must stay, and stay in its place.
        yield EffectInstance(MemoryEffectKind.FREE)


@irdl_op_definition
class LookupOp(TableAccessOp):
    """Fills row-major memory with entries of a remote variable, after the transfers under way."""

    name = "tile.lookup"
    label = prop_def(StringAttr)
    memory = operand_def(MemRefType)
    assembly_format = (
        "$label $memory `from` $table `` `[` $indices `]` attr-dict "
        "`:` type($memory) `,` type($indices)"
    )

    def __init__(self, label: str, memory: SSAValue, table: SymbolRefAttr, indices: SSAValue):
        properties = {"label": to_ir(label), "table": table}
        super().__init__(operands=[memory, indices], properties=properties)

    def effects(self) -> Iterable[EffectInstance]:
        return [*super().effects(), reads(self.indices), writes(self.memory)]

    def verify_(self) -> None:
        super().verify_()
        for operand in self.operands:
            is_dense = isa(operand.type, MemRefType) and layout_of(operand).is_row_major
            require(is_dense, "memory must be row-major", operand.type)
