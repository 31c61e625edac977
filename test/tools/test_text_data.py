"""`train`, `run` and `plan` on text, with a tokenizer of whole words whose numbers are known."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from helpers.decoders import Stepper, Tiny
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from abele import ModelError, Options
from abele.session.budget import Budget, Minimum
from abele.session.data.text.encoding import TextSettings
from abele.session.data.text.examples import TextExamples
from abele.session.data.text.tokens import TokenFile
from abele.session.data.writing import ArrayWriter
from abele.session.model import Model
from abele.session.programs import ProgramCache
from abele.session.text.tokenizer import TextTokenizer

WORDS = ["<pad>", "<s>", "</s>", "?", "user", "assistant", *"abcdefgh<>/s"]
PAD, START, END, _, USER, ASSISTANT, A, B, C, D = range(10)
TEMPLATE = "{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<s> assistant {% endif %}"
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 3)).astype(np.float32)
DECODER = Tiny(vocabulary=len(WORDS), layers=1, heads=2, kv_heads=2, embedding="learned")


def write_folder(name, model, frame, **config):
    (folder := Path(name)).mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(WORDS[:3])
    special = [("<s>", START), ("</s>", END)]
    tokenizer.post_processor = processors.TemplateProcessing(frame, special_tokens=special)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "</s>", "pad_token": "<pad>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(config))


def write_classifier(names=("bad", "So so", "good"), rows="n", length="m", output="logits"):
    """A model whose logits are the sum of its tokens' rows in `TABLE`."""
    shape, table = f"[{rows}, {length}]", TABLE[:, : len(names)]
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18]>
        g (int64{shape} input_ids, int64{shape} attention_mask, int64{shape} token_type_ids)
            => (float[{rows}, {len(names)}] {output})
            <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
            ids = Add(input_ids, token_type_ids)
            each = Gather(table, ids)
            real = Cast<to = 1>(attention_mask)
            mask = Unsqueeze(real, two)
            kept = Mul(each, mask)
            {output} = ReduceSum<keepdims = 0>(kept, one)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    write_folder("classifier", model, "<s> $A </s>", id2label=dict(enumerate(names)))


@pytest.fixture(autouse=True)
def _folders(in_tmp_path):
    write_folder("lm", DECODER.model(), "<s> $A", max_position_embeddings=DECODER.context)
    write_classifier()


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return Path(name)


def texts_of(count, longest=9):
    rng = np.random.default_rng(count)
    return [" ".join(rng.choice([*"abcdefgh"], n)) for n in rng.integers(1, longest + 1, count)]


def ids_of(text):
    return [WORDS.index(word) for word in text.split()]


def chat(*turns):
    roles = ["user", "assistant"] * len(turns)
    return {"messages": [{"role": x, "content": y} for x, y in zip(roles, turns, strict=False)]}


def losses(logits, labels):
    return np.log(np.exp(logits).sum(-1)) - np.asarray(logits)[range(len(labels)), labels]


def logged(kind):
    records = map(json.loads, Path("log").read_text().splitlines())
    return [record["loss"] for record in records if record["kind"] == kind]


def tokenized(model, records, loss="cross-entropy", **settings):
    return TokenFile(Model(model), write_lines("d.jsonl", records), TextSettings(**settings), loss)


@pytest.fixture
def programs(monkeypatch):
    """The shape of the tokens in each program that is loaded."""
    shapes, load = [], ProgramCache._load

    def counting(self, identity, request):
        shapes.append(request.shapes["input_ids"])
        return load(self, identity, request)

    monkeypatch.setattr(ProgramCache, "_load", counting)
    return shapes


