"""Matmul and convolution: the blocked loops around the micro-kernel.

A vertex takes a block of the second factor that fits the cache, as panels, and runs strips of rows
past it. The micro-kernel reads rows through a table of addresses, so a convolution is a matmul
whose table has a line for each tap.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod

from .....dialects import tile
from .....dialects.graph import PANEL_WIDTH
from .....runtime.abi import WORKSPACE_BYTES
from .....support.dims import Size, at_most, greatest, least, pick, surely
from .....support.dtypes import BFLOAT16, accumulator
from .....support.sizes import ceil_div, round_up
from ....to_tile.vertices import waits_for_rhs
from ...inner_steps import InnerStep
from ...source import KernelWriter, Launch
from ..call import CodeletCall
from . import few_rows, gemm_parts
from .gemm_parts import TABLE_LINE, each, even_part, panel_rows, rows_in_panels, unravel

_BLOCK_BYTES = 256 << 10
"""The size of a block of the second factor: half of a small level 2 cache."""

_MOST_TAPS = 64
_MOST_DEPTH_BYTES = gemm_parts.ZEROS_BYTES
_MOST_COLUMNS = 512
_MOST_SUMS_BYTES = 512 << 10

# A thread's workspace, by byte offsets.
_ZEROS = 0
_TABLE = _ZEROS + _MOST_DEPTH_BYTES
_RHS = _TABLE + _MOST_TAPS * 64
_LHS = _RHS + 2 * _BLOCK_BYTES
_SUMS = _LHS + 2 * _BLOCK_BYTES
_SHIFTS = _SUMS + _MOST_SUMS_BYTES
_FLAGS = _SHIFTS + 4 * _MOST_COLUMNS
assert _FLAGS + 2 * _BLOCK_BYTES // 64 <= WORKSPACE_BYTES


@dataclass(frozen=True)
class Blocking:
    """The extents that a vertex works through at once."""

    rows: Size
    columns: Size
    taps: Size
    depth: Size
    sums_step: Size

    @staticmethod
    def choose(
        call: CodeletCall, taps: Size, depth: Size, step: InnerStep, packs_lhs: bool
    ) -> "Blocking":
        """The blocking that fits the workspace. Open sizes get, at each size, that of numbers."""
        itemsize, multiple = step.lhs.itemsize, 4 * step.interleave
        columns = least(round_up(call.extents[2], PANEL_WIDTH), _MOST_COLUMNS)
        room = _BLOCK_BYTES // itemsize // greatest(columns, PANEL_WIDTH)
        some_depth = even_part(depth, least(room, _MOST_DEPTH_BYTES // itemsize), multiple)
        some_taps = even_part(taps, least(room // greatest(some_depth, 1), _MOST_TAPS), 1)
        # Rows a line longer than a power of two do not all fall into one set of the cache.
        sums_step = columns * accumulator(step.lhs).itemsize + 64
        rows = _MOST_SUMS_BYTES // greatest(sums_step, 1)
        if packs_lhs:
            rows = least(rows, _BLOCK_BYTES // itemsize // greatest(some_depth, 4))
        some_taps = pick(at_most(depth, some_depth), some_taps, 1)
        return Blocking(
            even_part(call.extents[1], rows, 6), columns, some_taps, some_depth, sums_step
        )


def _inner_step(op: tile.GemmOp, call: CodeletCall) -> InnerStep:
    lhs, rhs = (operand.dtype for operand in call.inputs[:2])
    if op.interleave > 1:
        return InnerStep.interleaved(lhs, rhs, call.target)
    return InnerStep(op.working_dtype, rhs if op.packed else op.working_dtype)


class _Gemm(ABC):
    """The writer of the loops, whose indices are `matrix`, `column`, `tap`, `k` and `row`."""

    fetches_unpacked = False

    def __init__(
        self,
        op: tile.MatmulOp | tile.ConvOp,
        call: CodeletCall,
        step: InnerStep,
        taps: Size,
        packs_lhs: bool,
    ):
        self.k = KernelWriter(op.name.partition(".")[2])
        self.call, self.working, self.packs_lhs = call, op.working_dtype, packs_lhs
        self.step, (self.lhs, self.rhs, *extras) = step, call.inputs
        self.row_bytes = PANEL_WIDTH * self.working.itemsize
        # A window without taps counts as one tap without channels, so that its sums are cleared.
        self._op, self._taps, self._depth = op, greatest(taps, 1), op.depth * least(taps, 1)
        self._blocking = Blocking.choose(call, self._taps, self._depth, step, packs_lhs)
        self._epilogue = gemm_parts.epilogue(op.body, [call.output, *extras], self.working, call)

    @abstractmethod
    def enter_matrix(self) -> None:
        """Defines `lhs_at`, `rhs_at`, and where the output's rows and columns start."""

    @abstractmethod
    def pack_rhs(self) -> None:
        """Copies the block to `panel`, with panels `panel_step` apart."""

    def pack_lhs(self) -> None:
        """Packs the first factor's rows from `top` to `bottom`, if they need it."""
        return

    @abstractmethod
    def fill_table(self) -> None:
        """Writes the addresses of the first factor's `rows` to the table, a line for each tap."""

    def launch(self) -> Launch:
        k, blocking, strip = self.k, self._blocking, self.call.target.strip_rows(self.working)
        for name, value in vars(blocking).items():
            k.argument(name if name == "sums_step" else f"block_{name}", value)
        k.declare(all_taps=self._taps, all_depth=self._depth)
        is_one_block = at_most(self._taps, blocking.taps) * at_most(self._depth, blocking.depth)
        # With one block a strip's sums are done with at once, so all strips use the same memory.
        k.argument("strip_step", pick(is_one_block, 0, blocking.sums_step))
        lhs_step = PANEL_WIDTH if self.packs_lhs else 1
        multiply = gemm_parts.multiply(self.step, lhs_step, self.call.target, self.fetches_unpacked)
        k.declare(multiply=multiply, epilogue=self._epilogue.kernel())
        # A thread's vertices then share their rows, which it has mostly written itself.
        matrices, _, _ = k.vertex_box(self.call.space, self.call.extents, fastest=[2])
        k.write(f"table = workspace + {_TABLE}")
        # A guarded step cuts each strip in two, which whole strips suit best.
        strips = k.blocked_loop if self.step.is_guarded else k.even_loop
        with k.block(f"for matrix in range({matrices})"):
            self.enter_matrix()
            with (
                k.blocked_loop("column", "first2, last2", "block_columns", "columns"),
                k.blocked_loop("top", "first1, last1", "block_rows", "height"),
                k.blocked_loop("tap", "0, all_taps", "block_taps", "taps"),
                k.block("for k in range(0, greatest(all_depth, 1), block_depth)"),
            ):
                k.write("""
                    depth, bottom = least(block_depth, all_depth - k), top + height
                    is_last = tap + taps == all_taps and k + depth == all_depth
                """)
                self._locate_panels(strip)
                self._prepare_step()
                self.pack_lhs()
                with strips("row", "top, bottom", strip, "count"):
                    k.write(f"rows = addi({each('row')}, lane_numbers({TABLE_LINE.width}))")
                    self.fill_table()
                    self._multiply_strip(strip)
        return k.launch(self._epilogue)

    def _locate_panels(self, strip: int) -> None:
        """Defines `panel` and `panel_step` for the block, and how the next block is prefetched.

        `ahead` is the prefetch distance from `panel`. It grows by `fetch_stride` within a strip,
        and by `fetch_share` from one strip to the next.
        """
        k, interleave = self.k, self.step.interleave
        lines = panel_rows("depth", interleave)
        if not self._op.packed:
            k.write(f"panel, panel_step = workspace + {_RHS}, taps * {lines} * {self.row_bytes}")
            k.write("ahead, fetch_stride, fetch_share = 0, 0, 0")
            self.pack_rhs()
            return
        row_bytes = PANEL_WIDTH * self.rhs.dtype.itemsize * interleave
        k.argument("panel_step", self._taps * ceil_div(self._depth, interleave) * row_bytes)
        all_lines, first_line = panel_rows("all_depth", interleave), panel_rows("k", interleave)
        # Weights come from main memory, so each strip prefetches its share of the next block.
        k.write(f"""
            passed = (tap * {all_lines} + {first_line}) * {row_bytes}
            panel = rhs_at + (column >> 4) * panel_step + passed
            length = taps * {lines} * {row_bytes}
            ahead = (columns >> 4) * panel_step - passed if is_last else length
            sharers, before = (height, 0) if strip_step else (last1 - first1, top - first1)
            fetch_stride = least(64, divide({4 * row_bytes * strip}, sharers)[0] + 1)
            fetch_share = divide(length * {strip}, sharers)[0]
            ahead += divide(before, {strip})[0] * fetch_share
        """)

    def _prepare_step(self) -> None:
        """Finds what the inner step needs to know of the block: its flags, and its shifts."""
        k, step = self.k, self.step
        panels, block = "(columns + 15) >> 4", "taps, depth, panel, panel_step"
        if step.is_guarded:
            k.argument("guard", gemm_parts.guard(step))
            k.write(f"flags = workspace + {_FLAGS}\ninvoke(guard, {panels}, {block}, flags)")
        if step.flips:
            k.argument("multiply_zeros", gemm_parts.multiply(step, 1, self.call.target))
            k.write(f"""
                for t in range(taps):
                    poke(table + t * 64, workspace + {_ZEROS})
                invoke(multiply_zeros, 1, {panels}, table, {block},
                       workspace + {_SHIFTS}, 0, tap + k == 0, 0, 0{", flags" * step.is_guarded})
            """)

    def aim_prefetch(self, strip: int) -> None:
        """Sets `ahead` and `fetch_stride` for the strip at `row`, if each strip has its own."""
        return

    def _multiply_strip(self, strip: int) -> None:
        self.aim_prefetch(strip)
        last = ", ahead_step" * self.fetches_unpacked + ", flags" * self.step.is_guarded
        self.k.write(f"""
            sums = workspace + {_SUMS} + (row - top) * strip_step
            invoke(multiply, count, (columns + 15) >> 4, table, taps, depth, panel, panel_step,
                   sums, sums_step, tap + k == 0, ahead, fetch_stride{last})
            ahead += fetch_share
        """)
        with self.k.block("if is_last"):
            if self.step.flips:
                self.k.write(f"""
                    for r in range(count):
                        for j in range(0, 4 * columns, 64):
                            at = sums + r * sums_step + j
                            shifts = load("16xi32", workspace + {_SHIFTS} + j, 4, 16)
                            store("16xi32", at, 4, 16, subi(load("16xi32", at, 4, 16), shifts))
                """)
            self.k.write(f"""
                invoke(epilogue, args + {8 * len(self.k.arguments)}, sums, sums_step,
                       first_row + row, count, first_column + column, columns)
            """)

    def store_line(self, address: str, line: str) -> None:
        self.k.write(f'store("8xi64", {address}, 8, 8, {line})')

    def pack(self, name: str, start: str, axes: tuple[int, int], sizes: str, panels: str) -> None:
        """Packs a block of the operand `name`, whose depth and columns run along `axes`."""
        operand = self.lhs if name == "lhs" else self.rhs
        interleave = self.step.row_elements if name == "lhs" else self.step.interleave
        depth_stride, column_stride = (operand.layout.strides[axis] for axis in axes)
        kernel = gemm_parts.pack(operand.dtype, depth_stride, column_stride, interleave)
        pack = self.k.argument(f"pack_{name}", kernel)
        down, across = (f"{name}_step{axis % len(operand.shape)}" for axis in axes)
        first, _, count = sizes.partition(", ")
        self.k.write(f"""
            source = {start} + k * {down} + {first} * {across}
            invoke({pack}, source, {down}, {across}, depth, {count}, {panels})
        """)


