"""Every pass has a lit test."""

import re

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
