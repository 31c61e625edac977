"""Turning the steps between two marks into a call of a tile function.

Buffers stay with the caller, so that they are allocated as if there were no call. The function
gets one argument for each piece of storage that its steps use, so no two arguments overlap.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import tile
from ....dialects.module import functions_of, symbols_of
from ....dialects.names import LABELS, from_ir, from_labels, to_labels
from ....dialects.strided import Layout
from ....passes.analysis.matching import structure_of
from ..buffers import Buffer
from .inlining import CallMarkOp


def share_steps(module: ModuleOp) -> None:
    """Afterwards no marks remain, and no two of the new functions are alike."""
    sharing = _Sharing(module)
    for function in functions_of(module):
        opened: list[CallMarkOp] = []
        for mark in [op for op in function.walk() if isinstance(op, CallMarkOp)]:
            if mark.callee is not None:
                opened.append(mark)
            else:
                sharing.replace_steps(opened.pop(), mark, function)


def _between(first: Operation, last: Operation) -> Iterator[Operation]:
    op = first
    while (op := op.next_op) is not None and op is not last:
        yield op


def _is_scalar(op: Operation) -> bool:
    return isinstance(op.parent_op(), tile.CodeletOp)


def _buffer_of(operand: SSAValue) -> Buffer:
    if isinstance(view := operand.owner, tile.ViewOp):
        return Buffer(view.source, view.view(tile.layout_of(view.source)))
    return Buffer.whole(operand)


def _covering(layouts: Sequence[Layout]) -> Layout:
    """A view within which all the others lie: one of them if possible, or else a flat one."""
    if len(layouts) == 1:
        return layouts[0]
    spans = [layout.span for layout in layouts if layout.size] or [range(0)]
    span = range(min(span.start for span in spans), max(span.stop for span in spans))
    flat = Layout.dense((len(span),)).shifted(span.start)
    return next((x for x in layouts if x.is_row_major and x.span == span), flat)


def _view(buffer: Buffer, point: InsertPoint) -> SSAValue:
    if buffer == Buffer.whole(buffer.root):
        return buffer.root
    Rewriter.insert_op(view := tile.ViewOp(buffer.root, buffer.layout), point)
    return view.result


def _labels(ops: Sequence[Operation]) -> Iterator[str]:
    for op in ops:
        if isinstance(op, tile.ComputeSetOp | tile.CopyOp):
            yield from_ir(op.label)
        elif isinstance(op, tile.CallOp):
            yield from from_labels(op) or ()


def _outside_buffers(ops: Sequence[Operation]) -> list[dict[SSAValue, Buffer]]:
    """The operands that the ops do not allocate themselves, grouped by their storage."""
    local = {op for op in ops if isinstance(op, tile.AllocOp)}
    groups: dict[Hashable, dict[SSAValue, Buffer]] = defaultdict(dict)
    for operand in (x for op in ops if not isinstance(op, tile.ViewOp) for x in op.operands):
        buffer = _buffer_of(operand)
        if (owner := buffer.root.owner) not in local:
            # A variable that is first used in a loop has a second `tile.state` after it.
            groups[owner.symbol if isinstance(owner, tile.StateOp) else buffer.root][operand] = (
                buffer
            )
    return list(groups.values())


def _isolate(
    steps: Sequence[Operation], ops: Sequence[Operation], site: InsertPoint
) -> tuple[Block, list[SSAValue]]:
    """Moves the steps, which hold `ops`, into a block. Gives its arguments as seen from `site`."""
    block, arguments, inside = Block(), list[SSAValue](), dict[SSAValue, SSAValue]()
    for group in _outside_buffers(ops):
        layouts = list({buffer.layout: None for buffer in group.values()})
        whole = next(iter(group.values())).viewed(_covering(layouts))
        arguments.append(_view(whole, site))
        parameter, end = (
            block.insert_arg(arguments[-1].type, len(block.args)),
            InsertPoint.at_end(block),
        )
        views = {x: _view(Buffer(parameter, x.shifted(-whole.layout.offset)), end) for x in layouts}
        inside.update((operand, views[buffer.layout]) for operand, buffer in group.items())
    for op in ops:
        if isinstance(op, tile.StateOp):
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(steps[0]))
        elif not isinstance(op, tile.ViewOp):
            op.operands = [inside.get(operand, operand) for operand in op.operands]
    for operand in inside:
        if isinstance(view := operand.owner, tile.ViewOp) and not operand.uses:
            Rewriter.erase_op(view)
    for step in steps:
        step.detach()
    block.add_ops([*steps, func.ReturnOp()])
    return block, arguments


class _Sharing:
    def __init__(self, module: ModuleOp):
        self._symbols = symbols_of(module)
        self._functions: dict[Hashable, func.FuncOp] = {}
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def replace_steps(self, begin: CallMarkOp, end: CallMarkOp, caller: func.FuncOp) -> None:
        assert begin.callee is not None
        naming = tile.StorageOp | tile.ViewOp
        steps = [op for op in _between(begin, end) if not isinstance(op, naming)]
        ops = [op for step in steps for op in step.walk() if not _is_scalar(op)]
        # What a view covers as a loop moves it is known only inside that loop's function.
        views = (x.owner for op in ops for x in op.operands if isinstance(x.owner, tile.ViewOp))
        # A function would have to outwait its transfers, which are meant to run on past it.
        has_transfers = any(isinstance(op, tile.StartOp | tile.StartCollectiveOp) for op in ops)
        if steps and not has_transfers and not any(view.indices for view in views):
            block, arguments = _isolate(steps, ops, InsertPoint.before(end))
            callee = self._function(begin.callee.data, block, caller)
            call = tile.CallOp(SymbolRefAttr(callee.sym_name), arguments)
            call.attributes[LABELS] = to_labels(_labels(ops))
            Rewriter.insert_op(call, InsertPoint.before(end))
        Rewriter.erase_op(begin)
        Rewriter.erase_op(end)

    def _function(self, stem: str, body: Block, caller: func.FuncOp) -> func.FuncOp:
        function = func.FuncOp(stem, (body.arg_types, ()), Region(body), "private")
        key = structure_of(function, ignoring=("sym_name", "label"))
        if key not in self._functions:
            name = stem
            while name in self._symbols:
                name = f"{stem}.{next(self._suffixes[stem])}"
            function.sym_name = StringAttr(name)
            self._symbols[name] = self._functions[key] = function
            Rewriter.insert_op(function, InsertPoint.before(caller))
        return self._functions[key]
