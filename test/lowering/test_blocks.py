"""The kernels on quantised blocks, on every route, against sums in f64 of the plain integers."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from helpers.compiled import lowered
from helpers.targets import CPUS, runnable
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from abele.dialects import exchange, graph
from abele.dialects.graph import Blocks, Panels, Quantization
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.dialects.types import tensor_type
from abele.lowering.numba import emit
from abele.lowering.numba.intrinsics.compiler import assembly
from abele.lowering.numba.kernels.products import block_parts
from abele.lowering.to_tile import LowerToTilePass
from abele.passes.tile.allocate import AllocatePass
from abele.passes.tile.merge_products import MergeProductsPass
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine
from abele.support.dtypes import DTYPES
from abele.support.errors import InputError


def packed_bytes(integers, bits):
    """The low bits of the integers, several to a byte along the last axis."""
    count = 8 // bits
    fields = np.pad(integers & 2**bits - 1, [(0, 0), (0, -integers.shape[1] % count)])
    return (fields.reshape(len(fields), -1, count) << np.arange(0, 8, bits)).sum(2).astype("u1")


@dataclass(frozen=True)
class Weight:
    """A random quantised matrix, whose first two columns hold only the extreme integers."""

    bits: int = 4
    block: int = 32
    columns: int = 37
    depth: int = 75
    axis: int = 1
    signed: bool = False
    zero: str | None = None
    scale: str = "f32"

    def make(self):
        """The stored arrays, their quantisation, and the real matrix `[columns, depth]`."""
        random, half = np.random.default_rng(0), 2 ** (self.bits - 1)
        low, blocks = -half * self.signed, (self.columns, -(-self.depth // self.block))
        q = random.integers(low, low + 2 * half, (self.columns, self.depth))
        q[:2] = [[low], [low + 2 * half - 1]]
        scale = random.normal(size=blocks).astype(DTYPES[self.scale])
        zero, offset = random.integers(low, low + 2 * half, blocks), 0
        if self.zero is None:
            zero, offset = np.full(blocks, low + half), low + half
        zero = (zero + 0.375).astype(DTYPES[self.zero]) if self.zero in ("f32", "f16") else zero
        steps = q - zero.astype("f8").repeat(self.block, 1)[:, : self.depth]
        real = steps * scale.astype("f8").repeat(self.block, 1)[:, : self.depth]
        q, scale, zero = (x if self.axis else x.T for x in (q, scale, zero))
        byte, is_narrow = "i1" if self.signed else "u1", self.bits < 8
        arrays = [packed_bytes(q, self.bits) if is_narrow else q.astype(byte), scale]
        if self.zero == "packed":
            arrays.append(packed_bytes(zero, self.bits))
        elif self.zero:
            arrays.append(zero.astype(byte) if self.zero == "byte" else zero)
        signed, is_packed = self.signed and is_narrow, self.zero == "packed"
        form = Quantization(self.bits % 8, signed, self.block, self.axis, offset, is_packed)
        return arrays, form, real


def run(build, arrays, target=None, lower=lowered):
    """What the ops that `build` makes of the inputs give: compiled, and in the interpreter."""
    main, feed = func.FuncOp("main", ((), ())), {f"x{n}": x for n, x in enumerate(arrays)}
    builder = Builder(InsertPoint.at_end(main.body.block))
    loads = (exchange.HostLoadOp(name, tensor_type(x.shape, x.dtype)) for name, x in feed.items())
    results = build(graph.Emitter(builder), *(builder.insert(load).result for load in list(loads)))
    for n, result in enumerate(results):
        builder.insert(exchange.HostStoreOp(f"y{n}", result))
    builder.insert(func.ReturnOp())
    (module := ModuleOp([main])).verify()
    program = Machine(2).load(emit(lower(module), target, check_writes=True).compile(Cache()))
    return [*program.run(feed).values()], [*Interpreter(module).run(feed).values()]


def rounded(x, block):
    """Each block of each row at the nearest of 255 levels, by the f32 arithmetic of onnxruntime."""
    result = np.zeros(x.shape)
    for start in range(0, x.shape[1], block):
        part = x[:, start : start + block].astype("f4")
        most = abs(part).max(1, keepdims=True)
        steps = np.rint(part * (127 / np.where(most > 0, most, 1)))
        result[:, start : start + block] = steps * most.astype("f8") / 127
    return result


def activations(rows, depth, dtype):
    """Rows of very different sizes. Two are constant, and a block of the third is zero."""
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, depth))
    x[:2], x[2:3, :32] = np.array([[1], [-1]])[:rows], 0
    reach = 30 if dtype == "f32" else 1
    return (x * 10 ** random.uniform(-reach, reach, (rows, 1))).astype(DTYPES[dtype])


def check(weight, rows, rounds=False, packs=True, across=False, dtype="f32", target=None):
    arrays, form, real = weight.make()
    shape, real = real.shape if weight.axis else real.shape[::-1], real.T if across else real
    inputs = [activations(count, real.shape[1], dtype) for count in rows]

    def build(emit, *values):
        matrix, stated = values[len(rows) :], form
        if packs:
            matrix, stated = [emit(graph.PackBlocksOp(matrix, form, shape))], Quantization()
        settings = matrix, stated, shape, weight.axis != across, rounds, DTYPES["f32"]
        return [emit(graph.QuantizedMatmulOp(x, *settings)) for x in values[: len(rows)]]

    for results in run(build, [*inputs, *arrays], target):
        for x, y in zip(inputs, results, strict=True):
            x = rounded(x, weight.block) if rounds else x.astype("f8")
            assert (abs(y - x @ real.T) <= 1e-5 * (abs(x) @ abs(real.T))).all(), len(x)


EVERY_STRIP = (2, 3, 4, 5, 6, 7, 53)


@pytest.mark.parametrize("route", CPUS)
def test_rounded_rows_on_each_route(route):
    target = runnable(CPUS[route])
    check(Weight(), EVERY_STRIP if route in ("avx512", "avx2") else [1], rounds=True, target=target)
    check(Weight(8, 16, zero="byte"), [1], rounds=True, target=target)


@pytest.mark.parametrize(
    ("route", "bits", "instruction"),
    [
        ("avx512", 4, "vpdpbusd.*zmm"),
        ("avxvnni", 8, "vpdpbusd.*ymm"),
        ("avx2", 4, "vpmaddubsw"),
        ("avx2", 8, "vpsignb"),
        ("neon", 4, "sdot"),
    ],
)
def test_each_route_compiles_to_its_instruction(route, bits, instruction):
    cpu, blocks = CPUS[route], Blocks(1, bits, 32, 2 ** (bits - 1), DTYPES["f16"])
    kernel = block_parts.multiply(blocks, block_parts.byte_dot(cpu), cpu, 1)
    assert re.search(instruction, assembly(kernel, cpu))


WEIGHTS = {
    "2 bits, packed zero points": Weight(2, 64, 21, 200, signed=True, zero="packed"),
    "float zero points": Weight(4, 48, 16, 97, zero="f16", scale="f16"),
    "columns that share bytes": Weight(4, 32, 35, 40, axis=0, signed=True, scale="bf16"),
    "signed bytes by columns": Weight(8, 512, 19, 531, axis=0, signed=True),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_one_row_and_many(name):
    check(WEIGHTS[name], [1], rounds=WEIGHTS[name].block <= 256)
    check(WEIGHTS[name], [13], across=name.startswith("2") or "signed" in name)


def test_few_rows_of_floats():
    check(Weight(zero="packed"), [2, 3, 5, 12])
    check(WEIGHTS["float zero points"], [1], dtype="f16")


@pytest.mark.parametrize("packs", [False, True])
def test_matrices_larger_than_a_part_of_the_workspace(packs):
    check(Weight(depth=31_001), [50], rounds=True, packs=packs)
    check(Weight(columns=300, depth=300), [13, 520], packs=packs, dtype="f32" if packs else "bf16")
    check(Weight(columns=300, depth=300), [9], packs=packs, across=True)


def test_rows_that_a_thread_keeps_serve_only_their_own_step_and_vertices():
    check(Weight(columns=300, depth=600), [1, 2, 100, 101], rounds=True)


def test_products_side_by_side_each_keep_rows_of_their_own():
    weights, x = [Weight(bits, columns=200).make() for bits in (4, 8)], activations(3, 75, "f32")

    def build(emit, x, *arrays):
        pairs = zip((arrays[:2], arrays[2:]), weights, strict=True)
        settings = [(matrix, form, real.shape, True, True) for matrix, (_, form, real) in pairs]
        return [emit(graph.QuantizedMatmulOp(x, *each)) for each in settings]

    def merged(module):
        module = module.clone()
        for kind in (LowerToTilePass, MergeProductsPass, AllocatePass):
            kind().apply(new_context(), module)
        assert [len(op.codelets) for op in module.walk() if op.name == "tile.compute_set"] == [2]
        return module

    compiled, _ = run(build, [x, *weights[0][0], *weights[1][0]], lower=merged)
    for y, (*_, real) in zip(compiled, weights, strict=True):
        assert (abs(y - rounded(x, 32) @ real.T) <= 1e-5 * (abs(x) @ abs(real.T))).all()


def test_a_block_that_is_not_finite_spoils_only_its_row():
    arrays, form, real = Weight().make()
    x = activations(7, 75, "f32")
    x[3, 5], x[4, 70], x[5] = np.inf, np.nan, 1e-40

    def build(emit, x, *matrix):
        return [emit(graph.QuantizedMatmulOp(x, matrix, form, real.shape, True, rounds=True))]

    for (y,) in run(build, [x, *arrays]):
        assert np.isnan(y).any(1).tolist() == np.isnan(y).all(1).tolist() == [0, 0, 0, 1, 1, 0, 0]
        assert not y[5].any()


@pytest.mark.parametrize("weight", [Weight(zero="packed"), Weight(8, 48, zero="f16", scale="f16")])
def test_a_lookup_in_packed_blocks(weight):
    arrays, form, real = weight.make()

    def build(emit, indices, *matrix):
        packed = emit(graph.PackBlocksOp(matrix, form, real.shape))
        return [emit(graph.GatherBlocksOp(packed, indices, DTYPES["f32"]))]

    indices = np.array([[0, -1, 15], [1, 1, -len(real)]])
    for (y,) in run(build, [indices, *arrays]):
        np.testing.assert_array_equal(y, real[indices].astype("f4"))
    with pytest.raises(InputError, match=f"index {len(real)} is out of range"):
        run(build, [np.array([len(real)]), *arrays])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_lookup_in_panels(order):
    table = activations(37, 5, "bf16")

    def build(emit, indices, matrix):
        return [emit(graph.GatherPanelsOp(emit(graph.PackOp(matrix, Panels(order))), indices))]

    indices, matrix = np.array([[0, -1, 16], [33, 1, -37]]), table.transpose(order[::-1]).copy()
    for (y,) in run(build, [indices, matrix]):
        np.testing.assert_array_equal(y, table[indices])
    with pytest.raises(InputError, match="index 37 is out of range"):
        run(build, [np.array([37]), matrix])
