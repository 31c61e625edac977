"""What runs on micro-batches, in which segments, and how the results come together again."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ...dialects.exchange import DeviceCopyOp
from ...dialects.graph import Combiner, placement_of
from ...dialects.graph.marks import BACKWARD, UPDATE
from ...dialects.types import dtype_of
from ...support.dtypes import widened
from ..analysis import AliasAnalysis
from ..analysis.invariants import Invariants
from ..analysis.variables import variables_of
from .axes import BatchAxes, BatchAxis, Split
from .segments import Segment

_EXTREMES = (Combiner.MAX, Combiner.MIN)


@dataclass(frozen=True)
class Piece:
    """The examples of one micro-batch."""

    number: int
    start: int
    size: int


def pieces_of(batch: int, count: int) -> list[Piece]:
    """Sizes differ by one at most, and the larger come first."""
    sizes = [batch // count + (number < batch % count) for number in range(count)]
    return [
        Piece(*item) for item in zip(range(count), [0, *accumulate(sizes)], sizes, strict=False)
    ]


@dataclass(frozen=True)
class Policy:
    """The choices that shape a plan."""

    count: int
    loops: bool
    awaits_gradients: bool
    """The block may still be differentiated, so no micro-batch may build on the one before."""

    concat_on_device_change: bool
    concat_on_phase_change: bool

    def allows(self, op: Operation, split: Split) -> bool:
        if isinstance(op, DeviceCopyOp):
            return not self.concat_on_device_change
        if isinstance(split.result, Combiner):
            # Each partial result would be rounded to 16 bits.
            dtype = dtype_of(op.results[0])
            if dtype != widened(dtype) and split.result not in _EXTREMES:
                return False
            # Equal maxima share their gradient evenly only if one op sees them all.
            if self.awaits_gradients and (
                split.result in _EXTREMES or isinstance(op, graph.ScatterOp)
            ):
                return False
        return UPDATE not in op.attributes

    def accumulates(self, op: Operation) -> bool:
        """Whether partial results go into a running one, and not into one combiner at the end."""
        is_forward_reduction = isinstance(op, graph.ReduceOp) and BACKWARD not in op.attributes
        return self.loops or not (self.awaits_gradients or is_forward_reduction)

    def device_of(self, op: Operation) -> int | None:
        return placement_of(op).device if self.concat_on_device_change else None

    def segment_key(self, op: Operation) -> tuple[int | None, int | None]:
        """Phases run one after the other, whether or not the batch is joined between them."""
        return placement_of(op).phase, self.device_of(op)

    def context_of(self, op: Operation) -> tuple[int | None, int | None]:
        """Micro-batches pass from op to op only where this stays the same."""
        return placement_of(op).phase if self.concat_on_phase_change else None, self.device_of(op)


class Plan:
    """The decisions for one block. It changes nothing."""

    def __init__(self, module: ModuleOp, block: Block, inputs: dict[SSAValue, int], policy: Policy):
        weights = {symbol for symbol, op in variables_of(module).items() if op.trainable}

        def is_learned(op: Operation) -> bool:
            return isinstance(op, graph.ReadOp) and op.symbol in weights

        self.policy = policy
        self._axes = BatchAxes(block, inputs, is_learned, Invariants(module), policy.allows)
        self.batch, self.splits = self._axes.size, self._axes.splits
        self.pieces = pieces_of(self.batch, policy.count)
        self.openers: dict[SSAValue, Operation] = {}
        """For each running result, the op at which a micro-batch takes it over."""

        self._terms: set[SSAValue] = set()
        self._segment_of: dict[Operation, Segment] = {}
        self._aliases = AliasAnalysis(module)
        self.segments = [Segment(self._aliases)]
        for op in list(block.ops)[:-1]:
            self._add(op)

    def _add(self, op: Operation) -> None:
        segment = self.segments[-1]
        terms = self._continued_sums(op)
        if terms and op not in self.splits:
            self.splits[op] = Split([None, None], Combiner.SUM)
        if op not in self.splits:
            segment.add_outside(op)
            return
        wholes = [x for n, x in enumerate(op.operands) if not self._matches(x, op, n)]
        must_wait = segment.completes(x for x in wholes if x not in terms)
        if must_wait or not self._is_placed_in(op, segment):
            self.segments.append(segment := Segment(self._aliases))
            terms = ()
        segment.add_inside(op)
        self._segment_of[op] = segment
        if isinstance(self.splits[op].result, Combiner) and self.policy.accumulates(op):
            openers = [self.openers.pop(term) for term in terms]
            self.openers[op.results[0]] = openers[0] if openers else op
            self._terms.update(terms)

    def _is_placed_in(self, op: Operation, segment: Segment) -> bool:
        first = next(iter(segment.inside), op)
        return self.policy.segment_key(first) == self.policy.segment_key(op)

    def _continued_sums(self, op: Operation) -> Sequence[SSAValue]:
        """The running sums that the op adds to, as for a tied weight. They need only one tensor."""
        segment = self.segments[-1]

        def is_open(x: SSAValue) -> bool:
            if x not in self.openers or not segment.makes(x) or not x.has_one_use():
                return False
            return self.split_of(x).result == Combiner.SUM and x.type == op.result_types[0]

        if isinstance(op, graph.ScatterOp) and op in self.splits and is_open(op.input):
            return [op.input] if self.splits[op].result == Combiner.SUM else []
        if not isinstance(op, graph.AddOp) or op in self.splits:
            return []
        is_term = isinstance(op.rhs.owner, graph.ContractionOp | graph.ReduceOp)
        fits = is_term and all(map(is_open, op.operands)) and self._is_placed_in(op, segment)
        return op.operands if fits else []

    def split_of(self, value: SSAValue) -> Split:
        assert isinstance(value.owner, Operation)
        return self.splits[value.owner]

    def _matches(self, value: SSAValue, user: Operation, position: int) -> bool:
        """Whether the value is made in the pieces that the user wants."""
        wanted = self._axes.wanted_by(user, position)
        return value.owner in self.splits and self.split_of(value).result == wanted

    def passes_directly(self, user: Operation, position: int) -> bool:
        """Whether each micro-batch of the user reads what that micro-batch made, without a join."""
        value = user.operands[position]
        if value in self._terms:
            return True
        if not self._matches(value, user, position):
            return False
        op = value.owner
        assert isinstance(op, Operation)
        if self._segment_of[op] is self._segment_of[user]:
            return True
        return not self.policy.loops and self.policy.context_of(op) == self.policy.context_of(user)

    def needed_whole(self, segment: Segment) -> list[SSAValue]:
        return [
            x
            for op in segment.inside
            for x in op.results
            if x in self.openers
            or not all(self.passes_directly(use.operation, use.index) for use in x.uses)
        ]

    def is_mean_of_means(self, value: SSAValue) -> bool:
        """Other means over the batch are sums, in which each micro-batch has its size's share."""
        return value not in self.openers and self.batch % len(self.pieces) == 0

    def axis_of(self, value: SSAValue) -> BatchAxis | None:
        """Where the micro-batches of a split op's result lie, unless they are partial results."""
        result = self.split_of(value).result
        return result if isinstance(result, BatchAxis) else None
