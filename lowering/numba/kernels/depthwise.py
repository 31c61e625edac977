"""Depthwise convolution: a strip of adjacent pixels at a time, with channels in the lanes."""

from ....dialects import tile
from ..source import Cursor, KernelWriter, Lanes, Launch, vector_type
from . import gemm_parts
from .call import Call, narrowed
from .sliding import WindowWriter

_STRIP = 8
"""So many independent sums keep two FMA units busy, and leave 16 registers room for the taps."""

_MOST_HELD_TAPS = 7
_CHANNELS_AT_ONCE = 512
_SUMS = gemm_parts.ZEROS_BYTES


def _load(cursor: Cursor, address: str, lanes: Lanes) -> str:
    type = vector_type(lanes.width, cursor.dtype)
    return f"load_widened({type}, {address}, {cursor.lane_stride}, {lanes.count})"


def _meetings(op: tile.DepthwiseOp, strip: int) -> tuple[int, dict[str, list[tuple[int, int]]]]:
    """How many taps registers hold, and for each place in the image, the pixels and taps there.

    A short row of taps meets each element several times, for one load.
    """
    window, taps = op.window.data[-1], op.taps.get_values()[-1]
    if not 1 < taps <= _MOST_HELD_TAPS or window.kernel_dilation > 1 or window.stride > 2:
        return 1, {f"{pixel} * stride": [(pixel, 0)] for pixel in range(strip)}
    meetings: dict[str, list[tuple[int, int]]] = {}
    for pixel in range(strip):
        for tap in range(taps):
            meetings.setdefault(str(pixel * window.stride + tap), []).append((pixel, tap))
    return taps, meetings


def depthwise(op: tile.DepthwiseOp, call: Call) -> Launch:
    k, (image, kernel, *extras), working = KernelWriter("depthwise"), call.inputs, op.working_dtype
    last, window = len(op.taps), op.window.data[-1]
    source, weights = k.operand("image", image, last + 1), k.operand("weights", kernel, last)
    outer = WindowWriter(k, op, image, axes=last - 1)
    epilogue = gemm_parts.epilogue(op.body, [call.output, *extras], working, call)
    arguments = {
        "epilogue": epilogue.kernel(),
        "stride": window.stride,
        "dilation": window.kernel_dilation,
        "margin": window.pad[0],
        "field": image.shape[last],
        "taps": kernel.shape[-2],
        "sums_step": -(-min(call.extents[-1], _CHANNELS_AT_ONCE) // 32) * 32 * working.itemsize,
    }
    for name, value in arguments.items():
        k.argument(name, value)
    *lines, pixels, channels = k.vertex_box(call.space, call.extents)
    width = narrowed(call.target.vector_bytes // working.itemsize, call.space[-1])
    strip = _STRIP if call.space[last] > _STRIP // 2 else _STRIP // 2
    held, meetings = _meetings(op, strip)
    k.write(f"sums = workspace + {_SUMS}")
    with k.loops(lines) as line:
        outer.move_to(line)
        k.write("row = 0")
        for axis, index in enumerate(line):
            k.write(f"row = (row + {index}) * size{axis + 1}")
        with (
            k.piecewise("x", pixels, str(strip), "pixels"),
            k.piecewise("column", channels, str(_CHANNELS_AT_ONCE), "columns"),
        ):
            k.write("end = column + columns")
            with k.vector_loop("c", "column, end", width, call.granule) as lanes:
                k.write(" = ".join([*(f"sum{n}" for n in range(strip)), lanes.splat(working, 0)]))
                with (
                    outer.taps([*line, "c"]) as (tap, place),
                    k.block(f"for tap in range({'taps' if held == 1 else 1})"),
                ):
                    k.write("corner = x * stride - margin + tap * dilation")
                    k.write(f"start = {source.address([*place[:-1], 'corner', 'c'])}")
                    for n in range(held):
                        address = weights.address([*tap, f"(tap + {n})", "c"])
                        k.write(f"w{n} = {_load(weights, address, lanes)}")
                    for offset, met in meetings.items():
                        inside = f"start + {offset} * {source.strides[last]}"
                        address = f"either(within(corner + {offset}, field), {inside}, workspace)"
                        k.write(f"element = {_load(source, address, lanes)}")
                        for pixel, n in met:
                            k.write(f"sum{pixel} = multiply_add(element, w{n}, sum{pixel})")
                k.write(f"at = sums + (c - column) * {working.itemsize}")
                for n in range(strip):
                    access = f"at + {n} * sums_step, {working.itemsize}, {width}"
                    k.write(f"store({vector_type(width, working)}, {access}, sum{n})")
            k.write(f"""
                invoke(epilogue, args + {8 * len(k.arguments)}, sums, sums_step, row + x, pixels,
                       column, columns)
            """)
    return k.launch(epilogue)
