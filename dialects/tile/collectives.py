"""The collectives among replicas. They run in order on a thread of their own, while steps go on."""

from abc import ABC
from collections.abc import Iterable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import MemRefType, StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.traits import EffectInstance

from ...support.conventions.replicas import Collective
from ..exchange.collectives import ReplicatedOp
from ..interfaces import reads, writes
from ..names import to_ir
from ..syntax import OPERAND_TYPES, integer, require
from .asynchronous import AsyncStartOp, AsyncWaitOp
from .storage import layout_of


class StartCollectiveOp(ReplicatedOp, AsyncStartOp, ABC):
    """Starts a collective between row-major memories. The same block must wait for it."""

    KIND: ClassVar[Collective]
    label = prop_def(StringAttr)
    source = operand_def(MemRefType)
    destination = operand_def(MemRefType)
    assembly_format = f"$label $source `into` $destination `over` $replicas {OPERAND_TYPES}"

    def __init__(self, label: str, source: SSAValue, destination: SSAValue, replicas: int):
        properties = {"label": to_ir(label), "replicas": integer(replicas)}
        super().__init__(operands=[source, destination], properties=properties)

    @property
    def memories(self) -> Sequence[SSAValue]:
        return self.source, self.destination

    @property
    def filled(self) -> SSAValue:
        return self.destination

    def effects(self) -> Iterable[EffectInstance]:
        return reads(self.source), writes(self.destination)

    def verify_(self) -> None:
        for memory in self.operands:
            require(layout_of(memory).is_row_major, "memory must be row-major", memory.type)
        self.check_sides(self.KIND, self.source, self.destination)


@irdl_op_definition
class StartAllReduceOp(StartCollectiveOp):
    """Starts an `exchange.all_reduce`, whose destination may be its source.

    Example:
        tile.start_all_reduce "sum" %x into %y over 2 : memref<4xf32>, memref<4xf32>
        tile.join %x, %y : memref<4xf32>, memref<4xf32>
    """

    name = "tile.start_all_reduce"
    KIND: ClassVar[Collective] = Collective.ALL_REDUCE


@irdl_op_definition
class StartReduceScatterOp(StartCollectiveOp):
    """Starts an `exchange.reduce_scatter`.

    Example:
        tile.start_reduce_scatter "sum" %x into %y over 2 : memref<8xf32>, memref<4xf32>
        tile.join %x, %y : memref<8xf32>, memref<4xf32>
    """

    name = "tile.start_reduce_scatter"
    KIND: ClassVar[Collective] = Collective.REDUCE_SCATTER


@irdl_op_definition
class StartAllGatherOp(StartCollectiveOp):
    """Starts an `exchange.all_gather`.

    Example:
        tile.start_all_gather "whole" %x into %y over 2 : memref<4xf32>, memref<8xf32>
        tile.join %x, %y : memref<4xf32>, memref<8xf32>
    """

    name = "tile.start_all_gather"
    KIND: ClassVar[Collective] = Collective.ALL_GATHER


@irdl_op_definition
class JoinOp(AsyncWaitOp):
    """Waits for the oldest collectives under way in its block, and names each one's operands.

    Example:
        tile.start_all_reduce "sum" %x into %y over 2 : memref<4xf32>, memref<4xf32>
        tile.join %x, %y : memref<4xf32>, memref<4xf32>
    """

    name = "tile.join"
    START: ClassVar[type[AsyncStartOp]] = StartCollectiveOp

    @property
    def count(self) -> int:
        return len(self.memories) // 2

    def verify_(self) -> None:
        is_paired = self.memories and len(self.memories) % 2 == 0
        require(is_paired, "there must be a source and a destination for each", len(self.memories))


COLLECTIVE_STARTS: dict[Collective, type[StartCollectiveOp]] = {
    kind.KIND: kind for kind in (StartAllReduceOp, StartReduceScatterOp, StartAllGatherOp)
}
