"""Attention's gradient, which computes the scores again by blocks, as FlashAttention does.

For a block of keys, each block of queries gives two matrices: the shares of the softmax, and the
gradients of the products. They are stored in panels, and so serve as transposed first factors.
"""

from collections.abc import Iterable
from itertools import accumulate
from math import gcd

from xdsl.ir import Region

from .....dialects import tile
from .....dialects.graph import PANEL_WIDTH
from .....dialects.graph.ops.attention import WIDEST_HEAD
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import greatest, least, multiple_of, upper
from .....support.dtypes import FLOAT32
from .....support.sizes import round_up
from ...inner_steps import InnerStep
from ...source import SCALAR, Cursor, KernelWriter, Launch
from ..call import CodeletCall
from ..products import gemm_parts
from ..products.gemm_parts import ZEROS_BYTES, unravel
from .lines import LINE, each, folded, load, store
from .scoring import ScoringWriter, visible_keys

_MOST_KEYS = 256
_MOST_QUERIES = 48
_MOST_STRIP_ROWS = 8
_MOST_RANGES = 4096
_BLOCK_BYTES = 128 << 10
"""The room for a block of keys or values, or for their gradients."""

_PANEL_STEP = LINE * (_MOST_QUERIES + 1)
"""The bytes of a panel that has a row for each query of a block."""

_HEAD_STEP = 4 * WIDEST_HEAD + LINE
_SCORES_STEP = 4 * _MOST_KEYS + LINE

_WORKSPACE = {
    "table": LINE,
    "ranges": 16 * _MOST_RANGES + LINE,
    "key_panels": _BLOCK_BYTES,
    "value_panels": _BLOCK_BYTES,
    "key_rows": _BLOCK_BYTES,
    "key_sums": _BLOCK_BYTES,
    "value_sums": _BLOCK_BYTES,
    "query_panels": _PANEL_STEP * WIDEST_HEAD // PANEL_WIDTH,
    "gradient_panels": _PANEL_STEP * WIDEST_HEAD // PANEL_WIDTH,
    "share_panels": _PANEL_STEP * _MOST_KEYS // PANEL_WIDTH,
    "change_panels": _PANEL_STEP * _MOST_KEYS // PANEL_WIDTH,
    "query_strip": _MOST_STRIP_ROWS * _HEAD_STEP,
    "gradient_strip": _MOST_STRIP_ROWS * _HEAD_STEP,
    "products": _MOST_STRIP_ROWS * _SCORES_STEP,
    "changes": _MOST_STRIP_ROWS * _SCORES_STEP,
}
"""The bytes of each part of a thread's workspace. A change is the gradient of a product."""

assert ZEROS_BYTES + sum(_WORKSPACE.values()) <= WORKSPACE_BYTES


def _name_parts(k: KernelWriter, names: Iterable[str]) -> None:
    """Writes the addresses of these parts of the workspace."""
    offsets = dict(
        zip(_WORKSPACE, accumulate(_WORKSPACE.values(), initial=ZEROS_BYTES), strict=False)
    )
    for name in names:
        k.write(f"{name} = workspace + {offsets[name]}")


def _differentiate(body: Region | None, call: CodeletCall) -> KernelWriter:
    """The kernel that makes shares and changes of a strip's products with keys and with values."""
    query, _, values, statistics, _, *extras = call.inputs
    length, width = values.shape[-2:]
    parameters = "workspace", "top", "row", "rows", "start", "keys"
    k = ScoringWriter("differentiate", parameters, query.shape[:-2], body, extras)
    forward, at = k.operand("forward", statistics, len(query.shape) - 1), [*k.at, "i"]
    k.declare(width=width)
    _name_parts(k, ["gradient_strip", "products", "changes", "change_panels", "share_panels"])
    with k.block("for r in range(rows)"):
        k.write(f"i, mean = top + row + r, {each(0)}")
        with k.vector_loop("j", "0, width", PANEL_WIDTH, width) as lanes:
            y = f"pad({forward.load([*at, 'j'], lanes)}, {lanes.count}, {each(0)})"
            gradient = load(f"gradient_strip + r * {_HEAD_STEP} + 4 * j")
            k.write(f"mean = multiply_add({y}, {gradient}, mean)")
        k.write(f"""
            mean = {folded("addf", "mean")}
            shift = {each(forward.load([*at, "width"], SCALAR))}
            reciprocal = {each(forward.load([*at, "(width + 1)"], SCALAR))}
            is_defined = cmpf("une", reciprocal, {each(0)})
        """)
        granule = gcd(multiple_of(length), PANEL_WIDTH)
        with k.vector_loop("j", "0, keys", PANEL_WIDTH, granule) as lanes:
            k.write(f"""
                column, in_strip = start + j, r * {_SCORES_STEP} + 4 * j
                in_panels = (j >> 4) * {_PANEL_STEP} + (row + r) * {LINE}
            """)
            score, factor, slope = k.scored(load("products + in_strip"), lanes)
            k.write(f"""
                share = select(is_defined, mulf(decay(subf({score}, shift)), reciprocal), {each(0)})
                excess = subf(mulf({factor}, {load("changes + in_strip")}), mean)
                change = mulf(mulf(share, excess), {slope})
                {store("changes + in_strip", "change")}
                {store("change_panels + in_panels", "change")}
                {store("share_panels + in_panels", f"mulf(share, {factor})")}
            """)
    return k


