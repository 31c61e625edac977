"""Sessions under a budget, whose compiler lives in child processes."""

import math
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import small_models as models
from onnx import helper, numpy_helper

import abele
from abele.frontend.onnx.model import read_model
from abele.lowering.numba import Target
from abele.lowering.numba.jobs import KernelJob
from abele.lowering.numba.source import Kernel
from abele.protocol import reserves
from abele.protocol.announcements import Announcement, announce, receiving
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.protocol.reserves import INTERPRETER
from abele.protocol.service import CompilerService
from abele.session import isolation, kernel_pool
from abele.session.budget import Budget, Purpose
from abele.session.child import Child, call_in_child
from abele.session.forecast import forecast
from abele.session.kernel_pool import KernelPool
from abele.session.model import Model
from abele.session.snapshot import Snapshot
from abele.support.errors import ChildStopped, DoesNotFit
from abele.support.progress import listening

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BUDGET = abele.Options(memory="300MiB", spill_dir="spill")
WIDE = np.resize(models.WEIGHT, (4, 600))


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512MiB", 512 << 20),
        ("512M", 512 << 20),
        ("1.5 GB", 1_500_000_000),
        ("2g", 2 << 30),
        ("300mb", 300_000_000),
        (" .5TiB ", 1 << 39),
        ("4096", 4096),
        (1e9, 10**9),
        (np.int64(7), 7),
    ],
)
def test_sizes(text, size):
    assert abele.Options(memory=text).memory == size


@pytest.mark.parametrize("bad", ["", "MiB", "-1g", "0", "1e3M", "5 MBit", 0, True, np.nan, [1]])
def test_what_is_no_size(bad):
    with pytest.raises(abele.OptionError, match="memory must be a size such as 512MiB"):
        abele.Options(memory=bad)


def test_errors_keep_their_kind_and_fields_between_processes():
    misfit = pickle.loads(pickle.dumps(DoesNotFit(5, "w")))
    assert (type(misfit), misfit.least, misfit.tensor, misfit.exit_code) == (DoesNotFit, 5, "w", 77)
    assert str(misfit) == str(DoesNotFit(5, "w"))


def test_a_child_hands_back_warnings_faults_and_its_own_death():
    with pytest.warns(UserWarning, match="careful"):
        call_in_child(partial(warnings.warn, "careful"))
    with pytest.raises(RuntimeError, match=r"(?s)Traceback.*math domain|expected a nonneg"):
        call_in_child(partial(math.sqrt, -1))
    with pytest.raises(abele.BudgetError, match="killed, most likely for lack of memory"):
        call_in_child(partial(signal.raise_signal, signal.SIGKILL))
    with pytest.raises(abele.Error, match="exit code 3"):
        call_in_child(partial(os._exit, 3))


def test_a_call_gives_the_same_answer_from_a_child_and_may_use_keywords():
    path = models.save(models.layer(2), "m.onnx")
    request = CompileRequest({"x": (2, 4)})
    here, there = (
        Model(path, budget).ask(CompilerService.ir, request, after="graph-simplify")
        for budget in (None, Budget(BUDGET))
    )
    assert "graph.matmul" in here
    assert there == here


def test_a_budgeted_session_on_a_proto_loads_no_compiler():
    script = """if True:
        import sys, abele, numpy, onnx
        options = abele.Options(memory="300MiB", spill_dir="spill")
        with abele.InferenceSession(onnx.load("m.onnx"), options) as session:
            session.run(None, {"x": numpy.zeros((2, 4), "f")})
        assert not {"xdsl", "numba"} & sys.modules.keys()"""
    models.save(models.layer(2), "m.onnx")
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def children(monkeypatch):
    """The children that start, each with the number that were open beside it."""
    started, start = {}, Child.__init__

    def counted(child, *arguments):
        beside = sum(other.is_open for other in started)
        start(child, *arguments)
        started[child] = beside

    monkeypatch.setattr(Child, "__init__", counted)
    return started


def idle_jobs(names):
    kernel = Kernel("idle", ("x",), "return")
    return tuple(pickle.dumps(KernelJob(name, name, kernel, Target.host())) for name in names)


