"""Pooling, which slides a window over each channel by itself, with channels in the lanes."""

from collections.abc import Generator
from contextlib import contextmanager

from ....dialects import tile
from ....dialects.graph import Combiner
from ....support.dtypes import DTYPE_NAMES, INT32, DType, is_float
from ..source import Cursor, KernelOperand, KernelWriter, Lanes, Launch
from .call import CodeletCall, narrowed
from .scalars import combine, identity, write_epilogue

_CHANNELS_AT_ONCE = 32


class WindowWriter:
    """The writer of the loops over a window's taps, on its first `axes`, that skip the padding."""

    def __init__(self, k: KernelWriter, op: tile.SlidingOp, image: KernelOperand, axes: int):
        self._k, self.axes = k, range(axes)
        for n, window, taps in zip(self.axes, op.window.data, op.tap_counts, strict=False):
            k.argument(f"stride{n}", window.stride)
            k.argument(f"dilation{n}", window.kernel_dilation)
            k.argument(f"margin{n}", window.pad[0])
            k.argument(f"field{n}", image.shape[n + 1])
            k.argument(f"taps{n}", taps)

    def move_to(self, pixel: list[str]) -> None:
        for n in self.axes:
            settings = f"corner{n}, taps{n}, dilation{n}, field{n}"
            self._k.write(f"corner{n} = {pixel[n + 1]} * stride{n} - margin{n}")
            self._k.write(f"first_tap{n}, last_tap{n} = taps_inside({settings})")

    @contextmanager
    def taps(self, at: list[str]) -> Generator[tuple[list[str], list[str]]]:
        """Loops over the taps of the result `at`. Yields the indices of a tap and of its input."""
        with self._k.loops([f"first_tap{n}, last_tap{n}" for n in self.axes], "t") as tap:
            yield tap, [at[0], *(f"(corner{n} + t{n} * dilation{n})" for n in self.axes), at[-1]]


def pool(op: tile.PoolOp, call: CodeletCall) -> Launch:
    k, combiner, working = KernelWriter("pool"), op.combiner.data, op.working_dtype
    inner, image = len(call.space) - 1, call.inputs[0]
    input = k.operand("image", image, inner)
    cursors = k.finishing_operands([call.output, *call.inputs[op.OWN_INPUTS :]], inner)
    window, width = (
        WindowWriter(k, op, image, inner - 1),
        narrowed(_CHANNELS_AT_ONCE, call.space[-1]),
    )
    *pixels, channels = k.vertex_box(call.space, call.extents)
    with k.loops(pixels) as pixel:
        window.move_to(pixel)
        with k.vector_loop("c", channels, width, call.granule) as lanes:
            k.write(f"result = {identity(combiner, working, lanes)}")
            with window.taps([*pixel, "c"]) as (_, place):
                element = _load(input, place, lanes, working)
                k.write(f"result = {combine(combiner, working)}(result, {element})")
            write_epilogue(k, op.body, "result", cursors, [*pixel, "c"], lanes)
    return k.launch()


def _load(cursor: Cursor, indices: list[str], lanes: Lanes, working: DType) -> str:
    element = cursor.load(indices, lanes)
    if is_float(working) or cursor.dtype.itemsize == working.itemsize:
        return element
    extend = "extui" if cursor.dtype.kind == "u" else "extsi"
    return f'{extend}("{DTYPE_NAMES[working]}", {element})'


def unpool(op: tile.UnpoolOp, call: CodeletCall) -> Launch:
    k, (image, pooled), dtype = KernelWriter("unpool"), call.inputs, call.output.dtype
    inner, window = len(image.shape) - 1, WindowWriter(k, op, image, len(op.tap_counts))
    input, updates = k.operand("image", image, inner), k.operand("updates", pooled, inner)
    output = k.operand("out", call.output, inner)
    places = [k.argument(f"places{n}", pooled.shape[n + 1]) for n in window.axes]
    batch, channels = k.vertex_box(call.space, call.extents)
    width = narrowed(call.target.lanes, call.space[-1])

    @contextmanager
    def pixels(sizes: list[str]) -> Generator[tuple[list[str], Lanes]]:
        with (
            k.loops([batch, *sizes]) as outer,
            k.vector_loop("c", channels, width, call.granule) as lanes,
        ):
            yield [*outer, "c"], lanes

    with pixels([f"field{n}" for n in window.axes]) as (at, lanes):
        k.write(output.store(at, lanes, lanes.splat(dtype, 0)))
    with pixels(places) as (at, lanes):
        window.move_to(at)
        # Both walks number the taps that they meet. The first one wins unless it is beaten.
        number = lanes.splat(INT32, "met")
        k.write(f"best = {identity(Combiner.MAX, dtype, lanes)}\nmet = 0\nwinner = {number}")
        with window.taps(at) as (_, place):
            k.write(f"""
                x = {input.load(place, lanes)}
                wins = ori(cmpf("ogt", x, best), cmpf("une", x, x))
                best = select(wins, x, best)
                winner = select(wins, {number}, winner)
                met += 1
            """)
        k.write(f"update = {updates.load(at, lanes)}\nmet = 0")
        with window.taps(at) as (_, place):
            share = f'select(cmpi("eq", winner, {number}), update, {lanes.splat(dtype, 0)})'
            k.write(output.store(place, lanes, f"addf({output.load(place, lanes)}, {share})"))
            k.write("met += 1")
    return k.launch()
