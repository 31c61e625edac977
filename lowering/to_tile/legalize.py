"""Legalization: the rewrites that bufferization relies on, whichever passes ran before it."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.ir import BlockArgument
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.graph.expr import positions_of
from ...dialects.graph.ops.storage import is_pure
from ...dialects.types import dtype_of, shape_of
from ...passes.analysis import AliasAnalysis
from ...passes.analysis.blocks import counts_trips, induction_values
from ...passes.analysis.levels import is_tile_ir
from ...passes.base import Pass
from ...passes.convolution.decompose import DecomposeConv
from ...passes.decompose import decompose
from ...passes.inplace.automatic import InplacePass
from ...passes.inplace.functionalize import functionalize
from ...passes.inplace.legality import Overwrites
from ...passes.quantization.expand import EXPANDING_PATTERNS
from ...passes.training.expand_random import ExpandRandom
from ...passes.utils.body_builder import BodyBuilder
from ...passes.utils.rewriting import apply_patterns
from ...passes.utils.scalar_forms import scalar_results
from ...passes.utils.streams import streams_to_host
from ...support.dims import Dim, Span, surely
from .inlining import inline_between_marks


@dataclass(frozen=True)
class LegalizePass(Pass):
    """Afterwards the IR holds only what `graph-bufferize` has a rule for, and no dead op.

    The entry function has host streams in place of arguments and results. An in-place op overwrites
    only what nothing reads later, so bufferization is free to ignore it. Each call is inlined
    between two `graph.call_mark` ops. All elementwise work, random numbers included, is in
    `graph.fused`. Every convolution's window is plain, and every dynamic slice can be a view.
    """

    name = "graph-legalize"
    needs = ()

    def rewrite(self, module: ModuleOp) -> None:
        if is_tile_ir(module):
            return
        streams_to_host(module)
        remove_visible_writes(module)
        decompose(module)
        if inline_between_marks(module) and not is_pure(module):
            # A function leaves its arguments alone, though a caller may be done with them.
            InplacePass().rewrite(module)
        apply_patterns(module, LEGALIZING_PATTERNS)


def remove_visible_writes(module: ModuleOp) -> None:
    """Functionalizes the module, unless it means the same with its in-place ops taken as pure."""
    if not is_pure(module):
        aliases = AliasAnalysis(module)
        if not all(Overwrites(function, aliases).are_all_allowed for function in aliases.functions):
            functionalize(module)


class WrapElementwise(RewritePattern):
    """f(x, y) -> fused(x, y) { f }"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ElementwiseOp, rewriter: PatternRewriter) -> None:
        emit = BodyBuilder()
        elements = [emit.argument(dtype_of(operand)) for operand in op.operands]
        body = emit.finish(scalar_results(emit, op, elements))
        fused = graph.FusedOp(op.operands, op.result_types, body)
        fused.inplace = op.inplace
        rewriter.replace(op, fused)


class CheckDynamicPart(RewritePattern):
    """dynamic_slice(x, i) -> x[i + iota], and an update likewise, if only a run can check i"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.DynamicPartOp, rewriter: PatternRewriter) -> None:
        if isinstance(op.index.type, IndexType) or op.known_positions is not None:
            return
        indices, axis = [positions_of(op, graph.Emitter(rewriter)).value], op.part_axis
        if isinstance(op, graph.DynamicUpdateOp):
            new = graph.ScatterOp(graph.Combiner.REPLACE, op.update, op.input, indices, axis)
        else:
            new = graph.GatherOp(op.input, indices, axis)
        rewriter.replace(op, new)


class IndexByInduction(RewritePattern):
    """x[n] -> dynamic_slice(x, i), and a scatter likewise, if n counts the trips of an open loop"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.GatherOp | graph.ScatterOp, rewriter: PatternRewriter
    ) -> None:
        counter, *others = op.indices
        if others or not isinstance(counter, BlockArgument) or not counter.index:
            return
        body, axis = counter.block, op.axis.value.data
        if not isinstance(loop := body.parent_op(), scf.ForOp) or body.last_op is None:
            return
        position, values, shape = counter.index - 1, induction_values(loop), shape_of(op.input)
        if not (
            values is not None
            and isinstance(values.size, Dim)
            and values == Span(0, values.size)
            and surely(values.size, shape[axis])
            and counts_trips(loop.iter_args[position], counter, body.last_op.operands[position])
        ):
            return
        emit = graph.Emitter(rewriter)
        if isinstance(op, graph.GatherOp):
            row = emit(graph.DynamicSliceOp(op.input, body.args[0], axis, 1))
            rewriter.replace(op, [], [emit.reshape(row, shape_of(op.result))])
        elif op.combiner.data == graph.Combiner.REPLACE:
            row = emit.broadcast(op.updates, (*shape[:axis], *shape[axis + 1 :]))
            row = emit.reshape(row, (*shape[:axis], 1, *shape[axis + 1 :]))
            rewriter.replace(op, graph.DynamicUpdateOp(row, op.input, body.args[0], axis))


LEGALIZING_PATTERNS: Sequence[RewritePattern] = (
    ExpandRandom(),
    *EXPANDING_PATTERNS,
    CheckDynamicPart(),
    IndexByInduction(),
    WrapElementwise(),
    DecomposeConv(),
)
