"""The data of the fine-tuning tutorial."""

import json
import runpy
from pathlib import Path

import pytest


@pytest.mark.usefixtures("in_tmp_path")
def test_the_chats_are_answered_in_words_and_not_by_signatures(root):
    runpy.run_path(str(root / "examples/language_model/prepare.py"))
    lines, held_out = (Path(f"{x}.jsonl").read_text().splitlines() for x in ("chats", "held_out"))
    assert len(lines) > 100
    assert len(held_out) == 16
    assert set(lines).isdisjoint(held_out)
    answers = [json.loads(line)["messages"][1]["content"] for line in lines + held_out]
    assert [text for text in answers if not text or "->" in text] == []
