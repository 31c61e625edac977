"""The legality of in-place ops: an operand may be overwritten only if no other op can tell."""

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import exchange, graph
from ...dialects.interfaces import overwritten_by
from ...dialects.types import size_of
from ..analysis import AliasAnalysis, Liveness
from ..analysis.memory.places import Root

_PROTECTED = (graph.ConstantOp, graph.ReadOp, exchange.HostLoadOp)
"""The ops whose results lie in memory that outlives the run."""

_PUBLISHING = (exchange.HostStoreOp, graph.AssignOp, graph.AssignPartOp, graph.ConcatOp)
"""The ops whose operands are best computed straight into an output, a variable or a concat."""


class Overwrites:
    """Which operands the ops of one function may overwrite, by liveness and alias analysis.

    Making one allowed op in-place leaves all the other answers true.
    """

    def __init__(self, function: func.FuncOp, aliases: AliasAnalysis):
        self._aliases, self._liveness = aliases, Liveness(function, aliases)
        self._published: set[Root] = {
            aliases.place(operand).contents
            for op in self._liveness.ops
            if isinstance(op, _PUBLISHING)
            for operand in op.operands
        }

    def allows(self, op: Operation, position: int) -> bool:
        """Whether the operand is all of a scratch tensor that nothing needs after this op."""
        if not (isinstance(op, graph.OverwritingOp) and op.can_overwrite(position)):
            return False
        operand = op.operands[position]
        place = self._aliases.place(operand)
        return (
            isinstance(place.root, SSAValue)
            and _is_scratch_of(place.root, op.parent)
            and not place.is_broadcast
            and size_of(operand) == size_of(place.root)
            and place.contents not in self._published
            and self._liveness.live_range(operand).stop == self._liveness.position(op) + 1
            and all(
                (other := self._aliases.place(value)).root is not place.root
                or (other == place and index in op.aliasable_operands)
                for index, value in enumerate(op.operands)
            )
        )

    @property
    def are_all_allowed(self) -> bool:
        """Whether the function means the same if its in-place ops are taken to be pure."""
        return not any(
            isinstance(op, graph.BorrowOp)
            or ((x := overwritten_by(op)) is not None and not self._allows_value(op, x))
            for op in self._liveness.ops
        )

    def _allows_value(self, op: Operation, operand: SSAValue) -> bool:
        return any(x is operand and self.allows(op, n) for n, x in enumerate(op.operands))


def _is_scratch_of(root: SSAValue, block: Block | None) -> bool:
    """Whether the storage is a temporary of this block, or a value that its loop carries.

    A function's arguments belong to its caller, and each iteration needs outer tensors again.
    """
    if isinstance(root.owner, Block):
        return root.owner is block and isinstance(root.owner.parent_op(), scf.ForOp)
    return root.owner.parent is block and not isinstance(root.owner, _PROTECTED)
