"""Cloning a segment's ops for one piece."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from math import prod

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from .....dialects import graph
from .....dialects.exchange.collectives import AllReduceOp
from .....dialects.graph import Combiner
from .....dialects.graph.expr import Expr, concat
from .....dialects.graph.ops.base import replaced
from .....dialects.types import dtype_of, shape_of, tensor_type
from .....support.dims import Size, Span, is_static
from .....support.dtypes import accumulator
from ....utils.rewriting import with_operands
from ....utils.tiling import COMBINE, PartBuilder
from .analysis import PieceSegment, SplitAnalysis, SplitOp
from .partitions import PiecePartition, tiling_to

Pieces = dict[SSAValue, tuple[PiecePartition, list[SSAValue]]]
"""The partition of each tiled value, and those of its pieces that have been emitted."""

_Slices = dict[tuple[SSAValue | str, int, Span], SSAValue]


@dataclass
class PieceCloner:
    """Emits one piece's clones of tiled ops, and the slices that they read."""

    analysis: SplitAnalysis
    segment: PieceSegment
    number: int
    builder: PartBuilder
    pieces: Pieces
    carried: dict[Operation, Expr]
    """The partial result of each split reduction, which passes on to the next piece."""

    _slices: _Slices = field(default_factory=_Slices)

    def clone(self, tiled: SplitOp) -> None:
        """Emits the op for this piece, and notes the piece or the partial result that it gives."""
        op, result, builder = tiled.op, tiled.tiling.result, self.builder
        builder.origin, positions = op, tiled.tiling.leading.spans[self.number]
        operands = [
            self._slice(x, at.axis, at.spans[self.number], tiled.readable) if at else x
            for x, at in zip(op.operands, tiled.tiling.operands, strict=True)
        ]
        if isinstance(op, graph.AssignOp):
            variable = self.analysis.variables[op.symbol]
            builder.insert(graph.AssignPartOp(variable, operands[0], int(positions.start)))
            return
        if isinstance(op, AllReduceOp):
            made = builder.insert(AllReduceOp(operands[0], op.replicas.value.data)).result
        elif tiled.custom:
            piece = builder.expr(operands[tiled.custom.POSITION])
            made = tiled.custom.take(piece, positions.positions).value
        elif isinstance(result, PiecePartition):
            made = self._on_piece(op, operands, result.axis, result.spans[self.number])
        else:
            made = self._accumulate(tiled, operands, positions.size)
        if isinstance(result, PiecePartition):
            self.pieces.setdefault(op.results[0], (result, []))[1].append(made)
            if not isinstance(op, AllReduceOp):
                made.name_hint = op.results[0].name_hint
        else:
            self.carried[op] = builder.expr(made)

    def _on_piece(
        self, op: Operation, operands: Sequence[SSAValue], axis: int, positions: Span
    ) -> SSAValue:
        assert isinstance(op, graph.TensorOp)
        shape = replaced(shape_of(op.result), axis, positions.size)
        return self.builder.emit(with_operands(op, operands, shape))

    def _accumulate(self, tiled: SplitOp, operands: Sequence[SSAValue], length: Size) -> SSAValue:
        """Emits a partial result and adds it to those before. A mean weighs it by its `length`."""
        op, combiner, total = tiled.op, tiled.tiling.result, tiled.tiling.leading.bounds[-1]
        assert isinstance(combiner, Combiner)
        assert isinstance(op, graph.TensorOp)
        so_far = self.carried.get(op)
        if combiner == Combiner.MEAN and not is_static((length, total)):
            # A piece may be empty, and then has no mean.
            assert isinstance(op, graph.ReduceOp)
            axes, shape = op.axes.get_values(), shape_of(op.input)
            term = self.builder.expr(operands[0]).sum(axes) / prod(shape[axis] for axis in axes)
            return (term if so_far is None else so_far + term).value
        clone, dtype = with_operands(op, operands), dtype_of(op.result)
        dtype = accumulator(dtype) if isinstance(op, graph.ContractionOp) else dtype
        Rewriter.replace_value_with_new_type(clone.result, tensor_type(shape_of(op.result), dtype))
        share = int(length) / int(total) if combiner == Combiner.MEAN else 1
        term = self.builder.expr(self.builder.emit(clone)).scaled(share)
        return (term if so_far is None else COMBINE[combiner](so_far, term)).value

    def _slice(
        self, value: SSAValue, axis: int, positions: Span, readable: Container[SSAValue] = ()
    ) -> SSAValue:
        """A run of a value's positions along an axis, emitted once for this piece."""
        # Each piece reads the variable anew, so that no old value outlives a piece's update.
        read = value.owner if axis == 0 and value in readable else None
        source = read.symbol if isinstance(read, graph.ReadOp) else value
        if (key := (source, axis, positions)) not in self._slices:
            if isinstance(source, str):
                value = self.builder.insert(graph.ReadOp(self.analysis.variables[source])).result
            self._slices[key] = self._new_slice(value, axis, positions)
        return self._slices[key]

    def _new_slice(self, value: SSAValue, axis: int, positions: Span) -> SSAValue:
        """Emits a slice, if possible without the whole value: from its pieces, or made afresh."""
        op, emit = value.owner, self.builder.emit
        shape = replaced(shape_of(value), axis, positions.size)
        if value in self.segment.in_pieces:
            partition, pieces = self.pieces[value]
            if not partition.is_static:
                return pieces[partition.spans.index(positions)]
            parts = list[Expr]()
            for piece, held in zip(pieces, partition.spans, strict=False):
                start, stop = max(held.start, positions.start), min(held.stop, positions.stop)
                if start < stop:
                    local = Span.between(start - held.start, stop - held.start)
                    parts.append(self.builder.expr(piece).slice({axis: local}))
            return concat(parts, axis).value
        if isinstance(op, graph.ConstantOp) and op.value.is_splat:
            return emit.constant(op.value.array(()), dtype_of(value), shape)
        if isinstance(op, graph.InitOp) and value not in self.pieces:
            type, combiner = tensor_type(shape, dtype_of(value)), op.combiner and op.combiner.data
            return self.builder.insert(graph.InitOp(type, combiner)).result
        if value in self.analysis.rematerializable:
            if isinstance(op, graph.IotaOp):
                return (self.builder.expr(value).iota(positions.size) + positions.start).value
            assert isinstance(op, Operation)
            if tiling := tiling_to(op, PiecePartition(axis, (positions.start, positions.stop))):
                pairs = zip(op.operands, tiling.operands, strict=True)
                operands = [self._slice(x, at.axis, at.spans[0]) if at else x for x, at in pairs]
                return self._on_piece(op, operands, axis, positions)
        return emit.slice(value, {axis: positions})
