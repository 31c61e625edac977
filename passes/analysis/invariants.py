"""The values that are the same in every run, and which of them are worth materializing."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.specialization import is_closed
from ...dialects.types import bytes_of, most_elements_of
from .variables import frozen_variables

_SMALL_BYTES = 1 << 20
_MAX_GROWTH = 4
MAX_DEQUANTIZED_BYTES = 64 << 10
"""The size of the largest weight that is stored as floats though its file holds integers."""


class Invariants:
    """The set of values that depend only on frozen variables and constants.

    It is computed on demand, so it also answers for ops that are made later. A large dequantised
    weight is left out, so that no pass stores it as floats.
    """

    def __init__(self, module: ModuleOp):
        # What is derived from a weight is kept in memory, which a remote one must not be.
        frozen = frozen_variables(module).items()
        self.frozen = {symbol: op for symbol, op in frozen if not graph.is_remote(op)}
        self._source_size: dict[SSAValue, int | None] = {}

    def __contains__(self, value: SSAValue) -> bool:
        return self.source_size(value) is not None

    def is_worth_materializing(self, value: SSAValue) -> bool:
        """Whether the value is invariant, and is not a small tensor repeated into a huge one."""
        if (source_size := self.source_size(value)) is None:
            return False
        return (
            bytes_of(value) <= _SMALL_BYTES or most_elements_of(value) <= _MAX_GROWTH * source_size
        )

    def source_size(self, value: SSAValue) -> int | None:
        """An estimate of the stored elements that the value comes from, or None if it varies."""
        known, pending = self._source_size, [value]
        while pending:
            current = pending[-1]
            if current in known:
                pending.pop()
            elif not (isinstance(op := current.owner, Operation) and self._can_hoist(op)):
                known[current] = None
            elif unknown := [operand for operand in op.operands if operand not in known]:
                pending += unknown
            else:
                parts = [part for operand in op.operands if (part := known[operand]) is not None]
                known[current] = _source_size(op, parts) if len(parts) == len(op.operands) else None
        return known[value]

    def _can_hoist(self, op: Operation) -> bool:
        if isinstance(op, graph.ReadOp):
            return op.symbol in self.frozen
        if not is_closed(op):
            return False
        if isinstance(op, graph.DequantizeOp):
            return bytes_of(op.result) <= MAX_DEQUANTIZED_BYTES
        if isinstance(op, graph.GatherOp | graph.ScatterOp):
            # A bad index is an error only in a branch or a loop that is entered.
            return isinstance(op.parent_op(), FuncOp)
        return isinstance(op, graph.TensorOp | graph.FusedOp) and len(op.results) == 1


def _source_size(op: Operation, parts: list[int]) -> int:
    size = most_elements_of(op.results[0])
    if isinstance(op, graph.ReadOp | graph.ContractionOp):
        return size
    if isinstance(op, graph.ConstantOp):
        return op.value.elements.size
    return min(size, sum(parts) if isinstance(op, graph.ConcatOp) else max(parts, default=0))
