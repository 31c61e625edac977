"""`abele generate`, and `abele plan` on a decoder."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import small_models as models
from helpers.decoder_folders import CHATTY, END, byte_tokenizer, write_decoder, write_text_files
from helpers.decoders import Stepper, Tiny

from abele.session.budget import Budget
from abele.session.generation.programs import DecoderPrograms

pytestmark = pytest.mark.usefixtures("in_tmp_path")

TOKENIZER = byte_tokenizer()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def generate(abele_cli, folder):
    return lambda *flags: abele_cli("generate", folder, "--max-tokens", 6, *flags)


def answer(text, count=6):
    """The tokens that onnxruntime gives after a text in which control tokens count."""
    prompt = TOKENIZER.encode(text, add_special_tokens=False).ids
    tokens = [*Stepper(CHATTY.model()).greedy(prompt, count), END]
    return tokens[: tokens.index(END)]


def asked(text):
    return f"<|user|>{text}</s>\n<|assistant|>"


def tokens_of(outcome):
    return [json.loads(line)["tokens"] for line in outcome.out.splitlines()]


def test_the_text_goes_to_standard_output_and_the_speeds_to_standard_error(generate):
    outcome = generate("--prompt", "hi", "--system", "a").check()
    assert outcome.out == TOKENIZER.decode(answer("<|system|>a</s>\n" + asked("hi"))) + "\n"
    assert re.fullmatch(r"abele: speed: 9 prompt tokens, at .*; 6 new .* tokens/s\n", outcome.err)
    line = json.loads(generate("--prompt", "hi", "--raw", "--json").check().out)
    tokens = answer("<s>hi")
    assert line == {"text": TOKENIZER.decode(tokens), "tokens": tokens, "ending": "length"}
    assert "end of the context, at 64" in generate("--prompt", "a" * 58).check().err


def test_many_prompts_are_answered_in_their_order(generate):
    texts = ["a long question", "b", "hi hi"]
    records = [
        {"prompt": texts[0]},
        {"text": "b"},
        {"messages": [{"role": "user", "content": "hi hi"}]},
    ]
    Path("p.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("p.txt").write_text("\n".join(texts))
    expected = [answer(asked(text)) for text in texts]
    assert tokens_of(generate("--prompts", "p.jsonl", "--json").check()) == expected
    printed = generate("--prompts", "p.txt", "--batch-size", 2).check().out
    assert printed == "\n\n".join(map(TOKENIZER.decode, expected)) + "\n"


def test_a_chat_remembers_its_turns_and_their_cache(generate, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("hi\n\nb\n"))
    outcome, first = generate("--chat", "--json").check(), answer(asked("hi"))
    history = f"{asked('hi')}{TOKENIZER.decode(first).strip()}</s>\n"
    assert tokens_of(outcome) == [first, answer(history + asked("b"))]
    assert int(re.search(r"\((\d+) from the cache", outcome.err)[1]) >= 5
    monkeypatch.setattr(sys, "stdin", io.StringIO("hi\n" + "a" * 50))
    outcome = generate("--chat")
    assert outcome.out == TOKENIZER.decode(first) + "\n"
    assert re.search(r"error: the conversation has \d+ tokens, and the context has 64", outcome.err)


@pytest.mark.parametrize("as_json", [False, True])
def test_ctrl_c_keeps_the_text_so_far(generate, monkeypatch, as_json):
    run, runs = DecoderPrograms.run, iter(range(3))

    def interrupted(*arguments):
        if next(runs, None) is None:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(DecoderPrograms, "run", interrupted)
    outcome, tokens = generate("--prompt", "hi", *["--json"] * as_json), answer(asked("hi"), 3)
    outcome.refused(130, "interrupted")
    if as_json:
        assert tokens_of(outcome) == [tokens]
    else:
        assert outcome.out == TOKENIZER.decode(tokens) + "\n"


def test_each_mistake_gets_one_message(generate, abele_cli):
    generate("--prompt", "a" * 70).refused(1, "the prompt has 74 tokens", "context has 64")
    generate("--prompt", " ").refused(1, "the prompt is empty")
    generate("--chat", "--raw").refused(2, "leave out --raw")
    generate("--prompt", "a", "--top-p", 2).refused(2, "top_p must be")
    Path("p.txt").write_text("a\n" + "a" * 70)
    generate("--prompts", "p.txt").refused(1, "p.txt, line 2: the prompt has 74 tokens")

    own = write_decoder(Path("own"))
    (own / "chat_template.jinja").write_text("{% for %}")
    abele_cli("generate", own, "--prompt", "a").refused(1, "chat_template.jinja is broken", "--raw")
    (own / "chat_template.jinja").write_text("{{ misspelled }}")
    abele_cli("generate", own, "--prompt", "a").refused(1, "is broken: it gives no text")
    (own / "chat_template.jinja").unlink()
    abele_cli("generate", own, "--chat").refused(2, "need a chat template")
    (own / "tokenizer.json").unlink()
    abele_cli("generate", own, "--prompt", "a").refused(1, "tokenizer.json is missing")
    models.save(models.layer(), write_text_files(Path("layer")) / "model.onnx")
    abele_cli("generate", "layer", "--prompt", "a").refused(1, "the model is no decoder")


WARM = """
import sys
from abele.tools.main import main
assert main(sys.argv[1:]) == 0
assert not {"numba", "onnx", "xdsl"} & sys.modules.keys()
"""


def test_a_second_process_loads_no_compiler(generate, folder):
    flags = "--prompt", "hi", "--json", "--temperature", "1", "--seed", "3"
    first = generate(*flags).check().out
    command = [sys.executable, "-c", WARM, "generate", folder, "--max-tokens", "6", *flags]
    second = subprocess.run(command, capture_output=True, text=True)
    assert (second.returncode, second.stdout) == (0, first), second.stderr


def test_the_plan_names_the_longest_context_that_fits_beside_the_tokenizer(abele_cli, monkeypatch):
    # A child would only be slower.
    monkeypatch.setattr(Budget, "isolates", False)
    wide = write_decoder(Path("wide"), Tiny(272, layers=1, context=10**7))
    # As in what `abele import` writes, the past is empty unless it is given.
    model, empty = onnx.load(wide / "model.onnx"), np.zeros((1, 2, 0, 8), np.float32)
    pasts = (x.name for x in model.graph.input if x.name.startswith("past"))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(empty, name) for name in pasts)
    onnx.save(model, wide / "model.onnx")
    flags = "--memory", "300MiB", "--threads", 1
    plan = json.loads(abele_cli("plan", wide, "--json", *flags).check().out)
    assert plan["tokens_per_second"] > 0
    assert plan["context"] == 2048
    assert 100 << 20 < plan["longest_context"] * plan["cache_bytes"] / 2048 < 230 << 20
    assert plan["peak_parts"]["tokenizer"] > 10 << 20
    refused = abele_cli("generate", wide, "--prompt", "a", "--context", 10**7, *flags)
    refused.refused(77, f"the longest that fits is {plan['longest_context']:,}")
