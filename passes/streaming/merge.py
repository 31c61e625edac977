"""Starting neighbouring transfers together."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.graph import micro_batch_of, placement_of
from ...dialects.transfers import LoadOp, MultiOp, StoreOp
from ..analysis.dependences import is_source
from ..base import Pass
from ..utils.rewriting import inherit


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
        transfers = (op for op in module.walk() if isinstance(op, LoadOp | StoreOp))
        for block in dict.fromkeys(op.parent for op in transfers):
            if block is not None and not isinstance(block.parent_op(), MultiOp):
                for members in list(_neighbours(block)):
                    if len(members) > 1:
                        _merge(members)


class _Group:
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
        """Each phase orders its own micro-batches, whose transfers stay before the next's reads."""
        last = next(reversed(self.members), op)
        is_in_phase = placement_of(op).phase == placement_of(last).phase
        return is_source(op) and (is_in_phase or micro_batch_of(last) is None)


def _row_of(op: LoadOp | StoreOp) -> int | None:
    """None if only the run can tell."""
    return op.row.value.data if op.row_index is None else None


def _neighbours(block: Block) -> Iterator[list[Operation]]:
    group = _Group()
    for op in block.ops:
        if group.is_passed_by(op):
            continue
        if not (isinstance(op, LoadOp | StoreOp) and group.admits(op)):
            yield list(group.members)
            group = _Group()
        if isinstance(op, LoadOp | StoreOp):
            group.add(op)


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
