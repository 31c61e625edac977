"""Epilogue fusion: elementwise work on an op's result, done before that result reaches memory."""

from collections.abc import Container, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import graph
from ...dialects.types import dtype_of, scalar_type, shape_of
from ..analysis.matching import are_placed_together, producer
from ..base import Pass
from ..needs import FUSED_WORK, VALUES
from ..utils.rewriting import apply_patterns
from .canonical import canonical_body


def awaiting_epilogue(value: SSAValue) -> graph.EpilogueOp | None:
    """The producer of the value, if it can take an epilogue, which would see that same value."""
    op = producer(value, graph.EpilogueOp)
    if op is None or op.epilogue or scalar_type(dtype_of(value)) != scalar_type(op.working_dtype):
        return None
    return None if isinstance(op, graph.ConvOp) and not op.is_plain else op


def epilogue_anchor(
    value: SSAValue, last: Operation, work: Container[Operation]
) -> graph.EpilogueOp | None:
    """The producer of the value, if the ops of `work`, which end in `last`, can be its epilogue."""
    op = awaiting_epilogue(value)
    if op is None or shape_of(value) != shape_of(last.results[0]):
        return None
    is_private = all(use.operation in work for use in value.uses)
    return op if is_private and are_placed_together(op, last) else None


@dataclass
class FuseEpilogue(RewritePattern):
    """fused(matmul(x, w), y) { f } -> matmul(x, w) with y epilogue { f }, and likewise others"""

    positions: Mapping[Operation, int]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.FusedOp, rewriter: PatternRewriter) -> None:
        anchors = [anchor for input in op.inputs if (anchor := epilogue_anchor(input, op, [op]))]
        if not anchors or len(op.outputs) != 1:
            return
        # The anchor moves down to this op, and the latest one moves the least.
        anchor = max(anchors, key=self.positions.__getitem__)
        (_, *extras), body = canonical_body(op.body, op.inputs, first=anchor.result)
        fused = anchor.with_epilogue(extras, body, dtype_of(op.outputs[0]))
        fused.location = anchor.location
        rewriter.replace(op, fused)
        rewriter.erase(anchor)


@dataclass(frozen=True)
class FuseEpiloguesPass(Pass):
    """Afterwards no matmul, conv, pool or normalize is used only by a `graph.fused` of its shape.

    That work has become its epilogue, unless it has several results or other annotations.
    """

    name = "graph-fuse-epilogues"
    needs = (*VALUES, FUSED_WORK)

    def rewrite(self, module: ModuleOp) -> None:
        positions = {op: position for position, op in enumerate(module.walk())}
        apply_patterns(module, [FuseEpilogue(positions)])
