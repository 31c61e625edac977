"""Moving elementwise ops above reshapes and transposes, to where they can join their producers."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects import graph
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, rank_of, shape_of, size_of
from ...support.dtypes import BFLOAT16, FLOAT32, Shape
from ..analysis.matching import are_placed_together
from ..utils.rewriting import emitter_for, erase_dead, pass_name_on, with_operands
from .epilogues import awaiting_epilogue

_View = graph.ReshapeOp | graph.TransposeOp
_MAX_VIEWS = 4


@dataclass(frozen=True)
class _Source:
    """The origin of an operand: the `views` that lead back from it, and the `value` below them."""

    value: SSAValue
    views: Sequence[_View]


def _source_of(value: SSAValue) -> _Source:
    views: list[_View] = []
    while isinstance(view := value.owner, _View) and len(views) < _MAX_VIEWS:
        views.append(view)
        value = view.input
    return _Source(value, views)


def _shapes_before(shape: Shape, views: Sequence[_View]) -> list[Shape] | None:
    """The shapes that a broadcasting operand has before each view, if it still broadcasts there."""
    shapes: list[Shape] = []
    for view in views:
        spread = Layout.dense(shape).broadcast(shape_of(view.result))
        if isinstance(view, graph.TransposeOp):
            before = spread.select(view.inverse_perm)
        elif (before := spread.reshape(shape_of(view.input))) is None:
            return None
        shapes.append(shape := before.unbroadcast_shape)
    return shapes


def _widening(op: object) -> graph.CastOp | None:
    """The op, if it widens bf16, which is best done by the kernel that reads the result."""
    if not isinstance(op, graph.CastOp):
        return None
    return op if (dtype_of(op.input), dtype_of(op.result)) == (BFLOAT16, FLOAT32) else None


def _undo(emit: graph.Emitter, x: SSAValue, source: _Source) -> SSAValue:
    """Emits the operand as it would be before the source's views, by applying their inverses."""
    if size_of(x) == 1 and rank_of(x) <= rank_of(source.value):
        return x
    if (cast := _widening(x.owner)) and x.has_one_use():
        # The cast stays next to its user, or it would be a kernel of its own.
        return emit.cast(_undo(emit, cast.input, source), FLOAT32)
    shapes = _shapes_before(shape_of(x), source.views)
    assert shapes is not None
    for view, shape in zip(source.views, shapes, strict=True):
        if isinstance(view, graph.TransposeOp):
            x = emit.reshape(x, (1,) * (len(shape) - rank_of(x)) + shape_of(x))
            x = emit.transpose(x, view.inverse_perm)
        else:
            x = emit.reshape(x, shape)
    return x


def _move(op: graph.ElementwiseOp, source: _Source) -> graph.TensorOp:
    """f(view(x), y) -> view(f(x, inverse(y)))"""
    emit = emitter_for(op)
    undone: dict[SSAValue, SSAValue] = {source.views[0].result: source.value}
    for operand in op.operands:
        if operand not in undone:
            undone[operand] = _undo(emit, operand, source)
    moved = with_operands(op, [undone[x] for x in op.operands], shape_of(source.value))
    result = emit(moved)
    for view in reversed(source.views):
        result = emit(with_operands(view, [result]))
    pass_name_on(op, result)
    casts = [cast for x in undone if (cast := _widening(x.owner))]
    Rewriter.replace_op(op, [], [result])
    erase_dead(casts)
    return moved


def move_above_views(block: Block) -> bool:
    """Gives each elementwise op the shape of its best producer. Says whether any op moved.

    The best is the latest that could take it as an epilogue, or else the latest elementwise one.
    """
    priorities: dict[SSAValue, tuple[bool, int]] = {}

    def can_join(op: Operation, source: _Source) -> bool:
        owner = source.value.owner
        if source.value not in priorities or not isinstance(owner, Operation):
            return False
        fits = all(_shapes_before(shape_of(x), source.views) is not None for x in op.operands)
        return fits and are_placed_together(owner, op)

    has_moved = False
    for position, op in enumerate(list(block.ops)):
        if isinstance(op, graph.EpilogueOp) and awaiting_epilogue(op.result):
            priorities[op.result] = (True, position)
        elif isinstance(op, graph.ElementwiseOp) and size_of(op.result) and not _widening(op):
            whole = (x for x in op.operands if shape_of(x) == shape_of(op.result))
            sources = [source for source in map(_source_of, whole) if can_join(op, source)]
            best = max(sources, key=lambda source: priorities[source.value], default=None)
            if best and best.views:
                op, has_moved = _move(op, best), True
            priorities[op.result] = (best is not None and priorities[best.value][0], position)
    return has_moved
