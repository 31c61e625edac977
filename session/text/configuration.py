"""What a model's configuration files say of its tokens and of generating."""

from math import inf
from typing import Any

from ...protocol.imported import ImportRecord
from ...support.errors import ModelError
from ...support.files.model_folder import ModelFolder

_GENAI = "genai_config.json"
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
                if text.encode(errors="ignore").decode() != text:
                    raise ModelError(
                        f"{folder.root / 'tokenizer_config.json'}, or special_tokens_map.json, has "
                        f"half a character in {name}: {text!r:.80}; remove it"
                    )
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
            # Some configurations say -1 for none.
            return tuple(token for token in tokens if token >= 0)
    return ()


def longest_context(folder: ModelFolder) -> int | None:
    """The number of positions that the model was made for, if its configuration says."""
    if (record := ImportRecord.beside(folder.graph)) and record.longest:
        return record.longest
    sizes = (
        _whole(folder, file, key, settings.get(key))
        for file, settings in _settings(folder, "config.json")
        for key in _CONTEXT_KEYS
    )
    return next(filter(None, sizes), None)


def whole_setting(folder: ModelFolder, file: str, key: str) -> int | None:
    """The count or the token's number that a file of the folder gives, or None if it gives none."""
    return _whole(folder, file, key, folder.json(file).get(key))


def search_settings(folder: ModelFolder) -> dict[str, Any]:
    """onnxruntime-genai's copy of the settings in `generation_config.json`."""
    return _genai_section(folder, "search")


def cache_hints(folder: ModelFolder) -> dict[str, int]:
    """The `heads` and the `head_size` of a decoder's cache, as far as the configuration says."""
    given = folder.json("config.json") | _genai_section(folder, "model", "decoder")
    sizes = {name: size for name, size in given.items() if type(size) is int and size > 0}
    queries = sizes.get("num_attention_heads") or sizes.get("n_head")
    width = sizes.get("hidden_size") or sizes.get("n_embd")
    head_size = sizes.get("head_size") or sizes.get("head_dim")
    hints = {
        "heads": sizes.get("num_key_value_heads") or queries,
        "head_size": head_size or (width and queries and width // queries),
    }
    return {name: size for name, size in hints.items() if size}


def _whole(folder: ModelFolder, file: str, key: str, value: object) -> int | None:
    """A setting as an integer. A negative or an infinite one stands for none."""
    if value is None or value == inf:
        return None
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value) if value >= 0 else None
    raise ModelError(f"{folder.root / file}: {key} must be a whole number, got {value!r:.80}")


def _genai_section(folder: ModelFolder, *names: str) -> dict[str, Any]:
    settings = folder.json(_GENAI)
    for name in names:
        match settings.get(name):
            case None:
                return {}
            case {**section}:
                settings = section
            case other:
                raise ModelError(
                    f"{folder.root / _GENAI}: {name} must be an object, got {other!r:.80}"
                )
    return settings


def _settings(folder: ModelFolder, *files: str) -> list[tuple[str, dict[str, Any]]]:
    """The settings in these files, and then onnxruntime-genai's copy of them."""
    copied = _genai_section(folder, "model")
    return [*((file, folder.json(file)) for file in files), (_GENAI, copied)]
