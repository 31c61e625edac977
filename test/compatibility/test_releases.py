"""What earlier releases wrote still opens and gives their results, and their names still exist.

Each folder here was written by the release that it is named after, and is never edited. To add a
release, install it and run `python -m compatibility.record NAME` in `test/`; these tests find the
folder. A release with a new kind of IR first adds a program to `record.py`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from compatibility.replay import GUESSED_TRAIN, TRAIN, continued_losses, logged_losses, results_of
from compatibility.surface import incompatibilities, parameters, surface
from safetensors import safe_open

import abele

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))
PROGRAMS = [path for release in RELEASES for path in sorted(release.glob("*.mlir"))]


def assert_close(actual, expected):
    """Another CPU has another vector width, and so rounds its sums differently."""
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=2e-6, strict=True)


def arrays(path, prefix):
    with np.load(path) as file:
        return {name: file[name] for name in file if name.startswith(prefix)}


def plans_in(checkpoint):
    with safe_open(checkpoint, "numpy") as file:
        return json.loads(file.metadata()["plans"])


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def in_release(request, tmp_path, monkeypatch):
    """Works in a copy of a release's folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_ir_gives_the_same_results_as_stored_and_as_printed(path, abele_opt, tmp_path, monkeypatch):
    monkeypatch.chdir(path.parent)  # The IR names its weights' files by relative paths.
    inputs, expected = (arrays(path.with_suffix(".npz"), prefix) for prefix in ("input/", "run "))
    feed = {name.removeprefix("input/"): array for name, array in inputs.items()}
    abele_opt(path, "-o", printed := tmp_path / path.name).check()
    for file in (path, printed):
        results = results_of(file, feed)
        assert results.keys() == expected.keys()
        for name, array in expected.items():
            assert_close(results[name], array)


@pytest.mark.usefixtures("in_release")
@pytest.mark.parametrize(("writer", "model"), [("session", "classifier"), ("command", "wide")])
def test_a_checkpoint_gives_its_weights(writer, model):
    expected = arrays("checkpoints.npz", writer)
    with abele.TrainingSession(f"{model}.onnx", "cross-entropy") as session:
        session.load_checkpoint(f"{writer}.safetensors")
        for name in ("w", "b"):
            np.testing.assert_array_equal(session.weight(name), expected[f"{writer}/{name}"])


@pytest.mark.usefixtures("in_release")
def test_a_session_goes_on_from_its_checkpoint():
    batch = {name: array[:4] for name, array in arrays("examples.npz", "").items()}
    with abele.TrainingSession("classifier.onnx", "cross-entropy") as session:
        session.load_checkpoint("session.safetensors")
        losses = continued_losses(session, batch)
    assert_close(losses, arrays("checkpoints.npz", "session")["session/losses"])


@pytest.mark.usefixtures("in_release")
def test_the_command_resumes_from_its_checkpoint_with_the_same_plan(abele_cli):
    Path("state").mkdir()
    shutil.copy("command.safetensors", "state/checkpoint.safetensors")
    abele_cli(*TRAIN, "--steps", 6, "--checkpoint", "state", "--resume", "--log", "log").check()
    assert_close(logged_losses("log"), arrays("checkpoints.npz", "command")["command/losses"])
    assert plans_in("state/checkpoint.safetensors") == plans_in("command.safetensors") != {}


@pytest.mark.usefixtures("in_release")
@pytest.mark.filterwarnings("ignore:the model does not say")
@pytest.mark.parametrize("trainable", [None, ["*"]])
def test_a_session_goes_on_with_the_weights_that_its_checkpoint_trained(trainable):
    batch = {name: array[:4] for name, array in arrays("examples.npz", "").items()}
    model = "guessed.onnx", "cross-entropy", abele.AdamW(0.05)
    with abele.TrainingSession(*model, trainable=trainable) as session:
        session.step(batch)
        own = session.evaluate(batch)
        session.save_checkpoint("own")
        with pytest.warns(UserWarning, match="'mean' will train, and 'gate', 'heat' will not"):
            session.load_checkpoint("guessed_session.safetensors")
        expected = arrays("guessed_losses.npz", "")["session"]
        assert_close(np.float32(session.evaluate(batch)), expected[0])
        assert_close(continued_losses(session, batch), expected)
        with pytest.warns(UserWarning, match="and 'mean' will not"):
            session.load_checkpoint("own")
        assert session.evaluate(batch) == own


@pytest.mark.usefixtures("in_release")
@pytest.mark.filterwarnings("ignore:the model does not say")
@pytest.mark.parametrize(
    ("choice", "message"),
    [({"freeze": ["m*"]}, "it holds 'mean'"), ({"trainable": ["*", "heat"]}, "it lacks 'heat'")],
)
def test_a_checkpoint_does_not_overrule_the_user(choice, message):
    with (
        abele.TrainingSession("guessed.onnx", "cross-entropy", **choice) as session,
        pytest.raises(abele.InputError, match=message),
    ):
        session.load_checkpoint("guessed_session.safetensors")


@pytest.mark.usefixtures("in_release")
def test_the_command_resumes_twice_with_the_weights_that_its_checkpoint_trained(abele_cli):
    Path("state").mkdir()
    shutil.copy("guessed_command.safetensors", "state/checkpoint.safetensors")
    for steps in (4, 6):
        resuming = "--checkpoint", "state", "--resume", "--log", "log"
        abele_cli(*GUESSED_TRAIN, "--steps", steps, *resuming).check()
    assert_close(logged_losses("log"), arrays("guessed_losses.npz", "")["command"])


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_no_public_name_flag_or_option_is_gone(release):
    assert incompatibilities(json.loads((release / "surface.json").read_text()), surface()) == []


def test_the_surface_has_what_plugins_use():
    found = surface()
    assert "decomposition=" in found["abele.extend.register_op"]
    assert found["abele.extend.graph.DivOp"] == ["lhs", "rhs"]
    assert {"abele.extend.Expr.value", "abele.extend.Site.g"} <= found.keys()


def test_the_first_release_is_found():
    assert "edf6898" in {path.parent.name for path in PROGRAMS}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        (lambda a, b=1, d=0, *, c=2, e=0: None, []),
        (lambda a=0, b=1, c=2: None, []),
        (lambda a, b=1: None, ["f lost c=", "f lost c=2"]),
        (lambda a, b=5, *, c=2: None, ["f lost b=1"]),
        (lambda a, d=0, b=1, *, c=2: None, ["f lost 1: b"]),
        (lambda a, /, b=1, *, c=2: None, ["f lost a="]),
        (lambda a, b=1, *, c=2, d: None, ["f needs d"]),
        (None, ["f is gone"]),
    ],
)
def test_only_additions_are_compatible(later, expected):
    old = {"f": parameters(lambda a, b=1, *, c=2: None)}
    assert incompatibilities(old, {"f" if later else "g": parameters(later or len)}) == expected
