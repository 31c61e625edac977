"""The count of what grows with a graph, and that plans, limits and forecasts all go by it."""

import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models

import abele
from abele.compiler import footprint
from abele.compiler.planner import CandidateCompiler
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.protocol.reserves import COMPILER, baseline
from abele.runtime import requirements
from abele.runtime.requirements import MemoryRequirements
from abele.session.budget import Budget
from abele.session.forecast import forecast
from abele.session.isolation import open_compiler
from abele.session.model import Model
from abele.session.programs import ProgramCache
from abele.support.dims import symbol
from abele.support.errors import DoesNotFit
from abele.support.sizes import MIB

pytestmark = pytest.mark.usefixtures("in_tmp_path")

OPTIONS = abele.Options(threads=1)


def layers(depth, prefix=""):
    nodes = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(depth))
    weights = {f"w{n}": np.roll(np.eye(40, dtype=np.float32), n, 0) for n in range(depth)}
    model = models.parse(f"m (float[N, 40] x0) => (float[N, 40] x{depth}) {{ {nodes} }}", **weights)
    for number, node in enumerate(model.graph.node):
        node.name = f"{prefix}{number}"
    return Path(models.save(model, "m.onnx"))


def request(capacity, training=None):
    return CompileRequest({"x0": (2, 40)}, OPTIONS, training).within(baseline(OPTIONS) + capacity)


@pytest.mark.parametrize(
    ("length", "training"), [(9000, None), (0, TrainingSpec("mse", abele.AdamW()))]
)
def test_a_program_is_counted_as_more_than_its_records_take(length, training):
    executable = (
        open_compiler(layers(12, "n" * length)).compile(request(COMPILER, training)).executable
    )
    stored = pickle.dumps(executable)
    tracemalloc.start()
    try:
        copy = pickle.loads(stored)
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken < copy.loaded_bytes < 6 * taken


@pytest.mark.parametrize("rate", ["_LOADED_OP", "_EXPECTED_OP"])
def test_the_least_that_is_named_holds_the_program_beside_its_tensors(monkeypatch, rate):
    monkeypatch.setattr(footprint, rate, 20 * MIB)
    compiler = open_compiler(layers(2))
    with pytest.raises(DoesNotFit) as misfit:
        compiler.compile(request(COMPILER))
    executable = compiler.compile(request(least := misfit.value.least)).executable
    records = requirements.programs_bytes([executable.loaded_bytes])
    assert MemoryRequirements.of(executable).peak + records <= least


def test_a_graph_too_large_for_a_child_raises_the_minimum(monkeypatch):
    monkeypatch.setattr(footprint, "_COMPILED_OP", 10 * MIB)
    monkeypatch.setattr(Budget, "isolates", False)
    minimums = [
        forecast(Model(layers(depth)), [CompileRequest({"x0": (2, 40)})]) for depth in (2, 4)
    ]
    assert 300 * MIB < minimums[0].minimum < minimums[1].minimum
    assert minimums[0].cause == "compiling"


def test_programs_are_unloaded_until_their_records_fit(monkeypatch):
    monkeypatch.setattr(footprint, "_LOADED_VARIABLE", 12 * MIB)
    monkeypatch.setattr(Budget, "isolates", False)
    step = request(COMPILER)
    model = Model(layers(2), Budget(step.options))
    cache = ProgramCache(model, step, machine := model.new_machine(step.options))
    sibling = cache.sibling(step)
    for rows, user in enumerate([sibling, cache, cache, cache, cache], 1):
        feed = {"x0": np.ones((1 << rows, 40), np.float32)}
        size = user.specialize(feed).program.executable.loaded_bytes
        assert (user.specialize(feed).program.run(feed)["x2"] == 1).all()
        kept = min(rows, COMPILER // size)
        assert machine.programs_bytes == requirements.programs_bytes([size] * kept)
    assert 1 < kept < rows
    assert sibling.latest is not None
    cache.close()


def test_open_sizes_set_room_aside_for_several_rungs(monkeypatch):
    monkeypatch.setattr(requirements, "PROGRAM_ALLOWANCE", 0)
    source, exact = open_compiler(layers(12)).source, request(COMPILER)
    open_rows = replace(exact, shapes={"x0": (symbol("N", 0, 2), 40)})
    static, laddered = (CandidateCompiler(source, x).reserved for x in (exact, open_rows))
    assert laddered >= 3 * static > 0
