"""Text as editors and shells really save it."""

import codecs

_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


def decode(data: bytes) -> str:
    """UTF-8, or marked UTF-16, with any line endings. Raises `UnicodeDecodeError` on the rest."""
    text = data.decode(_MARKS.get(data[:2], "utf-8-sig"))
    return text.replace("\r\n", "\n").replace("\r", "\n")
