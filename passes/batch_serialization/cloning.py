"""Cloning a segment's ops for one micro-batch, in line or as the body of a loop."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue, Use

from ...dialects import graph
from ...dialects.graph import Combiner, placement_of
from ...dialects.graph.ops.base import replaced
from ...dialects.types import dtype_of, rank_of, shape_of, tensor_type
from ...support.dtypes import INT64, Shape
from ..analysis.matching import splat_of
from ..utils.tiling import COMBINE, PartBuilder
from .analysis import BatchAnalysis, MicroBatch
from .partitions import BatchPartition

ValueMap = dict[SSAValue, SSAValue]
"""What stands for each of some values of the untiled program."""

_Slices = dict[tuple[SSAValue, BatchPartition, int | None], SSAValue]


def initial_carried(
    analysis: BatchAnalysis, builder: PartBuilder, values: Iterable[SSAValue]
) -> ValueMap:
    """Emits the tensors that the first micro-batch takes over, for values built step by step.

    A split reduction starts from its identity, and a result that is filled in from a blank tensor.
    """
    policy, carried = analysis.policy, ValueMap()
    for value in values:
        at, combiner, shape = analysis.tiling_of(value).result, None, shape_of(value)
        if isinstance(at, Combiner):
            if (opener := analysis.openers.get(value)) is None:
                continue
            if isinstance(opener, graph.ScatterOp) and splat_of(opener.input) != 0:
                carried[value] = opener.input
                continue
            combiner = Combiner.SUM if at == Combiner.MEAN else at
        elif policy.is_dynamic and not policy.awaits_gradients:
            shape, _ = at.unmerged(shape, analysis.batch)
        else:
            continue
        init = graph.InitOp(tensor_type(shape, dtype_of(value)), combiner)
        carried[value] = builder.on_behalf_of(value).insert(init).result
    return carried


@dataclass
class MicroBatchCloner:
    """Emits one micro-batch's clones of tiled ops, and the slices that they read."""

    analysis: BatchAnalysis
    micro_batch: MicroBatch
    builder: PartBuilder
    parts: ValueMap
    """This micro-batch's part of each tiled value."""

    carried: ValueMap
    """The accumulators and the partly filled tensors, which pass on to the next micro-batch."""

    index: SSAValue | None = None
    """The micro-batch's number as an operand. Outside a loop it is made when first needed."""

    _slices: _Slices = field(default_factory=_Slices)

    def clone(self, op: Operation) -> None:
        """Emits the op for this micro-batch, and adds to its accumulator if it has one."""
        analysis, self.builder.origin = self.analysis, op
        operands = [self._operand(op, position) for position in range(len(op.operands))]
        accumulated = analysis.accumulator_of.get(op)
        so_far = accumulated and self.carried[accumulated]
        if so_far and isinstance(op, graph.ScatterOp):
            # A scatter adds straight into the accumulator.
            operands[1], so_far = so_far, None
        at, types = analysis.tilings[op].result, op.result_types
        if isinstance(at, BatchPartition):
            types = [tensor_type(self._shape(x, at), dtype_of(x)) for x in op.results]
        clone = type(op).create(
            operands=operands,
            result_types=types,
            properties=dict(op.properties),
            regions=[region.clone() for region in op.regions],
        )
        for old, new in zip(op.results, self.builder.insert(clone).results, strict=True):
            new.name_hint, self.parts[old] = old.name_hint, new
        if isinstance(at, Combiner):
            value, part = op.results[0], self.builder.expr(clone.results[0])
            if at == Combiner.MEAN and (value in analysis.openers or not analysis.is_even):
                part *= self.micro_batch.size / analysis.batch
            self.parts[value] = (COMBINE[at](part.wrap(so_far), part) if so_far else part).value

    def hand_over(self, value: SSAValue) -> None:
        """Puts this micro-batch's part of a value into the tensor that is carried, if one is."""
        if value not in self.carried:
            return
        at, part = self.analysis.tiling_of(value).result, self.parts[value]
        if isinstance(at, BatchPartition):
            emit = self.builder.on_behalf_of(value).emit
            shape, axis = at.unmerged(shape_of(part), self.micro_batch.size)
            operands = emit.reshape(part, shape), self.carried[value], self._index()
            part = emit(graph.DynamicUpdateOp(*operands, axis, *self._step_and_offset(at)))
        self.carried[value] = part

    def _shape(self, value: SSAValue, at: BatchPartition) -> Shape:
        """The shape of this micro-batch's part of a value."""
        shape = shape_of(value)
        length = shape[at.axis] // self.analysis.batch * self.micro_batch.size
        return replaced(shape, at.axis, length)

    def _operand(self, op: Operation, position: int) -> SSAValue:
        value, tiling = op.operands[position], self.analysis.tilings[op]
        if not self.analysis.needs_whole(Use(op, position)):
            return self.parts[value]
        if (at := tiling.operands[position]) is None:
            return value
        if position == tiling.counter:
            shape = self._shape(value, at)
            count = self.builder.expr(value).iota(shape[at.axis]).cast(dtype_of(value))
            return count.along(at.axis, rank_of(value)).broadcast(shape).value
        key = (value, at, placement_of(op).device)
        if key not in self._slices:
            self._slices[key] = self._slice(value, at)
        return self._slices[key]

    def _slice(self, whole: SSAValue, at: BatchPartition) -> SSAValue:
        emit, wanted = self.builder.emit, self._shape(whole, at)
        if isinstance(constant := whole.owner, graph.ConstantOp) and constant.value.is_splat:
            return emit.constant(constant.value.array(()), dtype_of(whole), wanted)
        shape, axis = at.unmerged(shape_of(whole), self.analysis.batch)
        whole, length = emit.reshape(whole, shape), self.micro_batch.size * at.step
        if self.analysis.policy.is_dynamic:
            step, offset = self._step_and_offset(at)
            part = emit(graph.DynamicSliceOp(whole, self._index(), axis, length, step, offset))
        else:
            start = self.micro_batch.start * at.step
            part = emit.slice(whole, {axis: range(start, start + length)})
        return emit.reshape(part, wanted)

    def _step_and_offset(self, at: BatchPartition) -> tuple[int, int]:
        """The coefficients by which the micro-batch starts at `number * step + offset`."""
        step = self.micro_batch.size * at.step
        return step, self.micro_batch.start * at.step - self.micro_batch.number * step

    def _index(self) -> SSAValue:
        if self.index is None:
            self.index = self.builder.emit.constant(self.micro_batch.number, INT64)
            self.index.name_hint = "micro_batch"
        return self.index
