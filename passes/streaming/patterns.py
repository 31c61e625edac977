"""The rewrites that move tensors to disk and back, and the decisions that they carry out.

A policy (`by_phase/` or `by_budget/`) decides what moves and when, and states that in the records
of this module. The patterns are the same under both.
"""

from abc import ABC
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.exchange.transfers import SPILL, BufferOp, LoadOp, LookupOp, StoreOp
from ...dialects.graph import Placement, VariableOp, place
from ...dialects.module import entry_of, symbols_of
from ...dialects.names import TENSOR_NAME, name_tensor
from ...dialects.types import dtype_of, shape_of, tensor_type
from ...support.dtypes import INT64
from ..analysis.blocks import inputs_of
from ..utils.cloning import clone_backward_slice, remap_operands
from ..utils.rewriting import apply_once, inherit


@dataclass(frozen=True)
class Annotations:
    """What a new transfer carries: a source location, a placement, other marks, a tensor name."""

    location: LocationAttr
    placement: Placement = field(default_factory=Placement)
    marks: Mapping[str, Attribute] = field(default_factory=dict[str, Attribute])
    name: str | None = None

    def attach(self, op: Operation, hint: str | None = None) -> None:
        op.location, op.attributes = self.location, dict(self.marks)
        place(op, **vars(self.placement))
        for result in op.results:
            result.name_hint = hint
            if self.name is not None:
                name_tensor(result, self.name)


def replace_value(op: Operation, new: SSAValue, rewriter: PatternRewriter) -> None:
    """Replaces an op by a value. Unlike `rewriter.replace`, it leaves the value's hint alone."""
    rewriter.replace_all_uses_with(op.results[0], new)
    rewriter.erase(op)


@dataclass
class ForwardValue(RewritePattern):
    """x = load @w; f(load @w) -> f(x), and assign @w, x; f(read @w) -> f(x)

    These are redundant load elimination and store-to-load forwarding.
    """

    earlier: Mapping[Operation, Operation]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReadOp | LoadOp, rewriter: PatternRewriter) -> None:
        if source := self.earlier.get(op):
            replace_value(op, (source.results or source.operands)[0], rewriter)


@dataclass(frozen=True)
class VariableTransfer:
    """The decision that a read, an assignment, a gather or a slice of a `part` goes to disk."""

    op: Operation
    variable: VariableOp
    annotations: Annotations
    part: range | None = None


@dataclass
class _VariablePattern(RewritePattern, ABC):
    """A pattern that turns an access to a variable into a transfer."""

    transfers: Mapping[object, list[VariableTransfer]]
    """The decisions, by the op at which the transfer starts."""


class ReadToLoad(_VariablePattern):
    """read @w -> load @w, and slice(read @w) -> load @w part, which starts at the read"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.ReadOp, rewriter: PatternRewriter) -> None:
        for transfer in self.transfers.get(op, ()):
            load = rewriter.insert(LoadOp(transfer.variable, part=transfer.part))
            transfer.annotations.attach(load, op.result.name_hint)
            replace_value(transfer.op, load.result, rewriter)
            rewriter.insertion_point = InsertPoint.after(load)


class AssignToStore(_VariablePattern):
    """assign @w, x -> store x to @w"""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: graph.AssignOp | graph.AssignPartOp, rewriter: PatternRewriter
    ) -> None:
        for transfer in self.transfers.get(op, ()):
            start = op.positions.start if isinstance(op, graph.AssignPartOp) else None
            rewriter.replace(op, store := StoreOp(op.operands[0], transfer.variable, part=start))
            transfer.annotations.attach(store)


class GatherToLookup(_VariablePattern):
    """gather(read @w, indices) -> lookup @w[indices]"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: graph.GatherOp, rewriter: PatternRewriter) -> None:
        for transfer in self.transfers.get(op, ()):
            if dtype_of(indices := op.indices[0]) != INT64:
                inherit(cast := rewriter.insert(graph.CastOp(indices, INT64)), op)
                indices = cast.result
            lookup = rewriter.insert(LookupOp(transfer.variable, indices))
            transfer.annotations.attach(lookup, op.result.name_hint)
            replace_value(op, lookup.result, rewriter)


