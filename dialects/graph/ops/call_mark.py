"""The op that remembers an inlined call while a module is being lowered."""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def

from ...syntax import require


@irdl_op_definition
class CallMarkOp(IRDLOperation):
    """The `begin` or the `end` of the ops that stem from one inlined call. It computes nothing.

    Marks nest like brackets, within one block. `graph-legalize` makes them, `graph-bufferize` keeps
    them, and `tile-outline-calls` turns the steps between a pair into a call again.

    Example:
        graph.call_mark begin "layer"
        %y = graph.relu %x : tensor<4xf32>
        graph.call_mark end
    """

    name = "graph.call_mark"
    callee = opt_prop_def(StringAttr)
    assembly_format = "(`begin` $callee^) : (`end`)? attr-dict"

    def __init__(self, callee: StringAttr | None = None):
        super().__init__(properties={"callee": callee})

    @property
    def depth_change(self) -> int:
        return -1 if self.callee is None else 1

    def verify_(self) -> None:
        op: Operation | None = self
        depth = self.depth_change
        while depth and op is not None:
            op = op.prev_op if self.callee is None else op.next_op
            depth += op.depth_change if isinstance(op, CallMarkOp) else 0
        unpaired = "no begin" if self.callee is None else "no end"
        require(depth == 0, "call marks come in pairs within a block", unpaired)
