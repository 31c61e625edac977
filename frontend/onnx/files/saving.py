"""Saving a `ModelProto` within a budget. Serialising it whole would take twice its size."""

from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from onnx import ModelProto, TensorProto, helper

from ....support.errors import BudgetError, ModelError
from ....support.sizes import byte_size
from .wire import write_message

if TYPE_CHECKING:
    from ....support.files.destinations import NewFile


def save_proto(model: object, new_file: "NewFile", room: int) -> Path:
    """Writes the model to a new file, and returns its path. No tensor may exceed `room` bytes."""
    if not isinstance(model, ModelProto):
        raise ModelError(
            f"the model must be a Builder, a path or an onnx.ModelProto, got {type(model).__name__}"
        )
    file, path = new_file()
    write_message(model, file, lambda tensor: _check(tensor, room))
    return path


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
