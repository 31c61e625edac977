"""A model's tokenizer, on which text that a user wrote never becomes a control token.

Text is *quoted* by replacing each character that begins or ends a control token with a lone
surrogate. No control token can then begin or end in it, whatever it is joined to, and no valid text
holds a surrogate. Quoting keeps the length, so offsets are those of the text itself.
"""

import re
from collections.abc import Generator, Iterable
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from ...protocol.reserves import COMPILER
from ...support.errors import InputError, ModelError, UnsupportedError
from ...support.files.model_folder import ModelFolder
from ...support.messages import reason
from ...support.sizes import MIB, round_up
from ...support.system.memory import trim_heap
from .configuration import named_tokens
from .extra import require

if TYPE_CHECKING:
    from tokenizers import AddedToken, Encoding, Tokenizer

_FIRST_QUOTE = 0xD800
_FIRST_ALIAS = 0x100000
"""The start of a plane for private use."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_ORDINARY = re.compile(r"[\s▁]*(?:[^\W_]|[\s'▁-])*")
"""Added tokens that only enlarge the vocabulary: words, and runs of white space."""

_LIBRARY_BYTES = 12 * MIB
_BYTES_PER_STRING = 130
"""What a string in the file takes once loaded. Loading takes twice that."""
_BYTES_PER_UNIGRAM = 900
"""The same for a unigram model, which keeps a trie."""


class Token(NamedTuple):
    """A token, and the characters that it was made from."""

    id: int
    start: int
    end: int


class TextTokenizer:
    """The `tokenizer.json` of a model's folder, with neither truncation nor padding.

    Texts are encoded one at a time, which never starts the library's pool of threads.
    """

    def __init__(self, folder: ModelFolder):
        self.folder, self.named = folder, named_tokens(folder)
        """`named` has the text of `bos_token`, `eos_token` and the like."""
        self.backend = _load(folder, self.named.values())
        self._added = self.backend.get_added_tokens_decoder()
        self.special = frozenset(id for id, token in self._added.items() if token.special)
        self._controls = {
            id: token
            for id, token in self._added.items()
            if token.content.strip() and (token.special or not _ORDINARY.fullmatch(token.content))
        }
        edges = sorted({x.content.strip()[end] for x in self._controls.values() for end in (0, -1)})
        self._quotes = {ord(edge): _FIRST_QUOTE + index for index, edge in enumerate(edges)}
        self._unquotes = {quote: edge for edge, quote in self._quotes.items()}

    @staticmethod
    def expected_bytes(folder: ModelFolder) -> int:
        """What a budget must set aside for the folder's tokenizer, as `set_aside["tokenizer"]`.

        Loading takes more for a moment, and borrows that from the room for a compiler.
        """
        strings, size = 0, _BYTES_PER_STRING
        # A file that cannot be read is reported when it is loaded.
        with suppress(OSError), (folder.root / "tokenizer.json").open("rb") as file:
            while chunk := file.read(MIB):
                strings += chunk.count(b'"') // 2
                size = _BYTES_PER_UNIGRAM if b'"unk_id"' in chunk else size
        return round_up(_LIBRARY_BYTES + max(strings * size, 2 * strings * size - COMPILER), MIB)

    def named_id(self, name: str) -> int | None:
        """The number of the token that is named `eos_token`, `pad_token` or the like."""
        return self.backend.token_to_id(self.named[name]) if name in self.named else None

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens that the tokenizer puts before and after each text, such as `[CLS]`."""
        with _reporting_failures(self.folder):
            sample = self.backend.encode("a")
        own = [index for index, part in enumerate(sample.sequence_ids) if part is not None]
        return (sample.ids[: own[0]], sample.ids[own[-1] + 1 :]) if own else (sample.ids, [])

    @cached_property
    def controls(self) -> re.Pattern[str]:
        """The pattern of the control tokens: the special ones, and added ones that are no words."""
        return _any_of(self._controls.values())

    def encode(self, text: str, framed: bool = True) -> list[int]:
        """The tokens of a user's text, inside the tokenizer's `frame` if `framed`."""
        before, after = self.frame if framed else ((), ())
        quoted, ids = self.quote(text), self._encoding(self.backend, text).ids
        # Offsets double the time, and only a control token needs them.
        if not self._controls.keys().isdisjoint(ids):
            ids = [token.id for token in self.tokens(quoted)]
        return [*before, *ids, *after]

    def opening(self, text: str) -> list[int]:
        """The tokens of a user's text that is to be continued, and so has no end of text."""
        return self.frame[0] + self.encode(text, framed=False)

    def decode(self, ids: list[int]) -> str:
        """The text of tokens, less the special ones."""
        with _reporting_failures(self.folder):
            return self.backend.decode(ids, skip_special_tokens=True)

    def quote(self, text: str, keeps_markup: bool = False) -> str:
        """Text in which `tokens` finds no control token.

        With `keeps_markup` it still finds those that are not special, such as `<think>`.
        """
        if found := _SURROGATE.search(text):
            raise InputError(
                f"the text is not valid Unicode at character {found.start() + 1}; "
                "convert it to UTF-8"
            )
        parts = self._markup.split(text) if keeps_markup else [text]
        return "".join(x if i % 2 else x.translate(self._quotes) for i, x in enumerate(parts))

    def unquote(self, text: str) -> str:
        return text.translate(self._unquotes)

    def tokens(self, quoted: str) -> list[Token]:
        """The tokens of text whose quoted parts stay text."""
        text = self.unquote(quoted)
        tokens = self._split(self.backend, text)
        if any(self._spells_control(x, text) and not self._is_meant(x, quoted) for x in tokens):
            return self._with_meant_controls(quoted)
        return tokens

    @cached_property
    def _markup(self) -> re.Pattern[str]:
        return _any_of(token for token in self._controls.values() if not token.special)

    def _encoding(self, backend: "Tokenizer", text: str) -> "Encoding":
        try:
            return backend.encode(text, add_special_tokens=False)
        except BaseException as error:
            if not _is_failure(error):
                raise
            path = self.folder.root / "tokenizer.json"
            raise InputError(f"{path} cannot encode the text: {reason(error)}") from None

    def _split(self, backend: "Tokenizer", text: str) -> list[Token]:
        encoding = self._encoding(backend, text)
        return [Token(id, *span) for id, span in zip(encoding.ids, encoding.offsets, strict=True)]

    def _spells_control(self, token: Token, text: str) -> bool:
        """Whether a token is a control token, and does not merely stand for unknown characters."""
        if token.id not in self._controls:
            return False
        content, source = self._controls[token.id].content.strip(), text[token.start : token.end]
        if content not in source and (normalizer := self.backend.normalizer):
            content, source = normalizer.normalize_str(content), normalizer.normalize_str(source)
        return content.strip("▁") in source

    def _is_meant(self, token: Token, quoted: str) -> bool:
        return self._controls[token.id].content.strip() in quoted[token.start : token.end]

    def _with_meant_controls(self, quoted: str) -> list[Token]:
        """Encodes with a tokenizer that knows control tokens only under aliases.

        Encoding the text between them piece by piece would treat each piece as a text's start.
        """
        from tokenizers import AddedToken, Tokenizer

        whole, plain = self.backend, Tokenizer(self.backend.model)
        plain.normalizer, plain.pre_tokenizer = whole.normalizer, whole.pre_tokenizer
        added = {id: token for id, token in self._added.items() if id not in self._controls}
        unused = (chr(code) for code in count(_FIRST_ALIAS) if chr(code) not in quoted)
        aliases = {x: next(unused) * len(x) for x in set(self.controls.findall(quoted))}
        for id, token in self._controls.items():
            if alias := aliases.get(token.content):
                added[id] = AddedToken(
                    alias, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False
                )
        _add(plain, added.values())
        ids = {plain.token_to_id(token.content): id for id, token in added.items()}
        text = self.unquote(self.controls.sub(lambda found: aliases[found[0]], quoted))
        tokens: list[Token] = []
        for token in self._split(plain, text):
            if token.id in ids:
                tokens.append(token._replace(id=ids[token.id]))
            elif self._spells_control(token, text):
                # The vocabulary itself has the token, as one of words or of unigrams does.
                letters = self._controls[token.id].content
                parts = (part for letter in letters for part in whole.model.tokenize(letter))
                tokens += [token._replace(id=part.id) for part in parts if part.id != token.id]
            else:
                tokens.append(token)
        return tokens


