"""Attention with an online softmax, which keeps the scores of just one strip of queries in memory.

Keys and values come in blocks. Each query keeps its largest score so far and the sum of the
exponentials, and rescales what it has gathered when a later block brings a larger score.
A lone query, as in a decoder's step, would use a packed block only once, so it reads them in place.
"""

from collections.abc import Generator
from contextlib import contextmanager
from math import gcd

from .....dialects import tile
from .....dialects.graph import PANEL_WIDTH
from .....dialects.graph.ops.attention import WIDEST_HEAD
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import Size, greatest, least, multiple_of, surely
from .....support.dtypes import BFLOAT16, FLOAT32
from .....support.sizes import round_up
from ...inner_steps import InnerStep
from ...source import Kernel, KernelOperand, KernelWriter, Lanes, Launch, vector_type
from ..call import CodeletCall
from ..products import gemm_parts
from ..products.gemm_parts import ZEROS_BYTES, panel_rows, unravel
from ..scalars import write_body
from .lines import LINE, WHOLE, each, folded, larger, load, shift_for, store

_BLOCK_BYTES = 256 << 10
_MOST_KEYS = 512
_MOST_STRIP_ROWS = 8
_QUERY_STEP = 4 * WIDEST_HEAD + LINE
_SCORES_STEP = 4 * _MOST_KEYS + LINE

# A thread's workspace, by byte offsets.
_TABLES = ZEROS_BYTES
_QUERIES = _TABLES + 2 * LINE
_SCORES = _QUERIES + _MOST_STRIP_ROWS * _QUERY_STEP
_KEYS = _SCORES + _MOST_STRIP_ROWS * _SCORES_STEP
_VALUES = _KEYS + _BLOCK_BYTES
_SUMS = _VALUES + _BLOCK_BYTES
"""The state of each query: a line for its largest score, one for its total, and its sums."""

assert _SUMS + _BLOCK_BYTES <= WORKSPACE_BYTES


def _widest(size: Size) -> int:
    """The lanes for a row of this size: up to four lines, whose sums do not wait for each other."""
    return max(gcd(multiple_of(size), 4 * PANEL_WIDTH), PANEL_WIDTH)


