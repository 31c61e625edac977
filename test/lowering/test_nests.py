"""The loop-nest kernels, against the interpreter."""

import numpy as np
import pytest
from helpers.compiled import load
from helpers.programs import check, noise, program
from helpers.random_graphs import graphs
from helpers.targets import CPUS, runnable
from hypothesis import given, settings

from abele.compiler.pipeline import pipeline
from abele.dialects import graph, tile
from abele.dialects.graph import Combiner, Window
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.reference.semantics import SEMANTICS
from abele.dialects.scalar import SCALAR_SEMANTICS, error_function
from abele.lowering.numba.intrinsics.compiler import GLOBALS
from abele.lowering.numba.kernels import GENERATORS
from abele.lowering.to_tile.function import LOWERINGS
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.protocol.request import CompileRequest
from abele.support.dtypes import BFLOAT16
from abele.support.errors import InputError

SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, 3e38, -3e38, 88.7, 89, -200, 1])


def test_every_op_can_be_compiled():
    whole_ops = {op for op in SEMANTICS if not issubclass(op, graph.ElementwiseOp)}
    # A pass of its own expands each of these.
    assert whole_ops - LOWERINGS.keys() == {graph.RandomOp, graph.DequantizeOp}
    assert {
        op for op in tile.Tile.operations if issubclass(op, tile.CodeletOp)
    } == GENERATORS.keys()
    assert {op.name.partition(".")[2] for op in SCALAR_SEMANTICS} <= GLOBALS.keys()


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (graph.ExpOp, np.exp),
        (graph.LogOp, np.log),
        (graph.TanhOp, np.tanh),
        (graph.ErfOp, error_function),
        (graph.SigmoidOp, lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_polynomials_are_accurate_everywhere(kind, function):
    sweep = np.geomspace(1e-30, 1e30, 20_000), np.linspace(0, 12, 20_000), np.linspace(12, 90, 5000)
    x = np.concatenate([*sweep, *(-part for part in sweep), SPECIAL]).astype(np.float32)
    module, inputs = program(lambda emit, x: emit(kind(x)), x)
    with np.errstate(all="ignore"):
        wanted = function(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(load(module).run(inputs)["y0"], wanted, rtol=5e-7, atol=3e-38)


@pytest.mark.parametrize(("source", "target"), [("f4", "i4"), ("f8", "i8"), ("f4", "u8")])
def test_floats_saturate_on_their_way_to_wide_integers(source, target):
    x, limits = np.array([2.9, -0.9, np.nan, 1e30, np.inf, -np.inf], source), np.iinfo(target)
    module, inputs = program(lambda emit, x: emit.cast(x, np.dtype(target)), x)
    lowest = limits.min or 2**63  # An unsigned type takes the bits of the signed one's.
    assert load(module).run(inputs)["y0"].tolist() == [2, 0, 0, limits.max, limits.max, lowest]


def test_negative_floats_wrap_on_their_way_to_unsigned_integers():
    types = [*map(np.dtype, ("u1", "u4", "u8"))]
    outputs = check(lambda e, x: [e.cast(x, type) for type in types], np.float32([-7.9, -0.5, 200]))
    assert outputs["y0"].tolist() == [249, 0, 200]


def test_integer_division_never_traps():
    a, b = np.int32([7, -7, -(2**31), 5]), np.int32([-2, 2, -1, 0])
    outputs = check(lambda e, a, b: [e(graph.DivOp(a, b)), e(graph.RemOp(a, b))], a, b)
    assert outputs["y0"].tolist() == [-3, -3, -(2**31), 0]
    assert outputs["y1"].tolist() == [1, -1, 0, 0]


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16])
def test_narrow_floats_round_to_nearest_even(dtype):
    halfway = np.float32([1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8])
    check(lambda e, x: e.cast(x, dtype), np.concatenate([halfway, SPECIAL, noise(99)]), tolerance=0)


def test_f16_is_converted_exactly_without_instructions_for_it():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    steps = np.append(halves[:0x7C00].astype(np.float32), np.float32(1 << 16))
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), SPECIAL])
    x = np.concatenate([x, -x])
    module, inputs = program(
        lambda e, h, x: [e.cast(h, steps.dtype), e.cast(x, halves.dtype)], halves, x
    )
    outputs = load(module, target=runnable(CPUS["portable"])).run(inputs)
    with np.errstate(all="ignore"):
        wanted = halves.astype(np.float32), x.astype(np.float16)
        for got, want in zip(outputs.values(), wanted, strict=True):
            np.testing.assert_array_equal(got, want)
            np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


def test_copies_follow_any_strides():
    def compute(emit, x):
        turned = emit.transpose(x, [0, 2, 1])
        return [turned, emit.flip(x, [2]), emit.reshape(turned, [70, 450]), emit.pad(x, 1, (1, 2))]

    check(compute, noise(3, 150, 70), tolerance=0)


@pytest.mark.parametrize("combiner", [Combiner.MEAN, Combiner.MAX])
@pytest.mark.parametrize("axes", [[0], [2], [0, 2], [0, 1, 2], []])
def test_reduce(combiner, axes):
    check(lambda e, x: e(graph.ReduceOp(combiner, x, axes)), noise(31, 70, 45) + 1)


def test_long_sums_keep_their_precision():
    x = np.full((3_000_000, 2), 0.1, np.float32)
    check(lambda e, x: e(graph.ReduceOp(Combiner.SUM, x, [0])), x, tolerance=2e-5)
    check(lambda e, x: e(graph.ReduceOp(Combiner.SUM, x, [0, 1])), x, tolerance=2e-5)


