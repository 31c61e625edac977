"""The transfers of the models on which phases are specified, phase by phase."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pytest
from helpers import phased_models as models
from helpers.compiled import compiled
from helpers.onnx_models import f32, op
from helpers.popart_models import graphcore, popart_model

import abele
from abele.compiler.driver import schedule_of
from abele.compiler.pipeline import graph_passes, passes_for
from abele.dialects.exchange.transfers import IoCopyOp, LoadOp, MultiOp, StoreOp
from abele.dialects.graph import placement_of
from abele.dialects.module import entry_of
from abele.dialects.names import label_of
from abele.frontend.opening import open_source
from abele.passes.analysis.dependences import is_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.runtime.machine import Machine

OPTIMIZER = abele.SGD(0.5)
SIZES = [(5, 4), (3, 2)]
"""Pairs of N, which counts layers, and K, which counts micro-batches. Those with N = 5 also run."""


def scheduled(model, inputs, options, run=False):
    """The step as graph IR. With `run`, that IR must train as the model does without phases."""
    source, shapes = open_source(model), {"x": inputs["x"].shape}
    passes = passes_for(source, CompileRequest(shapes, options, TrainingSpec("loss", OPTIMIZER)))
    module = source.transformed(graph_passes(passes))
    if run:
        assert_trains_as_without_phases(
            Machine(2, source.bound).load(compiled(module)), model, inputs
        )
    return module


def assert_trains_as_without_phases(program, model, inputs):
    plain = abele.TrainingSession(model, "loss", OPTIMIZER)
    for _ in range(2):
        np.testing.assert_allclose(program.run(inputs)["loss"], plain.step(inputs)["loss"], 1e-5)
    for tensor in model.graph.initializer:
        if tensor.name.startswith("w"):
            trained = program.variable(tensor.name)
            assert trained.tobytes() != tensor.raw_data
            np.testing.assert_allclose(trained, plain.weight(tensor.name), rtol=0, atol=1e-6)


def table(*rows):
    """Each row is some phases and their figures. Rows add up."""
    total = defaultdict(Counter)
    for phases, figures in rows:
        for phase in phases:
            total[phase] += figures
    return {phase: dict(figures) for phase, figures in total.items() if figures}


@pytest.mark.parametrize("n", [5, 2])
def test_two_stages_of_two_devices(n):
    module, last = scheduled(*models.two_stages(n), run=n == 5), 2 * n - 1
    schedule = schedule_of(module)
    assert models.table_of(schedule) == table(
        (range(-1, last - 1, 2), {"PL": 2}),
        (range(0, last, 2), {"PL": 4}),
        (range(0, last - 1, 2), {"SS": 4}),
        (range(1, last - 1, 2), {"SS": 8}),
        (range(last + 1, 2 * last, 2), {"PL": 4 + 8}),
        (range(last + 2, 2 * last, 2), {"PL": 2 + 4}),
        (range(last, 2 * last, 2), {"SS": 4}),
        (range(last + 1, 2 * last + 1, 2), {"SS": 2}),
    )
    copies = [item for item in schedule if item.op == "exchange.device_copy"]
    assert Counter((item.slot, item.phase, item.device) for item in copies) == {
        **{("copy", phase, None): 2 for phase in range(2 * last)},
        **{("compute", phase, None): 2 for phase in range(1, 2 * last, 2)},
        ("compute", 0, None): 1,
        ("compute", last, None): 6,
    }
    places = defaultdict(set)
    for item in module.walk():
        if item.name == "graph.matmul":
            places[label_of(item)].add((placement_of(item).phase, placement_of(item).device))
    layers = [(p, p % 2 + 2 * lane) for p in range(2 * n) for lane in (0, 1) * (1 + p % 2)]
    mirrored = [sorted({(phase, device), (2 * last - phase, device)}) for phase, device in layers]
    assert sorted(map(sorted, places.values())) == sorted(mirrored)
    assert {(i.phase, i.device) for i in schedule if i.op == "graph.slice"} == {(0, 0)}
    assert [(i.phase, i.device) for i in schedule if i.op == "exchange.host_store"] == [(last, 3)]


@pytest.mark.parametrize(("n", "k"), SIZES)
def test_adjacent_phases_with_recomputation(n, k):
    schedule = schedule_of(scheduled(*models.recomputed(n, k), run=n == 5))
    assert models.table_of(schedule) == table(
        (range(-1, n - 1), {"PL": 1, "IO": 1}),
        (range(1, n - 2), {"SS": 1, "IO": 1}),
        (range(n - 1, 2 * n - 1), {"SS": 1, "IO": 1}),
        (range(n, 2 * n - 2), {"PL": 1, "IO": 1}),
        (range(n, 2 * n - 3), {"PL": 1, "IO": 1}),
    )
    order = ["exchange.load", "exchange.io_copy", "exchange.store"]
    moves = [(item.phase, order.index(item.op)) for item in schedule if item.op in order]
    assert moves == sorted(moves)


@pytest.mark.parametrize(("n", "k"), SIZES)
def test_phases_two_apart(n, k):
    last = 2 * n - 2
    schedule = schedule_of(scheduled(*models.stride_two(n, k), run=n == 5))
    assert models.table_of(schedule) == table(
        (range(-1, 2 * last, 2), {"PL": 1}),
        (range(0, last, 2), {"OS": k}),
        (range(last, 2 * last + 1, 2), {"SS": 1}),
        (range(last + 2, 2 * last + 1, 2), {"OL": k}),
    )


@pytest.mark.parametrize(("n", "k", "io_tiles"), [(5, 4, 0), *((*size, 192) for size in SIZES)])
def test_phases_four_apart(n, k, io_tiles):
    last, copies = 4 * n - 4, k if io_tiles else 0
    case = models.stride_four(n, k, io_tiles=io_tiles)
    schedule = schedule_of(scheduled(*case, run=n == 5 and io_tiles > 0))
    assert models.table_of(schedule) == table(
        (range(-1, 2 * last, 4), {"PL": 1}),
        ([0, *range(0, 2 * last, 4)], {"OS": k, "IO": copies}),
        (range(4, last + 1, 4), {"OL": k, "IO": copies}),
        (range(last + 4, 2 * last + 1, 4), {"OL": 3 * k, "IO": 3 * copies}),
        (range(last, 2 * last + 1, 4), {"SS": 1}),
    )


@pytest.mark.parametrize(("n", "k"), [(5, 4), (2, 3)])
def test_two_devices_in_phases_two_apart(n, k):
    last = 4 * n - 2
    schedule = schedule_of(scheduled(*models.two_devices(n, k), run=n == 5))
    assert models.table_of(schedule) == table(
        (range(-1, 2 * last, 4), {"PL": 2}),
        (range(1, 2 * last, 4), {"PL": 4}),
        (range(0, last, 4), {"OS": 4 * k}),
        (range(2, last, 4), {"OS": 8 * k}),
        ([last], {"SS": 4}),
        (range(last + 2, 2 * last + 1, 4), {"OL": 4 * k, "SS": 2}),
        (range(last + 4, 2 * last, 4), {"OL": 8 * k, "SS": 4}),
    )


def group_of(item):
    if isinstance(item, IoCopyOp):
        return "I" if isinstance(item.input.owner, LoadOp | MultiOp) else "O"
    return {LoadOp: "L", StoreOp: "S"}.get(type(item), "C")


ROUNDS = {
    "overlap-io": ("L0 I0", lambda b: f"C{b} L{b + 1} I{b + 1} O{b} S{b}"),
    "overlap-compute": ("L0 I0 L1", lambda b: f"C{b} I{b + 1} O{b} S{b} L{b + 2}"),
}


@pytest.mark.parametrize(("k", "context"), [(4, "forward"), (2, "backward")])
@pytest.mark.parametrize("schedule", ROUNDS)
def test_an_overlap_schedule_orders_the_groups_and_merges_them(schedule, k, context):
    model, inputs, options = models.overlapped(schedule, k)
    module = scheduled(model, inputs, replace(options, batch_context=context), run=k == 4)
    for pair in pairwise(entry_of(module).body.ops):
        assert not all(isinstance(item, LoadOp | StoreOp | MultiOp) for item in pair)
    ops = [item for item in entry_of(module).body.ops if not is_source(item)]
    # Merging moves no transfer into or out of the phases whose order is compared.
    for multi in (item for item in ops if isinstance(item, MultiOp)):
        phases = {placement_of(item).phase for item in multi.transfers}
        assert len(phases) == 1 or phases.isdisjoint({4, 34})
    expanded = [
        x for item in ops for x in (item.transfers if isinstance(item, MultiOp) else [item])
    ]
    opening, round_of = ROUNDS[schedule]
    expected = [w for w in " ".join([opening, *map(round_of, range(k))]).split() if int(w[1]) < k]
    for phase, loads in [(4, 1), (34, 3)]:
        places = ((item, placement_of(item)) for item in expanded)
        words = [
            f"{group_of(item)}{at.micro_batch}"
            for item, at in places
            if at.phase == phase and at.micro_batch is not None
        ]
        assert [word for word, _ in groupby(words)] == expected
        for b in range(k):
            assert [words.count(f"{group}{b}") for group in "LIOS"] == [loads, loads, 1, 1]
            assert words.count(f"C{b}") == words.count("C0")


# A word is a step: its groups, or those of a merged exchange, each with its micro-batch.
POPART_ORDERS = {
    ("overlap-io", 4): """
        L0 I0 C0 L1 I1 O0 O0 S0+S0 C1 L2 I2 O1 O1 S1+S1 C2 L3 I3 O2 O2 S2+S2 C3 O3 O3 S3+S3""",
    ("overlap-compute", 4): """
        L0 I0 L1 C0 I1 O0 O0 S0+S0+L2 C1 I2 O1 O1 S1+S1+L3 C2 I3 O2 O2 S2+S2 C3 O3 O3 S3+S3""",
    ("overlap-io", 34): """
        L0+L0+L0 I0 I0 I0 C0 L1+L1+L1 I1 I1 I1 O0 S0 C1 L2+L2+L2 I2 I2 I2 O1 S1 C2
        L3+L3+L3 I3 I3 I3 O2 S2 C3 O3 S3""",
    ("overlap-compute", 34): """
        L0+L0+L0 I0 I0 I0 L1+L1+L1 C0 I1 I1 I1 O0 S0+L2+L2+L2 C1 I2 I2 I2 O1 S1+L3+L3+L3 C2
        I3 I3 I3 O2 S2 C3 O3 S3""",
}


@pytest.mark.parametrize("schedule", ROUNDS)
def test_two_saved_tensors_leave_by_two_copies_and_one_merged_exchange(schedule):
    """PopART's order, copy for copy, with each run of compute steps as one.

    Its layer saves two tensors, since its matmul copies the input. Here relu's layer saves only its
    output, and it takes gelu, whose gradient reads the product, to save a second.
    """
    module = scheduled(*models.overlapped(schedule, size=8, activation=models.GELU), run=True)
    steps = defaultdict(list)
    for item in entry_of(module).body.ops:
        parts = item.transfers if isinstance(item, MultiOp) else [item]
        at = placement_of(parts[0])
        if at.micro_batch is not None and not is_source(item):
            word = "+".join(f"{group_of(x)}{placement_of(x).micro_batch}" for x in parts)
            if not (word.startswith("C") and steps[at.phase][-1:] == [word]):
                steps[at.phase].append(word)
    for phase in (4, 34):
        assert steps[phase] == POPART_ORDERS[schedule, phase].split()


@pytest.mark.parametrize("location", [abele.Location(), models.REMOTE, models.ON_IO_TILES])
def test_three_weights_on_two_stages(location):
    rng = np.random.default_rng(1013)
    a, b, d = (f32(rng.uniform(-4, 4, shape)) for shape in [(4, 8), (8, 6), (4, 6)])
    nodes = [
        op("MatMul", "a b", "e", **models.at(0, 0)),
        op("Add", "e d", "c", **models.at(1, 1)),
        graphcore("L1", "c", "loss", reduction="Sum", **{"lambda": 0.26}),
    ]
    model = popart_model(nodes, {}, "c loss", a=a, b=b, d=d)
    fields = {"phases": 2, "stages": 2, "io_tiles": 128, "merge_exchange": False}
    options, fetch = abele.Options(weights=location, **fields), ["c", "a.grad", "b.grad", "d.grad"]
    trainer = abele.TrainingSession(model, "loss", abele.SGD(0.321), options, fetch=fetch)
    result, c = trainer.step({}), a.astype(float) @ b + d
    np.testing.assert_allclose(result["c"], c, rtol=1e-4)
    dc = 0.26 * np.sign(c)
    for name, before, gradient in [("a", a, dc @ b.T), ("b", b, a.T @ dc), ("d", d, dc)]:
        np.testing.assert_allclose(result[f"{name}.grad"], gradient, rtol=1e-4)
        np.testing.assert_allclose(trainer.weight(name), before - 0.321 * gradient, rtol=1e-4)

    schedule = trainer.schedule()
    assert [item.phase for item in schedule if item.op == "exchange.device_copy"] == [0, 1]
    writes = [item for item in schedule if item.op in ("graph.assign", "exchange.store")]
    # The step counter, the last of them, is assigned when all gradients have been checked.
    assert [item.phase for item in writes] == [1, 2, 2, 2]
    io = {"IO": 1} if location.load_tiles == "io" else {}
    rows = ([-1, -1, 0], {"PL": 1} | io), ([1, 2, 2], {"SS": 1} | io)
    assert models.table_of(schedule) == (table(*rows) if location.remote else {})
