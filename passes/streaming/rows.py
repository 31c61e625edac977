"""Merging the spill buffers into few, whose rows are reused, by a linear scan."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.exchange.transfers import SPILL, BufferOp, MultiOp, RowAccessOp, StoreOp
from ...dialects.graph import placement_of
from ...dialects.module import entry_of
from ...dialects.names import label_of
from ...dialects.syntax import integer
from ...support.errors import ModelError
from ..analysis.blocks import outside_bodies
from ..base import Pass
from ..needs import GRAPH_IR
from ..utils.rewriting import apply_once


@dataclass
class _Pool:
    """The buffer that stands for all of one type and device, with a heap of its free rows."""

    buffer: BufferOp
    rows: int = 0
    free: list[int] = field(default_factory=list[int])

    def take(self) -> int:
        if self.free:
            return heappop(self.free)
        self.rows += 1
        return self.rows - 1


@dataclass
class AssignRow(RewritePattern):
    """load @spill -> load @pool row r, and likewise a store"""

    rows: Mapping[str, tuple[_Pool, int]]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: RowAccessOp, rewriter: PatternRewriter) -> None:
        if op.symbol in self.rows:
            pool, row = self.rows[op.symbol]
            op.buffer, op.row = SymbolRefAttr(pool.buffer.sym_name), integer(row)
            rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class AssignRowsPass(Pass):
    """Afterwards the one-row `spill` buffers of each type and device are rows of one buffer.

    Transfers keep their order, so a row is free for another tensor once its last load has started.
    """

    name = "graph-assign-rows"
    needs = (GRAPH_IR,)

    def rewrite(self, module: ModuleOp) -> None:
        transfers = [op for op in outside_bodies(module) if isinstance(op, RowAccessOp)]
        uses: dict[str, list[RowAccessOp]] = defaultdict(list)
        for op in transfers:
            uses[op.symbol].append(op)
        entry = entry_of(module)
        spills = {
            op.sym_name.data: op
            for op in module.ops
            if isinstance(op, BufferOp) and SPILL in op.attributes
            if _is_plain(op, uses[op.sym_name.data], entry)
        }
        pools: dict[tuple[Attribute, int | None], _Pool] = {}
        rows: dict[str, tuple[_Pool, int]] = {}
        for op in (op for op in transfers if op.symbol in spills):
            symbol, buffer = op.symbol, spills[op.symbol]
            if symbol not in rows:
                pool = pools.setdefault((buffer.type, _device_of(uses[symbol])), _Pool(buffer))
                rows[symbol] = pool, pool.take()
            if op is uses[symbol][-1]:
                pool, row = rows[symbol]
                heappush(pool.free, row)
        if rows:
            apply_once(module, AssignRow(rows))
        for symbol, (pool, _) in rows.items():
            if pool.buffer is spills[symbol]:
                pool.buffer.rows = integer(pool.rows)
            else:
                module.body.block.erase_op(spills[symbol])


def _is_plain(buffer: BufferOp, uses: list[RowAccessOp], entry: Operation | None) -> bool:
    """Whether a buffer has one row, is written first, and is used in no loop, branch or callee."""
    parents = (op.parent_op() for op in uses)
    owners = (op.parent_op() if isinstance(op, MultiOp) else op for op in parents)
    is_fixed = buffer.rows.value.data == 1 and all(op.row_index is None for op in uses)
    is_written = bool(uses) and isinstance(uses[0], StoreOp)
    return is_fixed and is_written and all(owner is entry for owner in owners)


def _device_of(uses: list[RowAccessOp]) -> int | None:
    device = placement_of(uses[0]).device
    for op in uses:
        if (other := placement_of(op).device) != device:
            raise ModelError(
                f"{label_of(op)}: the spill buffer @{op.symbol} is used from devices {device} and "
                f"{other}; give each device its own"
            )
    return device
