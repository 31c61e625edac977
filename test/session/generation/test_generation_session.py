"""`GenerationSession`, against onnxruntime stepping the same file."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from helpers import small_models as models
from helpers.adapters import factors, write_adapter
from helpers.decoder_folders import CHATTY, END, write_decoder
from helpers.decoders import Stepper
from onnx import numpy_helper

import abele
from abele.session.generation import sizing
from abele.session.generation.programs import DecoderPrograms
from abele.session.generation.sampling import Sampling
from abele.session.generation.scheduler import Scheduler
from abele.session.model import Model

GREEDY = {"temperature": 0, "stop": ()}
PROMPTS = [np.random.default_rng(n).integers(5, 260, n).tolist() for n in (3, 40, 1, 17, 9, 25)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_decoder(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def greedy():
    return Stepper(CHATTY.model()).greedy


@pytest.fixture(scope="module")
def llm(folder):
    """A session whose runs take 16 tokens, and whose cache never has more than two contexts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizing, "_CHUNK", 16)
        patch.setattr(sizing, "DEFAULT_BATCH_SIZE", 4)
        patch.setattr(sizing.Sizing, "most_places", lambda *_: 2 * CHATTY.context)
        with abele.GenerationSession(folder) as session:
            yield session


@pytest.fixture
def runs(monkeypatch):
    """The positions of each run's tokens."""
    seen, run = [], DecoderPrograms.run

    def recording(self, tokens, positions, *others):
        seen.append(positions)
        return run(self, tokens, positions, *others)

    monkeypatch.setattr(DecoderPrograms, "run", recording)
    return seen


def test_greedy_tokens_are_the_oracles_and_long_prompts_go_in_chunks(llm, greedy, runs):
    assert list(llm.generate(PROMPTS[1], 6, **GREEDY)) == greedy(PROMPTS[1], 6)
    assert [*map(len, runs)] == [16, 16, 8, 1, 1, 1, 1, 1]
    assert llm.tokenizer.token_to_id("</s>") == END


def test_a_shared_prefix_is_not_computed_again(llm, greedy, runs):
    first = PROMPTS[3] + list(llm.generate(PROMPTS[3], 4, **GREEDY))
    for prompt, start in (([*first, 7, 8], 20), (first[:9], 8), ([*first[:5], 9, 9], 5)):
        runs.clear()
        assert list(llm.generate(prompt, 3, **GREEDY)) == greedy(prompt, 3)
        assert runs[0] == list(range(start, len(prompt)))


def test_a_stop_token_ends_the_text_and_is_left_out(llm, greedy):
    tokens = greedy(PROMPTS[0], 8)
    stopped = list(llm.generate(PROMPTS[0], 8, temperature=0, stop=[tokens[4]]))
    assert stopped == tokens[: tokens.index(tokens[4])]
    assert list(llm.generate(PROMPTS[0], 0)) == []


def test_the_end_of_the_context_is_said(llm, greedy):
    with pytest.warns(UserWarning, match="end of the context, at 64 tokens"):
        assert list(llm.generate(PROMPTS[1], 99, **GREEDY)) == greedy(PROMPTS[1], 24)


def test_calls_may_be_interleaved_or_dropped(llm, greedy):
    prompts = [PROMPTS[1], PROMPTS[1][:-1], PROMPTS[5], PROMPTS[0]]
    dropped = llm.generate(PROMPTS[1], 9, **GREEDY)
    begun = list(islice(dropped, 2))
    streams = [llm.generate(prompt, 6, **GREEDY) for prompt in prompts]
    together = np.transpose(list(zip(*streams, strict=True))).tolist()
    assert together == [greedy(prompt, 6) for prompt in prompts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: list(llm.generate(x, 6, **GREEDY)), prompts)) == together
    assert begun + list(dropped) == greedy(PROMPTS[1], 9)


def test_a_batch_equals_its_prompts_alone_and_ended_rows_make_room(llm, greedy, runs):
    stop = greedy(PROMPTS[0], 3)[-1:]
    batch = llm.generate_batch(PROMPTS, 8, temperature=0, stop=stop)
    assert max(map(len, runs)) == 16
    assert len(runs) < sum(map(len, batch)) / 2
    for prompt, tokens in zip(PROMPTS, batch, strict=True):
        expected = [*greedy(prompt, 8), *stop]
        assert tokens == expected[: expected.index(stop[0])]


def test_closed_programs_hold_no_weights_while_a_call_still_knows_them(folder):
    with abele.GenerationSession(folder, context=16) as llm:
        programs = llm._scheduler.prepare()
        arrays = [*map(weakref.ref, programs._machine.state._in_memory.values())]
    assert arrays
    assert all(array() is None for array in arrays)


