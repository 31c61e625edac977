"""Lowering of `graph.pack`: a second factor, laid out as the micro-kernel reads it."""

import numpy as np

from ....dialects import graph
from ....dialects.graph import PANEL_WIDTH, Panels, winograd
from ....dialects.strided import Layout
from ..buffers import Buffer, StepBuilder
from ..function import FunctionLowering, lowers
from .linear import multiply


@lowers(graph.PackOp)
def pack(lowering: FunctionLowering, op: graph.PackOp) -> None:
    dest = lowering.buffers[op.result] = lowering.packed_destination(op.result)
    _write(lowering.steps, lowering[op.input], op.panels, dest)


def packed(steps: StepBuilder, source: Buffer, panels: Panels) -> Buffer:
    """A new buffer that holds the source as panels."""
    dest = steps.alloc(panels.storage_shape(source.shape), source.dtype)
    _write(steps, source, panels, dest)
    return dest


def _write(steps: StepBuilder, source: Buffer, panels: Panels, dest: Buffer) -> None:
    if not panels.winograd:
        _copy(steps, source.select(panels.order), panels.groups, dest)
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


def _copy(steps: StepBuilder, source: Buffer, groups: int, dest: Buffer) -> None:
    """Copies `[*depth, columns]` into panels, and fills what the last one has spare with zeros."""
    width = PANEL_WIDTH
    depth, (*depth_strides, step) = source.shape[:-1], source.layout.strides
    columns = int(source.shape[-1]) // groups
    full, rest = divmod(columns, width)
    panels = dest.viewed(Layout.dense((*dest.shape[:2], *depth, width)).shifted(dest.layout.offset))
    strides = (columns * step, width * step, *depth_strides, step)
    for first, count, used in ((0, full, width), (full, int(rest > 0), rest)):
        part = Layout((groups, count, *depth, used), strides, source.layout.offset)
        target = panels.slice(1, first, count).slice(len(depth) + 2, 0, used)
        steps.copy(source.viewed(part.shifted(first * width * step)), target)
    if rest:
        unused = dest.slice(1, full, 1).slice(3, rest, width - rest)
        steps.copy(steps.constant(np.zeros((), dest.dtype)).broadcast(unused.shape), unused)
