"""The functions that kernels on quantised blocks invoke. Each is compiled once and shared."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache

from .....dialects import tile
from .....dialects.graph import LINE_BYTES, PANEL_WIDTH, Blocks
from .....support.dtypes import FLOAT32, DType
from ...dots import PORTABLE, Dot
from ...source import Kernel, KernelOperand, KernelWriter, vector_type
from ...target import Target

_VECTORS_AHEAD = 64
"""The prefetch distance of a product that reads each weight once."""


def byte_dot(target: Target) -> Dot:
    """The fastest instruction for quantised weights times rounded rows.

    Integers of under 8 bits suit any. Whole bytes are shifted, if it takes no unsigned ones.
    """
    choices = target.dot("ui7", "i8"), target.dot("i8", "i8")
    return next((dot for dot in choices if dot.mnemonic != PORTABLE), choices[0])


def strip_rows(dot: Dot | None, target: Target) -> int:
    """The rows that `multiply` takes at once: as many as have registers for their sums."""
    return 6 if dot and target.vector_bytes == 64 else 4


def record_bytes(blocks: Blocks, dot: Dot | None) -> int:
    """The size of one block of one row, as `prepare` leaves it."""
    return blocks.length + 8 if dot else 4 * blocks.length


@cache
def prepare(blocks: Blocks, dot: Dot | None, dtype: DType, is_adjacent: bool, strip: int) -> Kernel:
    """The kernel that makes records of rows, rounded for `dot` or else as f32.

    A strip's records lie together, block by block. `spare` is memory for one block of f32.
    """
    parameters = ("source", "row_step", "step", "rows", "depth", "records", "spare")
    k, length, size = KernelWriter("prepare", parameters), blocks.length, record_bytes(blocks, dot)
    step = str(dtype.itemsize) if is_adjacent else "step"
    with (
        k.blocked_loop("top", "0, rows", str(strip), "height"),
        k.blocked_loop("k", "0, depth", str(length), "count"),
        k.block("for row in range(top, top + height)"),
    ):
        k.write(f"at = source + row * row_step + k * {step}")
        is_readable = dot and is_adjacent and dtype == FLOAT32
        with k.block(f"if count < {length}") if is_readable else nullcontext():
            k.write(f"""
                copy = {"spare" if dot else "records"}
                for j in range(0, {length}, 16):
                    x, some = splat("16xf32", 0.0), least(16, count - j)
                    if some > 0:
                        given = load({vector_type(16, dtype)}, at + j * {step}, {step}, some)
                        x = pad(given, some, x)
                    store("16xf32", copy + 4 * j, 4, 16, x)
                at = copy
            """)
        if dot:
            k.write(f'round_block("{blocks}", "{dot.name}", at, records)')
        k.write(f"records += {size}")
    return k.kernel()


@cache
def multiply(blocks: Blocks, dot: Dot | None, target: Target, most_rows: int) -> Kernel:
    """The kernel that multiplies up to `most_rows` rows of records by panels, into rows of sums.

    Each group of panels meets all the strips, which share the prefetching of the next group. A
    single strip takes one panel at a time, since memory delivers one stream fastest.
    """
    parameters = ("records", "rows", "count", "panel", "panels", "panel_step", "sums", "sums_step")
    k, strip = KernelWriter("multiply_blocks", (*parameters, "is_first")), strip_rows(dot, target)
    widest = 2 if dot and target.vector_bytes == 64 and most_rows >= strip else 1
    distance = _VECTORS_AHEAD * max(target.vector_bytes, 32)
    k.write(f"""
        strips = divide(rows + {strip - 1}, {strip})[0]
        fetch_stride = divide(63 + strips, strips)[0]
    """)
    with k.block("while panels > 0"):
        k.write(f"""
            width = {widest} if panels >= {widest} and rows >= {strip} else 1
            share = width * count * {blocks.block_bytes} * fetch_stride >> 6
            wanted = panel + (width * panel_step if rows >= {strip} else {distance})
        """)
        with k.blocked_loop("row", "0, rows", str(strip), "height"):
            k.write(f"""
                lhs = records + row * count * {record_bytes(blocks, dot)}
                at, done = sums + row * sums_step, 0
            """)
            shapes = [(rows, 1) for rows in range(min(strip, most_rows), 0, -1)]
            with k.block("while done < width"):
                for n, (rows, panels) in enumerate([(strip, 2)] * (widest - 1) + shapes):
                    k.write(f"""
                        {"elif" if n else "if"} height == {rows} and width >= {panels}:
                            block_kernel("{blocks}", "{dot.name if dot else ""}", {rows}, {panels},
                                         lhs, count, panel + done * panel_step, panel_step,
                                         at + done * {LINE_BYTES}, sums_step, is_first,
                                         wanted, fetch_stride)
                            done += {panels}
                    """)
            k.write("wanted += share")
        k.write(f"""
            panels -= width
            panel += width * panel_step
            sums += width * {LINE_BYTES}
        """)
    return k.kernel()


_EXPANDING = ("panel", "panel_step", "first", "depth", "columns", "floats", "floats_step")


@cache
def expand(blocks: Blocks) -> Kernel:
    """The kernel that dequantises whole blocks, from `first` positions on, to panels of f32."""
    k, length, size = KernelWriter("expand", _EXPANDING), blocks.length, blocks.block_bytes
    k.write(f"""
        for p in range((columns + 15) >> 4):
            block = panel + p * panel_step + divide(first, {length})[0] * {size}
            for k in range(0, depth, {length}):
                for line in range(0, {size}, {LINE_BYTES}):
                    prefetch(block + panel_step + line)
                expand_block("{blocks}", block, floats + p * floats_step + k * {LINE_BYTES})
                block += {size}
    """)
    return k.kernel()


@cache
def expand_transposed(blocks: Blocks) -> Kernel:
    """The kernel like `expand` whose panels of f32 have the blocks' columns for their rows."""
    k, size = KernelWriter("expand_transposed", _EXPANDING), blocks.block_bytes
    with (
        k.blocked_loop("k", "0, depth", "16", "count"),
        k.block("for j in range(0, columns, 16)"),
    ):
        k.write(f"""
            number, within = divide(first + j, {blocks.length})
            block = panel + (k >> 4) * panel_step + number * {size}
            if within == 0 or j == 0:
                for line in range(0, {size}, {LINE_BYTES}):
                    prefetch(block + 2 * panel_step + line)
            rows = floats + (j >> 4) * floats_step + k * {LINE_BYTES}
            for n in range(count):
                row = down_column("{blocks}", block, n, within)
                store("16xf32", rows + n * {LINE_BYTES}, 4, 16, row)
        """)
    return k.kernel()


