"""What a newcomer meets first: the wheel, the demo and the docs."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
from pathlib import Path

import numpy as np
import onnx
import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from helpers import small_models as models

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def build_wheel(source):
    (wheel,) = WheelBuilder(str(source)).build(directory=os.getcwd(), versions=["standard"])
    return wheel


def run_outside(*command):
    """The output of a command that cannot see the checkout, and has `env/bin` first on its path."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    folders = Path("env/bin").absolute(), Path(sys.executable).parent, os.environ["PATH"]
    variables["PATH"] = os.pathsep.join(map(str, folders))
    outcome = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    return outcome.stdout


def install(root, tmp_path, *other_wheels):
    """Makes `env`, with a wheel of abele from its sdist. Gives the names that were installed."""
    (sdist,) = SdistBuilder(str(root)).build(directory=str(tmp_path))
    with tarfile.open(sdist) as archive:
        archive.extractall("source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    venv.create("env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--quiet"]
    run_outside(*pip, "--no-deps", "--no-index", build_wheel(source), *other_wheels)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    names = [path.name for path in site.iterdir() if path.suffix != ".dist-info"]
    # The dependencies are borrowed. Python does not follow that folder's link to the checkout.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return names


def test_an_installed_wheel_adds_only_abele_and_runs(root, tmp_path):
    assert install(root, tmp_path) == ["abele"]
    np.savez("x.npz", x=models.rows(2))
    run = ["run", models.save(models.layer(), "m.onnx"), "--input", "x.npz", "--output", "y.npz"]
    run_outside("env/bin/abele", *run)
    np.testing.assert_array_equal(np.load("y.npz")["y"], models.layer_result(models.rows(2)))
    run_outside("env/bin/python", "-c", "import abele.onnxruntime.capi")


BUDGETED = """
import sys, abele, numpy as np
options = abele.Options(memory="400MiB", extra_passes={"import-onnx": "example-recognize-softsign"})
np.save("budget.npy", abele.InferenceSession("model.onnx", options).run(None, np.load("x.npz"))[0])
assert not {"abele_softsign", "numba", "onnx", "xdsl"} & sys.modules.keys()
"""


def test_the_example_plugin_runs_and_trains_beside_an_installed_wheel(root, tmp_path):
    def weights_of(path):
        tensors = onnx.load(path).graph.initializer
        return {x.name: onnx.numpy_helper.to_array(x).astype(np.float64) for x in tensors}

    def result(first, second):
        product = data["x"] @ first
        return product / (1 + abs(product)) @ second

    def slope(name, nudge):
        ends = (result(**weights | {name: weights[name] + d}) for d in (nudge, -nudge))
        above, below = (np.mean((y - data["labels"]) ** 2) for y in ends)
        return (above - below) / (2 * nudge.max())

    example = root / "examples/plugin"
    install(root, tmp_path, build_wheel(example))
    runpy.run_path(str(example / "write_model.py"))
    data, weights = dict(np.load("data.npz")), weights_of("model.onnx")

    run_outside("env/bin/abele", "run", "model.onnx", "--input", "x.npz", "--output", "y.npz")
    run_outside("env/bin/python", "-c", BUDGETED)
    for y in (np.load("y.npz")["y"], np.load("budget.npy")):
        np.testing.assert_allclose(y, result(**weights), atol=1e-5)

    # One step at a rate of 1 takes the gradient itself from each weight.
    train = "env/bin/abele train model.onnx --data data.npz --loss mse --batch-size 32 --epochs 1"
    for output, budget in (("free.onnx", ""), ("budget.onnx", "--memory 400MiB")):
        run_outside(*f"{train} --optimizer sgd --lr 1 --output {output} {budget}".split())
        for name, new in weights_of(output).items():
            nudges = np.eye(new.size).reshape(-1, *new.shape) * 1e-6
            expected = np.reshape([slope(name, nudge) for nudge in nudges], new.shape)
            np.testing.assert_allclose(weights[name] - new, expected, atol=1e-5)

    opt = "env/bin/python", "-m", "xdsl.tools.xdsl_opt", example / "test/recognize.mlir"
    assert "example.softsign" in run_outside(*opt, "-p", "example-recognize-softsign")


def test_the_wheel_and_the_type_checker_have_every_source_folder(root):
    tools = tomllib.loads((root / "pyproject.toml").read_text())["tool"]
    folders = {path.parent.name for path in root.glob("*/__init__.py")}
    wheel = tools["hatch"]["build"]["targets"]["wheel"]
    assert folders <= {*wheel["only-include"], *wheel["hooks"]["custom"]["renamed"]}
    assert folders <= set(tools["pyright"]["include"])


def test_the_demo_learns_the_digits(root, capsys):
    runpy.run_path(str(root / "examples/digits/demo.py"), run_name="__main__")
    assert float(re.search(r"accuracy: +([\d.]+)%", capsys.readouterr().out)[1]) > 98


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reference/python.md",
        "docs/guide/onnxruntime.md",
        "docs/guide/running.md",
        "docs/guide/training.md",
    ],
)
def test_the_examples_in_the_docs_run(page, root, abele_cli, abele_opt):
    Path("examples").symlink_to(root / "examples")
    text = (root / page).read_text(encoding="utf-8")
    for line in re.findall(r"^abele(?:-opt)? +\S*(?: +\S+)*?\.(?:onnx|mlir).*", text, re.MULTILINE):
        program, *arguments = shlex.split(line, comments=True)
        {"abele": abele_cli, "abele-opt": abele_opt}[program](*arguments).check()
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(code, names := {})
    assert names["logits"].shape == (len(names["images"]), 10)


def test_the_generated_docs_are_current(root):
    for name, text in runpy.run_path(str(root / "docs/generate.py"))["pages"]().items():
        assert (root / "docs" / name).read_text(encoding="utf-8") == text, "run `make docs`"
