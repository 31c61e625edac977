"""Exports DistilGPT2 as gpt.onnx, and Python's help texts as train.npz and held_out.npz.

Needs torch, transformers and onnxscript. docs/guide/fine-tuning.md goes on from here.
"""

from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

REPOSITORY = "distilbert/distilgpt2"
TOKENS = 128
HELD_OUT = 16


class Logits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32)

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids, use_cache=False).logits


def write_model() -> None:
    torch.onnx.export(
        Logits().eval(),
        (torch.zeros(2, TOKENS, dtype=torch.int64),),
        "gpt.onnx",
        input_names=["input_ids"],
        output_names=["logits"],
        dynamic_shapes=[{0: "batch"}],
        optimize=False,
    )


def write_examples() -> None:
    text = " ".join(" ".join(topics.values()).split())
    tokens = np.array(AutoTokenizer.from_pretrained(REPOSITORY)(text, verbose=False).input_ids)
    rows = tokens[: len(tokens) // (TOKENS + 1) * (TOKENS + 1)].reshape(-1, TOKENS + 1)
    held_out, train = np.split(np.random.default_rng(0).permutation(rows), [HELD_OUT])
    for name, part in {"held_out": held_out, "train": train}.items():
        np.savez(f"{name}.npz", input_ids=part[:, :-1], labels=part[:, 1:])


if __name__ == "__main__":
    write_model()
    write_examples()
