"""Exports small random language models of many families with optimum, beside transformers' results.

Each folder gets `model.onnx`, the `checkpoint`, and `reference.npz` with a prompt, its logits and
its greedy continuation. The script needs the environment of `make test-clients`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from optimum.exporters.onnx import onnx_export_from_model
from transformers import AutoConfig, AutoModelForCausalLM

VOCABULARY, PROMPT, NEW = 128, 24, 16

# Weights as small as usual would hide a wrong mask in the logits.
COMMON = {"vocab_size": VOCABULARY, "initializer_range": 0.3, "bos_token_id": 1, "eos_token_id": 2}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
PLAIN = {**SIZES, "intermediate_size": 48, "max_position_embeddings": 128, "pad_token_id": 0}
GROUPED = {**PLAIN, "num_key_value_heads": 2}
GEMMA = {**GROUPED, "head_dim": 16, "sliding_window": 5, "query_pre_attn_scalar": 16}

FAMILIES: dict[str, dict[str, Any]] = {
    "bloom": SIZES,
    "falcon": SIZES,
    "gemma": {**GROUPED, "head_dim": 16},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 2.0, "attn_implementation": "eager"},
    "gemma3_text": {**GEMMA, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {**SIZES, "n_positions": 128},
    "gpt_neo": {
        **PLAIN,
        "num_layers": 2,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 5,
    },
    "gpt_neox": PLAIN,
    "gptj": {**SIZES, "rotary_dim": 4, "n_positions": 128},
    "llama": GROUPED,
    "mistral": {**GROUPED, "head_dim": 8, "sliding_window": 5},
    "mpt": {**SIZES, "max_seq_len": 128},
    "opt": {**PLAIN, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
    "phi": PLAIN,
    "phi3": {**GROUPED, "sliding_window": 7, "original_max_position_embeddings": 128},
    "qwen2": GROUPED,
    "qwen3": {**GROUPED, "head_dim": 16},
}


def export(family: str, folder: Path) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **COMMON, **FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config).eval()
    text = prompt = torch.randint(3, VOCABULARY, (1, PROMPT))
    with torch.no_grad():
        logits = model(prompt).logits[0]
        for _ in range(NEW):
            text = torch.cat([text, model(text).logits[:, -1:].argmax(-1)], 1)
    model.save_pretrained(folder / "checkpoint")
    np.savez(folder / "reference.npz", tokens=prompt[0], logits=logits, greedy=text[0, PROMPT:])
    onnx_export_from_model(model, folder, task="text-generation-with-past", do_validation=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for family in FAMILIES:
        export(family, folder / family)


if __name__ == "__main__":
    main()
