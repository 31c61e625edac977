"""The pass that outlines, and its patterns. In their equations `f` and `g` are one occurrence."""

from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.graph import ConstantOp, micro_batch_of, place
from ...dialects.graph.marks import DEFERRED
from ...dialects.graph.placement import PLACEMENT
from ..base import Pass
from ..utils.rewriting import apply_once
from .extraction import Extraction
from .repeats import find_repeats
from .selection import select
from .sequence import OpSequence


@dataclass
class HoistOperand(RewritePattern):
    """y = f(x); w = read @w; z = g(y, w) -> w = read @w; y = f(x); z = g(y, w)"""

    extraction: Extraction

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if point := self.extraction.hoisted.get(op):
            op.detach()
            rewriter.insert(op, point)


@dataclass
class DeferAssignment(RewritePattern):
    """y = f(x); assign @v, y; z = g(y) -> y = f(x); z = g(y); assign @v, y {deferred}"""

    extraction: Extraction

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if point := self.extraction.deferred.get(op):
            op.detach()
            rewriter.insert(op, point).attributes[DEFERRED] = UnitAttr()


@dataclass
class ReplaceWithCall(RewritePattern):
    """y = f(x); z = g(y, w) -> z = call @outlined(x, w)"""

    extraction: Extraction

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if occurrence := self.extraction.occurrences.get(op):
            results: dict[SSAValue, SSAValue] = {}
            rewriter.insert(self.extraction.call(*occurrence, results))
            for old, new in results.items():
                rewriter.replace_all_uses_with(old, new)
            for member in reversed(self.extraction.ops(*occurrence)):
                rewriter.erase(member)


class ShareArgument(RewritePattern):
    """constant {micro_batch = n} -> constant, if only calls use it, as they have no micro-batch"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConstantOp, rewriter: PatternRewriter) -> None:
        if all(isinstance(use.operation, func.CallOp) for use in op.result.uses):
            place(op, micro_batch=None)
            rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class OutlinePass(Pass):
    """Afterwards each repeated sequence of ops that is worth it is a private function and calls.

    Sequences match if their ops, types, devices, tile sets and data flow agree. Constants and
    variables become arguments, and each call lists the `labels` of the ops that it stands for.
    An assignment from among those ops follows the call, marked `deferred`. A matmul, attention,
    convolution or normalisation is worth 1000 and any other op 0.1. A sequence must be worth more
    than `threshold`, not counting the functions that it calls.

    No sequence spans a change of placement, a host stream or control flow. Calls carry no
    micro-batch, so where there are micro-batches a second round finds repeats among their calls.
    """

    name = "graph-outline"

    threshold: float = 1.0

    def rewrite(self, module: ModuleOp) -> None:
        placed = (op for op in module.walk() if PLACEMENT in op.attributes)
        has_micro_batches = any(micro_batch_of(op) is not None for op in placed)
        for _ in range(2 if has_micro_batches else 1):
            sequence = OpSequence(module)
            repeats = select(sequence, find_repeats(sequence), self.threshold)
            if len(repeats) == 1:
                continue
            extraction = Extraction(module, sequence, repeats)
            functions = [extraction.function(repeat) for repeat in reversed(repeats[1:])]
            if extraction.hoisted or extraction.deferred:
                apply_once(module, HoistOperand(extraction), DeferAssignment(extraction))
            # Last first, so that a call's arguments are still the values that the sequence knows.
            apply_once(module, ReplaceWithCall(extraction), reverse=True)
            # To verify a call, xDSL scans the module from its start.
            Rewriter.insert_op(functions, InsertPoint.at_start(module.body.block))
        if has_micro_batches:
            apply_once(module, ShareArgument())