def _is_failure(error: BaseException) -> bool:
    """Whether the library has failed. Its errors have no type, and a panic is no `Exception`."""
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


@contextmanager
def _reporting_failures(folder: ModelFolder) -> Generator[None]:
    """Blames the tokenizer's file for the library's failures. Loading finds only some faults."""
    try:
        yield
    except BaseException as error:
        if not _is_failure(error):
            raise
        path = folder.root / "tokenizer.json"
        raise ModelError(f"{path} is no tokenizer: {reason(error)}; replace the file") from None


def _add(tokenizer: Any, tokens: Iterable["AddedToken"]) -> None:
    # The library leaves this method's parameter without a type.
    tokenizer.add_tokens(list(tokens))


def _any_of(tokens: Iterable["AddedToken"]) -> re.Pattern[str]:
    """The pattern, in one group, of the longest of these tokens."""
    texts = sorted((token.content for token in tokens), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, texts)) or '(?!)'})")


def _load(folder: ModelFolder, special: Iterable[str]) -> "Tokenizer":
    path = folder.root / "tokenizer.json"
    if not folder.has_tokenizer:
        raise ModelError(
            f"{folder.graph} has no tokenizer: {path} is missing; copy it there from the "
            "model's checkpoint, or write the whole folder with 'abele import'"
        )
    require("tokenizers")
    from tokenizers import AddedToken, Tokenizer, __version__

    if not __version__.startswith("0."):
        raise UnsupportedError(
            f"text needs tokenizers below 1.0, and {__version__} is installed; "
            "run: pip install 'abele[text]'"
        )
    with _reporting_failures(folder):
        tokenizer = Tokenizer.from_file(str(path))
    trim_heap()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    # As in transformers, a token that the configuration names is special.
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    known = [x for x in special if x not in added and tokenizer.token_to_id(x) is not None]
    _add(tokenizer, (AddedToken(text, normalized=False, special=True) for text in known))
    return tokenizer