def test_a_seed_gives_the_same_draws_alone_and_in_a_batch(llm):
    settings = {"max_tokens": 8, "temperature": 1.5, "top_p": 0.95, "stop": ()}
    alone = [list(llm.generate(prompt, seed=5, **settings)) for prompt in PROMPTS]
    assert llm.generate_batch(PROMPTS, seed=5, **settings) == alone
    assert llm.generate_batch(PROMPTS, seed=6, **settings) != alone
    assert llm.generate_batch(PROMPTS, **settings) != llm.generate_batch(PROMPTS, **settings)
    assert llm.generate_batch([]) == []


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([], {}, "the prompt is empty"),
        ("hi", {}, "flat list of token ids"),
        ([[1, 2]], {}, "flat list of token ids"),
        ([1, 272], {}, "the token 272, and the model's are 0 to 271"),
        ([1] * 64, {}, "the prompt has 64 tokens, and the context has 64"),
        ([1], {"temperature": -1}, "temperature must be"),
        ([1], {"top_p": 1.5}, "top_p must be"),
        ([1], {"max_tokens": 1.5}, "max_tokens must be"),
        ([1], {"stop": "end"}, "stop must be a list of token ids"),
    ],
)
def test_a_bad_call_is_refused_at_once(llm, prompt, settings, message):
    with pytest.raises(abele.Error, match=message):
        llm.generate(prompt, **settings)


def test_a_model_in_memory_generates_until_it_is_closed(greedy):
    with abele.GenerationSession(CHATTY.model(), context=16) as llm:
        stream = llm.generate(PROMPTS[0])
        assert (llm.tokenizer, [next(stream)]) == (None, greedy(PROMPTS[0], 1))
    for use in (lambda: next(stream), lambda: llm.generate(PROMPTS[0])):
        with pytest.raises(abele.Error, match="the session is closed"):
            use()
    with pytest.raises(abele.UnsupportedError, match="the model is no decoder"):
        abele.GenerationSession(models.layer())


def test_a_text_past_positions_that_no_configuration_states_is_explained():
    model = replace(CHATTY, embedding="learned", context=20).model()
    refusal = pytest.raises(abele.InputError, match="text of 25 tokens, and may have fewer pos")
    with abele.GenerationSession(model, context=64) as llm, refusal:
        next(llm.generate(PROMPTS[5]))


def test_a_cache_that_exceeds_the_budget_lies_on_disk_and_gives_the_same_tokens(
    folder, greedy, monkeypatch
):
    monkeypatch.setattr(sizing.Sizing, "shape_for", lambda *_: sizing.CacheShape(1 << 21, 4))
    # Token ids need no package for text, under a budget too.
    monkeypatch.setattr("abele.session.text.extra.find_spec", lambda _: None)
    with abele.GenerationSession(folder, abele.Options(memory="256MiB", threads=2)) as llm:
        assert (1 << 21) * llm._scheduler.sizing.decoder.bytes_per_place >= 256 << 20
        assert llm.generate_batch(PROMPTS, 6, **GREEDY) == [greedy(x, 6) for x in PROMPTS]
        assert list(llm.generate(PROMPTS[1], 8, **GREEDY)) == greedy(PROMPTS[1], 8)


@pytest.mark.usefixtures("llm")
def test_a_cache_that_starts_short_grows_for_a_longer_prompt(folder, greedy):
    with closing(Scheduler(sizing.Sizing(Model(folder), 64))) as scheduler:
        scheduler.sizing.short_context = 16
        short, long = (scheduler.completion(x, Sampling(max_tokens=4)) for x in PROMPTS[:2])
        next(begun := scheduler.run([short]))
        assert scheduler.prepare().shape.capacity == 16
        assert [*scheduler.run([long])][-1] == [long]
        assert [*begun] == [[short]] * 3
    assert [short.tokens, long.tokens] == [greedy(x, 4) for x in PROMPTS[:2]]


def test_an_adapter_gives_the_tokens_of_the_merged_model(folder, greedy, tmp_path):
    layer, merged = "layers.0.up_proj", CHATTY.model()
    a, b = (tensors := factors(layer, 2, 48, CHATTY.width)).values()
    (weight,) = (x for x in merged.graph.initializer if x.name == f"{layer}.weight")
    weight.raw_data = (numpy_helper.to_array(weight) + 3 * (b @ a).T).tobytes()
    adapter = write_adapter(tmp_path, tensors, lora_alpha=6)
    with abele.GenerationSession(folder, adapter=adapter) as llm:
        tokens = [next(llm.generate(prompt, **GREEDY)) for prompt in PROMPTS[3:]]
    assert tokens == [Stepper(merged).greedy(prompt, 1)[0] for prompt in PROMPTS[3:]]
    assert tokens != [greedy(prompt, 1)[0] for prompt in PROMPTS[3:]]
