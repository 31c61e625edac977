"""Depthwise convolution: a strip of adjacent pixels at a time, with channels in the lanes."""

from .....dialects import tile
from .....support.dims import at_most, least, lower, multiple_of, surely, upper
from ....to_tile.vertices import depthwise_strip
from ...source import Cursor, KernelWriter, Launch, vector_type
from ..call import CodeletCall
from ..sliding import WindowWriter
from . import gemm_parts

_MOST_HELD_TAPS = 7
_CHANNELS_AT_ONCE = 512


def _input_uses(op: tile.DepthwiseOp, strip: int) -> tuple[int, dict[str, list[tuple[int, int]]]]:
    """The number of taps held in registers, and the (pixel, tap) pairs that read each input place.

    A short row of taps meets each element several times, for one load.
    """
    window, taps = op.window.data[-1], op.tap_counts[-1]
    is_short = isinstance(taps, int) and 1 < taps <= _MOST_HELD_TAPS
    if not is_short or window.kernel_dilation > 1 or window.stride > 2:
        return 1, {f"{pixel} * stride": [(pixel, 0)] for pixel in range(strip)}
    uses: dict[str, list[tuple[int, int]]] = {}
    for pixel in range(strip):
        for tap in range(int(taps)):
            uses.setdefault(str(pixel * window.stride + tap), []).append((pixel, tap))
    return int(taps), uses


class _Depthwise:
    """The writer of the loops. In them `x` is a strip's first pixel, and `c` its first channel.

    Where lines are long enough, the last strip overlaps the one before, and starts at `origin`.
    """

    def __init__(self, op: tile.DepthwiseOp, call: CodeletCall, lanes: int):
        self.k, self._op, self._call = KernelWriter("depthwise"), op, call
        (image, kernel, *extras), last = call.inputs, len(op.tap_counts)
        self._image = self.k.operand("image", image, last + 1)
        self._weights = self.k.operand("weights", kernel, len(kernel.shape) - 1)
        self._outer = WindowWriter(self.k, op, image, axes=last - 1)
        self._epilogue = gemm_parts.epilogue(
            op.body, [call.output, *extras], op.working_dtype, call
        )
        self._lanes = lanes
        self._strip = depthwise_strip(call.space[last])
        self._has_whole_strips = surely(self._strip, call.space[last])

    def launch(self) -> Launch:
        k, call, window = self.k, self._call, self._op.window.data[-1]
        itemsize = self._op.working_dtype.itemsize
        k.declare(epilogue=self._epilogue.kernel())
        k.declare(stride=window.stride, dilation=window.kernel_dilation, margin=window.pad[0])
        k.declare(field=call.inputs[0].shape[-2], taps=self._op.tap_counts[-1])
        # The last vector of channels overlaps the one before, so a row has room on both sides.
        vectors = least(call.extents[-1], _CHANNELS_AT_ONCE) // self._lanes + 2
        k.argument("sums_step", vectors * self._lanes * itemsize)
        *lines, pixels, channels = k.vertex_box(call.space, call.extents)
        k.write(f"sums = workspace + {gemm_parts.ZEROS_BYTES + self._lanes * itemsize}")
        with k.loops(lines) as line:
            self._outer.move_to(line)
            k.write("row = 0")
            for axis, index in enumerate(line, 1):
                k.write(f"row = (row + {index}) * size{axis}")
            with (
                k.blocked_loop("x", pixels, str(self._strip), "pixels"),
                k.blocked_loop("column", channels, str(_CHANNELS_AT_ONCE), "columns"),
            ):
                last = f"size{len(lines)} - {self._strip}"
                k.write(f"origin = least(x, {last})" if self._has_whole_strips else "origin = x")
                with k.block(f"for left in range(column, column + columns, {self._lanes})"):
                    k.write(f"c = least(left, size{len(lines) + 1} - {self._lanes})")
                    self._sum_strip(line)
                k.write(f"""
                    invoke(epilogue, args + {8 * len(k.arguments)}, sums + (x - origin) * sums_step,
                           sums_step, row + x, pixels, column, columns)
                """)
        return k.launch(self._epilogue)

    def _sum_strip(self, line: list[str]) -> None:
        k, working, width = self.k, self._op.working_dtype, self._op.group_width
        (held, uses), type = _input_uses(self._op, self._strip), vector_type(self._lanes, working)
        # Only the ends of a whole strip can reach the padding.
        before, after = map(upper, self._op.window.data[-1].pad)
        inside = range(before, len(uses) - after) if held > 1 and self._has_whole_strips else ()
        k.write(" = ".join([*(f"sum{n}" for n in range(self._strip)), f"splat({type}, 0)"]))
        with (
            self._outer.taps([*line, "c"]) as (outer_taps, place),
            k.block(f"for tap in range({'taps' if held == 1 else 1})"),
            k.block(f"for member in range({width})"),
        ):
            k.write("corner = origin * stride - margin + tap * dilation")
            k.write(f"start = {self._image.address([*place[:-1], 'corner', '(c + member)'])}")
            for n in range(held):
                at = [*outer_taps, f"(tap + {n})", *["member"] * (width > 1), "c"]
                k.write(f"w{n} = {self._load(self._weights, self._weights.address(at), idle=0)}")
            for position, (offset, met) in enumerate(uses.items()):
                address = f"start + {offset} * {self._image.strides[-2]}"
                if position not in inside:
                    address = f"either(within(corner + {offset}, field), {address}, workspace)"
                element = self._load(self._image, address, idle=width - 1)
                k.write(f"element = first_of_each({element}, {width})")
                for pixel, n in met:
                    k.write(f"sum{pixel} = multiply_add(element, w{n}, sum{pixel})")
        for n in range(self._strip):
            address = f"sums + {n} * sums_step + (c - column) * {working.itemsize}"
            k.write(f"store({type}, {address}, {working.itemsize}, {self._lanes}, sum{n})")

    def _load(self, cursor: Cursor, address: str, idle: int) -> str:
        """Source for a load that skips the last `idle` lanes, which could lie past the tensor."""
        type = vector_type(self._lanes, cursor.dtype)
        return f"load_widened({type}, {address}, {cursor.lane_stride}, {self._lanes - idle})"


def depthwise(op: tile.DepthwiseOp, call: CodeletCall) -> list[Launch]:
    """The channels must fill a vector, so open ones get a second kernel for when they are few."""
    channels, most = call.space[-1], call.target.vector_bytes // op.working_dtype.itemsize
    wide, narrow = (
        max(1 << min(most, count).bit_length() - 1, op.group_width)
        for count in (upper(channels), max(lower(channels), multiple_of(channels)))
    )
    if wide == narrow:
        return [_Depthwise(op, call, wide).launch()]
    choices = (wide, at_most(wide, channels)), (narrow, at_most(channels, wide - 1))
    return [_Depthwise(op, call, lanes).launch().only_if(flag) for lanes, flag in choices]
