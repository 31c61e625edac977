"""Kernels that slide a window over each channel by itself, with channels in the lanes."""

from collections.abc import Callable

from ....dialects import tile
from ....dialects.graph import Combiner
from ....support.dtypes import DTYPE_NAMES, DType, is_float
from ..source import Cursor, KernelWriter, Lanes, Launch
from .call import Call, narrowed
from .scalars import combine, identity, write_epilogue

_CHANNELS_AT_ONCE = 32

Update = Callable[[str, list[str], Lanes], str]
"""Gives the new `result` from the input's vector, the tap with the channel, and the lanes."""


def _slide(
    k: KernelWriter,
    op: tile.PoolOp | tile.DepthwiseOp,
    call: Call,
    combiner: Combiner,
    update: Update,
) -> Launch:
    inner, image = len(call.space) - 1, call.inputs[0]
    input = k.operand("image", image, inner)
    cursors = k.finishing_operands([call.output, *call.inputs[op.OWN_INPUTS :]], inner)
    *pixels, channels = k.vertex_box(call.space, call.extents)
    axes = list(enumerate(zip(op.window.data, op.taps.get_values(), strict=True)))
    with k.loops(pixels) as pixel:
        for n, (window, taps) in axes:
            stride = k.argument(f"stride{n}", window.stride)
            margin = k.argument(f"margin{n}", window.pad[0])
            sizes = {"taps": taps, "dilation": window.kernel_dilation, "field": image.shape[n + 1]}
            names = ", ".join(k.argument(f"{name}{n}", size) for name, size in sizes.items())
            k.write(f"""
                corner{n} = {pixel[n + 1]} * {stride} - {margin}
                first_tap{n}, last_tap{n} = taps_inside(corner{n}, {names})
            """)
        width = narrowed(_CHANNELS_AT_ONCE, call.space[-1])
        with k.vector_loop("c", channels, width, call.granule) as lanes:
            k.write(f"result = {identity(combiner, op.working_dtype, lanes)}")
            with k.loops([f"first_tap{n}, last_tap{n}" for n, _ in axes], "t") as tap:
                met = [pixel[0], *(f"(corner{n} + t{n} * dilation{n})" for n, _ in axes), "c"]
                element = _load(input, met, lanes, op.working_dtype)
                k.write(f"result = {update(element, [*tap, 'c'], lanes)}")
            write_epilogue(k, op.body, "result", cursors, [*pixel, "c"], lanes)
    return k.launch()


def _load(cursor: Cursor, indices: list[str], lanes: Lanes, working: DType) -> str:
    element = cursor.load(indices, lanes)
    if is_float(working) or cursor.dtype.itemsize == working.itemsize:
        return element
    extend = "extui" if cursor.dtype.kind == "u" else "extsi"
    return f'{extend}("{DTYPE_NAMES[working]}", {element})'


def pool(op: tile.PoolOp, call: Call) -> Launch:
    def update(element: str, _tap: list[str], _lanes: Lanes) -> str:
        return f"{combine(op.combiner.data, op.working_dtype)}(result, {element})"

    return _slide(KernelWriter("pool"), op, call, op.combiner.data, update)


def depthwise(op: tile.DepthwiseOp, call: Call) -> Launch:
    k = KernelWriter("depthwise")
    weights = k.operand("weights", call.inputs[1], len(op.taps))

    def update(element: str, tap: list[str], lanes: Lanes) -> str:
        return f"multiply_add({element}, {_load(weights, tap, lanes, op.working_dtype)}, result)"

    return _slide(k, op, call, Combiner.SUM, update)
