import errno
import fcntl
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers.small_models import CLASSIFIER_WEIGHT as W
from helpers.small_models import classifier, examples, parse
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import abele
from abele.runtime.program import LoadedProgram

pytestmark = pytest.mark.usefixtures("in_tmp_path")

BATCH = examples(4)


def session(model=None, optimizer=None, **more):
    return abele.TrainingSession(model or classifier(), "cross-entropy", optimizer, **more)


def losses(trainer, count=2):
    return [float(trainer.step(BATCH)["loss"]) for _ in range(count)]


@pytest.mark.parametrize("path", ["new/folder", ".", "state.safetensors"])
def test_a_new_session_goes_on_with_the_same_bits(path):
    with session() as first, session() as second:
        losses(first)
        first.learning_rate = 0.01
        first.save_checkpoint(path)
        second.load_checkpoint(path)
        assert (second.steps, second.learning_rate) == (2, 0.01)
        np.testing.assert_array_equal(second.weight("w"), first.weight("w"))
        second.save_checkpoint("again.safetensors")
        assert losses(second) == losses(first)
    saved = Path(path, "" if "." in path[1:] else "checkpoint.safetensors")
    assert saved.read_bytes() == Path("again.safetensors").read_bytes()


def test_a_checkpoint_from_before_the_first_step_undoes_training():
    with session() as trainer:
        trainer.save_checkpoint("start")
        expected = losses(trainer, 3)
        trainer.load_checkpoint("start")
        assert losses(trainer, 3) == expected


def test_the_seed_decides_dropout_and_is_saved():
    graph = "g (float[4, 4] x) => (float[4, 3] y) { d = Dropout(x, ratio, on)  y = MatMul(d, w) }"
    model = parse(graph, w=W, ratio=np.float32(0.5), on=np.array(True))
    with session(model, seed=1) as first, session(model, seed=2) as second:
        assert losses(first) != losses(second)
        first.save_checkpoint("c")
        second.load_checkpoint("c")
        assert losses(first) == losses(second)


def test_a_rate_given_anew_beats_the_checkpoints():
    with session() as first, session(optimizer=abele.AdamW(0.5)) as second:
        first.save_checkpoint("c")
        second.load_checkpoint("c")
        assert second.learning_rate == 0.5


def test_format_1_still_opens(root):
    path = root / "test/session/training/format_1.safetensors"
    with safe_open(path, "numpy") as file:
        assert file.metadata()["format_version"] == "1"
        assert json.loads(file.metadata()["optimizer"]) == "adamw"
    with session() as resumed, session() as fresh:
        resumed.load_checkpoint(path)
        np.testing.assert_array_equal(resumed.weight("w"), load_file(path)["w"])
        np.testing.assert_allclose(losses(resumed), losses(fresh, 4)[2:], 1e-6)


def with_relu():
    graph = "g (float[N, 4] x) => (float[N, 3] y) { p = MatMul(x, w)  q = Add(p, b)  y = Relu(q) }"
    return parse(graph, w=W, b=np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"model": classifier(weight=W[:, :2])}, r"'b' is float32 \[3\] in it, but float32 \[2\]"),
        ({"model": with_relu()}, "its graph differs"),
        ({"optimizer": abele.SGD()}, "the state of adamw, not of sgd"),
        ({"freeze": ["b"]}, "it holds 'b', which this session does not train"),
    ],
)
def test_a_foreign_checkpoint_is_refused_and_changes_nothing(other, message):
    with session() as trainer, session(**other) as stranger:
        losses(trainer)
        trainer.save_checkpoint("c")
        before = stranger.weight("w")
        with pytest.raises(abele.InputError, match=rf"c/checkpoint.safetensors .*{message}"):
            stranger.load_checkpoint("c")
        np.testing.assert_array_equal(stranger.weight("w"), before)
        assert stranger.steps == 0


