"""A model whose tensors come in part from a session's settings, put together in memory."""

import os
from collections.abc import Mapping
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, numpy_helper

from ..frontend.onnx.files.weights import WeightStore
from ..frontend.onnx.model import stored_tensors
from ..support.dtypes import bytes_view
from ..support.errors import Error, ModelError, NotOnnxError
from ..support.messages import listed, reason, shape_text
from .options import DATA_FOLDER, SessionOptions


def assembled(model: str | bytes, settings: SessionOptions) -> ModelProto:
    """The model with the settings' initializers, and with all its external data inside it."""
    try:
        proto = ModelProto.FromString(Path(model).read_bytes() if isinstance(model, str) else model)
    except OSError as error:
        raise ModelError(f"cannot read {model}: {reason(error)}") from None
    except DecodeError:
        raise NotOnnxError("the model is not in ONNX's format, or is cut off") from None
    own = {tensor.name: tensor for tensor in proto.graph.initializer}
    if unknown := settings.external_initializers.keys() - own.keys():
        raise Error(f"the model has no initializer {listed(sorted(unknown))} to replace")
    for name, value in (settings.external_initializers | settings.initializers).items():
        if (old := own.get(name)) is not None:
            new = numpy_helper.from_array(value.numpy(), name)
            if (new.data_type, new.dims) != (old.data_type, old.dims):
                raise Error(f"initializer {name!r} is {_type(old)}, but is given {_type(new)}")
            old.CopyFrom(new)
    # A store looks for external data beside the path that it is given.
    path = model if isinstance(model, str) else None
    if path is None and (folder := settings.entries.get(DATA_FOLDER)):
        path = os.path.join(folder, "model")
    store = WeightStore(Path(os.path.abspath(path)) if path else None)
    for name, tensor in stored_tensors(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _in_memory(tensor, settings.external_files)
            if data is None:
                store.take(tensor, name)
                data = bytes_view(store.find(tensor).read()) if store.has_taken(tensor) else b""
            tensor.raw_data = bytes(data)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return proto


def _type(tensor: TensorProto) -> str:
    return f"{TensorProto.DataType.Name(tensor.data_type).lower()} {shape_text(tuple(tensor.dims))}"


def _in_memory(tensor: TensorProto, files: Mapping[str, memoryview]) -> memoryview | None:
    """A tensor's external data, if its file is among these."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = os.path.normpath(entries.get("location", ""))
    if (file := next((files[x] for x in files if os.path.normpath(x) == location), None)) is None:
        return None
    offset, length = entries.get("offset") or "0", entries.get("length") or str(len(file))
    if not (offset.isdecimal() and length.isdecimal()):
        raise ModelError(f"tensor {tensor.name!r}: its offset and length must be whole numbers")
    return file[int(offset) :][: int(length)]
