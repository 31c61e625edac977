"""Matmul of few rows by a large, transposed second factor: dot products along the depth.

Each column of that factor is contiguous, and is read where it lies. Packing it first would take
longer than the products do.
"""

from functools import cache

from .....dialects import tile
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import Size, at_most, multiple_of, upper
from .....support.dtypes import FLOAT32, DType
from .....support.sizes import ceil_div
from ....to_tile.vertices import waits_for_rhs
from ...source import Kernel, KernelWriter, Lanes, Launch, vector_type
from ...target import Target
from ..call import CodeletCall
from . import gemm_parts

_MOST_ROWS = 24
"""The rows beyond which packing pays, as the micro-kernel then multiplies a little faster."""

_LEAST_DEPTH = 128
"""The terms that pay for adding up the lanes of each sum."""

_TILE_ROWS, _TILE_COLUMNS = 4, 3
"""The sums that 16 registers hold, beside a vector of each column and one of a row."""

_BLOCK_DEPTH, _BLOCK_TILES = 1024, 4
"""The block that a strip of rows meets while it stays in the level 1 cache."""

_BLOCK_COLUMNS = _BLOCK_TILES * _TILE_COLUMNS
_MOST_COLUMNS = 32 * _BLOCK_COLUMNS
_SUMS, _SUMS_STEP = gemm_parts.ZEROS_BYTES, 4 * _MOST_COLUMNS
assert _SUMS + _MOST_ROWS * _SUMS_STEP <= WORKSPACE_BYTES


def applies(op: tile.MatmulOp, call: CodeletCall) -> Size:
    """A flag for the sizes at which dot products are the faster form of this matmul."""
    lhs, rhs, *_ = call.inputs
    if op.packed or op.working_dtype != FLOAT32:
        return 0
    if lhs.layout.strides[-1] != 1 or rhs.layout.strides[-2] != 1:
        return 0
    return waits_for_rhs(op) * at_most(op.space[1], _MOST_ROWS) * at_most(_LEAST_DEPTH, op.depth)


def matmul(op: tile.MatmulOp, call: CodeletCall) -> Launch:
    k, (first, second, *extras) = KernelWriter("few_rows"), call.inputs
    lhs, rhs = k.operand("lhs", first), k.operand("rhs", second)
    epilogue = gemm_parts.epilogue(op.body, [call.output, *extras], FLOAT32, call)
    width = call.target.vector_bytes // FLOAT32.itemsize
    has_tail, most_rows = multiple_of(op.depth) % width != 0, min(upper(op.space[1]), _TILE_ROWS)
    dots = _dot_products(lhs.dtype, rhs.dtype, width, max(most_rows, 1), has_tail)
    k.declare(all_depth=op.depth, dots=dots, epilogue=epilogue.kernel())
    matrices, _, _ = k.vertex_box(call.space, call.extents)
    row_step, column_step = lhs.strides[-2], rhs.strides[-1]
    # The strips share the prefetching of the next columns, so that memory is never idle.
    k.write(f"""
        strips = divide(last1 - first1 + {_TILE_ROWS - 1}, {_TILE_ROWS})[0]
        share = divide({_TILE_COLUMNS * rhs.dtype.itemsize * width} + strips - 1, strips)[0]
    """)
    with k.block(f"for matrix in range({matrices})"):
        k.write("m0 = matrix")
        at = gemm_parts.unravel(k, "m0", first.shape[:-2], "m")
        with k.blocked_loop("column", "first2, last2", str(_MOST_COLUMNS), "columns"):
            with k.blocked_loop("j", "0, columns", str(_BLOCK_COLUMNS), "count"):
                k.write(f"""
                    block = {rhs.address([*at, "0", "(column + j)"])}
                    ahead = block + count * {column_step}
                """)
                with (
                    k.blocked_loop("k", "0, all_depth", str(_BLOCK_DEPTH), "depth"),
                    k.blocked_loop("row", "first1, last1", str(_TILE_ROWS), "rows"),
                ):
                    k.write(f"""
                        sums = workspace + {_SUMS} + (row - first1) * {_SUMS_STEP} + 4 * j
                        invoke(dots, rows, count, depth, {lhs.address([*at, "row", "k"])},
                               {row_step}, block + k * {rhs.dtype.itemsize}, {column_step},
                               sums, k, ahead, share)
                        ahead += share * divide(depth, {width})[0] * {_BLOCK_TILES}
                    """)
            k.write(f"""
                invoke(epilogue, args + {8 * len(k.arguments)}, workspace + {_SUMS}, {_SUMS_STEP},
                       matrix * size1 + first1, last1 - first1, column, columns)
            """)
    return k.launch(epilogue)


