"""Products with a matrix that is quantised in blocks, its packing, and lookups in it.

A product has two forms. Rounded rows, and few rows of floats, meet the blocks as they lie. For many
rows of floats, and for sums across the blocks, a part that fits the cache is dequantised for the
f32 micro-kernel. A matrix that is not packed is packed part by part, in the workspace.
"""

from .....dialects import tile
from .....dialects.graph import LINE_BYTES, PANEL_WIDTH
from .....runtime.abi import WORKSPACE_BYTES, WORKSPACE_NOTE
from .....support.dims import least, upper
from .....support.dtypes import FLOAT32
from .....support.sizes import ceil_div
from ....to_tile.vertices import FEW_FLOAT_ROWS, FEWEST_KEPT_ROWS, reads_blocks_directly
from ...inner_steps import InnerStep
from ...source import SCALAR, KernelWriter, Lanes, Launch
from ..call import CodeletCall
from ..indexing import load_index
from . import block_parts, gemm_parts
from .gemm_parts import TABLE_LINE, each, even_part

_PART_BYTES = 256 << 10
"""The size of a part of the matrix in the workspace: half of a small level 2 cache."""

_MOST_ROWS, _MOST_COLUMNS = 192, 256
"""The rows and columns of sums that the direct form finishes at once."""

_EXPANDED_ROWS, _EXPANDED_COLUMNS, _EXPANDED_DEPTH = 510, 128, 256

# A thread's workspace, by byte offsets.
_TABLE = WORKSPACE_NOTE + LINE_BYTES
_SPARE = _TABLE + LINE_BYTES
_PACKED = _SPARE + 1024
_FLOATS = _PACKED + 2 * _PART_BYTES
_LHS = _FLOATS + _PART_BYTES
_SUMS = _LHS + 2 * _PART_BYTES
assert _SUMS + 2 * _PART_BYTES <= WORKSPACE_BYTES


class _Product:
    """What both forms share: the operands, the packing of parts, and the epilogue."""

    def __init__(
        self, op: tile.QuantizedMatmulOp, call: CodeletCall, kind: str, columns: int, fastest: int
    ):
        self.k = k = KernelWriter(kind)
        self.op, self.target, self.blocks = op, call.target, op.blocks.data
        self.lhs, *others = call.inputs
        rhs, extras = others[: len(op.rhs)], others[len(op.rhs) :]
        self.is_adjacent = op.depth == 1 or self.lhs.layout.strides[1] == 1
        # Rows a line longer than a power of two do not all fall into one set of the cache.
        self.sums_step = 4 * columns + LINE_BYTES
        self._epilogue = gemm_parts.epilogue(op.body, [call.output, *extras], FLOAT32, call)
        self._pack = None if op.is_packed else block_parts.pack(op, rhs)
        if self._pack:
            k.declare(pack=self._pack.kernel())
        else:
            k.declare(rhs=rhs[0].address, panel_step=rhs[0].byte_stride(0))
        k.operand("lhs", self.lhs)
        k.declare(all_depth=op.depth, epilogue=self._epilogue.kernel())
        k.vertex_box(call.space, call.extents, fastest=[fastest])
        k.write(f"sums = workspace + {_SUMS}")

    def locate(self, column: str, columns: str, block: str, count: str) -> None:
        """Defines `panel` and `panel_step` for `count` blocks of some columns, once packed."""
        k, size = self.k, self.blocks.block_bytes
        if self._pack is None:
            k.write(f"panel = rhs + ({column} >> 4) * panel_step + {block} * {size}")
            return
        k.write(f"""
            panel, panel_step = workspace + {_PACKED}, {count} * {size}
            invoke(pack, args + {8 * len(k.arguments)}, {column}, {columns}, {block}, {count},
                   panel, panel_step)
        """)

    def finish(self, sums: str, row: str, rows: str) -> None:
        before = len(self.k.arguments) + len(self._pack.arguments if self._pack else ())
        self.k.write(f"""
            invoke(epilogue, args + {8 * before}, {sums}, {self.sums_step},
                   {row}, {rows}, column, columns)
        """)

    def launch(self) -> Launch:
        return self.k.launch(*filter(None, [self._pack]), self._epilogue)


