"""Matmul and convolution on bytes and on bf16, by each route that a CPU may take."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.compiled import lowered
from helpers.programs import check, noise, program
from helpers.targets import CPUS, runnable

from abele.dialects import graph
from abele.dialects.graph import Window
from abele.lowering.numba import Target
from abele.lowering.numba.inner_steps import InnerStep
from abele.lowering.numba.intrinsics.compiler import assembly
from abele.lowering.numba.program import native
from abele.lowering.numba.source import Kernel
from abele.runtime.cache import Cache
from abele.runtime.native import as_callable, load
from abele.support.dtypes import BFLOAT16, DTYPES, accumulator

U8, I8 = DTYPES["ui8"], DTYPES["i8"]


def elements(dtype, *shape):
    """Numbers whose sums are exact. Bytes are mostly small, with stretches of extremes."""
    random = np.random.default_rng(shape)
    if dtype == BFLOAT16:
        return random.integers(-40, 41, shape).astype(dtype)
    limits = np.iinfo(dtype)
    values = random.integers(-30, 31, shape).astype(dtype)
    if dtype == U8 or shape[0] < 16:
        values = random.integers(limits.min, limits.max + 1, shape).astype(dtype)
    values[:1], values[-1:], values[..., :1] = limits.max, limits.min, limits.max
    return values


def product(emit, op, is_packed):
    if is_packed:
        op.operands[1] = emit(graph.PackOp(op.operands[1], op.packed_operand()[1].data))
    return emit(op)


def check_matmuls(lhs, rhs, cases, is_packed, transposed=(False, False), **options):
    def compute(emit, *xs):
        pairs = zip(xs[::2], xs[1::2], strict=True)
        ops = [graph.MatmulOp(*pair, *transposed, accumulator(lhs)) for pair in pairs]
        return [product(emit, op, is_packed) for op in ops]

    pairs = [(elements(lhs, m, k), elements(rhs, k, n)) for m, k, n in cases]
    arrays = [
        x.T.copy() if t else x for pair in pairs for x, t in zip(pair, transposed, strict=True)
    ]
    outputs = check(compute, *arrays, tolerance=0, **options)
    for (a, b), y in zip(pairs, outputs.values(), strict=True):
        np.testing.assert_array_equal(y, a.astype("f8") @ b.astype("f8"))


EDGES = [(1, 1, 1), (2, 70, 131), (3, 7, 47), (4, 64, 16), (11, 33, 115), (13, 4203, 70), (4, 0, 5)]
ROUTES = [
    ("avx512", U8, I8, "vpdpbusd"),
    ("avxvnni", I8, U8, "vpdpbusd"),
    ("avx2", U8, I8, "vpmaddubsw"),
    ("neon", I8, I8, "sdot"),
    ("portable", U8, I8, "pmaddwd"),
    ("avx512", BFLOAT16, BFLOAT16, "vdpbf16ps"),
]


def one_tile(step, rows, panels):
    body = f"""
        micro_kernel("{step.name}", {rows}, {panels}, 1, table, taps, depth, panel, panel_step,
                     sums, sums_step, 1, 0, 0, panel_step, flags)
    """
    parameters = ("table", "taps", "depth", "panel", "panel_step", "sums", "sums_step", "flags")
    return Kernel("tile", parameters, body)


@pytest.mark.parametrize(("name", "lhs", "rhs", "instruction"), ROUTES, ids=str)
def test_the_largest_tile_of_each_route(name, lhs, rhs, instruction):
    cpu, target, working = CPUS[name], runnable(CPUS[name]), accumulator(lhs)
    real, step = (InnerStep.interleaved(lhs, rhs, t) for t in (cpu, target))
    rows = 3 if step.is_guarded else cpu.strip_rows(working)
    panels, n = cpu.strip_panels(cpu.strip_rows(working), working), step.interleave
    assert instruction in assembly(one_tile(real, 1, 1), cpu)
    (address,) = load([native(one_tile(step, rows, panels), target, Cache())])
    for depth in (1, 3, 16, 38, 63):
        a, b = elements(lhs, rows, depth), elements(rhs, depth, 16 * panels)
        lanes = np.pad(b, [(0, -depth % n), (0, 0)]).reshape(-1, n, panels, 16)
        lanes = np.ascontiguousarray(lanes.transpose(2, 0, 3, 1))
        table, sums = a.ctypes.data + a.strides[0] * np.arange(8), np.zeros((rows, 64), working)
        flags = np.zeros(depth, U8)
        places = lanes.ctypes.data, lanes[0].nbytes, sums.ctypes.data, 256, flags.ctypes.data
        as_callable(address, 8)(table.ctypes.data, 1, depth, *places)
        np.testing.assert_array_equal(sums[:, : 16 * panels], a.astype("f8") @ b.astype("f8"))


@pytest.mark.parametrize(
    ("lhs", "rhs", "is_packed"),
    [(U8, I8, True), (I8, I8, False), (U8, U8, False), (BFLOAT16, BFLOAT16, True)],
    ids=str,
)
def test_edge_tiles(lhs, rhs, is_packed):
    check_matmuls(lhs, rhs, EDGES, is_packed)


@pytest.mark.parametrize("dtype", [I8, BFLOAT16], ids=str)
def test_transposed_operands_are_interleaved_in_the_kernel(dtype):
    # Without an instruction for bf16, operands that are not packed would be widened.
    target = replace(Target.host(), modelled="+avx512bf16") if dtype == BFLOAT16 else Target.host()
    check_matmuls(dtype, dtype, EDGES, False, (True, True), target=target)


def test_sums_in_16_bits_stop_short_of_overflow():
    """The weights of one i16 sum to 128 in size, which is safe, or to 129, which is not."""
    w = np.zeros((32, 128), I8)
    for panel, value in enumerate([32, 33, -32, -33]):
        w[[8, 9, 12, 13], 16 * panel + 5] = [value, *[32 * np.sign(value)] * 3]
        w[[14, 15], 16 * panel + 70] = [value + 32 * np.sign(value), 64 * np.sign(value)]
        w[10, 16 * panel + 70] = np.sign(value)

    def compute(emit, x, w):
        return product(emit, graph.MatmulOp(x, w, dtype=accumulator(I8)), is_packed=True)

    check(compute, np.full((3, 32), 255, U8), w)


def test_four_rows_and_left_over_rows_stop_short_of_overflow():
    """Each panel has one i16 whose weights sum to 128 or 129 in size, in a place of its own."""
    places = [[16, 17, 20, 21, 24, 25, 28, 29], [2, 15], [32, 33], [38, 39], [40, 41]]
    cases = [(terms, sign, extra) for terms in places for sign in (1, -1) for extra in (0, 1)]
    w = np.zeros((46, 16 * len(cases)), I8)
    for panel, (terms, sign, extra) in enumerate(cases):
        w[terms, 16 * panel + 5] = sign * 128 // len(terms)
        w[terms[-1], 16 * panel + 5] += sign * extra

    def compute(emit, x, w):
        return product(emit, graph.MatmulOp(x, w, dtype=accumulator(I8)), is_packed=True)

    outputs = check(compute, np.full((3, 46), 255, U8), w)
    np.testing.assert_array_equal(outputs["y0"], [255 * w.sum(0)] * 3)


def test_an_odd_depth_reads_nothing_of_the_next_row():
    def compute(emit, x, w):
        return product(emit, graph.ConvOp(x, w, [], 2, np.dtype("f4")), is_packed=True)

    x = noise(4, 6, dtype=BFLOAT16)
    x[:, 3], x[2] = np.inf, np.nan
    check(compute, x, noise(4, 3, dtype=BFLOAT16))


SAME = Window(pad=(1, 1))
CONVOLUTIONS = [
    ((2, 21, 9, 11), (37, 21, 3, 3), [SAME, SAME], 1),
    ((2, 3, 19, 23), (20, 3, 7, 5), [Window(pad=(3, 2), stride=2)] * 2, 1),
    ((2, 15, 7, 7), (57, 5, 3, 3), [SAME, Window(stride=2)], 3),
    ((1, 1301, 4, 4), (70, 1301, 3, 3), [SAME, SAME], 1),
]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("dtype", [I8, BFLOAT16], ids=str)
def test_conv(dtype, is_packed):
    for image, kernel, windows, groups in CONVOLUTIONS:

        def compute(emit, x, w, windows=windows, groups=groups):
            op = graph.ConvOp(x, w, windows, groups, accumulator(dtype))
            return product(emit, op, is_packed)

        check(compute, elements(dtype, *image), elements(dtype, *kernel), tolerance=0)


@pytest.mark.parametrize("dtype", ["ui8", "i8", "i16"])
def test_quantize_rounds_ties_to_even_and_saturates(dtype):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 0.4999, 300, -300, 1e30, -np.inf, np.inf, np.nan])
    low, high = np.iinfo(DTYPES[dtype]).min, np.iinfo(DTYPES[dtype]).max
    zero = np.array(3, DTYPES[dtype])
    outputs = check(lambda emit, x, zero: emit(graph.QuantizeOp(x, zero)), x, zero)
    wanted = [3, 5, 5, 3, 1, 3, min(303, high), max(-297, low), high, low, high, low]
    assert outputs["y0"].tolist() == wanted


@pytest.mark.parametrize("odd_one", [9.0, -np.inf, np.nan])
def test_both_extremes_in_one_pass(odd_one):
    def compute(emit, x):
        ends = (graph.Combiner.MIN, graph.Combiner.MAX)
        return [emit(graph.ReduceOp(end, x, [0, 1])) for end in ends]

    x = abs(noise(3, 4099)) + 1
    x[-1, -1] = odd_one
    assert "tile.extremes" in str(lowered(program(compute, x)[0]))
    check(compute, x, tolerance=0)


def test_plain_panels_of_bytes_are_still_read():
    def compute(emit, x, w):
        panels = emit(graph.PackOp(w, graph.Panels((0, 1))))
        return emit(graph.MatmulOp(x, panels, dtype=accumulator(I8)))

    check(compute, elements(U8, 13, 303), elements(I8, 303, 21))


@pytest.mark.parametrize("features", ["", "+avx512bf16"])
def test_attention_in_bf16(features):
    def compute(emit, *factors):
        return [emit(graph.AttentionOp(factors, [], None, False, BFLOAT16))]

    # An odd depth, and an odd number of keys in the second of two blocks.
    factors = noise(2, 7, 21) / 2, noise(2, 21, 531), noise(2, 531, 19)
    target = replace(Target.host(), modelled=features)
    check(compute, *(x.astype(BFLOAT16) for x in factors), tolerance=1e-2, target=target)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1001, 600), (13, 7, 21)])
def test_floats_meet_an_unpacked_transposed_weight_in_pairs(rows, depth, columns):
    def compute(emit, x, w):
        return emit(graph.MatmulOp(x, w, transpose_rhs=True, dtype=np.dtype(np.float32)))

    check(compute, noise(rows, depth), noise(columns, depth, dtype=BFLOAT16))
