"""`abele train` as several processes."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import jobs
from helpers import small_models as models
from safetensors.numpy import load_file

from abele import Options
from abele.protocol.request import TrainingSpec
from abele.runtime.replicas import HostShare
from abele.session.budget import Budget
from abele.session.training.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("in_tmp_path")

TRAIN = ["train", "m.onnx", "--data", "d.npz", "--loss", "cross-entropy", "--lr", "0.05"]
SAVING = ["--checkpoint", "c", "--log", "log", "--output", "out.safetensors"]
SHARDING = "[optimizer_state]\nsharded = true\nmin_sharded_elements = 2\n"


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    """With batches of 8 and two replicas, the last example leaves the second one idle."""
    models.save(models.classifier(), "m.onnx")
    data = models.examples(17)
    data["labels"][[1, 2, 3, 9]] = -100
    np.savez("d.npz", **data)
    Path("sharding.toml").write_text(SHARDING)


def start(*flags):
    return subprocess.Popen(
        [*jobs.ABELE, *TRAIN, *map(str, flags)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on that Ctrl-C is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def ended(process):
    try:
        out, err = process.communicate(timeout=jobs.PATIENCE)
    finally:
        process.kill()
    return process.returncode, out, err


def logged(path):
    lines = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return [(x["kind"], x["step"], x.get("accuracy")) for x in lines], [x["loss"] for x in lines]


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [pid for child in children for pid in descendants(child)]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + jobs.PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def endless_run():
    """A job that has saved a checkpoint, and the processes of its replicas."""
    flags = "--replicas", 2, "--config", "sharding.toml", "--steps", 10**9, "--checkpoint-every", 1
    process = start(*flags, *SAVING)
    try:
        wait_until(lambda: Path("c/checkpoint.safetensors").exists() or process.poll() is not None)
        assert process.poll() is None, ended(process)
        yield process, descendants(process.pid)[1:]
    finally:
        process.kill()


def test_replicas_train_the_adapter_that_one_does_from_sharded_factors(abele_cli):
    course = "--lora-rank", 2, "--steps", 2
    Path("sharding.toml").write_text(SHARDING + SHARDING.replace("optimizer_state", "weights"))
    abele_cli(*TRAIN, *course, "--output", "one").check()
    code, _, err = ended(
        start(*course, "--replicas", 2, "--config", "sharding.toml", "--output", "two")
    )
    assert (code, err) == (0, "")
    one, two = (load_file(f"{name}/adapter_model.safetensors") for name in ("one", "two"))
    assert len(one) == 2
    for name, array in one.items():
        np.testing.assert_allclose(two[name], array, 1e-4, 1e-6)


def test_replicas_log_and_export_what_one_does_and_one_resumes_them(abele_cli):
    course = ["--validation", "d.npz", "--validate-every", 2]
    abele_cli(*TRAIN, *course, "--steps", 6, "--log", "one", "--output", "one.safetensors").check()
    flags = "--replicas", 2, "--config", "sharding.toml", "--steps", 4
    code, out, err = ended(start(*course, *flags, *SAVING))
    assert (code, err) == (0, "")
    assert out.count("validation loss") == 2
    assert out.count("wrote out.safetensors") == 1
    abele_cli(*TRAIN, *course, "--steps", 6, "--resume", *SAVING).check()
    (lines, losses), (wanted_lines, wanted_losses) = logged("log"), logged("one")
    assert lines == wanted_lines
    assert losses == pytest.approx(wanted_losses, rel=1e-5)
    for name, array in load_file("one.safetensors").items():
        np.testing.assert_allclose(load_file("out.safetensors")[name], array, 1e-4, 1e-6)


needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


@needs_proc
def test_when_a_replica_is_killed_all_stop_and_the_checkpoint_is_whole(endless_run):
    process, replicas = endless_run
    shared = {x for x in Path(f"/proc/{replicas[0]}/maps").read_text().split() if "/dev/shm/" in x}
    os.kill(replicas[1], signal.SIGKILL)
    code, _, err = ended(process)
    assert code == 1
    assert err.splitlines() == [err.strip()]
    assert "was killed or crashed" in err
    wait_until(lambda: not any(map(is_running, replicas)))
    assert Checkpoint.open(Path("c")).types["optimizer.first_moment.w"].shape == (4, 3)
    assert not any(map(os.path.exists, shared))


@needs_proc
def test_replicas_do_not_outlive_their_launcher(endless_run):
    process, replicas = endless_run
    process.kill()
    ended(process)
    wait_until(lambda: not any(map(is_running, replicas)))


@needs_proc
@pytest.mark.parametrize(
    ("stop", "message"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "stopped by SIGTERM")]
)
def test_a_signal_saves_the_step_that_all_have_finished(endless_run, stop, message):
    process, _ = endless_run
    # A scheduler signals every process of the job.
    for pid in [process.pid, *(descendants(process.pid) if stop == signal.SIGTERM else ())]:
        os.kill(pid, stop)
    code, _, err = ended(process)
    last = logged("log")[0][-1][1]
    assert code == 128 + stop
    assert err.splitlines() == [
        f"abele: note: step {last} is saved in c; go on with --resume",
        f"abele: error: {message}",
    ]


def test_under_mpiexec_the_command_joins_the_job_and_refuses_other_flags_once():
    command = [*jobs.ABELE, *TRAIN, "--output", "out.onnx"]
    job = jobs.mpiexec("-n", 1, *command, ":", "-n", 1, *command, "--weight-decay", 0.5)
    assert job.returncode == 1
    assert job.stdout + job.stderr == (
        "abele: error: the replicas differ in the optimizer's weight_decay: replica 0 has 0.0, and "
        "replica 1 has 0.5; give all of them the same\n"
    )


FAIL_BESIDE_A_BUSY_RANK = """
import sys, time
from abele import BudgetError
from abele.session.training.trainer import Trainer
from abele.tools.main import main

