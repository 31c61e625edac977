"""The passes that make `graph.attention`: one before gradients, and one after fusion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ....dialects import graph
from ....dialects.exchange import HostLoadOp
from ....dialects.graph import Emitter
from ....dialects.graph.ops.attention import WIDEST_HEAD
from ....dialects.types import dtype_of, encoding_of, rank_of, shape_of
from ....support.dims import upper
from ....support.dtypes import FLOAT32, Shape, widened
from ...analysis.blocks import blocks_of
from ...analysis.matching import are_placed_together, origin_of, producer, splat_of, untransposed
from ...analysis.variables import frozen_variables
from ...base import Pass
from ...training.autodiff.rules import has_gradient
from ...utils.rewriting import apply_patterns
from ...utils.scalar_forms import SCALAR_FORMS, scalar_results
from ...utils.slopes import has_slope
from .bodies import ScoresBuilder, reshaped_operand
from .masks import ExpandDropout, InlineMasks

_LONGEST_CHAIN = 12

_IsLink = Callable[[Operation, SSAValue], bool]
"""A test of whether a chain may go on from a value to the op that uses it."""


def _is_scoring(op: Operation, _scores: SSAValue) -> bool:
    """Whether the op is elementwise work that a body can do on each score."""
    is_elementwise = type(op) in SCALAR_FORMS or isinstance(op, graph.FusedOp)
    return is_elementwise and len(op.results) == 1 and not isinstance(op, graph.StopGradientOp)


def _is_scaling(op: Operation, probabilities: SSAValue) -> bool:
    """Whether the op multiplies each probability by some factor, as dropout does."""
    if isinstance(op, graph.SelectOp):
        return 0 in map(splat_of, (op.on_true, op.on_false))
    is_quotient = isinstance(op, graph.DivOp) and op.lhs is probabilities
    return is_quotient or isinstance(op, graph.MulOp | graph.CastOp)


def _is_masking(op: Operation) -> bool:
    """Whether the op selects by anything but chance, and so may hide whole rows."""
    if not isinstance(op, graph.SelectOp):
        return False
    test = producer(origin_of(op.condition), graph.CompareOp)
    return not (test and any(isinstance(origin_of(x).owner, graph.RandomOp) for x in test.operands))


def _chain_to(
    value: SSAValue, kind: type[Operation], is_link: _IsLink, room: int = _LONGEST_CHAIN
) -> list[Operation]:
    """The ops from one of this kind to the value, each the only user of the last, or else none.

    Between the two stand links, and reshapes of the leading axes.
    """
    op, shape = value.owner, shape_of(value)
    if not (isinstance(op, Operation) and value.has_one_use() and room):
        return []
    if widened(dtype_of(value)) != FLOAT32:
        return []
    if isinstance(op, kind):
        return [op]
    for x in op.operands:
        if isinstance(op, graph.ReshapeOp):
            goes_on = shape_of(x)[-2:] == shape[-2:]
        else:
            goes_on = is_link(op, x) and shape_of(x) == shape
        if goes_on and (chain := _chain_to(x, kind, is_link, room - 1)):
            return [*chain, op]
    return []


def _through(
    builder: ScoresBuilder, element: SSAValue, chain: Sequence[Operation], shape: Shape
) -> SSAValue:
    """The element after the chain's ops, given that of the first op's result."""
    for before, op in pairwise(chain):
        if not isinstance(op, graph.ReshapeOp | graph.CastOp):
            own = shape_of(op.results[0])
            elements = [
                element if x.owner is before else builder.element(x, own, shape)
                for x in op.operands
            ]
            (element,) = scalar_results(builder.emit, op, elements)
    return element


def _is_plain_product(op: graph.MatmulOp) -> bool:
    """Whether the matmul works in f32 on unpacked operands. A packed one is a layer's weight."""
    is_single = op.working_dtype == FLOAT32 == widened(dtype_of(op.result))
    return is_single and encoding_of(op.rhs) is None and 0 not in shape_of(op.result)


