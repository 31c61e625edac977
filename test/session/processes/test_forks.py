"""Sessions in forked children, as servers that preload a model have them."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from helpers import small_models as models
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

import abele
from abele.runtime.storage.disk import DiskFile
from abele.runtime.workers import Workers
from abele.session import isolation
from abele.session.child import call_in_child
from abele.session.snapshot import Snapshot

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

PATIENCE = 300
REMOTE = abele.Location(remote=True)
X = models.rows(2)


def forked(work):
    """Forks now. The function returned has the child do `work`, and gives its result or error."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def main():
        theirs.recv()
        try:
            theirs.send(work())
        except abele.Error as error:
            theirs.send(str(error))

    (child := context.Process(target=main, daemon=True)).start()
    theirs.close()

    def result():
        try:
            ours.send(None)
            assert ours.poll(PATIENCE)
            return ours.recv()
        finally:
            child.kill()
            child.join()

    return result


@contextmanager
def paused_in(owner, name, work, monkeypatch):
    """A block during which another thread's `work` stands at a call. Gives the event to go on."""
    arrived, resume, real = threading.Event(), threading.Event(), getattr(owner, name)

    def pause(*arguments, **keywords):
        if not arrived.is_set():
            arrived.set()
            resume.wait(PATIENCE)
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, pause)
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(work)
        try:
            assert arrived.wait(PATIENCE)
            yield resume
        finally:
            resume.set()
        done.result()


def is_right(session, x=X):
    return np.array_equal(session.run(None, {"x": x})[0], models.layer_result(x))


def history():
    """A session that gives the input of its previous run, which it keeps in a remote buffer."""
    b = abele.Builder()
    x, buffer = b.input("x", (2, 4)), b.remote_buffer("history", (2, 4))
    b.output("previous", buffer.load(0))
    buffer.store(x, 0)
    session = abele.InferenceSession(b)
    return lambda x: session.run(None, {"x": x})[0].tolist()


def test_a_child_streams_and_compiles_whatever_its_parent_has_done_since():
    path = models.save(models.layer(), "m.onnx")
    session = abele.InferenceSession(path, abele.Options(threads=2, weights=REMOTE))
    assert is_right(session)
    assert forked(lambda: (is_right(session), session.close()))() == (True, None)
    assert is_right(session)
    late = forked(lambda: (is_right(session), is_right(session, models.rows(9))))
    session.close()
    assert late() == (True, True)


def test_a_child_spills_to_a_file_of_its_own(monkeypatch):
    b = abele.Builder()
    x = b.input("x", (64, 64))
    with b.placed(phase=0):
        early = x + x
    with b.placed(phase=2):
        middle = early * x
    with b.placed(phase=4):
        b.output("y", middle + early)
    session = abele.InferenceSession(
        b, abele.Options(phases=5, activations=abele.Location(remote=True, gap=0))
    )
    written, real = set(), DiskFile.transfer

    def transfer(file, offset, memory, is_store, staging):
        written.add(os.fstat(file.descriptor).st_ino)
        real(file, offset, memory, is_store, staging)

    def files_of_a_run():
        written.clear()
        assert (session.run(None, {"x": np.full((64, 64), 3, "f")})[0] == 24).all()
        return set(written)

    monkeypatch.setattr(DiskFile, "transfer", transfer)
    ours, theirs = files_of_a_run(), forked(files_of_a_run)()
    assert ours
    assert theirs
    assert ours.isdisjoint(theirs)


def test_remote_buffers_are_a_childs_own_until_they_have_been_written():
    run, zeros = history(), np.zeros((2, 4)).tolist()
    early = forked(lambda: [run(-X), run(-X)])
    assert run(X) == zeros
    assert early() == [zeros, (-X).tolist()]
    assert "spill file of the process that forked this one" in forked(lambda: run(-X))()
    assert run(X) == X.tolist()


def test_a_fork_does_not_wait_for_a_run_nor_the_child_for_its_lock(monkeypatch):
    session = abele.InferenceSession(models.layer(2))
    with paused_in(Workers, "run", lambda: is_right(session), monkeypatch):
        assert forked(lambda: is_right(session))() is True


def test_a_fork_waits_for_a_compilation(monkeypatch):
    session = abele.InferenceSession(models.layer())
    with paused_in(isolation, "ask", lambda: is_right(session), monkeypatch) as resume:
        threading.Timer(0.1, resume.set).start()
        assert forked(lambda: (resume.is_set(), is_right(session)))() == (True, True)


@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["numba", "llvm"])
def test_a_child_can_take_a_lock_that_the_application_held(lock):
    def hold(taken, seconds):
        with lock:
            taken.set()
            threading.Event().wait(seconds)

    threading.Thread(target=hold, args=(taken := threading.Event(), 0.1)).start()
    taken.wait()
    assert forked(lambda: hold(taken, 0))() is None


def test_a_copy_of_a_model_outlasts_the_parents(tmp_path):
    snapshot = Snapshot(models.layer(), tmp_path, 1 << 20)
    file = snapshot.file
    contents = file.path.read_bytes()
    late = forked(partial(call_in_child, file.path.read_bytes, file.descriptors))
    snapshot.close()
    assert late() == contents


def trainer(**options):
    model, options = models.classifier(4), abele.Options(**options)
    session = abele.TrainingSession(model, "cross-entropy", abele.SGD(0.1), options)
    return lambda: float(session.step(models.examples(4))["loss"])


def test_a_child_trains_its_own_copy_unless_a_step_was_under_way(monkeypatch):
    step = trainer()
    step()
    assert forked(lambda: [step(), step()])() == [step(), step()]
    with paused_in(Workers, "run", step, monkeypatch):
        assert "another thread was changing" in forked(step)()


def test_a_child_cannot_train_weights_that_lie_on_disk():
    step = trainer(weights=REMOTE)
    step()
    assert "open a new session" in forked(step)()
