"""The choice of a token from the logits."""

import json

import numpy as np
import pytest

import abele
from abele.session.generation.sampling import Sampler, Sampling
from abele.support.files.model_folder import ModelFolder

CHANCES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"temperature": 1e-300}, [0, 1, 0, 0, 0]),
        ({"top_k": 3}, CHANCES * [0, 1, 0, 1, 1]),
        ({"top_p": 0.75}, CHANCES * [0, 1, 0, 1, 1]),
        ({"top_p": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, CHANCES * [0, 1, 0, 1, 0]),
        ({"min_p": 0.2}, CHANCES * [1, 1, 0, 1, 1]),
    ],
)
def test_draws_follow_the_filtered_distribution(settings, weights):
    sampler = Sampler(Sampling(is_random=True, seed=1, **settings), [])
    draws = [sampler.choose(np.log(CHANCES, dtype=np.float32)) for _ in range(1500)]
    shares = np.bincount(draws, minlength=5) / len(draws)
    np.testing.assert_array_equal(shares > 0, np.greater(weights, 0))
    np.testing.assert_allclose(shares, weights / np.sum(weights), atol=0.04)


def test_the_nucleus_reaches_into_a_long_tail():
    logits = np.float32([0, *np.linspace(-6, -8, 2000)])
    count = np.searchsorted(np.cumsum(np.exp(logits)) / np.exp(logits).sum(), 0.5) + 1
    sampler = Sampler(Sampling(is_random=True, top_p=0.5, seed=0), [])
    assert 0.9 * count < max(sampler.choose(logits.copy()) for _ in range(400)) < count


def test_repetition_is_penalized_on_both_sides_of_zero():
    for logits in ([4, 3, 2.5], [-2, -3, -3.5]):
        sampler = Sampler(Sampling(repetition_penalty=2), [0])
        assert [sampler.choose(np.float32(logits)) for _ in range(3)] == [1, 2, 0]


def test_settings_may_be_numpys_small_integers():
    settings = Sampling().overridden(None, None, np.uint8(2), None, np.uint8(1))
    sampler = Sampler(settings, [])
    assert {sampler.choose(np.log(CHANCES, dtype=np.float32)) for _ in range(40)} == {1, 3}


def test_logits_that_are_no_numbers_are_reported():
    with pytest.raises(abele.ModelError, match="logits hold nan"):
        Sampler(Sampling(), []).choose(np.float32([1, np.nan]))


def test_defaults_come_from_the_folder(tmp_path):
    def defaults(**settings):
        (tmp_path / "generation_config.json").write_text(json.dumps(settings))
        return Sampling.of(ModelFolder.of(tmp_path / "model.onnx"), notes.append)

    notes = []
    (tmp_path / "config.json").write_text('{"eos_token_id": 7}')
    greedy = defaults(temperature=0.7, top_k=None, num_beams=1, max_new_tokens=9)
    assert greedy == Sampling(temperature=0.7, max_tokens=9, stop=frozenset([7]))
    assert not greedy.overridden(3, None, None, None, 1).is_random
    assert greedy.overridden(None, None, 5, None, None).is_random
    assert not notes
    drawn = defaults(do_sample=True, eos_token_id=[1, 2, -1], num_beams=4)
    assert drawn == Sampling(is_random=True, top_k=50, stop=frozenset([1, 2]))
    assert "'num_beams', which abele does not apply" in notes[0]
    assert [defaults(do_sample=True, top_k=k).top_k for k in (None, 0, 7)] == [0, 0, 7]
    with pytest.raises(abele.ModelError, match=r"generation_config\.json: top_p must"):
        defaults(top_p=2)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("generation_config.json", {"do_sample": "false"}, "do_sample must be true or false"),
        ("generation_config.json", {"temperature": 10**400}, "temperature must be a number"),
        ("generation_config.json", {"max_new_tokens": "9"}, "max_new_tokens must be a whole"),
        ("genai_config.json", {"search": [1]}, "search must be an object"),
        ("genai_config.json", {"model": "a"}, "model must be an object"),
    ],
)
def test_a_default_of_the_wrong_type_is_named(file, settings, message, tmp_path):
    (tmp_path / file).write_text(json.dumps(settings))
    with pytest.raises(abele.ModelError, match=f"{file}: {message}"):
        Sampling.of(ModelFolder.of(tmp_path / "model.onnx"), print)
