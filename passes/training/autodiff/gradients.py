"""Adding up the contributions to each value's gradient."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from xdsl.ir import Operation, SSAValue

from ....dialects.graph import (
    AddOp,
    Combiner,
    Emitter,
    InitOp,
    ScatterOp,
    micro_batch_of,
    place,
    placement_of,
)
from ....dialects.graph.expr import Expr
from ....dialects.graph.ops.base import replaced
from ....dialects.types import dtype_of, shape_of, tensor_type
from ....support.dims import Span, greatest, surely, upper
from ....support.dtypes import Shape, widened
from ...analysis.batch.membership import is_shared
from .site import Contribution, Scattered, Sliced


class Gradients:
    """The gradient of each value, summed so far.

    Sparse contributions wait until the sum is needed, so that they can share one tensor.
    """

    def __init__(self, emit: Emitter):
        self._emit = emit
        self._dense: dict[SSAValue, SSAValue] = {}
        self._sliced: dict[SSAValue, list[Sliced]] = defaultdict(list)
        self._scattered: dict[SSAValue, list[Scattered]] = defaultdict(list)

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._dense or value in self._sliced or value in self._scattered

    def add(self, value: SSAValue, part: Contribution) -> None:
        if not isinstance(part, Sliced) and value not in self._dense and is_shared(value):
            self._start_running_sum(value)
        match part:
            case Sliced():
                self._sliced[value].append(part)
            case Scattered() if is_shared(value):
                self._dense[value] = _scattered(self._emit, part, self._dense[value])
            case Scattered():
                self._scattered[value].append(part)
            case Expr():
                summed = _unbroadcast(part, shape_of(value)).cast(widened(dtype_of(value)))
                self._add_dense(value, summed.value)

    def take(self, value: SSAValue) -> SSAValue:
        """The whole gradient, once nothing more will be added. It is zero if nothing was."""
        emit, shape = self._emit, shape_of(value)
        for parts in _layers(self._sliced.pop(value, [])):
            for part in _joined(emit, parts, shape):
                self._add_dense(value, _embedded(emit, part, shape))
        total = self._dense.pop(value, None) or emit.constant(0, widened(dtype_of(value)), shape)
        for part in self._scattered.pop(value, []):
            total = _scattered(emit, part, total)
        if value.name_hint and not total.name_hint:
            total.name_hint = f"d_{value.name_hint}"
        return total

    def _start_running_sum(self, value: SSAValue) -> None:
        """Starts the sum at zero, so that the first micro-batch adds to it as the others do."""
        zeros = InitOp(tensor_type(shape_of(value), widened(dtype_of(value))), Combiner.SUM)
        self._dense[value] = self._emit.builder.insert(zeros).result
        place(zeros, micro_batch=None)

    def _add_dense(self, value: SSAValue, part: SSAValue) -> None:
        so_far = self._dense.get(value)
        self._dense[value] = self._emit(AddOp(so_far, part)) if so_far else part


def _unbroadcast(g: Expr, shape: Shape) -> Expr:
    """The gradient summed over the axes along which an operand of this shape was broadcast."""
    aligned = (1,) * (len(g.shape) - len(shape)) + shape
    repeated = [axis for axis, size in enumerate(aligned) if size == 1 != g.shape[axis]]
    return g.sum(repeated).reshape(*shape)


def _scattered(emit: Emitter, part: Scattered, total: SSAValue) -> SSAValue:
    return emit(ScatterOp(Combiner.SUM, part.updates, total, part.indices, part.axis))


def _layers(parts: Sequence[Sliced]) -> Iterable[list[Sliced]]:
    """Groups the slices so that no group has the same one twice, as after two equal splits."""
    layers, seen = defaultdict[int, list[Sliced]](list), Counter[tuple[Span, ...]]()
    for part in parts:
        seen[key := tuple(part.ranges)] += 1
        layers[seen[key]].append(part)
    return layers.values()


def _join(emit: Emitter, parts: Sequence[SSAValue], axis: int) -> SSAValue:
    """Concatenates parts. Micro-batches are joined on their device, so that one copy leaves it."""
    whole = emit.concat(parts, axis)
    ops = [x.owner for x in (whole, parts[0], parts[-1]) if isinstance(x.owner, Operation)]
    if len(ops) == 3 and micro_batch_of(ops[1]) != micro_batch_of(ops[2]):
        where = placement_of(ops[1])
        place(ops[0], phase=where.phase, device=where.device, micro_batch=None)
    return whole


def _joined(emit: Emitter, parts: Sequence[Sliced], shape: Shape) -> Sequence[Sliced]:
    """The slices as one slice, if they adjoin along an axis as a split's do, or else unchanged."""
    for axis in range(len(shape) if len(parts) > 1 else 0):
        ordered = sorted(parts, key=lambda part, axis=axis: upper(part.ranges[axis].start))
        ranges = list(ordered[0].ranges)
        start = stop = ranges[axis].start
        for part in ordered:
            ranges[axis] = Span(stop, part.ranges[axis].size)
            if list(part.ranges) != ranges:
                break
            stop += ranges[axis].size
        else:
            ranges[axis] = Span.between(start, stop)
            return [Sliced(_join(emit, [part.part for part in ordered], axis), ranges)]
    return parts


def _embedded(emit: Emitter, sliced: Sliced, shape: Shape) -> SSAValue:
    """A tensor of this shape that holds the slice at its positions, and zeros elsewhere."""
    x = sliced.part
    if not all(sliced.ranges):
        return emit.constant(0, dtype_of(x), shape)
    for axis, positions in enumerate(sliced.ranges):
        if positions.step < 0:
            x, positions = emit.flip(x, [axis]), positions.reversed
        if positions.step > 1:
            sizes = shape_of(x)
            x = emit.reshape(x, (*sizes[: axis + 1], 1, *sizes[axis + 1 :]))
            x = emit.pad(x, axis + 1, (0, positions.step - 1))
            x = emit.reshape(x, replaced(sizes, axis, positions.size * positions.step))
            if surely(1, positions.size):
                x = emit.slice(x, {axis: Span(0, positions.last - positions.start + 1)})
        # A slice that may be empty may start anywhere, and its last zeros may pass the end.
        before = greatest(positions.start, 0)
        after = greatest(shape[axis] - before - shape_of(x)[axis], 0)
        x = emit.slice(emit.pad(x, axis, (before, after)), {axis: Span(0, shape[axis])})
    return x
