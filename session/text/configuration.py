"""What a model's configuration files say of its tokens and of generating."""

from typing import Any

from ...protocol.imported import ImportRecord
from ...support.errors import ModelError
from ...support.files.model_folder import ModelFolder

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")


def named_tokens(folder: ModelFolder) -> dict[str, str]:
    """The text of each special token that has a name, such as `eos_token`."""
    settings, legacy = folder.json("tokenizer_config.json"), folder.json("special_tokens_map.json")
    # transformers reads the older file only if the newer one does not list the added tokens.
    settings = legacy | settings if "added_tokens_decoder" in settings else settings | legacy
    named: dict[str, str] = {}
    for name, token in settings.items():
        match token:
            case str(text) | {"content": str(text)} if name.endswith("_token") and text:
                named[name] = text
            case _:
                pass
    return named


def stop_tokens(folder: ModelFolder) -> tuple[int, ...]:
    """The tokens that end a text, from the first configuration that names any."""
    for file, settings in _settings(folder, "generation_config.json", "config.json"):
        if (given := settings.get("eos_token_id")) is not None:
            match given:
                case [*tokens]:
                    pass
                case _:
                    tokens = [given]
            if not all(type(token) is int for token in tokens):
                raise ModelError(
                    f"{folder.root / file}: eos_token_id must be a token's number or a list of "
                    f"them, got {given!r}"
                )
            return tuple(tokens)
    return ()


def longest_context(folder: ModelFolder) -> int | None:
    """The number of positions that the model was made for, if its configuration says."""
    if (record := ImportRecord.beside(folder.graph)) and record.longest:
        return record.longest
    sizes = (x.get(key) for _, x in _settings(folder, "config.json") for key in _CONTEXT_KEYS)
    return next((size for size in sizes if type(size) is int and size > 0), None)


def cache_hints(folder: ModelFolder) -> dict[str, int]:
    """The `heads` and the `head_size` of a decoder's cache, as far as the configuration says."""
    (_, config), (_, genai) = _settings(folder, "config.json")
    given = config | _section(genai, "decoder")
    sizes = {name: size for name, size in given.items() if type(size) is int and size > 0}
    queries = sizes.get("num_attention_heads") or sizes.get("n_head")
    width = sizes.get("hidden_size") or sizes.get("n_embd")
    head_size = sizes.get("head_size") or sizes.get("head_dim")
    hints = {
        "heads": sizes.get("num_key_value_heads") or queries,
        "head_size": head_size or (width and queries and width // queries),
    }
    return {name: size for name, size in hints.items() if size}


def _section(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return settings[name] if isinstance(settings.get(name), dict) else {}


def _settings(folder: ModelFolder, *files: str) -> list[tuple[str, dict[str, Any]]]:
    """The settings in these files, and then onnxruntime-genai's copy of them."""
    copied = _section(folder.json("genai_config.json"), "model")
    return [*((file, folder.json(file)) for file in files), ("genai_config.json", copied)]
