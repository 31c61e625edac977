"""Kernels for elementwise work and copies."""

from dataclasses import replace

import numpy as np

from ....dialects import tile
from ....support.dims import Size, at_most, upper
from ....support.dtypes import INT64
from ...to_tile.vertices import elementwise_extents, loop_nest
from ..source import SCALAR, KernelOperand, KernelWriter, Launch, vector_type
from ..target import Target
from .call import CodeletCall
from .scalars import write_body

_FEW_CHANNELS = 4


def map_elements(op: tile.MapOp, call: CodeletCall) -> Launch:
    assert op.body is not None
    k, call = KernelWriter("map"), call.with_an_axis()
    inner = len(call.space) - 1
    inputs = [k.operand(f"in{n}", operand, inner) for n, operand in enumerate(call.inputs)]
    outputs = [k.operand(f"out{n}", operand, inner) for n, operand in enumerate(call.outputs)]
    with call.pointwise(k, call.target.lanes) as (indices, lanes):
        arguments = [input.load(indices, lanes) for input in inputs]
        values = write_body(k, op.body, arguments, lanes, [output.dtype for output in outputs])
        for output, value in zip(outputs, values, strict=True):
            k.write(output.store(indices, lanes, value))
    return k.launch()


def iota(_op: tile.IotaOp, call: CodeletCall) -> Launch:
    k = KernelWriter("iota")
    output = k.operand("out", call.output)
    with call.pointwise(k, 1) as (indices, lanes):
        k.write(output.store(indices, lanes, lanes.splat(INT64, indices[0])))
    return k.launch()


def sizes(op: tile.SizesOp, call: CodeletCall) -> Launch:
    """The values follow the kernel's own arguments, so that one kernel serves any number."""
    k, values = KernelWriter("sizes"), op.sizes.data
    output = k.operand("out", call.output)
    with k.block(f"for n in range({k.argument('count', len(values))})"):
        value = SCALAR.splat(INT64, f"peek(args + {8 * len(k.arguments)} + 8 * n)")
        k.write(output.store(["n"], SCALAR, value))
    return Launch(k.kernel(), 1, (*k.arguments, *values))


def as_bits(operand: KernelOperand) -> KernelOperand:
    """The operand as integers of the same width, which copy exactly and need fewer kernels."""
    return replace(operand, dtype=np.dtype(f"i{operand.dtype.itemsize}"))


def _transposing_copy(
    source: KernelOperand, destination: KernelOperand, target: Target
) -> tuple[Launch, Size] | None:
    """A copy that transposes blocks in registers, if the views have different innermost axes.

    It comes with a flag for the sizes at which it may run: those that hold a whole block.
    """
    written, read = destination.layout, source.layout
    if 1 not in written.strides or 1 not in read.strides:
        return None
    down, across = written.strides.index(1), read.strides.index(1)
    height, width = written.shape[down], written.shape[across]
    # A few channels, as of an image that arrives in planes, are interleaved all at once.
    is_few = height in range(_FEW_CHANNELS + 1) and written.strides[across] == height
    sides = upper(width), 16 if is_few else upper(height)
    most = min(target.vector_bytes // source.dtype.itemsize, 16, *sides)
    if down == across or most < 4 or (is_few and most < 8):
        return None
    lanes = 1 << most.bit_length() - 1
    rows = int(height) if is_few else lanes
    order = [*(axis for axis in range(len(read.shape)) if axis not in (down, across)), across, down]
    written, read = layouts = [written.select(order), read.select(order)]
    k = KernelWriter("transpose")
    input, output = (
        k.operand("source", source.viewed(read)),
        k.operand("out", destination.viewed(written)),
    )
    *outer, xs, ys = k.vertex_box(written.shape, elementwise_extents(layouts))
    with (
        k.loops(outer) as indices,
        k.block(f"for left in range({xs}, {lanes})"),
        k.block(f"for top in range({ys}, {rows})"),
    ):
        # A last block overlaps the one before, and writes some elements again.
        at, last = [*indices, "x", "y"], len(order) - 1
        k.write(f"""
            x, y = least(left, size{last - 1} - {lanes}), least(top, size{last} - {rows})
            transpose_block({vector_type(lanes, source.dtype)}, {rows},
                            {input.address(at)}, {input.strides[-1]},
                            {output.address(at)}, {output.strides[-2]})
        """)
    return k.launch(), at_most(lanes, width) * at_most(rows, height)


def copy(source: KernelOperand, destination: KernelOperand, target: Target) -> list[Launch]:
    written, read = layouts = loop_nest([destination.layout, source.layout])
    inputs, outputs = [as_bits(source).viewed(read)], [as_bits(destination).viewed(written)]
    launches, is_done = list[Launch](), 0
    if transposing := _transposing_copy(inputs[0], outputs[0], target):
        launch, is_done = transposing
        launches.append(launch.only_if(is_done))
    if is_done == 1:
        return launches
    call = CodeletCall(
        inputs, outputs, written.shape, elementwise_extents(layouts), target
    ).with_an_axis()
    k, inner = KernelWriter("copy"), len(call.space) - 1
    input, output = k.operand("source", call.inputs[0], inner), k.operand("out", call.output, inner)
    with call.pointwise(k, target.lanes) as (indices, lanes):
        k.write(output.store(indices, lanes, input.load(indices, lanes)))
    return [*launches, k.launch().only_if(1 - is_done)]