def _direct(op: tile.QuantizedMatmulOp, call: CodeletCall) -> Launch:
    """The form that reads the blocks as they lie.

    A thread prepares rows for itself, and keeps them for as long as its vertices share them.
    """
    product = _Product(op, call, "quantized_matmul", _MOST_COLUMNS, fastest=1)
    k, blocks, target = product.k, product.blocks, call.target
    dot = block_parts.byte_dot(target) if op.rounds else None
    strip, size = block_parts.strip_rows(dot, target), block_parts.record_bytes(blocks, dot)
    most_rows = min(upper(call.extents[0]), _MOST_ROWS if dot else FEW_FLOAT_ROWS)
    records, count = _PACKED if op.is_packed else _FLOATS, ceil_div(op.depth, blocks.length)
    room = (_SUMS - records) // size
    if op.is_packed:
        # Rows are kept only if they are prepared whole, so fewer of them is the better cut.
        most_rows = min(most_rows, max(room // max(count, 1), FEWEST_KEPT_ROWS))
        count = int(even_part(count, room // most_rows, 1))
    else:
        longest = _PART_BYTES // (2 * blocks.block_bytes)
        count = int(even_part(count, min(room // most_rows, longest), 1))
    # A part that the vertex packs is small, so that it is used from the nearest caches.
    packed_panels = max(_PART_BYTES // 8 // (count * blocks.block_bytes) // 2 * 2, 2)
    width = _MOST_COLUMNS if op.is_packed else min(packed_panels * PANEL_WIDTH, _MOST_COLUMNS)
    k.declare(
        part_rows=least(call.extents[0], most_rows),
        part_columns=width,
        part_depth=count * blocks.length,
        prepare=block_parts.prepare(blocks, dot, product.lhs.dtype, product.is_adjacent, strip),
        multiply=block_parts.multiply(blocks, dot, target, 1 if most_rows == 1 else strip),
    )
    with (
        k.blocked_loop("top", "first0, last0", "part_rows", "height"),
        k.blocked_loop("column", "first1, last1", "part_columns", "columns"),
    ):
        with k.blocked_loop("k", "0, all_depth", "part_depth", "depth"):
            k.write(f"""
                if depth < all_depth or peek(workspace + {WORKSPACE_NOTE}) != top + 1:
                    poke(workspace + {WORKSPACE_NOTE}, top + 1)
                    invoke(prepare, lhs + top * lhs_step0 + k * lhs_step1, lhs_step0, lhs_step1,
                           height, depth, workspace + {records}, workspace + {_SPARE})
                block = divide(k, {blocks.length})[0]
                count = divide(depth + {blocks.length - 1}, {blocks.length})[0]
            """)
            product.locate("column", "columns", "block", "count")
            k.write(f"""
                invoke(multiply, workspace + {records}, height, count, panel, (columns + 15) >> 4,
                       panel_step, sums, {product.sums_step}, k == 0)
            """)
        product.finish("sums", "top", "height")
    return product.launch()


def _expanded(op: tile.QuantizedMatmulOp, call: CodeletCall) -> Launch:
    """The form that dequantises parts of the matrix, and runs strips of rows past each."""
    product = _Product(op, call, "dequantizing_matmul", _EXPANDED_COLUMNS, fastest=0)
    k, blocks, target, lhs = product.k, product.blocks, call.target, product.lhs
    length, strip = blocks.length, target.strip_rows(FLOAT32)
    unit = length if op.sums_along_blocks else PANEL_WIDTH
    depth = unit * int(even_part(ceil_div(op.depth, unit), _EXPANDED_DEPTH // unit, 1))
    is_readable = product.is_adjacent and lhs.dtype == FLOAT32
    expand = block_parts.expand if op.sums_along_blocks else block_parts.expand_transposed
    k.declare(
        part_rows=even_part(call.extents[0], _EXPANDED_ROWS, strip),
        part_depth=depth,
        expand=expand(blocks),
        multiply=gemm_parts.multiply(
            InnerStep.plain(FLOAT32), 1 if is_readable else PANEL_WIDTH, target
        ),
    )
    if not is_readable:
        down, across = lhs.layout.strides
        k.declare(pack_lhs=gemm_parts.pack(lhs.dtype, across, down))
    k.write(f"table, floats = workspace + {_TABLE}, workspace + {_FLOATS}")
    k.write(f"floats_step = part_depth * {LINE_BYTES}")
    with (
        k.blocked_loop("top", "first0, last0", "part_rows", "height"),
        k.blocked_loop("column", "first1, last1", str(_EXPANDED_COLUMNS), "columns"),
        k.blocked_loop("k", "0, all_depth", "part_depth", "depth"),
    ):
        along, across = ("k", "depth"), ("column", "columns")
        along, across = (along, across) if op.sums_along_blocks else (across, along)
        k.write(f"""
            block, first = divide({along[0]}, {length})
            count = divide(first + {along[1]} + {length - 1}, {length})[0]
            source, bottom = lhs + k * lhs_step1, top + height
        """)
        product.locate(*across, "block", "count")
        k.write("invoke(expand, panel, panel_step, first, depth, columns, floats, floats_step)")
        line = f"addi({each('source')}, muli(rows, {each('lhs_step0')}))"
        if not is_readable:
            panels = f"workspace + {_LHS}", f"depth * {LINE_BYTES}"
            line = gemm_parts.rows_in_panels(*panels, FLOAT32.itemsize)
            k.write(f"""
                invoke(pack_lhs, source + top * lhs_step0, lhs_step1, lhs_step0, depth, height,
                       {", ".join(panels)})
            """)
        with k.blocked_loop("row", "top, bottom", str(strip), "some"):
            start = "row" if is_readable else "row - top"
            k.write(f"""
                rows = addi({each(start)}, lane_numbers({TABLE_LINE.width}))
                store("8xi64", table, 8, 8, {line})
                at = sums + (row - top) * {product.sums_step}
                invoke(multiply, some, (columns + 15) >> 4, table, 1, depth, floats, floats_step,
                       at, {product.sums_step}, k == 0, 0, 0)
            """)
            with k.block("if k + depth == all_depth"):
                product.finish("at", "row", "some")
    return product.launch()


def quantized_matmul(op: tile.QuantizedMatmulOp, call: CodeletCall) -> list[Launch]:
    is_direct = reads_blocks_directly(op)
    forms = (_direct, is_direct), (_expanded, 1 - is_direct)
    return [form(op, call).only_if(flag) for form, flag in forms if flag != 0]


def pack_blocks(op: tile.PackBlocksOp, call: CodeletCall) -> Launch:
    k, pack = KernelWriter("pack_panels"), block_parts.pack(op, call.inputs)
    k.declare(pack=pack.kernel(), out=call.output.address, panel_step=call.output.byte_stride(0))
    k.declare(columns=op.matrix_shape[1 - op.blocks.data.axis], blocks=call.output.shape[1])
    k.vertex_box(call.space, call.extents)
    k.write(f"""
        invoke(pack, args + {8 * len(k.arguments)}, 16 * first0,
               least(16 * last0, columns) - 16 * first0, 0, blocks,
               out + first0 * panel_step, panel_step)
    """)
    return k.launch(pack)


def gather_blocks(op: tile.GatherBlocksOp, call: CodeletCall) -> Launch:
    k, blocks = KernelWriter("gather_blocks"), op.blocks.data
    (packed, index), (rows, depth) = call.inputs, op.matrix_shape
    indices, out = k.operand("index", index), k.operand("out", call.output, len(call.space))
    k.declare(packed=packed.address, panel_step=packed.byte_stride(0), limit=rows, depth=depth)
    with k.loops(k.vertex_box(call.space, call.extents)) as at:
        load_index(k, "row", indices.load(at, SCALAR), "limit")
        with k.blocked_loop("k", "0, depth", str(PANEL_WIDTH), "count"):
            k.write(f"""
                number, first = divide(k, {blocks.length})
                block = packed + (row >> 4) * panel_step + number * {blocks.block_bytes}
                values = down_column("{blocks}", block, row & 15, first)
                {out.store([*at, "k"], Lanes(PANEL_WIDTH, "count"), "values")}
            """)
    return k.launch()
