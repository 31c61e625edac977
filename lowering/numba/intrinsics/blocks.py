"""The innermost loops on quantised blocks: products, the rounding of rows, and dequantisation.

A 32-bit lane is one column of a panel, so no sum crosses lanes. Each intrinsic takes the layout as
the text of a `Blocks`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ....dialects.graph import LINE_BYTES, PANEL_WIDTH, SMALLEST_ROUNDED, Blocks
from ....support.dtypes import DTYPE_NAMES, DType
from ..dots import PORTABLE, Dot
from .dots import add_dot, add_pair_sums, add_signed_dot, pair_sums, reinterpret
from .memory import load, load_widened, store
from .vectors import INDEX, WORD, Vector, VectorType, call, intrinsic, pointer, word

RECORD_TAIL = 8
"""The bytes after a rounded block's integers: its scale, and a correction for the zero point."""

_Tile = dict[tuple[int, int], Vector]
"""A vector of sums for each row and panel."""

_ROUNDING_SHIFT = 1.5 * 2**23
"""The float whose sum with a small number has that number, rounded, in its low bits."""


def _floats(builder: Any, dtype: DType, address: Any, is_shared: bool = False) -> Vector:
    """The 16 scales or zero points of a block as f32, or one of them in every lane."""
    stride = 0 if is_shared else dtype.itemsize
    name = f"{PANEL_WIDTH}x{DTYPE_NAMES[dtype]}"
    loaded = load_widened(builder, name, address, stride, PANEL_WIDTH)
    return loaded if loaded.is_float else loaded.convert("sitofp", "f32")


def _scales(builder: Any, blocks: Blocks, block: Any) -> Vector:
    return _floats(builder, blocks.scale, pointer(builder, block, blocks.scales_at))


def _zeros(builder: Any, blocks: Blocks, block: Any, offset: int) -> Vector:
    """The whole zero point of each column of a block."""
    if blocks.zero is None:
        return Vector.of(builder, [float(offset)] * PANEL_WIDTH, "f32")
    if blocks.packed_zero:
        zeros = _sixteen(builder, blocks.bits, pointer(builder, block, blocks.zeros_at), 4)
        zeros = zeros.convert("sitofp", "f32")
    else:
        zeros = _floats(builder, blocks.zero, pointer(builder, block, blocks.zeros_at))
    return zeros + offset if offset else zeros


def _line(builder: Any, start: Any, number: int) -> Vector:
    address = pointer(builder, start, number * LINE_BYTES)
    return load(builder, f"{PANEL_WIDTH}xi32", address, 4, PANEL_WIDTH)


def _everywhere(builder: Any, element: str, start: Any, offset: int) -> Vector:
    return load(
        builder, f"{PANEL_WIDTH}x{element}", pointer(builder, start, offset), 0, PANEL_WIDTH
    )


def _centered(blocks: Blocks, words: Vector, zeros: Vector, position: int) -> Vector:
    """One integer of each word less its zero point, exactly, as f32.

    The integer is masked where it lies, under an exponent that makes its lowest bit count as 1.
    That spares a shift and a conversion.
    """
    upper, shift = divmod(position * blocks.bits, 16)
    half = (words.apply("lshr", 16) if upper else words).apply("or_", 0x7F800000)
    mask = (127 + 23 - shift) << 23 | (2**blocks.bits - 1) << shift
    raised, base = reinterpret(half.apply("and_", mask), "f32"), 2.0 ** (23 - shift)
    if blocks.zero is None or blocks.zero.kind in "iu":
        return raised - (zeros + base)
    return raised - base - zeros


def _step_length(blocks: Blocks) -> int:
    """The positions that one turn of the innermost loop takes."""
    return 32 if blocks.length % 32 == 0 else 16


