import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models
from helpers.onnx_models import model_of, noise, op
from helpers.small_models import CLASSIFIER_WEIGHT as W
from helpers.small_models import classifier, classifier_loss, examples, save
from safetensors.numpy import load_file, save_file

from abele.runtime.program import LoadedProgram
from abele.session.data import shuffling
from abele.session.training.trainer import Trainer
from abele.support.errors import TransferError

DATA = ("--data", "d.npz", "--loss", "cross-entropy")
TRAIN = ("train", "m.onnx", *DATA, "--batch-size", 4, "--output", "t.onnx", "--log", "log")
SAVING = (*TRAIN, "--checkpoint", "c")
CHECKPOINT = Path("c/checkpoint.safetensors")


@pytest.fixture(autouse=True)
def _files(in_tmp_path):
    save(classifier(), "m.onnx")
    np.savez("d.npz", **examples(10))


def logged(kind="train", key="loss"):
    records = [json.loads(line) for line in Path("log").read_text().splitlines()]
    return [record[key] for record in records if record["kind"] == kind]


def outcome():
    """All that a run leaves but its times. The files are then removed."""
    found = logged(), logged("validation"), Path("t.onnx").read_bytes(), CHECKPOINT.read_bytes()
    assert os.listdir("c") == [CHECKPOINT.name]
    for path in ("log", "t.onnx", CHECKPOINT):
        os.remove(path)
    return found


def part(data, rows):
    return {name: array[rows] for name, array in data.items()}


def test_an_epoch_walks_the_examples_and_ends_on_a_short_batch(abele_cli):
    assert "wrote t.onnx after 3 steps" in abele_cli(*TRAIN, "--no-shuffle", "--lr", 0).check().out
    expected = [classifier_loss(part(examples(10), slice(n, n + 4))) for n in (0, 4, 8)]
    np.testing.assert_allclose(logged(), expected, 1e-5)
    assert logged(key="step") == [1, 2, 3]


def test_the_last_short_window_is_applied_and_a_longer_run_goes_on_inside_it(abele_cli):
    Path("o.toml").write_text("accumulation_steps = 4\n")
    flags = "--no-shuffle", "--optimizer", "sgd", "--lr", 0.5
    abele_cli(*TRAIN, *flags, "--batch-size", 10, "--output", "whole.safetensors").check()
    whole = load_file("whole.safetensors")["w"]
    flags = *SAVING, *flags, "--config", "o.toml", "--output", "t.safetensors", "--resume"
    for _ in range(2):
        abele_cli(*flags, "--validation", "d.npz").check()
        np.testing.assert_allclose(load_file("t.safetensors")["w"], whole, 1e-5, 1e-6)
    (loss,) = logged("validation")
    assert loss < classifier_loss(examples(10))
    abele_cli(*flags, "--steps", 4).check()
    abele_cli(*flags, "--steps", 4, "--checkpoint", "d", "--output", "u.safetensors").check()
    assert Path("t.safetensors").read_bytes() == Path("u.safetensors").read_bytes()


def test_a_last_window_that_fails_halfway_is_not_saved_as_a_checkpoint(abele_cli, monkeypatch):
    Path("o.toml").write_text("accumulation_steps = 4\n")
    run = LoadedProgram.run

    def fail_after_flush(program, inputs):
        outputs = run(program, inputs)
        if program.variable("training.flush"):
            raise TransferError("cannot write the spill file")
        return outputs

    monkeypatch.setattr(LoadedProgram, "run", fail_after_flush)
    abele_cli(*TRAIN, "--config", "o.toml")
    assert set(load_file("t.step-3.safetensors")) == {"w", "b"}


