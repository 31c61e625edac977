"""The pass that splits tensors, and its patterns. In their equations `x0` is a piece of `x`."""

from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from .....dialects.graph import VariableOp
from .....dialects.graph.expr import Expr
from .....dialects.graph.marks import PIECE
from .....dialects.syntax import integer
from .....dialects.types import dtype_of
from .....support.errors import OptionError
from ....analysis.blocks import inner_blocks, main_block
from ....analysis.variables import variables_of
from ....base import Pass
from ....needs import PROGRAM
from ....utils.rewriting import apply_once, erase_dead, pass_name_on
from ....utils.tiling import PartBuilder
from .analysis import SplitAnalysis
from .cloning import PieceCloner, Pieces
from .custom import SplitReduction


@dataclass
class SplitSegment(RewritePattern):
    """y = g(f(x)) -> y0 = g(f(x0)); y1 = g(f(x1))

    A split reduction gives its users `y0 + y1` at once. Other results stay in pieces.
    """

    analysis: SplitAnalysis
    pieces: Pieces

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op not in self.analysis.segment_ending_at:
            return
        segment, before = self.analysis.segment_ending_at[op]
        rewriter.insertion_point = InsertPoint.before(before)
        builder, count = PartBuilder(rewriter), segment.ops[op].count
        carried: dict[Operation, Expr] = {}
        for number in range(count):
            builder.mark = partial(_mark, number) if number + 1 < count else None
            cloner = PieceCloner(self.analysis, segment, number, builder, self.pieces, carried)
            for tiled in segment.ops.values():
                cloner.clone(tiled)
        for reduction, last in carried.items():
            builder.origin, custom = reduction, segment.ops[reduction].custom
            whole = custom.finish(last) if isinstance(custom, SplitReduction) else last
            _replace(reduction, whole.cast(dtype_of(reduction.results[0])).value, rewriter)


@dataclass
class JoinPieces(RewritePattern):
    """h(y) -> h(concat(y0, y1)), where h is the first op that needs the whole of y"""

    analysis: SplitAnalysis
    pieces: Pieces

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for value in self.analysis.joins.get(op, ()):
            builder = PartBuilder(rewriter).on_behalf_of(value)
            partition, pieces = self.pieces[value]
            _replace(builder.origin, builder.emit.concat(pieces, partition.axis), rewriter)


def _mark(number: int, op: Operation) -> None:
    op.attributes[PIECE] = integer(number)


def _replace(tiled: Operation, whole: SSAValue, rewriter: PatternRewriter) -> None:
    pass_name_on(tiled, whole)
    rewriter.replace_all_uses_with(tiled.results[0], whole)


@dataclass(frozen=True)
class SplitTensorsPass(Pass):
    """Afterwards ops work on a variable of more than `elements` in pieces of about that many.

    A variable is cut along its first axis, on which it is contiguous. So are its gradient and
    its update, and what follows from it, such as logits and their loss. Other large tensors are
    cut along any axis that their op allows. Ops that follow each other finish one piece before
    they start the next. An op that cannot work on pieces gets their concatenation.

    Open sizes count at their upper bounds. An open axis is cut only where no static one will do,
    and then as at its bound: the pieces that a shorter axis does not reach are empty.
    """

    name = "graph-split-tensors"
    needs = PROGRAM

    elements: int = 1 << 22

    def __post_init__(self) -> None:
        if self.elements < 1:
            raise OptionError(f"{self.name}: elements must be at least 1, got {self.elements}")

    def rewrite(self, module: ModuleOp) -> None:
        self._split(main_block(module), variables_of(module))

    def _split(self, block: Block, variables: dict[str, VariableOp]) -> None:
        """Splits the ops of a block, and then those of its loops and branches."""
        inner = [each for op in block.ops for each in inner_blocks(op)]
        analysis, pieces = SplitAnalysis(block, self.elements, variables), Pieces()
        segments = [segment for segment, _ in analysis.segment_ending_at.values()]
        if segments and (parent := block.parent_op()):
            apply_once(parent, SplitSegment(analysis, pieces))
            if analysis.joins:
                apply_once(parent, JoinPieces(analysis, pieces))
        # Later segments and joins find their operands by the tiled ops, so these go last.
        for op in reversed([op for segment in segments for op in segment.ops]):
            Rewriter.erase_op(op)
        for each in inner:
            self._split(each, variables)
        erase_dead(block.ops)
