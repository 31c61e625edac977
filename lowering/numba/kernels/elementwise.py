"""Kernels for elementwise work and copies."""

from dataclasses import replace

import numpy as np

from ....dialects import tile
from ....support.dtypes import INT64
from ...to_tile.vertices import elementwise_extents, loop_nest
from ..source import KernelWriter, Launch, Operand
from ..target import Target
from .call import Call
from .scalars import write_body


def map_elements(op: tile.MapOp, call: Call) -> Launch:
    assert op.body is not None
    k, call = KernelWriter("map"), call.with_an_axis()
    inner = len(call.space) - 1
    inputs = [k.operand(f"in{n}", operand, inner) for n, operand in enumerate(call.inputs)]
    outputs = [k.operand(f"out{n}", operand, inner) for n, operand in enumerate(call.outputs)]
    with call.pointwise(k, call.target.lanes) as (indices, lanes):
        values = write_body(k, op.body, [input.load(indices, lanes) for input in inputs], lanes)
        for output, value in zip(outputs, values, strict=True):
            k.write(output.store(indices, lanes, value))
    return k.launch()


def iota(_op: tile.IotaOp, call: Call) -> Launch:
    k = KernelWriter("iota")
    output = k.operand("out", call.output)
    with call.pointwise(k, 1) as (indices, lanes):
        k.write(output.store(indices, lanes, lanes.splat(INT64, indices[0])))
    return k.launch()


def as_bits(operand: Operand) -> Operand:
    """Integers of the same width: moving them keeps every bit, and takes fewer kernels."""
    return replace(operand, dtype=np.dtype(f"i{operand.dtype.itemsize}"))


def copy(source: Operand, destination: Operand, target: Target) -> Launch:
    written, read = layouts = loop_nest([destination.layout, source.layout])
    inputs, outputs = [as_bits(source).viewed(read)], [as_bits(destination).viewed(written)]
    call = Call(inputs, outputs, written.shape, elementwise_extents(layouts), target).with_an_axis()
    k, inner = KernelWriter("copy"), len(call.space) - 1
    input, output = k.operand("source", call.inputs[0], inner), k.operand("out", call.output, inner)
    with call.pointwise(k, target.lanes) as (indices, lanes):
        k.write(output.store(indices, lanes, input.load(indices, lanes)))
    return k.launch()
