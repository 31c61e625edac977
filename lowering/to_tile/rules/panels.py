"""Lowering of `graph.pack`, which lays a factor out for the micro-kernel, and of lookups in it."""

import numpy as np

from ....dialects import graph, tile
from ....dialects.graph import PANEL_WIDTH, Panels, winograd
from ....dialects.strided import Layout
from ....dialects.syntax import integer
from ....dialects.types import rank_of, static_shape_of
from ....support.dtypes import Shape
from ....support.sizes import ceil_div
from ..buffers import Buffer, StepBuilder, merge_leading
from ..function import FunctionLowering, lowers
from .linear import multiply


@lowers(graph.PackOp)
def pack(lowering: FunctionLowering, op: graph.PackOp) -> None:
    dest = lowering.buffers[op.result] = lowering.packed_destination(op.result)
    _write(lowering.steps, lowering[op.input], op.panels, dest)


@lowers(graph.GatherPanelsOp)
def gather_panels(lowering: FunctionLowering, op: graph.GatherPanelsOp) -> None:
    dest = lowering.destination(op.result)
    if dest.layout.size:
        dest, indices = merge_leading([dest, lowering[op.indices]], rank_of(op.indices))
        columns = {"columns": integer(static_shape_of(op.input)[op.column_axis])}
        lowering.steps.compute(tile.GatherPanelsOp, [lowering[op.input], indices], [dest], columns)


def packed(steps: StepBuilder, source: Buffer, panels: Panels) -> Buffer:
    """A new buffer that holds the source as panels."""
    dest = steps.alloc(panels.storage_shape(source.shape), source.dtype)
    _write(steps, source, panels, dest)
    return dest


def _write(steps: StepBuilder, source: Buffer, panels: Panels, dest: Buffer) -> None:
    if not panels.winograd:
        _copy(steps, source.select(panels.order), panels, dest)
        return
    # `G w G'` is one product by the Kronecker square of `G`, which leaves the panels as they lie.
    matrix = winograd.transforms(panels.winograd).kernel
    square = steps.constant(np.kron(matrix, matrix).astype(source.dtype))
    plain, length = packed(steps, source, Panels(panels.order)), source.shape[1] * PANEL_WIDTH
    rhs, product = (
        buffer.viewed(Layout.dense((dest.shape[1], rows, length)).shifted(buffer.layout.offset))
        for buffer, rows in zip((plain, dest), square.shape[::-1], strict=True)
    )
    multiply(steps, square, rhs, False, [product], None)


def _copy(steps: StepBuilder, source: Buffer, panels: Panels, dest: Buffer) -> None:
    """Copies `[*depth, columns]` into panels, and fills what they have spare with zeros."""
    width, groups = PANEL_WIDTH, panels.groups
    depth, (*depth_strides, step) = source.shape[:-1], source.layout.strides
    columns = int(source.shape[-1]) // groups
    full, rest = divmod(columns, width)
    strides = (columns * step, width * step, *depth_strides, step)
    for first, count, used in ((0, full, width), (full, int(rest > 0), rest)):
        layout = Layout((groups, count, *depth, used), strides, source.layout.offset)
        part = source.viewed(layout.shifted(first * width * step))
        target = dest.slice(1, first, count)
        if panels.interleave > 1:
            _interleave(steps, part, panels.interleave, target)
        else:
            steps.copy(part, _by_axes(target, (*depth, width)).slice(len(depth) + 2, 0, used))
    if rest:
        used = rest * panels.interleave
        steps.fill(dest.slice(1, full, 1).slice(3, used, dest.shape[3] - used), 0)


def _by_axes(panels: Buffer, shape: Shape) -> Buffer:
    """A view of `[groups, panels, rows, elements]` in which each panel has this shape."""
    layout, inner = panels.layout, Layout.dense(shape)
    strides = (*layout.strides[:2], *inner.strides)
    return panels.viewed(Layout((*layout.shape[:2], *shape), strides, layout.offset))


def _interleave(steps: StepBuilder, source: Buffer, n: int, dest: Buffer) -> None:
    """Copies `[groups, panels, *taps, terms, columns]` into panels that hold `n` terms a lane."""
    *outer, terms, columns = source.shape
    *strides, down, across = source.layout.strides
    axis, full, rest = len(outer), terms // n, terms % n
    lanes = _by_axes(dest, (*outer[2:], ceil_div(terms, n), PANEL_WIDTH, n))
    last = lanes.slice(axis, full, ceil_div(rest, n))
    steps.fill(last, 0)
    for first, target, used in ((0, lanes.slice(axis, 0, full), n), (full, last, rest)):
        shape = (*outer, target.shape[axis], columns, used)
        layout = Layout(shape, (*strides, n * down, across, down), source.layout.offset)
        target = target.slice(axis + 1, 0, columns).slice(axis + 2, 0, used)
        steps.copy(source.viewed(layout.shifted(first * n * down)), target)
