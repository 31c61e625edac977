"""Winograd's method: a block of tiles is transformed, multiplied and transformed back in the cache.

Between the transforms there is one matrix product for each point of a patch. Each point has a
plane of the workspace for its factor, and one for its sums.
"""

from functools import cache
from math import prod

from .....dialects import tile
from .....dialects.graph import PANEL_WIDTH
from .....dialects.graph.winograd import patch_size
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import Size, least, multiple_of
from .....support.dtypes import FLOAT32
from .....support.sizes import ceil_div
from ...inner_steps import InnerStep
from ...source import Kernel, KernelOperand, KernelWriter, Launch
from ..call import CodeletCall
from . import gemm_parts
from .gemm_parts import TABLE_LINE, each, even_part

_VECTOR = 4 * PANEL_WIDTH
_COLUMNS = 4 * PANEL_WIDTH
_ROW = 4 * _COLUMNS
_SUMS_BYTES = 36 * (_COLUMNS * _ROW + 64)
_GRADIENT_TILES = 64
"""The tiles of side 4 for which the micro-kernel loads and stores its sums once."""

# A thread's workspace, by byte offsets.
_ROWS = gemm_parts.ZEROS_BYTES
_SQUARE = _ROWS + 64
_FINISHED = _SQUARE + 6 * 64
_SUMS = _FINISHED + 16 * _ROW
_FACTORS = _SUMS + _SUMS_BYTES
_FACTORS_BYTES = WORKSPACE_BYTES - _FACTORS


def _plane(size: Size) -> Size:
    """Whole cache lines rounded up to an odd number, so that planes fall into different sets."""
    return size // 128 * 128 + 64


def _spread(
    op: tile.WinogradCodeletOp, image: KernelOperand, matrix: str, is_padded: bool
) -> KernelWriter:
    """The kernel that transforms some channels of some tiles' inputs, into a plane for each point.

    The workspace's zeros stand in for all that lies outside the image.
    """
    steps = ("target", "tile_step", "vector_step", "plane")
    k = KernelWriter("spread", ("args", "workspace", "first", "tiles", "start", "channels", *steps))
    size, source = op.tile.value.data, k.operand("image", image, 3)
    margins = [window.pad[0] * is_padded for window in op.window.data]
    for axis, (margin, count) in enumerate(zip(margins, op.grid[1:], strict=True), 1):
        k.argument(f"margin{axis}", margin)
        k.argument(f"field{axis}", image.shape[axis])
        k.argument(f"tiles{axis}", count)
    is_whole = multiple_of(image.shape[-1]) % PANEL_WIDTH == 0
    count = PANEL_WIDTH if is_whole else f"least({PANEL_WIDTH}, channels - c)"
    k.write(f"table, zeros = workspace + {_SQUARE}, {each('workspace')}")
    with k.block("for t in range(tiles)"):
        k.write(f"""
            n, across = divide(first + t, tiles2)
            n, down = divide(n, tiles1)
            places = addi({each(f"across * {size} - margin2")}, lane_numbers({TABLE_LINE.width}))
            offsets = muli(places, {each(source.strides[2])})
            is_inside = cmpi("ult", places, {each("field2")})
            for row in range({patch_size(size) if is_padded else size}):
                y, line = down * {size} - margin1 + row, zeros
                if within(y, field1):
                    line = addi({each(source.address(["n", "y", "0", "start"]))}, offsets)
                store("8xi64", table + row * 64, 8, 8, select(is_inside, line, zeros))
            at = target + t * tile_step
            for c in range(0, channels, {PANEL_WIDTH}):
                transform_square("{matrix}", {size}, table, c * 4, {count}, at, plane)
                at += vector_step
        """)
    return k


@cache
def _collect(matrix: str, size: int) -> Kernel:
    """The kernel that transforms a row of sums back, into a row for each element of a square."""
    k = KernelWriter("collect", ("workspace", "offset", "columns"))
    k.write(f"""
        for c in range(0, columns * 4, {_VECTOR}):
            transform_square("{matrix}", {size}, workspace + {_SQUARE}, offset + c, {PANEL_WIDTH},
                             workspace + {_FINISHED} + c, {_ROW})
    """)
    return k.kernel()