def test_children_share_the_kernels_and_one_that_has_grown_makes_way(children, monkeypatch):
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    monkeypatch.setattr(kernel_pool, "KERNELS_UNTIL", 0)
    reports = []
    with listening(reports.append), closing(KernelPool(BUDGET)) as pool:
        codes = pool.finish(idle_jobs("abc"), workers=2)
    assert all(name.encode() in codes[name] for name in "abc")
    assert (len(children), max(children.values())) == (3, 1)
    assert not any(child.is_open for child in children)
    assert reports[0] == "compiling kernel 1 of 3"


def test_a_child_compiles_beside_the_passes_only_while_it_has_room(children, monkeypatch):
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    monkeypatch.setattr(reserves, "usable_cores", lambda: 2)
    jobs = idle_jobs("ab")
    with closing(KernelPool(BUDGET)) as pool, closing(Child()) as compiler:
        compiler.companion = pool
        call = partial(announce, Announcement(jobs, expected=99))
        compiler.call(call, limit=reserves.CHILD, room=sys.maxsize)
        assert list(children) == [compiler]
        compiler.call(call, limit=9 * reserves.CHILD, room=sys.maxsize)
        _, first = children
        pool.attend(reserves.CHILD - 1)
        assert not first.is_open
        while pool.unfinished(jobs):
            pool.attend(9 * reserves.CHILD)
            time.sleep(0.02)
        assert pool.finish(jobs).keys() == {"a", "b"}
    # After the compiler and the one that gave way, each job has made a child ready.
    assert list(children.values()) == [0, 1, 1, 2]


def test_idle_children_make_way_for_those_that_finish(children, monkeypatch):
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    monkeypatch.setattr(reserves, "usable_cores", lambda: 4)
    with closing(KernelPool(BUDGET)) as pool:
        pool.take(Announcement(early := idle_jobs("ab"), expected=99))
        while pool.unfinished(early):
            pool.attend(9 * reserves.CHILD)
            time.sleep(0.02)
        assert sum(child.is_open for child in children) == 2
        pool.finish(idle_jobs("c"), workers=1)
        assert sum(child.is_open for child in children) == 1


@pytest.mark.parametrize(("memory", "peak"), [(236, 228), (400, 392), (4096, 228 + 2 * 168)])
def test_a_forecast_counts_the_children_beside_the_passes(monkeypatch, memory, peak):
    monkeypatch.setattr(reserves, "usable_cores", lambda: 2)
    monkeypatch.setattr(reserves, "_KERNELS_FOR_A_CHILD", 1)
    options = abele.Options(memory=memory << 20)
    with closing(Model(models.save(models.layer(2), "m.onnx"), Budget(options))) as model:
        assert forecast(model, [CompileRequest({"x": (2, 4)}, options)]).peak >> 20 == peak


def test_a_deep_model_expects_no_more_kernels_than_a_usual_step_has(monkeypatch):
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    monkeypatch.setattr(reserves, "usable_cores", lambda: 64)
    compiler, news = isolation.open_compiler(models.classifier(4)), []
    compiler.source.op_counts["Relu"] = 9999
    spec = TrainingSpec("cross-entropy", abele.SGD(0.1))
    with receiving(news.append):
        compiler.compile(CompileRequest({"x": (4, 4)}, training=spec))
    assert reserves.kernel_workers(BUDGET, news[0].expected, sys.maxsize) == 4


def test_kernels_are_announced_before_the_passes_and_before_verifying(monkeypatch):
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    model, news = models.classifier(64, weight=WIDE), []
    spec = TrainingSpec("cross-entropy", abele.SGD(0.1))
    with listening(news.append), receiving(news.append):
        jobs = (
            isolation.open_compiler(model)
            .compile(CompileRequest({"x": (64, 4)}, training=spec))
            .jobs
        )
    (first, *_, last, verifying) = news
    assert (last.jobs, verifying) == (jobs, "compiling: verifying")
    early, needed = ({pickle.loads(job).kernel for job in x} for x in (first.jobs, jobs))
    assert {"lead", "multiply", "pack"} <= {kernel.kind for kernel in early & needed}


def test_only_as_many_children_compile_kernels_as_there_are_cores_work_and_room(monkeypatch):
    monkeypatch.setattr(reserves, "usable_cores", lambda: 8)
    cases = [(None, 999, 99), (3, 999, 99), (None, 30, 99), (None, 999, 4.9), (None, 1, 0)]
    counts = [
        reserves.kernel_workers(abele.Options(threads=threads), kernels, int(room * reserves.CHILD))
        for threads, kernels, room in cases
    ]
    assert counts == [8, 3, 2, 4, 1]


