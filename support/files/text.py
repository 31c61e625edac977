"""Decodes text files in the encodings in which editors and shells save them."""

import codecs

_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def encoding_of(head: bytes) -> str:
    """The codec for a file that starts with these bytes: UTF-8, unless they are UTF-16's mark."""
    return _MARKS.get(head[:2], "utf-8-sig")


def decode(data: bytes) -> str:
    """Decodes UTF-8, or UTF-16 with a byte order mark, and normalizes the line endings.

    Anything else raises `UnicodeDecodeError`.
    """
    text = data.decode(encoding_of(data))
    return text.replace("\r\n", "\n").replace("\r", "\n")
