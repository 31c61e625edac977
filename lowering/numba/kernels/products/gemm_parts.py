"""The functions that matmul and convolution invoke. Each is compiled once and shared."""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import gcd

from xdsl.ir import Region

from .....dialects.graph import PANEL_WIDTH
from .....dialects.strided import Layout, merge_axes
from .....support.dims import Size, at_most, greatest, pick, upper
from .....support.dtypes import DTYPE_NAMES, DTYPES, INT32, INT64, DType, accumulator
from .....support.sizes import ceil_div, round_up
from ...inner_steps import InnerStep
from ...source import Kernel, KernelOperand, KernelWriter, Lanes, vector_type
from ...target import Target
from ..call import CodeletCall, narrowed
from ..scalars import write_epilogue

ZEROS_BYTES = 4096
"""The bytes at the start of each workspace that are never written, and stand in for padding."""

_GUARDED_ROWS = 3
"""The rows of a guarded step, which holds both its i32 and its i16 sums in registers."""

_UNCACHED_ELEMENTS = 1 << 20
_ROWS_AHEAD = 6
"""The prefetch distance of an epilogue on a result too large for the cache: the next strip."""

TABLE_LINE = Lanes(8)
"""The lanes of one line of the address table, which holds the addresses of a strip's rows."""


def each(value: str) -> str:
    """Source for a line that has this word in each lane."""
    return TABLE_LINE.splat(INT64, value)


def panel_rows(terms: str, interleave: int) -> str:
    """Source for the number of a panel's rows that hold so many terms."""
    shift = interleave.bit_length() - 1
    return f"(({terms} + {interleave - 1}) >> {shift})" if shift else terms


def rows_in_panels(start: str, panel_step: str, itemsize: int) -> str:
    """Source for the addresses of the `rows` of a first factor that lies transposed, in panels."""
    panels = f"muli(shrui(rows, {each('4')}), {each(panel_step)})"
    lanes = f"muli(andi(rows, {each('15')}), {each(str(itemsize))})"
    return f"addi({each(start)}, addi({panels}, {lanes}))"


