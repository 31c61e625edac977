"""Incremental detokenization."""

from collections.abc import Sequence

from .tokenizer import TextTokenizer

_REPLACEMENT = "\ufffd"
"""What the bytes of an unfinished character decode to."""

_LONGEST_LEAD = 8


class TextStream:
    """The text of tokens as they come, in whole characters and without special tokens.

    New tokens are decoded behind the last ones, since a space may depend on what it follows.
    """

    def __init__(self, tokenizer: TextTokenizer, after: Sequence[int] = ()):
        """`after` are the tokens of a text that the stream continues."""
        self._tokenizer, self._held = tokenizer, list[int]()
        tail = [token for token in after[-_LONGEST_LEAD:] if token not in tokenizer.special]
        leads = (tail[-count:] for count in range(1, len(tail) + 1))
        self._lead = next(
            (x for x in leads if _REPLACEMENT not in tokenizer.decode(x)), list[int]()
        )

    def add(self, token: int) -> str:
        """The text that a token completes, which may be none."""
        if token not in self._tokenizer.special:
            self._held.append(token)
        if not (text := self._held_text()) or text.endswith(_REPLACEMENT):
            return ""
        self._lead, self._held = self._held, []
        return text

    def finish(self) -> str:
        """The rest of the text, in which an unfinished character is U+FFFD."""
        text, self._held = self._held_text(), []
        return text

    def _held_text(self) -> str:
        decode = self._tokenizer.decode
        lead, whole = decode(self._lead), decode(self._lead + self._held)
        return whole[len(lead) :] if whole.startswith(lead) else decode(self._held)
