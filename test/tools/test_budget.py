"""The commands under a budget, measured from outside."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models

import abele
from abele.frontend.onnx.model import read_model
from abele.session import budget as budgets
from abele.support.files.space import is_in_memory
from abele.support.sizes import MIB, parse_size

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ABELE = [sys.executable, "-m", "abele.tools.main"]
WIDTH = 2048


def chain(layers, folder):
    """Square matrices of 16 MiB, which are stored beside the model."""
    rng = np.random.default_rng(0)
    weight = (rng.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5
    weights = {f"w{n}": np.roll(weight, n, 0) for n in range(layers)}
    nodes = "\n".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(layers))
    graph = f"chain (float[N, {WIDTH}] x0) => (float[N, {WIDTH}] x{layers}) {{ {nodes} }}"
    path = models.save(models.parse(graph, **weights), folder / "chain.onnx")
    x = rng.standard_normal((6, WIDTH), np.float32)
    np.savez(folder / "x.npz", x0=x, labels=x[::-1])
    np.save(folder / "y.npy", np.linalg.multi_dot([x, *weights.values()]))
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    yield (path := chain(14, tmp_path_factory.mktemp("large")))
    path.unlink()


@pytest.fixture
def measure(root):
    if sys.platform != "linux":
        pytest.skip("memory is measured through /proc")
    return runpy.run_path(str(root / "benchmarks/resident.py"))["measure"]


def assert_uncached(path):
    if shutil.which("fincore") and not is_in_memory(Path(path)):
        cached = subprocess.check_output(["fincore", "-bno", "RES", path])
        assert int(cached) < MIB


def test_the_smallest_budget_is_named_and_then_kept(large, measure, abele_cli):
    flags = [large, "--input", large.parent / "x.npz", "--threads", 2]
    refusal = abele_cli("run", *flags, "--output", "y.npy", "--memory", "10MB")
    refusal.refused(77, "the smallest budget that works is", "tensor '")
    assert os.listdir() == []
    (smallest,) = re.findall(r"\d+MiB", refusal.err)
    plan = json.loads(abele_cli("plan", *flags, "--memory", smallest, "--json").check().out)
    usage = measure([*ABELE, "run", *flags, "--output", "y.npy", "--memory", smallest])
    assert usage.code == 0
    assert usage.peak <= plan["peak_bytes"] <= plan["minimum_bytes"] == parse_size(smallest)
    assert plan["peak_bytes"] <= usage.peak + 48 * MIB
    assert 0 < plan["read_bytes"] <= 1.05 * (large.stat().st_size - plan["resident_bytes"])
    assert plan["disk_bytes"] == plan["written_bytes"] == 0
    assert_uncached(large)
    np.testing.assert_allclose(np.load("y.npy"), np.load(large.parent / "y.npy"), atol=1e-4)


SCRIPT = """
import sys, abele, numpy as np
print("once")
x, y = np.load(sys.argv[1] + "/x.npz")["x0"], np.load(sys.argv[1] + "/y.npy")
options = abele.Options(memory="260MiB", threads=2)
session = abele.InferenceSession(sys.argv[1] + "/chain.onnx", options)
for rows in (6, 3, 6):
    assert np.allclose(session.run(None, {"x0": x[:rows]})[0], y[:rows], atol=1e-4)
