"""Attention with an online softmax, which keeps the scores of just one strip of queries in memory.

Keys and values come in blocks. Each query keeps its largest score so far and the sum of the
exponentials, and rescales what it has gathered when a later block brings a larger score.
A lone query, as in a decoder's step, would use a packed block only once, so it reads them in place.
A strip of queries leaves out the keys that its masks hide at either end.
"""

from collections.abc import Generator
from contextlib import contextmanager
from math import gcd

from xdsl.ir import Region

from .....dialects import tile
from .....dialects.graph import PANEL_WIDTH
from .....dialects.graph.ops.attention import WIDEST_HEAD
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import Size, greatest, least, multiple_of, surely
from .....support.dtypes import BFLOAT16, FLOAT32, DType
from .....support.sizes import round_up
from ...inner_steps import InnerStep
from ...source import Kernel, KernelOperand, KernelWriter, Lanes, Launch, vector_type
from ..call import CodeletCall
from ..products import gemm_parts
from ..products.gemm_parts import ZEROS_BYTES, panel_rows, unravel
from .lines import LINE, each, folded, larger, load, shift_for, store
from .scoring import ScoringWriter, visible_keys

_BLOCK_BYTES = 256 << 10
_MOST_KEYS = 512
_MOST_STRIP_ROWS = 8
_QUERY_STEP = 4 * WIDEST_HEAD + LINE
_SCORES_STEP = 4 * _MOST_KEYS + LINE

# A thread's workspace, by byte offsets.
_TABLES = ZEROS_BYTES
_QUERIES = _TABLES + 2 * LINE
_SCORES = _QUERIES + _MOST_STRIP_ROWS * _QUERY_STEP
_FACTORS = _SCORES + _MOST_STRIP_ROWS * _SCORES_STEP
_RANGES = _FACTORS + _SCORES_STEP
"""The keys that all queries see, and then those of each strip, as two words each."""

