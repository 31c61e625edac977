"""Reading each weight where it is used."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ....dialects import graph
from ....dialects.graph import place, placement_of
from ....dialects.graph.marks import UPDATE
from ....dialects.names import TENSOR_NAME
from ....dialects.types import most_elements_of
from ...analysis.blocks import ScfLoopOp, inner_blocks, main_block
from ...analysis.variables import written_symbols
from ...base import Pass
from ...needs import PROGRAM
from ...utils.cloning import clone_backward_slice
from ...utils.inline import inline_calls
from ...utils.rewriting import apply_once, erase_dead

_MAX_OPS = 12
"""A value that takes more ops than this to compute is not rematerialized."""


@dataclass
class SinkOperands(RewritePattern):
    """w = cast(read @w); ...; f(w) -> ...; f(cast(read @w)), and likewise a sum's `init`"""

    weights: Collection[SSAValue]
    users: Mapping[Operation, tuple[set[SSAValue], dict[SSAValue, SSAValue]]]
    """For each op, the operands to sink, and the clones that it shares with its neighbours."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op not in self.users:
            return
        sunk, clones = self.users[op]
        for position, operand in enumerate(op.operands):
            if operand not in sunk:
                continue
            if isinstance(init := operand.owner, graph.InitOp):
                if operand.has_one_use():
                    init.detach()
                    rewriter.insert(init)
                continue
            for clone in clone_backward_slice([operand], self.weights, clones):
                clone.attributes.pop(TENSOR_NAME, None)
                place(rewriter.insert(clone), **vars(placement_of(op)))
            op.operands[position] = clones[operand]
        rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class SinkWeightsPass(Pass):
    """Afterwards a weight is read, viewed, cast and scaled just before each op that needs it.

    Nothing holds it in between, not even a loop. Calls are inlined first, and a running sum
    starts where its first term is added.
    """

    name = "graph-sink-weights"
    needs = PROGRAM

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        inline_calls(module, block)
        analysis = _Rematerialization(block)
        apply_once(module, SinkOperands(analysis.weights, analysis.users))
        for visited in analysis.blocks:
            erase_dead(visited.ops)


@dataclass(frozen=True)
class _Rematerializable:
    """A value that a few cheap ops compute from variables and constants alone."""

    versions: dict[str, int]
    """For each variable that goes into the value, how often it had been written."""

    ops: int


class _Rematerialization:
    """Finds the operands that can be computed again where they are used, with the same result."""

    def __init__(self, block: Block):
        self.weights: set[SSAValue] = set()
        """The rematerializable values that are worth it: those of variables, less scalars."""

        self.users: dict[Operation, tuple[set[SSAValue], dict[SSAValue, SSAValue]]] = {}
        self.blocks: list[Block] = []
        self._values: dict[SSAValue, _Rematerializable] = {}
        self._versions = Counter[str]()
        self._visit(block)

    def _visit(self, block: Block) -> None:
        clones: dict[SSAValue, SSAValue] = {}
        for op in block.ops:
            if value := self._rematerializable(op):
                self._values[op.results[0]] = value
                if value.versions and most_elements_of(op.results[0]) > 1:
                    self.weights.add(op.results[0])
                continue
            sunk = {x for x in op.operands if x in self.weights and self._is_current(x)}
            sunk.update(
                x
                for x in op.operands
                if isinstance(x.owner, graph.InitOp) and x.owner.parent is block
            )
            if sunk:
                self.users[op] = sunk, clones
            written = written_symbols(op)
            if isinstance(op, ScfLoopOp):
                # All trips but the first see what the body has written.
                self._versions.update(written)
            for inner in inner_blocks(op):
                self._visit(inner)
            self._versions.update(written)
            if written or op.regions or isinstance(op, graph.ContractionOp):
                clones = {}
        self.blocks.append(block)

    def _rematerializable(self, op: Operation) -> _Rematerializable | None:
        if isinstance(op, graph.ReadOp):
            return _Rematerializable({op.symbol: self._versions[op.symbol]}, 1)
        if isinstance(op, graph.ConstantOp):
            return _Rematerializable({}, 0)
        is_cheap = isinstance(op, graph.ViewOp | graph.ElementwiseOp | graph.DequantizeOp)
        if not is_cheap or UPDATE in op.attributes or not all(map(self._is_current, op.operands)):
            return None
        parts = [self._values[operand] for operand in op.operands]
        versions = {symbol: n for part in parts for symbol, n in part.versions.items()}
        ops = 1 + sum(part.ops for part in parts)
        return _Rematerializable(versions, ops) if ops <= _MAX_OPS else None

    def _is_current(self, value: SSAValue) -> bool:
        """Whether the value is rematerializable, and none of its variables has changed since."""
        known = self._values.get(value)
        return bool(known and all(self._versions[s] == n for s, n in known.versions.items()))
