"""The cost model: what a way of computing would take, before it is compiled in full."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from xdsl.ir import Block

from ...dialects import graph
from ...dialects.graph.marks import SPECULATIVE
from ...dialects.types import shape_of, size_of
from ...passes.analysis.blocks import inner_blocks, trip_count
from ...passes.streaming.by_budget.fit_scratch import ScratchRequirement
from ...passes.streaming.by_budget.fit_variables import ResidencyCandidate
from ...support.costs import FLOP_RATE, MEMORY_RATE, disk_seconds
from ...support.dims import upper
from ...support.plan import Plan

_SMALL = 64 << 10
"""The size up to which a variable is not worth a transfer."""

_PACKING_LOSS = 0.06
"""The share of a full frame that is lost to fragmentation, roughly."""


@dataclass(frozen=True)
class Streamable:
    """A variable, or a piece of one, that may stay in memory or stream."""

    size: int
    seconds: float
    """What a run would spend on its transfers."""

    is_weight: bool
    is_trained: bool
    is_speculative: bool
    """Whether a step writes it to disk even if it is resident, to be able to go back."""

    @classmethod
    def of(cls, candidate: ResidencyCandidate) -> "Streamable":
        variable = candidate.variable
        return cls(
            candidate.size,
            candidate.seconds,
            not variable.mutable,
            bool(variable.trainable),
            SPECULATIVE in variable.attributes,
        )


@dataclass(frozen=True)
class CostEstimate:
    """The memory and time that follow from a plan's micro-batches, recomputation and pieces."""

    plan: Plan
    variables: Sequence[Streamable]
    """The variables, with what is most worth keeping first."""

    scratch: ScratchRequirement
    flops: int
    ops: int = 0
    """The ops after fusion, unless this is a guess."""

    def shared_out(self, capacity: int) -> Plan:
        """The plan with the capacity divided. Scratch comes first, as a spill is a write."""
        sizes = [variable.size for variable in self.variables]
        unspilled = int(self.scratch.unspilled * (1 + _PACKING_LOSS))
        if sum(sizes) + unspilled <= capacity:
            resident, scratch = sum(sizes), self.scratch.unspilled
            return replace(self.plan, resident=resident, scratch=scratch, window=0, outline=True)
        # Spilling packs worse, and then a little more is cheaper than compiling twice.
        loss = _PACKING_LOSS * (2 if self.scratch.unspilled > 2 * capacity else 1.5)
        most = int((capacity - self.plan.resident) / (1 + loss))
        if (scratch := self.scratch.unspilled + self.plan.window) >= most:
            return replace(self.plan, scratch=most)
        # A few buffers pack worst of all, but take little.
        margin = max(int(scratch * loss), min(scratch // 3, capacity // 64))
        resident = max(capacity - scratch - margin, self.plan.resident)
        return replace(self.plan, resident=resident, scratch=scratch)

    def tightened(self, plan: Plan, variables: int, excess: int) -> Plan:
        """The plan less `excess` bytes: of resident variables first, and then of scratch.

        `variables` is what the resident ones took, with all that is computed from them.
        """
        from_variables = min(excess, max(variables - small_bytes(self.variables), 0))
        resident = min(plan.resident, variables) * (variables - from_variables) // max(variables, 1)
        scratch = max(plan.scratch - (excess - from_variables), 0)
        if not plan.window and from_variables:
            # Now there are loads, and they need room to start early.
            window = self.plan.window
            return replace(
                plan, resident=max(resident - window, 0), scratch=scratch + window, window=window
            )
        return replace(plan, resident=resident, scratch=scratch)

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

    def gain(self, plan: Plan, fuller: Plan, capacity: int) -> float:
        """The share of a step's time that a plan with more resident variables saves."""
        before, after = (sum(v.seconds for v in self._streamed(x)) for x in (plan, fuller))
        return (before - after) / self.seconds(capacity)

    def spilled(self, capacity: int) -> int:
        plan = self.shared_out(capacity)
        return max(self.scratch.unspilled + plan.window - plan.scratch, 0) * plan.micro_batches

    def undo_seconds(self, capacity: int) -> float:
        """The time that a step takes to save the speculative variables that are resident."""
        streamed = self._streamed(self.shared_out(capacity))
        size, remote = (
            sum(v.size for v in group if v.is_speculative and v.size > _SMALL)
            for group in (self.variables, streamed)
        )
        return disk_seconds(0, size - remote)

    def seconds(self, capacity: int) -> float:
        """The time of a step, if no core is left to hide the transfers."""
        if self.scratch.least * (1 + _PACKING_LOSS) > capacity:
            return inf
        spilled, streamed = self.spilled(capacity), self._streamed(self.shared_out(capacity))
        disk = disk_seconds(spilled, spilled) + sum(variable.seconds for variable in streamed)
        disk += self.undo_seconds(capacity)
        # Each micro-batch fetches the weights from memory, and adds to their gradients.
        weights = sum(v.size * (4 if v.is_trained else 1) for v in self.variables if v.is_weight)
        return disk + self.flops / FLOP_RATE + self.plan.micro_batches * weights / MEMORY_RATE

    def deferred(self) -> "CostEstimate":
        """A guess at the costs if the updates wait, and gradients take the place of activations."""
        gradients = sum(v.size for v in self.variables if v.is_trained)
        unspilled = max(self.scratch.unspilled, gradients + self.scratch.least)
        return CostEstimate(
            replace(self.plan, deferred=True),
            [replace(v, is_speculative=False) for v in self.variables],
            replace(self.scratch, unspilled=unspilled),
            self.flops,
        )

    def in_a_loop(self, count: int, trains: bool) -> "CostEstimate":
        """A guess at the costs in a loop of micro-batches, which all gradients must outlast."""
        gradients = sum(v.size for v in self.variables if v.is_trained and trains)
        largest = 4 * self.plan.piece
        least, unspilled = (
            gradients + min(size, largest + size // count)
            for size in (self.scratch.least, self.scratch.unspilled)
        )
        return CostEstimate(
            replace(self.plan, micro_batches=count, loops=True, deferred=trains),
            [
                replace(v, seconds=v.seconds + disk_seconds((count - 1) * v.size, 0))
                if v.is_weight
                else v
                for v in self.deferred().variables
            ],
            replace(self.scratch, least=least, unspilled=unspilled),
            self.flops,
        )


def small_bytes(variables: Sequence[Streamable]) -> int:
    """The size of all the variables that are not worth a transfer."""
    return sum(variable.size for variable in variables if variable.size <= _SMALL)


def flops_of(block: Block) -> int:
    """The operations of a block's products, with open sizes at their upper bounds."""
    total = 0
    for op in block.ops:
        if isinstance(op, graph.MatmulOp):
            total += upper(2 * size_of(op.result) * op.depth)
        elif isinstance(op, graph.QuantizedMatmulOp):
            total += upper(2 * size_of(op.result) * shape_of(op.lhs)[-1])
        elif isinstance(op, graph.ConvOp | graph.HasScoreBody):
            total += upper(op.flops)
        total += (trip_count(op) or 1) * sum(map(flops_of, inner_blocks(op)))
    return total
