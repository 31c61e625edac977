"""Stacks of layers: what becomes a function, and that every layer keeps its own names."""

from collections import Counter
from functools import reduce

import numpy as np
import pytest
from helpers import small_models
from helpers.compiled import lowered, parse
from helpers.programs import noise, program
from helpers.traces import trace
from xdsl.dialects import func

import abele
from abele.dialects import graph, tile
from abele.dialects.graph.placement import Placement, place, placement_of
from abele.dialects.module import entry_of, functions_of
from abele.dialects.names import node_location
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.outline.outline import OutlinePass


def outlined(module, threshold=1.0):
    for number, op in enumerate(module.walk()):
        op.location = node_location(f"node{number}")
    OutlinePass(threshold).rewrite(shared := module.clone())
    shared.verify()
    return shared


def calls(function):
    ops = (op for op in function.walk() if isinstance(op, func.CallOp | tile.CallOp))
    return Counter(op.callee.root_reference.data for op in ops)


def count(module, kind):
    return sum(isinstance(op, kind) for op in module.walk())


def stack(layers, extra=0):
    """Residual layers of three ops, and then the first `extra` ops of one more."""

    def compute(emit, x, *weights):
        values = [x]
        for weight in weights[:layers]:
            values.append(emit(graph.AddOp(values[-1], branch(emit, values[-1], weight, 2))))
        return branch(emit, values[-1], weights[-1], extra)

    def branch(emit, x, weight, ops):
        x = emit(graph.MatmulOp(x, weight)) if ops > 0 else x
        return emit(graph.TanhOp(x)) if ops > 1 else x

    return program(compute, noise(2, 4), *[noise(4, 4) + n for n in range(layers + 1)])


@pytest.mark.parametrize("layers", [2, 3, 5, 7, 12, 13])
def test_all_layers_call_one_function(layers):
    module, inputs = stack(layers)
    shared = outlined(module)
    assert list(calls(entry_of(shared)).values()) == [layers]
    assert count(lowered(shared), tile.ComputeSetOp) == 3
    assert trace(shared) == trace(module)
    assert (
        Interpreter(shared).run(inputs)["y0"].tolist()
        == Interpreter(module).run(inputs)["y0"].tolist()
    )


@pytest.mark.parametrize("layers", [3, 4, 5, 13])
@pytest.mark.parametrize("extra", [1, 2])
def test_a_partial_layer_spoils_no_whole_one(layers, extra):
    shared = outlined(stack(layers, extra)[0], threshold=0)
    assert sum(calls(entry_of(shared)).values()) <= layers + 1
    assert count(shared, graph.AddOp) == 1


@pytest.mark.parametrize(("length", "functions"), [(10, 1), (11, 2)])
def test_cheap_ops_need_a_run_of_more_than_ten(length, functions):
    def grow(emit, x):
        return reduce(lambda grown, _: emit(graph.ConcatOp([grown, x], 0)), range(length), x)

    module, _ = program(lambda emit, x, y: [grow(emit, x), grow(emit, y)], noise(1), noise(1))
    assert len(functions_of(outlined(module))) == functions


def micro_batched(count, phases):
    """For each phase, `count` tagged copies of a matmul and a tanh."""

    def compute(emit, *inputs):
        pieces, weights = list(inputs[:count]), inputs[count:]
        for phase, weight in enumerate(weights):
            for tag in range(count):
                product = emit(graph.MatmulOp(pieces[tag], weight))
                pieces[tag] = emit(graph.TanhOp(product))
                for value in (product, pieces[tag]):
                    place(value.owner, phase=phase, device=phase % 2, micro_batch=tag)
        return pieces

    weights = [noise(9 - phase, 8 - phase) for phase in range(phases)]
    return program(compute, *[noise(2, 9)] * count, *weights)[0]


@pytest.mark.parametrize(
    ("factor", "threshold", "expected"), [(4, -1, 2), (2, -1, 2), (3, -1, 3), (4, 1, 4)]
)
def test_calls_of_micro_batches_nest_in_pairs(factor, threshold, expected):
    module = micro_batched(factor, phases=4)
    main = entry_of(shared := outlined(module, threshold))
    assert list(calls(main).values()) == [expected] * 4
    placements = [placement_of(op) for op in main.walk() if isinstance(op, func.CallOp)]
    assert placements == [Placement(n, n % 2) for n in range(4) for _ in range(expected)]
    assert all(placement_of(op).micro_batch is None for op in shared.walk())
    assert count(shared, graph.MatmulOp) == 4
    assert trace(shared) == trace(module)


def test_updates_stay_in_place():
    layer = """
      %wN = graph.read @wN : tensor<4x4xf32>
      %gN = graph.matmul %x, %wN : tensor<4x4xf32>
      %newN = graph.sub %wN, %gN : tensor<4x4xf32>
      graph.assign @wN, %newN : tensor<4x4xf32>
      %vN = graph.read @vN : tensor<4x4xf32>
      %sumN = graph.add %vN, %gN : tensor<4x4xf32>
      graph.assign @vN, %sumN : tensor<4x4xf32>"""
    names = [f"{kind}{n}" for kind in "wv" for n in range(3)]
    module = parse(f"""
      {" ".join(f"graph.variable @{name} : tensor<4x4xf32> = #graph.bound" for name in names)}
      func.func @main() {{
        %x = exchange.host_load "x" : tensor<4x4xf32>
        {"".join(layer.replace("N", str(n)) for n in range(3))}
        func.return
      }}""")
    shared = outlined(module)
    assert list(calls(entry_of(lowered(shared))).values()) == [3]
    assert count(lowered(shared), tile.CopyOp) == 0
    assert trace(shared) == trace(module)


def lookups():
    nodes = [f"h{n} = Gather(table, ids{n}) y{n} = MatMul(h{n}, w)" for n in range(3)]
    inputs = ", ".join(f"int64[2] ids{n}" for n in range(3))
    text = f"g ({inputs}) => (float[6, 3] y) {{ {' '.join(nodes)} y = Concat<axis=0>(y0, y1, y2) }}"
    return small_models.parse(text, table=small_models.rows(5), w=small_models.WEIGHT)


def test_an_index_error_names_the_node_of_its_own_layer():
    with abele.InferenceSession(lookups()) as session:
        assert [op.op for op in session.schedule()].count("func.call") == 3
        good = {f"ids{n}": np.array([n, 4]) for n in range(3)}
        (y,) = session.run(None, good)
        assert (
            y.tolist() == (small_models.rows(5)[[0, 4, 1, 4, 2, 4]] @ small_models.WEIGHT).tolist()
        )
        for n in range(3):
            with pytest.raises(abele.InputError, match=f"gather{2 * n}: index 5 is out of range"):
                session.run(None, good | {f"ids{n}": np.array([0, 5])})


def test_the_option_turns_it_off():
    for options in (abele.Options(outline=False), abele.Options(outline_threshold=2000)):
        with abele.InferenceSession(lookups(), options) as session:
            assert "func.call" not in [op.op for op in session.schedule()]


@pytest.mark.parametrize("threshold", ["1", True, None, float("nan"), 10**400])
def test_the_threshold_is_a_finite_number(threshold):
    with pytest.raises(abele.OptionError, match="outline_threshold must be a finite number"):
        abele.Options(outline_threshold=threshold)
