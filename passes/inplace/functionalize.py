"""Turning writes to tensors into new values."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph, tile
from ...dialects.graph.ops.storage import IN_SEQUENCE, ORDER, is_pure
from ...dialects.interfaces import overwritten_by
from ...dialects.types import is_tensor, shape_of
from ..analysis import AliasAnalysis, Place
from ..analysis.blocks import ScfLoopOp, ScfOp, end_of
from ..analysis.calls import callee_name
from ..analysis.memory.places import Root
from ..base import Pass
from ..needs import GRAPH_IR
from ..utils.inline import inline_call
from ..utils.rewriting import emitter_for, inherit
from ..utils.symbols import erase_unused_functions
from ..verify import check_writable
from .contents import Contents


@dataclass(frozen=True)
class FunctionalizePass(Pass):
    """Afterwards no op writes a tensor, and no order is stated: tensors are values.

    Each use of written storage takes the value that it held at that point, in block order. A
    write to a slice has become a scatter, loops and branches carry what they write, a borrowed
    variable is read once and assigned at the end, and calls that write an argument are inlined.
    """

    name = "graph-functionalize"
    needs = (GRAPH_IR,)

    def rewrite(self, module: ModuleOp) -> None:
        functionalize(module)


def functionalize(module: ModuleOp) -> None:
    """Does the work of `graph-functionalize`."""
    for op in list(module.walk()):
        op.attributes.pop(ORDER, None)
        op.attributes.pop(IN_SEQUENCE, None)
        if isinstance(op, graph.CallMarkOp):
            # It means something only by its place in the block, which later passes do not keep.
            Rewriter.erase_op(op)
    if is_pure(module):
        return
    aliases = AliasAnalysis(module)
    while calls := [call for f in aliases.functions for call in _calls_to_inline(f, aliases)]:
        for call in calls:
            inline_call(call, aliases.body_of(call))
        erase_unused_functions(module, {callee_name(call) for call in calls})
        aliases = AliasAnalysis(module)
    # Every function is analysed before any is rewritten.
    for rewrite in [_Functionalizer(function, aliases) for function in aliases.functions]:
        rewrite.apply()


def _written_roots(op: Operation, aliases: AliasAnalysis) -> dict[Root, None]:
    """The tensors' storage that an op writes, with its regions and callees."""
    accesses = aliases.accesses(op)
    return {a.place.root: None for a in accesses if a.writes and a.place.layout is not None}


def _calls_to_inline(function: func.FuncOp, aliases: AliasAnalysis) -> list[func.CallOp]:
    """The calls that write their arguments, or give a view of storage that is written."""
    written = _written_roots(function, aliases)

    def is_written_alias(result: SSAValue) -> bool:
        place = aliases.place(result)
        return place.root in written and place != Place(result, tile.layout_of(result))

    return [
        op
        for op in function.walk()
        if isinstance(op, func.CallOp)
        and (
            _written_roots(op, aliases) or any(map(is_written_alias, filter(is_tensor, op.results)))
        )
    ]


