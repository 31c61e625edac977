"""Emitting a stretch of ops piece by piece: all of them on one piece, and then on the next."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from .....dialects import graph
from .....dialects.collectives import AllReduceOp
from .....dialects.graph import Combiner
from .....dialects.graph.expr import Expr, concat
from .....dialects.graph.marks import PIECE
from .....dialects.graph.ops.base import replaced
from .....dialects.syntax import integer
from .....dialects.types import dtype_of, shape_of, tensor_type
from .....support.dtypes import Shape, accumulator
from ....analysis.matching import producer
from ....analysis.tiling import COMBINE
from ....utils.rewriting import emitter_at, inherit, pass_name_on, with_operands
from .across import Across, Joining
from .pieces import Division, Way, way_to


@dataclass
class Pieces:
    division: Division
    values: list[SSAValue] = field(default_factory=list[SSAValue])


@dataclass
class Step:
    """An op that runs on pieces."""

    op: Operation
    way: Way
    rule: Across[Any] | None = None
    readable: Container[SSAValue] = ()
    """The reads among its operands whose variable has not changed since."""

    so_far: Expr | None = None


class Writer:
    """Emits ops in front of another, on behalf of the ops that they stand for."""

    def __init__(
        self,
        before: Operation,
        pieces: dict[SSAValue, Pieces],
        light: Container[SSAValue],
        variables: dict[str, graph.VariableOp],
    ):
        """`light` holds the values whose parts are best made afresh from their operands."""
        self._pieces, self._light, self._variables = pieces, light, variables
        self._emit = emitter_at(InsertPoint.before(before), self._stamp)
        self._origin, self._number = before, None
        self._parts: dict[tuple[object, int, range], SSAValue] = {}

    def _stamp(self, op: Operation) -> None:
        inherit(op, self._origin)
        if self._number is not None:
            op.attributes[PIECE] = integer(self._number)

    def _tensor(self, value: SSAValue) -> Expr:
        return Expr(value, self._emit)

    def write(self, steps: Sequence[Step]) -> None:
        count = len(steps[0].way)
        for number in range(count):
            self._number = number if number + 1 < count else None
            self._parts.clear()
            for step in steps:
                self._origin = step.op
                self._advance(step, number)
        for step in steps:
            if step.so_far is not None:
                self._origin = step.op
                self._finish(step, step.so_far)

    def join(self, value: SSAValue) -> None:
        """Afterwards the value's users read a concatenation of its pieces."""
        assert isinstance(value.owner, Operation)
        pieces, self._origin = self._pieces.pop(value), value.owner
        _stand_in(self._emit.concat(pieces.values, pieces.division.axis), value.owner)

    def _advance(self, step: Step, number: int) -> None:
        op, result = step.op, step.way.result
        operands = [
            self._part(x, at.axis, at.ranges[number], step.readable) if at else x
            for x, at in zip(op.operands, step.way.operands, strict=True)
        ]
        position, division = next(
            ((n, at) for n, at in enumerate(step.way.operands) if at), (0, result)
        )
        assert isinstance(division, Division)
        positions = division.ranges[number]
        if isinstance(op, graph.AssignOp):
            variable = self._variables[op.symbol]
            self._emit.builder.insert(graph.AssignPartOp(variable, operands[0], positions.start))
            return
        if isinstance(op, AllReduceOp):
            total = self._emit.builder.insert(AllReduceOp(operands[0], op.replicas.value.data))
            self._pieces[op.result].values.append(total.result)
            return
        assert isinstance(op, graph.TensorOp)
        if step.rule is not None:
            made = step.rule.take(self._tensor(operands[position]), positions)
        elif isinstance(result, Division):
            made = self._copy(op, operands, _shape(op.result, result.axis, result.ranges[number]))
        else:
            made = self._combined(step, op, operands, len(positions) / division.bounds[-1])
        if isinstance(result, Division):
            made.value.name_hint = op.result.name_hint
            self._pieces[op.result].values.append(made.value)
        else:
            step.so_far = made

    def _copy(self, op: graph.TensorOp, operands: Sequence[SSAValue], shape: Shape) -> Expr:
        return self._tensor(self._emit(with_operands(op, operands, shape)))

    def _combined(
        self, step: Step, op: graph.TensorOp, operands: Sequence[SSAValue], share: float
    ) -> Expr:
        combiner, dtype = step.way.result, dtype_of(op.result)
        assert isinstance(combiner, Combiner)
        dtype = accumulator(dtype) if isinstance(op, graph.ContractionOp) else dtype
        copy = with_operands(op, operands)
        Rewriter.replace_value_with_new_type(copy.result, tensor_type(shape_of(op.result), dtype))
        term = self._tensor(self._emit(copy)).scaled(share if combiner == Combiner.MEAN else 1)
        return term if step.so_far is None else COMBINE[combiner](step.so_far, term)

    def _finish(self, step: Step, last: Expr) -> None:
        whole = step.rule.finish(last) if isinstance(step.rule, Joining) else last
        _stand_in(whole.cast(dtype_of(step.op.results[0])).value, step.op)

    def _part(
        self, value: SSAValue, axis: int, positions: range, readable: Container[SSAValue] = ()
    ) -> SSAValue:
        # A read for each piece, so that no old value of the variable outlives a piece's update.
        read = producer(value, graph.ReadOp) if axis == 0 and value in readable else None
        if (key := (read.symbol if read else value, axis, positions)) not in self._parts:
            if read:
                value = self._emit.builder.insert(graph.ReadOp(self._variables[read.symbol])).result
            self._parts[key] = self._new_part(value, axis, positions)
        return self._parts[key]

    def _new_part(self, value: SSAValue, axis: int, positions: range) -> SSAValue:
        op, shape = value.owner, _shape(value, axis, positions)
        if pieces := self._pieces.get(value):
            return self._recut(pieces, positions)
        if isinstance(op, graph.ConstantOp) and op.value.is_splat:
            return self._emit.constant(op.value.array(()), dtype_of(value), shape)
        if isinstance(op, graph.InitOp):
            init = graph.InitOp(
                tensor_type(shape, dtype_of(value)), op.combiner and op.combiner.data
            )
            return self._emit.builder.insert(init).result
        if value in self._light:
            if isinstance(op, graph.IotaOp):
                return (self._tensor(value).iota(len(positions)) + positions.start).value
            assert isinstance(op, graph.TensorOp)
            if way := way_to(op, Division(axis, (positions.start, positions.stop))):
                operands = zip(op.operands, way.operands, strict=True)
                parts = [self._part(x, at.axis, at.ranges[0]) if at else x for x, at in operands]
                return self._copy(op, parts, shape).value
        return self._emit.slice(value, {axis: positions})

    def _recut(self, pieces: Pieces, wanted: range) -> SSAValue:
        axis, parts = pieces.division.axis, list[Expr]()
        for value, held in zip(pieces.values, pieces.division.ranges, strict=False):
            start, stop = max(held.start, wanted.start), min(held.stop, wanted.stop)
            if start < stop:
                local = range(start - held.start, stop - held.start)
                parts.append(self._tensor(value).slice({axis: local}))
        return concat(parts, axis).value


def _shape(value: SSAValue, axis: int, positions: range) -> Shape:
    return replaced(shape_of(value), axis, len(positions))


def _stand_in(new: SSAValue, old: Operation) -> None:
    pass_name_on(old, new)
    old.results[0].replace_all_uses_with(new)