class _Matmul(_Gemm):
    """A matmul: one tap, and rows that lie a fixed stride apart or are packed first."""

    def __init__(self, op: tile.MatmulOp, call: CodeletCall):
        (lhs, rhs, *_), step = call.inputs, _inner_step(op, call)
        if step.dot is None:
            # Rows that are widened once, as they are packed, serve all the block's panels.
            wide = InnerStep.plain(op.working_dtype)
            step = replace(step, lhs=wide.lhs) if op.packed else wide
            if not op.packed and rhs.dtype == BFLOAT16 and rhs.layout.strides[-2] == 1:
                # Transposing is most of the work on few rows, and pairs of terms halve it.
                step = replace(wide, rhs=BFLOAT16, interleave=2)
        is_adjacent = surely(op.depth, 1) or lhs.layout.strides[-1] == 1
        is_readable = is_adjacent and lhs.dtype == step.lhs
        self._waits = waits_for_rhs(op)
        self.fetches_unpacked = self._waits != 0
        super().__init__(op, call, step, 1, packs_lhs=not is_readable)
        self._lhs = self.k.operand("lhs", lhs)
        self._lhs_step = f"{panel_rows('depth', step.row_elements)} * {self.row_bytes}"
        self._rhs = None if op.packed else self.k.operand("rhs", self.rhs)

    def enter_matrix(self) -> None:
        self.k.write("first_row, first_column, m0 = matrix * size1, 0, matrix")
        at = [*unravel(self.k, "m0", self.lhs.shape[:-2], "m"), "0", "0"]
        rhs = self._rhs.address(at) if self._rhs else self.k.argument("rhs", self.rhs.address)
        self.k.write(f"lhs_at, rhs_at = {self._lhs.address(at)}, {rhs}")

    def pack_rhs(self) -> None:
        self.pack("rhs", "rhs_at", (-2, -1), "column, columns", "panel, panel_step")

    def aim_prefetch(self, strip: int) -> None:
        """Has the first strips prefetch the next block, which may be the next vertex's first."""
        if not self.fetches_unpacked or self._rhs is None:
            return
        down, across = self._rhs.strides[-2:]
        self.k.write(f"""
            turn, ahead_step = divide(row - top, {strip})[0], {PANEL_WIDTH} * {across}
            ahead = rhs_at + column * {across} - panel
            ahead += columns * {across} if is_last else (k + depth) * {down}
        """)
        terms = 4 * self.step.interleave
        if self.rhs.layout.strides[-1] == 1:
            # A line of one row for each panel and every so many terms, and so for each strip.
            shift, fetch_stride, turns = (
                f"(depth >> {terms.bit_length() - 1}) * {down}",
                down,
                terms,
            )
        else:
            shift, fetch_stride, turns = across, f"{terms} * {down}", PANEL_WIDTH
        self.k.write(f"""
            ahead += least(turn, {turns - 1}) * {shift}
            fetch_stride = {fetch_stride} if turn < {turns} else 0
        """)
        if self._waits != 1:
            with self.k.block(f"if not {self.k.argument('waits', self._waits)}"):
                self.k.write("ahead, fetch_stride, ahead_step = 0, 0, panel_step")

    def pack_lhs(self) -> None:
        if self.packs_lhs:
            panels = f"workspace + {_LHS}, {self._lhs_step}"
            self.pack("lhs", "lhs_at", (-1, -2), "top, height", panels)

    def fill_table(self) -> None:
        k, itemsize = self.k, self.working.itemsize
        if self.packs_lhs:
            k.write(f"rows = subi(rows, {each('top')})")
            line = rows_in_panels(f"workspace + {_LHS}", self._lhs_step, itemsize)
        else:
            offsets = f"muli(rows, {each(self._lhs.strides[-2])})"
            line = f"addi({each(f'lhs_at + k * {self.lhs.dtype.itemsize}')}, {offsets})"
        self.store_line("table", line)