def test_shuffling_follows_the_seed_and_takes_each_example_once_an_epoch(abele_cli):
    for seed in (1, 1, 2):
        abele_cli(*TRAIN, "--lr", 0, "--epochs", 2, "--seed", seed).check()
    first, again, other = losses = np.reshape(logged(), (3, 2, 3))
    np.testing.assert_allclose(losses @ [0.4, 0.4, 0.2], classifier_loss(examples(10)), 1e-5)
    assert first.tolist() == again.tolist() != other.tolist()
    assert first[0].tolist() != first[1].tolist()


def test_every_form_of_data_trains_alike(abele_cli):
    data = examples(10)
    np.savez_compressed("small.npz", x=data["x"].astype("f8"), labels=data["labels"].astype("u1"))
    save_file(data, "d.safetensors")
    os.mkdir("folder")
    np.save("folder/x.npy", np.asfortranarray(data["x"]))
    np.save("folder/labels.npy", data["labels"])
    for path in ("d.npz", "small.npz", "d.safetensors", "folder"):
        abele_cli(*TRAIN, "--data", path).check()
    assert logged() == logged()[:3] * 4


def test_validation_is_the_mean_over_the_labels_that_count(abele_cli):
    data = examples(10)
    data["labels"][[0, 1, 2, 3, 4, 9]] = -100
    np.savez("v.npz", **data)
    abele_cli(*TRAIN, "--lr", 0, "--validation", "v.npz", "--validate-every", 2).check()
    assert logged("validation", "step") == [2, 3]
    np.testing.assert_allclose(logged("validation"), classifier_loss(data), 1e-5)
    right = np.sum((data["x"] @ W).argmax(1) == data["labels"])
    assert logged("validation", "accuracy") == [right / 4] * 2


def test_segmentation_has_its_classes_on_axis_1(abele_cli):
    x, labels = noise(4, 3, 2, 5), np.arange(40).reshape(4, 2, 5) % 3
    save(model_of([op("Mul", "x w")], {"x": x}, w=np.ones((3, 1, 1), "f4")), "m.onnx")
    np.savez("d.npz", x=x, labels=labels)
    abele_cli(*TRAIN, "--train", "w", "--lr", 0, "--validation", "d.npz").check()
    losses = np.log(np.exp(x).sum(1)) - np.take_along_axis(x, labels[:, None], 1)[:, 0]
    np.testing.assert_allclose(logged() + logged("validation"), [losses.mean()] * 2, 1e-5)
    assert logged("validation", "accuracy") == [(x.argmax(1) == labels).mean()]
    plan = abele_cli("plan", "m.onnx", *DATA, "--train", "w", "--print-pipeline").check()
    assert "label_shape=2,5" in plan.out
    np.savez("d.npz", x=x, labels=labels + 1)
    assert "with 3 classes" in abele_cli(*TRAIN, "--train", "w").err


@pytest.mark.parametrize(("flags", "when"), [((), ", after shuffling"), (("--no-shuffle",), "")])
def test_a_fixed_batch_size_leaves_rows_over_and_says_so(abele_cli, flags, when):
    save(classifier(4), "m.onnx")
    job = "train", "m.onnx", *DATA, "--output", "t.onnx", "--log", "log", *flags
    err = abele_cli(*job).check().err
    assert "exactly 4" in err
    assert f"leaves out the last 2 of its 10 examples{when}\n" in err
    assert len(logged()) == 2
    abele_cli(*TRAIN, "--batch-size", 2).refused(1, "a fixed batch size of 4")


