"""Reading each weight where it is used."""

from collections import Counter
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import graph
from ....dialects.graph import place, placement_of
from ....dialects.graph.marks import UPDATE
from ....dialects.names import TENSOR_NAME
from ....dialects.types import size_of
from ...analysis.blocks import entry_block, inner_blocks
from ...analysis.variables import written_symbols
from ...base import Pass
from ...utils.inline import inline_calls
from ...utils.rewriting import erase_dead

_MOST_OPS = 12
"""A longer recipe is not repeated."""


@dataclass(frozen=True)
class SinkWeightsPass(Pass):
    """Afterwards a weight is read, viewed, cast and scaled just before each op that needs it.

    So nothing holds it in between, not even a loop. Calls are inlined first, and a running sum
    starts where its first term is added.
    """

    name = "graph-sink-weights"

    def rewrite(self, module: ModuleOp) -> None:
        if (block := entry_block(module)) is not None:
            inline_calls(module, block)
            _Sinking().sink(block)


@dataclass(frozen=True)
class _Recipe:
    """How a value follows from variables and constants alone."""

    versions: dict[str, int]
    """For each variable that goes into it, how often that had been written."""

    length: int


class _Sinking:
    def __init__(self) -> None:
        self._recipes: dict[SSAValue, _Recipe] = {}
        self._versions = Counter[str]()

    def sink(self, block: Block) -> None:
        near: dict[SSAValue, SSAValue] = {}
        for op in list(block.ops):
            if recipe := self._recipe_of(op):
                self._recipes[op.results[0]] = recipe
                continue
            op.operands = [self._near(operand, op, near) for operand in op.operands]
            written = written_symbols(op)
            if isinstance(op, scf.ForOp):
                # All trips but the first see what the body has written.
                self._versions.update(written)
            for inner in inner_blocks(op):
                self.sink(inner)
            self._versions.update(written)
            if written or op.regions or isinstance(op, graph.ContractionOp):
                near.clear()
        erase_dead(block.ops)

    def _recipe_of(self, op: Operation) -> _Recipe | None:
        if isinstance(op, graph.ReadOp):
            return _Recipe({op.symbol: self._versions[op.symbol]}, 1)
        if isinstance(op, graph.ConstantOp):
            return _Recipe({}, 0)
        if not isinstance(op, graph.ViewOp | graph.ElementwiseOp) or UPDATE in op.attributes:
            return None
        if not all(map(self._can_repeat, op.operands)):
            return None
        parts = [self._recipes[operand] for operand in op.operands]
        versions = {symbol: n for part in parts for symbol, n in part.versions.items()}
        length = 1 + sum(part.length for part in parts)
        return _Recipe(versions, length) if length <= _MOST_OPS else None

    def _can_repeat(self, value: SSAValue) -> bool:
        recipe = self._recipes.get(value)
        return bool(recipe and all(self._versions[s] == n for s, n in recipe.versions.items()))

    def _near(self, value: SSAValue, user: Operation, near: dict[SSAValue, SSAValue]) -> SSAValue:
        op = value.owner
        if isinstance(op, graph.InitOp) and value.has_one_use() and op.parent is user.parent:
            op.detach()
            Rewriter.insert_op(op, InsertPoint.before(user))
        if not (self._can_repeat(value) and self._recipes[value].versions and size_of(value) > 1):
            return value
        if value not in near:
            assert isinstance(op, Operation)
            copy = op.clone({x: self._near(x, user, near) for x in op.operands})
            copy.attributes.pop(TENSOR_NAME, None)
            place(copy, **vars(placement_of(user)))
            Rewriter.insert_op(copy, InsertPoint.before(user))
            near[value] = copy.results[0]
        return near[value]