@lru_cache(maxsize=1 << 12)
def even_part(size: Size, most: Size, multiple: int) -> Size:
    """The size of a block, at most `most`, that cuts `size` into parts as equal as they can be."""
    size, most = greatest(size, 1), greatest(most // multiple * multiple, 1)
    if (is_one := at_most(size, most)) == 1:
        return size
    parts = greatest(ceil_div(size, most), 1)
    return pick(is_one, size, round_up(ceil_div(size, parts), multiple))


@cache
def multiply(
    step: InnerStep, lhs_step: int, target: Target, fetches_unpacked: bool = False
) -> Kernel:
    """The kernel that multiplies a strip of rows by panels, into rows of sums.

    `table` holds a line of row addresses for each tap, and a row's loads are `lhs_step` apart.
    With `fetches_unpacked`, what is prefetched is not packed yet, and a further argument says how
    far apart its panels lie. A guarded step takes the flags of `guard` as its last argument.
    """
    apart = "ahead_step" if fetches_unpacked else "panel_step"
    optional = [apart] * fetches_unpacked + ["flags"] * step.is_guarded
    block = ("table", "taps", "depth", "panel", "panel_step", "sums", "sums_step", "is_first")
    k = KernelWriter("multiply", ("rows", "panels", *block, "ahead", "fetch_stride", *optional))
    working = accumulator(step.lhs)

    def tile(rows: int, panels: int, table: str = "table", sums: str = "sums") -> None:
        k.write(f"""
            micro_kernel("{step.name}", {rows}, {panels}, {lhs_step},
                         {table}, taps, depth, panel, panel_step, {sums}, sums_step, is_first,
                         ahead, fetch_stride, {apart}, {"flags" if step.is_guarded else 0})
        """)

    def pass_over(panels: int) -> None:
        k.write(f"""
            ahead += {panels} * ({apart} - panel_step)
            panels -= {panels}
            panel += {panels} * panel_step
            sums += {panels * PANEL_WIDTH * working.itemsize}
        """)

    if step.is_guarded:
        with k.block("while panels >= 1"):
            with k.blocked_loop("row", "0, rows", str(_GUARDED_ROWS), "count"):
                for rows in range(_GUARDED_ROWS, 0, -1):
                    with k.block(f"if count == {rows}"):
                        tile(rows, 1, "table + 8 * row", "sums + row * sums_step")
            k.write("flags += taps * ((depth >> 4) * 2 + (depth >> 2 & 3))")
            pass_over(1)
        return k.kernel()
    most_rows = target.strip_rows(working)
    for rows in range(most_rows, 0, -1):
        with k.block(f"{'if' if rows == most_rows else 'elif'} rows == {rows}"):
            widest = target.strip_panels(rows, working)
            # Only whole strips are common enough to pay for compiling a width in between.
            for panels in dict.fromkeys([widest, min(widest, 2 if rows == most_rows else 1), 1]):
                with k.block(f"while panels >= {panels}"):
                    tile(rows, panels)
                    pass_over(panels)
    return k.kernel()


@cache
def guard(step: InnerStep) -> Kernel:
    """The kernel that flags each two rows of a block's panels at which i16 sums may overflow.

    The flag is the number of rows that can be summed together there: 4, 2, 1 or 0. Each whole
    row past the last four of a tap has a flag of its own.
    """
    k = KernelWriter("guard", ("panels", "taps", "depth", "panel", "panel_step", "flags"))
    with k.loops(["panels", "taps"]) as (column, tap):
        k.write(f"""
            rows = panel + {column} * panel_step + {tap} * ((depth + 3) >> 2) * 64
            for _ in range(depth >> 4):
                store("2xi8", flags, 1, 2, splat("2xi8", 4))
                if may_overflow("{step.name}", rows, 4):
                    for half in range(2):
                        pair, flag = rows + 128 * half, 2
                        if may_overflow("{step.name}", pair, 2):
                            first = may_overflow("{step.name}", pair, 1)
                            flag = 1 - (first | may_overflow("{step.name}", pair + 64, 1))
                        store("1xi8", flags + half, 1, 1, splat("1xi8", flag))
                rows, flags = rows + 256, flags + 2
            for _ in range(depth >> 2 & 3):
                flag = 1 - may_overflow("{step.name}", rows, 1)
                store("1xi8", flags, 1, 1, splat("1xi8", flag))
                rows, flags = rows + 64, flags + 1
        """)
    return k.kernel()


def pack(dtype: DType, depth_stride: Size, column_stride: Size, interleave: int = 1) -> Kernel:
    """The kernel that copies a block of a matrix into panels, either widened or interleaved.

    Strides choose how. Terms that a last interleaved row lacks are zero.
    """
    is_transposed = depth_stride == 1 and column_stride != 1
    return _pack(dtype, interleave, is_transposed, is_contiguous=column_stride == 1)


@cache
def _pack(dtype: DType, interleave: int, is_transposed: bool, is_contiguous: bool) -> Kernel:
    parameters = ("source", "depth_step", "column_step", "depth", "columns", "panels", "panel_step")
    k, bits = KernelWriter("pack", parameters), 8 * dtype.itemsize
    # Interleaved elements are moved as bits, and transposed a lane at a time.
    loaded, moved = (dtype, dtype) if interleave == 1 else (DTYPES[f"ui{bits}"], INT32)
    working = accumulator(moved)
    term_bytes = PANEL_WIDTH * working.itemsize // interleave
    stride = str(dtype.itemsize) if is_contiguous else "column_step"
    read, written = vector_type(PANEL_WIDTH, loaded), vector_type(PANEL_WIDTH, working)

    def move_row() -> None:
        for n in range(interleave):
            address = f"source + (k + {n}) * depth_step + j * {stride}"
            terms = f"load_widened({read}, {address}, {stride}, count)"
            shifted = f"ori(row, shli({terms}, splat({written}, {n * bits})))"
            k.write(f"if k + {n} < depth:\n    row = {shifted}" if n else f"row = {terms}")
        k.write(
            f"store({written}, panel + k * {term_bytes}, {working.itemsize}, {PANEL_WIDTH}, row)"
        )

    each_panel = f"for j in range(0, columns, {PANEL_WIDTH})"
    locate = f"count, panel = least({PANEL_WIDTH}, columns - j), panels + (j >> 4) * panel_step"
    if is_contiguous:
        with k.block(f"for k in range(0, depth, {interleave})"), k.block(each_panel):
            k.write(locate)
            for ahead in range(8 * interleave, 9 * interleave):
                k.write(f"prefetch(source + (k + {ahead}) * depth_step + j * {stride})")
            move_row()
        return k.kernel()
    with k.block(each_panel):
        k.write(locate)
        k.write("done = 0")
        if is_transposed:
            k.write(f"""
                while count == {PANEL_WIDTH} and done + {4 * interleave} <= depth:
                    address = source + j * column_step + done * {dtype.itemsize}
                    rows = panel + done * {term_bytes}
                    transpose_rows("{DTYPE_NAMES[moved]}", address, column_step, rows)
                    done += {4 * interleave}
            """)
        with k.block(f"for k in range(done, depth, {interleave})"):
            move_row()
    return k.kernel()


def epilogue(
    body: Region | None, operands: Sequence[KernelOperand], working: DType, call: CodeletCall
) -> KernelWriter:
    """The kernel that finishes and stores rows of sums. Rows span all axes but the last."""
    parameters = ("args", "sums", "sums_step", "first_row", "rows", "first_column", "columns")
    k, rank = KernelWriter("epilogue", parameters), len(operands[0].shape)
    leading = merge_axes([operand.layout.select(range(rank - 1)) for operand in operands])
    sizes, columns = leading[0].shape or (1,), operands[0].shape[-1]
    merged = [
        operand.viewed(
            Layout((*sizes, columns), (*(rows.strides or (0,)), operand.layout.strides[-1]))
        )
        for operand, rows in zip(operands, leading, strict=True)
    ]
    cursors = k.finishing_operands(merged, len(sizes))
    is_large = upper(operands[0].layout.size) >= _UNCACHED_ELEMENTS
    streamed = [
        cursor
        for cursor, operand in zip(cursors, merged, strict=True)
        if is_large and operand.layout.strides[-2] and operand.layout.strides[-1] == 1
    ]
    k.write("last_column = first_column + columns")
    with k.block("for row in range(rows)"):
        k.write("i0 = first_row + row")
        at = unravel(k, "i0", sizes, "i")
        width = narrowed(call.target.lanes, columns)
        granule = gcd(call.granule, PANEL_WIDTH)
        with k.vector_loop("j", "first_column, last_column", width, granule) as lanes:
            address = f"sums + row * sums_step + (j - first_column) * {working.itemsize}"
            value = f"load({vector_type(width, working)}, {address}, {working.itemsize}, {width})"
            for cursor in streamed:
                k.write(
                    f"prefetch({cursor.address([*at, 'j'])} + {_ROWS_AHEAD} * {cursor.strides[-2]})"
                )
            write_epilogue(k, body, value, cursors, [*at, "j"], lanes)
    return k


def unravel(k: KernelWriter, flat: str, sizes: Sequence[Size], name: str) -> list[str]:
    """Writes code that splits the variable `flat` into row-major indices, and returns their names.

    `flat` itself becomes the first index.
    """
    for axis in reversed(range(1, len(sizes))):
        size = k.argument(f"{name}{axis}_size", sizes[axis])
        k.write(f"{flat}, {name}{axis} = divide({flat}, {size})")
    return [flat, *(f"{name}{axis}" for axis in range(1, len(sizes)))][: len(sizes)]
