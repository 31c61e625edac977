"""Matmul and convolution, at sizes that leave a remainder in every loop."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.compiled import lowered
from helpers.programs import check, noise, program

from abele.dialects import graph, tile
from abele.dialects.graph import Window
from abele.lowering.numba import Target, emit
from abele.lowering.numba.intrinsics.compiler import assembly
from abele.lowering.to_tile.vertices import vertex_extents
from abele.passes.convolution.winograd import WinogradPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.support.dtypes import BFLOAT16

FUSION = (FuseElementwisePass, FuseEpiloguesPass)


def packed(emit, op):
    """The op with its second operand in panels."""
    op.operands[1] = emit(graph.PackOp(op.operands[1], op.packed_operand()[1].data))
    return op


def matmul(is_packed=False, **options):
    def compute(emit, lhs, rhs):
        op = graph.MatmulOp(lhs, rhs, **options)
        return emit(packed(emit, op) if is_packed else op)

    return compute


SIZES = [(1, 1, 1), (1, 70, 131), (2, 5, 47), (3, 64, 16), (17, 33, 65), (200, 2500, 70)]
SIZES += [(700, 19, 1100), (4, 0, 5), (0, 3, 5)]


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
@pytest.mark.parametrize("transpose_lhs", [False, True])
@pytest.mark.parametrize("transpose_rhs", [False, True])
@pytest.mark.parametrize("is_packed", [False, True])
def test_matmul(rows, depth, columns, transpose_lhs, transpose_rhs, is_packed):
    lhs = noise(depth, rows) if transpose_lhs else noise(rows, depth)
    rhs = noise(columns, depth) if transpose_rhs else noise(depth, columns)
    flags = {"transpose_lhs": transpose_lhs, "transpose_rhs": transpose_rhs}
    check(matmul(is_packed, **flags), lhs, rhs, tolerance=5e-6)


@pytest.mark.parametrize("transpose_rhs", [False, True])
def test_a_second_factor_that_is_prefetched_as_it_lies(transpose_rhs):
    rhs = noise(531, 1030) if transpose_rhs else noise(1030, 531)
    check(matmul(transpose_rhs=transpose_rhs), noise(101, 1030), rhs, tolerance=5e-6)


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((2, 3, 7, 5), (5, 9)),
        ((2, 1, 7, 5), (3, 5, 9)),
        ((7, 5), (300, 5, 2)),
        ((4, 1, 5), (4, 5, 1)),
    ],
)
def test_batch_axes_broadcast(lhs, rhs):
    check(matmul(), noise(*lhs), noise(*rhs))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("lhs", "rhs", "result", "tolerance"),
    [
        (np.float16, np.float16, np.float16, 1e-3),
        (np.float32, BFLOAT16, np.float32, 2e-6),
        (np.float64, np.float64, np.float64, 1e-14),
        (np.uint8, np.int8, np.int32, 0),
        (np.int16, np.int8, np.int32, 0),
        (np.int16, np.uint8, np.int32, 0),
        (np.int64, np.int64, np.int64, 0),
    ],
)
def test_element_types(lhs, rhs, result, tolerance, is_packed):
    arrays = noise(13, 303, dtype=lhs), -noise(303, 21, dtype=rhs)
    check(matmul(is_packed, dtype=np.dtype(result)), *arrays, tolerance=tolerance)


def test_epilogue_reads_operands_that_broadcast():
    def compute(emit, x, w, bias, positions):
        product = emit(graph.AddOp(emit(graph.MatmulOp(x, w)), bias))
        return emit(graph.GeluOp(emit(graph.MulOp(product, positions))))

    check(compute, noise(3, 11, 40), noise(40, 37), noise(37), noise(11, 1), passes=FUSION)


SAME = Window(pad=(1, 1))
CONVOLUTIONS = {
    "3x3": ((2, 20, 9, 11), (37, 20, 3, 3), [SAME, SAME], 1),
    "pointwise": ((2, 20, 9, 11), (37, 20, 1, 1), [Window(), Window()], 1),
    "strided": ((1, 16, 9, 11), (8, 16, 1, 1), [Window(stride=2), Window(stride=3)], 1),
    "few channels": ((2, 3, 19, 23), (20, 3, 7, 5), [Window(pad=(3, 2), stride=2)] * 2, 1),
    "dilated": ((1, 4, 12, 9), (5, 4, 3, 2), [Window(kernel_dilation=3, pad=(0, 4))] * 2, 1),
    "grouped": ((2, 12, 7, 7), (57, 4, 3, 3), [SAME, Window(stride=2)], 3),
    "multiplier": ((1, 4, 7, 7), (8, 1, 3, 3), [SAME, SAME], 4),
    "deep": ((1, 1300, 4, 4), (70, 1300, 3, 3), [SAME, SAME], 1),
    "long": ((1, 16, 300), (16, 16, 129), [Window(pad=(64, 64))], 1),
    "volume": ((1, 17, 4, 5, 6), (3, 17, 2, 3, 2), [SAME, Window(), Window(stride=2)], 1),
    "transposed": (
        (1, 16, 5, 6),
        (9, 16, 3, 4),
        [Window(dilation=2, pad=(2, 1), flip=True)] * 2,
        1,
    ),
    "only padding": ((1, 16, 1, 1), (4, 16, 1, 1), [Window(pad=(2, 2))] * 2, 1),
    "narrow": ((7, 16, 3, 1), (4, 16, 2, 1), [Window(), Window()], 1),
    "whole image": ((5, 6, 4, 7), (9, 6, 4, 3), [Window(), Window(kernel_dilation=3)], 1),
    "no axes, a channel to a group": ((3, 4), (4, 1), [], 4),
    "no axes": ((3, 6), (4, 3), [], 2),
    "no axes or groups": ((3, 6), (4, 6), [], 1),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_conv(name, is_packed):
    image, kernel, windows, groups = CONVOLUTIONS[name]

    def compute(emit, x, w):
        op = graph.ConvOp(x, w, windows, groups)
        return emit(packed(emit, op) if is_packed and op.packed_operand() else op)

    check(compute, noise(*image), noise(*kernel), tolerance=1e-5)


@pytest.mark.parametrize(
    ("image", "taps", "windows"),
    [
        ((2, 2, 9, 8), (3, 2), [Window(pad=(1, 2), stride=2), Window(kernel_dilation=2)]),
        ((2, 24, 9, 21), (3, 3), [SAME, SAME]),
        ((1, 37, 40, 50), (2, 5), [Window(), Window(pad=(9, 2), stride=2)]),
        ((1, 1100, 3, 4), (3, 3), [SAME, SAME]),
        ((3, 16, 100), (31,), [Window(pad=(15, 15), stride=3)]),
        ((1, 24, 3, 14), (3, 3), [SAME, SAME]),
        ((1, 24, 3, 27), (3, 3), [SAME, Window(pad=(0, 2), stride=2)]),
        ((1, 16, 4), (7,), [Window(pad=(6, 6))]),
        ((1, 64, 3, 9, 9), (3, 9, 9), [Window(), SAME, SAME]),
    ],
)
def test_depthwise(image, taps, windows):
    def compute(emit, x, w):
        return emit(graph.ReluOp(emit(graph.ConvOp(x, w, windows, image[1]))))

    check(compute, noise(*image), noise(image[1], 1, *taps), passes=FUSION)


@pytest.mark.parametrize(("rows", "height"), [(95, 95), (96, 48), (197, 99)])
def test_each_half_of_the_rows_has_vertices_of_its_own(rows, height):
    arrays = noise(rows, 256), noise(256, 2048)
    module, _ = program(matmul(is_packed=True), *arrays)
    (codelet,) = (op for op in lowered(module).walk() if isinstance(op, tile.MatmulOp))
    assert vertex_extents(codelet)[1] == height
    check(matmul(is_packed=True), *arrays)


@pytest.mark.parametrize(
    ("channels", "width", "vector_bytes"), [(34, 2, 32), (68, 4, 64), (1032, 8, 16)]
)
def test_narrow_groups_share_a_vector_and_nothing_else(channels, width, vector_bytes):
    def compute(emit, x, w):
        return emit(graph.ConvOp(x, w, [SAME, SAME], channels // width))

    x, target = noise(2, channels, 5, 9), replace(Target.host(), vector_bytes=vector_bytes)
    x[:, width] = np.nan
    check(compute, x, noise(channels, width, 3, 3), target=target)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("has_epilogue", [False, True])
def test_the_long_sum_of_a_pointwise_kernels_gradient(stride, has_epilogue):
    def compute(emit, x, g, earlier):
        images = (emit.transpose(image, [3, 0, 1, 2]) for image in (x, g))
        dw = emit(graph.ConvOp(*images, [Window(kernel_dilation=stride)] * 2))
        return emit(graph.AddOp(dw, earlier)) if has_epilogue else dw

    side = 27 * stride + 1
    arrays = noise(6, side, side, 20), noise(6, 28, 28, 37), noise(20, 37, 1, 1)
    check(compute, *arrays, passes=FUSION, tolerance=1e-5)


@pytest.mark.parametrize(("dtype", "result"), [(np.float16, np.float16), (np.uint8, np.int32)])
@pytest.mark.parametrize("groups", [1, 8])
def test_narrow_conv(dtype, result, groups):
    def compute(emit, x, w):
        return emit(graph.ConvOp(x, w, [SAME], groups, np.dtype(result)))

    check(
        compute, noise(1, 8, 9, dtype=dtype), noise(8, 8 // groups, 3, dtype=dtype), tolerance=1e-3
    )


def _layer(emit, x, w):
    return emit(graph.SoftmaxOp(emit(graph.MatmulOp(x, w)), 1))


@pytest.mark.parametrize(("vector_bytes", "registers"), [(64, 32), (16, 32), (16, 16)])
def test_other_register_files_give_the_same_bits(vector_bytes, registers):
    target = replace(Target.host(), vector_bytes=vector_bytes, registers=registers)
    for rows in range(7, 13):
        arrays = noise(rows, 21), noise(21, 115)
        ours, theirs = check(_layer, *arrays), check(_layer, *arrays, target=target)
        assert ours["y0"].tobytes() == theirs["y0"].tobytes()


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx512f", "%zmm"),
        ("aarch64-unknown-linux-gnu", "generic", "+neon", "fmla"),
        ("x86_64-unknown-linux-gnu", "x86-64", "", "mulps"),
    ],
)
def test_kernels_compile_for_other_cpus(triple, cpu, features, instruction):
    target = Target.of(triple, cpu, features)

    def compute(emit, x, w, image, kernel):
        factors = [w, emit(graph.TransposeOp(w, [1, 0])), w]
        attended = emit(graph.AttentionOp(factors, [], None, False, np.dtype(np.float32)))
        return [_layer(emit, x, w), attended, emit(graph.ConvOp(image, kernel, [Window()] * 2))]

    arrays = noise(7, 21), noise(21, 115), noise(1, 64, 30, 30), noise(64, 64, 3, 3)
    module, _ = program(compute, *arrays)
    WinogradPass().rewrite(module)
    kernels = emit(lowered(module), target).table.kernels
    listings = {kernel.kind: assembly(kernel, target) for kernel in kernels}
    assert {"matmul", "attention", "winograd"} <= listings.keys()
    assert instruction in listings["multiply"]


def test_threads_change_no_bit():
    arrays = noise(150, 700), noise(700, 300)
    results = {check(_layer, *arrays, tolerance=1e-4, threads=n)["y0"].tobytes() for n in (1, 2, 5)}
    assert len(results) == 1
