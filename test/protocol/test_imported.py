"""The record of an imported model, `abele.json`."""

import json

import pytest

import abele
from abele.protocol.imported import ImportRecord, LinearLayer

RECORD = ImportRecord(
    task="text-generation",
    source="source",
    files=["model.safetensors"],
    keys={"a.weight": "a", "b.weight": "b"},
    saved={"a": "a", "b": "b"},
    layers={"a": LinearLayer("a", False)},
    head="a",
    new=[],
)


def test_a_record_reads_back(tmp_path):
    (tmp_path / "abele.json").write_text(RECORD.text())
    assert ImportRecord.of(tmp_path) == RECORD


@pytest.mark.parametrize(
    "changes",
    [
        {"format": None},
        {"task": None},
        {"files": "model.safetensors"},
        {"files": ["../model.safetensors"]},
        {"keys": {"a.weight": ["a"]}},
        {"saved": {"a": "a", "b": "a"}},
        {"saved": {"a": "a"}},
        {"layers": {"a": {"weight": "a", "is_transposed": "false"}}},
        {"head": 1},
        {"new": "ab"},
        {"longest": 0},
    ],
    ids=str,
)
def test_a_field_that_is_damaged_is_refused(changes, tmp_path):
    (tmp_path / "abele.json").write_text(json.dumps(json.loads(RECORD.text()) | changes))
    with pytest.raises(abele.ModelError, match=r"abele\.json is damaged"):
        ImportRecord.of(tmp_path)
