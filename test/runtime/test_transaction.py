"""A training step that fails leaves every variable as it was, wherever that lies."""

from contextlib import suppress

import numpy as np
import pytest
from helpers.compiled import compiled
from helpers.onnx_models import f32, i64, noise
from helpers.replicated import sharded, split, step_module
from helpers.small_models import parse

from abele import SGD, InputError, Location, Options
from abele.dialects.reference.interpreter import Interpreter
from abele.protocol.request import TrainingSpec
from abele.runtime.machine import Machine
from abele.runtime.storage import transaction
from abele.runtime.storage.disk import DiskFile, Extent
from abele.runtime.storage.remote import RemoteStorage
from abele.support.conventions.replicas import in_lockstep
from abele.support.plan import Plan

MODEL = parse(
    """m (float[N, 4] x) => (float[N, 4] y) {
        p = MatMul(x, u)
        square = Mul(p, p)
        size = Sqrt(square)
        n = BatchNormalization(size, scale, bias, mean, var)
        y = MatMul(n, v)
    }""",
    u=noise(4, 512),
    v=noise(512, 4) / 16,
    **{name: f32(np.ones(512)) for name in ("scale", "bias", "mean", "var")},
)
GOOD = {"x": noise(4, 4), "labels": i64([0, 1, 2, 3])}
# The root of zero has no slope, which spoils only the gradient that is made last.
ZERO_ROW = GOOD | {"x": GOOD["x"] * f32([[1], [1], [1], [0]])}
BAD_LABEL = GOOD | {"labels": i64([0, 1, 2, 4])}
REMOTE = Location(remote=True)


def states(batches, executable, machine):
    """The bytes of all that can change, after each batch."""
    program, found = machine.load(executable), []
    for batch in batches:
        with suppress(InputError):
            assert np.isfinite(program.run(batch)["loss"])
        found.append({n: machine.state.value(n).copy().tobytes() for n in machine.state.mutable})
    return found


def step(batch, fields, plan=None, replicas=1, clip_norm=None):
    optimizer = SGD(0.01, momentum=0.5, clip_norm=clip_norm)
    training = TrainingSpec("cross-entropy", optimizer, replicas=replicas)
    options = Options(update_batch_norm=True, **fields)
    module, bound = step_module(MODEL, batch, options, training, plan)
    return compiled(module), bound


@pytest.mark.parametrize(
    ("fields", "plan", "clip_norm"),
    [
        ({}, None, None),
        ({}, None, 1.0),
        ({"phases": 2, "weights": REMOTE}, None, None),
        ({"accumulation_steps": 2, "accumulators": REMOTE}, None, None),
        ({}, Plan(piece=1024, resident=30_000, scratch=100_000), None),
    ],
)
def test_a_failed_step_leaves_no_trace(fields, plan, clip_norm, monkeypatch, tmp_path):
    # So the undo log has both kinds of copy.
    monkeypatch.setattr(transaction, "CHUNK_BYTES", 5000)
    executable, bound = step(GOOD, fields, plan, clip_norm=clip_norm)
    machines = [Machine(1, bound, tmp_path) for _ in range(2)]
    for machine in machines if plan else ():
        machine.restrict(1 << 30)
    first, second = states([GOOD, GOOD], executable, machines[0])
    assert all(first[name] != second[name] for name in ("u", "v", "mean"))
    found = states([GOOD, ZERO_ROW, BAD_LABEL, GOOD], executable, machines[1])
    assert found == [first, first, first, second]


def test_the_interpreter_takes_a_failed_step_back_too():
    training = TrainingSpec("cross-entropy", SGD(0.01))
    options = Options(update_batch_norm=True, phases=2, weights=REMOTE)
    interpreter = Interpreter(*step_module(MODEL, GOOD, options, training))
    found = []
    for batch in (GOOD, ZERO_ROW, BAD_LABEL, GOOD):
        with suppress(InputError), np.errstate(all="ignore"):
            interpreter.run(batch)
        found.append([interpreter.variable(name).tobytes() for name in ("u", "v", "mean")])
    assert found[0] == found[1] == found[2] != found[3]


@pytest.mark.parametrize("fields", [{}, {"weights": sharded(), "optimizer_state": sharded()}])
def test_one_replica_s_gradient_stops_them_all(fields):
    parts = [split(batch, [2, 2]) for batch in (GOOD, ZERO_ROW, GOOD)]
    executable, bound = step(parts[0][0], fields, replicas=2)

    def replica(peers):
        batches = [each[peers.rank] for each in parts]
        return states(batches, executable, Machine(1, bound, peers=peers))

    for first, failed, second in in_lockstep(2, replica):
        assert first == failed != second


def test_a_variable_that_is_stored_in_part_keeps_the_rest(tmp_path):
    storage, file = RemoteStorage(tmp_path, {}, print), DiskFile.spill(tmp_path, 1 << 15)
    old = np.arange(9000).astype(np.uint8)
    extent, spare = (Extent(file, at, old.shape, old.dtype) for at in (0, 1 << 14))
    storage.write(extent, [old])
    shadow = transaction.ShadowedExtent(extent, spare, storage.staging)
    target = shadow.to_store(100, 5000)
    file.transfer(target.offset + 100, np.full(5000, 7, np.uint8), True, storage.staging)
    new = np.concatenate([old[:100], [7] * 5000, old[5100:]])
    assert shadow.to_load(5100, 10) is extent
    np.testing.assert_array_equal(shadow.to_load(0, 200).mapped(), new)
    np.testing.assert_array_equal(extent.mapped(), old)
    shadow.commit()
    np.testing.assert_array_equal(extent.mapped(), new)
