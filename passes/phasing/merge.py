"""Starting neighbouring transfers together."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.graph import micro_batch_of
from ...dialects.transfers import LoadOp, MultiOp, StoreOp
from ..base import Pass, inherit
from .dependences import is_source


@dataclass(frozen=True)
class MergeExchangesPass(Pass):
    """Afterwards two or more loads and stores in a row are one `exchange.multi`.

    It is placed as its last member is. Constants, inputs and reads move ahead of it. A row ends
    at any other op, at a transfer that uses a member's result, and between a transfer of a
    micro-batch and one of none.
    """

    name = "graph-merge-exchanges"

    def rewrite(self, module: ModuleOp) -> None:
        transfers = (op for op in module.walk() if isinstance(op, LoadOp | StoreOp))
        for block in dict.fromkeys(op.parent for op in transfers):
            if block is not None and not isinstance(block.parent_op(), MultiOp):
                for members in list(_neighbours(block)):
                    if len(members) > 1:
                        _merge(members)


def _neighbours(block: Block) -> Iterator[list[Operation]]:
    members: dict[Operation, None] = {}
    for op in block.ops:
        if is_source(op):
            continue
        is_transfer, last = isinstance(op, LoadOp | StoreOp), next(reversed(members), op)
        is_alike = (micro_batch_of(op) is None) == (micro_batch_of(last) is None)
        if not (is_transfer and is_alike) or any(x.owner in members for x in op.operands):
            yield list(members)
            members = {}
        if is_transfer:
            members[op] = None


def _merge(members: list[Operation]) -> None:
    following = members[-1].next_op
    assert following is not None
    loaded = [result for op in members for result in op.results]
    uses = [list(result.uses) for result in loaded]
    for op in members:
        op.detach()
    multi = MultiOp(members)
    inherit(multi, members[-1])
    Rewriter.insert_op(multi, InsertPoint.before(following))
    for old, new, old_uses in zip(loaded, multi.results, uses, strict=True):
        new.name_hint = old.name_hint
        for use in old_uses:
            use.operation.operands[use.index] = new
