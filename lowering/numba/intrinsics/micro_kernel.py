"""The innermost loop of matmul and convolution, and the transposition that feeds it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ....dialects.graph import PANEL_WIDTH
from ....support.dtypes import DTYPE_NAMES
from ..dots import Dot
from ..inner_steps import InnerStep
from .dots import add_dot, add_pair_sums, bytes_as_halves, pair_sums, reinterpret
from .memory import load, load_widened, peek, prefetch, store
from .vectors import WORD, Vector, bits_of, intrinsic, pointer, summed_as, word

_UNROLL = 4
_TABLE_LINE_BYTES = 64
_TOP_BITS = -0x7F7F7F80


class _Variable:
    """A value that changes in a loop. LLVM moves it from the stack to a register."""

    def __init__(self, builder: Any, value: Any):
        self._builder, self._address = builder, cgutils.alloca_once_value(builder, value)

    def get(self) -> Any:
        return self._builder.load(self._address)

    def set(self, value: Any) -> None:
        self._builder.store(value, self._address)

    def advance(self, step: Any) -> None:
        self.set(pointer(self._builder, self.get(), step))


def _half(pairs: Vector, which: int) -> Vector:
    """The first or the second bf16 of each lane, as f32."""
    return reinterpret(pairs.apply("and_", -65536) if which else pairs.apply("shl", 16), "f32")


def _fenced(vector: Vector) -> Vector:
    """The same vector, which LLVM must compute as it is written."""
    return reinterpret(reinterpret(vector, "f32").call("arithmetic.fence"), vector.element)


def _add_products(step: InnerStep, total: Vector, factor: Vector, weight: Vector) -> Vector:
    """`total` plus the products of two loads, whatever they hold."""
    if step.dot is None:
        return factor.multiply_add(weight, total)
    if not step.is_guarded:
        return add_dot(step.dot, total, *((weight, factor) if step.swaps else (factor, weight)))
    wide = replace(Dot.named("vpmaddwd 32 i16xi16"), is_modelled=step.dot.is_modelled)
    for a, b in zip(bytes_as_halves(factor, "ui8"), bytes_as_halves(weight, "i8"), strict=True):
        total = add_dot(wide, total, reinterpret(a, "i32"), reinterpret(b, "i32"))
    return total


@dataclass
class _Tile:
    """The sums that the registers hold, and the inner step that adds to them."""

    builder: Any
    step: InnerStep
    totals: list[list[_Variable]]
    """A vector for each row and panel."""

    rhs: _Variable
    starts: list[Any]
    """The distance of each panel from `rhs`."""

    @property
    def row_bytes(self) -> int:
        return PANEL_WIDTH * self.step.rhs.itemsize * self.step.interleave

    def _weights(self, k: int) -> list[Vector]:
        builder, step = self.builder, self.step
        stored = "i32" if step.interleave > 1 else DTYPE_NAMES[step.rhs]
        rows = (pointer(builder, self.rhs.get(), start) for start in self.starts)
        type, size = f"{PANEL_WIDTH}x{stored}", bits_of(stored) // 8
        places = (pointer(builder, row, k * self.row_bytes) for row in rows)
        weights = [load_widened(builder, type, at, size, PANEL_WIDTH) for at in places]
        return [w.convert("sitofp", "f32") for w in weights] if step.converts else weights

    def _factor(self, read: Callable[[int, int], Vector], row: int, k: int) -> Vector:
        return read(row, k).apply("xor", _TOP_BITS) if self.step.flips else read(row, k)

    def multiply(self, read: Callable[[int, int], Vector], k: int) -> None:
        """Adds the products of the panels' row `k`. `read(row, n)` is a strip's n-th load."""
        builder, step, dot = self.builder, self.step, self.step.dot
        element, halves = summed_as(DTYPE_NAMES[step.lhs]), 1 if dot else step.interleave
        for half in range(halves):
            if halves > 1:
                # Each half loads the lanes anew, since no register is free to keep them.
                builder.fence("seq_cst", "singlethread")
            weights = [_half(w, half) if halves > 1 else w for w in self._weights(k)]
            for row, totals in enumerate(self.totals):
                if halves == step.row_elements > 1:
                    factor = _half(read(row, k), half)
                else:
                    factor = self._factor(read, row, k * halves + half)
                for total, weight in zip(totals, weights, strict=True):
                    before = Vector(builder, total.get(), element)
                    total.set(_add_products(step, before, factor, weight).value)

    def multiply_guarded(self, read: Callable[[int, int], Vector], ks: range, flags: Any) -> None:
        """Adds the products of the rows `ks`, in i16 if their flag allows, and else by halves."""
        builder = self.builder
        flag = builder.load(pointer(builder, flags, ks[0] // 2), typ=ir.IntType(8))
        fits = builder.icmp_signed(">=", flag, flag.type(len(ks)))
        with builder.if_else(fits, likely=True) as (together, apart):
            with together:
                self._multiply_in_halfwords(read, ks)
            with apart:
                if len(ks) == 1:
                    self.multiply(read, ks[0])
                else:
                    self.multiply_guarded(read, ks[: len(ks) // 2], flags)
                    self.multiply_guarded(read, ks[len(ks) // 2 :], flags)

    def _multiply_in_halfwords(self, read: Callable[[int, int], Vector], ks: range) -> None:
        dot, sums = self.step.dot, dict[int, Vector]()
        assert dot is not None
        for k in ks:
            # The registers just suffice for loads and sums in this order. Equal fences in both
            # branches would be hoisted, and the first load with them.
            self.builder.fence("seq_cst" if len(ks) == _UNROLL else "acq_rel", "singlethread")
            (weight,) = self._weights(k)
            for row in range(len(self.totals)):
                products = pair_sums(dot, self._factor(read, row, k), weight)
                sums[row] = _fenced(sums[row] + products) if row in sums else products
        for row, (total,) in enumerate(self.totals):
            before = Vector(self.builder, total.get(), "i32")
            total.set(add_pair_sums(dot, before, sums[row]).value)


@intrinsic(types.int64)
def may_overflow(builder: Any, name: str, rows: Any, count: int) -> Any:
    """1 if a guarded step that sums `count` rows of a panel in i16 could overflow, and else 0.

    It cannot if, of the weights of each i16, those of one sign sum to at most 128 in size.
    """
    dot = InnerStep.named(name).dot
    assert dot is not None
    octets = [load(builder, "64xi8", pointer(builder, rows, 64 * n), 1, 64) for n in range(count)]
    sizes = [w.call("smax", 0) for w in octets], [w.call("smax", 0) - w for w in octets]
    totals = (reduce(lambda a, b: a.call("uadd.sat", b), terms) for terms in sizes)
    high, low = (pair_sums(dot, total, total.like(1)) for total in totals)
    lanes = builder.bitcast(high.call("smax", low).compare(">", 128).value, ir.IntType(32))
    return builder.zext(builder.icmp_unsigned("!=", lanes, lanes.type(0)), WORD)


@intrinsic()
def micro_kernel(
    builder: Any,
    name: str,
    rows: int,
    panels: int,
    lhs_step: int,
    table: Any,
    taps: Any,
    depth: Any,
    panel: Any,
    panel_step: Any,
    sums: Any,
    sums_step: Any,
    is_first: Any,
    ahead: Any,
    fetch_stride: Any,
    ahead_step: Any,
    flags: Any,
) -> None:
    """`sums[rows, panels * 16] += lhs @ panels`, from zero if `is_first`, all in registers.

    `name` is that of an `InnerStep`. For each tap `table` has a line of row addresses, and each
    panel has rows for `depth` terms. Meanwhile it prefetches from `ahead` bytes past the first
    panel on, and `ahead_step` further on for each other one, moving by `fetch_stride` for every
    four rows. A guarded step reads two bytes of `flags` for those four, and one for each whole row
    that is left over.
    """
    step = InnerStep.named(name)
    element = summed_as(DTYPE_NAMES[step.lhs])
    size, whole = bits_of(element) // 8, f"{PANEL_WIDTH}x{element}"
    starts = [builder.mul(panel_step, WORD(column)) for column in range(panels)]
    places = [(row, column) for row in range(rows) for column in range(panels)]

    def sum_address(row: int, column: int) -> Any:
        line = pointer(builder, sums, builder.mul(sums_step, WORD(row)))
        return pointer(builder, line, column * PANEL_WIDTH * size)

    zero = Vector.of(builder, [0] * PANEL_WIDTH, element).value
    totals = [[_Variable(builder, zero) for _ in range(panels)] for _ in range(rows)]
    with builder.if_then(builder.icmp_signed("==", word(is_first), WORD(0))):
        for row, column in places:
            earlier = load(builder, whole, sum_address(row, column), size, PANEL_WIDTH)
            totals[row][column].set(earlier.value)
    tile = _Tile(builder, step, totals, _Variable(builder, pointer(builder, panel)), starts)
    wanted = _Variable(builder, pointer(builder, panel, ahead))
    flag = _Variable(builder, pointer(builder, flags))
    full = builder.udiv(depth, WORD(step.interleave))
    unrolled, rest = builder.and_(full, WORD(-_UNROLL)), builder.urem(depth, WORD(step.interleave))

    def reader(
        lhs: list[Any], first: Any, is_partial: bool = False
    ) -> Callable[[int, int], Vector]:
        """The loads of a strip's rows, from those that meet the panels' row `first` on."""
        loads = step.interleave // step.row_elements

        def read(row: int, n: int) -> Vector:
            index = builder.add(builder.mul(first, WORD(loads)), WORD(n))
            at = pointer(builder, lhs[row], builder.mul(index, WORD(lhs_step * size)))
            if is_partial:
                return _partial_lane(builder, step, at, n, rest)
            if step.row_elements == 1:
                return load(builder, whole, at, 0, PANEL_WIDTH)
            # The fence keeps LLVM from moving work on the lane into scalar registers.
            lanes = load(builder, f"{PANEL_WIDTH}xf32", at, 0, PANEL_WIDTH)
            is_changed = step.dot is None or step.flips
            return reinterpret(lanes.call("arithmetic.fence") if is_changed else lanes, "i32")

        return read

    with cgutils.for_range(builder, taps) as tap:
        line = pointer(builder, table, builder.mul(tap.index, WORD(_TABLE_LINE_BYTES)))
        lhs = [peek(builder, pointer(builder, line, 8 * row)) for row in range(rows)]
        with cgutils.for_range_slice(builder, WORD(0), unrolled, WORD(_UNROLL)) as (first, _):
            for column in range(panels):
                start = builder.mul(ahead_step, WORD(column))
                prefetch(builder, pointer(builder, wanted.get(), start))
            wanted.advance(fetch_stride)
            if step.is_guarded:
                tile.multiply_guarded(reader(lhs, first), range(_UNROLL), flag.get())
                flag.advance(_UNROLL // 2)
            else:
                for k in range(_UNROLL):
                    tile.multiply(reader(lhs, first), k)
            tile.rhs.advance(_UNROLL * tile.row_bytes)
        with cgutils.for_range_slice(builder, unrolled, full, WORD(1)) as (first, _):
            if step.is_guarded:
                tile.multiply_guarded(reader(lhs, first), range(1), flag.get())
                flag.advance(1)
            else:
                tile.multiply(reader(lhs, first), 0)
            tile.rhs.advance(tile.row_bytes)
        if step.interleave > 1:
            with builder.if_then(builder.icmp_signed("!=", rest, WORD(0)), likely=False):
                tile.multiply(reader(lhs, full, is_partial=True), 0)
                tile.rhs.advance(tile.row_bytes)
    for row, column in places:
        result = Vector(builder, totals[row][column].get(), element)
        store(builder, whole, sum_address(row, column), size, PANEL_WIDTH, result)


def _partial_lane(builder: Any, step: InnerStep, address: Any, n: int, count: Any) -> Vector:
    """The n-th load of a row's last `count` elements, which fill no lane. Nothing past is read.

    The panel has zeros for the missing terms, so any byte will do for them, but not any float.
    """
    if step.row_elements == 1:
        zero = Vector.of(builder, [0] * PANEL_WIDTH, "f32")
        return zero if n else load(builder, f"{PANEL_WIDTH}xf32", address, 0, PANEL_WIDTH)
    lane = load_widened(builder, f"1xui{8 * step.lhs.itemsize}", address, 0, 1)
    for at in range(1, step.row_elements - 1):
        offset = builder.select(builder.icmp_signed(">", count, WORD(at)), WORD(at), WORD(0))
        octet = load_widened(builder, "1xui8", pointer(builder, address, offset), 0, 1)
        lane = lane.apply("or_", octet.apply("shl", 8 * at))
    return lane.shuffle([0] * PANEL_WIDTH)


@intrinsic()
def transpose_rows(builder: Any, stored: str, source: Any, step: Any, panel: Any) -> None:
    """Makes four rows of a panel from four adjacent elements at each of 16 places `step` apart."""
    element = summed_as(stored)
    size = bits_of(element) // 8

    def four(column: int) -> Vector:
        address = pointer(builder, source, builder.mul(step, WORD(column)))
        return load_widened(builder, f"4x{stored}", address, bits_of(stored) // 8, 4)

    def in_each_half(*lanes: int) -> list[int]:
        return [lane + start for start in (0, 4) for lane in lanes]

    # Two 4x4 blocks at a time, since shuffles within the halves of a register are the cheap ones.
    for first in range(0, PANEL_WIDTH, 8):
        a, b, c, d = (
            four(first + n).shuffle(list(range(8)), four(first + n + 4)) for n in range(4)
        )
        for k in range(4):
            pair = k & 2
            ab = a.shuffle(in_each_half(pair, 8 + pair, pair + 1, 9 + pair), b)
            cd = c.shuffle(in_each_half(pair, 8 + pair, pair + 1, 9 + pair), d)
            low = 2 * (k & 1)
            row = ab.shuffle(in_each_half(low, low + 1, 8 + low, 9 + low), cd)
            address = pointer(builder, panel, (k * PANEL_WIDTH + first) * size)
            store(builder, f"8x{element}", address, size, 8, row)
