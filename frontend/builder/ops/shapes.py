"""Ops that rearrange, pick and reduce along axes."""

from collections.abc import Sequence

from ....dialects import graph
from ....dialects.graph import Combiner
from ....dialects.graph.ops.base import broadcast_shapes
from ....dialects.types import rank_of, static_shape_of
from ..arguments import Ints, axes_of, axis_of, integers_of
from ..blame import blamed, blaming
from ..tensor import (
    Tensor,
    TensorLike,
    emitted,
    first_tensor,
    index_value,
    value_of,
    values_of,
    view_of,
)


@blamed
def reshape(x: Tensor, shape: Ints) -> Tensor:
    """A view of the same elements, in row-major order, under another shape. One size may be -1."""
    return first_tensor(x).reshape(shape)


@blamed
def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in the given order, by default reversed."""
    return first_tensor(x).T if axes is None else first_tensor(x).transpose(axes)


@blamed
def broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    """A view that repeats elements to fill `shape`, and so cannot be written."""
    trace, (value,) = values_of(x)
    if broadcast_shapes([x.shape, wanted := integers_of(shape)]) != wanted:
        raise ValueError(f"shape {list(x.shape)} does not broadcast to {list(wanted)}")
    return view_of(x, trace.emit.broadcast(value, wanted))


@blamed
def concat(tensors: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """A new tensor that joins the tensors along an axis."""
    trace, values = values_of(*tensors)
    return emitted(trace, graph.ConcatOp(values, axis_of(axis, rank_of(values[0]))))


@blamed
def gather(x: Tensor, indices: TensorLike, axis: int = 0) -> Tensor:
    """The slices of `x` at these positions along an axis. Negative ones count from the end."""
    trace, (table,) = values_of(x)
    return emitted(trace, graph.GatherOp(table, [index_value(indices, x)], axis_of(axis, x.ndim)))


concatenate = concat


def _without(result: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    """A reduction's result without the reduced axes, unless `keepdims`."""
    kept = [size for axis, size in enumerate(static_shape_of(result.value)) if axis not in axes]
    return result if keepdims else result.reshape(kept)


def _reduction(combiner: Combiner):
    def op(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        with blaming(str(combiner)):
            value, axes = value_of(x), axes_of(axis, x.ndim)
            return _without(emitted(x.trace, graph.ReduceOp(combiner, value, axes)), axes, keepdims)

    op.__name__ = op.__qualname__ = str(combiner)
    op.__doc__ = f"NumPy's `{combiner}` along the given axes, by default along all."
    return op


sum, mean, prod = _reduction(Combiner.SUM), _reduction(Combiner.MEAN), _reduction(Combiner.PROD)
max, min = _reduction(Combiner.MAX), _reduction(Combiner.MIN)


@blamed
def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The position of the first largest element along an axis."""
    value, axis = value_of(x), axis_of(axis, x.ndim)
    positions = emitted(x.trace, graph.ArgReduceOp(Combiner.MAX, value, axis))
    return _without(positions, [axis], keepdims)
