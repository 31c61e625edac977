"""Inlines every call between two marks, so that calls cost nothing at run time.

Where a tensor should lie depends on the ops before and after it, whichever function they are in.
So a callee is bufferized with its surroundings, once for each call. The marks then let
`tile-outline-calls` make functions again, which the calls that came out alike share.
"""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph.marks import DEFERRED
from ...dialects.module import entry_of, functions_of, symbols_of
from ...dialects.names import LABELS, node_location, to_labels
from ...dialects.origins import relabelled
from ...passes.analysis import CallExpansion, initializers_of
from ...passes.analysis.blocks import outside_bodies
from ...passes.utils.inline import inline_call
from ...passes.utils.rewriting import inherit


def inline_between_marks(module: ModuleOp) -> bool:
    """Inlines all calls, and erases the functions that only they needed. Says if there were any."""
    expansion = CallExpansion(symbols_of(module))
    called = {callee for op in outside_bodies(module) if (callee := expansion.callee(op))}
    initializers, functions = initializers_of(module), functions_of(module)
    inlined = {f for f in called - {entry_of(module)} if f.sym_name.data not in initializers}
    kept = [function for function in functions if function not in inlined]
    for function in kept:
        expansion.check_size(function)
    # Callers go first, since they copy their callees as `expansion` knows them.
    for function in reversed(expansion.functions):
        pending = [] if function in inlined else list(outside_bodies(function))
        while pending:
            if isinstance(op := pending.pop(), func.CallOp) and (callee := expansion.callee(op)):
                pending += _inline(op, callee, expansion)
    for function in inlined:
        Rewriter.erase_op(function)
    _restore_assignments(module)
    return bool(called)


def _inline(call: func.CallOp, callee: func.FuncOp, expansion: CallExpansion) -> list[Operation]:
    """call @f(x) -> begin "f"; f's body on x; end. Returns the new ops, nested ones included."""
    labels = iter(expansion.labels(call))
    inherit(begin := graph.CallMarkOp(callee.sym_name), call)
    Rewriter.insert_op(begin, InsertPoint.before(call))
    Rewriter.insert_op(graph.CallMarkOp(), InsertPoint.after(call))
    copies = inline_call(call, callee.body.block, inherits=False)
    added = [op for copy in copies for op in copy.walk()]
    for op in added:
        own = [next(labels) for _ in range(expansion.size(op))]
        if isinstance(op, func.CallOp):
            op.attributes[LABELS] = to_labels(own)
        elif own:
            op.location = relabelled(op.location, node_location(*own))
    return added


def _restore_assignments(module: ModuleOp) -> None:
    """Moves each deferred assignment back behind its value's op, if no access could notice."""
    positions: dict[Operation, int] = {}
    last_accesses: dict[str, int] = {}
    moves: list[tuple[graph.AssignOp, Operation]] = []
    for position, op in enumerate(outside_bodies(module)):
        positions[op] = position
        if (
            isinstance(op, graph.AssignOp)
            and op.attributes.pop(DEFERRED, None) is not None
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
