"""Outlining at tile level: the steps of each inlined call become a call of a tile function.

Buffers stay with the caller, so that they are allocated as if there were no call. The function
gets one argument for each storage that its steps use, so no two arguments overlap.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tile
from ...dialects.graph import CallMarkOp
from ...dialects.module import functions_of, symbols_of
from ...dialects.names import LABELS, from_ir, from_labels, to_labels
from ...dialects.strided import Layout
from ...support.dims import Span, greatest, least, surely
from ...support.errors import ModelError
from ..analysis.blocks import blocks_of
from ..analysis.levels import is_tile_ir
from ..analysis.matching import structure_of
from ..base import Pass


@dataclass(frozen=True)
class OutlineCallsPass(Pass):
    """Afterwards no `graph.call_mark` remains: the steps between each pair are a `tile.call`.

    Calls whose steps are alike share one function, which takes all its buffers by reference. Steps
    stay where they are if they start or await a transfer or a collective, or if a loop moves one of
    their views.
    """

    name = "tile-outline-calls"
    needs = ()

    def rewrite(self, module: ModuleOp) -> None:
        functions, callees = functions_of(module), _Callees(module)
        if not is_tile_ir(module) and any(map(_has_values, functions)):
            raise ModelError("the IR still works on tensors; run graph-bufferize first")
        for function in functions:
            begins: list[CallMarkOp] = []
            for mark in [op for op in _walk_steps(function) if isinstance(op, CallMarkOp)]:
                if mark.callee is not None:
                    begins.append(mark)
                else:
                    _outline(begins.pop(), mark, function, callees)


def _has_values(function: func.FuncOp) -> bool:
    return bool(function.args) or any(op.results for op in function.walk())


class _Callees:
    """The functions that outlining has added to the module, of which no two are alike."""

    def __init__(self, module: ModuleOp):
        self._symbols = symbols_of(module)
        self._by_structure: dict[Hashable, func.FuncOp] = {}
        self._suffixes: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def with_body(self, body: Block, stem: str, caller: func.FuncOp) -> func.FuncOp:
        """A function with these steps. If none exists, it is added before the caller."""
        function = func.FuncOp(stem, (body.arg_types, ()), Region(body), "private")
        key = structure_of(function, ignoring=("sym_name", "label"))
        if key not in self._by_structure:
            name = stem
            while name in self._symbols:
                name = f"{stem}.{next(self._suffixes[stem])}"
            function.sym_name = StringAttr(name)
            self._symbols[name] = self._by_structure[key] = function
            Rewriter.insert_op(function, InsertPoint.before(caller))
        return self._by_structure[key]


def _outline(begin: CallMarkOp, end: CallMarkOp, caller: func.FuncOp, callees: _Callees) -> None:
    """begin "f"; steps(a, b); end -> call @f(a, b)"""
    assert begin.callee is not None
    steps = [op for op in _between(begin, end) if not isinstance(op, tile.StorageOp | tile.ViewOp)]
    ops = [op for step in steps for op in _walk_steps(step)]
    # What a view covers as a loop moves it is known only inside that loop's function.
    views = (x.owner for op in ops for x in op.operands if isinstance(x.owner, tile.ViewOp))
    # A function would have to wait for its transfers, which are meant to run on past it.
    is_async = any(isinstance(op, tile.AsyncStartOp | tile.AsyncWaitOp) for op in ops)
    if steps and not is_async and not any(view.indices for view in views):
        body, arguments = _isolate(steps, ops, InsertPoint.before(end))
        callee = callees.with_body(body, begin.callee.data, caller)
        call = tile.CallOp(SymbolRefAttr(callee.sym_name), arguments)
        call.attributes[LABELS] = to_labels(_labels(ops))
        Rewriter.insert_op(call, InsertPoint.before(end))
    Rewriter.erase_op(begin)
    Rewriter.erase_op(end)


def _between(first: Operation, last: Operation) -> Iterator[Operation]:
    op = first
    while (op := op.next_op) is not None and op is not last:
        yield op


def _walk_steps(op: Operation) -> Iterator[Operation]:
    """The op and all that it holds, less the scalar bodies of codelets."""
    yield op
    for block in () if isinstance(op, tile.CodeletOp) else blocks_of(op):
        for inner in block.ops:
            yield from _walk_steps(inner)


def _labels(ops: Sequence[Operation]) -> Iterator[str]:
    for op in ops:
        if isinstance(op, tile.ComputeSetOp | tile.CopyOp | tile.RangeStepOp):
            yield from_ir(op.label)
        elif isinstance(op, tile.CallOp):
            yield from from_labels(op) or ()


def _isolate(
    steps: Sequence[Operation], ops: Sequence[Operation], site: InsertPoint
) -> tuple[Block, list[SSAValue]]:
    """Moves the steps, which hold `ops`, into a block. Returns it and its arguments at `site`."""
    block, arguments, inside = Block(), list[SSAValue](), dict[SSAValue, SSAValue]()
    for root, operands in _outside_operands(ops):
        layouts = list(dict.fromkeys(operands.values()))
        whole = _covering(layouts, tile.layout_of(root))
        arguments.append(_view(root, whole, site))
        parameter = block.insert_arg(arguments[-1].type, len(block.args))
        end = InsertPoint.at_end(block)
        views = {x: _view(parameter, x.shifted(-whole.offset), end) for x in layouts}
        inside.update((operand, views[layout]) for operand, layout in operands.items())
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


def _outside_operands(ops: Sequence[Operation]) -> list[tuple[SSAValue, dict[SSAValue, Layout]]]:
    """Each storage that the ops use but do not allocate, with their operands' layouts in it."""
    local = {op for op in ops if isinstance(op, tile.AllocOp)}
    groups: dict[Hashable, tuple[SSAValue, dict[SSAValue, Layout]]] = {}
    for operand in (x for op in ops if not isinstance(op, tile.ViewOp) for x in op.operands):
        root, layout = operand, tile.layout_of(operand)
        while isinstance(view := root.owner, tile.ViewOp):
            root, layout = view.source, layout.shifted(view.shift)
        if root.owner not in local:
            # A variable that is first used in a loop has a second `tile.state` after it.
            key = root.owner.symbol if isinstance(root.owner, tile.StateOp) else root
            groups.setdefault(key, (root, {}))[1][operand] = layout
    return list(groups.values())


def _covering(layouts: Sequence[Layout], root: Layout) -> Layout:
    """A layout within which all these lie: one of them, a flat one, or else the root's."""
    if len(layouts) == 1:
        return layouts[0]
    spans = [layout.span for layout in layouts if layout.size] or [Span(0, 0)]
    span = Span.between(least(*(s.start for s in spans)), greatest(*(s.stop for s in spans)))
    flat = Layout.dense((span.size,)).shifted(span.start)
    cover = next((x for x in layouts if x.is_row_major and x.span == span), flat)
    # The span of an open view means nothing where that view is empty.
    is_inside = surely(0, span.size) and cover.lies_within(root)
    return cover if is_inside and all(x.lies_within(cover) for x in layouts) else root


def _view(root: SSAValue, layout: Layout, point: InsertPoint) -> SSAValue:
    if layout == tile.layout_of(root):
        return root
    Rewriter.insert_op(view := tile.ViewOp(root, layout), point)
    return view.result
