"""The innermost loop of matmul and convolution, and the transposition that feeds it."""

from typing import Any

from numba.core import cgutils

from ....dialects.graph import PANEL_WIDTH
from .memory import load, load_widened, peek, prefetch, store
from .vectors import WORD, Vector, bits_of, intrinsic, pointer, summed_as, word

_UNROLL = 4
_TABLE_LINE_BYTES = 64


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


def _pairs(builder: Any, stored: str, panel: Any, first: int, count: int) -> Vector:
    """Two rows of a panel as i16, interleaved. A single row is paired with itself."""
    lanes, size = count * PANEL_WIDTH, bits_of(stored) // 8
    address = pointer(builder, panel, first * PANEL_WIDTH * size)
    rows = load(builder, f"{lanes}x{stored}", address, size, lanes)
    widening = "trunc" if size > 2 else "zext" if stored.startswith("u") else "sext"
    order = [j + k * (lanes - PANEL_WIDTH) for j in range(PANEL_WIDTH) for k in (0, 1)]
    return rows.convert(widening, "i16").shuffle(order)


def _dot_pairs(factor: Vector, weights: Vector) -> Vector:
    """Sums of two i16 products in each i32 lane. LLVM makes one instruction of it if it can."""
    builder = factor.builder
    halves = Vector(builder, builder.bitcast(factor.value, weights.value.type), "i16")
    products = halves.convert("sext", "i32") * weights.convert("sext", "i32")
    even, odd = (products.shuffle(list(range(n, products.lanes, 2))) for n in (0, 1))
    return even + odd


@intrinsic()
def micro_kernel(
    builder: Any,
    stored: str,
    rows: int,
    panels: int,
    lhs_step: int,
    in_pairs: int,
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
) -> None:
    """`sums[rows, panels * 16] += lhs @ panels`, from zero if `is_first`, all in registers.

    For each tap `table` has a line of row addresses, and each panel has `depth` rows. Meanwhile it
    prefetches from `ahead` bytes past the first panel on, and `ahead_step` further on for each
    other one, moving by `fetch_stride` for every four rows.

    `in_pairs` is for rows of adjacent i16, and panels whose values fit that type.
    """
    element = summed_as(stored)
    size, stored_size = bits_of(element) // 8, bits_of(stored) // 8
    whole, row_bytes = f"{PANEL_WIDTH}x{element}", PANEL_WIDTH * stored_size
    tile = [(row, column) for row in range(rows) for column in range(panels)]
    starts = [builder.mul(panel_step, WORD(column)) for column in range(panels)]

    def sum_address(row: int, column: int) -> Any:
        line = pointer(builder, sums, builder.mul(sums_step, WORD(row)))
        return pointer(builder, line, column * PANEL_WIDTH * size)

    zero = Vector.of(builder, [0] * PANEL_WIDTH, element).value
    totals = {at: _Variable(builder, zero) for at in tile}
    with builder.if_then(builder.icmp_signed("==", word(is_first), WORD(0))):
        for at, total in totals.items():
            total.set(load(builder, whole, sum_address(*at), size, PANEL_WIDTH).value)
    rhs = _Variable(builder, pointer(builder, panel))
    wanted = _Variable(builder, pointer(builder, panel, ahead))

    def multiply(lhs: list[Any], first: Any, count: int) -> None:
        for k in range(count):
            weights = [
                load_widened(builder, f"{PANEL_WIDTH}x{stored}", at, stored_size, PANEL_WIDTH)
                for at in (
                    pointer(builder, pointer(builder, rhs.get(), s), k * row_bytes) for s in starts
                )
            ]
            offset = builder.mul(builder.add(first, WORD(k)), WORD(lhs_step * size))
            for row in range(rows):
                factor = load(builder, whole, pointer(builder, lhs[row], offset), 0, PANEL_WIDTH)
                for column, weight in enumerate(weights):
                    total = totals[row, column]
                    total.set(
                        factor.multiply_add(weight, Vector(builder, total.get(), element)).value
                    )
        rhs.advance(count * row_bytes)

    def multiply_pairs(lhs: list[Any], first: Any, count: int) -> None:
        width = min(count, 2)
        for k in range(0, count, width):
            weights = [
                _pairs(builder, stored, pointer(builder, rhs.get(), s), k, width) for s in starts
            ]
            offset = builder.mul(builder.add(first, WORD(k)), WORD(2))
            for row in range(rows):
                at = pointer(builder, lhs[row], offset)
                factor = load_widened(builder, f"{PANEL_WIDTH}xui{16 * width}", at, 0, PANEL_WIDTH)
                for column, weight in enumerate(weights):
                    total = totals[row, column]
                    total.set(builder.add(total.get(), _dot_pairs(factor, weight).value))
        rhs.advance(count * row_bytes)

    step = multiply_pairs if in_pairs else multiply
    unrolled = builder.and_(depth, WORD(-_UNROLL))
    with cgutils.for_range(builder, taps) as tap:
        line = pointer(builder, table, builder.mul(tap.index, WORD(_TABLE_LINE_BYTES)))
        lhs = [peek(builder, pointer(builder, line, 8 * row)) for row in range(rows)]
        with cgutils.for_range_slice(builder, WORD(0), unrolled, WORD(_UNROLL)) as (k, _):
            for column in range(panels):
                start = builder.mul(ahead_step, WORD(column))
                prefetch(builder, pointer(builder, wanted.get(), start))
            wanted.advance(fetch_stride)
            step(lhs, k, _UNROLL)
        with cgutils.for_range_slice(builder, unrolled, depth, WORD(1)) as (k, _):
            step(lhs, k, 1)
    for at, total in totals.items():
        result = Vector(builder, total.get(), element)
        store(builder, whole, sum_address(*at), size, PANEL_WIDTH, result)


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
