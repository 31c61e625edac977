"""What lies inside an op of graph IR that has no calls."""

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Block, Operation
from xdsl.utils.hints import isa

from ...dialects import graph, transfers

Writer = graph.AssignOp | graph.AssignPartOp | transfers.StoreOp


def inner_blocks(op: Operation) -> list[Block]:
    """The body of a loop, or the arms of a branch."""
    regions = op.regions if isinstance(op, scf.ForOp | scf.IfOp) else ()
    return [block for region in regions for block in region.blocks]


def written_symbols(op: Operation) -> set[str]:
    """The variables and remote buffers that the op, or any inside it, changes."""
    return {inner.symbol for inner in op.walk() if isinstance(inner, Writer)}


def trip_count(op: Operation) -> int | None:
    """How often the body runs, if the op is a loop with fixed bounds."""
    bounds = [
        owner.value.value.data
        for bound in ((op.lb, op.ub, op.step) if isinstance(op, scf.ForOp) else ())
        if isinstance(owner := bound.owner, arith.ConstantOp) and isa(owner.value, IntegerAttr)
    ]
    return len(range(*bounds)) if len(bounds) == 3 and bounds[2] > 0 else None