def test_labels_are_shifted_and_masked_for_each_form():
    records = [
        {"text": "a b"},
        {"prompt": "a b", "completion": " c"},
        chat("a", "b", "c", "d", "a"),
    ]
    with tokenized("lm", records) as file:
        batch = TextExamples(file, 3, keeps_order=True).batch(0)
    turns = [[START, USER, x, END, START, ASSISTANT, y, END] for x, y in ((A, B), (C, D))]
    ids = [[START, A, B], [START, A, B, C], [*turns[0], *turns[1]][:-1]]
    x = -100
    labels = [[A, B, END], [x, x, C, END], [x, x, x, x, x, B, END, x, x, x, x, x, x, D, END]]
    assert batch["input_ids"].tolist() == [row + [PAD] * (15 - len(row)) for row in ids]
    assert batch["labels"].tolist() == [row + [x] * (15 - len(row)) for row in labels]
    assert (batch["attention_mask"] == (batch["input_ids"] != PAD)).all()
    assert batch["position_ids"].tolist() == [[*range(15)]] * 3
    assert batch["past_key_values.0.key"].shape == (3, 2, 0, 8)


def test_what_a_user_wrote_is_never_a_control_token():
    records = [{"text": "a </s> <s>"}, {"prompt": "</", "completion": "s>"}, chat("</s>", "<s> a")]
    with tokenized("lm", records) as file:
        counts = [(x.tolist().count(START), x.tolist().count(END)) for x in file.tokens(range(3))]
    assert counts == [(1, 0), (1, 0), (2, 1)]


def test_long_texts_are_cut_and_counted():
    records = [{"text": "a b"}, {"text": "c d " * 5000}, {"prompt": "a b c", "completion": " d"}]
    with tokenized("lm", records, max_length=4) as file:
        assert [x.tolist() for x in file.labels(range(2))] == [[A, B, END], [C, D, C]]
        assert file.tally.notes == [
            "2 of the 3 texts in d.jsonl were cut to 4 tokens",
            "1 of the 3 texts in d.jsonl was left out for having no token to predict, from line 3",
        ]
    with tokenized("lm", records) as file:
        assert file.tally.longest == DECODER.context - 1
    with tokenized("classifier", [{"text": "a b c", "label": 0}], max_length=4) as file:
        assert file.tokens([0])[0].tolist() == [START, A, B, END]


def test_an_epoch_has_each_text_once_in_seeded_batches_of_similar_length():
    texts = texts_of(203, longest=40)

    def epoch(number, seed, **replica):
        data = TextExamples(file, 4, seed, **replica)
        batches = [data.batch(n)["input_ids"] for n in range(number * 51, number * 51 + 51)]
        assert all(batch[:, -1].any() for batch in batches)
        return [[row[row != PAD].tolist() for row in batch] for batch in batches]

    with tokenized("lm", texts) as file:
        first = epoch(0, 1)
        assert sorted(row for x in first for row in x) == sorted([START, *ids_of(x)] for x in texts)
        widths = [max(map(len, batch)) for batch in first]
        assert 4 * sum(widths) < 1.15 * file.tally.tokens
        assert widths[:8] != sorted(widths[:8], reverse=True)
        assert epoch(0, 1) == first
        assert first not in (epoch(1, 1), epoch(0, 2))
        halves = (epoch(0, 1, rank=rank, replicas=2) for rank in (0, 1))
        assert [a + b for a, b in zip(*halves, strict=True)] == first


def test_a_language_model_trains_and_runs_in_one_program_each(abele_cli, programs):
    texts, stepper = texts_of(7), Stepper(DECODER.model())
    Path("d.txt").write_text("\n".join(texts))
    logits = [stepper.logits([START, *ids_of(text)]) for text in texts]
    each = [losses(x, [*ids_of(text), END]) for x, text in zip(logits, texts, strict=True)]
    flags = "--data", "d.txt", "--validation", "d.txt", "--batch-size", 3, "--no-shuffle"
    flags += "--train", "head.weight", "--optimizer", "sgd", "--lr", 0, "--log", "log"
    abele_cli("train", "lm", *flags, "--output", "t.onnx").check()
    expected = [np.concatenate(each[n : n + 3]).mean() for n in (0, 3, 6)]
    np.testing.assert_allclose(logged("train"), expected, 1e-5)
    np.testing.assert_allclose(logged("validation"), np.concatenate(each).mean(), 1e-5)

    abele_cli("run", "lm", "--input", "d.txt", "--batch-size", 3, "--output", "y.npz").check()
    longest = max(map(len, logits))
    with np.load("y.npz") as found:
        assert found.files == ["logits", "attention_mask"]
        expected = [np.pad(x, ((0, longest - len(x)), (0, 0))) for x in logits]
        np.testing.assert_allclose(found["logits"], expected, atol=1e-5)
        assert (found["attention_mask"] == np.any(expected, -1)).all()
    assert [length.symbol.high for _, length in programs] == [longest] * 3


