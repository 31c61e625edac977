"""The data flow through buffers and variables: which stored values each load may give back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from ....dialects.exchange.transfers import LoadOp, LookupOp, MultiOp, RowAccessOp
from ....dialects.graph import AssignOp, ReadOp
from ...analysis.variables import SymbolWriteOp

_ReadingOp = LoadOp | LookupOp | ReadOp


@dataclass(frozen=True)
class Readback:
    """A load or a read, with its reaching definitions: the writes of this run that it may see."""

    op: _ReadingOp
    writes: Sequence[SymbolWriteOp]
    is_certain: bool
    """Whether it gives just the value of the one write, whatever the data."""

    @property
    def value(self) -> SSAValue:
        """What was read, as the ops outside a merged exchange know it."""
        merged = self.op.parent_op()
        if isinstance(merged, MultiOp) and (end := merged.body.block.last_op):
            return dict(zip(end.operands, merged.results, strict=True))[self.op.result]
        return self.op.result


def _address(op: Operation) -> tuple[int, SSAValue | None, range | None] | None:
    """The row, its index and the part that the op reaches, or None if those are not known."""
    if isinstance(op, RowAccessOp):
        return None if op.spans else (op.row.value.data, op.row_index, op.positions)
    return (0, None, None) if isinstance(op, ReadOp | AssignOp) else None


def _are_apart(first: Operation, second: Operation) -> bool:
    a, b = _address(first), _address(second)
    if a is None or b is None or a[1] is not b[1]:
        return False
    parts = a[2] and b[2] and (a[2].stop <= b[2].start or b[2].stop <= a[2].start)
    return a[0] != b[0] or bool(parts)


def readbacks(block: Block) -> Iterator[Readback]:
    """The loads and reads in the block that may see a write of the same run."""
    written: dict[str, list[SymbolWriteOp]] = defaultdict(list)
    nested: set[Operation] = set()
    for outer in block.ops:
        ops = [op for op in outer.walk() if isinstance(op, _ReadingOp | SymbolWriteOp)]
        if not isinstance(outer, MultiOp):
            nested.update(op for op in ops if op is not outer)
            # In a loop, a later write reaches the next trip.
            ops.sort(key=lambda op: isinstance(op, _ReadingOp))
        for op in ops:
            if isinstance(op, SymbolWriteOp):
                written[op.symbol].append(op)
                continue
            writes, is_covered = list[SymbolWriteOp](), False
            for write in (w for w in reversed(written[op.symbol]) if not _are_apart(w, op)):
                writes.append(write)
                is_alike = _address(op) is not None and _address(write) == _address(op)
                if is_covered := is_alike and write not in nested:
                    break
            if writes:
                yield Readback(op, writes, is_covered and len(writes) == 1 and op not in nested)
