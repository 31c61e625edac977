"""The hazards of keeping a tensor in the storage of a variable that it comes from or goes to."""

from bisect import bisect_right
from collections import defaultdict

from xdsl.ir import Operation, SSAValue

from ....dialects import graph
from .aliasing import AliasAnalysis
from .liveness import Liveness


class VariableHazards:
    """Decides when a tensor may share a variable's storage, which assignments overwrite."""

    def __init__(self, liveness: Liveness, aliases: AliasAnalysis):
        self._liveness = liveness
        self._touches: dict[str, list[int]] = defaultdict(list)
        self._writes: dict[str, list[int]] = defaultdict(list)
        self._candidates: dict[str, list[tuple[int, SSAValue]]] = defaultdict(list)
        """The values that may lie in each variable, each with the position where it starts."""

        for position, op in enumerate(liveness.ops):
            if isinstance(op, graph.VariableReadingOp | graph.VariableSinkOp):
                (value,) = (*op.operands, *op.results)
                self._candidates[op.symbol].append((position, value))
            for access in aliases.own_accesses(op):
                if isinstance(symbol := access.place.root, str):
                    self._touches[symbol].append(position)
                    if access.writes:
                        self._writes[symbol].append(position)

    def is_overwritten(self, symbol: str, value: SSAValue, since: Operation) -> bool:
        """Whether the variable changes after `since`, while `value` is still needed."""
        writes = self._writes[symbol]
        next_write = bisect_right(writes, self._liveness.position(since))
        return (
            next_write < len(writes) and writes[next_write] < self._liveness.live_range(value).stop
        )

    def may_assign_early(
        self, assign: graph.AssignOp | graph.AssignPartOp, producer: Operation
    ) -> bool:
        """Whether `producer` may write its result to the variable, ahead of the assignment."""
        symbol, position = assign.symbol, self._liveness.position(producer)
        touches = self._touches[symbol]
        return (
            touches[bisect_right(touches, position)] == self._liveness.position(assign)
            and not self.is_overwritten(symbol, assign.value, assign)
            and all(
                since > position or self._liveness.live_range(value).stop <= position + 1
                for since, value in self._candidates[symbol]
            )
        )
