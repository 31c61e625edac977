"""Replacing calls with the bodies of their functions."""

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import Rewriter

from ....dialects.graph import ComputedAttr
from ....dialects.module import functions_of
from ....support.errors import UnsupportedError
from ...base import inherit
from ..conventions import variables_of


def inline_calls(module: ModuleOp, block: Block) -> None:
    """Afterwards the block calls no function that has a body, and those left unused are gone."""
    functions = {function.sym_name.data: function for function in functions_of(module)}
    inlined: set[str] = set()
    pending = [(op, frozenset[str]()) for op in block.walk()]
    while pending:
        call, callers = pending.pop()
        if not isinstance(call, func.CallOp) or (name := _callee(call)) not in functions:
            continue
        if name in callers:
            raise UnsupportedError(f"@{name} calls itself, so it cannot be differentiated")
        body = functions[name].body.block
        values: dict[SSAValue, SSAValue] = dict(zip(body.args, call.arguments, strict=True))
        *ops, last = body.ops
        copies = [op.clone(values) for op in ops]
        for copy in copies:
            inherit(copy, call)
            pending += [(op, callers | {name}) for op in copy.walk()]
        Rewriter.replace_op(call, copies, [values[result] for result in last.operands])
        inlined.add(name)
    _erase_unused(module, {name: functions[name] for name in inlined})


def _callee(call: func.CallOp) -> str:
    return call.callee.root_reference.data


def _erase_unused(module: ModuleOp, candidates: dict[str, func.FuncOp]) -> None:
    sources = [variable.source for variable in variables_of(module).values()]
    initializers = {
        s.initializer.root_reference.data for s in sources if isinstance(s, ComputedAttr)
    }
    unused = {
        name: function
        for name, function in candidates.items()
        if function.sym_visibility == StringAttr("private") and name not in initializers
    }
    needed = [f for f in functions_of(module) if f.sym_name.data not in unused]
    while needed:
        callees = {_callee(op) for op in needed.pop().walk() if isinstance(op, func.CallOp)}
        needed += [unused.pop(name) for name in callees if name in unused]
    for function in unused.values():
        Rewriter.erase_op(function)