class _Attention:
    """The writer of the loops. In them `row` is a strip's first query, and `start` a first key."""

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
        self._extras = [k.operand(f"extra{n}", extra, last) for n, extra in enumerate(extras)]
        self._depth, (self._length, self._width) = query.shape[-1], values.shape[-2:]
        padded_width = round_up(self._width, PANEL_WIDTH)
        block_keys = least(_BLOCK_BYTES // 4 // greatest(self._depth, padded_width, 1), _MOST_KEYS)
        sums_step = 2 * LINE + 4 * padded_width
        self._strip = call.target.strip_rows(FLOAT32)
        self._is_bf16 = {x.dtype for x in (query, keys, values, call.output)} == {BFLOAT16}
        step = InnerStep.interleaved(BFLOAT16, BFLOAT16, call.target)
        has_dot = self._is_bf16 and step.dot and not self._is_in_place
        self._step = step = step if has_dot else InnerStep.plain(FLOAT32)
        self._key_step, self._value_step = (
            f"{panel_rows(terms, step.interleave)} * {LINE}" for terms in ("depth", "keys")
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
            with (
                k.blocked_loop("top", rows, "block_rows", "height"),
                k.blocked_loop("start", "0, length", "block_keys", "keys"),
            ):
                if not self._is_in_place:
                    self._pack()
                with k.blocked_loop("row", "top, top + height", str(self._strip), "rows"):
                    self._attend()
        return k.launch()

    def _clear_if_no_keys(self, rows: str) -> None:
        """Without keys, each result is a sum of no terms."""
        k = self.k
        with (
            k.block("if length == 0"),
            k.block(f"for i in range({rows})"),
            k.vector_loop("j", "0, width", PANEL_WIDTH, self._width) as lanes,
        ):
            k.write(self._out.store([*self._at, "i", "j"], lanes, each(0)))

    def _pack(self) -> None:
        keys, values = self._keys, self._values
        self.k.write(f"""
            invoke(pack_keys, {keys.address([*self._at, "0", "start"])},
                   {", ".join(keys.strides[-2:])}, depth, keys, key_panels, {self._key_step})
            invoke(pack_values, {values.address([*self._at, "start", "0"])},
                   {", ".join(values.strides[-2:])}, keys, width, value_panels, {self._value_step})
        """)

    @contextmanager
    def _each_query(self) -> Generator[list[str]]:
        with self.k.block("for r in range(rows)"):
            self.k.write("i, state = row + r, sums + r * sums_step")
            yield [*self._at, "i"]

    def _store_factor(self, row: str, value: str) -> str:
        """Source that stores a vector at `j` in a row, as the inner step reads a first factor."""
        size, type = self._step.lhs.itemsize, vector_type(PANEL_WIDTH, self._step.lhs)
        return f"store({type}, {row} + {size} * j, {size}, {PANEL_WIDTH}, {value})"

    def _attend(self) -> None:
        k = self.k
        k.write(f"sums = workspace + {_SUMS} + (row - top) * sums_step")
        with self._each_query() as at, k.vector_loop("j", "0, depth", 16, self._depth) as lanes:
            query = self._query.load([*at, "j"], lanes)
            k.write(self._store_factor(f"queries + r * {_QUERY_STEP}", query))
            k.write(f"prefetch({self._query.address([*self._at, '(i + rows)', 'j'])})")
        self._multiply_keys()
        with self._each_query() as at:
            k.write(f"scores = all_scores + r * {_SCORES_STEP}")
            self._finish_scores(at)
            self._exponentiate()
        self._multiply_values()
        with k.block("if start + keys == length"), self._each_query() as at:
            self._normalize(at)

    def _multiply_keys(self) -> None:
        """Writes the strip's products with the block of keys to `all_scores`."""
        k = self.k
        if not self._is_in_place:
            k.write(f"""
                invoke(multiply, rows, (keys + 15) >> 4, table, 1, depth,
                       key_panels, {self._key_step}, all_scores, {_SCORES_STEP}, 1, 0, 0)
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
                       value_panels, {self._value_step}, sums + {2 * LINE}, sums_step,
                       start == 0, 0, 0)
            """)
            return
        width = _widest(self._width)
        type = vector_type(width, FLOAT32)
        with k.vector_loop("j", "0, width", width, self._width) as lanes:
            place = f"{type}, sums + {2 * LINE} + 4 * j, 4, {width}"
            value = self._values.load([*self._at, "(start + n)", "j"], lanes)
            k.write(f"""
                mixed = load({place}) if start else {lanes.splat(FLOAT32, 0)}
                for n in range(keys):
                    share = load({type}, all_scores + 4 * n, 0, {width})
                    mixed = multiply_add(share, {value}, mixed)
                store({place}, mixed)
            """)

    def _finish_scores(self, at: list[str]) -> None:
        """Applies the body, and finds `largest`."""
        k, score = self.k, load("scores + 4 * j")
        k.write(f"largest = {load('state')} if start else {each('-inf')}\nearlier = largest")
        granule = gcd(multiple_of(self._length), PANEL_WIDTH)
        with k.vector_loop("j", "0, keys", PANEL_WIDTH, granule) as lanes:
            if self._op.body is not None:
                k.write("column = start + j")
                extras = (extra.load([*at, "column"], lanes) for extra in self._extras)
                (score,) = write_body(k, self._op.body, [score, *extras], lanes)
            if lanes != WHOLE:
                score = f"pad({score}, {lanes.count}, {each('-inf')})"
            k.write(f"""
                score = {score}
                {store("scores + 4 * j", "score")}
                largest = {larger("score", "largest")}
            """)
        k.write(f"""
            largest = {folded("maximumf", "largest")}
            {store("state", "largest")}
        """)

    def _exponentiate(self) -> None:
        """Turns the scores into weights, in place. They round alike with any inner step."""
        is_widened = self._is_bf16 and self._step.lhs == FLOAT32
        weight = 'extf("f32", truncf("bf16", weight))' if is_widened else "weight"
        self.k.write(f"""
            total = {each(0)}
            shift = {shift_for("largest")}
            if start:
                fading = exp(subf(earlier, shift))
                for j in range({LINE}, sums_step, {LINE}):
                    {store("state + j", f"mulf({load('state + j')}, fading)")}
                total = {load(f"state + {LINE}")}
            for j in range(0, keys, {PANEL_WIDTH}):
                weight = exp(subf({load("scores + 4 * j")}, shift))
                {self._store_factor("scores", weight)}
                total = addf(total, weight)
            {store(f"state + {LINE}", "total")}
        """)

    def _normalize(self, at: list[str]) -> None:
        k = self.k
        k.write(f"total = {folded('addf', load(f'state + {LINE}'))}")
        with k.vector_loop("j", "0, width", PANEL_WIDTH, self._width) as lanes:
            k.write(f"y = divf({load(f'state + {2 * LINE} + 4 * j')}, total)")
            if self._op.safe:
                k.write(f'y = select(cmpf("ogt", total, {each(0)}), y, {each(0)})')
            k.write(self._out.store([*at, "j"], lanes, "y"))
            k.write(f"prefetch({self._out.address([*self._at, '(i + rows)', 'j'])})")


def attention(op: tile.AttentionOp, call: CodeletCall) -> Launch:
    return _Attention(op, call).launch()
