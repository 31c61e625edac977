"""The cost model: what a way of computing would take, before it is compiled in full."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from xdsl.ir import Block

from ...dialects import graph
from ...dialects.types import shape_of, size_of
from ...passes.analysis.blocks import inner_blocks, trip_count
from ...passes.streaming.by_budget.fit_scratch import ScratchRequirement
from ...passes.streaming.by_budget.fit_variables import ResidencyCandidate
from ...support.costs import FLOP_RATE, MEMORY_RATE, disk_seconds
from ...support.plan import Plan

_SMALL = 64 << 10
"""Variables up to this size are not worth a transfer."""

_PACKING_LOSS = 0.06
"""About this share of a full frame lies between its tensors."""


@dataclass(frozen=True)
class Streamable:
    size: int
    seconds: float
    """What a run would spend on its transfers."""

    is_weight: bool
    is_trained: bool

    @classmethod
    def of(cls, unit: ResidencyCandidate) -> "Streamable":
        variable = unit.variable
        return cls(unit.size, unit.seconds, not variable.mutable, bool(variable.trainable))


@dataclass(frozen=True)
class Sketch:
    """A plan's micro-batches, recomputation and pieces, and what follows from them."""

    plan: Plan
    variables: Sequence[Streamable]
    """What is most worth keeping comes first."""

    need: ScratchRequirement
    flops: int

    def shared_out(self, room: int) -> Plan:
        """The plan with the room divided. Scratch comes first, as a spill is a write."""
        sizes = [variable.size for variable in self.variables]
        unspilled = int(self.need.unspilled * (1 + _PACKING_LOSS))
        if sum(sizes) + unspilled <= room:
            resident, scratch = sum(sizes), self.need.unspilled
            return replace(self.plan, resident=resident, scratch=scratch, window=0, outline=True)
        # Much spilling packs worse, and then a little more is cheaper than compiling twice.
        loss = _PACKING_LOSS * (2 if self.need.unspilled > 2 * room else 1)
        most = int((room - min(self._small, room // 8)) / (1 + loss))
        scratch = min(self.need.unspilled + self.plan.window, most)
        resident = room - int(scratch * (1 + loss))
        return replace(self.plan, resident=resident, scratch=scratch)

    def tightened(self, plan: Plan, variables: int, excess: int) -> Plan:
        """Variables give way first. They took so many bytes, with what is computed from them."""
        from_variables = min(excess, max(variables - self._small, 0))
        resident = min(plan.resident, variables) * (variables - from_variables) // max(variables, 1)
        scratch = plan.scratch - (excess - from_variables)
        if not plan.window and from_variables:
            # Now there are loads, and they need room to start early.
            window = self.plan.window
            return replace(
                plan, resident=max(resident - window, 0), scratch=scratch + window, window=window
            )
        return replace(plan, resident=resident, scratch=max(scratch, 0))

    @property
    def _small(self) -> int:
        return sum(variable.size for variable in self.variables if variable.size <= _SMALL)

    def _streamed(self, plan: Plan) -> Iterator[Streamable]:
        left = plan.resident
        for variable in self.variables:
            if variable.size <= left:
                left -= variable.size
            else:
                yield variable

    def kept(self, plan: Plan) -> int:
        """The bytes of the variables that stay."""
        return sum(v.size for v in self.variables) - sum(v.size for v in self._streamed(plan))

    def spilled(self, room: int) -> int:
        plan = self.shared_out(room)
        return max(self.need.unspilled + plan.window - plan.scratch, 0) * plan.micro_batches

    def seconds(self, room: int) -> float:
        """Of a step, if no core is left to hide the transfers."""
        if self.need.least * (1 + _PACKING_LOSS) > room:
            return inf
        spilled, streamed = self.spilled(room), self._streamed(self.shared_out(room))
        disk = disk_seconds(spilled, spilled) + sum(variable.seconds for variable in streamed)
        # Each micro-batch fetches the weights from memory, and adds to their gradients.
        weights = sum(v.size * (4 if v.is_trained else 1) for v in self.variables if v.is_weight)
        return disk + self.flops / FLOP_RATE + self.plan.micro_batches * weights / MEMORY_RATE

    def in_a_loop(self, count: int, trains: bool) -> "Sketch":
        """A guess at the same in so many micro-batches, which all gradients must outlast."""
        gradients = sum(v.size for v in self.variables if v.is_trained and trains)
        largest = 4 * self.plan.piece
        least, unspilled = (
            gradients + min(size, largest + size // count)
            for size in (self.need.least, self.need.unspilled)
        )
        return Sketch(
            replace(self.plan, micro_batches=count, loops=True),
            [
                replace(v, seconds=v.seconds + disk_seconds((count - 1) * v.size, 0))
                if v.is_weight
                else v
                for v in self.variables
            ],
            replace(self.need, least=least, unspilled=unspilled),
            self.flops,
        )


def flops_of(block: Block) -> int:
    total = 0
    for op in block.ops:
        if isinstance(op, graph.MatmulOp):
            total += 2 * size_of(op.result) * shape_of(op.lhs)[-2 if op.transpose_lhs else -1]
        elif isinstance(op, graph.ConvOp):
            total += op.flops
        total += (trip_count(op) or 1) * sum(map(flops_of, inner_blocks(op)))
    return total
