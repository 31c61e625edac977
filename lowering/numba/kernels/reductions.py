"""Kernels that combine or rank the elements along axes."""

from math import prod

from ....dialects import tile
from ....dialects.graph import Combiner
from ....support.dims import greatest, surely
from ....support.dtypes import INT64, is_float, widened
from ....support.sizes import ceil_div, round_up
from ..source import SCALAR, KernelWriter, Lanes, Launch
from .call import CodeletCall
from .rows import RowLoops
from .scalars import combine, exceeds, identity

_COLUMNS_AT_ONCE = 32
"""The lanes of a sum down columns: two cache lines of f32, and four independent sums on AVX2."""


def reduce(op: tile.ReduceOp, call: CodeletCall) -> Launch:
    k, call, combiner = KernelWriter("reduce"), call.with_an_axis(), op.combiner.data
    (operand,), rank = call.inputs, len(call.space)
    dtype, sizes = operand.dtype, operand.shape[rank:]
    is_across = operand.layout.inner_axis == rank - 1
    looped = sizes if is_across else sizes[:-1]
    lengths = [k.argument(f"length{axis}", size) for axis, size in enumerate(looped)]
    input = k.operand("source", operand, rank - 1 if is_across else len(operand.shape) - 1)
    output = k.operand("out", call.output, rank - 1)
    with call.pointwise(k, _COLUMNS_AT_ONCE if is_across else 1) as (at, lanes):
        if is_across:
            k.write(f"result = {identity(combiner, dtype, lanes)}")
            with k.loops(lengths, "r") as along:
                element = input.load([*at, *along], lanes)
                k.write(f"result = {combine(combiner, dtype)}(result, {element})")
        else:
            row = RowLoops(k, sizes[-1], dtype)
            with row.combine("result", combiner, lengths) as (along, row_lanes):
                k.write(f"term = {input.load([*at, *along], row_lanes)}")
        if combiner == Combiner.MEAN:
            divisor = lanes.splat(widened(dtype), k.argument("total", prod(sizes)))
            k.write(f"result = divf(result, {divisor})")
        k.write(output.store(at, lanes, "result"))
    return k.launch()


def extremes(_op: tile.ExtremesOp, call: CodeletCall) -> Launch:
    k, (operand,), dtype = KernelWriter("extremes"), call.inputs, call.output.dtype
    input, whole = k.operand("source", operand, 0), Lanes(_COLUMNS_AT_ONCE)
    lows, highs = (k.operand(f"out{n}", output, 0) for n, output in enumerate(call.outputs))
    (length,), (parts,) = operand.shape, call.space
    k.declare(length=length, part=round_up(ceil_div(length, greatest(parts, 1)), whole.width))
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        k.write(f"""
            low, high = {whole.splat(dtype, "inf")}, {whole.splat(dtype, "-inf")}
            nans, start = {whole.splat(dtype, -0.0)}, i0 * part
            stop = least(start + part, length)
        """)
        with k.vector_loop("j", "start, stop", whole.width, length) as lanes:
            x = input.load(["j"], lanes)
            if not lanes.count.isdigit():
                x = f"pad({x}, count, {whole.splat(dtype, input.load(['j'], SCALAR))})"
            k.write(f"""
                x = {x}
                low = select(cmpf("olt", x, low), x, low)
                high = select(cmpf("ogt", x, high), x, high)
                nans = select(cmpf("une", x, x), x, nans)
            """)
        k.write(lows.store(at, SCALAR, 'fold("minimumf", addf(low, nans))'))
        k.write(highs.store(at, SCALAR, 'fold("maximumf", addf(high, nans))'))
    return k.launch()


def scan(op: tile.ScanOp, call: CodeletCall) -> Launch:
    k, call, dtype = KernelWriter("scan"), call.with_an_axis(), call.output.dtype
    input, output = k.operand("source", call.inputs[0]), k.operand("out", call.output)
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        k.write(f"total = {identity(op.combiner.data, dtype, SCALAR)}")
        with k.block(f"for j in range({k.argument('length', op.row_length)})"):
            element = input.load([*at, "j"], SCALAR)
            k.write(f"total = {combine(op.combiner.data, dtype)}(total, {element})")
            k.write(output.store([*at, "j"], SCALAR, "total"))
    return k.launch()


def arg_reduce(op: tile.ArgReduceOp, call: CodeletCall) -> Launch:
    k, call, dtype = KernelWriter("arg_reduce"), call.with_an_axis(), call.inputs[0].dtype
    input, output = k.operand("source", call.inputs[0]), k.operand("out", call.output)
    # Inverting the order turns the least into the greatest, and leaves NaN the most extreme.
    invert = "negf({})" if is_float(dtype) else f"xori({{}}, {Lanes().splat(dtype, -1)})"
    key = "{}" if op.combiner.data == Combiner.MAX else invert
    wins = f"not {exceeds(dtype, 'best', 'rival')}" if op.last else exceeds(dtype, "rival", "best")
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        if not surely(1, op.row_length):
            k.write("if length == 0:\n    fail(errors, 0, 0)\n    return")
        k.write(f"""
            best, position = {key.format(input.load([*at, "0"], SCALAR))}, 0
            for j in range(1, {k.argument("length", op.row_length)}):
                rival = {key.format(input.load([*at, "j"], SCALAR))}
                if {wins}:
                    best, position = rival, j
            {output.store([*at, "0"], SCALAR, SCALAR.splat(INT64, "position"))}
        """)
    return k.launch()


def arg_sort(op: tile.ArgSortOp, call: CodeletCall) -> Launch:
    """Heapsort, which needs no memory but the output. Positions break ties."""
    k, call, dtype = KernelWriter("arg_sort"), call.with_an_axis(), call.inputs[0].dtype
    input, output = k.operand("source", call.inputs[0]), k.operand("out", call.output)
    length = k.argument("length", op.row_length)
    with k.loops(k.vertex_box(call.space, call.extents)) as at:

        def get(place: str) -> str:
            return f"scalar({output.load([*at, place], SCALAR)})"

        def put(place: str, position: str) -> str:
            return output.store([*at, place], SCALAR, SCALAR.splat(INT64, position))

        def keys(first: str, second: str) -> str:
            first, second = (second, first) if op.descending else (first, second)
            return f"a, b = {input.load([*at, first], SCALAR)}, {input.load([*at, second], SCALAR)}"

        def goes_later(first: str, second: str) -> str:
            greater, less = exceeds(dtype, "a", "b"), exceeds(dtype, "b", "a")
            return f"{greater} or ({first} > {second} and not {less})"

        k.write(f"""
            for j in range({length}):
                {put("j", "j")}
            unheaped, end = {length} >> 1, {length}
            while end > 1:
                if unheaped > 0:
                    unheaped -= 1
                    sinking = {get("unheaped")}
                else:
                    end -= 1
                    sinking = {get("end")}
                    {put("end", get("0"))}
                hole, child = unheaped, 2 * unheaped + 1
                while child < end:
                    rising, sibling = {get("child")}, child + 1
                    if sibling < end:
                        other = {get("sibling")}
                        {keys("other", "rising")}
                        if {goes_later("other", "rising")}:
                            rising, child = other, sibling
                    {keys("sinking", "rising")}
                    if {goes_later("sinking", "rising")}:
                        break
                    {put("hole", "rising")}
                    hole, child = child, 2 * child + 1
                {put("hole", "sinking")}
        """)
    return k.launch()
