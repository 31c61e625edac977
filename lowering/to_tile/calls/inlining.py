"""Replacing each call with its function's body, between two marks."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph
from ....dialects.graph.marks import DEFERRED
from ....dialects.module import entry_of, functions_of, symbols_of
from ....dialects.names import LABELS, node_location, to_labels
from ....passes.analysis import CallExpansion, initializers_of
from ..function import FunctionLowering, lowers


@irdl_op_definition
class CallMarkOp(IRDLOperation):
    """Where a call of `callee` began or, without one, ended. It exists only during lowering."""

    name = "lowering.call_mark"
    callee = opt_prop_def(StringAttr)

    def __init__(self, callee: StringAttr | None = None):
        super().__init__(properties={"callee": callee})


@lowers(CallMarkOp)
def mark(lowering: FunctionLowering, op: CallMarkOp) -> None:
    lowering.steps.add(op.clone())


def inline_calls(module: ModuleOp) -> None:
    """Afterwards there are no calls, and none of the functions that only calls led to."""
    expansion = CallExpansion(symbols_of(module))
    called = {expansion.callee(op) for op in module.walk()} - {entry_of(module)}
    initializers, functions = initializers_of(module), functions_of(module)
    inlined = {f for f in functions if f in called and f.sym_name.data not in initializers}
    kept = [function for function in functions if function not in inlined]
    for function in kept:
        expansion.check_size(function)
    # Callers go first, since they copy their callees as `expansion` knows them.
    for function in reversed(expansion.functions):
        pending = [] if function in inlined else list(function.walk())
        while pending:
            if callee := expansion.callee(call := pending.pop()):
                pending += _inline(call, callee, expansion)
    for function in inlined:
        Rewriter.erase_op(function)
    _restore_assignments(module)


def _inline(call: Operation, callee: func.FuncOp, expansion: CallExpansion) -> list[Operation]:
    """Gives the new ops, with those in their regions."""
    body = callee.body.block
    values: dict[SSAValue, SSAValue] = dict(zip(body.args, call.operands, strict=True))
    *ops, terminator = body.ops
    copies = [op.clone(values) for op in ops]
    added = [op for copy in copies for op in copy.walk()]
    labels = iter(expansion.labels(call))
    for op in added:
        own = [next(labels) for _ in range(expansion.size(op))]
        if isinstance(op, func.CallOp):
            op.attributes[LABELS] = to_labels(own)
        elif own:
            op.location = node_location(*own)
    marked = [CallMarkOp(callee.sym_name), *copies, CallMarkOp()]
    Rewriter.replace_op(call, marked, [values[result] for result in terminator.operands])
    return added


def _restore_assignments(module: ModuleOp) -> None:
    """Moves each deferred assignment back behind its value's op, if no access could notice."""
    positions: dict[Operation, int] = {}
    last_accesses: dict[str, int] = {}
    moves: list[tuple[graph.AssignOp, Operation]] = []
    for position, op in enumerate(module.walk()):
        positions[op] = position
        if (
            isinstance(op, graph.AssignOp)
            and DEFERRED in op.attributes
            and isinstance(producer := op.value.owner, Operation)
            and producer.parent is op.parent
            and last_accesses.get(op.symbol, -1) < positions[producer]
        ):
            moves.append((op, producer))
        if isinstance(op, graph.VariableAccessOp):
            last_accesses[op.symbol] = position
    for assign, producer in reversed(moves):
        assign.detach()
        Rewriter.insert_op(assign, InsertPoint.after(producer))
