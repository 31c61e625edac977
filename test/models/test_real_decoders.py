"""optimum's exports of many families generate what transformers does."""

import numpy as np
import pytest
from helpers.decoders import Stepper

import abele

pytestmark = pytest.mark.models

FAMILIES = """bloom falcon gemma gemma2 gemma3_text gpt2 gpt_neo gpt_neox gptj llama mistral mpt opt
    phi phi3 qwen2 qwen3"""


def check(model, prompt, wanted):
    """Decoding, one long prefill and a batch all give the wanted tokens."""
    greedy = {"max_tokens": len(wanted), "temperature": 0, "stop": ()}
    with abele.GenerationSession(model, context=64) as llm:
        starts = [[*prompt, *wanted[:n]] for n in range(len(wanted))]
        assert llm.generate_batch(starts, **{**greedy, "max_tokens": 1}) == [[x] for x in wanted]
        assert [*llm.generate(prompt, **greedy)] == wanted
        alone = [*llm.generate(prompt[5:], **greedy)]
        assert llm.generate_batch([prompt[5:], prompt], **greedy) == [alone, wanted]


@pytest.mark.parametrize("family", FAMILIES.split())
def test_a_small_random_model_gives_transformers_greedy_tokens(family, folder):
    model = folder / "families" / family
    reference = np.load(model / "reference.npz")
    check(model, reference["tokens"].tolist(), reference["greedy"].tolist())


def test_a_pretrained_model_gives_onnxruntimes_greedy_tokens(folder):
    model, prompt = folder / "smollm2", [504, 3575, 282, 4649, 314, 7042, 28, 284, 260, 3575, 282]
    check(model, prompt, Stepper(model / "model.onnx").greedy(prompt, 12))
