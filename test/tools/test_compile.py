"""`abele compile`, and the budgets without a compiler that it makes possible."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import small_models as models
from helpers.decoder_folders import write_decoder

import abele
import abele.onnxruntime as ort
from abele.runtime.program import LoadedProgram
from abele.session import budget
from abele.session.budget import Budget
from abele.session.model import Model
from abele.support.progress import report
from abele.tools import terminal

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SMALL = ("--memory", "128MiB", "--threads", 1)


@pytest.fixture
def compiled(abele_cli, monkeypatch):
    """Runs `abele compile`, which must run nothing. After it, nothing may compile."""

    def compile(*flags):
        before = os.listdir()
        with monkeypatch.context() as patch:
            # A child would only be slower.
            patch.setattr(Budget, "isolates", False)
            patch.delattr(LoadedProgram, "make_resident")
            abele_cli("compile", *flags).check()
        assert os.listdir() == before
        monkeypatch.delattr(budget, "Child")
        monkeypatch.setattr(Model, "_compiler", None)

    return compile


def saved_anew(model, path):
    """Saves a model that no earlier run has left in the cache, with its weights beside it."""
    model.doc_string = os.urandom(8).hex()
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)


def test_a_budget_without_a_compiler_is_refused_with_the_command_that_makes_it_work(
    abele_cli, compiled, monkeypatch
):
    saved_anew(models.layer(), "a model.onnx")
    np.savez("x.npz", x=models.rows(5))
    flags = ["a model.onnx", "--input", "x.npz", "--batch-size", 2, *SMALL]
    with monkeypatch.context() as patch:
        patch.setattr(Budget, "isolates", False)
        refusal = abele_cli("run", *flags[:3], "--output", "y.npz", *flags[3:])
    refusal.refused(77, "the smallest budget that works is 236MiB")
    (command,) = re.findall("`abele compile (.*)`", refusal.err)
    assert shlex.split(command) == [*map(str, flags)]
    compiled(*flags)
    abele_cli("run", *flags, "--output", "y.npz").check()
    np.testing.assert_array_equal(np.load("y.npz")["y"], models.layer_result(models.rows(5)))

    with abele.InferenceSession(flags[0], abele.Options(memory="128MiB", threads=1)) as session:
        session.run(None, {"x": models.rows(2)})
        with pytest.raises(abele.BudgetError, match="first run `abele compile` with the same"):
            session.run(None, {"x": models.rows(900)})
        (y,) = session.run(None, {"x": models.rows(2)})
    np.testing.assert_array_equal(y, models.layer_result(models.rows(2)))


def test_a_copy_trains_validates_resumes_and_is_exported_without_a_compiler(abele_cli, compiled):
    saved_anew(models.classifier(), "first/m.onnx")
    np.savez("d.npz", **(data := models.examples(6)))
    flags = ["--data", "d.npz", "--validation", "d.npz", "--loss", "cross-entropy", *SMALL]
    flags += ["--batch-size", 4, "--optimizer", "sgd", "--lr", 0.1, "--checkpoint", "saved"]
    compiled("first/m.onnx", *flags, "--steps", 1)
    shutil.move("first", "second")
    os.rename("second/m.onnx", "second/renamed.onnx")
    train = ["train", "second/renamed.onnx", *flags, "--log", "log", "--resume"]
    abele_cli(*train, "--steps", 1, "--output", "a.onnx").check()
    abele_cli(*train, "--steps", 4, "--output", name := f"{'long' * 40}.onnx").check()
    tuned = {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(name).graph.initializer}
    loss = json.loads(Path("log").read_text().splitlines()[-1])["loss"]
    assert loss == pytest.approx(models.classifier_loss(data, tuned["w"], tuned["b"]), rel=1e-5)
    assert loss < models.classifier_loss(data)


def test_what_is_compiled_for_the_bounds_serves_any_session_within_them(compiled):
    saved_anew(models.layer(), "m.onnx")
    compiled("m.onnx", "--bound", "N=40", *SMALL)
    settings = ort.SessionOptions()
    for name, value in {"memory": "128MiB", "threads": "1", "bounds": "{N = 40}"}.items():
        settings.add_session_config_entry(f"abele.{name}", value)
    session = ort.InferenceSession("m.onnx", settings)
    for rows in map(models.rows, (1, 40, 3)):
        np.testing.assert_array_equal(session.run(None, {"x": rows})[0], models.layer_result(rows))


@pytest.mark.parametrize("batch", ["N", 2])
def test_a_training_session_finds_what_was_compiled_for_the_command(compiled, batch):
    graph = f"m (float[{batch}, 5, 4] x) => (float[{batch}, 5, 3] y) {{ y = MatMul(x, w) }}"
    saved_anew(models.parse(graph, w=np.zeros((4, 3), np.float32)), "m.onnx")
    data = {"x": np.ones((2, 5, 4), np.float32), "labels": np.zeros((2, 5), np.int64)}
    np.savez("d.npz", **data)
    compiled("m.onnx", "--data", "d.npz", "--loss", "cross-entropy", "--optimizer", "sgd", *SMALL)
    options = abele.Options(memory="128MiB", threads=1)
    with abele.TrainingSession("m.onnx", "cross-entropy", abele.SGD(0.1), options) as session:
        assert session.step(data)["loss"] == pytest.approx(np.log(3))
        assert session.compilations == 1
        session.export("tuned.onnx")


def test_many_prompts_take_turns_in_the_cache_that_was_compiled_for_one(abele_cli, compiled):
    folder, flags = write_decoder(Path("m")), ["--memory", "150MiB", "--threads", 1, "--json"]
    Path("p.txt").write_text("hi\n" * 9)
    compiled(folder, *flags)
    flags += ["--max-tokens", 4, "--temperature", 0]
    alone = abele_cli("generate", folder, "--prompt", "hi", *flags).check().out
    assert abele_cli("generate", folder, "--prompts", "p.txt", *flags).check().out == 9 * alone


def test_a_copy_of_a_decoder_s_folder_generates_without_a_compiler(abele_cli, compiled):
    flags = ["--prompt", "hi", "--max-tokens", 4, "--temperature", 0, "--json"]
    expected = abele_cli("generate", write_decoder(Path("first")), *flags).check().out
    Path("first/tokenizer.json").rename("tokenizer.json")
    compiled("first", "--json")
    Path("tokenizer.json").rename("first/tokenizer.json")
    shutil.copytree("first", "second")
    shutil.rmtree("first")
    assert abele_cli("generate", "second", *flags).check().out == expected


def test_what_cannot_be_compiled_ahead_is_refused(abele_cli, monkeypatch):
    monkeypatch.setattr(Budget, "isolates", False)
    path = models.save(models.layer(), "m.onnx")
    abele_cli("compile", path).refused(1, "--input", "--bound")
    abele_cli("compile", path, "--loss", "mse").refused(2, "give its --data")
    abele_cli("compile", path, "--data", "d", "--chat").refused(2, "--chat is no flag of", "train")
    bounded = path, "--bound", "N=2", "--threads", 1
    abele_cli("compile", *bounded, "--memory", "99MiB").refused(77, "is 116MiB, set by linking")
    monkeypatch.setenv("ABELE_CACHE_DIR", path)
    monkeypatch.setattr(Model, "_kernels", lambda *_: {})
    abele_cli("compile", *bounded).refused(1, "cannot write to the cache")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_shows_what_is_being_compiled(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", -1)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(terminal, "get_terminal_size", lambda: os.terminal_size((17, 1)))
    with terminal.showing_activity():
        report("compiling kernel 1 of 2")
        terminal.say("abele", "note", "done")
    shown = "\rabele: compiling\x1b[K\r\x1b[K" * is_terminal
    assert capsys.readouterr().err == f"{shown}abele: note: done\n"
