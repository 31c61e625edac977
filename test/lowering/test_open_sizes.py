"""Programs with open sizes against the interpreter, at the sizes where kernels change course.

Writes are checked, memory starts as NaN, and large sizes run before small ones.
"""

import mmap
import random
from unittest import mock

import numpy as np
import pytest
from helpers.compiled import lowered, parse
from xdsl.builder import Builder
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from abele.dialects import exchange, graph, tile
from abele.dialects.graph import Combiner, Window
from abele.dialects.graph.expr import Expr
from abele.dialects.graph.formulas import integer_products
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.syntax import integer
from abele.dialects.types import tensor_type
from abele.lowering.numba import emit
from abele.lowering.numba.kernels import GENERATORS
from abele.lowering.to_tile import vertices
from abele.passes.fuse.attention.fusion import FuseAttentionPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.utils.body_builder import BodyBuilder
from abele.passes.utils.slopes import with_slope
from abele.runtime.abi import Control
from abele.runtime.cache import Cache
from abele.runtime.machine import Machine
from abele.runtime.memory import address_of
from abele.support import dims
from abele.support.dims import Span
from abele.support.errors import InputError

M, N = dims.symbol("m", 0, 200), dims.symbol("n", 0, 200)
H, W = dims.symbol("h", 1, 25), dims.symbol("w", 1, 25)
B, K = dims.symbol("b", 0, 3), dims.symbol("k", 0, 2100)
EDGES = (0, 1, 2, 5, 6, 7, 8, 15, 16, 17, 63, 64, 65, 129, 192, 513, 1025)
SAME, HALVING = [Window(pad=(1, 1))] * 2, [Window(pad=(1, 1), stride=2)] * 2


def module_of(formula, shapes):
    main = func.FuncOp("main", ((), ()))
    builder = Builder(InsertPoint.at_end(main.body.block))
    types = (tensor_type(shape, np.dtype("f4")) for shape in shapes)
    loads = [builder.insert(exchange.HostLoadOp(f"x{n}", type)) for n, type in enumerate(types)]
    results = formula(*(Expr(load.result, graph.Emitter(builder)) for load in loads))
    for n, result in enumerate(results if isinstance(results, list) else [results]):
        builder.insert(exchange.HostStoreOp(f"y{n}", result.value))
    builder.insert(func.ReturnOp())
    return ModuleOp([main])


def fused(module):
    module = module.clone()
    for kind in (FuseElementwisePass, FuseEpiloguesPass, FuseAttentionPass):
        kind().rewrite(module)
    return lowered(module)


def sizes_to_try(symbols):
    """Every edge of every symbol, beside edges of the others, and then each symbol's ends."""
    rng = random.Random(0)
    edges = {x.name: [n for n in EDGES if x.low <= n < x.high] + [x.high] for x in symbols}
    largest = {name: values[-1] for name, values in edges.items()}
    yield largest
    for name, values in edges.items():
        for value in reversed(values):
            yield {other: rng.choice(edges[other][1:]) for other in edges} | {name: value}
        yield largest | {name: values[0]}
    yield {name: values[0] for name, values in edges.items()}


def spoilt(shape, dtype):
    return np.full(shape, -1, f"i{dtype.itemsize}").view(dtype)


def run(program, machine, inputs):
    machine.scratch(program.executable.main, is_sparse=False)[...] = 0xFF
    with mock.patch("abele.runtime.program.np", empty=spoilt):
        return program.run(inputs)


def check(formula, *shapes):
    module, machine, rng = module_of(formula, shapes), Machine(2), np.random.default_rng(0)
    program = machine.load(emit(fused(module), check_writes=True).compile(Cache()))
    for sizes in sizes_to_try(program.executable.solver.symbols):
        real = dims.shapes_at({f"x{n}": shape for n, shape in enumerate(shapes)}, sizes)
        inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in real.items()}
        outputs = run(program, machine, inputs)
        for name, wanted in Interpreter(module).run(inputs).items():
            assert (outputs[name].shape, outputs[name].dtype) == (wanted.shape, wanted.dtype)
            error = 2e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(outputs[name], wanted, 0, error, err_msg=f"{name} {sizes}")


