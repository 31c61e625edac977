"""Every pass has a lit test, and its place in the one that follows a training step."""

import re
from itertools import groupby

from abele.compiler.pipeline import ITEMS
from abele.lowering.to_tile import LowerToTilePass
from abele.tools.universe import UNIVERSE


def words_in_checked_commands(text):
    """The words in a lit file's commands, if FileCheck has something to match their output to."""
    commands = " ".join(re.findall(r"^// (?:RUN|DEFINE):(.*)", text, re.MULTILINE))
    has_checks = re.search(r"^ *// (?!RUN|DEFINE)[A-Z][A-Z0-9-]*:", text, re.MULTILINE)
    return re.findall(r"[\w-]+", commands) if has_checks and "filecheck" in commands else []


def test_every_pass_is_run_by_a_lit_test_with_checks(root):
    files = (root / "test/lit").rglob("*.mlir")
    named = {word for file in files for word in words_in_checked_commands(file.read_text())}
    assert sorted(UNIVERSE.all_passes.keys() - named) == []


def test_the_training_step_is_checked_after_every_pass_in_the_order_of_the_pipeline(root):
    expected = []
    for item in ITEMS:
        stages = item.kind.stages if item.kind is LowerToTilePass else ()
        expected += [kind.name for kind in (item.kind, *stages)]
    text = (root / "test/lit/compiler/training_step.mlir").read_text()
    # A label counts only if a check follows it, and a command runs the checks of its prefix.
    labels = re.findall(r"^// (\w+)-LABEL: IR after ([\w-]+):\n// \1(?:-NEXT|-NOT)?:", text, re.M)
    prefixes = ["CHECK", *re.findall(r"^// RUN:.* --check-prefix (\w+)", text, re.M)]
    checked = (name for prefix, name in labels if prefix in prefixes)
    assert [name for name, _ in groupby(checked)] == expected