def test_one_child_answers_a_job_until_its_first_program(children):
    request, reports = CompileRequest({"x": (2, 4)}, BUDGET), []
    model = Model(models.save(models.layer(2), "m.onnx"), Budget(BUDGET, purpose=Purpose.JOB))
    with listening(reports.append):
        model.ask(CompilerService.schedule, request)
    assert ("compiling: graph-simplify" in reports, reports[-1]) == (True, "")
    model.compile(request)
    (child,) = children
    assert child.is_open
    model.executable(request)
    assert not child.is_open


def test_a_child_is_stopped_at_its_limit():
    assert call_in_child(partial(bytes, 3 << 20), limit=1 << 30) == bytes(3 << 20)
    if sys.platform == "linux":
        with pytest.raises(ChildStopped):
            call_in_child(partial(time.sleep, 60), limit=1 << 20)


def test_a_stopped_compiler_is_given_the_room_of_the_tensors_and_then_refused(monkeypatch):
    session = abele.InferenceSession(models.save(models.layer(weight=WIDE), "m.onnx"), BUDGET)
    session.run(None, {"x": models.rows(2)})
    limits = []

    def ask_child(child, file, limit, room, method, *args):
        child.close()
        if method in (CompilerService.attempt, CompilerService.compile):
            limits.append(limit)
            raise ChildStopped
        return 400 << 20

    monkeypatch.setattr(isolation, "ask_child", ask_child)
    with pytest.raises(abele.BudgetError, match=r"is 4[89]\dMiB, set by compiling.* estimate"):
        session.run(None, {"x": models.rows(3)})
    first, second, *_ = limits
    assert first + WIDE.nbytes <= second <= BUDGET.memory - INTERPRETER


def test_a_copy_of_a_proto_reads_back_as_the_same_model(tmp_path):
    model = models.layer(weight=WIDE)
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(WIDE + 1))
    model.functions.append(helper.make_function("my", "F", [], ["c"], [constant], []))
    model.graph.initializer.append(
        helper.make_tensor("typed", onnx.TensorProto.INT32, [2], [7, -1])
    )
    model.doc_string = "kept"
    snapshot = Snapshot(model, tmp_path, WIDE.nbytes)
    copy, original = read_model(snapshot.file.path), read_model(model)
    assert (copy.fingerprint(), copy.signature) == (original.fingerprint(), original.signature)
    assert copy.skeleton.doc_string == "kept"
    assert copy.store.weights.keys() == original.store.weights.keys()
    for name, weight in original.store.weights.items():
        np.testing.assert_array_equal(copy.store.weights[name].read(), weight.read(), strict=True)
    assert os.listdir(tmp_path) == []
    with pytest.raises(abele.BudgetError, match=r"no room for the 9\.4 KiB of 'w'"):
        Snapshot(model, tmp_path, WIDE.nbytes - 1)


def test_a_proto_trains_and_is_exported():
    model, batch = models.classifier(4, weight=WIDE / 16), models.examples(4)
    for name, options in (("free", None), ("kept", BUDGET)):
        with abele.TrainingSession(model, "cross-entropy", abele.SGD(0.1), options) as session:
            session.step(batch)
            session.export(f"{name}.onnx")
    assert Path("free.onnx").read_bytes() == Path("kept.onnx").read_bytes()


def test_a_proto_is_not_called_by_the_name_of_its_copy():
    (model := models.layer()).graph.initializer[0].dims[0] = 5
    with pytest.raises(abele.ModelError, match=r"^the model: tensor 'w'"):
        abele.InferenceSession(model, BUDGET)


def test_a_builder_runs_and_is_blamed_by_line():
    b = abele.Builder()
    x, w = b.input("x", (2, 4), "float32"), b.variable("w", WIDE)
    b.output("y", x @ w)
    with abele.InferenceSession(b, BUDGET) as session:
        (y,) = session.run(None, {"x": models.rows(2)})
        np.testing.assert_array_equal(y, models.rows(2) @ WIDE)
        np.testing.assert_array_equal(session.weight("w"), WIDE)
    abele.ops.relu_(w)
    with pytest.raises(abele.AmbiguityError, match=r"test_children\.py:\d+"):
        abele.InferenceSession(b, BUDGET)
