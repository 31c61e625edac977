"""The values that one tensor's storage holds while a program writes to its views."""

from collections.abc import Callable, Mapping
from typing import Any

from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.graph import Emitter
from ...dialects.types import shape_of, size_of
from ...support.dims import Span, is_static
from ...support.dtypes import INT64
from ..utils.rewriting import with_operands


class Contents:
    """The current values of a root, and of the chain of its views that was last used.

    A write goes back into the views above it only when something else needs those, so that
    many writes to one view cost no more than one.
    """

    def __init__(self, root: SSAValue, value: SSAValue, sources: Mapping[SSAValue, SSAValue]):
        """`sources` gives what each view's result is a view of."""
        self._sources = sources
        self._chain = {root: value}
        self._changed: set[SSAValue] = set()

    def read(self, emit: Emitter, alias: SSAValue) -> SSAValue:
        """The current value of the root or of a view, which then ends the chain."""
        below: list[SSAValue] = []
        while alias not in self._chain:
            below.append(alias)
            alias = self._sources[alias]
        while next(reversed(self._chain)) is not alias:
            self._write_back(emit)
        value = self._chain[alias]
        for result in reversed(below):
            value = self._chain[result] = emit(with_operands(_view_of(result), [value]))
        return value

    def write(self, emit: Emitter, alias: SSAValue, value: SSAValue) -> None:
        self.read(emit, alias)
        self._chain[alias] = value
        self._changed.add(alias)

    def _write_back(self, emit: Emitter) -> None:
        """Drops the last view of the chain, and carries its changes into its operand."""
        alias, value = self._chain.popitem()
        if alias in self._changed and size_of(alias):
            view, source = _view_of(alias), self._sources[alias]
            self._chain[source] = _INVERSES[type(view)](emit, view, self._chain[source], value)
            self._changed.add(source)
        self._changed.discard(alias)


def _view_of(result: SSAValue) -> graph.ViewOp:
    assert isinstance(result.owner, graph.ViewOp)
    return result.owner


def _reshape_back(emit: Emitter, _view: graph.ViewOp, whole: SSAValue, part: SSAValue) -> SSAValue:
    return emit.reshape(part, shape_of(whole))


def _transpose_back(
    emit: Emitter, view: graph.TransposeOp, _whole: SSAValue, part: SSAValue
) -> SSAValue:
    return emit.transpose(part, view.inverse_perm)


def _scatter_back(emit: Emitter, view: graph.SliceOp, whole: SSAValue, part: SSAValue) -> SSAValue:
    ranges, shape = view.spans, shape_of(whole)
    if size_of(part) == size_of(whole):
        return emit.slice(part, dict(enumerate(ranges)))
    cut = [axis for axis, size in enumerate(shape) if ranges[axis] != Span(0, size)]
    indices = [
        emit.reshape(_positions(emit, ranges[axis]), [ranges[axis].size, *[1] * (cut[-1] - axis)])
        for axis in range(cut[0], cut[-1] + 1)
    ]
    return emit(graph.ScatterOp(graph.Combiner.REPLACE, part, whole, indices, cut[0]))


def _positions(emit: Emitter, positions: Span) -> SSAValue:
    """A span as a tensor: a literal if that is small enough, and else arithmetic on an iota."""
    is_known = is_static((positions.start, positions.size))
    if is_known and positions.size * INT64.itemsize <= graph.MAX_LITERAL_BYTES:
        return emit.constant(positions.positions, INT64)
    steps = graph.MulOp(emit(graph.IotaOp(positions.size)), emit.constant(positions.step, INT64))
    return emit(graph.AddOp(emit(steps), emit.constant(positions.start, INT64)))


_INVERSES: dict[type[Operation], Callable[[Emitter, Any, SSAValue, SSAValue], SSAValue]] = {
    graph.ReshapeOp: _reshape_back,
    # A broadcast that repeats elements is never written.
    graph.BroadcastOp: _reshape_back,
    graph.TransposeOp: _transpose_back,
    graph.SliceOp: _scatter_back,
}
"""The new value of a view's operand, from its old one and the new value of the view."""
