"""The names of tensors, nodes and files in the IR: their encodings, and the attributes for them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import punctuation
from urllib.parse import quote, unquote

from xdsl.dialects.builtin import ArrayAttr, FileLineColLoc, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.hints import isa

TENSOR_NAME = "name"
"""The attribute that holds the model's name for an op's first result."""

LABELS = "labels"
"""The attribute of a call that lists the labels of the callee's ops at this call site."""

_HINT_WORDS, _HINT_LETTERS = 4, 32
_PLAIN = " " + punctuation.replace("%", "")
_NO_CHILD = NoneAttr()


def to_ir(text: str) -> StringAttr:
    """The text as a string attribute.

    It is percent-encoded, as xDSL parses back only printable ASCII.
    """
    return StringAttr(quote(text, safe=_PLAIN, errors="surrogateescape"))


def from_ir(text: StringAttr) -> str:
    return unquote(text.data, errors="surrogateescape")


def to_word(name: str) -> str:
    """The name as a word of a pass option: percent-encoded, so without spaces, commas or braces."""
    return quote(name, safe="/:*?", errors="surrogateescape")


def from_word(word: str) -> str:
    return unquote(word, errors="surrogateescape")


def to_words(names: Iterable[str]) -> str:
    return " ".join(map(to_word, names))


def from_words(option: str) -> list[str]:
    return [from_word(word) for word in option.split()]


def hint(value: SSAValue, name: str) -> None:
    """Sets the value's name hint to a short form of `name`, for the printer."""
    value.name_hint = _stem(name.rpartition("/")[2]) or None


@lru_cache(maxsize=1 << 10)
def _stem(name: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", name)
    while words and words[-1].isdigit():
        words.pop()
    stem = "_".join(words[-_HINT_WORDS:]).lstrip("_0123456789")[:_HINT_LETTERS].rstrip("_")
    # The printer numbers namesakes with a suffix, and the parser strips only one.
    return re.sub(r"(_\d+)+$", "", stem)


def name_tensor(value: SSAValue, name: str) -> None:
    """Records what the model calls this value, unless it has a name already."""
    op = value.owner
    if isinstance(op, Operation) and value is op.results[0] and TENSOR_NAME not in op.attributes:
        op.attributes[TENSOR_NAME] = to_ir(name)
        hint(value, name)


def tensor_name(op: Operation) -> str | None:
    name = op.attributes.get(TENSOR_NAME)
    return from_ir(name) if isinstance(name, StringAttr) else None


def node_location(name: str) -> NameLoc:
    return NameLoc(to_ir(name), _NO_CHILD)


def label_of(op: Operation) -> str:
    """The op's name for messages: its ONNX node, source line or tensor name, or else its kind."""
    location = op.location
    if isinstance(location, NameLoc):
        return from_ir(location.desc)
    if isinstance(location, FileLineColLoc):
        return f"{from_ir(location.filename)}:{location.line.data}"
    return tensor_name(op) or op.name


def to_labels(labels: Iterable[str]) -> ArrayAttr[StringAttr]:
    return ArrayAttr(map(to_ir, labels))


def from_labels(call: Operation) -> list[str] | None:
    labels = call.attributes.get(LABELS)
    return [*map(from_ir, labels)] if isa(labels, ArrayAttr[StringAttr]) else None


def annotations_of(op: Operation) -> dict[str, Attribute]:
    """The op's attributes but its names: what passes have decided, such as its placement."""
    return {key: value for key, value in op.attributes.items() if key not in (TENSOR_NAME, LABELS)}
