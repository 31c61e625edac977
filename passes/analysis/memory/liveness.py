"""Live ranges of storage, as intervals of a function's ops in block order."""

from collections.abc import Mapping

from xdsl.dialects import func
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Block, Operation, SSAValue

from ....dialects import tile
from ....dialects.interfaces import ViewLike
from ..blocks import HasScalarBody, blocks_of
from ..calls import callee_name
from .aliasing import AliasAnalysis


class Liveness:
    """The live ranges of a function.

    It numbers the ops once, as xDSL's order queries scan the block.
    """

    def __init__(
        self,
        function: func.FuncOp,
        aliases: AliasAnalysis,
        callees: Mapping[str, "Liveness"] | None = None,
    ):
        """Analyses a function. A call of one of the `callees` spans as many positions as it has."""
        self._aliases, self._callees = aliases, callees or {}
        self._arguments, self._length = function.args, 0
        self.ops: list[Operation] = []
        """The ops in pre-order, less those of scalar bodies."""

        self._extents: dict[Operation, range] = {}
        self._live_ranges: dict[SSAValue, range] = {}
        self._number(function.body.block)
        for op in self.ops:
            if not isinstance(op, ViewLike):
                for index, operand in enumerate(op.operands):
                    if isinstance(operand.type, ShapedType):
                        self._note_use(op, index, operand)

    def position(self, op: Operation) -> int:
        return self._extents[op].start

    def extent(self, op: Operation) -> range:
        """The positions of the op and of all that it runs."""
        return self._extents[op]

    def live_range(self, value: SSAValue) -> range:
        """The positions from the first to the last use of the value's storage, by any alias.

        A use inside a loop lasts for all of the loop, unless the storage is the loop's own.
        The result of an in-place op starts a live range of its own.
        """
        root = self._aliases.place(value).contents
        return self._live_ranges.get(root, range(0)) if isinstance(root, SSAValue) else range(0)

    def argument_live_range(self, index: int) -> range:
        return self.live_range(self._arguments[index])

    def _number(self, block: Block) -> None:
        for op in block.ops:
            start, callee = self._length, self._callee(op)
            self._length += callee._length if callee else 1
            self.ops.append(op)
            if not isinstance(op, HasScalarBody):
                for inner in blocks_of(op):
                    self._number(inner)
            self._extents[op] = range(start, self._length)

    def _callee(self, op: Operation) -> "Liveness | None":
        return self._callees.get(callee_name(op)) if isinstance(op, tile.CallOp) else None

    def _note_use(self, user: Operation, index: int, operand: SSAValue) -> None:
        root = self._aliases.place(operand).contents
        if not isinstance(root, SSAValue):
            return
        defining_block = root.owner if isinstance(root.owner, Block) else root.owner.parent
        while user.parent is not defining_block and (parent := user.parent_op()) is not None:
            user = parent
        extent = self._extents[user]
        if (callee := self._callee(user)) and (used := callee.argument_live_range(index)):
            extent = extent[used.start : used.stop]
        known = self._live_ranges.get(root, extent)
        self._live_ranges[root] = range(
            min(known.start, extent.start), max(known.stop, extent.stop)
        )


def liveness_through_calls(aliases: AliasAnalysis) -> dict[str, Liveness]:
    """Each function's live ranges. A `tile.call` uses an argument only while its callee does."""
    functions: dict[str, Liveness] = {}
    for function in aliases.functions:
        functions[function.sym_name.data] = Liveness(function, aliases, functions)
    return functions
