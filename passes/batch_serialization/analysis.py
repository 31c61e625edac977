"""The decisions of batch serialization: the tiled ops, their segments, and their accumulators."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue, Use

from ...dialects import graph
from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import Combiner, placement_of
from ...dialects.graph.marks import BACKWARD, UPDATE
from ...dialects.types import dtype_of
from ...support.dtypes import widened
from ..analysis import AliasAnalysis
from ..analysis.blocks import without_terminator
from .partitions import BatchOpTiling, BatchPropagation
from .segments import Segment


@dataclass(frozen=True)
class MicroBatch:
    """A run of the batch's examples."""

    number: int
    start: int
    size: int


@dataclass(frozen=True)
class Policy:
    """What the options of the pass allow."""

    count: int
    loops: bool
    is_dynamic: bool
    """Whether slices take the micro-batch's number as an operand, so that all clones are alike."""

    awaits_gradients: bool
    """Whether the block is yet to be differentiated, so no micro-batch may build on another."""

    concat_on_device_change: bool
    concat_on_phase_change: bool

    def allows(self, op: Operation, tiling: BatchOpTiling) -> bool:
        """Whether the op may be tiled so, given the options and the precision of its result."""
        if isinstance(op, DeviceCopyOp):
            return not self.concat_on_device_change
        if isinstance(tiling.result, Combiner):
            dtype = dtype_of(op.results[0])
            is_extreme = tiling.result in (Combiner.MAX, Combiner.MIN)
            # Each partial result would be rounded to 16 bits.
            if dtype != widened(dtype) and not is_extreme:
                return False
            # Equal maxima share their gradient evenly only if one op sees them all.
            if self.awaits_gradients and (is_extreme or isinstance(op, graph.ScatterOp)):
                return False
        return UPDATE not in op.attributes

    def accumulates(self, op: Operation) -> bool:
        """Whether partial results go into an accumulator, and not into one reduction at the end."""
        is_forward_reduction = isinstance(op, graph.ReduceOp) and BACKWARD not in op.attributes
        return self.loops or not (self.awaits_gradients or is_forward_reduction)

    def device_of(self, op: Operation) -> int | None:
        return placement_of(op).device if self.concat_on_device_change else None

    def segment_key(self, op: Operation) -> tuple[int | None, int | None]:
        """The phase and device that a segment's ops share. Phases run in turn, joined or not."""
        return placement_of(op).phase, self.device_of(op)

    def context_of(self, op: Operation) -> tuple[int | None, int | None]:
        """The phase and device within which micro-batches pass between segments without a join."""
        return placement_of(op).phase if self.concat_on_phase_change else None, self.device_of(op)


class BatchAnalysis:
    """The decisions for one block, which the patterns carry out.

    Segments are formed greedily in block order. A segment ends where an op needs the whole of
    something that the segment computes, or where the placement changes.
    """

    def __init__(self, module: ModuleOp, block: Block, inputs: dict[SSAValue, int], policy: Policy):
        self.policy = policy
        found = BatchPropagation(module, block, inputs, policy.allows)
        self.batch, self.tilings, self._wanted_by = found.size, found.tilings, found.wanted_by
        size, larger = divmod(self.batch, policy.count)
        starts = [n * size + min(n, larger) for n in range(policy.count)]
        self.micro_batches = [MicroBatch(n, at, size + (n < larger)) for n, at in enumerate(starts)]
        self.is_even = larger == 0
        """Whether all micro-batches have one size, so that a mean is the mean of their means."""

        self.openers: dict[SSAValue, Operation] = {}
        """For each accumulated value, the op that first adds to it in a micro-batch."""

        self._terms: set[SSAValue] = set()
        """The partial sums that go straight into the accumulator of a larger sum."""

        self._segment_of: dict[Operation, Segment] = {}
        self._aliases = AliasAnalysis(module)
        self.segments = [Segment(self._aliases)]
        for op in without_terminator(block):
            self._add(op)
        self.accumulator_of = {op: value for value, op in self.openers.items()}
        self.segment_ending_at = {x.ops[-1]: (x, x.divided()[1]) for x in self.segments if x.inside}
        """Each segment by its last op, with its schedule: all its ops but those that run first."""

    def _add(self, op: Operation) -> None:
        """Appends an op to the last segment, or to a new one."""
        segment = self.segments[-1]
        terms = self._continued_sums(op)
        if terms and op not in self.tilings:
            self.tilings[op] = BatchOpTiling([None, None], Combiner.SUM)
        if op not in self.tilings:
            segment.add_outside(op)
            return
        wholes = [x for n, x in enumerate(op.operands) if not self._matches(x, op, n)]
        must_wait = segment.completes(x for x in wholes if x not in terms)
        if must_wait or not self._is_placed_in(op, segment):
            self.segments.append(segment := Segment(self._aliases))
            terms = ()
        segment.add_inside(op)
        self._segment_of[op] = segment
        if isinstance(self.tilings[op].result, Combiner) and self.policy.accumulates(op):
            openers = [self.openers.pop(term) for term in terms]
            self.openers[op.results[0]] = openers[0] if openers else op
            self._terms.update(terms)

    def _is_placed_in(self, op: Operation, segment: Segment) -> bool:
        first = next(iter(segment.inside), op)
        return self.policy.segment_key(first) == self.policy.segment_key(op)

    def _continued_sums(self, op: Operation) -> Sequence[SSAValue]:
        """The accumulated sums that the op adds to, as for a tied weight. All share one tensor."""
        segment = self.segments[-1]

        def is_open(x: SSAValue) -> bool:
            if x not in self.openers or not segment.makes(x) or not x.has_one_use():
                return False
            return self.tiling_of(x).result == Combiner.SUM and x.type == op.result_types[0]

        if isinstance(op, graph.ScatterOp) and op in self.tilings and is_open(op.input):
            return [op.input] if self.tilings[op].result == Combiner.SUM else []
        if not isinstance(op, graph.AddOp) or op in self.tilings:
            return []
        is_term = isinstance(op.rhs.owner, graph.ContractionOp | graph.ReduceOp)
        fits = is_term and all(map(is_open, op.operands)) and self._is_placed_in(op, segment)
        return op.operands if fits else []

    def tiling_of(self, value: SSAValue) -> BatchOpTiling:
        assert isinstance(value.owner, Operation)
        return self.tilings[value.owner]

    def _matches(self, value: SSAValue, user: Operation, position: int) -> bool:
        """Whether the value is computed in the partition that the user wants."""
        wanted = self._wanted_by(user, position)
        return value.owner in self.tilings and self.tiling_of(value).result == wanted

    def needs_whole(self, use: Use) -> bool:
        """Whether a use takes the whole value, and not each micro-batch's own part of it."""
        value, user = use.operation.operands[use.index], use.operation
        if value in self._terms:
            return False
        if not self._matches(value, user, use.index):
            return True
        op, policy = value.owner, self.policy
        assert isinstance(op, Operation)
        is_apart = op not in self._segment_of[user].inside
        return is_apart and (policy.loops or policy.context_of(op) != policy.context_of(user))

    def needed_whole(self, segment: Segment) -> list[SSAValue]:
        """The values of a segment whose micro-batches must be put together."""
        results = (x for op in segment.inside for x in op.results)
        return [x for x in results if x in self.openers or any(map(self.needs_whole, x.uses))]
