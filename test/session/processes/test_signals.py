"""Signals that come in the middle of a run."""

import os
import signal
import threading
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from helpers import small_models as models

import abele
from abele.runtime.storage import io_thread
from abele.runtime.storage.disk import DiskFile
from abele.runtime.workers import Workers

pytestmark = pytest.mark.usefixtures("in_tmp_path")

REMOTE = abele.Options(weights=abele.Location(remote=True))
ENDLESS = 1 << 26
"""Iterations that take many minutes."""

SIZE = 1 << 16


@contextmanager
def handling(handler):
    previous = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    with handling(signal.default_int_handler):
        yield


def ctrl_c(after=0.05):
    threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()


def counter(threads):
    """A session that adds 1 to zeros `n` times, and a function that runs it.

    Each `ENDLESS` run gets a Ctrl-C once it is under way.
    """
    graph = f"""count (int64 n, float[{SIZE}] x) => (float[{SIZE}] y) {{
        y = Loop(n, , x) <body = b (int64 i, bool c, float[{SIZE}] a) => (bool d, e) {{
            d = Identity(c)
            e = Add(a, one)
        }}>
    }}"""
    model = models.parse(graph, one=np.float32(1))
    session, real = abele.InferenceSession(model, abele.Options(threads=threads)), Workers.run

    def count(n):
        def run(*arguments):
            if n == ENDLESS:
                ctrl_c()
            return real(*arguments)

        with mock.patch.object(Workers, "run", run):
            (y,) = session.run(None, {"n": np.array(n), "x": np.zeros(SIZE, "f")})
        return set(y.tolist())

    assert count(3) == {3}
    return session, count


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_run_and_the_session_goes_on(threads):
    _, count = counter(threads)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            count(ENDLESS)
        assert count(3) == {3}


def test_a_handler_runs_once_for_each_signal_and_the_wakeup_descriptor_hears_of_it():
    _, count = counter(1)
    calls, (reading, writing) = [], os.pipe2(os.O_NONBLOCK)

    def handler(number, _):
        calls.append(number)
        if len(calls) == 2:
            raise TimeoutError
        ctrl_c()

    previous = signal.set_wakeup_fd(writing)
    try:
        with handling(handler), pytest.raises(TimeoutError):
            count(ENDLESS)
        assert list(os.read(reading, 9)) == calls == [signal.SIGINT] * 2
    finally:
        signal.set_wakeup_fd(previous)
        os.close(reading)
        os.close(writing)


def test_a_handler_may_close_the_session_but_not_run_it():
    session, count = counter(3)
    for call, message in ((lambda: count(3), "a signal handler cannot"), (session.close, "closed")):
        with handling(lambda *_, call=call: call()), pytest.raises(abele.Error, match=message):
            count(ENDLESS)


def test_ctrl_c_does_not_wait_for_the_rest_of_a_transfer(monkeypatch):
    weight, x = np.resize(models.WEIGHT, (4, 600)), models.rows(2)
    session = abele.InferenceSession(models.save(models.layer(2, weight), "m.onnx"), REMOTE)
    moved = []

    def slowly(file, offset, memory, *_):
        if not moved:
            ctrl_c(0)
        moved.append(memory.size)
        time.sleep(0.02)

    with monkeypatch.context() as patch:
        patch.setattr(io_thread, "_CHUNK_BYTES", 4)
        patch.setattr(DiskFile, "transfer", slowly)
        with pytest.raises(KeyboardInterrupt):
            session.run(None, {"x": x})
    assert sum(moved) < weight.nbytes / 2
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], models.layer_result(x, weight))


@pytest.mark.parametrize("options", [REMOTE, abele.Options(check_writes=True)])
def test_a_training_step_is_finished_first(options, monkeypatch):
    calm, interrupted = (
        abele.TrainingSession(models.classifier(4), "cross-entropy", abele.SGD(0.1), options)
        for _ in range(2)
    )
    for session in (calm, calm, interrupted):
        session.step(models.examples(4))
    real = Workers.run

    def run(*arguments):
        signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Workers, "run", run)
        with pytest.raises(KeyboardInterrupt):
            interrupted.step(models.examples(4))
    assert interrupted.steps == 2
    for name in "wb":
        np.testing.assert_array_equal(interrupted.weight(name), calm.weight(name))