def packed(x, w):
    op = graph.MatmulOp(x.value, w.value)
    op.operands[1] = x.wrap(graph.PackOp(w.value, graph.Panels((0, 1)))).value
    return [x.wrap(op), x.wrap(graph.GatherPanelsOp(op.rhs, x.iota(K).rem(400).value))]


def quantized(x, w, scales):
    """Products of both forms with a packed matrix, and a lookup in it."""
    blocks = graph.Quantization(bits=4, block=32, axis=1, offset=8)
    operands, shape = [(abs(w) * 50).cast(np.dtype("u1")).value, scales.value], (70, 96)
    matrix, plain = x.wrap(graph.PackBlocksOp(operands, blocks, shape)), graph.Quantization()
    products = (
        graph.QuantizedMatmulOp(x.value, [matrix.value], plain, shape, True, rounds)
        for rounds in (False, True)
    )
    rows = x.iota(M).rem(70).value
    return [*map(x.wrap, (*products, graph.GatherBlocksOp(matrix.value, rows, x.dtype)))]


def conv(windows, groups=1, winograd=0):
    def formula(x, w):
        op = graph.ConvOp(x.value, w.value, windows, groups)
        op.winograd = integer(winograd)
        return x.wrap(op)

    return formula


def attention(query, keys, values, mask):
    scores = query.matmul(keys.transpose(0, 2, 1)) + mask
    return scores.wrap(graph.SoftmaxOp(scores.value, 2)).matmul(values)


def attention_step(query, keys, values, g):
    """Causal attention with its statistics, and its gradient."""
    body = BodyBuilder()
    product, row, column = (body.argument(np.dtype(name)) for name in ("f4", "i8", "i8"))
    is_seen = body(arith.CmpiOp(row, column, "sge"))
    scores = body.finish([body(arith.SelectOp(is_seen, product, body.constant(-np.inf, product)))])
    factors = query.value, keys.transpose(0, 2, 1).value, values.value
    extras = query.positions(1).value, keys.iota(keys.shape[1]).value
    kept = graph.AttentionOp(factors, extras, scores.clone(), False, g.dtype, statistics=True)
    return [g.wrap(kept), g.wrap(graph.AttentionGradientOp(kept, g.value, with_slope(scores)))]


def indexing(table, updates):
    positions = table.iota(M).apply(graph.RemOp, 7) - 3
    return [table.gather([positions], 0), table.scatter([positions], 0, updates, Combiner.SUM)]


def pooling(x):
    pooled = x.wrap(pool := graph.PoolOp(Combiner.MAX, x.value, [3, 3], HALVING))
    return [pooled, x.wrap(graph.UnpoolOp(pooled.value, pool))]


def along_rows(x):
    ops = graph.SoftmaxOp(x.value, 1), graph.NormalizeOp(x.value, 1, 0.125, True)
    return [
        *map(x.wrap, (*ops, graph.ScanOp(Combiner.SUM, x.value, 1), graph.ArgSortOp(x.value, 1)))
    ]


def ranking(x):
    best = x.wrap(graph.ArgReduceOp(Combiner.MAX, x.value, 1))
    return [best, x.wrap(graph.CrossEntropyOp(x.value, best.reshape(M).value, None))]