_KEYS = _RANGES + 16 * (_BLOCK_BYTES // (2 * LINE))
_VALUES = _KEYS + _BLOCK_BYTES
_SUMS = _VALUES + _BLOCK_BYTES
"""The state of each query: a line for its largest score, one for its total, and its sums."""

assert _SUMS + _BLOCK_BYTES <= WORKSPACE_BYTES


def _widest(size: Size) -> int:
    """The lanes for a row of this size: up to four lines, whose sums do not wait for each other."""
    return max(gcd(multiple_of(size), 4 * PANEL_WIDTH), PANEL_WIDTH)


def _store_factor(dtype: DType, row: str, value: str) -> str:
    """Source that stores a vector at `j` in a row of a first factor."""
    size, type = dtype.itemsize, vector_type(PANEL_WIDTH, dtype)
    return f"store({type}, {row} + {size} * j, {size}, {PANEL_WIDTH}, {value})"


def _weigh(body: Region | None, call: CodeletCall, stored: DType, is_bf16: bool) -> KernelWriter:
    """The kernel that turns a strip's products with a block of keys into weights, in place.

    If the strip `has_state` from earlier blocks, that fades by as much as its largest score grows.
    Weights of bf16 round alike whether they are `stored` so or not.
    """
    query, keys, _, *extras = call.inputs
    parameters = "workspace", "row", "rows", "start", "keys", "has_state", "sums", "sums_step"
    k = ScoringWriter("weigh", parameters, query.shape[:-2], body, extras)
    granule, factor = (
        gcd(multiple_of(keys.shape[-1]), PANEL_WIDTH),
        f"workspace + {_FACTORS} + 4 * j",
    )
    with k.block("for r in range(rows)"):
        k.write(f"""
            i, state = row + r, sums + r * sums_step
            scores = workspace + {_SCORES} + r * {_SCORES_STEP}
            earlier = largest = {load("state")} if has_state else {each("-inf")}
        """)
        with k.vector_loop("j", "0, keys", PANEL_WIDTH, granule) as lanes:
            k.write("column = start + j")
            score, *factors = k.scored(load("scores + 4 * j"), lanes)
            k.write(f"""
                score = pad({score}, {lanes.count}, {each("-inf")})
                {store("scores + 4 * j", "score")}
                largest = {larger("score", "largest")}
            """)
            if factors:
                k.write(store(factor, f"pad({factors[0]}, {lanes.count}, {each(0)})"))
        weight = f"mulf(weight, {load(factor)})" if factors else "weight"
        if is_bf16 and stored == FLOAT32:
            weight = f'extf("f32", truncf("bf16", {weight}))'
        k.write(f"""
            largest, total = {folded("maximumf", "largest")}, {each(0)}
            {store("state", "largest")}
            shift = {shift_for("largest")}
            if has_state:
                fading = decay(subf(earlier, shift))
                for j in range({LINE}, sums_step, {LINE}):
                    {store("state + j", f"mulf({load('state + j')}, fading)")}
                total = {load(f"state + {LINE}")}
            for j in range(0, keys, {PANEL_WIDTH}):
                weight = decay(subf({load("scores + 4 * j")}, shift))
                {_store_factor(stored, "scores", weight)}
                total = addf(total, weight)
            {store(f"state + {LINE}", "total")}
        """)
    return k


class _Attention:
    """The writer of the loops.

    In them a strip has `rows` queries from `row` on, and sees the keys from `low` up to `high`.
    Of the `span` keys that are packed, from `edge` on, it takes so many `keys` from `start` on.
    """

    def __init__(self, op: tile.AttentionOp, call: CodeletCall):
        self._op, self._call = op, call
        self.k = k = KernelWriter("attention")
        query, keys, values, *extras = call.inputs
        last = len(query.shape) - 1
        self._query = k.operand("query", query, last)
        self._out = k.operand("out", call.output, last)
        are_dense = keys.layout.strides[-2] == values.layout.strides[-1] == 1
        self._is_in_place = are_dense and surely(query.shape[-2], 1)
        self._keys = k.operand("key", keys, last - 1 if self._is_in_place else None)
        self._values = k.operand("value", values, last if self._is_in_place else None)
        self._depth, (self._length, self._width) = query.shape[-1], values.shape[-2:]
        padded_width = round_up(self._width, PANEL_WIDTH)
        block_keys = least(_BLOCK_BYTES // 4 // greatest(self._depth, padded_width, 1), _MOST_KEYS)
        sums_step = 2 * LINE + 4 * padded_width
        self._strip = call.target.strip_rows(FLOAT32)
        rounded = query, keys, values, *([] if op.statistics else [call.output])
        is_bf16 = {x.dtype for x in rounded} == {BFLOAT16}
        step = InnerStep.interleaved(BFLOAT16, BFLOAT16, call.target)
        has_dot = is_bf16 and step.dot and not self._is_in_place
        self._step = step = step if has_dot else InnerStep.plain(FLOAT32)
        self._key_step, self._value_step = (
            f"{panel_rows(terms, step.interleave)} * {LINE}" for terms in ("depth", "span")
        )

        def pack(factor: KernelOperand) -> Kernel:
            down, across = factor.layout.strides[-2:]
            return gemm_parts.pack(factor.dtype, down, across, step.interleave)

        k.declare(depth=self._depth, length=self._length, width=self._width)
        k.declare(
            block_keys=block_keys // PANEL_WIDTH * PANEL_WIDTH,
            block_rows=_BLOCK_BYTES // sums_step // self._strip * self._strip,
            sums_step=sums_step,
        )
        if not self._is_in_place:
            multiply = gemm_parts.multiply(step, 1, call.target)
            k.declare(pack_keys=pack(keys), pack_values=pack(values), multiply=multiply)
        self._visible = visible_keys(query.shape[:-2], op.body, extras)
        self._weigh = _weigh(op.body, call, step.lhs, is_bf16)
        k.declare(visible_keys=self._visible.kernel(), weigh=self._weigh.kernel())
        k.declare(weigh_offset=8 * len(self._visible.arguments))
        self._at: list[str] = []

    def launch(self) -> Launch:
        k, call = self.k, self._call
        matrices, rows = k.vertex_box(call.space, call.extents)
        k.write(f"""
            table, queries = workspace + {_TABLES}, workspace + {_QUERIES}
            key_panels, value_panels = workspace + {_KEYS}, workspace + {_VALUES}
            all_scores = workspace + {_SCORES}
        """)
        with k.block(f"for r in range({_MOST_STRIP_ROWS})"):
            k.write(f"""
                poke(table + 8 * r, queries + r * {_QUERY_STEP})
                poke(table + {LINE} + 8 * r, all_scores + r * {_SCORES_STEP})
            """)
        with k.block(f"for matrix in range({matrices})"):
            k.write("m0 = matrix")
            self._at = unravel(k, "m0", call.output.shape[:-2], "m")
            if not surely(1, self._length):
                self._clear_if_no_keys(rows)
            with k.blocked_loop("top", rows, "block_rows", "height"):
                k.write(f"""
                    others, ranges = args + {8 * len(k.arguments)}, workspace + {_RANGES}
                    invoke(visible_keys, others, matrix, top, height, {self._strip}, length, ranges)
                    lowest, highest = unpack(ranges, 2)
                """)
                with k.block("for block in range(0, highest, block_keys)"):
                    self._start_block()
                    with k.blocked_loop("row", "top, top + height", str(self._strip), "rows"):
                        self._attend()
        return k.launch(self._visible, self._weigh)

    def _clear_if_no_keys(self, rows: str) -> None:
        """Without keys, each result is a sum of no terms."""
        k, columns = self.k, self._call.output.shape[-1]
        with (
            k.block("if length == 0"),
            k.block(f"for i in range({rows})"),
            k.vector_loop("j", f"0, {k.argument('columns', columns)}", 16, columns) as lanes,
        ):
            k.write(self._out.store([*self._at, "i", "j"], lanes, each(0)))

    def _start_block(self) -> None:
        """Packs those keys and values of a block that some query sees."""
        keys, values = self._keys, self._values
        self.k.write("""
            edge, entry = greatest(block, lowest), ranges
            span = least(block + block_keys, highest) - edge
            if span <= 0:
                continue
        """)
        if self._is_in_place:
            return
        self.k.write(f"""
            invoke(pack_keys, {keys.address([*self._at, "0", "edge"])},
                   {", ".join(keys.strides[-2:])}, depth, span, key_panels, {self._key_step})
            invoke(pack_values, {values.address([*self._at, "edge", "0"])},
                   {", ".join(values.strides[-2:])}, span, width, value_panels, {self._value_step})
        """)

    @contextmanager
    def _each_query(self) -> Generator[list[str]]:
        with self.k.block("for r in range(rows)"):
            self.k.write("i, state = row + r, sums + r * sums_step")
            yield [*self._at, "i"]

    def _attend(self) -> None:
        k = self.k
        k.write(f"""
            entry += 16
            low, high = unpack(entry, 2)
            start = greatest(edge, low)
            keys = least(edge + span, high) - start
            if keys <= 0:
                continue
            sums = workspace + {_SUMS} + (row - top) * sums_step
        """)
        with self._each_query() as at, k.vector_loop("j", "0, depth", 16, self._depth) as lanes:
            query = self._query.load([*at, "j"], lanes)
            k.write(_store_factor(self._step.lhs, f"queries + r * {_QUERY_STEP}", query))
            k.write(f"prefetch({self._query.address([*self._at, '(i + rows)', 'j'])})")
        self._multiply_keys()
        k.write("""
            invoke(weigh, others + weigh_offset, matrix, workspace, row, rows, start, keys,
                   start - low, sums, sums_step)
        """)
        self._multiply_values()
        with k.block("if start + keys == high"), self._each_query() as at:
            self._normalize(at)

    def _multiply_keys(self) -> None:
        """Writes the strip's products with the block of keys to `all_scores`."""
        k = self.k
        if not self._is_in_place:
            k.write(f"""
                invoke(multiply, rows, (keys + 15) >> 4, table, 1, depth,
                       key_panels + ((start - edge) >> 4) * {self._key_step}, {self._key_step},
                       all_scores, {_SCORES_STEP}, 1, 0, 0)
            """)
            return
        width = _widest(self._depth)
        with k.block("for n in range(keys)"):
            k.write(f"products = {Lanes(width).splat(FLOAT32, 0)}")
            with k.vector_loop("j", "0, depth", width, self._depth) as lanes:
                query = f"load({vector_type(width, FLOAT32)}, queries + 4 * j, 4, {lanes.count})"
                key = self._keys.load([*self._at, "j", "(start + n)"], lanes)
                added = f"multiply_add({query}, {key}, products)"
                k.write(f"products = pad({added}, {lanes.count}, products)")
            k.write('store("1xf32", all_scores + 4 * n, 4, 1, fold("addf", products))')

    def _multiply_values(self) -> None:
        """Adds the block of values, times the weights in `all_scores`, to the strip's sums."""
        k = self.k
        if not self._is_in_place:
            k.write(f"""
                invoke(multiply, rows, (width + 15) >> 4, table + {LINE}, 1, keys,
                       value_panels + (start - edge) * {LINE // self._step.interleave},
                       {self._value_step}, sums + {2 * LINE}, sums_step, start == low, 0, 0)
            """)
            return
        width = _widest(self._width)
        type = vector_type(width, FLOAT32)
        with k.vector_loop("j", "0, width", width, self._width) as lanes:
            place = f"{type}, sums + {2 * LINE} + 4 * j, 4, {width}"
            value = self._values.load([*self._at, "(start + n)", "j"], lanes)
            k.write(f"""
                mixed = load({place}) if start > low else {lanes.splat(FLOAT32, 0)}
                for n in range(keys):
                    share = load({type}, all_scores + 4 * n, 0, {width})
                    mixed = multiply_add(share, {value}, mixed)
                store({place}, mixed)
            """)

    def _normalize(self, at: list[str]) -> None:
        k = self.k

        def unless_undefined(line: str) -> str:
            is_defined = f'cmpf("ogt", total, {each(0)})'
            return f"select({is_defined}, {line}, {each(0)})" if self._op.safe else line

        k.write(f"total = {folded('addf', load(f'state + {LINE}'))}")
        with k.vector_loop("j", "0, width", PANEL_WIDTH, self._width) as lanes:
            y = unless_undefined(f"divf({load(f'state + {2 * LINE} + 4 * j')}, total)")
            k.write(self._out.store([*at, "j"], lanes, y))
            k.write(f"prefetch({self._out.address([*self._at, '(i + rows)', 'j'])})")
        if self._op.statistics:
            k.write(f"largest = {load('state')}")
            for n, line in enumerate([shift_for("largest"), f"divf({each(1)}, total)"]):
                first = Lanes(PANEL_WIDTH, "1")
                k.write(self._out.store([*at, f"(width + {n})"], first, unless_undefined(line)))


def attention(op: tile.AttentionOp, call: CodeletCall) -> Launch:
    return _Attention(op, call).launch()
