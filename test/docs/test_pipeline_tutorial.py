"""The commands in the tour of the passes run, and write the IR that it shows."""

import re
import shlex
from pathlib import Path

import pytest

from abele.compiler.pipeline import ITEMS


@pytest.fixture
def page(root):
    return (root / "docs/internals/pipeline.md").read_text(encoding="utf-8")


def test_it_names_every_pass(page):
    assert {item.kind.name for item in ITEMS} <= set(re.findall(r"[\w-]+", page))


@pytest.mark.usefixtures("in_tmp_path")
def test_the_excerpts_are_what_the_commands_write(page, root, abele_cli, abele_opt):
    Path("examples").symlink_to(root / "examples")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            for program, *arguments in map(shlex.split, block.splitlines()):
                {"abele": abele_cli, "abele-opt": abele_opt}[program](*arguments).check()
            continue
        written = map(str.strip, Path(arguments[-1]).read_text().splitlines())
        for line in block.splitlines():
            pattern = ".*".join(map(re.escape, line.strip().split("...")))
            assert line.strip() == "..." or any(re.fullmatch(pattern, x) for x in written), line
