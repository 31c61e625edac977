"""The heads of protobuf's length-delimited fields, for those who write a message in parts."""

DELIMITED = 2
"""The wire type of such a field."""


def delimited_head(number: int, length: int, width: int = 1) -> bytes:
    """The tag and the length that precede a payload. The length has `width` bytes or more."""
    return _varint(number << 3 | DELIMITED) + _varint(length, width)


def _varint(value: int, width: int = 1) -> bytes:
    """The value in protobuf's base-128 encoding, padded to at least `width` bytes."""
    if value < 0x80 and width <= 1:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7, width - 1)