assert not {"xdsl", "onnx", "numba"} & sys.modules.keys()
"""


def test_a_script_without_a_guard_compiles_a_second_shape_inside_the_budget(large, measure):
    Path("script.py").write_text(SCRIPT)
    with open("out", "w") as out:
        usage = measure([sys.executable, "script.py", large.parent], stdout=out)
    assert (usage.code, Path("out").read_text()) == (0, "once\n")
    assert usage.peak <= 260 * MIB


def test_training_resumes_and_exports_inside_the_budget(measure, abele_cli, tmp_path):
    flags = [chain(5, tmp_path), "--data", "x.npz", "--loss", "mse", "--lr", 1e-5, "--threads", 2]
    flags += ["--batch-size", 3, "--checkpoint", "kept", "--resume"]
    abele_cli("train", *flags, "--steps", 1, "--output", "first.safetensors").check()
    shutil.copytree("kept", "free")
    flags += ["--steps", 2, "--validation", "x.npz"]
    abele_cli("train", *flags, "--checkpoint", "free", "--output", "free.onnx").check()
    usage = measure([*ABELE, "train", *flags, "--output", "kept.onnx", "--memory", "256MiB"])
    assert usage.code == 0
    assert usage.peak <= 256 * MIB
    for path in ("chain.onnx", "kept.onnx", "kept/checkpoint.safetensors"):
        assert_uncached(path)
    kept, free = (read_model(f"{name}.onnx").weights for name in ("kept", "free"))
    for name, weight in free.items():
        np.testing.assert_allclose(kept[name].read(), weight.read(), atol=1e-6)


def test_a_model_that_will_not_fit_is_planned_for_what_is_available(large, abele_cli, monkeypatch):
    monkeypatch.setattr(budgets, "_TIGHT", 0)
    monkeypatch.setattr(budgets, "available_bytes", lambda: 230 * MIB)
    with pytest.warns(UserWarning, match="more memory than is available, so it is planned for"):
        (y,) = abele.InferenceSession(large, abele.Options(threads=2)).run(
            None, {"x0": np.load(large.parent / "x.npz")["x0"]}
        )
    np.testing.assert_allclose(y, np.load(large.parent / "y.npy"), atol=1e-4)
    monkeypatch.setattr(budgets, "available_bytes", lambda: 50 * MIB)
    flags = ["--input", large.parent / "x.npz", "--output", "y.npy", "--threads", 2]
    abele_cli("run", large, *flags).refused(77, "too little memory is available")


@pytest.fixture
def training():
    np.savez("d.npz", **models.examples(20))
    return [
        models.save(models.classifier(), "m.onnx"),
        "--data",
        "d.npz",
        "--loss",
        "cross-entropy",
    ]


def test_too_little_disk_space_is_refused_before_the_first_step(training, abele_cli, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=300)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    flags = ["--output", "t.onnx", "--checkpoint", "saved", "--log", "log"]
    abele_cli("train", *training, *flags).refused(1, "has 300 B free", "model and", "checkpoints")
    abele_cli("run", "m.onnx", "--input", "d.npz", "--output", "y.npz").refused(1, "the results")
    assert not {"log", "t.onnx", "y.npz"} & set(os.listdir())


def test_a_plan_counts_what_the_whole_run_will_write(training, abele_cli):
    Path("c.toml").write_text("[optimizer_state]\nremote = true")
    flags = ["--config", "c.toml", "--epochs", 2, "--checkpoint", "saved", "--checkpoint-every", 4]
    plan = json.loads(abele_cli("plan", *training, *flags, "--json").check().out)
    slices = 2 * 4 * (4 * 3 + 3)
    assert (plan["steps"], plan["read_bytes"], plan["written_bytes"]) == (6, slices, slices)
    # Two moments of two weights, each with a shadow until its step is known to be good.
    assert plan["disk_bytes"] == 2 * 4 * 4096
    saved = plan["total_written_bytes"] - 6 * slices - os.path.getsize("m.onnx")
    assert 2 * 1.5 * slices <= saved < 2 * 2 * slices
    assert plan["peak_bytes"] == sum(plan["peak_parts"].values())
    assert not Path("saved").exists()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_names_stay_text(abele_cli):
    name, model = '</title></svg><script src="x">&amp;', models.layer(2)
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    path = models.save(model, "<img src=x>.onnx")
    abele_cli("plan", path, "--html", "plan.html").check()
    page = Page(Path("plan.html").read_text(encoding="utf-8"))
    assert "svg" in page.tags
    assert not {"script", "img", "link"} & page.tags
    assert not {"src", "href"} & page.attributes
    assert page.text.count(name) > 2
    abele_cli("plan", path, "--html", path).refused(2, "would overwrite")
    abele_cli("plan", path, "--memory", "lots").refused(2, "--memory must be a size")
