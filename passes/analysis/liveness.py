"""When, in a function's block order, each piece of storage is in use."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph, tile
from ...dialects.interfaces import ViewLike
from .aliasing import AliasAnalysis


class Liveness:
    """Numbers a function's ops once, since xDSL's own order queries scan the block."""

    def __init__(self, function: func.FuncOp, aliases: AliasAnalysis):
        self._aliases = aliases
        self.ops: list[Operation] = []
        """Each op before those in its regions, less the scalar bodies."""

        self._extents: dict[Operation, range] = {}
        self._lives: dict[SSAValue, range] = {}
        self._number(function.body.block)
        for op in self.ops:
            if not isinstance(op, ViewLike):
                for operand in op.operands:
                    if isinstance(operand.type, ShapedType):
                        self._note_use(operand, op)

    def position(self, op: Operation) -> int:
        return self._extents[op].start

    def life(self, value: SSAValue) -> range:
        """The positions from the first to the last use of the value's storage, by any alias.

        A use inside a loop lasts for all of the loop, unless the storage is the loop's own.
        The result of an in-place op starts a life of its own.
        """
        root = self._aliases.place(value).contents
        return self._lives.get(root, range(0)) if isinstance(root, SSAValue) else range(0)

    def _number(self, block: Block) -> None:
        for op in block.ops:
            start = len(self.ops)
            self.ops.append(op)
            if not isinstance(op, graph.TensorOp | graph.FusedOp | tile.CodeletOp):
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self._number(inner)
            self._extents[op] = range(start, len(self.ops))

    def _note_use(self, operand: SSAValue, user: Operation) -> None:
        root = self._aliases.place(operand).contents
        if not isinstance(root, SSAValue):
            return
        home = root.owner if isinstance(root.owner, Block) else root.owner.parent
        while user.parent is not home and (parent := user.parent_op()) is not None:
            user = parent
        extent = self._extents[user]
        life = self._lives.get(root, extent)
        self._lives[root] = range(min(life.start, extent.start), max(life.stop, extent.stop))
