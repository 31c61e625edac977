"""What lies inside an op of graph IR that has no calls."""

from xdsl.dialects import scf
from xdsl.ir import Block, Operation

from ...dialects import graph, transfers

Writer = graph.AssignOp | graph.AssignPartOp | transfers.StoreOp


def inner_blocks(op: Operation) -> list[Block]:
    """The body of a loop, or the arms of a branch."""
    regions = op.regions if isinstance(op, scf.ForOp | scf.IfOp) else ()
    return [block for region in regions for block in region.blocks]


def written_symbols(op: Operation) -> set[str]:
    """The variables and remote buffers that the op, or any inside it, changes."""
    return {inner.symbol for inner in op.walk() if isinstance(inner, Writer)}