@pytest.mark.parametrize(
    ("arrays", "phrases"),
    [
        ({"labels": np.arange(9) % 3}, ["'x' has 10", "'labels' has 9"]),
        ({"labels": np.arange(10) // 3}, ["'labels' in bad.npz", "the label 3 in row 9"]),
        ({"labels": np.zeros(10)}, ["bad.npz", "as integers"]),
        ({"labels": np.zeros((10, 3), int)}, ["'labels' must have shape [4]"]),
        ({"labels": None}, ["needs the array 'labels'"]),
        ({"x": np.eye(10, 4, -9) * 1e300}, ["'x' must be float32, which cannot hold"]),
        ({"x": np.zeros((0, 4), "f4")}, ["holds 0 examples"]),
    ],
)
@pytest.mark.parametrize("flag", ["--data", "--validation"])
def test_bad_data_is_refused_before_the_first_step(abele_cli, flag, arrays, phrases):
    np.savez("bad.npz", **{k: x for k, x in (examples(10) | arrays).items() if x is not None})
    abele_cli(*TRAIN, flag, "bad.npz").refused(1, *phrases)
    assert not Path("log").exists()


@pytest.mark.parametrize(
    ("flags", "code", "phrase"),
    [
        (["--output", "link"], 2, "would overwrite"),
        (["--output", "d.npz"], 2, "would overwrite"),
        (["--log", "link"], 2, "would overwrite"),
        (["--checkpoint", "d.npz"], 2, "would overwrite"),
        (["--log", "t.onnx"], 2, "different files"),
        (["--output", "no/t.onnx"], 1, "cannot write no/t.onnx"),
        (["--resume"], 2, "--resume needs --checkpoint"),
        (["--momentum", 0.9], 2, "--momentum is for sgd"),
        (["--lr", "nan"], 2, "lr must be a number"),
        (["--steps", 1, "--epochs", 1], 2, "not allowed with"),
        (["--freeze", "*"], 1, "no weight would train"),
    ],
)
def test_bad_flags_are_refused_before_the_first_step(abele_cli, flags, code, phrase):
    os.symlink("m.onnx", "link")
    abele_cli(*TRAIN, *flags).refused(code, phrase)
    assert not Path("log").exists()


def test_resuming_extends_a_run_and_mends_its_log(abele_cli):
    abele_cli(*SAVING, "--steps", 7).check()
    whole = outcome()
    assert "no checkpoint yet" in abele_cli(*SAVING, "--steps", 4, "--resume").check().err
    with open("log", "a") as log:
        log.write('{"kind": "train", "step": 5, "loss": 1, "seconds": 1}\n{"kind": "tr')
    abele_cli(*SAVING, "--steps", 7, "--resume").check()
    assert outcome() == whole


@pytest.mark.parametrize("most", [4, 100], ids=["keyed", "table"])
def test_a_large_data_set_resumes_in_the_order_that_its_run_began_in(most, abele_cli, monkeypatch):
    monkeypatch.setattr(shuffling, "MOST_IN_TABLE", most)
    abele_cli(*TRAIN, "--steps", 7).check()
    expected = logged()
    os.remove("log")
    abele_cli(*SAVING, "--steps", 2).check()
    monkeypatch.setattr(shuffling, "MOST_IN_TABLE", 4)
    for steps in (4, 7):
        abele_cli(*SAVING, "--steps", steps, "--resume").check()
    assert logged() == expected


@pytest.mark.parametrize("flags", [("--checkpoint", "c"), ("--output", "t.safetensors")])
def test_a_weight_with_a_reserved_name_is_refused_before_the_first_step(flags, abele_cli):
    graph = "g (float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, __metadata__) }"
    save(models.parse(graph, __metadata__=W), "m.onnx")
    abele_cli(*TRAIN, *flags).refused(2, "cannot hold '__metadata__'")
    assert not os.path.exists("log")


def test_resuming_with_other_flags_is_refused_or_announced(abele_cli):
    abele_cli(*SAVING).check()
    before, resume = CHECKPOINT.read_bytes(), (*SAVING, "--resume")
    np.savez("other.npz", **part(examples(11), slice(1, None)))
    abele_cli(*SAVING).refused(2, "pass --resume")
    abele_cli(*resume, "--steps", 2).refused(2, "at step 3, past the 2")
    abele_cli(*resume, "--optimizer", "lamb").refused(1, "adamw, not of lamb")
    for flags in (["--seed", 1], ["--batch-size", 2], ["--no-shuffle"], ["--data", "other.npz"]):
        abele_cli(*resume, *flags).refused(1, f"{flags[0]} was")
    save(classifier(weight=W + 1), "other.onnx")
    abele_cli("train", "other.onnx", *resume[2:]).refused(1, "other values of 'w'", "another model")
    assert CHECKPOINT.read_bytes() == before
    err = abele_cli(*resume, "--lr", 0, "--steps", 4).check().err
    assert "lr was 0.001, and from now on is 0.0" in err
    assert load_file(CHECKPOINT)["training.rate"] == 0


def test_a_nan_loss_stops_and_is_never_checkpointed(abele_cli):
    data = examples(10)
    data["x"][9] = np.nan
    np.savez("d.npz", **data)
    abele_cli(*SAVING, "--no-shuffle", "--checkpoint-every", 1).refused(1, "step 3", "NaN")
    assert load_file(CHECKPOINT)["training.step"] == len(logged()) == 2
    assert not Path("t.onnx").exists()


def before_step(patch, number, action):
    step = Trainer.step

    def stepping(self, *arguments):
        if self.steps_done + 1 == number:
            action()
        return step(self, *arguments)

    patch.setattr(Trainer, "step", stepping)


def run_out_of_memory():
    raise MemoryError


@pytest.mark.parametrize(
    ("stop", "code", "saved"),
    [(signal.SIGINT, 130, 3), (signal.SIGTERM, 143, 3), (signal.SIGHUP, 129, 3), (None, 77, 2)],
)
def test_a_signal_or_an_error_saves_the_last_step(abele_cli, monkeypatch, stop, code, saved):
    flags = *SAVING, "--steps", 5, "--validation", "d.npz"
    abele_cli(*flags).check()
    whole = outcome()
    with monkeypatch.context() as patch:
        before_step(patch, 3, partial(signal.raise_signal, stop) if stop else run_out_of_memory)
        # Background jobs start with signals ignored.
        before = signal.signal(stop or signal.SIGINT, signal.default_int_handler)
        abele_cli(*flags).refused(code, f"step {saved} is saved in c")
        assert signal.signal(stop or signal.SIGINT, before) is signal.default_int_handler
    assert load_file(CHECKPOINT)["training.step"] == len(logged()) == saved
    abele_cli(*flags, "--resume").check()
    assert outcome() == whole


def test_a_failed_export_without_a_checkpoint_loses_nothing(abele_cli, monkeypatch):
    abele_cli(*TRAIN, "--output", "expected.onnx").check()
    Path("t.step-3.safetensors").write_text("another run's")
    with monkeypatch.context() as patch:
        before_step(patch, 2, partial(os.remove, "m.onnx"))
        abele_cli(*TRAIN).refused(1, "m.onnx was changed", "--checkpoint t.step-3.1.safetensors")
    save(classifier(), "m.onnx")
    abele_cli(*TRAIN, "--checkpoint", "t.step-3.1.safetensors", "--resume").check()
    assert Path("t.onnx").read_bytes() == Path("expected.onnx").read_bytes()


def test_a_step_that_failed_halfway_never_replaces_the_checkpoint(abele_cli, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    pwritev = os.pwritev
    Path("o.toml").write_text("[weights]\nremote = true\nmin_remote_elements = 1\n")
    before_step(monkeypatch, 4, partial(monkeypatch.setattr, os, "pwritev", fail))
    flags = "--config", "o.toml", "--steps", 5, "--checkpoint-every", 2
    abele_cli(*SAVING, *flags).refused(1, "Input/output", "halfway", "step 2 is saved in c")
    assert load_file(CHECKPOINT)["training.step"] == 2
    monkeypatch.setattr(os, "pwritev", pwritev)
    abele_cli(*TRAIN, *flags[:4]).refused(1, "only the weights", "a part of the failed step")
    (rescued,) = Path().glob("t.step-*.safetensors")
    assert load_file(rescued).keys() == {"w", "b"}


def test_resuming_notices_any_row_of_the_data_and_the_options_that_matter(abele_cli):
    np.savez("d.npz", **(data := examples(100)))
    abele_cli(*SAVING, "--steps", 1).check()
    resume = *SAVING, "--steps", 1, "--resume"
    data["x"][1, 3] += 1
    np.savez("other.npz", **data)
    abele_cli(*resume, "--data", "other.npz").refused(1, "checksum of --data was")
    Path("o.toml").write_text("accumulation_steps = 2\n")
    abele_cli(*resume, "--config", "o.toml").refused(1, "accumulation_steps was 1 and is now 2")
    notes = abele_cli(*resume, "--micro-batches", 2, "--threads", 1, "--spill-dir", ".").check().err
    assert notes.splitlines()[1:] == [
        "abele: note: micro_batches was not set, and from now on is 2"
    ]


def test_a_run_that_is_killed_again_and_again_ends_on_the_same_bits(abele_cli):
    flags = (*SAVING, "--steps", 200, "--checkpoint-every", 2, "--validation", "d.npz", "--resume")
    abele_cli(*flags).check()
    whole, chance = outcome(), random.Random(0)
    Path("log").touch()
    for _ in range(4):
        size = os.path.getsize("log") + chance.randrange(400, 2000)
        with subprocess.Popen(
            [sys.executable, "-m", "abele.tools.main", *map(str, flags)]
        ) as child:
            while child.poll() is None and os.path.getsize("log") < size:
                time.sleep(0.001)
            child.kill()
    abele_cli(*flags).check()
    assert outcome() == whole


def test_a_warm_process_trains_without_the_compiler(abele_cli):
    flags = [*map(str, TRAIN), "--output", "t.safetensors"]
    abele_cli(*flags).check()
    code = f"""import sys, abele.tools.main as m; assert m.main({flags}) == 0
assert not {{"onnx", "xdsl", "numba"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_prefix_of_the_planned_pipeline_trains_to_the_same_weights(abele_cli, abele_opt):
    np.savez("d.npz", **examples(4))
    flags = (*DATA, "--freeze", "b", "--optimizer", "sgd", "--momentum", 0.5, "--steps", 2)
    abele_cli("train", "m.onnx", *flags, "--output", "w.safetensors").check()
    expected = load_file("w.safetensors")["w"]
    passes = abele_cli("plan", "m.onnx", *flags, "--print-pipeline").check().out.strip().split(",")
    assert any(item.startswith("graph-add-optimizer") for item in passes)
    for count in range(1, len(passes) + 1):
        abele_opt("m.onnx", "-p", ",".join(passes[:count]), "-o", "m.mlir").check()
        assert abele_opt("m.mlir").check().out == Path("m.mlir").read_text()
        abele_cli("train", "m.mlir", *flags, "--output", "w.safetensors").check()
        np.testing.assert_array_equal(load_file("w.safetensors")["w"], expected, passes[count - 1])
    abele_cli("train", "m.mlir", *flags, "--output", "t.onnx").refused(1, "name a .safetensors")


def test_info_says_what_would_train_and_why(abele_cli):
    graph = "g (float[N, 4] x) => (y) { p = MatMul(x, w)  q = Mul(p, half)  y = Add(q, b) }"
    save(models.parse(graph, w=W, half=np.float32(0.5), b=models.BIAS), "m.onnx")
    lines = [
        " ".join(line.split())
        for line in abele_cli("info", "m.onnx", "--freeze", "b").out.split("\n")
    ]
    assert "w float32 [4, 3] 48 B trains a weight" in lines
    assert "half float32 [] 4 B stays a scalar constant, by a guess" in lines
    assert "b float32 [3] 12 B stays frozen by 'b'" in lines
    assert "Would train: 1, with 12 elements in 48 B" in lines
