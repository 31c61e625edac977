"""The ops of one micro-batch, whether they stand by themselves or as the body of a loop."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import graph
from ...dialects.graph import Combiner, place, placement_of
from ...dialects.graph.expr import Expr
from ...dialects.graph.ops.base import replaced
from ...dialects.types import dtype_of, rank_of, shape_of, tensor_type
from ...support.dtypes import INT64, Shape
from ..analysis.tiling import COMBINE
from ..utils.rewriting import emitter_at, inherit
from .axes import BatchAxis
from .plan import Piece, Plan


def unmerged(shape: Shape, at: BatchAxis, examples: int) -> tuple[Shape, int]:
    """A shape in which the examples lie one after the other on some axis, and that axis."""
    span = examples * at.stride
    if (outer := shape[at.axis] // span) == 1:
        return shape, at.axis
    return (*shape[: at.axis], outer, span, *shape[at.axis + 1 :]), at.axis + 1


class Writer:
    """Emits ops that inherit from `origin`, as part of one micro-batch or of none."""

    def __init__(self, point: InsertPoint, micro_batch: int | None = None):
        self._micro_batch = micro_batch
        self.origin: Operation
        self.emit = emitter_at(point, self._stamp)

    def _stamp(self, op: Operation) -> None:
        inherit(op, self.origin)
        place(op, micro_batch=self._micro_batch)

    def on_behalf_of(self, value: SSAValue) -> "Writer":
        assert isinstance(value.owner, Operation)
        self.origin = value.owner
        return self

    def tensor(self, value: SSAValue) -> Expr:
        return Expr(value, self.emit)


@dataclass
class MicroBatch:
    """Copies ops for one piece of the batch."""

    plan: Plan
    piece: Piece
    writer: Writer
    wholes: Mapping[SSAValue, SSAValue]
    """What stands for the values that earlier segments made in pieces."""

    own: dict[SSAValue, SSAValue]
    """This micro-batch's piece of each value."""

    carried: dict[SSAValue, SSAValue]
    """The running results and the partly filled tensors, which pass on to the next micro-batch."""

    is_dynamic: bool
    index: SSAValue | None = None
    """The micro-batch's number as an operand. Outside a loop it is made when first needed."""

    _slices: dict[tuple[SSAValue, BatchAxis, int | None], SSAValue] = field(
        default_factory=dict[tuple[SSAValue, BatchAxis, int | None], SSAValue]
    )

    def copy(self, op: Operation, continues: SSAValue | None) -> None:
        """`continues` is the running result that the op takes over, if any."""
        split, self.writer.origin = self.plan.splits[op], op
        operands = [self._operand(op, position) for position in range(len(op.operands))]
        so_far = continues and self.carried[continues]
        if so_far and isinstance(op, graph.ScatterOp):
            operands[1], so_far = so_far, None
        at = split.result
        copy = type(op).create(
            operands=operands,
            result_types=[
                self._type(x, at) if isinstance(at, BatchAxis) else x.type for x in op.results
            ],
            properties=dict(op.properties),
            regions=[region.clone() for region in op.regions],
        )
        self.writer.emit.builder.insert(copy)
        for old, new in zip(op.results, copy.results, strict=True):
            new.name_hint, self.own[old] = old.name_hint, new
        if isinstance(at, Combiner):
            self._contribute(op.results[0], at, so_far)

    def _contribute(self, value: SSAValue, combiner: Combiner, so_far: SSAValue | None) -> None:
        part = self.writer.tensor(self.own[value])
        if combiner == Combiner.MEAN and not self.plan.is_mean_of_means(value):
            part *= self.piece.size / self.plan.batch
        if so_far is not None:
            part = COMBINE[combiner](part.wrap(so_far), part)
        self.own[value] = part.value

    def hand_over(self, value: SSAValue) -> None:
        """Leaves this micro-batch's piece of a value as the next one, or the join, wants it."""
        piece = self.writer.on_behalf_of(value).tensor(self.own[value])
        if (at := self.plan.axis_of(value)) is None:
            if value in self.carried:
                self.carried[value] = piece.value
        elif value in self.carried:
            shape, axis = unmerged(piece.shape, at, self.piece.size)
            update, index = piece.reshape(*shape).value, self._index()
            op = graph.DynamicUpdateOp(update, self.carried[value], index, axis, *self._steps(at))
            self.carried[value] = self.writer.emit(op)

    def _type(self, value: SSAValue, at: BatchAxis) -> TensorType:
        shape = shape_of(value)
        length = shape[at.axis] // self.plan.batch * self.piece.size
        return tensor_type(replaced(shape, at.axis, length), dtype_of(value))

    def _operand(self, op: Operation, position: int) -> SSAValue:
        value, split = op.operands[position], self.plan.splits[op]
        if self.plan.passes_directly(op, position):
            return self.own[value]
        if (at := split.operands[position]) is None:
            return self.wholes.get(value, value)
        if position == split.counter:
            count = self.writer.tensor(value).iota(shape_of(self._type(value, at))[at.axis])
            along = count.cast(dtype_of(value)).along(at.axis, rank_of(value))
            return along.broadcast(shape_of(self._type(value, at))).value
        key = (value, at, placement_of(op).device)
        if key not in self._slices:
            self._slices[key] = self._slice(self.wholes.get(value, value), at)
        return self._slices[key]

    def _slice(self, whole: SSAValue, at: BatchAxis) -> SSAValue:
        emit, wanted = self.writer.emit, shape_of(self._type(whole, at))
        if isinstance(constant := whole.owner, graph.ConstantOp) and constant.value.is_splat:
            return emit.constant(constant.value.array(()), dtype_of(whole), wanted)
        shape, axis = unmerged(shape_of(whole), at, self.plan.batch)
        whole, length = emit.reshape(whole, shape), self.piece.size * at.stride
        if self.is_dynamic:
            part = emit(graph.DynamicSliceOp(whole, self._index(), axis, length, *self._steps(at)))
        else:
            start = self.piece.start * at.stride
            part = emit.slice(whole, {axis: range(start, start + length)})
        return emit.reshape(part, wanted)

    def _steps(self, at: BatchAxis) -> tuple[int, int]:
        """The step and the offset that lead from the micro-batch's number to its position."""
        piece = self.piece
        return piece.size * at.stride, (piece.start - piece.number * piece.size) * at.stride

    def _index(self) -> SSAValue:
        if self.index is None:
            self.index = self.writer.emit.constant(self.piece.number, INT64)
            self.index.name_hint = "micro_batch"
        return self.index
