"""The edits in the tutorial on adding an op and a pass apply, and then its tests pass."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path


def apply(diff, package):
    heading, body = diff.split("\n", 1)
    path = package / heading[4:]
    text = "\n" + (path.read_text() if heading.startswith("---") else "")
    for hunk in body.split("@@\n"):
        old, new = (
            "\n" + "".join(line[1:] for line in hunk.splitlines(True) if line[0] in (" ", sign))
            for sign in "-+"
        )
        assert text.count(old) == 1, (heading, old)
        text = text.replace(old, new)
    path.write_text(text[1:])


def test_the_tutorial_works(root, tmp_path):
    package = tmp_path / "abele"
    for name in ("test", *(path.parent.name for path in root.glob("*/__init__.py"))):
        shutil.copytree(root / name, package / name)
    for name in ("__init__.py", "pyproject.toml"):
        shutil.copy(root / name, package)
    (package / "build").mkdir()
    (package / "build" / "cache").symlink_to(os.environ["ABELE_CACHE_DIR"])
    page = (root / "docs/internals/extending.md").read_text(encoding="utf-8")
    for diff in re.findall(r"```diff\n(.*?)```", page, re.DOTALL):
        apply(diff, package)

    (commands,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    for program, *arguments in map(shlex.split, commands.splitlines()):
        outcome = subprocess.run(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=package,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