def training_info(self, *_):
    if self.replicas.rank:
        raise BudgetError("no room")
    time.sleep(2 * {patience})

Trainer.training_info = training_info
sys.exit(main())
"""


def test_a_rank_that_fails_does_not_wait_for_one_that_is_busy():
    script = FAIL_BESIDE_A_BUSY_RANK.format(patience=jobs.PATIENCE)
    job = jobs.mpiexec("-n", 2, sys.executable, "-c", script, *TRAIN, "--output", "out.onnx")
    assert job.returncode != 0
    assert job.stderr == "abele: error: no room\n"


def test_an_error_of_the_replicas_keeps_its_exit_code():
    code, _, err = ended(start("--replicas", 2, "--batch-size", 1, "--output", "out.onnx"))
    assert code == 2
    assert err == (
        "abele: error: a batch of 1 is too small for 2 replicas to divide; raise --batch-size\n"
    )


def test_without_the_extra_the_message_says_how_to_install_it(abele_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    flags = "--replicas", 2, "--output", "out.onnx"
    abele_cli(*TRAIN, *flags).refused(1, "pip install 'abele[mpi]'")


def plan(abele_cli, *flags):
    return json.loads(abele_cli("plan", *TRAIN[1:], "--json", *flags).check().out)


def test_a_plan_for_many_replicas_needs_no_mpi(abele_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    models.save(models.classifier(weight=np.zeros((4, 1 << 14), np.float32)), "m.onnx")
    np.savez("d.npz", **models.examples(64))
    weights, flags = 5 << 16, ("--batch-size", 64, "--threads", 1)
    one, many = plan(abele_cli, *flags), plan(abele_cli, *flags, "--replicas", 64)
    assert (one["network_bytes"], many["replicas"]) == (0, 64)
    assert many["network_bytes"] == pytest.approx(2 * 63 / 64 * weights, rel=0.01)
    assert many["peak_parts"]["scratch"] < one["peak_parts"]["scratch"] / 8
    halves = plan(abele_cli, *flags, "--replicas", 2, "--config", "sharding.toml")
    assert halves["optimizer_state_bytes"] == one["optimizer_state_bytes"] / 2 == weights


@pytest.mark.parametrize(("memory", "limit"), [("1GiB", 0), ("300MiB", 188 << 15)])
def test_only_a_tight_budget_shards(memory, limit):
    budget = Budget(Options(memory=memory, threads=1), share=HostShare(2, 1, None))
    spec = budget.replicated(TrainingSpec("loss", None), 2, weight_bytes=50 << 20)
    assert spec.shard_limit == pytest.approx(limit, rel=0.2)


FAIL_ON_ONE_RANK = """
import sys
from abele import InputError
from abele.session.data.examples import Examples
from abele.tools.main import main

def batch(self, number, read=Examples.batch):
    if self._rank and number == 4:
        raise InputError("a bad batch")
    return read(self, number)

Examples.batch = batch
sys.exit(main())
"""


def test_after_an_error_on_one_rank_all_save_their_shards_without_a_checkpoint_too():
    flags = "--config", "sharding.toml", "--steps", "9", "--output", "out.onnx"
    job = jobs.mpiexec("-n", 2, sys.executable, "-c", FAIL_ON_ONE_RANK, *TRAIN, *flags)
    assert job.returncode != 0
    assert "step 4 is saved in out.step-4.safetensors" in job.stderr
    assert job.stderr.endswith("abele: error: step 5: replica 1: a bad batch\n")
    saved = load_file("out.step-4.safetensors")
    assert saved["training.step"] == 4
    assert saved["optimizer.second_moment.w"].all()
