"""The kernels of a key-value cache, whose panels the micro-kernel reads where they lie.

The rows of a product are the queries of a run: adjacent tokens of one sequence, each with its group
of heads. Every block of places gives a row a partial result, which is a line for the largest score,
one for the total of the weights, and the weighted sums. Blocks count from the sequence's start and
are merged in order, so a token's bits depend neither on its neighbours nor on how work is split.

Of a cache that lies by places, each block is first packed into panels in the workspace.
"""

from collections.abc import Sequence

from xdsl.ir import Region

from .....dialects import tile
from .....dialects.graph import PANEL_WIDTH
from .....dialects.graph.ops.attention import WIDEST_HEAD
from .....dialects.graph.ops.cache import lies_by_places, panels_of, places_in
from .....dialects.tile.cache import BLOCK_PLACES, STATISTICS_LINES
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import Size
from .....support.dtypes import FLOAT32, INT32
from .....support.sizes import ceil_div
from ...inner_steps import InnerStep
from ...source import SCALAR, Cursor, Kernel, KernelOperand, KernelWriter, Launch, vector_type
from ..call import CodeletCall
from ..products import gemm_parts
from ..products.gemm_parts import ZEROS_BYTES
from ..scalars import write_body
from .lines import LINE, WHOLE, each, folded, larger, load, shift_for, store

_MOST_ROWS = 96
"""The rows that take turns at a block while it is in the core's cache."""

_MOST_STRIP_ROWS = 8
_SUMS = STATISTICS_LINES * LINE
_MOST_PARTIAL_BYTES = _SUMS + 4 * WIDEST_HEAD
_SCORES_STEP = 4 * BLOCK_PLACES + LINE
_FACTS = "low, high, token, member"
"""The words kept for each row: the places that it sees, and which query it is."""

# A thread's workspace, by byte offsets.
_SCORES_TABLE = ZEROS_BYTES
_QUERY_TABLE = _SCORES_TABLE + LINE
_ROW_FACTS = _QUERY_TABLE + 8 * _MOST_ROWS
_SCORES = _ROW_FACTS + 32 * _MOST_ROWS
_PARTIALS = _SCORES + _MOST_STRIP_ROWS * _SCORES_STEP
_QUERIES = _PARTIALS + _MOST_STRIP_ROWS * _MOST_PARTIAL_BYTES
_STATES = _QUERIES + _MOST_ROWS * (4 * WIDEST_HEAD + LINE)
_PACKED_KEYS = _STATES + _MOST_ROWS * _MOST_PARTIAL_BYTES
_PACKED_VALUES = _PACKED_KEYS + 4 * BLOCK_PLACES * WIDEST_HEAD

assert _PACKED_VALUES + 4 * BLOCK_PLACES * WIDEST_HEAD <= WORKSPACE_BYTES

_MERGE = Kernel(
    "merge",
    ("state", "partial", "size"),
    f"""
    earlier, later = {load("state")}, {load("partial")}
    largest = {larger("later", "earlier")}
    {store("state", "largest")}
    shift = {shift_for("largest")}
    fading, share = decay(subf(earlier, shift)), decay(subf(later, shift))
    for j in range({LINE}, size, {LINE}):
        kept = mulf({load("state + j")}, fading)
        {store("state + j", f"multiply_add({load('partial + j')}, share, kept)")}
    """,
)
"""The kernel that merges a partial result of `size` bytes into the state of its row."""


def _checked(k: KernelWriter, name: str, indices: Cursor, token: str, limit: str) -> None:
    """Writes the load of a token's index, and the end of the run if it is out of range."""
    k.write(f"""
        {name} = scalar({indices.load([token], SCALAR)})
        if not within({name}, {limit}):
            fail(errors, {name}, {limit})
            return
    """)


def _clear(k: KernelWriter) -> None:
    """Writes code that makes `state` the partial result of no keys."""
    k.write(f"""
        {store("state", each("-inf"))}
        for j in range({LINE}, partial_bytes, {LINE}):
            {store("state + j", each(0))}
    """)


def _normalize(k: KernelWriter, out: Cursor, at: list[str], width: Size) -> None:
    """Writes code that stores the result of the row whose blocks are all merged into `state`."""
    k.write(f"total = {folded('addf', load(f'state + {LINE}'))}")
    with k.vector_loop("j", "0, width", PANEL_WIDTH, width) as lanes:
        k.write(out.store([*at, "j"], lanes, f"divf({load(f'state + {_SUMS} + 4 * j')}, total)"))


