"""The ops of `ai.graphcore` that make tensors, address their parts, and use remote buffers."""

from collections.abc import Iterator

from xdsl.ir import SSAValue

from ....dialects import graph
from ....dialects.exchange.transfers import BufferOp, LoadOp, StoreOp
from ....dialects.graph.expr import Expr
from ....dialects.types import tensor_type
from ....support.dtypes import DTYPES, INT64, is_integer
from ..building.importer import Unknown
from ..node import Node, expect
from ..rules import rule

_DATA_TYPES = {6: DTYPES["i32"], 8: DTYPES["ui32"], 11: DTYPES["f32"], 12: DTYPES["f16"]}
"""The element types by PopART's numbers, which are not ONNX's."""


@rule("ai.graphcore.Init")
def init(node: Node) -> Expr:
    """Zeros, whatever the `init_type`, so that a run never depends on what memory held before."""
    number, shape = node.integer("data_type"), node.integers("shape")
    axis = node.integer("batch_axis", -1)
    expect(number in _DATA_TYPES, f"data_type must be one of {[*_DATA_TYPES]}, got {number}")
    expect(node.integer("init_type", 0) in (0, 1), "init_type must be 0 (none) or 1 (zero)")
    expect(min(shape, default=0) >= 0, f"its shape must not be negative, got {shape}")
    expect(-1 <= axis < len(shape), f"batch_axis {axis} is out of range for {len(shape)} axes")
    type = tensor_type(shape, _DATA_TYPES[number])
    zeros = graph.InitOp(type, graph.Combiner.SUM, None if axis < 0 else axis)
    return node.importer.insert(zeros)[0]


def _starts(node: Node, x: Expr, index: Expr) -> Iterator[tuple[int, Expr]]:
    """Each of the node's axes, with the start of its part. The hint `noOverlap` is ignored."""
    axes = [x.axis(axis) for axis in node.integers("axes")]
    expect(len(set(axes)) == len(axes), f"its axes must differ, got {axes}")
    is_fit = is_integer(index.dtype) and index.size == len(axes)
    expect(is_fit, f"its index must hold {len(axes)} integer(s), one for each of its axes")
    known, starts = node.importer.evaluate(index), index.cast(INT64).reshape(len(axes))
    for n, axis in enumerate(axes):
        yield axis, starts.at(0, n) if isinstance(known, Unknown) else node.constant(known.flat[n])


def _sizes(node: Node, default: list[int] | None = None) -> list[int]:
    sizes, count = node.integers("sizes", default), len(node.integers("axes"))
    expect(
        len(sizes) == count and min(sizes, default=0) >= 0, f"it needs {count} size(s) from 0 on"
    )
    return sizes


@rule("ai.graphcore.DynamicSlice")
def dynamic_slice(node: Node, x: Expr, index: Expr) -> Expr:
    for (axis, start), size in zip(_starts(node, x, index), _sizes(node), strict=True):
        x = x.wrap(graph.DynamicSliceOp(x.value, start.value, axis, size))
    return x


@rule("ai.graphcore.DynamicUpdate")
def dynamic_update(node: Node, x: Expr, index: Expr, update: Expr) -> Expr:
    starts, parts = list(_starts(node, x, index)), [x]
    expect(update.rank == x.rank, f"its update needs {x.rank} axes, got {update.rank}")
    sizes = [int(update.shape[axis]) for axis, _ in starts]
    expect(_sizes(node, sizes) == sizes, f"its sizes must be those of its update, {sizes}")
    for (axis, start), size in zip(starts[:-1], sizes, strict=False):
        parts.append(x.wrap(graph.DynamicSliceOp(parts[-1].value, start.value, axis, size)))
    for (axis, start), part in reversed(list(zip(starts, parts, strict=False))):
        update = x.wrap(graph.DynamicUpdateOp(update.value, part.value, start.value, axis))
    return update


@rule("ai.graphcore.DynamicAdd")
def dynamic_add(node: Node, x: Expr, index: Expr, update: Expr) -> Expr:
    part = dynamic_slice(node, x, index)
    shapes = f"{[*part.shape]}, got {[*update.shape]}"
    expect(update.shape == part.shape, f"its update must have the shape of its part, {shapes}")
    return dynamic_update(node, x, index, part + update)


@rule("ai.graphcore.DynamicZero")
def dynamic_zero(node: Node, x: Expr, index: Expr) -> Expr:
    return dynamic_update(node, x, index, x.like(0, dynamic_slice(node, x, index).shape))


def _row_of(node: Node, x: Expr, row: Expr | None) -> tuple[BufferOp, int, SSAValue | None]:
    """The node's buffer, and the row in it. The first node to name a buffer decides its type."""
    number = node.integer("bufferid")
    expect(number >= 0, f"bufferid must not be negative, got {number}")
    buffer = node.importer.buffer(number, x.value.type)
    expect(buffer.type == x.value.type, f"buffer {number} holds {buffer.type}, got {x.value.type}")
    if row is None:
        return buffer, 0, None
    expect(is_integer(row.dtype) and row.size == 1, "its row must be one integer")
    if isinstance(known := node.importer.evaluate(row), Unknown):
        return buffer, 0, row.cast(INT64).value
    expect(known.item() == 0, f"row {known.item()} is out of range: buffer {number} has one row")
    return buffer, 0, None


@rule("ai.graphcore.RemoteStore")
def remote_store(node: Node, x: Expr, row: Expr | None = None) -> list[Expr]:
    return node.importer.insert(StoreOp(x.value, *_row_of(node, x, row)))


@rule("ai.graphcore.RemoteLoad", "ai.graphcore.RemoteLoadInplace")
def remote_load(node: Node, x: Expr, row: Expr | None = None) -> list[Expr]:
    """A load of the row. For the in-place op, the scope then binds `x`'s names to the result."""
    return node.importer.insert(LoadOp(*_row_of(node, x, row)))
