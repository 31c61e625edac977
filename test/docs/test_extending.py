"""The tutorial on extending quotes the example plugin, and its commands and its script work."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.plugins import installed, write_plugin

from abele import extend

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugin"
PAGE = (ROOT / "docs/internals/extending.md").read_text(encoding="utf-8")


def blocks(languages):
    return re.findall(rf"```(?:{languages})\n(.*?)```", PAGE, re.DOTALL)


def test_the_excerpts_are_the_example():
    files = (path for suffix in ("py", "toml", "mlir") for path in EXAMPLE.rglob(f"*.{suffix}"))
    source = "\n".join(path.read_text(encoding="utf-8") for path in files)
    assert [x for x in blocks("python|toml|mlir") if x not in source] == blocks("python")[-1:]


def test_the_commands_work(tmp_path, monkeypatch, abele_cli):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "plugin"))
    site = write_plugin("site", "abele_softsign", Path("abele_softsign.py").read_text())
    for name, first in (("PYTHONPATH", site), ("PATH", Path(sys.executable).parent)):
        monkeypatch.setenv(name, str(first), prepend=os.pathsep)
    with installed(site):
        for program, *arguments in map(shlex.split, "".join(blocks("sh")).splitlines()):
            if program == "python":
                runpy.run_path(*arguments)
            elif program == "abele":
                printed = abele_cli(*arguments).check().out
            else:
                subprocess.run([program, *arguments], check=True)
    assert "graph-simplify,example-recognize-softsign," in printed


@pytest.mark.usefixtures("in_tmp_path")
def test_the_script_works():
    with installed():
        exec(blocks("python")[-1], names := {"__name__": "__main__"})
    np.testing.assert_allclose(names["y"], [[-2, -1, 3]])


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs/reference/extend.md").read_text(encoding="utf-8")
    assert set(extend.__all__) <= set(re.findall(r"`(\w+)[`(]", page))