def append(op: tile.AppendOp, call: CodeletCall) -> Launch:
    k, (tokens, _, width) = KernelWriter("append"), call.inputs[0].shape
    new, places = k.operand("new", call.inputs[0], 2), k.operand("places", call.inputs[1])
    cache, size = k.operand("cache", call.output, 3), call.output.dtype.itemsize
    k.declare(tokens=tokens, width=width, capacity=places_in(call.output.shape, bool(op.keys)))
    (heads,) = k.vertex_box(call.space, call.extents)
    across, down = ("place", "j") if op.keys else ("j", "place")
    address = cache.address(["head", f"({across} >> 4)", down, f"({across} & 15)"])
    type, stride = vector_type(PANEL_WIDTH, cache.dtype), size * (PANEL_WIDTH if op.keys else 1)
    with k.block(f"for head in range({heads})"), k.block("for token in range(tokens)"):
        _checked(k, "place", places, "token", "capacity")
        with k.vector_loop("j", "0, width", PANEL_WIDTH, width) as lanes:
            elements = new.load(["token", "head", "j"], lanes)
            k.write(f"store({type}, {address}, {stride}, {lanes.count}, {elements})")
    return k.launch()


def _weigh(body: Region | None, operands: Sequence[KernelOperand]) -> KernelWriter:
    """The kernel that turns a strip's products into weights, which are 0 where a row sees no key.

    The products are those of the places from `edge` up to `end`, in a sequence from `start` on.
    It gives each row's partial result its statistics, and the table the weights from `begin` on.
    """
    strip, places = ("workspace", "head", "facts", "rows"), ("start", "edge", "begin", "end")
    k = KernelWriter("weigh_cached", ("args", *strip, *places, "partial", "partial_step"))
    extras = [k.operand(f"extra{n}", extra) for n, extra in enumerate(operands)]
    score = load("scores + 4 * j")

    def whole(number: object) -> str:
        return WHOLE.splat(INT32, number)

    with k.block("for r in range(rows)"):
        k.write(f"""
            {_FACTS} = unpack(facts + 32 * r, 4)
            scores = workspace + {_SCORES} + r * {_SCORES_STEP} - 4 * edge
            poke(workspace + {_SCORES_TABLE} + 8 * r, scores + 4 * begin)
            largest, total = {each("-inf")}, {each(0)}
            at = addi(trunci("i32", lane_numbers({PANEL_WIDTH})), {whole("edge - start")})
            lowest, own = {whole("low - start")}, {whole("high - 1 - start")}
        """)
        with k.block(f"for j in range(edge, end, {PANEL_WIDTH})"):
            if body is not None:
                elements = (x.load(["token", "head", "member"], SCALAR) for x in extras)
                lines = (WHOLE.splat(x.dtype, y) for x, y in zip(extras, elements, strict=True))
                (score,) = write_body(k, body, [score, "at", "own", *lines], WHOLE)
            k.write(f"""
                is_hidden = ori(cmpi("slt", at, lowest), cmpi("sgt", at, own))
                score = select(is_hidden, {each("-inf")}, {score})
                {store("scores + 4 * j", "score")}
                largest, at = {larger("score", "largest")}, addi(at, {whole(PANEL_WIDTH)})
            """)
        k.write(f"""
            largest = {folded("maximumf", "largest")}
            shift = {shift_for("largest")}
            for j in range(edge, end, {PANEL_WIDTH}):
                weight = decay(subf({load("scores + 4 * j")}, shift))
                {store("scores + 4 * j", "weight")}
                total = addf(total, weight)
            {store("partial", "largest")}
            {store(f"partial + {LINE}", "total")}
            partial += partial_step
        """)
    return k


