"""The layout of an exported model's files: the original's, with gaps for the trained weights."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, TensorProto

from ....dialects.graph import FileAttr
from ....protocol.model_files import FilePart, LayoutPart, ModelLayout, Stored, Trained
from ....support.dtypes import bytes_view
from ....support.files.safetensors import HeaderEntry
from ..files.weights import point_to
from ..files.wire import DATA_FIELDS, field_head, location_entry, span_of, with_tensors
from ..model import OnnxModel

MAX_INLINE_BYTES = (1 << 31) - 1
"""The size of the largest message that protobuf reads."""

_MIN_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64
_RAW = "raw_data"

_Outside = Callable[[bool, bool], bool]
"""Whether a tensor goes to external data, given whether it was there and whether it is large."""


class _Layout:
    """The chunks of the model's file and of its data file."""

    def __init__(self, model: OnnxModel, new: Mapping[str, int], goes: _Outside):
        self._model, self._new, self._goes = model, new, goes
        self.data: list[FilePart] = []
        self._end = 0
        self.chunks = with_tensors(model.skeleton.SerializeToString(), self._tensor)

    def _tensor(self, serialized: bytes) -> list[LayoutPart]:
        tensor = TensorProto.FromString(serialized)
        field, elements = self._elements(tensor)
        tensor.ClearField("external_data")
        if elements is None:
            return [tensor.SerializeToString()]
        for name in DATA_FIELDS:
            tensor.ClearField(name)  # pyright: ignore[reportArgumentType]
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if not self._goes(is_external, field == _RAW and len(elements) >= _MIN_EXTERNAL_BYTES):
            if is_external:
                tensor.ClearField("data_location")
            return [tensor.SerializeToString(), field_head(field, len(elements)), elements]
        padding = bytes(-self._end % _ALIGNMENT)
        offset = self._end + len(padding)
        self.data += [padding, elements]
        self._end = offset + len(elements)
        tensor.ClearField("data_location")
        place = TensorProto(data_location=TensorProto.EXTERNAL)
        for key, value in {"offset": offset, "length": len(elements)}.items():
            place.external_data.add(key=key, value=str(value))
        return [tensor.SerializeToString(), location_entry(), place.SerializeToString()]

    def _elements(self, tensor: TensorProto) -> tuple[str, FilePart | None]:
        """The field and the bytes of a tensor's elements, unless the skeleton still has them."""
        store, path = self._model.store, self._model.path
        weight = store.find(tensor) if store.has_taken(tensor) else None
        if weight and weight.name in self._new:
            # A weight that is only stored narrow has trained in f32.
            if weight.dtype.itemsize == 2 and self._new[weight.name] == 2 * weight.nbytes > 0:
                tensor.data_type = TensorProto.FLOAT
            return _RAW, Trained(weight.name, self._new[weight.name])
        if tensor.data_location == TensorProto.EXTERNAL:
            weight = store.find(tensor)
            assert isinstance(weight.source, FileAttr)
            return _RAW, Stored(weight.source.data.path, weight.source.data.offset, weight.nbytes)
        if path and (span := span_of(tensor)):
            return span.field, Stored(str(path), span.offset, span.length)
        return _RAW, bytes_view(weight.read()) if weight and tensor.HasField(_RAW) else None


def export_model(model: OnnxModel, new: Mapping[str, int], gathers: bool = False) -> ModelLayout:
    """The model's files, with gaps for the weights whose sizes `new` gives by name.

    All else stays as it was, and where it was unless the model would outgrow protobuf's limit.
    With `gathers`, external data moves into the model's file if all of it fits there.
    """
    if any(new.get(name, 0) > weight.nbytes for name, weight in model.store.weights.items()):
        model = _without_narrow_types(model, new)
    layout = _Layout(model, new, lambda was, _: was and not gathers)
    if sum(map(len, layout.chunks)) > MAX_INLINE_BYTES:
        layout = _Layout(model, new, lambda was, is_large: was or is_large)
    return ModelLayout(layout.chunks, layout.data)


def _without_narrow_types(model: OnnxModel, new: Mapping[str, int]) -> OnnxModel:
    """The model without the declared types that would be wrong once its weights are widened."""
    skeleton = ModelProto()
    skeleton.CopyFrom(model.skeleton)
    graph, narrow = skeleton.graph, (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    for position, value in reversed([*enumerate(graph.value_info)]):
        if value.type.tensor_type.elem_type in narrow:
            del graph.value_info[position]
    for value in (value for value in graph.input if value.name in model.weights):
        if new.get(value.name, 0) > model.weights[value.name].nbytes:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    return replace(model, skeleton=skeleton)


def relinked(path: Path, file: str, entries: Mapping[str, HeaderEntry]) -> bytes:
    """A model's file, with the initializers of these names in a safetensors file beside it."""
    model = ModelProto.FromString(path.read_bytes())
    for tensor in model.graph.initializer:
        if tensor.name in entries:
            point_to(tensor, file, entries[tensor.name])
    return model.SerializeToString()
