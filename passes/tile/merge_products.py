"""Horizontal fusion: products of one input run side by side, with no barrier between them."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import compress, product

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import tile
from ...dialects.names import LABELS, from_labels, to_labels
from ..analysis import AliasAnalysis, CallExpansion
from ..analysis.levels import has_offsets
from ..base import Pass
from ..needs import TILE_IR
from ..utils.rewriting import apply_once


def _next_step(op: Operation) -> Operation | None:
    following = op.next_op
    while isinstance(following, tile.StorageOp | tile.ViewOp):
        following = following.next_op
    return following


@dataclass
class MergeProducts(RewritePattern):
    """set { x @ a }, set { x @ b } -> set { x @ a, x @ b }, if neither needs the other's result"""

    aliases: AliasAnalysis
    emptied: set[Operation]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: tile.ComputeSetOp, rewriter: PatternRewriter) -> None:
        later = _next_step(op)
        if isinstance(later, tile.ComputeSetOp) and self._are_siblings(op, later):
            # They move down, past the views that the later product's operands are.
            for codelet in (codelets := op.codelets):
                codelet.detach()
            Rewriter.insert_op(codelets, InsertPoint.at_start(later.body.block))
            rewriter.notify_op_modified(later)
            self.emptied.add(op)

    def _are_siblings(self, first: tile.ComputeSetOp, second: tile.ComputeSetOp) -> bool:
        codelets = [*first.codelets, *second.codelets]
        if not all(isinstance(x, tile.MatmulOp | tile.QuantizedMatmulOp) for x in codelets):
            return False
        pairs = product(self.aliases.accesses(first), list(self.aliases.accesses(second)))
        return len({self.aliases.place(x.inputs[0]) for x in codelets}) == 1 and not any(
            (a.writes or b.writes) and a.place.overlaps(b.place) for a, b in pairs
        )


def _drop_labels(expansion: CallExpansion, dropped: Container[Operation]) -> None:
    """Takes the labels of some steps out of the lists that calls have."""

    def kept(function: Operation) -> Iterator[bool]:
        for op in function.walk():
            if callee := expansion.callee(op):
                yield from kept(callee)
            elif expansion.size(op):
                yield op not in dropped

    for call in (op for function in expansion.functions for op in function.walk()):
        if (callee := expansion.callee(call)) and (labels := from_labels(call)):
            call.attributes[LABELS] = to_labels(compress(labels, kept(callee)))


@dataclass(frozen=True)
class MergeProductsPass(Pass):
    """Afterwards consecutive, independent products of one first factor are one compute set.

    Such are a layer's queries, keys and values. Each weight stays where it lies, and the set has
    the last product's label. Nothing changes once buffers have their offsets.
    """

    name = "tile-merge-products"
    needs = (TILE_IR,)

    def rewrite(self, module: ModuleOp) -> None:
        if has_offsets(module):
            return
        aliases = AliasAnalysis(module)
        expansion = CallExpansion(aliases.symbols)
        apply_once(module, pattern := MergeProducts(aliases, set()))
        _drop_labels(expansion, pattern.emptied)
        for op in pattern.emptied:
            Rewriter.erase_op(op)
