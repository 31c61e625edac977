"""Plans for open sizes, which must hold at the upper bounds and fix no symbol needlessly."""

import numpy as np
import pytest
from helpers.decoders import Tiny, request_for
from helpers.planned import traffic, weights
from helpers.small_models import parse, save

from abele import SGD
from abele.compiler.planner import CandidateCompiler, Planner
from abele.compiler.planner.candidates import requirements_of
from abele.frontend.onnx.source import OnnxSource
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.dims import Undecided, symbol

BATCH, LENGTH = symbol("batch", 0, 16), symbol("length", 0, 64)
WIDE = 16 * 64 * 256 * 4
"""The bytes of one of the model's wide activations at the bounds."""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    graph = """model (float[batch, length, 4] x) => (float[batch, length, 4] y) {
        a = MatMul(x, up)  b = Softmax(a)  c = CumSum(b, axis)  d = Softmax(c)  y = MatMul(d, down)
    }"""
    model = parse(graph, **weights(up=(4, 256), down=(256, 4)), axis=np.int64(1))
    return open_source(save(model, tmp_path_factory.mktemp("model") / "m.onnx"))


def planned(source, shape, room, training=None):
    candidates = CandidateCompiler(source, CompileRequest({"x": shape}, training=training))
    return (plan := Planner(candidates).plan(room)), candidates.compiled(plan)


def test_memory_is_that_of_the_static_program_at_the_bounds(source):
    (plan, module), (_, static) = (
        planned(source, shape, 8 * WIDE) for shape in [(BATCH, LENGTH, 4), (16, 64, 4)]
    )
    assert plan is None
    assert requirements_of(module).peak == requirements_of(static).peak > WIDE


def test_an_open_batch_is_cut_into_pieces_and_stays_open(source):
    plan, module = planned(source, (BATCH, LENGTH, 4), WIDE // 2)
    assert plan.micro_batches == 1
    assert requirements_of(module).peak <= WIDE // 2
    assert traffic(module) == (0, 0)


def test_only_micro_batches_fix_the_batch(source):
    training, room = TrainingSpec("mse", SGD()), WIDE // 2
    with pytest.raises(Undecided, match="it needs batch as a number"):
        planned(source, (BATCH, LENGTH, 4), room, training)
    plan, module = planned(source, (16, LENGTH, 4), room, training)
    assert plan.micro_batches > 1
    assert requirements_of(module).peak <= room


def test_a_decoders_cache_counts_and_leaves_before_its_weights(monkeypatch):
    source, places = OnnxSource(Tiny(layers=3, kv_heads=4, head_size=16).model()), 1 << 13
    layer = places * 2 * 4 * 16 * 4
    candidates = CandidateCompiler(source, request_for(source, 1, 1, capacity=places))
    monkeypatch.delattr(Planner, "_last_resort")
    module = candidates.compiled(Planner(candidates).plan(room := 11 * layer // 4))
    assert requirements_of(module).peak <= room
    assert traffic(module) == (layer, layer)
