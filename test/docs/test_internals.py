"""The pages on the internals show what the commands write, and name only what exists."""

import re
import shlex
from pathlib import Path

import pytest

from abele.compiler.pipeline import ITEMS
from abele.lowering.to_tile import LowerToTilePass

PAGES = Path(__file__).parents[2] / "docs/internals"


def text_of(name):
    return (PAGES / name).read_text(encoding="utf-8")


def test_the_tour_names_every_pass():
    kinds = [*(item.kind for item in ITEMS), *LowerToTilePass.stages]
    assert {kind.name for kind in kinds} <= set(re.findall(r"[\w-]+", text_of("pipeline.md")))


@pytest.mark.parametrize("page", ["pipeline.md", "streaming.md", "transforms.md"])
@pytest.mark.usefixtures("in_tmp_path")
def test_the_excerpts_are_what_the_commands_write(page, root, abele_cli, abele_opt):
    Path("examples").symlink_to(root / "examples")
    blocks = re.findall(r"```(\w+)\n(.*?)```", text_of(page), re.DOTALL)
    assert blocks
    for language, block in blocks:
        if language == "sh":
            for program, *arguments in map(shlex.split, block.splitlines()):
                {"abele": abele_cli, "abele-opt": abele_opt}[program](*arguments).check()
        elif named := re.match(r"// (\w+\.mlir)\n", block):
            Path(named[1]).write_text(block)
        else:
            written = [line.strip() for line in Path(arguments[-1]).read_text().splitlines()]
            for line in filter("...".__ne__, map(str.strip, block.splitlines())):
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert any(re.fullmatch(pattern, x) for x in written), line


@pytest.mark.parametrize("page", ["architecture.md", "kernels.md", "streaming.md", "transforms.md"])
def test_the_files_and_classes_that_a_page_names_exist(page, root):
    files = [path for init in root.glob("*/__init__.py") for path in init.parent.rglob("*.py")]
    source = "\n".join(path.read_text(encoding="utf-8") for path in files)
    defined = set(re.findall(r"^(?:class )?(\w+)", source, re.MULTILINE))
    paths = "\n".join(f"/{path.relative_to(root)}" for path in files)
    for name in re.findall(r"`([\w/]+(?:/|\.py))`", text_of(page)):
        assert f"/{name}" in paths, name
    assert (
        set(re.findall(r"`([A-Z][A-Za-z_]+[A-Z]\w*)`", text_of(page))) - {"ConvTranspose"}
        <= defined
    )