class _AttentionGradient:
    """The writer of the loops.

    In them a block has `span` keys from `edge` on, and `height` queries from `top` on, which see
    so many `keys` from `start` on. A strip has `rows` of either, from `row` on.
    """

    def __init__(self, op: tile.AttentionGradientOp, call: CodeletCall):
        self._call, self._at = call, list[str]()
        self.k = k = KernelWriter("attention_gradient")
        query, keys, values, _, gradient, *extras = call.inputs
        last = len(query.shape) - 1
        self._query, self._out = (
            k.operand("query", query, last),
            k.operand("out", call.output, last - 1),
        )
        self._keys, self._values = k.operand("key", keys), k.operand("value", values)
        self._gradient = k.operand("gradient", gradient, last)
        (queries, depth), (length, width) = query.shape[-2:], values.shape[-2:]
        self._sizes = {"queries": queries, "depth": depth, "length": length, "width": width}
        self._strip = str(call.target.strip_rows(FLOAT32))
        padded = round_up(greatest(depth, width, 1), PANEL_WIDTH)
        block_keys = least(_BLOCK_BYTES // 4 // padded, _MOST_KEYS) // PANEL_WIDTH * PANEL_WIDTH
        (down, across), (along, within) = keys.layout.strides[-2:], values.layout.strides[-2:]
        step = InnerStep.plain(FLOAT32)
        k.declare(
            **self._sizes,
            block_keys=block_keys,
            sums_step=4 * padded,
            pack_keys=gemm_parts.pack(keys.dtype, down, across),
            pack_key_rows=gemm_parts.pack(keys.dtype, across, down),
            pack_values=gemm_parts.pack(values.dtype, within, along),
            multiply=gemm_parts.multiply(step, 1, call.target),
            multiply_transposed=gemm_parts.multiply(step, PANEL_WIDTH, call.target),
        )
        self._visible = visible_keys(query.shape[:-2], op.body, extras)
        self._differentiate = _differentiate(op.body, call)
        k.declare(
            group=_MOST_QUERIES * (upper(queries) // (_MOST_QUERIES * _MOST_RANGES) + 1),
            visible_keys=self._visible.kernel(),
            differentiate=self._differentiate.kernel(),
            differentiate_offset=8 * len(self._visible.arguments),
        )

    def launch(self) -> Launch:
        k, call = self.k, self._call
        (matrices,) = k.vertex_box(call.space, call.extents)
        _name_parts(k, _WORKSPACE)
        with k.block(f"for matrix in range({matrices})"):
            k.write("m0 = matrix")
            self._at = unravel(k, "m0", call.output.shape[:-1], "m")
            k.write(f"""
                others = args + {8 * len(k.arguments)}
                invoke(visible_keys, others, matrix, 0, queries, group, length, ranges)
            """)
            with k.vector_loop(
                "j", "0, queries * depth", PANEL_WIDTH, self._sizes["depth"]
            ) as lanes:
                k.write(self._out.store([*self._at, "j"], lanes, each(0)))
            with k.blocked_loop("edge", "0, length", "block_keys", "span"):
                self._start_keys()
                with k.blocked_loop("top", "0, queries", str(_MOST_QUERIES), "height"):
                    k.write("""
                        low, high = unpack(ranges + 16 + 16 * divide(top, group)[0], 2)
                        start = greatest(edge, low)
                        keys = least(edge + span, high) - start
                        if keys <= 0:
                            continue
                    """)
                    with k.blocked_loop("row", "0, height", self._strip, "rows"):
                        self._through_queries()
                    with k.blocked_loop("row", "0, keys", self._strip, "rows"):
                        self._add_to_keys()
                with k.block("for r in range(span)"):
                    self._store_row("key_sums", "queries * depth", "depth")
                    self._store_row("value_sums", "(queries + length) * depth", "width")
        return k.launch(self._visible, self._differentiate)

    def _start_keys(self) -> None:
        """Packs a block's keys both ways and its values, and clears the sums of their gradients."""
        keys, values = self._keys, self._values
        key, value = (
            keys.address([*self._at, "0", "edge"]),
            values.address([*self._at, "edge", "0"]),
        )
        (down, across), (along, within) = keys.strides[-2:], values.strides[-2:]
        self.k.write(f"""
            invoke(pack_keys, {key}, {down}, {across}, depth, span, key_panels, depth * {LINE})
            invoke(pack_key_rows, {key}, {across}, {down}, span, depth, key_rows, span * {LINE})
            invoke(pack_values, {value}, {within}, {along}, width, span, value_panels,
                   width * {LINE})
            for j in range(0, span * sums_step, {LINE}):
                {store("key_sums + j", each(0))}
                {store("value_sums + j", each(0))}
        """)

    def _point_at(self, strip: str, step: int) -> None:
        self.k.write(f"for r in range(rows):\n    poke(table + 8 * r, {strip} + r * {step})")

    def _copy_rows(self, source: Cursor, name: str, size: str) -> None:
        """Copies the strip's rows as f32: as a first factor, and into the block's panels."""
        k = self.k
        with (
            k.block("for r in range(rows)"),
            k.vector_loop("j", f"0, {size}", PANEL_WIDTH, self._sizes[size]) as lanes,
        ):
            line = source.load([*self._at, "(top + row + r)", "j"], lanes)
            k.write(f"""
                line = pad({line}, {lanes.count}, {each(0)})
                {store(f"{name}_strip + r * {_HEAD_STEP} + 4 * j", "line")}
                {store(f"{name}_panels + (j >> 4) * {_PANEL_STEP} + (row + r) * {LINE}", "line")}
            """)
        self._point_at(f"{name}_strip", _HEAD_STEP)

    def _through_queries(self) -> None:
        """Finds a strip's shares and changes, and adds to the gradients of its queries."""
        k = self.k
        for source, size, panels, sums in (
            (self._query, "depth", "key_panels", "products"),
            (self._gradient, "width", "value_panels", "changes"),
        ):
            self._copy_rows(source, source.name, size)
            k.write(f"""
                invoke(multiply, rows, (keys + 15) >> 4, table, 1, {size},
                       {panels} + (start - edge) * 4 * {size}, {size} * {LINE},
                       {sums}, {_SCORES_STEP}, 1, 0, 0)
            """)
        k.write("""
            invoke(differentiate, others + differentiate_offset, matrix, workspace, top, row, rows,
                   start, keys)
        """)
        self._point_at("changes", _SCORES_STEP)
        k.write(f"""
            invoke(multiply, rows, (depth + 15) >> 4, table, 1, keys,
                   key_rows + (start - edge) * {LINE}, span * {LINE},
                   query_strip, {_HEAD_STEP}, 1, 0, 0)
        """)
        with (
            k.block("for r in range(rows)"),
            k.vector_loop("j", "0, depth", PANEL_WIDTH, self._sizes["depth"]) as lanes,
        ):
            at = [*self._at, "((top + row + r) * depth + j)"]
            term = load(f"query_strip + r * {_HEAD_STEP} + 4 * j")
            k.write(self._out.store(at, lanes, f"addf({self._out.load(at, lanes)}, {term})"))

    def _add_to_keys(self) -> None:
        """Adds the block of queries' terms to the gradients of a strip of keys and values."""
        for first, second, size, sums in (
            ("change_panels", "query_panels", "depth", "key_sums"),
            ("share_panels", "gradient_panels", "width", "value_sums"),
        ):
            self.k.write(f"""
                for r in range(row, row + rows):
                    poke(table + 8 * (r - row), {first} + (r >> 4) * {_PANEL_STEP} + 4 * (r & 15))
                invoke(multiply_transposed, rows, ({size} + 15) >> 4, table, 1, height,
                       {second}, {_PANEL_STEP}, {sums} + (start - edge + row) * sums_step,
                       sums_step, 0, 0, 0)
            """)

    def _store_row(self, sums: str, offset: str, size: str) -> None:
        k = self.k
        with k.vector_loop("j", f"0, {size}", PANEL_WIDTH, self._sizes[size]) as lanes:
            at = [*self._at, f"({offset} + (edge + r) * {size} + j)"]
            k.write(self._out.store(at, lanes, load(f"{sums} + r * sums_step + 4 * j")))


def attention_gradient(op: tile.AttentionGradientOp, call: CodeletCall) -> Launch:
    return _AttentionGradient(op, call).launch()
