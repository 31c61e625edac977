"""Protobuf's wire format, to read and write a model without holding its tensors' elements.

Parsing or serialising a whole model would take twice its size in memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import IO, Any, BinaryIO

import numpy as np
from onnx import StringStringEntryProto, TensorProto

from ....protocol.model_files import DataName, LayoutPart, NamingField, joined
from ....support.files.protobuf import DELIMITED, delimited_head

_VARINT = 0
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_DEPTH = 96
"""The deepest nesting of messages that is read. Protobuf's own parser stops at 100."""

_LEADS_TO_TENSORS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
"""The numbers and kinds of the fields that may hold tensors, by the kind of message."""

_HOLD_TENSORS = {"GraphProto", "FunctionProto", "NodeProto", "AttributeProto", "TensorProto"}
_LENGTH_BYTES = 8
"""The width of a length that is filled in after its payload. `slim` reads a length of any width."""

_DATA_FIELDS = {
    4: "float_data",
    5: "int32_data",
    7: "int64_data",
    9: "raw_data",
    10: "double_data",
    11: "uint64_data",
}
DATA_FIELDS = {name: number for number, name in _DATA_FIELDS.items()}
_EXTERNAL_DATA = 13
_NOTE = "abele.span"


class WireError(Exception):
    """The bytes are not a protobuf message."""


class CutOffError(WireError):
    """The bytes end inside a field."""


@dataclass(frozen=True)
class DataSpan:
    """The range of a file that holds one of a tensor's data fields."""

    field: str
    offset: int
    length: int

    @property
    def is_varint(self) -> bool:
        return "int" in self.field

    def count_varints(self, path: str) -> int:
        count, end, chunk = 0, self.offset + self.length, 1 << 20
        with open(path, "rb") as file:
            file.seek(self.offset)
            for start in range(self.offset, end, chunk):
                data = np.frombuffer(file.read(min(chunk, end - start)), np.uint8)
                count += int(np.count_nonzero(data < 0x80))
        return count


def span_of(tensor: TensorProto) -> DataSpan | None:
    """The span that `slim` noted for a tensor, or None if the elements are still in it."""
    if not tensor.external_data or not (note := tensor.external_data[-1].value):
        return None
    field, offset, length = note.split()
    return DataSpan(field, int(offset), int(length))


def slim(file: BinaryIO, size: int) -> bytes:
    """The serialised model, with a note for `span_of` in place of each tensor's elements."""
    return _copy_message(file, "model", 0, size, 0)


def with_tensors(model: bytes, tensor: Callable[[bytes], list[LayoutPart]]) -> list[LayoutPart]:
    """A serialised model in parts, with each tensor's message replaced by what `tensor` gives."""
    file = BytesIO(model)

    def message(kind: str, start: int, end: int) -> list[LayoutPart]:
        if kind == "tensor":
            return tensor(model[start:end])
        parts: list[LayoutPart] = []
        for field in _fields(file, start, end):
            if field.is_delimited and (inner := _LEADS_TO_TENSORS[kind].get(field.number)):
                payload = message(inner, field.payload, field.end)
                if any(isinstance(part, NamingField) for part in payload):
                    parts.append(NamingField(field.number, payload))
                else:
                    parts += [delimited_head(field.number, sum(map(len, payload))), *payload]
            else:
                parts.append(model[field.start : field.end])
        return joined(parts)

    return message("model", 0, len(model))


def location_entry() -> NamingField:
    """The entry of a tensor's `external_data` that names the file."""
    key = StringStringEntryProto(key="location").SerializeToString()
    value = NamingField(StringStringEntryProto.VALUE_FIELD_NUMBER, [DataName()])
    return NamingField(_EXTERNAL_DATA, [key, value])


def write_message(message: Any, file: IO[bytes], check: Callable[[TensorProto], None]) -> None:
    """Serialises a message into a file, one tensor at a time. Each is passed to `check` first."""
    if isinstance(message, TensorProto):
        check(message)
    rest = type(message)()
    for field, value in message.ListFields():
        if field.name == "raw_data":
            file.writelines([delimited_head(field.number, len(value)), value])
        elif field.message_type and field.message_type.name in _HOLD_TENSORS:
            for item in [value] if hasattr(value, "ListFields") else value:
                head = file.tell()
                start = head + file.write(delimited_head(field.number, 0, _LENGTH_BYTES))
                write_message(item, file, check)
                end = file.tell()
                file.seek(head)
                file.write(delimited_head(field.number, end - start, _LENGTH_BYTES))
                file.seek(end)
        elif hasattr(value, "MergeFrom"):
            getattr(rest, field.name).MergeFrom(value)
        else:
            setattr(rest, field.name, value)
    file.write(rest.SerializeToString())


def field_head(name: str, length: int) -> bytes:
    """The tag and the length that precede `length` bytes of one of a tensor's data fields."""
    return delimited_head(DATA_FIELDS[name], length)


@dataclass(frozen=True)
class _Field:
    """One field of a message: its number, and the offsets of its tag, its payload and its end."""

    number: int
    is_delimited: bool
    start: int
    payload: int
    end: int


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            raise CutOffError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise WireError


def _delimited(number: int, payload: bytes) -> bytes:
    return delimited_head(number, len(payload)) + payload


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        file.seek(start)
        number, wire_type = divmod(_read_varint(file), 8)
        if wire_type in (_VARINT, DELIMITED):
            length = _read_varint(file) * (wire_type == DELIMITED)
        elif wire_type in _FIXED_SIZES:
            length = _FIXED_SIZES[wire_type]
        else:
            raise WireError
        payload = file.tell()
        if number == 0 or payload + length > end:
            raise CutOffError if number else WireError
        yield _Field(number, wire_type == DELIMITED, start, payload, payload + length)
        start = payload + length


def _copy(file: BinaryIO, field: _Field) -> bytes:
    file.seek(field.start)
    return file.read(field.end - field.start)


def _copy_message(file: BinaryIO, kind: str, start: int, end: int, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise WireError
    if kind == "tensor":
        return _copy_tensor(file, start, end)
    copy = bytearray()
    for field in _fields(file, start, end):
        if field.is_delimited and (inner := _LEADS_TO_TENSORS[kind].get(field.number)):
            message = _copy_message(file, inner, field.payload, field.end, depth + 1)
            copy += _delimited(field.number, message)
        else:
            copy += _copy(file, field)
    return bytes(copy)


def _copy_tensor(file: BinaryIO, start: int, end: int) -> bytes:
    fields, note = list(_fields(file, start, end)), ""
    data = [field for field in fields if field.number in _DATA_FIELDS]
    # Elements that are scattered over several fields have no one range, and so are copied.
    if len(data) == 1 and data[0].is_delimited:
        fields.remove(field := data[0])
        note = f"{_DATA_FIELDS[field.number]} {field.payload} {field.end - field.payload}"
    entry = StringStringEntryProto(key=_NOTE, value=note).SerializeToString()
    return b"".join(_copy(file, field) for field in fields) + _delimited(_EXTERNAL_DATA, entry)