def views(x, y):
    joined = x.wrap(graph.ConcatOp([x.value, y.value], 1))
    return [joined.flip(1), joined.slice({1: Span(N // 2, N // 2 + 3)}), joined.transpose(1, 0)]


def integers(x, w, image, kernel):
    """Products of bytes with zero points, and the extremes from which scales are found."""
    ends = [x.reduce(end, [0, 1]) for end in (Combiner.MIN, Combiner.MAX)]
    zero = x.like(3).cast(np.dtype("u1"))
    steps = (x.wrap(graph.QuantizeOp((y * 9).value, zero.value)) for y in (x, w, image, kernel))
    a, b, c, d = (integer_products.Bytes(y, zero) for y in steps)
    return [*ends, integer_products.matmul(a, b), integer_products.conv(c, d, HALVING, 1)]


def suppression(corners):
    boxes = corners.wrap(graph.ConcatOp([corners.value, (corners + 1).value], 2))
    rows = corners.iota(B)
    counts, most, overlap = rows.like(N, [B]), rows * 9 + 1, corners.like(0.3, [B])
    return boxes.apply(graph.SuppressOp, counts, most, overlap)


CASES = {
    "map": (lambda x, y, z: x * y + z, (M, N), (N,), (M, 1)),
    "map of whole vectors": (lambda x: x * x, (M, 48)),
    "sizes": (
        lambda x: [x.iota(M * N), x.wrap(graph.SizesOp([M, 2 * N + 1, M // 3], (3,)))],
        (M, N),
    ),
    "views": (views, (M, N), (M, 3)),
    "planes": (lambda x: x.transpose(0, 2, 1), (B, 3, N)),
    "indexing": (indexing, (N + 4, N), (M, N)),
    "sums": (lambda x: [x.sum([0]), x.mean([1]), x.total()], (M, N)),
    "rows": (along_rows, (M, N)),
    "ranking": (ranking, (M, N + 1)),
    "matmul": (lambda x, w: x.matmul(w), (B, M, N), (B, N, M)),
    "deep matmul": (lambda x, w: x.transpose(1, 0).matmul(w), (K, M), (K, N)),
    "few rows": (lambda x, w: x.matmul(w), (B, K), (K, 3 * N)),
    "packed matmul": (packed, (K, 300), (300, 400)),
    "quantised": (quantized, (B, M, 96), (70, 48), (70, 3)),
    "integers": (integers, (M, N), (N, 19), (B, 5, H, W), (7, 5, 3, 3)),
    "attention": (attention, (B, M, 8), (B, 3 * N, 8), (B, 3 * N, 19), (3 * N,)),
    "attention step": (attention_step, (B, M, 8), (B, 2 * N, 8), (B, 2 * N, 19), (B, M, 19)),
    "lone query": (attention, (B, 1, M), (B, 3 * N, M), (B, 3 * N, 19), (3 * N,)),
    "open heads": (attention, (2, 7, M), (2, 20, M), (2, 20, N), (20,)),
    "conv": (conv(HALVING, groups=2), (B, 10, H, W), (38, 5, 3, 3)),
    "conv gradient": (conv(SAME), (5, B, H, W), (19, B, H, W)),
    "winograd": (conv(SAME, winograd=4), (B, 20, H, W), (130, 20, 3, 3)),
    "winograd gradient": (conv(SAME, winograd=2), (20, B, H, W), (70, B, H, W)),
    "depthwise": (conv(HALVING, groups=70), (B, 70, H, W), (70, 1, 3, 3)),
    "depthwise gradient": (conv(SAME, groups=5), (1, 5, H, W), (5, 1, H, W)),
    "suppression": (suppression, (B, N, 2)),
    "pooling": (pooling, (B, N, H, W)),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels(name):
    check(*CASES[name])


def codelets_of(module):
    return [op for op in module.walk() if isinstance(op, tile.CodeletOp)]


def test_the_cases_reach_every_generator():
    modules = (fused(module_of(formula, shapes)) for formula, *shapes in CASES.values())
    # These need a variable, and `test_cache.py` tries them in the same way.
    reached = {tile.AppendOp, tile.CachedAttentionOp, tile.MergeAttentionOp}
    reached |= {type(op) for module in modules for op in codelets_of(module)}
    assert reached == set(GENERATORS)


def some_axis(rng, x):
    return rng.randrange(x.rank)


STEPS = [
    lambda rng, x: x.transpose(*rng.sample(range(x.rank), x.rank)),
    lambda rng, x: x.flip(some_axis(rng, x)),
    lambda rng, x: x.reshape(x.shape[0] * x.shape[1], 1, x.shape[2]),
    lambda rng, x: x.slice({(a := some_axis(rng, x)): Span(0, (x.shape[a] + 1) // 2, 2)}),
    lambda rng, x: x.pad(some_axis(rng, x), (1, 2)),
    lambda rng, x: x + x.sum([some_axis(rng, x)]),
    lambda rng, x: x + x.positions(some_axis(rng, x)).cast(x.dtype),
    lambda rng, x: x.wrap(graph.ConcatOp([x.value, (x + x).value], some_axis(rng, x))),
    lambda rng, x: x.wrap(graph.ScanOp(Combiner.SUM, x.value, some_axis(rng, x))),
    lambda rng, x: x.matmul(x.sum([1]).transpose(0, 2, 1)),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    rng = random.Random(seed)

    def formula(x):
        for step in rng.choices(STEPS, k=4):
            x = step(rng, x)
        return x

    check(formula, tuple(rng.sample([M, rng.choice([B, 16]), rng.choice([H, 5])], 3)))


@pytest.mark.parametrize("packed", [False, True])
def test_a_traced_rule_gives_what_the_rule_gives_on_numbers(packed):
    bounds = {"matrices": 9, "rows": 5000, "columns": 9000, "depth": 3000, "waits": 1}
    rng, symbols = random.Random(0), [dims.symbol(name, 0, most) for name, most in bounds.items()]

    def boxes(matrices, rows, columns, depth, waits):
        space = matrices, rows, columns
        return *vertices._gemm_box(space, depth, packed, False, waits), *vertices._box(space, depth)

    traced = boxes(*symbols)
    for _ in range(200):
        values = [rng.randint(0, dims.upper(x) >> rng.choice([0, 3, 6])) for x in symbols]
        sizes = dict(zip(bounds, values, strict=True))
        if all(values[:3]):
            assert tuple(dims.evaluate(extent, sizes) for extent in traced) == boxes(*values)


ROWS_REVERSED = """
#n = #graph.dims<n[0:40]>
#both = #graph.dims<m[0:9], n[0:40]>
func.func private @move(%from: memref<?xf32, #n>, %to: memref<?xf32, #n>) {
  tile.copy "row" %from to %to : memref<?xf32, #n>, memref<?xf32, #n>
  func.return
}
func.func @main() {
  %x = tile.input "x" : memref<?x?xf32, #both>
  %y = tile.output "y" : memref<?x?xf32, #both>
  tile.repeat #graph.dims<m[0:9]> {
  ^bb0(%i: index):
    %from = tile.view %x plus %i times #n : memref<?x?xf32, #both> -> memref<?xf32, #n>
    %to = tile.view %y offset #graph.dims<m[0:9] * n[0:40] - n[0:40]> plus %i
        times #graph.dims<-n[0:40]> : memref<?x?xf32, #both> -> memref<?xf32, #n>
    tile.call @move(%from, %to) : (memref<?xf32, #n>, memref<?xf32, #n>)
  }
  func.return
}
"""


def test_loops_views_and_calls():
    machine = Machine(2)
    program = machine.load(emit(lowered(parse(ROWS_REVERSED)), check_writes=True).compile(Cache()))
    for shape in [(9, 40), (2, 17), (1, 1), (0, 5), (3, 0)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_array_equal(run(program, machine, {"x": x})["y"], x[::-1], strict=True)


DEPTHWISE = """
#c = #graph.dims<c[0:70]>
func.func @main() {
  %x = tile.input "x" : memref<1x11x?xf32, #c>
  %w = tile.input "w" : memref<2x?xf32, #c>
  %y = tile.output "y" : memref<1x10x?xf32, #c>
  tile.compute_set "open channels" {
    tile.depthwise taps [2] window<{}> vertex auto
      ins(%x, %w : memref<1x11x?xf32, #c>, memref<2x?xf32, #c>) outs(%y : memref<1x10x?xf32, #c>)
  }
  func.return
}
"""


def test_depthwise_channels_that_do_not_fill_a_vector():
    machine, rng = Machine(2), np.random.default_rng(0)
    program = machine.load(emit(lowered(DEPTHWISE), check_writes=True).compile(Cache()))
    for channels in (70, 17, 16, 15, 8, 7, 1, 0):
        x, w = (rng.integers(0, 9, (*s, channels)).astype("f4") for s in [(1, 11), (2,)])
        y = run(program, machine, {"x": x, "w": w})["y"]
        np.testing.assert_array_equal(y, x[:, :-1] * w[0] + x[:, 1:] * w[1], strict=True)


SPILLED = """
!t = tensor<?x70xf32, #graph.dims<n[0:40]>>
exchange.buffer @rows rows 2 : !t
func.func @main() {
  %x = exchange.host_load "x" : !t
  %twice = graph.add %x, %x : !t
  exchange.store %twice to @rows row 1 : !t
  exchange.store %x to @rows row 0 : !t
  %y = exchange.load @rows row 1 : !t
  exchange.host_store "y", %y : !t
  func.return
}
"""


def test_transfers(tmp_path):
    machine = Machine(2, spill_dir=tmp_path)
    program = machine.load(emit(lowered(SPILLED), check_writes=True).compile(Cache()))
    for rows in (40, 17, 1, 0):
        x = np.random.default_rng(rows).standard_normal((rows, 70), np.float32)
        np.testing.assert_array_equal(run(program, machine, {"x": x})["y"], x + x, strict=True)


def test_work_follows_the_real_size():
    rows = dims.symbol("rows", 0, 1 << 20)
    module = module_of(lambda x, w: x.matmul(w).matmul(w).matmul(w), [(rows, 64), (64, 64)])
    machine, executable = Machine(2), emit(lowered(module)).compile(Cache())
    program = machine.load(executable)

    def steps_shared_and_bytes_touched(count):
        program.run({"x0": np.ones((count, 64), "f4"), "x1": np.ones((64, 64), "f4")})
        flops = (dims.evaluate(step.flops, program.sizes) for step in executable.run_steps)
        assert sum(flops) == 3 * 2 * count * 64 * 64
        scratch, page = machine.scratch(executable.main, is_sparse=True), mmap.PAGESIZE
        with open("/proc/self/pagemap", "rb") as pages:
            pages.seek(8 * (address_of(scratch) // page))
            present = np.frombuffer(pages.read(8 * (scratch.size // page)), np.uint64) >> 63
        return machine.workers(executable.driver).control[Control.EPOCH], present.sum() * page

    assert steps_shared_and_bytes_touched(16) == (0, 2 * max(16 * 64 * 4, mmap.PAGESIZE))
    assert steps_shared_and_bytes_touched(1024) == (3, 2 * 1024 * 64 * 4)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(201, 4), (204,)], r"'x0' must be float32\[m\[0:200\], 4\], got float32\[201, 4\]"),
        ([(5, 3), (6,)], "'x0' must be"),
        ([(5,), (6,)], "'x0' must be"),
        ([(5, 4), (4,)], r"'x1' must be .*, where other inputs have m = 5, got float32\[4\]"),
        ([(5, 4), (9,)], "'x1' must be"),
    ],
)
def test_a_run_refuses_shapes_that_do_not_fit(shapes, message):
    module = module_of(lambda x, y: [x, y], [(M, 4), (M + B,)])
    program = Machine(1).load(emit(lowered(module)).compile(Cache()))
    inputs = {f"x{n}": np.zeros(shape, "f4") for n, shape in enumerate(shapes)}
    assert program.executable.accepts({"x0": (5, 4), "x1": (8,)})
    assert not program.executable.accepts({name: x.shape for name, x in inputs.items()})
    with pytest.raises(InputError, match=message):
        program.run(inputs)
