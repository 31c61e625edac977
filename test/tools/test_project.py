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
import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from helpers import small_models as models

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_an_installed_wheel_adds_only_abele_and_runs(root, tmp_path):
    (sdist,) = SdistBuilder(str(root)).build(directory=str(tmp_path))
    with tarfile.open(sdist) as archive:
        archive.extractall("source", filter="data")
    (source,) = (tmp_path / "source").iterdir()
    (wheel,) = WheelBuilder(str(source)).build(directory=str(tmp_path), versions=["standard"])

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    venv.create("env", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-deps", "--no-index", wheel], env=environment, check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["abele"]

    # The dependencies are borrowed. Python does not follow that folder's link to the checkout.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    np.savez("x.npz", x=models.rows(2))
    run = ["run", models.save(models.layer(), "m.onnx"), "--input", "x.npz", "--output", "y.npz"]
    subprocess.run(["env/bin/abele", *run], env=environment, check=True)
    np.testing.assert_array_equal(np.load("y.npz")["y"], models.layer_result(models.rows(2)))


def test_the_wheel_and_the_type_checker_have_every_source_folder(root):
    tools = tomllib.loads((root / "pyproject.toml").read_text())["tool"]
    folders = {path.parent.name for path in root.glob("*/__init__.py")}
    assert folders <= set(tools["hatch"]["build"]["targets"]["wheel"]["only-include"])
    assert folders <= set(tools["pyright"]["include"])


def test_the_demo_learns_the_digits(root, capsys):
    runpy.run_path(str(root / "examples/digits/demo.py"), run_name="__main__")
    assert float(re.search(r"accuracy: +([\d.]+)%", capsys.readouterr().out)[1]) > 98


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/reference/python.md", "docs/guide/running.md", "docs/guide/training.md"],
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