def make_remote(
    module: ModuleOp, variables: Iterable[VariableOp], transfers: Iterable[VariableTransfer]
) -> None:
    """Declares the variables `remote`, and turns the accesses to them into transfers."""
    for variable in variables:
        variable.remote = UnitAttr()
        variable.attributes.pop(graph.LOCATION, None)
    starts: dict[object, list[VariableTransfer]] = defaultdict(list)
    for transfer in transfers:
        starts[transfer.op.operands[0].owner if transfer.part else transfer.op].append(transfer)
    if starts:
        apply_once(module, ReadToLoad(starts), AssignToStore(starts), GatherToLookup(starts))


class SpillBuffers:
    """Declares a module's `spill` buffers, one for each tensor. `graph-assign-rows` merges them."""

    def __init__(self, module: ModuleOp):
        taken, self._entry = symbols_of(module), entry_of(module)
        self._names = (name for number in count() if (name := f"spill.{number}") not in taken)

    def declare(self, value: SSAValue, axes: Sequence[int] = ()) -> BufferOp:
        """A new buffer for the value, which is stored transposed if `axes` are given."""
        assert self._entry is not None
        shape = [shape_of(value)[axis] for axis in axes]
        type = tensor_type(shape, dtype_of(value)) if axes else value.type
        buffer = BufferOp(next(self._names), 1, type)
        buffer.attributes[SPILL] = UnitAttr()
        Rewriter.insert_op(buffer, InsertPoint.before(self._entry))
        return buffer


@dataclass(frozen=True, eq=False)
class SpilledValue:
    """The decision that a tensor is stored to a buffer, right `after` an op."""

    value: SSAValue
    buffer: BufferOp
    after: Operation
    annotations: Annotations
    axes: Sequence[int] = ()
    """The order of the tensor's axes in memory, if it is not the usual one."""


class Spill(RewritePattern):
    """op -> op; store x to @spill"""

    def __init__(self, spills: Iterable[SpilledValue]):
        self._spills: dict[Operation, list[SpilledValue]] = defaultdict(list)
        for spill in spills:
            self._spills[spill.after].append(spill)
        self.stores: dict[SpilledValue, StoreOp] = {}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for spill in self._spills.get(op, ()):
            rewriter.insertion_point = InsertPoint.after(op)
            stored = _transposed(spill.value, spill.axes, spill.annotations, rewriter)
            self.stores[spill] = rewriter.insert(StoreOp(stored, spill.buffer))
            spill.annotations.attach(self.stores[spill])


@dataclass(frozen=True, eq=False)
class LiveInterval:
    """The decision that a tensor comes into memory for a series of `users`, and then leaves."""

    value: SSAValue
    users: Sequence[Operation]
    source: SpilledValue | VariableOp | Operation
    """Where the tensor comes from: its spill, its variable, or a transfer that is repeated."""

    start: Operation
    """The op before which the transfer starts: the first user, or an earlier op to prefetch."""

    annotations: Annotations
    views: Collection[SSAValue] = ()
    """The views through which the users may read the tensor."""


class Reload(RewritePattern):
    """f(x); g(view(x)) -> y = load; f(y); g(view(y)), where f is the first user of an interval"""

    def __init__(self, intervals: Iterable[LiveInterval]):
        self._intervals: dict[Operation, list[LiveInterval]] = defaultdict(list)
        for interval in intervals:
            self._intervals[interval.users[0]].append(interval)
        self.loads: dict[LiveInterval, Operation] = {}

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        for interval in self._intervals.get(op, ()):
            if isinstance(source := interval.source, SpilledValue):
                load, back = LoadOp(source.buffer), [*map(source.axes.index, sorted(source.axes))]
            else:
                load = LoadOp(source) if isinstance(source, VariableOp) else source.clone()
                back = []
            interval.annotations.attach(load, interval.value.name_hint)
            rewriter.insertion_point = InsertPoint.before(interval.start)
            self.loads[interval] = rewriter.insert(load)
            loaded = _transposed(load.results[0], back, interval.annotations, rewriter)
            clones = {interval.value: loaded}
            for user in interval.users:
                for view in clone_backward_slice(inputs_of(user), interval.views, clones):
                    view.attributes.pop(TENSOR_NAME, None)
                    rewriter.insert(view, InsertPoint.before(user))
                remap_operands(user, clones, rewriter)


def _transposed(
    value: SSAValue, axes: Sequence[int], annotations: Annotations, rewriter: PatternRewriter
) -> SSAValue:
    if not axes:
        return value
    annotations.attach(transpose := rewriter.insert(graph.TransposeOp(value, axes)))
    return transpose.result