def _point_at_sums(k: KernelWriter, size: int) -> None:
    """Writes the table of addresses through which `_collect` reads the planes of sums."""
    side = patch_size(size)
    k.write(f"""
        planes = muli(lane_numbers({TABLE_LINE.width}), {each("sums_plane")})
        for row in range({side}):
            line = addi({each(f"workspace + {_SUMS} + row * {side} * sums_plane")}, planes)
            store("8xi64", workspace + {_SQUARE} + row * 64, 8, 8, line)
    """)


def _arguments_after(*writers: KernelWriter) -> str:
    return f"args + {8 * sum(len(writer.arguments) for writer in writers)}"


def winograd(op: tile.WinogradOp, call: CodeletCall) -> Launch:
    k, (image, panels, *extras), size = KernelWriter("winograd"), call.inputs, op.tile.value.data
    depth, strip = int(op.channels[0]), call.target.strip_rows(FLOAT32)
    row_bytes = ceil_div(depth, PANEL_WIDTH) * _VECTOR
    room = min(
        (_SUMS_BYTES // op.points - 64) // _ROW, (_FACTORS_BYTES // op.points - 64) // row_bytes
    )
    block = even_part(call.extents[0], room, 6)
    spread = _spread(op, image, "image", is_padded=True)
    epilogue = gemm_parts.epilogue(op.body, [call.output, *extras], FLOAT32, call)
    k.declare(
        spread=spread.kernel(),
        multiply=gemm_parts.multiply(InnerStep.plain(FLOAT32), 1, call.target),
    )
    k.declare(collect=_collect("result.T", size), epilogue=epilogue.kernel())
    k.declare(panels=panels.address, block=block, depth=depth, row_step=row_bytes)
    k.declare(plane=_plane(block * row_bytes), sums_plane=_plane(block * _ROW))
    k.declare(tiles1=op.grid[1], tiles2=op.grid[2])
    k.declare(height=call.output.shape[1], width=call.output.shape[2])
    tiles, columns = k.vertex_box(call.space, call.extents, fastest=[0])
    k.write(f"""
        table, factors = workspace + {_ROWS}, workspace + {_FACTORS}
        rows = muli(lane_numbers({TABLE_LINE.width}), {each("row_step")})
        point_step, panel_step = depth * {_VECTOR}, depth * {_VECTOR * op.points}
    """)
    with k.blocked_loop("top", tiles, "block", "tiles"):
        k.write(f"""
            invoke(spread, {_arguments_after(k)}, workspace, top, tiles, 0, depth,
                   factors, row_step, {_VECTOR}, plane)
            # Each strip prefetches its share of the next point's weights.
            strips = divide(tiles + {strip - 1}, {strip})[0]
            fetch_stride = least(64, divide({4 * _VECTOR}, strips)[0] + 1)
            fetch_share = divide(point_step, strips)[0]
        """)
        _point_at_sums(k, size)
        with k.blocked_loop("column", columns, str(_COLUMNS), "columns"):
            with k.block(f"for point in range({op.points})"):
                k.write("""
                    panel = panels + (column >> 4) * panel_step + point * point_step
                    ahead = point_step
                """)
                with k.even_loop("t", "0, tiles", strip, "count"):
                    k.write(f"""
                        line = addi({each("factors + point * plane + t * row_step")}, rows)
                        store("8xi64", table, 8, 8, line)
                        sums = workspace + {_SUMS} + point * sums_plane + t * {_ROW}
                        invoke(multiply, count, (columns + 15) >> 4, table, 1,
                               depth, panel, panel_step, sums, {_ROW}, 1, ahead, fetch_stride)
                        ahead += fetch_share
                    """)
            k.write(f"""
                for t in range(tiles):
                    invoke(collect, workspace, t * {_ROW}, columns)
                    n, across = divide(top + t, tiles2)
                    n, down = divide(n, tiles1)
                    x, y = across * {size}, down * {size}
                    for row in range(least({size}, height - y)):
                        finished = workspace + {_FINISHED} + row * {size * _ROW}
                        invoke(epilogue, {_arguments_after(k, spread)}, finished, {_ROW},
                               (n * height + y + row) * width + x, least({size}, width - x),
                               column, columns)
            """)
    return k.launch(spread, epilogue)


def winograd_gradient(op: tile.WinogradGradientOp, call: CodeletCall) -> Launch:
    """The gradient of a kernel, by Winograd's method transposed: products sum over the tiles."""
    k, (image, updates), size = KernelWriter("winograd_gradient"), call.inputs, op.tile.value.data
    strip, tiles = call.target.strip_rows(FLOAT32), prod(op.grid)
    share = ceil_div(tiles, call.space[0])
    most = _GRADIENT_TILES * 36 // op.points
    block = even_part(share, most, 4)
    panel_step, plane = block * _VECTOR, _plane(block * _ROW)
    assert 2 * op.points * _plane(most * _ROW) <= _FACTORS_BYTES
    # Input channels take the lanes, as they lie nearer to each other in a kernel.
    left = _spread(op, updates, "result", is_padded=False)
    right = _spread(op, image, "image", is_padded=True)
    output = k.operand("out", call.output, 3)
    k.declare(spread_left=left.kernel(), spread_right=right.kernel())
    k.declare(multiply=gemm_parts.multiply(InnerStep.plain(FLOAT32), PANEL_WIDTH, call.target))
    k.declare(collect=_collect("kernel.T", size))
    k.declare(all_tiles=tiles, share=share, block=block, panel_step=panel_step, plane=plane)
    k.declare(sums_plane=_plane(least(call.extents[2], _COLUMNS) * _ROW))
    parts, columns, rows = k.vertex_box(call.space, call.extents)
    k.write(f"""
        table, lhs = workspace + {_ROWS}, workspace + {_FACTORS}
        rhs = lhs + {op.points} * plane
    """)
    with (
        k.block(f"for part in range({parts})"),
        k.blocked_loop("top", rows, str(_COLUMNS), "height"),
        k.blocked_loop("column", columns, str(_COLUMNS), "columns"),
    ):
        steps = f"{_VECTOR}, panel_step, plane"
        k.write(f"""
            begin, end = part * share, least(part * share + share, all_tiles)
            for first in range(begin, greatest(end, begin + 1), block):
                tiles = greatest(least(block, end - first), 0)
                invoke(spread_left, {_arguments_after(k)}, workspace, first, tiles, top, height,
                       lhs, {steps})
                invoke(spread_right, {_arguments_after(k, left)}, workspace, first, tiles, column,
                       columns, rhs, {steps})
                for point in range({op.points}):
                    for row in range(0, height, {strip}):
                        rows = addi({each("row")}, lane_numbers({TABLE_LINE.width}))
                        line = {gemm_parts.rows_in_panels("lhs + point * plane", "panel_step", 4)}
                        store("8xi64", table, 8, 8, line)
                        sums = workspace + {_SUMS} + point * sums_plane + row * {_ROW}
                        invoke(multiply, least({strip}, height - row), (columns + 15) >> 4, table,
                               1, tiles, rhs + point * plane, panel_step, sums, {_ROW},
                               first == begin, plane + (row >> 3) * (panel_step >> 3), 32)
        """)
        _point_at_sums(k, size)
        with k.block("for row in range(height)"):
            k.write(f"invoke(collect, workspace, row * {_ROW}, columns)")
            with k.loops(["3", "3"], "t") as tap, k.vector_loop("c", "0, columns", 16, 1) as lanes:
                finished = f"workspace + {_FINISHED} + (t0 * 3 + t1) * {_ROW} + c * 4"
                at = ["part", *tap, "(column + c)", "(top + row)"]
                k.write(output.store(at, lanes, f'load("16xf32", {finished}, 4, 16)'))
    return k.launch(left, right)