def _factor(emit: Emitter, matrices: SSAValue, is_transposed: object) -> SSAValue:
    """A matmul's operand, with its flag spelled out as a transpose."""
    *batch, rows, columns = range(rank_of(matrices))
    return emit(graph.TransposeOp(matrices, [*batch, columns, rows])) if is_transposed else matrices


def _scoring(
    builder: ScoresBuilder, before: Sequence[Operation], after: Sequence[Operation], shape: Shape
) -> Region | None:
    """The body for the chains from the first matmul to the softmax, and from that to the second."""
    products, score = before[0], builder.product
    assert isinstance(products, graph.MatmulOp)
    if products.epilogue is not None:
        extras = [builder.element(x, shape_of(products.result), shape) for x in products.extras]
        (score,) = builder.emit.inline(products.epilogue, [score, *extras])
    results = [_through(builder, score, before, shape)]
    if not all(isinstance(op, graph.ReshapeOp | graph.CastOp) for op in after[1:]):
        results.append(_through(builder, builder.emit.constant(1, FLOAT32), after, shape))
    return builder.body(results)


@dataclass
class FuseAttention(RewritePattern):
    """matmul(softmax(f(matmul(q, k), m)) * d, v) -> attention(q, k, v) with m, d { f, d }"""

    is_fixed: Callable[[SSAValue], bool]
    """Whether a tensor may be an extra, which gets no gradient."""

    is_training: bool

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.MatmulOp, rewriter: PatternRewriter) -> None:
        if op.transpose_lhs or op.epilogue:
            return
        after = _chain_to(op.lhs, graph.SoftmaxOp, _is_scaling)
        if not (after and isinstance(softmax := after[0], graph.SoftmaxOp)) or softmax.log:
            return
        before = _chain_to(softmax.input, graph.MatmulOp, _is_scoring)
        if not (before and isinstance(products := before[0], graph.MatmulOp)):
            return
        is_together = all(are_placed_together(op, link) for link in (*before, *after))
        if not (is_together and _can_join(products, softmax, op)):
            return
        # A mask for each sequence broadcasts only where the heads have an axis of their own.
        shape = max((shape_of(link.results[0]) for link in (*before, *after)), key=len)
        builder = ScoresBuilder()
        body = _scoring(builder, before, after, shape)
        factors = [*products.operands[:2], op.rhs]
        old = [shape_of(matmul.result)[:-2] for matmul in (products, products, op)]
        shapes = [
            reshaped_operand(own, (*batch, *own[-2:]), (*shape[:-2], *own[-2:]))
            for own, batch in zip(map(shape_of, factors), old, strict=True)
        ]
        is_fixed = all(self.is_fixed(tensor) for tensor, _ in builder.elements)
        if None in shapes or not (builder.fits and is_fixed):
            return
        if self.is_training and not _trains_well(products.rhs, op.rhs, body):
            return
        emit, flags = Emitter(rewriter), (products.transpose_lhs, products.transpose_rhs)
        factors = [
            _factor(emit, emit.reshape(x, new or ()), is_transposed)
            for x, new, is_transposed in zip(
                factors, shapes, (*flags, op.transpose_rhs), strict=True
            )
        ]
        # A select drops the NaN of a row that is masked altogether, and a factor of 0 would not.
        is_safe = bool(softmax.safe) or any(map(_is_masking, after))
        extras, dtype = builder.extras(emit), dtype_of(op.result)
        fused = emit(graph.AttentionOp(factors, extras, body, is_safe, dtype))
        rewriter.replace(op, [], [emit.reshape(fused, shape_of(op.result))])
        for link in reversed((*before, *after)):
            rewriter.erase(link)


def _can_join(products: graph.MatmulOp, softmax: graph.SoftmaxOp, mixing: graph.MatmulOp) -> bool:
    """Whether the shapes and types of the three ops are those of a `graph.attention`."""
    *batch, _, width = shape_of(mixing.result)
    return (
        all(map(_is_plain_product, (products, mixing)))
        and softmax.row_axis == rank_of(softmax.input) - 1
        and list(shape_of(mixing.lhs)[:-2]) == batch
        and max(upper(products.depth), upper(width)) <= WIDEST_HEAD
    )


