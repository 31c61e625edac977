"""Ops that read or write at computed positions."""

from ....dialects.graph import ArgSortOp, Combiner, TransposeOp, ViewOp
from ....dialects.graph.expr import Expr, normal_axis
from ....dialects.types import size_of
from ....passes.analysis.binds import names_in
from ....passes.analysis.matching import producer
from ....support.dims import greatest
from ....support.dtypes import BOOL, INT64, is_float
from ..node import Node, expect, whole
from ..rules import rule
from .elementwise import floor_mod

_REDUCTIONS = {
    "none": Combiner.REPLACE,
    "add": Combiner.SUM,
    "mul": Combiner.PROD,
    "max": Combiner.MAX,
    "min": Combiner.MIN,
    "mean": Combiner.MEAN,
}


@rule("Gather")
def gather(node: Node, x: Expr, indices: Expr) -> Expr:
    return x.gather([indices], x.axis(node.integer("axis")))


def _element_indices(x: Expr, indices: Expr, axis: int) -> list[Expr]:
    expect(indices.rank == x.rank, f"its indices must have {x.rank} axes, got {indices.rank}")
    return [indices if other == axis else indices.positions(other) for other in range(x.rank)]


def take_along(x: Expr, indices: Expr, axis: int) -> Expr:
    """NumPy's `take_along_axis`."""
    return x.gather(_element_indices(x, indices, axis), 0)


@rule("GatherElements")
def gather_elements(node: Node, x: Expr, indices: Expr) -> Expr:
    return take_along(x, indices, x.axis(node.integer("axis")))


def _coordinates(indices: Expr) -> list[Expr]:
    last = indices.axis(-1)
    return [indices.at(last, position) for position in range(indices.shape[last])]


@rule("GatherND")
def gather_nd(node: Node, x: Expr, indices: Expr) -> Expr:
    coordinates, batch = _coordinates(indices), node.integer("batch_dims", 0)
    expect(0 <= batch < indices.rank, f"batch_dims must be less than {indices.rank}, got {batch}")
    expect(coordinates, "its indices must address at least one axis")
    rows = [x.iota(x.shape[axis]).along(axis, indices.rank - 1) for axis in range(batch)]
    return x.gather([*rows, *coordinates], 0)


def _scatter(node: Node, x: Expr, indices: list[Expr], updates: Expr) -> Expr:
    combiner = node.choice("reduction", _REDUCTIONS, "none")
    if combiner == Combiner.MEAN:
        totals = x.widen() if is_float(x.dtype) else x.cast(INT64)
        totals = totals.scatter(indices, 0, updates.cast(totals.dtype), Combiner.SUM)
        ones = totals.like(1, updates.shape)
        counts = totals.like(1, x.shape).scatter(indices, 0, ones, Combiner.SUM)
        totals = totals if is_float(x.dtype) else totals - floor_mod(totals, counts)
        return (totals / counts).cast(x.dtype)
    if x.dtype == BOOL and combiner != Combiner.REPLACE:
        return x.cast(INT64).scatter(indices, 0, updates.cast(INT64), combiner).cast(BOOL)
    return x.scatter(indices, 0, updates, combiner)


