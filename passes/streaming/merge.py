"""Starting neighbouring transfers together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from ...dialects.exchange.transfers import LoadOp, MultiOp, StoreOp
from ...dialects.graph import micro_batch_of, placement_of
from ..analysis.blocks import outside_bodies
from ..analysis.dependences import is_source
from ..base import Pass
from ..utils.rewriting import apply_once, inherit


@dataclass
class MergeTransfers(RewritePattern):
    """load a; store b -> multi { load a; store b }"""

    groups: Mapping[Operation, list[Operation]]
    """The transfers that start together, by the last of them."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if members := self.groups.get(op):
            point = InsertPoint.after(op)
            for member in members:
                member.detach()
            inherit(multi := rewriter.insert(MultiOp(members), point), op)
            loaded, body = (x for member in members for x in member.results), multi.body.block
            for old, new in zip(loaded, multi.results, strict=True):
                new.name_hint = old.name_hint
                rewriter.replace_uses_with_if(
                    old, new, lambda use: use.operation.parent is not body
                )


@dataclass(frozen=True)
class MergeExchangesPass(Pass):
    """Afterwards two or more loads and stores in a row are one `exchange.multi`.

    It is placed as its last member is. Constants, inputs and reads move ahead of it. A group ends
    at any other op, and at a transfer that uses a member's result or may load a row that a member
    stores. The transfers of micro-batches merge only with each other, and not across the reads
    that open another phase.
    """

    name = "graph-merge-exchanges"

    def rewrite(self, module: ModuleOp) -> None:
        transfers = (op for op in outside_bodies(module) if isinstance(op, LoadOp | StoreOp))
        blocks = {op.parent for op in transfers if not isinstance(op.parent_op(), MultiOp)}
        groups = {ops[-1]: ops for b in blocks if b for ops in _neighbours(b) if len(ops) > 1}
        if groups:
            apply_once(module, MergeTransfers(groups))


class _Group:
    """Transfers that can start together, and the rows that they store."""

    def __init__(self) -> None:
        self.members: dict[Operation, None] = {}
        self._stored: dict[str, set[int | None]] = defaultdict(set)

    def admits(self, op: LoadOp | StoreOp) -> bool:
        if (micro_batch_of(op) is None) != (micro_batch_of(next(iter(self.members), op)) is None):
            return False
        rows, row = self._stored[op.symbol], _row_of(op)
        is_stored = bool(rows) if row is None else row in rows or None in rows
        uses_result = any(operand.owner in self.members for operand in op.operands)
        return not (uses_result or (is_stored and isinstance(op, LoadOp)))

    def add(self, op: LoadOp | StoreOp) -> None:
        self.members[op] = None
        if isinstance(op, StoreOp):
            self._stored[op.symbol].add(_row_of(op))

    def is_passed_by(self, op: Operation) -> bool:
        """Whether the op is a source that may move ahead of the group.

        Each phase orders its own micro-batches, so their transfers stay before the next's reads.
        """
        last = next(reversed(self.members), op)
        is_in_phase = placement_of(op).phase == placement_of(last).phase
        return is_source(op) and (is_in_phase or micro_batch_of(last) is None)


def _row_of(op: LoadOp | StoreOp) -> int | None:
    """The row that a transfer addresses, or None if an index decides that at run time."""
    return op.row.value.data if op.row_index is None else None


def _neighbours(block: Block) -> Iterator[list[Operation]]:
    """The longest series of transfers that can start together, found greedily."""
    group = _Group()
    for op in block.ops:
        if group.is_passed_by(op):
            continue
        if not (isinstance(op, LoadOp | StoreOp) and group.admits(op)):
            yield list(group.members)
            group = _Group()
        if isinstance(op, LoadOp | StoreOp):
            group.add(op)