class _Functionalizer:
    """SSA construction for one function, in which written storage plays the part of variables.

    It walks the ops in block order, and keeps track of the value that each root holds.
    """

    def __init__(self, function: func.FuncOp, aliases: AliasAnalysis):
        self._function, self._symbols = function, aliases.symbols
        ops = list(function.walk())
        borrowed: dict[Root, SSAValue] = {
            op.symbol: op.result for op in ops if isinstance(op, graph.BorrowOp)
        }

        def owners(op: Operation) -> list[SSAValue]:
            roots = (borrowed.get(root, root) for root in _written_roots(op, aliases))
            return [root for root in roots if isinstance(root, SSAValue)]

        for op in ops:
            check_writable(op, aliases.own_accesses(op))
        self._written = set(owners(function))
        self._written_by = {op: owners(op) for op in ops if isinstance(op, ScfOp)}
        self._names: dict[SSAValue, tuple[SSAValue, SSAValue]] = {}
        """For each name of written storage: the root, and the view of it that the name means."""

        self._sources: dict[SSAValue, SSAValue] = {}
        self._contents: dict[SSAValue, Contents] = {}
        self._successors: dict[SSAValue, SSAValue] = {}
        """The new value for each result of a loop or a branch that was built anew."""

    def apply(self) -> None:
        body = self._function.body.block
        self._rewrite_block(body, [])
        for borrow in [op for op in body.ops if isinstance(op, graph.BorrowOp)]:
            self._give_back(borrow, body)
        for view in reversed(self._sources):
            assert isinstance(view.owner, Operation)
            Rewriter.erase_op(view.owner)

    def _give_back(self, borrow: graph.BorrowOp, body: Block) -> None:
        """Turns a borrow into a read, with an assignment at the end if it was written."""
        variable = self._symbols[borrow.symbol]
        assert isinstance(variable, graph.VariableOp)
        if borrow.result in self._written:
            value = self._read(emitter_for(borrow, end_of(body)), borrow.result)
            writer = value.owner if isinstance(value.owner, Operation) else borrow
            emitter_for(writer, end_of(body)).builder.insert(graph.AssignOp(variable, value))
        inherit(read := graph.ReadOp(variable), borrow)
        Rewriter.replace_op(borrow, read)

    def _hold(self, root: SSAValue, value: SSAValue) -> None:
        self._contents[root] = Contents(root, value, self._sources)

    def _define(self, values: Sequence[SSAValue]) -> None:
        for root in self._written.intersection(values):
            self._names[root] = root, root
            self._hold(root, root)

    def _read(self, emit: graph.Emitter, name: SSAValue) -> SSAValue:
        if name not in self._names:
            return name
        root, alias = self._names[name]
        return self._contents[root].read(emit, alias)

    def _rewrite_block(self, block: Block, yielded: Sequence[SSAValue]) -> None:
        """Rewrites the ops, and has the terminator also take the last values of `yielded`."""
        self._define(block.args)
        terminator = block.last_op
        assert terminator is not None
        terminator.operands = [*terminator.operands, *yielded]
        for op in list(block.ops):
            if isinstance(op, graph.ViewOp) and op.input in self._names:
                root, self._sources[op.result] = self._names[op.input]
                self._names[op.result] = root, op.result
                continue
            emit, target = emitter_for(op), overwritten_by(op)
            if any(operand in self._names for operand in op.operands):
                op.operands = [self._read(emit, operand) for operand in op.operands]
            if target is not None:
                self._rewrite_write(op, target)
            elif isinstance(op, ScfOp):
                self._rewrite_control(emit, op)
            else:
                self._define(op.results)

    def _rewrite_write(self, op: Operation, target: SSAValue) -> None:
        """Makes an in-place op pure, and its result the contents of what it overwrote."""
        emit, (result,) = emitter_for(op, InsertPoint.after(op)), op.results
        root, alias = self._names[result] = self._names[target]
        if isinstance(op, graph.CopyOp):
            value = emit.broadcast(op.source, shape_of(result))
            # The copy's result is only a name for its target, so it is erased with the views.
            self._sources[result] = alias
        else:
            value = result
            del op.properties["inplace"]
        self._contents[root].write(emit, alias, value)

    def _rewrite_control(self, emit: graph.Emitter, op: ScfOp) -> None:
        """Rewrites a loop or a branch, which then also yields the roots that it writes."""
        operands = (operand for inner in op.walk() for operand in inner.operands)
        used = {self._names[x][0]: None for x in operands if x in self._names}
        before = {root: self._read(emit, root) for root in used}
        written = (self._successors.get(root, root) for root in self._written_by[op])
        carried = [root for root in written if root in used]
        for region in op.regions:
            if carried and not region.blocks:
                region.add_block(Block([scf.YieldOp()]))
            for block in region.blocks:
                for root, value in before.items():
                    is_argument = isinstance(op, ScfLoopOp) and root in carried
                    self._hold(root, _add_argument(block, root) if is_argument else value)
                self._rewrite_block(block, carried)
        results = self._with_results(op, [before[root] for root in carried]).results
        count = len(results) - len(carried)
        for root, value in (before | dict(zip(carried, results[count:], strict=True))).items():
            self._hold(root, value)
        self._define(results[:count])

    def _with_results(self, op: ScfOp, initial: Sequence[SSAValue]) -> Operation:
        """The op with a further result for each value, from which a loop also starts."""
        if not initial:
            return op
        new = type(op).create(
            operands=[*op.operands, *(initial if isinstance(op, ScfLoopOp) else ())],
            result_types=[*op.result_types, *(value.type for value in initial)],
            attributes=op.attributes,
            regions=[op.detach_region(region) for region in op.regions],
        )
        new.location = op.location
        self._successors.update(zip(op.results, new.results, strict=False))
        self._written.update([self._successors[old] for old in op.results if old in self._written])
        Rewriter.replace_op(op, new, new.results[: len(op.results)])
        return new


def _add_argument(block: Block, like: SSAValue) -> SSAValue:
    argument = block.insert_arg(like.type, len(block.args))
    argument.name_hint = like.name_hint
    return argument