def test_a_checkpoint_that_froze_other_weights_is_refused():
    with session(freeze=["w"]) as trainer:
        trainer.save_checkpoint("c")
    with session() as other, pytest.raises(abele.InputError, match="it lacks 'w'"):
        other.load_checkpoint("c")
    with (
        session(classifier(weight=W + 1), freeze=["w"]) as other,
        pytest.raises(abele.InputError, match="other values of 'w'"),
    ):
        other.load_checkpoint("c")


def test_files_that_are_no_whole_checkpoint_are_refused():
    with session() as trainer:
        trainer.save_checkpoint("c.safetensors")
        whole = Path("c.safetensors").read_bytes()
        for size in (0, 20, len(whole) - 1):
            Path("c.safetensors").write_bytes(whole[:size])
            with pytest.raises(abele.InputError, match="is cut off or damaged"):
                trainer.load_checkpoint("c.safetensors")
        for metadata, message in (
            (None, "not one of abele's"),
            ({"format_version": "2"}, "upgrade"),
        ):
            save_file({"w": W}, "c.safetensors", metadata)
            with pytest.raises(abele.InputError, match=message):
                trainer.load_checkpoint("c.safetensors")
        with pytest.raises(abele.InputError, match="cannot read the checkpoint"):
            trainer.load_checkpoint("missing")


def test_weights_that_overflowed_never_replace_a_good_checkpoint():
    with session(optimizer=abele.SGD(1e300)) as trainer:
        trainer.save_checkpoint("c")
        trainer.step(BATCH)
        for write in (trainer.save_checkpoint, trainer.export):
            with pytest.raises(
                abele.Error, match=r"after step 1 the weight '.' is NaN or infinite"
            ):
                write("c/checkpoint.safetensors")
    np.testing.assert_array_equal(load_file("c/checkpoint.safetensors")["w"], W)
    assert os.listdir("c") == ["checkpoint.safetensors"]


def test_a_bit_that_flips_anywhere_is_refused_and_changes_nothing():
    with session() as trainer:
        losses(trainer)
        trainer.save_checkpoint("c.safetensors")
        losses(trainer)
        before, whole = trainer.weight("w"), Path("c.safetensors").read_bytes()
        for position in range(0, len(whole), 7):
            damaged = bytearray(whole)
            damaged[position] ^= 1
            Path("d.safetensors").write_bytes(damaged)
            with pytest.raises(abele.InputError):
                trainer.load_checkpoint("d.safetensors")
        assert trainer.steps == 4
        np.testing.assert_array_equal(trainer.weight("w"), before)


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def test_checksums_cover_all_of_a_large_weight_and_of_a_constant():
    def model(last_weight=0, last_constant=0):
        w, c = np.zeros((4, 1 << 15), "f4"), np.zeros(1 << 15, "i1")
        w[-1, -1], c[-1] = last_weight, last_constant
        graph = """g (float[4, 4] x) => (y) {
            p = MatMul(x, w)  f = Cast<to = 1>(c)  q = Add(p, f)  y = Add(q, b) }"""
        made = parse(graph, w=w, b=np.zeros(1 << 15, "f4"))
        value = onnx.numpy_helper.from_array(c)
        made.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["c"], value=value))
        return made

    with session(model(1), trainable=["w"]) as trainer:
        trainer.save_checkpoint("w.safetensors")
    sums = {
        name: f"{zlib.crc32(x.tobytes()):08x}" for name, x in load_file("w.safetensors").items()
    }
    assert json.loads(metadata_of("w.safetensors")["checksums"]) == sums
    with session(model(), trainable=["b"]) as trainer:
        trainer.save_checkpoint("c")
    for name, other in (("w", model(last_weight=1)), ("c", model(last_constant=1))):
        with (
            session(other, trainable=["b"]) as trainer,
            pytest.raises(abele.InputError, match=f"other values of '{name}'"),
        ):
            trainer.load_checkpoint("c")


