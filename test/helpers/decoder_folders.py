"""Tiny tokenizers, and the folder of a tiny decoder that chats."""

import json

import onnx
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors

from .decoders import Tiny

TEMPLATE = """\
{% for message in messages %}
<|{{ message.role }}|>{{ message.content | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{% endif %}"""

SPECIAL = ["<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"]
END = 1
CHATTY = Tiny(vocabulary=272, layers=1)
"""It has more logits than `byte_tokenizer` has tokens, as many models do."""


def _finished(tokenizer):
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(x, normalized=False) for x in ("<think>", "   ", "abele")])
    start = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.post_processor = start
    return tokenizer


def _numbered(*tokens):
    return {token: number for number, token in enumerate([*SPECIAL, *tokens])}


def byte_tokenizer():
    """A tokenizer like GPT-2's."""
    vocabulary = _numbered(*sorted(pre_tokenizers.ByteLevel.alphabet()), "hi", "Ġhi")
    tokenizer = Tokenizer(models.BPE(vocabulary, [("h", "i"), ("Ġ", "hi")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _finished(tokenizer)


def piece_tokenizer():
    """A tokenizer like Llama 2's: a text starts with a space, and rare characters are bytes."""
    vocabulary = _numbered(*(f"<0x{n:02X}>" for n in range(256)), "▁", "h", "i", "hi", "▁hi")
    tokenizer = Tokenizer(models.BPE(vocabulary, [("h", "i"), ("▁", "hi")], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return _finished(tokenizer)


def unigram_tokenizer():
    """A tokenizer like T5's, whose model itself can find `</s>` in a text."""
    letters = [(letter, -5.0) for letter in "▁<>/|abcdefghijklmnopqrstuvwxyz\n"]
    tokenizer = Tokenizer(models.Unigram([(x, 0.0) for x in SPECIAL] + letters, 0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return _finished(tokenizer)


def write_text_files(folder, tokenizer=None, template=TEMPLATE, **settings):
    """Writes a tokenizer and its configuration. Gives the folder."""
    folder.mkdir(exist_ok=True)
    (tokenizer or byte_tokenizer()).save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    if template is not None:
        (folder / "chat_template.jinja").write_text(template)
    return folder


def write_decoder(folder, tiny=CHATTY):
    """Writes a decoder's whole folder, and gives it."""
    onnx.save(tiny.model(), write_text_files(folder) / "model.onnx")
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": tiny.context}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))
    return folder