def write_reviews(count=21):
    texts = texts_of(count)
    names = ["BAD", "so_so", " good", "0", "1.0", "2"]
    rows = [f"{names[n % 6]};{text}" for n, text in enumerate(texts)]
    Path("d.csv").write_text("\n".join(["Stars;Review", *rows]))
    return np.array([TABLE[[START, *ids_of(x), END]].sum(0) for x in texts]), np.arange(count) % 3


COLUMNS = "--text-column", "review", "--label-column", "stars"
TRAIN = "train", "classifier", "--data", "d.csv", *COLUMNS, "--output", "t.safetensors"


def test_a_classifier_resumes_with_the_same_batches_and_notices_other_data(abele_cli):
    logits, labels = write_reviews()
    abele_cli(*TRAIN, "--validation", "d.csv", "--lr", 0, "--log", "log").check()
    np.testing.assert_allclose(logged("validation"), losses(logits, labels).mean(), 1e-5)

    assert json.loads(abele_cli("plan", *TRAIN[1:-2], "--json").check().out)["steps"] == 3

    abele_cli(*TRAIN, "--steps", 7).check()
    whole = Path("t.safetensors").read_bytes()
    for steps in (4, 7):
        abele_cli(*TRAIN, "--steps", steps, "--checkpoint", "c", "--resume").check()
    assert Path("t.safetensors").read_bytes() == whole
    resume = *TRAIN, "--steps", 9, "--checkpoint", "c", "--resume"
    assert "is now 21 texts, cut to 5," in abele_cli(*resume, "--max-length", 5).err
    Path("d.csv").write_text(Path("d.csv").read_text().replace("BAD", "good", 1))
    assert "the checksum of --data was" in abele_cli(*resume).err


def test_under_a_budget_a_child_tokenises_and_the_smallest_budget_has_room_for_it(monkeypatch):
    model, path = Model("lm"), write_lines("d.jsonl", ["a b"])
    model.budget = Budget(Options(memory="1GiB"))
    monkeypatch.setattr(TextTokenizer, "expected_bytes", lambda _: 150 << 20)
    monkeypatch.setattr(TextTokenizer, "__init__", None)
    with TokenFile(model, path, TextSettings(), "cross-entropy") as file:
        assert file.labels([0])[0].tolist() == [A, B, END]
    assert re.search(r"is 4\d\dMiB, set by tokenising", str(model.budget.refusal([Minimum(0, "")])))


@pytest.mark.parametrize("sizes", [{}, {"rows": 4, "length": 12}])
def test_a_run_gives_a_row_for_each_text_in_order(abele_cli, sizes):
    write_classifier(**sizes)
    logits, _ = write_reviews()
    abele_cli("run", "classifier", "--input", "d.csv", *COLUMNS, "--output", "y.npy").check()
    np.testing.assert_allclose(np.load("y.npy"), logits, atol=1e-5)


def test_rows_that_are_short_on_several_axes_are_padded_with_zeros():
    rows = [np.ones((2, 1, 1)), np.full((2, 2, 2), 2.0)]
    with ArrayWriter(Path("y.npy"), ["y"], []) as writer:
        writer.place("y", (2, 2, 3, 3), [1, 0], rows)
        writer.commit()
    expected = [np.pad(x, ((0, 0), *[(0, 3 - x.shape[1])] * 2)) for x in rows[::-1]]
    np.testing.assert_array_equal(np.load("y.npy"), expected)


def test_numerals_are_names_where_classes_have_them_and_one_output_is_a_number():
    records = [{"text": "a", "label": label} for label in (1, "3", 2.0)]
    write_classifier(names=["1", "2", "3"])
    with tokenized("classifier", records) as file:
        assert TextExamples(file, 3).batch(0)["labels"].tolist() == [0, 2, 1]
        assert "labels in d.jsonl are names" in file.tally.notes[0]
    write_classifier(names=["score"])
    with tokenized("classifier", records, "mse") as file:
        assert TextExamples(file, 3).batch(0)["labels"].tolist() == [[1.0], [3.0], [2.0]]


