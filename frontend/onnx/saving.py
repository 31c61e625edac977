"""Writes a `ModelProto` a tensor at a time. Serialising it whole takes twice its size."""

from math import prod
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from onnx import ModelProto, TensorProto, helper

from ...support.errors import BudgetError, ModelError
from ...support.sizes import byte_size

if TYPE_CHECKING:
    from ...support.files.destinations import NewFile

_HOLD_TENSORS = {"GraphProto", "FunctionProto", "NodeProto", "AttributeProto", "TensorProto"}
_DELIMITED = 2
_LENGTH_BYTES = 8
"""Lengths are padded, so that they can be filled in afterwards. Our own reader takes any size."""


def save_proto(model: object, new_file: "NewFile", room: int) -> Path:
    if not isinstance(model, ModelProto):
        raise ModelError(
            f"the model must be a Builder, a path or an onnx.ModelProto, got {type(model).__name__}"
        )
    file, path = new_file()
    _write(model, file, room)
    return path


def _write(message: Any, file: IO[bytes], room: int) -> None:
    if isinstance(message, TensorProto):
        _check(message, room)
    rest = type(message)()
    for field, value in message.ListFields():
        if field.name == "raw_data":
            file.write(_varint(field.number << 3 | _DELIMITED) + _varint(len(value)))
            file.write(value)
        elif field.message_type and field.message_type.name in _HOLD_TENSORS:
            for item in [value] if hasattr(value, "ListFields") else value:
                _write_inside(field.number, item, file, room)
        elif hasattr(value, "MergeFrom"):
            getattr(rest, field.name).MergeFrom(value)
        else:
            setattr(rest, field.name, value)
    file.write(rest.SerializeToString())


def _check(tensor: TensorProto, room: int) -> None:
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ModelError(
            f"the data of the tensor {tensor.name!r} is in a file, but a model in memory has no "
            "folder to look in; give the model's path"
        )
    if tensor.data_type in helper.get_all_tensor_dtypes():
        size = prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        if size > room:
            raise BudgetError(
                f"a ModelProto gives its tensors only whole, and the budget has no room for the "
                f"{byte_size(size)} of {tensor.name!r}; save the model, and give its path"
            )


def _write_inside(number: int, message: Any, file: IO[bytes], room: int) -> None:
    file.write(_varint(number << 3 | _DELIMITED) + bytes(_LENGTH_BYTES))
    start = file.tell()
    _write(message, file, room)
    end = file.tell()
    file.seek(start - _LENGTH_BYTES)
    file.write(_varint(end - start, _LENGTH_BYTES))
    file.seek(end)


def _varint(value: int, width: int = 1) -> bytes:
    if value < 0x80 and width <= 1:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7, width - 1)
