"""Kernels that slide a window over each channel by itself, with channels in the lanes."""

from collections.abc import Callable
from contextlib import ExitStack

from ....dialects import tile
from ....dialects.graph import Combiner
from ....support.dtypes import DTYPE_NAMES, DType, is_float
from ..source import Cursor, KernelWriter, Lanes, Launch
from .call import Call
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
    with call.pointwise(k, _CHANNELS_AT_ONCE) as (at, lanes):
        k.write(f"result = {identity(combiner, op.working_dtype, lanes)}")
        with ExitStack() as stack:
            for n, (window, taps) in enumerate(
                zip(op.window.data, op.taps.get_values(), strict=True)
            ):
                stride = k.argument(f"stride{n}", window.stride)
                dilation = k.argument(f"dilation{n}", window.kernel_dilation)
                margin = k.argument(f"margin{n}", window.pad[0])
                field = k.argument(f"field{n}", image.shape[n + 1])
                stack.enter_context(k.block(f"for t{n} in range({k.argument(f'taps{n}', taps)})"))
                k.write(f"p{n} = {at[n + 1]} * {stride} + t{n} * {dilation} - {margin}")
                stack.enter_context(k.block(f"if within(p{n}, {field})"))
            axes = range(inner - 1)
            element = _load(
                input, [at[0], *(f"p{n}" for n in axes), at[-1]], lanes, op.working_dtype
            )
            k.write(f"result = {update(element, [*(f't{n}' for n in axes), at[-1]], lanes)}")
        write_epilogue(k, op.body, "result", cursors, at, lanes)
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