def _trains_well(keys: SSAValue, values: SSAValue, body: Region | None) -> bool:
    """Whether the body has a gradient, and no factor is a weight, which a matmul serves best."""
    stored = graph.ReadOp | graph.ConstantOp | graph.DequantizeOp
    has_weight = any(isinstance(origin_of(x).owner, stored) for x in (keys, values))
    return not has_weight and (body is None or has_slope(body))


def _grouped(emit: Emitter, x: SSAValue, groups: Shape) -> SSAValue:
    """The matrices with their axis of heads, if they have one, split into the two of `groups`."""
    if rank_of(x) < 3:
        return x
    if matrices := untransposed(x):
        return _factor(emit, _grouped(emit, matrices, groups), is_transposed=True)
    *batch, heads, rows, columns = shape_of(x)
    reshape = producer(x, graph.ReshapeOp)
    shape = (*batch, *((1, 1) if heads == 1 else groups), rows, columns)
    return emit.reshape(reshape.input if reshape else x, shape)


class GroupQueries(RewritePattern):
    """attention(q, merge(broadcast(k)), merge(broadcast(v))) -> merge(attention(split(q), k, v))

    Merging the axes that repeat a head would copy the keys and values. Splitting one is a view.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.AttentionOp, rewriter: PatternRewriter) -> None:
        merge = producer(op.values, graph.ReshapeOp)
        if merge is None or producer(merge.input, graph.BroadcastOp) is None:
            return
        split = shape_of(merge.input)
        if len(groups := split[-4:-2]) < 2 or 1 in groups:
            return
        if shape_of(op.values) != (*split[:-4], prod(groups), *split[-2:]):
            return
        emit = Emitter(rewriter)
        operands = [_grouped(emit, operand, groups) for operand in op.operands]
        grouped = emit(op.with_scoring(operands[:3], operands[3:], op.scores and op.scores.clone()))
        rewriter.replace(op, graph.ReshapeOp(grouped, shape_of(op.result)))


def _varied_values(module: ModuleOp) -> set[SSAValue]:
    """The values that may need a gradient, with all that calls, loads and arguments give."""
    frozen, varied = frozen_variables(module), set[SSAValue]()
    for op in module.walk():
        varied.update(x for block in blocks_of(op) for x in block.args)
        if isinstance(op, graph.TensorOp | graph.FusedOp | HostLoadOp):
            is_varied = not varied.isdisjoint(op.operands)
        else:
            is_varied = not (isinstance(op, graph.ReadOp) and op.symbol in frozen)
        if is_varied:
            varied.update(filter(has_gradient, op.results))
    return varied


@dataclass(frozen=True)
class RecognizeAttentionPass(Pass):
    """Afterwards attention is a `graph.attention` wherever that op has the gradients that it needs.

    So a training step keeps no scores. Masks and dropout are computed in the body, from tensors
    that are linear in the length. Attention stays spelled out if its keys or values are weights, if
    a bias of its scores may train, or if they pass through more than sums, scales, selects,
    extremes and `tanh`. A mask that zeroes probabilities makes the op `safe`.
    """

    name = "graph-recognize-attention"

    def rewrite(self, module: ModuleOp) -> None:
        varied = _varied_values(module)

        def is_fixed(value: SSAValue) -> bool:
            # The results of this pass are newer than the analysis.
            return value not in varied and not isinstance(origin_of(value).owner, graph.AttentionOp)

        fusing = FuseAttention(is_fixed, is_training=True)
        apply_patterns(module, [fusing, InlineMasks(is_fixed), ExpandDropout(), GroupQueries()])


@dataclass(frozen=True)
class FuseAttentionPass(Pass):
    """Afterwards a softmax between two matmuls is a `graph.attention`, if nothing else needs it.

    Cheap masks that differ along both queries and keys are computed in its body. Heads that share
    keys and values read them in one place, with no repeated copy.
    """

    name = "graph-fuse-attention"

    def rewrite(self, module: ModuleOp) -> None:
        fusing = FuseAttention(lambda _: True, is_training=False)
        apply_patterns(module, [fusing, InlineMasks(lambda _: True), GroupQueries()])