@rule("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    return _scatter(node, x, _element_indices(x, indices, x.axis(node.integer("axis"))), updates)


def _masked_fill(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr | None:
    """scatter_nd(x, transpose(non_zero(mask)), reshape(expand(c))) -> select(mask, c, x)

    This is how PyTorch exports `x[mask] = c`.
    """
    computed, transpose = node.importer.computed, producer(indices.value, TransposeOp)
    mask, fill = transpose and computed.masks.get(transpose.input), updates.value
    while view := producer(fill, ViewOp):
        fill = view.input
    if not mask or size_of(fill) != 1 or node.text("reduction", "none") != "none":
        return None
    if mask.shape != x.shape[: mask.rank]:
        return None
    computed.removable |= names_in(indices.shape)
    mask = mask.reshape(*mask.shape, *[1] * (x.rank - mask.rank))
    return x.wrap(fill).reshape().where(mask, x)


@rule("ScatterND")
def scatter_nd(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    if filled := _masked_fill(node, x, indices, updates):
        return filled
    if coordinates := _coordinates(indices):
        return _scatter(node, x, coordinates, updates)
    # An empty tuple addresses the whole tensor.
    zeros = indices.like(0, indices.shape[:-1])
    return _scatter(node, x.unsqueeze(0), [zeros], updates).squeeze([0])


@rule("TensorScatter")
def tensor_scatter(node: Node, cache: Expr, update: Expr, starts: Expr | None = None) -> Expr:
    axis = cache.axis(node.integer("axis"))
    expect(axis > 0 and update.rank == cache.rank, "its axis must follow the batch in both inputs")
    positions = update.iota(update.shape[axis])
    positions = positions + starts.along(0, axis + 1) if starts else positions
    if node.keyword("mode", "linear", "circular") == "circular":
        positions = floor_mod(positions, cache.shape[axis])
    rows = [cache.iota(cache.shape[outer]).along(outer, axis + 1) for outer in range(axis)]
    return cache.scatter([*rows, positions], 0, update)


@rule("Trilu")
def trilu(node: Node, x: Expr, k: Expr | None = None) -> Expr:
    diagonal = x.positions(x.axis(-1)) - x.positions(x.axis(-2))
    first = k.reshape() if k else 0
    return x.where(diagonal >= first if node.flag("upper") else diagonal <= first, 0)


@rule("OneHot")
def one_hot(node: Node, indices: Expr, depth: Expr, values: Expr) -> Expr:
    sizes = node.bound(node.entries_of(depth.cast(INT64), "its depth"), "its depth")
    expect(len(sizes) == 1, "its depth must have one element")
    size = sizes[0]
    axis = normal_axis(node.integer("axis"), indices.rank + 1)
    indices = indices.cast(INT64).unsqueeze(axis)
    if node.version >= 11:
        indices = (indices + size).where(indices < 0, indices)
    is_hot = indices.eq(indices.iota(size).along(axis, indices.rank))
    return values.at(0, 1).where(is_hot, values.at(0, 0))


def reverse_prefixes(x: Expr, lengths: Expr, time: int, batch: int) -> Expr:
    """Reverses the first `lengths[b]` steps of each sequence `b` along the first two axes."""
    steps, lengths = x.iota(x.shape[time]).along(time, 2), lengths.cast(INT64).along(batch, 2)
    indices = {
        time: (lengths - 1 - steps).where(steps < lengths, steps),
        batch: x.iota(x.shape[batch]).along(batch, 2),
    }
    return x.gather([indices[0], indices[1]], 0)


@rule("ReverseSequence")
def reverse_sequence(node: Node, x: Expr, lengths: Expr) -> Expr:
    time, batch = node.integer("time_axis"), node.integer("batch_axis")
    expect({time, batch} == {0, 1}, "time_axis and batch_axis must be 0 and 1, in either order")
    return reverse_prefixes(x, lengths, time, batch)


@rule("TopK")
def top_k(node: Node, x: Expr, _k: Expr | None = None) -> list[Expr]:
    axis, entries = x.axis(node.integer("axis")), node.entries("k")
    computed = node.importer.computed
    expect(len(entries) == 1, f"'k' must hold one integer, got {len(entries)}")
    count, length = entries[0] if isinstance(entries[0], Expr) else whole(entries[0]), x.shape[axis]
    if isinstance(count, Expr) or computed.among(count, length):
        computed.check(count, "k", 0, length)
        count = computed.count(count, length) if isinstance(count, Expr) else greatest(count, 0)
    else:
        expect(0 <= count <= length, f"k must lie in [0, {length}], got {count}")
    order = x.wrap(ArgSortOp(x.value, axis, descending=bool(node.integer("largest", 1))))
    indices = computed.window(order, axis, 0, count)
    return [take_along(x, indices, axis), indices]