def pack(op: tile.PackingOp, operands: Sequence[KernelOperand]) -> KernelWriter:
    """The kernel that packs some blocks of some columns, from the operands of a dequantisation."""
    parameters = ("args", "first_column", "columns", "first_block", "blocks", "panel", "panel_step")
    k, blocks, q = KernelWriter("pack_blocks", parameters), op.blocks.data, op.quantization
    order, most = (1 - q.axis, q.axis), q.parameter_shape(op.matrix_shape)
    stored, *given = operands
    stored = stored.viewed(stored.layout.select(order))
    cursors = [k.operand("q", stored, lane_axis=0)]
    for name, x in zip(("scale", "zero"), given, strict=False):
        spread = x.layout if name == "zero" and q.packed_zero else x.layout.broadcast(most)
        cursors.append(k.operand(name, x.viewed(spread.select(order)), lane_axis=0))
    k.declare(length=stored.shape[1], source_block=q.block)
    with (
        k.blocked_loop("j", "0, columns", str(PANEL_WIDTH), "count"),
        k.block("for b in range(first_block, first_block + blocks)"),
    ):
        k.write(f"""
            n = first_column + j
            block = panel + (j >> 4) * panel_step + (b - first_block) * {blocks.block_bytes}
            at = divide(b * {blocks.length}, source_block)[0]
        """)
        with k.block(f"for line in range({blocks.lines})"):
            if q.axis == 1 and stored.layout.strides[1] == 1:
                # The next panel's columns are one run of memory, which is fetched in its order.
                ahead = cursors[0].address([f"(n + {PANEL_WIDTH})", "0"])
                k.write(f"prefetch({ahead} + (b * {blocks.lines} + line) * {LINE_BYTES})")
            _write_words(k, op, stored, cursors[0].strides)
        places = (blocks.scales_at, blocks.zeros_at)
        for cursor, place in zip(cursors[1:], places, strict=False):
            size, step = cursor.dtype.itemsize, cursor.lane_stride
            if cursor.name == "zero" and q.packed_zero:
                k.write(f"""
                    at, field = divide(at, {q.per_element})
                    zeros = load("16xi8", {cursor.address(["n", "at"])}, {step}, count)
                    zeros = shrui(zeros, splat("16xi8", field * {q.bits}))
                    signs = splat("16xi8", {q.signed << q.bits - 1})
                    store_fields({q.bits}, block + {place}, xori(zeros, signs))
                """)
            else:
                bits = f'load("16xi{8 * size}", {cursor.address(["n", "at"])}, {step}, count)'
                k.write(f'store("16xi{8 * size}", block + {place}, {size}, 16, {bits})')
    return k


def _write_words(
    k: KernelWriter, op: tile.PackingOp, stored: KernelOperand, strides: Sequence[str]
) -> None:
    """Writes code that fills one `line` of a `block`. It reads nothing past the matrix."""
    blocks, q, (across, down) = op.blocks.data, op.quantization, strides
    # A stored byte holds several columns, or else a quarter of one column's word.
    per_byte, width = (q.per_element, blocks.bits) if q.axis == 0 else (1, 8)
    parts = 32 // width
    k.write(f"""
        first = (b * {blocks.lines} + line) * {parts}
        source = q + divide(n, {per_byte})[0] * {across} + first * {down}
        words, some = splat("16xi32", 0), least({parts}, length - first)
    """)
    if per_byte == 1 and stored.layout.strides[1] == 1:
        k.write(f"""
            if some == 4:
                words, some = load("16xi32", source, {across}, count), 0
        """)
    count = f"divide(count + {per_byte - 1}, {per_byte})[0]"
    part = f'load_widened("{16 // per_byte}xui8", source + i * {down}, {across}, {count})'
    part = f"unpack_bytes({q.bits}, {part})" if per_byte > 1 else part
    is_signed = q.signed or stored.dtype.kind == "i"
    signs = sum(is_signed << bit for bit in range(blocks.bits - 1, 32, blocks.bits))
    k.write(f"""
        for i in range(some):
            part = {part}
            words = ori(words, shli(part, splat("16xi32", i * {width})))
        store("16xi32", block + line * {LINE_BYTES}, 4, 16, xori(words, splat("16xi32", {signs})))
    """)
