"""Records from text files, as people save them."""

import json

import pytest

from abele.session.data.text.lines import LONGEST_RECORD
from abele.session.data.text.records import read_records
from abele.support.errors import InputError

LABELLED = [("text", "label")]
FORMS = [("text",), ("prompt", "completion"), ("messages",)]


def read(folder, name, content, forms=LABELLED):
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    notes = []
    return list(read_records(path, forms, notes.append)), notes


CLEAN = 'text,label\n"Café, ""good""\nfun",yes\nDull; slow,no\n'


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (CLEAN, [2, 4]),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), [2, 4]),
        (CLEAN.replace("\n", "\r").encode("utf-16"), [2, 4]),
        (CLEAN.replace("é", "e\u0301"), [2, 4]),
        ('Label ;TEXT \nyes;"Café, ""good""\nfun"\nno;"Dull; slow"', [2, 4]),
        ('\ttext\tlabel\n0\t"Café, ""good""\nfun"\tyes\n1\tDull; slow\tno\n', [2, 4]),
        ('sep=|\ntext|label|\n"Café, ""good""\nfun"|yes|\n||\n\n  \nDull; slow|no|\n', [3, 8]),
        ('label, text\nyes, "Café, ""good""\nfun",\n no , Dull; slow ,\n', [2, 4]),
        ('Our "best reviews,\n,\n' + CLEAN, [4, 6]),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, content, lines):
    records, notes = read(tmp_path, "a.CSV", content)
    rows = [(record.text("text"), record.text("label")) for record in records]
    assert rows == [('Café, "good"\nfun', "yes"), ("Dull; slow", "no")]
    assert [record.place.line for record in records] == lines
    assert ["left out as a title" in note for note in notes] == [True] * (lines[0] == 4)


def test_one_column_keeps_its_commas_and_a_completion_its_space(tmp_path):
    records, _ = read(tmp_path, "a.csv", 'Text\nOne, two\n"Three, four"\n', FORMS)
    assert [record.text("text") for record in records] == ["One, two", "Three, four"]
    (record,), _ = read(tmp_path, "b.csv", "prompt,completion\nSky:, blue\n", FORMS)
    assert record.fields == {"prompt": "Sky:", "completion": " blue"}


def test_each_json_line_has_its_own_form(tmp_path):
    turn = {"Role": " USER", "content": "Hi", "name": "Al"}
    lines = [{"Text ": "a", "messages": None}, {"prompt": "b", "Messages": [turn]}, "c\xa0d"]
    content = "\r\n\r\n".join("\ufeff" + json.dumps(line) for line in lines)
    (first, second, third), notes = read(tmp_path, "a.jsonl", content, FORMS)
    assert (first.fields, third.fields, third.place.line) == ({"text": "a"}, {"text": "c\xa0d"}, 5)
    assert second.messages() == [{"role": "user", "content": "Hi", "name": "Al"}]
    assert third.text("text") == third.text("text") == "c\xa0d"
    assert ["line 5 has no-break spaces" in note for note in notes] == [True]


def test_a_plain_file_has_a_text_on_each_line(tmp_path):
    records, _ = read(tmp_path, "a.txt", '\ufeffText, "once" \r\n\r\n  twice\u2028over', FORMS)
    found = [(record.place.line, record.text("text")) for record in records]
    assert found == [(1, 'Text, "once"'), (3, "  twice\u2028over")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv is empty"),
        ("a.csv", "text,label\n", "holds no records"),
        ("a.csv", "Title\nbody;label\na;b\n", "line 2: a header must .* has 'body', 'label'"),
        ("a.csv", "text,label,Text\na,b,c\n", "line 1: both 'text' and 'Text'"),
        ("a.csv", "text,label,x;text;label\n", "line 1: the separator could be"),
        ("a.csv", "text,label\na,b\nc, d,e\n", "line 3: the row has 3 cells"),
        ("a.csv", "text,label,more\na,b,\nc,d,e,\n", "line 3: the row has 4 cells"),
        ("a.csv", "text,label,\na,b,c\n", "line 2: the row has 3 cells"),
        ("a.csv", "text,label\na\n", "line 2: the row has 1 cell,"),
        ("a.csv", "text,label\na, \n", "line 2: 'label' is empty"),
        ("a.csv", "text,label\na,b\ntext,label\n", "line 3: the header is repeated"),
        ("a.csv", 'text,label\na,b\n"c,d\ne,f\n', "line 3: the row's quotes do not match"),
        ("a.csv", "text,label\na,b\né,c\n".encode("cp1252"), "line 3: the byte 0xe9 .* as UTF-8"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "line 1: .*UTF-16 without a byte order mark"),
        ("a.csv", "version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        ("a.txt", "a\n", "line 1: .* a .txt file has only texts"),
        ("a.jsonl", '\n{"text": "a",}', r"line 2: this is not valid JSON \(.* character 1[34]"),
        ("a.jsonl", '[{"text": "a"}]', "line 1: this is no JSON object"),
        ("a.jsonl", '{"text": "a"}', "needs 'text' and 'label', and this one has 'text'"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "'text' is given twice"),
        ("a.json", "{}", "cannot tell the format"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "text\tlabel\n", "how a .csv file starts"),
        ("a.txt", '{"text": "a"}\n', "how a .jsonl file starts"),
        ("a.jsonl", '{"text": "a", "prompt": "b", "completion": "c"}', "could be read by 'text'"),
        ("a.jsonl", '{"text": 4}', "'text' must be a text in quotes, got 4"),
        ("a.jsonl", r'{"text": "\ud83d"}', "half a character"),
        ("a.jsonl", '{"messages": [{"from": "human"}]}', "message 1 must be an object with"),
        ("a.jsonl", '{"messages": [{"role": "asistant", "content": ""}]}', "mean 'assistant'"),
    ],
)
def test_a_doubtful_record_is_refused(tmp_path, name, content, message):
    def contents():
        (record,), _ = read(tmp_path, name, content, FORMS)
        return record.text("text") if "text" in record.fields else record.messages()

    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        contents()


def test_a_record_has_a_limit(tmp_path):
    (record,), _ = read(tmp_path, "a.txt", "é" * LONGEST_RECORD + "\n", FORMS)
    assert len(record.text("text")) == LONGEST_RECORD
    with pytest.raises(InputError, match="line 2: the record has over 1,000,000 characters"):
        read(tmp_path, "a.txt", "a\n" + "a" * (LONGEST_RECORD + 1), FORMS)
    with pytest.raises(InputError, match="line 2: the record has over 1,000,000 characters"):
        read(tmp_path, "a.csv", 'text\n"' + ("a" * 999 + "\n") * 1001, FORMS)
