"""Transfers to and from disk. They run on the IO thread, one after another, while steps go on."""

from abc import ABC
from collections.abc import Iterable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import MemRefType, StringAttr, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
)
from xdsl.traits import EffectInstance
from xdsl.utils.hints import isa

from ..exchange.transfers import ROW, RowAccessOp, TableAccessOp
from ..interfaces import reads, writes
from ..names import to_ir
from ..syntax import OPERAND_TYPES, require
from .asynchronous import AsyncStartOp, AsyncWaitOp
from .control import trip_count
from .storage import layout_of


class StartOp(RowAccessOp, AsyncStartOp, ABC):
    """Starts a transfer of row-major memory. The same block must wait for it."""

    label = prop_def(StringAttr)
    memory = operand_def(MemRefType)
    index = opt_operand_def()

    def __init__(self, label: str, memory: SSAValue, access: RowAccessOp, index: SSAValue | None):
        properties = {"label": to_ir(label), **access.properties}
        super().__init__(operands=[memory, index], properties=properties)

    @property
    def memories(self) -> Sequence[SSAValue]:
        return (self.memory,)

    @property
    def filled(self) -> SSAValue | None:
        return self.memory if isinstance(self, StartLoadOp) else None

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
    """Starts to read a row into memory, which nothing may use until it is waited for.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        tile.start_load "fetch" %x from @rows row 2 : memref<4xf32>
        tile.wait %x : memref<4xf32>
    """

    name = "tile.start_load"
    assembly_format = f"$label $memory `from` {ROW} attr-dict `:` custom<Types>(type($memory))"

    def effects(self) -> Iterable[EffectInstance]:
        return [*super().effects(), reads(self.buffer), writes(self.memory)]


@irdl_op_definition
class StartStoreOp(StartOp):
    """Starts to write memory to a row. Nothing may change it until it is waited for.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        tile.start_store "spill" %x to @rows row 2 : memref<4xf32>
        tile.wait %x : memref<4xf32>
    """

    name = "tile.start_store"
    assembly_format = f"$label $memory `to` {ROW} attr-dict `:` custom<Types>(type($memory))"

    def effects(self) -> Iterable[EffectInstance]:
        return [*super().effects(), reads(self.memory), writes(self.buffer)]


@irdl_op_definition
class WaitOp(AsyncWaitOp):
    """Waits for the oldest transfers under way in its block, whose memory it names in order.

    Example:
        exchange.buffer @rows rows 8 : tensor<4xf32>
        tile.start_load "fetch" %x from @rows row 2 : memref<4xf32>
        tile.wait %x : memref<4xf32>
    """

    name = "tile.wait"
    START: ClassVar[type[AsyncStartOp]] = StartOp

    @property
    def count(self) -> int:
        return len(self.memories)

    def verify_(self) -> None:
        require(self.memories, "there must be a transfer to wait for", "none")


@irdl_op_definition
class LookupOp(TableAccessOp):
    """Fills row-major memory with entries of a remote variable, after the transfers under way.

    Example:
        tile.variable remote @table : memref<100x8xf32> = #graph.bound
        tile.lookup "rows" %y from @table[%i] : memref<3x8xf32>, memref<3xi64>
    """

    name = "tile.lookup"
    label = prop_def(StringAttr)
    memory = operand_def(MemRefType)
    assembly_format = f"$label $memory `from` $table `` `[` $indices `]` {OPERAND_TYPES}"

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
