"""Writes chats about Python's built-in types, from their docstrings, for the fine-tuning guide."""

import inspect
import json
import random
from pathlib import Path

HELD_OUT = 16


def summary(member):
    """The docstring's first paragraph that is no signature, or "" if there is none."""
    paragraphs = (inspect.getdoc(member) or "").split("\n\n")
    return next((" ".join(text.split()) for text in paragraphs if "->" not in text), "")


chats = [
    [
        {"role": "user", "content": f"What does {kind.__name__}.{name} do in Python?"},
        {"role": "assistant", "content": text},
    ]
    for kind in (str, bytes, list, dict, set, int, float)
    for name in dir(kind)
    if not name.startswith("_") and (text := summary(getattr(kind, name)))
]
random.Random(0).shuffle(chats)
for name, part in {"held_out": chats[:HELD_OUT], "chats": chats[HELD_OUT:]}.items():
    Path(f"{name}.jsonl").write_text("".join(json.dumps({"messages": x}) + "\n" for x in part))