def test_metadata_of_the_wrong_kind_is_refused_without_checksums_too():
    with session() as trainer:
        trainer.save_checkpoint("c.safetensors")
        arrays, metadata = load_file("c.safetensors"), metadata_of("c.safetensors")
        del metadata["checksums"], metadata["header_checksum"]
        cases = [(key, text) for key in metadata for text in ("[]", "true", "{", "[" * 5000)]
        cases += [("shapes", '{"x": [-1]}'), ("run", '{"terms": 3}'), ("plans", '{"": {"x": 1}}')]
        for key, text in cases:
            save_file(arrays, "d.safetensors", metadata | {key: text})
            with pytest.raises(abele.InputError, match=r"damaged|has format"):
                trainer.load_checkpoint("d.safetensors")


def test_other_settings_are_announced_and_half_an_accumulation_is_refused():
    options = abele.Options(accumulation_steps=2)
    with session(options=options) as first:
        first.save_checkpoint("whole")
        losses(first, 1)
        first.save_checkpoint("half")
    with session() as second:
        with pytest.raises(abele.InputError, match="middle of 2 accumulation_steps"):
            second.load_checkpoint("half")
        with pytest.warns(UserWarning, match="accumulation_steps was 2"):
            second.load_checkpoint("whole")
    with (
        session(optimizer=abele.AdamW(betas=(0.5, 0.9)), options=options) as third,
        pytest.warns(UserWarning, match=r"betas was \[0.9, 0.999\]"),
    ):
        third.load_checkpoint("half")


@pytest.mark.parametrize("old", [1, 3])
def test_a_window_of_another_length_holds_only_the_steps_after_the_checkpoint(old):
    def accumulating(steps):
        return session(optimizer=abele.SGD(0.5), options=abele.Options(accumulation_steps=steps))

    with accumulating(old) as first, accumulating(2) as second:
        losses(first, 3)
        first.save_checkpoint("c")
        with pytest.warns(UserWarning, match="accumulation_steps was"):
            second.load_checkpoint("c")
        losses(first, old)
        losses(second, 1)
        np.testing.assert_allclose(second.weight("w"), first.weight("w"), 1e-5, 1e-6)


HOLD = """
import os, sys
from pathlib import Path
from abele.support.files.locks import lock
held = lock(Path(sys.argv[1]))
if not os.fork():
    print(flush=True)
os.read(0, 1)
"""


@pytest.mark.parametrize(("path", "locked"), [("c", "c"), ("c.safetensors", ".c.safetensors.lock")])
def test_a_checkpoint_has_one_writer_until_that_one_dies_whatever_it_forked(path, locked):
    os.mkdir("c")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        session() as trainer,
        subprocess.Popen([sys.executable, "-c", HOLD, locked], **pipes) as other,
    ):
        other.stdout.readline()
        with pytest.raises(abele.Error, match="another process is training"):
            trainer.save_checkpoint(path)
        other.kill()
        other.wait()
        trainer.save_checkpoint(path)
        descriptor = os.open(locked, os.O_RDONLY)
        with pytest.raises(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(descriptor)
    assert set(os.listdir()) == {"c", path}


def test_a_file_system_without_locks_still_takes_checkpoints(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with session() as trainer:
        trainer.save_checkpoint("c")
    np.testing.assert_array_equal(load_file("c/checkpoint.safetensors")["w"], W)


def test_an_exception_of_the_callers_own_leaves_the_state_fit_to_save(monkeypatch):
    def run(*arguments, run=LoadedProgram.run):
        run(*arguments)
        raise TimeoutError("from a signal handler")

    monkeypatch.setattr(LoadedProgram, "run", run)
    with session() as trainer:
        with pytest.raises(TimeoutError):
            trainer.step(BATCH)
        trainer.save_checkpoint("c")
    assert load_file("c/checkpoint.safetensors")["training.step"] == 1
