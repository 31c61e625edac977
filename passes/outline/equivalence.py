"""Which ops may go into a function, and which of them are alike."""

from collections.abc import Hashable

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects import graph, transfers
from ...dialects.graph.placement import PLACEMENT, placement_of
from ..analysis import AliasAnalysis
from ..analysis.matching import structure_of


def only_computes(op: Operation, aliases: AliasAnalysis) -> bool:
    """Whether the op makes tensors from its operands, and touches nothing else."""
    is_work = isinstance(op, graph.TensorOp | graph.FusedOp | func.CallOp)
    return is_work and not any(aliases.own_accesses(op))


def moves_users_row(op: Operation, aliases: AliasAnalysis) -> bool:
    """Whether it is a transfer that the author wrote. The compiler's must stay where they are."""
    if not isinstance(op, transfers.LoadOp | transfers.StoreOp):
        return False
    buffer = aliases.symbols.get(op.symbol)
    return isinstance(buffer, transfers.BufferOp) and transfers.SPILL not in buffer.attributes


def kind_of(op: Operation) -> Hashable:
    """Equal for two ops if one can stand for the other, given the other's operands."""
    placement = placement_of(op)
    structure = structure_of(op, ignoring=[PLACEMENT])
    return structure, op.operand_types, placement.device, placement.tiles
