"""Chat templates: a conversation as the tokens that a model was trained on."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, TypeAlias

from ...support.errors import InputError, ModelError
from ...support.messages import listed, reason
from .extra import require
from .tokenizer import TextTokenizer

ChatMessage: TypeAlias = Mapping[str, Any]
"""A turn of a conversation, with its `role` and its `content`."""

_MARK = "\udfff"
"""A character that is in no text, quoted or not."""
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")


class ChatTemplate:
    """A model's chat template. Control tokens come from the template, never from a message."""

    def __init__(self, tokenizer: TextTokenizer, source: str, path: Path):
        require("jinja2")
        from .sandbox import compile_template

        self._tokenizer, self._path = tokenizer, path
        self._has_tags = bool(_GENERATION_TAG.search(source))
        try:
            self._template = compile_template(source)
        except Exception as error:
            raise self._broken(error) from None

    @classmethod
    def of(cls, tokenizer: TextTokenizer) -> Self | None:
        """The default template in the tokenizer's folder, or None if it has no template."""
        folder = tokenizer.folder
        if (source := folder.text("chat_template.jinja")) is not None:
            return cls(tokenizer, source, folder.root / "chat_template.jinja")
        for file in ("tokenizer_config.json", "chat_template.json"):
            if (given := folder.json(file).get("chat_template")) is not None:
                return cls(tokenizer, _default_in(given, folder.root / file), folder.root / file)
        return None

    def prompt(self, messages: Sequence[ChatMessage]) -> list[int]:
        """The tokens of a conversation, up to where the assistant's answer starts."""
        text = self._render(self._guarded(messages, opens_answer=True), opens_answer=True)
        if not text.strip():
            raise self._broken(ValueError("it gives no text"))
        return [token.id for token in self._tokenizer.tokens(text)]

    def example(self, messages: Sequence[ChatMessage]) -> tuple[list[int], list[bool]]:
        """The tokens of a conversation, and for each whether it is in a turn of the assistant.

        A turn is what `{% generation %}` encloses. Without that tag it is all that the message
        adds to its prompt, and so includes the token that ends it.
        """
        messages = self._guarded(messages, opens_answer=False)
        parts = self._render(messages, mark=_MARK).split(_MARK)
        text, ends = "".join(parts), list(accumulate(map(len, parts)))
        tagged = zip(ends[::2], ends[1::2], strict=False)
        is_inside = bytearray(len(text))
        for start, end in tagged if self._has_tags else self._turns(messages, text):
            is_inside[start:end] = b"\1" * (end - start)
        tokens = self._tokenizer.tokens(text)
        # A tokenizer that trims offsets leaves a token of spaces none, at the spaces' end.
        counted = [1 in is_inside[min(x.start, max(x.end - 1, 0)) : x.end] for x in tokens]
        return [token.id for token in tokens], counted

    def _turns(self, messages: Sequence[ChatMessage], text: str) -> Iterator[tuple[int, int]]:
        """The spans of the assistant's turns in `text`, which is that of all the messages."""
        for index, message in enumerate(messages):
            if message.get("role") != "assistant":
                continue
            before = self._render(messages[:index], opens_answer=True) if index else ""
            through = self._render(messages[: index + 1])
            if before and through.startswith(before) and text.startswith(through):
                yield len(before), len(through)
                continue
            # The template writes a turn differently once others follow it, so find its content.
            replaced = [*messages[:index], {**message, "content": _MARK}, *messages[index + 1 :]]
            head, _, tail = self._render(replaced).partition(_MARK)
            start = shared_length(head, text)
            end = len(text) - shared_length(tail[::-1], text[start:][::-1])
            closing = self._tokenizer.controls.search(text, end)
            is_closed = closing and not text[end : closing.start()].strip()
            yield start, closing.end() if closing and is_closed else end

    def _guarded(
        self, messages: Sequence[ChatMessage], opens_answer: bool
    ) -> Sequence[ChatMessage]:
        """The messages, quoted if they would otherwise change the control tokens.

        A template may look into a text, so messages that need no quotes stay as they are.
        """
        messages = [{k: v for k, v in x.items() if v is not None} for x in messages]
        quoted = [self._quoted(x, x.get("role") == "assistant") for x in messages]
        if quoted == messages:
            return messages
        find = self._tokenizer.controls.findall
        plain, guarded = (self._render(each, opens_answer) for each in (messages, quoted))
        is_same_text = self._tokenizer.unquote(guarded) == plain
        return messages if not is_same_text and find(plain) == find(guarded) else quoted

    def _quoted(self, value: Any, keeps_markup: bool, key: str = "") -> Any:
        match value:
            case str() if key in ("role", "type") and value.isidentifier():
                return value
            case str():
                return self._tokenizer.quote(value, keeps_markup)
            case [*items]:
                return [self._quoted(item, keeps_markup) for item in items]
            case {**fields}:
                return {
                    self._quoted(name, False, "type"): self._quoted(item, keeps_markup, name)
                    for name, item in fields.items()
                }
            case _:
                return value

    def _render(
        self, messages: Sequence[ChatMessage], opens_answer: bool = False, mark: str = ""
    ) -> str:
        from .sandbox import Refusal

        try:
            return self._template.render(
                self._tokenizer.named,
                messages=messages,
                tools=None,
                documents=None,
                add_generation_prompt=opens_answer,
                generation_mark=mark,
            )
        except Refusal as refusal:
            said = self._tokenizer.unquote(reason(refusal))
            raise InputError(f"the model's chat template refuses the messages: {said}") from None
        except Exception as error:  # A template is a program, and can fail in any way.
            raise self._broken(error) from None

    def _broken(self, error: Exception) -> ModelError:
        place = f" at line {line}" if (line := getattr(error, "lineno", None)) else ""
        cause = self._tokenizer.unquote(reason(error)).rstrip(".")
        return ModelError(
            f"the chat template in {self._path} is broken{place}: {cause}; mend it, or give "
            "plain text, as 'abele generate --raw' does"
        )


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the longest common prefix."""
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _default_in(given: Any, path: Path) -> str:
    """The template that a configuration gives, alone or among named ones."""
    named: dict[str, Any] = {}
    match given:
        case str():
            return given
        case {**fields}:
            named = fields
        case [*entries]:
            for entry in entries:
                match entry:
                    case {"name": str(name), "template": template}:
                        named[name] = template
                    case _:
                        pass
        case _:
            pass
    if not isinstance(source := named.get("default"), str):
        raise ModelError(
            f"{path} has no default chat template (its named ones: {listed(named)}); "
            "save the one to use beside it, as chat_template.jinja"
        )
    return source