@pytest.mark.parametrize(
    ("model", "record", "flags", "message"),
    [
        (
            "classifier",
            {"text": "a", "label": "god"},
            [],
            "line 1: the model has no class 'god'; d",
        ),
        ("classifier", {"text": "a", "label": 3}, [], "or a number from 0 to 2"),
        ("classifier", {"text": "a", "label": True}, [], "no class 'True'"),
        ("classifier", {"text": "a"}, [], "has 'text'; choose other names with --text-column and"),
        ("classifier", {"text": "a"}, ["--max-length", 2], "--max-length must be at least 3"),
        ("lm", chat("a"), [], "no text in d.jsonl has a token to predict"),
        ("lm", {"text": "a"}, ["--loss", "mse"], "leave out --loss"),
        ("lm", {"text": "a"}, ["--label-column", "x"], "--label-column is for classifiers"),
        ("lm", {"text": "a b c"}, ["--bound", "length=2"], "outside the bound length=0:2"),
        ("lm", {}, ["--data", "d.npz", "--max-length", 4], "are for a .jsonl, .csv or .txt"),
        ("m.onnx", {"text": "a"}, [], "--loss is needed"),
        ("m.onnx", {"text": "a"}, ["--loss", "mse"], "the model has no tokenizer.json beside it"),
    ],
)
def test_a_mistake_gets_one_message(abele_cli, model, record, flags, message):
    Path("m.onnx").write_bytes(Path("classifier/model.onnx").read_bytes())
    write_lines("d.jsonl", [record])
    assert (
        message in abele_cli("train", model, "--data", "d.jsonl", "--output", "t.onnx", *flags).err
    )
    assert not Path("t.onnx").exists()


def test_a_tokenizer_and_a_configuration_that_do_not_fit_are_named(abele_cli):
    write_reviews()
    config = {"architectures": ["GPT2ForSequenceClassification"], "vocab_size": C}
    Path("classifier/config.json").write_text(json.dumps(config))
    run = "run", "classifier", "--input", "d.csv", *COLUMNS, "--output", "y.npy"
    assert re.search(r"line 2: the text has the token \d+, and", abele_cli(*run).err)
    with tokenized("classifier", ["a", "a b"], None) as file:
        assert "no pad_token_id, so padding may change" in file.tally.notes[0]


@pytest.mark.parametrize("key", ["vocab_size", "pad_token_id", "max_position_embeddings"])
def test_a_setting_that_is_no_whole_number_is_named(key):
    Path("lm/config.json").write_text(json.dumps({key: "8"}))
    with pytest.raises(ModelError, match=rf"config\.json: {key} must be a whole number, got '8'"):
        tokenized("lm", ["a"])


def test_a_pad_token_that_the_model_lacks_is_passed_over_only_where_padding_is_never_read():
    config = {"vocab_size": len(WORDS), "pad_token_id": len(WORDS), "n_positions": 8.0}
    for model in ("lm", "classifier"):
        Path(model, "config.json").write_text(json.dumps(config))
    with tokenized("lm", ["a b"]) as file:
        assert (file.tally.pad, file.tally.limit) == (PAD, 8)
    with pytest.raises(ModelError, match=r"config\.json: pad_token_id is 18"):
        tokenized("classifier", ["a b"], None)


def test_inputs_with_a_default_are_fed_too():
    model = DECODER.model()
    empty = np.zeros((1, 2, 0, 8), np.float32)
    names = "past_key_values.0.key", "past_key_values.0.value"
    model.graph.initializer.extend(onnx.numpy_helper.from_array(empty, name) for name in names)
    write_folder("lm", model, "$A")
    with tokenized("lm", ["a b", "c"], None) as file:
        assert [info.name for info in file.inputs.results] == ["logits"]
        assert file.inputs.bounds(2) == {"length": (1, 2), "past": (0, 0)}


def test_a_model_without_a_head_is_told_what_it_needs(abele_cli):
    write_classifier(output="sentence_embedding")
    write_reviews()
    assert "--task text-classification --labels" in abele_cli(*TRAIN).err
