import json
import os
from pathlib import Path

import numpy as np
import pytest
from helpers.small_models import CLASSIFIER_WEIGHT as W
from helpers.small_models import classifier, examples, parse
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import abele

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
