"""Inlining: replacing calls with the bodies of their functions."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.module import functions_of
from ...support.errors import UnsupportedError
from ..analysis.calls import callee_name
from .rewriting import inherit
from .symbols import erase_unused_functions


def inline_call(call: func.CallOp, body: Block, inherits: bool = True) -> list[Operation]:
    """Puts a copy of the callee's body in the call's place, and returns the new ops.

    With `inherits`, they take the call's location and annotations where they have none.
    """
    values: dict[SSAValue, SSAValue] = dict(zip(body.args, call.arguments, strict=True))
    *ops, last = body.ops
    copies = [op.clone(values) for op in ops]
    for copy in copies if inherits else ():
        inherit(copy, call)
    Rewriter.replace_op(call, copies, [values[result] for result in last.operands])
    return copies


def inline_calls(module: ModuleOp, block: Block) -> None:
    """Afterwards the block calls no function that has a body, and those left unused are gone."""
    functions = {function.sym_name.data: function for function in functions_of(module)}
    inlined: set[str] = set()
    pending = [(op, frozenset[str]()) for op in block.walk()]
    while pending:
        call, callers = pending.pop()
        if not isinstance(call, func.CallOp):
            continue
        if (name := callee_name(call)) not in functions:
            continue
        if name in callers:
            raise UnsupportedError(f"@{name} calls itself, and recursion is not supported")
        for copy in inline_call(call, functions[name].body.block):
            pending += [(op, callers | {name}) for op in copy.walk()]
        inlined.add(name)
    erase_unused_functions(module, inlined)