class _CachedAttention:
    """The writer of the loops. In them a run has `length` tokens, from `first` on.

    Its rows are taken `height` at a time, and those in strips of `rows` from `row` on.
    """

    def __init__(self, op: tile.CachedAttentionOp, call: CodeletCall):
        self._op, self._call, self._is_split = op, call, op.parts is not None
        self.k = k = KernelWriter("cached_attention")
        query, keys, values, places, positions, *extras = call.inputs
        self._query = k.operand("query", query, 3)
        self._packs = lies_by_places(keys.shape)
        lane_axis = 2 if self._packs else None
        self._keys = k.operand("keys", keys, lane_axis)
        self._values = k.operand("values", values, lane_axis)
        key_type, value_type = (FLOAT32 if self._packs else x.dtype for x in (keys, values))
        self._places = k.operand("places", places)
        self._positions = k.operand("positions", positions)
        self._weigh = _weigh(op.body, extras)
        self._out = k.operand("out", call.output, len(call.output.shape) - 1)
        *_, group, depth = query.shape
        k.declare(
            group=group,
            depth=depth,
            query_bytes=LINE * (ceil_div(depth, PANEL_WIDTH) + 1),
            value_panels=panels_of(values.shape),
            capacity=op.capacity,
            reach=op.reach,
            weigh=self._weigh.kernel(),
            multiply_keys=gemm_parts.multiply(InnerStep.plain(key_type), 1, call.target),
            multiply_values=gemm_parts.multiply(InnerStep.plain(value_type), 1, call.target),
        )
        if self._is_split:
            self._counts = k.operand("counts", call.outputs[1])
        else:
            size = _SUMS + LINE * panels_of(values.shape)
            k.declare(width=call.output.shape[-1], partial_bytes=size, merge=_MERGE)

    def launch(self) -> Launch:
        k, strip = self.k, self._call.target.strip_rows(FLOAT32)
        heads, _, _ = k.vertex_box(self._call.space, self._call.extents)
        with k.block(f"for head in range({heads})"):
            k.write("first = first1")
            with k.block("while first < last1"):
                self._find_run()
                with k.blocked_loop("top", "0, length * group", str(_MOST_ROWS), "height"):
                    self._start_rows()
                    with k.block(f"for block in range({self._blocks()})"):
                        k.write(f"corner = origin + (oldest + block) * {BLOCK_PLACES}")
                        panels = self._pack() if self._packs else self._in_place()
                        with k.blocked_loop("row", "0, height", str(strip), "rows"):
                            self._attend(*panels)
                    if not self._is_split:
                        self._finish_rows()
                k.write("first += length")
        return k.launch(self._weigh)

    def _find_run(self) -> None:
        k = self.k
        _checked(k, "place", self._places, "first", "capacity")
        _checked(k, "position", self._positions, "first", "place + 1")
        k.write("start, length = place - position, 1\norigin = start & -16")
        if not self._is_split:
            place, position = (
                f"scalar({indices.load(['(first + length)'], SCALAR)}) - length"
                for indices in (self._places, self._positions)
            )
            k.write(f"""
                while length < least(last1 - first, capacity - place):
                    if ({place}) != place or ({position}) != position:
                        break
                    length += 1
            """)

    def _start_rows(self) -> None:
        """Notes each row's facts, and copies its query as f32."""
        k, depth = self.k, self._call.inputs[0].shape[-1]
        with k.block("for r in range(height)"):
            k.write(f"""
                later, member = divide(top + r, group)
                token, high = first + later, place + later + 1
                low = greatest(start, high - reach)
                copy = workspace + {_QUERIES} + r * query_bytes
                poke(workspace + {_QUERY_TABLE} + 8 * r, copy)
            """)
            for n, name in enumerate(_FACTS.split(", ")):
                k.write(f"poke(workspace + {_ROW_FACTS + 8 * n} + 32 * r, {name})")
            with k.vector_loop("j", "0, depth", PANEL_WIDTH, depth) as lanes:
                elements = self._query.load(["token", "head", "member", "j"], lanes)
                k.write(store("copy + 4 * j", elements))
            if not self._is_split:
                k.write(f"state = workspace + {_STATES} + r * partial_bytes")
                _clear(k)

    def _blocks(self) -> str:
        """Writes which blocks the rows see, and gives the range of those that the vertex takes."""
        k, shift = self.k, BLOCK_PLACES.bit_length() - 1
        k.write(f"""
            oldest = (peek(workspace + {_ROW_FACTS}) - origin) >> {shift}
            blocks = ((high - 1 - origin) >> {shift}) + 1 - oldest
        """)
        if not self._is_split:
            return "blocks"
        k.write(f"if first2 == 0:\n    poke({self._counts.address(['first', 'head'])}, blocks)")
        return "divide(first2 * blocks, size2)[0], divide(last2 * blocks, size2)[0]"

    def _in_place(self) -> tuple[str, str]:
        """The address and step of the keys' panels from `edge`, and the values' from `begin`."""
        keys, values = self._keys, self._values
        return (
            f"{keys.address(['head', '(edge >> 4)', '0', '0'])}, {keys.strides[1]}",
            f"{values.address(['head', '0', 'begin', '0'])}, {values.strides[1]}",
        )

    def _pack(self) -> tuple[str, str]:
        """Copies what the rows see of a block into panels, and gives those as `_in_place` does."""
        k, type = self.k, vector_type(PANEL_WIDTH, FLOAT32)
        depth, width = (operand.shape[2] for operand in self._call.inputs[1:3])
        keys, values = f"workspace + {_PACKED_KEYS}", f"workspace + {_PACKED_VALUES}"
        k.declare(value_width=width)
        first = f"greatest(peek(workspace + {_ROW_FACTS}) - corner, 0)"
        last = f"least(peek(workspace + {_ROW_FACTS - 24} + 32 * height) - corner, {BLOCK_PLACES})"
        at = ["(corner + slot)", "head", "j"]
        with k.block(f"for slot in range({first}, {last})"):
            with k.vector_loop("j", "0, depth", PANEL_WIDTH, depth) as lanes:
                to = f"{keys} + ((slot >> 4) * depth + j) * {LINE} + 4 * (slot & 15)"
                k.write(f"store({type}, {to}, {LINE}, {lanes.count}, {self._keys.load(at, lanes)})")
            with k.vector_loop("j", "0, value_width", PANEL_WIDTH, width) as lanes:
                to = f"{values} + ((j >> 4) * {BLOCK_PLACES} + slot) * {LINE}"
                k.write(store(to, self._values.load(at, lanes)))
        return (
            f"{keys} + ((edge - corner) >> 4) * depth * {LINE}, depth * {LINE}",
            f"{values} + (begin - corner) * {LINE}, {BLOCK_PLACES * LINE}",
        )

    def _attend(self, keys: str, values: str) -> None:
        """Computes a strip's partial results on the places of a block that any of its rows sees."""
        k = self.k
        if self._is_split:
            partials = self._out.address(["first", "head", "(top + row)", "block", "0", "0"])
            step = self._out.strides[2]
        else:
            partials, step = f"workspace + {_PARTIALS}", "partial_bytes"
        k.write(f"""
            facts = workspace + {_ROW_FACTS} + 32 * row
            begin = greatest(corner, peek(facts))
            end = least(corner + {BLOCK_PLACES}, peek(facts + 32 * rows - 24))
            if begin >= end:
                continue
            edge, partials = begin & -16, {partials}
            invoke(multiply_keys, rows, (end - edge + 15) >> 4,
                   workspace + {_QUERY_TABLE} + 8 * row, 1, depth,
                   {keys}, workspace + {_SCORES}, {_SCORES_STEP}, 1, 0, 0)
            invoke(weigh, args + {8 * len(k.arguments)}, workspace, head, facts, rows,
                   start, edge, begin, end, partials, {step})
            invoke(multiply_values, rows, value_panels, workspace + {_SCORES_TABLE}, 1, end - begin,
                   {values}, partials + {_SUMS}, {step}, 1, 0, 0)
        """)
        if not self._is_split:
            k.write(f"""
                for r in range(rows):
                    state = workspace + {_STATES} + (row + r) * partial_bytes
                    invoke(merge, state, partials + r * partial_bytes, partial_bytes)
            """)

    def _finish_rows(self) -> None:
        k = self.k
        with k.block("for r in range(height)"):
            k.write(f"""
                {_FACTS} = unpack(workspace + {_ROW_FACTS} + 32 * r, 4)
                state = workspace + {_STATES} + r * partial_bytes
            """)
            _normalize(k, self._out, ["token", "head", "member"], self._call.output.shape[-1])


def cached_attention(op: tile.CachedAttentionOp, call: CodeletCall) -> Launch:
    return _CachedAttention(op, call).launch()


def merge_attention(_op: tile.MergeAttentionOp, call: CodeletCall) -> Launch:
    k = KernelWriter("merge_attention")
    partials, counts = k.operand("partials", call.inputs[0]), k.operand("counts", call.inputs[1])
    out, (*_, group, most, lines, _) = k.operand("out", call.output, 3), call.inputs[0].shape
    width = call.output.shape[-1]
    k.declare(group=group, most=most, width=width, partial_bytes=LINE * lines, merge=_MERGE)
    k.write(f"state = workspace + {_STATES}")
    with k.loops([*k.vertex_box(call.space, call.extents), "group"]) as at:
        _clear(k)
        k.write(f"""
            for block in range(least(peek({counts.address(at[:2])}), most)):
                invoke(merge, state, {partials.address([*at, "block", "0", "0"])}, partial_bytes)
        """)
        _normalize(k, out, at, width)
    return k.launch()