class _Conv(_Gemm):
    """An indirect convolution: each row is a pixel, and a tap in the padding points at zeros."""

    def __init__(self, op: tile.ConvOp, call: CodeletCall):
        self._tap_shape, self._windows = [greatest(n, 1) for n in op.tap_counts], op.window.data
        super().__init__(op, call, _inner_step(op, call), prod(op.tap_counts), packs_lhs=False)
        self._image = self.k.operand("image", self.lhs)
        self._rhs = None if op.packed else self.k.operand("rhs", self.rhs)

    def enter_matrix(self) -> None:
        if self._rhs:
            rhs = f"rhs + first_column * {self._rhs.strides[-1]}"
        else:
            step = self.k.argument("group_step", self.rhs.byte_stride(0))
            rhs = f"{self.k.argument('rhs', self.rhs.address)} + matrix * {step}"
        self.k.write(f"""
            first_row, first_column = 0, matrix * size2
            lhs_at, rhs_at = image + matrix * all_depth * {self._image.strides[-1]}, {rhs}
        """)

    def pack_rhs(self) -> None:
        assert self._rhs is not None
        with self.k.block("for t in range(taps)"):
            self.k.write("u0 = tap + t")
            at = zip(unravel(self.k, "u0", self._tap_shape, "u"), self._rhs.strides, strict=False)
            start = " + ".join(["rhs_at", *(f"{index} * {step}" for index, step in at)])
            lines = panel_rows("depth", self.step.interleave)
            panels = f"panel + t * {lines} * {self.row_bytes}, panel_step"
            self.pack("rhs", start, (-2, -1), "column, columns", panels)

    def fill_table(self) -> None:
        k, steps = self.k, self._image.strides
        k.write(f"corners = {each(f'lhs_at + k * {self.lhs.dtype.itemsize}')}")
        k.write(f"first, carries = row, lane_numbers({TABLE_LINE.width})")
        for n, window in reversed(list(enumerate(self._windows))):
            places = self.call.output.shape[n + 1]
            size, stride = k.argument(f"places{n}", places), k.argument(f"stride{n}", window.stride)
            margin = each(k.argument(f"margin{n}", window.pad[0]))
            # Vector division is slow. Past the first row the quotients are so small that a product
            # gives them, once a long axis is shortened to a line's length.
            short = least(greatest(places, 1), TABLE_LINE.width)
            excess = each(k.argument(f"excess{n}", places - short))
            inverse = each(k.argument(f"inverse{n}", ceil_div(256, short)))
            k.write(f"""
                first, place = divide(first, {size})
                places = addi({each("place")}, carries)
                near = maxsi(subi(places, {excess}), {each("0")})
                carries = shrui(muli(near, {inverse}), {each("8")})
                places = subi(places, muli(carries, {each(size)}))
                p{n} = subi(muli(places, {each(stride)}), {margin})
                corners = addi(corners, muli(p{n}, {each(steps[n + 1])}))
            """)
        k.write(f"rows = addi({each('first')}, carries)")
        k.write(f"corners = addi(corners, muli(rows, {each(steps[0])}))")
        k.write("t0 = tap")
        at, checks = unravel(k, "t0", self._tap_shape, "t"), list[str]()
        with k.block("for t in range(taps)"):
            k.write("line = corners")
            for n, (tap, window) in enumerate(zip(at, self._windows, strict=True)):
                reach = f"{tap} * {k.argument(f'dilation{n}', window.kernel_dilation)}"
                field = each(k.argument(f"field{n}", self.lhs.shape[n + 1]))
                k.write(f"line = addi(line, {each(f'{reach} * {steps[n + 1]}')})")
                checks.append(f'cmpi("ult", addi(p{n}, {each(reach)}), {field})')
            for is_inside in checks:
                k.write(f"line = select({is_inside}, line, {each(f'workspace + {_ZEROS}')})")
            self.store_line("table + t * 64", "line")
            for index in at[-1:]:
                k.write(f"{index} += 1")
            for outer, inner in reversed(list(pairwise(at))):
                k.write(f"if {inner} == {inner}_size:\n    {outer}, {inner} = {outer} + 1, 0")


def matmul(op: tile.MatmulOp, call: CodeletCall) -> list[Launch]:
    has_few_rows, launches = few_rows.applies(op, call), list[Launch]()
    if has_few_rows != 0:
        launches.append(few_rows.matmul(op, call).only_if(has_few_rows))
    if has_few_rows != 1:
        launches.append(_Matmul(op, call).launch().only_if(1 - has_few_rows))
    return launches


def conv(op: tile.ConvOp, call: CodeletCall) -> Launch:
    return _Conv(op, call).launch()