def _carried(builder: Any, count: Any, first: _Tile, turn: Callable[[Any, _Tile], _Tile]) -> _Tile:
    """A loop of `count` turns, each of which takes its index and the sums that the last gave."""
    if isinstance(count, int) and count == 1:
        return turn(WORD(0), first)
    slots = {at: cgutils.alloca_once_value(builder, x.value) for at, x in first.items()}

    def held() -> _Tile:
        return {at: Vector(builder, builder.load(x), first[at].element) for at, x in slots.items()}

    with cgutils.for_range(builder, WORD(count) if isinstance(count, int) else count) as loop:
        for at, total in turn(loop.index, held()).items():
            builder.store(total.value, slots[at])
    return held()


@dataclass(frozen=True)
class _BlockProduct:
    """The products of one block of some rows, as records, with one block of some panels."""

    builder: Any
    blocks: Blocks
    rows: int
    records: Any
    panels: Sequence[Any]

    def tile(self, make: Callable[[int, int], Vector]) -> _Tile:
        return {(r, p): make(r, p) for r in range(self.rows) for p in range(len(self.panels))}

    def loop(
        self,
        length: int,
        step: int,
        size: int,
        first: _Tile,
        add: "Callable[[_BlockProduct, _Tile], _Tile]",
    ) -> _Tile:
        """Runs `add` at each `step` of `length` positions, which take `size` bytes in a record."""
        builder, line_bytes = self.builder, step * self.blocks.bits // 32 * LINE_BYTES

        def turn(index: Any, sums: _Tile) -> _Tile:
            records = pointer(builder, self.records, builder.mul(index, WORD(step * size)))
            passed = builder.mul(index, WORD(line_bytes))
            panels = [pointer(builder, panel, passed) for panel in self.panels]
            return add(replace(self, records=records, panels=panels), sums)

        return _carried(builder, length // step, first, turn)

    def of_floats(self, totals: _Tile) -> _Tile:
        builder, blocks, per_word = self.builder, self.blocks, 32 // self.blocks.bits
        zeros = [_zeros(builder, blocks, panel, blocks.offset) for panel in self.panels]
        # One row alone would wait for each of its sums, so it keeps two.
        chains, step = (2, max(per_word, 8)) if self.rows == 1 else (1, per_word)

        def add(at: _BlockProduct, sums: _Tile) -> _Tile:
            sums = dict(sums)
            for k, (p, start) in product(range(step), enumerate(at.panels)):
                words = _line(builder, start, k // per_word)
                weights = _centered(blocks, words, zeros[p], k % per_word)
                for r in range(self.rows):
                    factor = _everywhere(builder, "f32", at.records, 4 * (r * blocks.length + k))
                    own = r * chains + k % chains, p
                    sums[own] = factor.multiply_add(weights, sums[own])
            return sums

        first = {(r * chains + n, p): zeros[0].like(0) for r, p in totals for n in range(chains)}
        sums = self.loop(blocks.length, step, 4, first, add)
        scales = [_scales(builder, blocks, panel) for panel in self.panels]

        def finish(r: int, p: int) -> Vector:
            first, *others = (sums[r * chains + n, p] for n in range(chains))
            return sum(others, first).multiply_add(scales[p], totals[r, p])

        return self.tile(finish)

    def of_bytes(self, dot: Dot, totals: _Tile) -> _Tile:
        builder, blocks = self.builder, self.blocks
        record, step = blocks.length + RECORD_TAIL, _step_length(blocks)
        # Where sums are several instructions, LLVM would reorder a long run of them and spill.
        is_unrolled = dot.mnemonic == "vpdpbusd" or (self.rows == 1 and dot.mnemonic != PORTABLE)
        run = step if is_unrolled else 32 // blocks.bits

        def add_run(at: _BlockProduct, sums: _Tile) -> _Tile:
            sums = dict(sums)
            for quad in range(run // 4):
                weights = [self._bytes(dot, start, quad) for start in at.panels]
                for (r, p), total in sums.items():
                    factor = _everywhere(builder, "i32", at.records, r * record + 4 * quad)
                    if total.element == "i16":
                        sums[r, p] = total + pair_sums(dot, weights[p], factor)
                    else:
                        add = add_signed_dot if dot.operands[0] == "ui7" else add_dot
                        sums[r, p] = add(dot, total, weights[p], factor)
            return sums

        def add_step(at: _BlockProduct, sums: _Tile) -> _Tile:
            if dot.mnemonic != "vpmaddubsw" or blocks.bits == 8:
                return at.loop(step, run, 1, sums, add_run)
            # Eight sums of two products stay within 8 * 2 * 15 * 127, which fits i16.
            halves = at.loop(
                step, run, 1, dict.fromkeys(sums, reinterpret(nothing, "i16")), add_run
            )
            return {key: add_pair_sums(dot, sums[key], x) for key, x in halves.items()}

        def tail(element: str, r: int, offset: int) -> Vector:
            return _everywhere(builder, element, self.records, r * record + blocks.length + offset)

        nothing = Vector.of(builder, [0] * PANEL_WIDTH, "i32")
        first = self.tile(lambda r, _: tail("i32", r, 4) if blocks.zero is None else nothing)
        sums = self.loop(blocks.length, step, 1, first, add_step)
        scales = [_scales(builder, blocks, panel) for panel in self.panels]

        def finish(r: int, p: int) -> Vector:
            whole = sums[r, p].convert("sitofp", "f32")
            if blocks.zero is not None:
                zeros = _zeros(builder, blocks, self.panels[p], _offset(blocks, dot))
                whole = zeros.multiply_add(tail("f32", r, 4), whole)
            return whole.multiply_add(scales[p] * tail("f32", r, 0), totals[r, p])

        return self.tile(finish)

    def _bytes(self, dot: Dot, lines: Any, quad: int) -> Vector:
        """Four integers of each column as bytes, those that `round_block` puts together."""
        bits, per_byte = self.blocks.bits, 8 // self.blocks.bits
        words = _line(self.builder, lines, quad // per_byte)
        if bits < 8:
            words = words.apply("lshr", quad % per_byte * bits)
            return words.apply("and_", 0x01010101 * (2**bits - 1))
        is_shifted = _offset(self.blocks, dot) != self.blocks.offset
        return words.apply("xor", 0x80808080 - 2**32) if is_shifted else words


def _offset(blocks: Blocks, dot: Dot) -> int:
    """The offset of the integers. Whole bytes become signed, unless `dot` takes unsigned ones."""
    return blocks.offset - 128 * (blocks.bits == 8 and dot.operands[0] != "ui8")


@intrinsic()
def block_kernel(
    builder: Any,
    layout: str,
    dot: str,
    rows: int,
    panels: int,
    records: Any,
    count: Any,
    panel: Any,
    panel_step: Any,
    sums: Any,
    sums_step: Any,
    is_first: Any,
    wanted: Any,
    fetch_stride: Any,
) -> None:
    """`sums[rows, panels * 16] += records @ panels`, over `count` blocks, from zero if `is_first`.

    For each block there is a record for each row: from `round_block` if `dot` names an instruction,
    and else plain f32. For each line that it reads, it prefetches at `wanted`, and moves that on by
    `fetch_stride`.
    """
    blocks, whole = Blocks.named(layout), f"{PANEL_WIDTH}xf32"
    record = blocks.length + RECORD_TAIL if dot else 4 * blocks.length
    fetches = -(-panels * blocks.block_bytes // LINE_BYTES)
    advance = builder.lshr(builder.mul(fetch_stride, WORD(panels * blocks.block_bytes)), WORD(6))

    def scaled(start: Any, count: Any, step: Any) -> Any:
        return pointer(builder, start, builder.mul(word(count), word(step)))

    def turn(index: Any, totals: _Tile) -> _Tile:
        ahead = scaled(wanted, index, advance)
        # A single row reads each line once, so lines may as well go to the nearest cache.
        hints = INDEX(0), INDEX(3 if rows == 1 else 2), INDEX(1)
        for n in range(fetches):
            call(builder, "llvm.prefetch.p0", ir.VoidType(), scaled(ahead, n, fetch_stride), *hints)
        block = scaled(panel, index, blocks.block_bytes)
        starts = [scaled(block, p, panel_step) for p in range(panels)]
        product = _BlockProduct(
            builder, blocks, rows, scaled(records, index, rows * record), starts
        )
        return product.of_bytes(Dot.named(dot), totals) if dot else product.of_floats(totals)

    places = {
        (r, p): pointer(builder, scaled(sums, r, sums_step), p * LINE_BYTES)
        for r in range(rows)
        for p in range(panels)
    }
    nothing = Vector.of(builder, [0.0] * PANEL_WIDTH, "f32")
    is_later = builder.zext(builder.icmp_signed("==", word(is_first), WORD(0)), WORD)
    first = _carried(
        builder,
        is_later,
        dict.fromkeys(places, nothing),
        lambda *_: {at: load(builder, whole, x, 4, PANEL_WIDTH) for at, x in places.items()},
    )
    for at, total in _carried(builder, count, first, turn).items():
        store(builder, whole, places[at], 4, PANEL_WIDTH, total)


def _across_lanes(name: str, vector: Vector) -> Vector:
    """A reduction of i32, as a vector of one lane."""
    builder = vector.builder
    total = call(builder, f"llvm.vector.reduce.{name}.v{vector.lanes}i32", INDEX, vector.value)
    return Vector.repeat(builder, total, 1, "i32")


@intrinsic()
def round_block(builder: Any, layout: str, dot: str, source: Any, record: Any) -> None:
    """Rounds a block of f32 to a record: bytes in the order that `block_kernel` meets them.

    The correction is the bytes' sum times minus the offset, as i32. If each column has a zero point
    of its own, it is minus the sum, as f32.
    """
    blocks = Blocks.named(layout)
    step, per_byte = _step_length(blocks), 8 // blocks.bits
    starts = range(0, blocks.length, step)
    parts = [load(builder, f"{step}xf32", pointer(builder, source, 4 * n), 4, step) for n in starts]
    # Magnitudes order as integers do, with NaN above them all.
    sizes, *others = (reinterpret(part, "i32").apply("and_", 0x7FFFFFFF) for part in parts)
    for other in others:
        sizes = sizes.call("smax", other)
    most = reinterpret(_across_lanes("smax", sizes), "f32")
    inverse = (most.like(127) / most).unless(most.compare("<", SMALLEST_ROUNDED), 0)
    shift = parts[0].like(_ROUNDING_SHIFT)
    wholes = [
        reinterpret(part * inverse.shuffle([0] * step) + shift, "i32") - reinterpret(shift, "i32")
        for part in parts
    ]
    words = range(0, step, 4 * per_byte)
    order = [k + per_byte * n + field for k in words for field in range(per_byte) for n in range(4)]
    for start, whole in zip(starts, wholes, strict=True):
        # The bounds change nothing, but let the CPU narrow with its packing instructions.
        narrow = whole.call("smin", 127).call("smax", -128).convert("trunc", "i8").shuffle(order)
        store(builder, f"{step}xi8", pointer(builder, record, start), 1, step, narrow)
    total = _across_lanes("add", sum(wholes[1:], wholes[0]))
    if blocks.zero is None:
        correction = total * -_offset(blocks, Dot.named(dot))
    else:
        correction = reinterpret((total * -1).convert("sitofp", "f32"), "i32")
    scale = most / 127 + (most - most)
    store(builder, "1xf32", pointer(builder, record, blocks.length), 4, 1, scale)
    store(builder, "1xi32", pointer(builder, record, blocks.length + 4), 4, 1, correction)


@intrinsic()
def expand_block(builder: Any, layout: str, block: Any, panel: Any) -> None:
    """Dequantises a block to rows of a panel of f32."""
    blocks = Blocks.named(layout)
    zeros, scales = _zeros(builder, blocks, block, blocks.offset), _scales(builder, blocks, block)
    per_word = 32 // blocks.bits
    with cgutils.for_range(builder, WORD(blocks.lines)) as line:
        words = _line(builder, pointer(builder, block, builder.mul(line.index, WORD(64))), 0)
        rows = pointer(builder, panel, builder.mul(line.index, WORD(per_word * LINE_BYTES)))
        for k in range(per_word):
            row, at = _centered(blocks, words, zeros, k), pointer(builder, rows, k * LINE_BYTES)
            store(builder, f"{PANEL_WIDTH}xf32", at, 4, PANEL_WIDTH, row * scales)


@intrinsic(lambda *_: VectorType(PANEL_WIDTH, "f32"))
def down_column(builder: Any, layout: str, block: Any, column: Any, first: Any) -> Vector:
    """16 dequantised elements of one column of a block, from a multiple of 16 on."""
    blocks = Blocks.named(layout)
    per_word = 32 // blocks.bits

    def of_column(offset: int, size: int) -> Any:
        return pointer(builder, pointer(builder, block, offset), builder.mul(column, WORD(size)))

    start = pointer(builder, of_column(0, 4), builder.mul(first, WORD(LINE_BYTES // per_word)))
    integers = _sixteen(builder, blocks.bits, start, LINE_BYTES) - blocks.offset
    if blocks.packed_zero:
        passed = builder.mul(column, WORD(blocks.bits))
        byte = pointer(
            builder, pointer(builder, block, blocks.zeros_at), builder.lshr(passed, WORD(3))
        )
        shift = Vector.repeat(builder, builder.trunc(passed, INDEX), PANEL_WIDTH, "i32")
        zero = _everywhere(builder, "i8", byte, 0).convert("zext", "i32")
        integers -= zero.apply("lshr", shift.apply("and_", 7)).apply("and_", 2**blocks.bits - 1)
    steps = integers.convert("sitofp", "f32")
    if (type := blocks.zero) is not None and not blocks.packed_zero:
        steps -= _floats(builder, type, of_column(blocks.zeros_at, type.itemsize), is_shared=True)
    at = of_column(blocks.scales_at, blocks.scale.itemsize)
    return steps * _floats(builder, blocks.scale, at, is_shared=True)


def _sixteen(builder: Any, bits: int, start: Any, step: int) -> Vector:
    """The 16 integers in words that lie `step` apart, one to a lane."""
    per_word, words = 32 // bits, _everywhere(builder, "i32", start, 0)
    for n in range(1, PANEL_WIDTH // per_word):
        lanes = [k + PANEL_WIDTH * (k // per_word == n) for k in range(PANEL_WIDTH)]
        words = words.shuffle(lanes, _everywhere(builder, "i32", start, n * step))
    return _fields(words, bits, per_word)


def _fields(words: Vector, bits: int, count: int) -> Vector:
    """The integers in words that each fill `count` adjacent lanes, one to a lane."""
    shifts = Vector.of(words.builder, [k % count * bits for k in range(words.lanes)], "i32")
    return words.apply("lshr", shifts).apply("and_", 2**bits - 1)


@intrinsic(lambda *_: VectorType(PANEL_WIDTH, "i32"))
def unpack_bytes(_builder: Any, bits: int, stored: Vector) -> Vector:
    """The 16 narrow integers in a vector of bytes, each of which has a lane of i32."""
    per_byte = 8 // bits
    return _fields(stored.shuffle([k // per_byte for k in range(PANEL_WIDTH)]), bits, per_byte)


@intrinsic()
def store_fields(builder: Any, bits: int, address: Any, integers: Vector) -> None:
    """Stores the low `bits` of 16 bytes without gaps, the first in the lowest bits."""
    fields = integers.apply("and_", 2**bits - 1)
    while bits < 8:
        even, odd = (fields.shuffle(list(range(n, fields.lanes, 2))) for n in (0, 1))
        fields, bits = even.apply("or_", odd.apply("shl", bits)), 2 * bits
    store(builder, f"{fields.lanes}xi8", address, 1, fields.lanes, fields)