@pytest.mark.parametrize(("log", "safe"), [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(log, safe, axis):
    x = 10 * noise(21, 301)
    x[3], x[5, ::2], x[:, 7] = -np.inf, -np.inf, -np.inf
    check(lambda e, x: e(graph.SoftmaxOp(x, axis, log, safe)), x)


def test_logarithms_stay_accurate_when_one_element_dominates():
    x = np.float32([[0, 30, -5], [7, 7, -np.inf]])
    losses = [np.exp(-30) + np.exp(-35), np.log(2)]

    def compute(emit, x, labels):
        return [emit(graph.SoftmaxOp(x, 1, log=True)), emit(graph.CrossEntropyOp(x, labels))]

    module, inputs = program(compute, x, np.int64([1, 1]))
    for outputs in (Interpreter(module).run(inputs), load(module).run(inputs)):
        np.testing.assert_allclose(-outputs["y0"][:, 1], losses, rtol=1e-6)
        np.testing.assert_allclose(outputs["y1"], losses, rtol=1e-6)


def test_more_axes_than_python_nests_loops():
    def compute(emit, x):
        summed = emit(graph.ReduceOp(Combiner.SUM, x, range(0, 21, 2)))
        return [emit(graph.TransposeOp(x, range(20, -1, -1))), summed]

    check(compute, noise(3, *[2] * 20))
    windows = [Window(pad=(1, 0), stride=2)] * 10
    check(lambda e, x: e(graph.PoolOp(Combiner.MAX, x, [2] * 10, windows)), noise(1, 2, *[3] * 10))


@pytest.mark.parametrize("centered", [False, True])
def test_normalize_far_from_zero(centered):
    check(
        lambda e, x: e(graph.NormalizeOp(x, 1, 1e-5, centered)), noise(9, 300) + 100, tolerance=2e-5
    )


@pytest.mark.parametrize("flag", [False, True])
def test_ranking_keeps_ties_in_order_and_puts_nan_last(flag):
    x = np.round(noise(5, 67))
    x[1, [3, 9]] = np.nan

    def compute(emit, x):
        extremes = [graph.ArgReduceOp(kind, x, 1, flag) for kind in (Combiner.MAX, Combiner.MIN)]
        return [*map(emit, [graph.ArgSortOp(x, 1, flag), *extremes])]

    check(compute, x)


@pytest.mark.parametrize("combiner", [Combiner.MAX, Combiner.SUM])
def test_pool_ignores_padding(combiner):
    windows = [Window(pad=(1, 1), stride=2), Window(pad=(0, 2), kernel_dilation=2)]
    check(lambda e, x: e(graph.PoolOp(combiner, x, [3, 2], windows)), noise(2, 37, 9, 8) - 9)


def test_scatter_applies_repeated_indices_in_order():
    def compute(emit, table, updates, rows):
        kinds = (Combiner.SUM, Combiner.REPLACE)
        return [emit(graph.ScatterOp(kind, updates, table, [rows], 0)) for kind in kinds]

    check(compute, noise(9, 301), noise(200, 301), noise(200, dtype=np.int64) % 18 - 9)


@pytest.mark.parametrize("index", [5, -6, 2**62, -(2**63)])
def test_an_index_out_of_range_stops_the_run_and_no_later_one(index):
    table, rows = noise(5, 8), np.int64([[0, -5], [4, -1]])
    module, inputs = program(
        lambda e, table, rows: e(graph.GatherOp(table, [rows], 0)), table, rows
    )
    loaded = load(module)
    with pytest.raises(InputError, match=f"index {index} is out of range for an axis of size 5"):
        loaded.run({**inputs, "x1": np.int64([[0, 1], [index, 2]])})
    np.testing.assert_array_equal(loaded.run(inputs)["y0"], table[rows])


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(graphs(max_steps=8))
def test_random_graphs_as_they_are(case):
    case.check(load(case.module).run(case.inputs))


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(graphs())
def test_random_graphs_after_all_passes(case):
    for item in pipeline(CompileRequest()):
        item.rewrite(case.module)
    case.check(load(case.module).run(case.inputs))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 3, 1001), (2, 37, 203), (1, 300, 9), (3, 16, 16)])
def test_transposing_copies_go_by_blocks(shape, dtype):
    check(lambda emit, x: emit.transpose(x, [0, 2, 1]), noise(*shape, dtype=dtype), tolerance=0)


@pytest.mark.parametrize("rows", [1200, 1201])
@pytest.mark.parametrize("combiner", [Combiner.SUM, Combiner.MEAN, Combiner.MAX])
def test_long_reductions_down_columns(rows, combiner):
    check(lambda emit, x: emit(graph.ReduceOp(combiner, x, [0])), noise(rows, 70), tolerance=1e-5)


def test_equal_codelets_are_generated_once_and_each_runs_on_its_own_operands(monkeypatch):
    def build(emit, x, y):
        scaled = [emit(graph.MulOp(z, emit.scalar(n, z))) for z, n in ((x, 3), (y, 3), (y, -3))]
        return emit.concat(scaled, 0)

    x, y = noise(2, 4, 16)
    module, inputs = program(build, x, y)
    FuseElementwisePass().rewrite(module)
    generate, seen = GENERATORS[tile.MapOp], []
    monkeypatch.setitem(GENERATORS, tile.MapOp, lambda *x: seen.append(x) or generate(*x))
    (result,) = load(module).run(inputs).values()
    np.testing.assert_array_equal(result, np.concatenate([x * 3, y * 3, y * -3]))
    assert len(seen) == 2