def plain_dot_products(target: Target) -> Kernel:
    """The `_dot_products` of whole vectors of f32, for any number of rows."""
    width = target.vector_bytes // FLOAT32.itemsize
    return _dot_products(FLOAT32, FLOAT32, width, _TILE_ROWS, has_tail=False)


@cache
def _dot_products(lhs: DType, rhs: DType, width: int, most_rows: int, has_tail: bool) -> Kernel:
    """The kernel that multiplies a strip of rows by columns, and adds to the sums of `done` terms.

    For each vector of terms it prefetches at `ahead`, which then grows by `share` bytes.
    """
    factors = ("lhs", "row_step", "rhs", "column_step")
    k = KernelWriter(
        "dots", ("rows", "columns", "depth", *factors, "sums", "done", "ahead", "share")
    )
    zeros, columns = Lanes(width).splat(FLOAT32, 0), range(_TILE_COLUMNS)
    lines = ceil_div(_TILE_COLUMNS * width * rhs.itemsize, 64)

    def accumulate(rows: int, index: str, count: str) -> None:
        def terms(dtype: DType, start: str) -> str:
            size = dtype.itemsize
            value = (
                f"load({vector_type(width, dtype)}, {start} + {index} * {size}, {size}, {count})"
            )
            return value if count == str(width) else f"pad({value}, {count}, {zeros})"

        for c in columns:
            k.write(f"w{c} = {terms(rhs, f'column{c}')}")
        for r in range(rows):
            k.write(f"x = {terms(lhs, f'lhs + {r} * row_step')}")
            for c in columns:
                k.write(f"sum{r}{c} = multiply_add(x, w{c}, sum{r}{c})")

    def multiply_tile(rows: int) -> None:
        sums = {
            f"sum{r}{c}": f'"1xf32", sums + 4 * j + {r * _SUMS_STEP + 4 * c}, 4, 1'
            for r in range(rows)
            for c in columns
        }
        k.write(f"{' = '.join(sums)} = {zeros}")
        with k.block(f"for k in range(0, whole, {width})"):
            for line in range(lines):
                k.write(f"prefetch(ahead + {64 * line})")
            k.write("ahead += share")
            accumulate(rows, "k", str(width))
        if has_tail:
            with k.block("if whole < depth"):
                accumulate(rows, "whole", "depth - whole")
        for name, place in sums.items():
            k.write(f'store({place}, addf(load({place}), fold("addf", {name})))')

    k.write(f"whole = depth & {-width}")
    with k.block("if not done"), k.block("for r in range(rows)"):
        cleared = f"{vector_type(_BLOCK_COLUMNS, FLOAT32)}, sums + r * {_SUMS_STEP}"
        k.write(f"store({cleared}, 4, {_BLOCK_COLUMNS}, {Lanes(_BLOCK_COLUMNS).splat(FLOAT32, 0)})")
    with k.block(f"for j in range(0, columns, {_TILE_COLUMNS})"):
        # A last tile repeats its last column, into sums that nothing reads.
        for c in columns:
            k.write(f"column{c} = rhs + least(j + {c}, columns - 1) * column_step")
        for rows in range(1, most_rows + 1):
            with k.block(f"{'elif' if rows > 1 else 'if'} rows == {rows}"):
                multiply_tile(rows)
    return k.kernel()
