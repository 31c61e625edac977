"""Ops whose results follow from attributes and shapes."""

from math import ceil, prod

from ....dialects.graph import CeilOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.literal import MAX_LITERAL_BYTES
from ....support.dims import Size, greatest, is_static
from ....support.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float
from ....support.errors import UnsupportedError
from ....support.sizes import ceil_div
from ..building import sub_byte
from ..building.computed import ListEntry
from ..files.weights import element_type
from ..node import Node, expect, whole
from ..rules import rule

_LISTED = {"value_float": FLOAT32, "value_floats": FLOAT32, "value_int": INT64, "value_ints": INT64}


@rule("Constant")
def constant(node: Node) -> Expr:
    names = [name for name in node.attributes if "value" in name]
    expect(len(names) == 1, f"it must have one value, got {len(names)}")
    if (name := names[0]) in _LISTED:
        values = node.setting(name)
        assert values is not None
        return node.constant(values, _LISTED[name])
    if name != "value":
        raise UnsupportedError(f"a constant with a {name} is not supported")
    weight, may_train = node.weight(name), node.importer.mode != "inference"
    if may_train and is_float(weight.dtype) and node.store.has_taken(node.attributes[name].t):
        return node.importer.read_constant(weight)
    if weight.nbytes > MAX_LITERAL_BYTES:
        return sub_byte.stored(weight, node.importer.read(weight, frozen=True))
    return sub_byte.stored(weight, node.constant(weight.read(), weight.dtype))


@rule("ConstantOfShape")
def constant_of_shape(node: Node, _shape: Expr) -> Expr:
    shape = node.sizes("input")
    if not node.has("value"):
        return node.constant(0, FLOAT32, shape)
    value = node.weight("value")
    own_shape, element = value.unpacked or (value.shape, value.dtype)
    expect(prod(own_shape) == 1, "its value must have one element")
    filled = node.constant(value.read().reshape(()), value.dtype, shape)
    return sub_byte.decoded(filled, element) if value.unpacked else filled


@rule("Shape")
def shape(node: Node, x: Expr) -> Expr:
    return node.constant(x.shape[node.integer("start", 0) : node.integer("end", x.rank)])


@rule("Size")
def size(node: Node, x: Expr) -> Expr:
    return node.constant(x.size)


def _computed_count(
    node: Node, first: ListEntry, end: ListEntry, step: ListEntry, dtype: DType
) -> Size:
    """The length of a range with a bound that depends on data."""
    computed, wide = node.importer.computed, FLOAT64 if is_float(dtype) else INT64
    if isinstance(end, Expr) and not is_float(dtype) and (first, step) == (0, 1):
        return computed.clamped(end, "its length")
    a, b, by = (
        x.cast(wide) if isinstance(x, Expr) else node.constant(x, wide) for x in (first, end, step)
    )
    if isinstance(step, Expr):
        computed.check(by.eq(0).cast(INT64), "the number of zeros in its delta", 0, 0)
    if is_float(dtype):
        return computed.clamped(((b - a) / by).apply(CeilOp), "its length")
    reach = (b - a).where(by > 0, a - b)
    return computed.clamped(((reach - 1) / abs(by).maximum(1) + 1).where(reach > 0), "its length")


@rule("Range")
def arange(node: Node, start: Expr, limit: Expr, delta: Expr) -> Expr:
    bounds = [node.entries_of(x, "its bounds") for x in (start, limit, delta)]
    expect(all(len(bound) == 1 for bound in bounds), "its bounds must have one element each")
    (first,), (end,), (step,) = bounds
    expect(step != 0, "its delta must not be zero")
    if isinstance(first, Expr) or isinstance(end, Expr) or isinstance(step, Expr):
        count = _computed_count(node, first, end, step, start.dtype)
        steps = start.iota(count).cast((wide := start.reshape().widen()).dtype)
        steps = steps * delta.reshape().widen() if isinstance(step, Expr) else steps.scaled(step)
        return (steps if first == 0 else steps + wide).cast(start.dtype)
    if not is_float(start.dtype):
        count = ceil_div(whole(end) - whole(first), whole(step))
    elif is_static((first, end, step)):
        count = ceil((float(end) - float(first)) / float(step))
    else:
        first64, end64, step64 = (x.cast(FLOAT64) for x in (start, limit, delta))
        length = ((end64 - first64) / step64).apply(CeilOp)
        (length,) = node.entries_of(length, "its bounds")
        count = (
            node.importer.computed.clamped(length, "its length")
            if isinstance(length, Expr)
            else whole(length)
        )
    steps = start.iota(greatest(count, 0)).cast(start.widen().dtype).scaled(step)
    return (steps + first if first else steps).cast(start.dtype)


@rule("EyeLike")
def eye_like(node: Node, x: Expr) -> Expr:
    expect(x.rank == 2, "its input must be a matrix")
    dtype = element_type(node.integer("dtype")) if node.has("dtype") else x.dtype
    return (x.positions(1) - x.positions(0)).eq(node.integer("k")).cast(dtype)
