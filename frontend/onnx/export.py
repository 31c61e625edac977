"""Writes a model again with new weights. No weight is copied in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from onnx import TensorProto

from ...dialects.graph import FileAttr
from ...support.dtypes import Array, bytes_view
from ...support.errors import ModelError
from ..files.destinations import data_file, durable_file, sync_folder
from .model import OnnxModel
from .wire import DATA_FIELDS, field_head, span_of, with_tensors

MAX_INLINE_BYTES = (1 << 31) - 1
"""Protobuf reads no larger message."""

_MIN_EXTERNAL_BYTES = 1024
_ALIGNMENT = 64
_COPY_BYTES = 1 << 20
_RAW = "raw_data"


@dataclass(frozen=True)
class _Stored:
    """Bytes that stay in the source's files until they are written."""

    path: str
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length

    def copy_to(self, file: IO[bytes]) -> None:
        with open(self.path, "rb") as source:
            source.seek(self.offset)
            for done in range(0, self.length, _COPY_BYTES):
                size = min(_COPY_BYTES, self.length - done)
                if file.write(source.read(size)) != size:
                    raise ModelError(f"{self.path} was cut off after the model was opened")


_Piece = bytes | memoryview | _Stored


class _Layout:
    """The pieces of the model's file and of its data file."""

    def __init__(self, model: OnnxModel, new: Mapping[str, Array], location: str, inline: bool):
        """With `inline`, only the tensors that were in external data go there."""
        self._model, self._new, self._location, self._inline = model, new, location, inline
        self.data: list[_Piece] = []
        self._end = 0
        self.pieces = with_tensors(model.skeleton.SerializeToString(), self._tensor)

    def _tensor(self, serialized: bytes) -> list[_Piece]:
        tensor = TensorProto.FromString(serialized)
        field, elements = self._elements(tensor)
        tensor.ClearField("external_data")
        if elements is None:
            return [tensor.SerializeToString()]
        for name in DATA_FIELDS:
            tensor.ClearField(name)  # pyright: ignore[reportArgumentType]
        must_leave = not self._inline and field == _RAW and len(elements) >= _MIN_EXTERNAL_BYTES
        if not must_leave and tensor.data_location != TensorProto.EXTERNAL:
            return [tensor.SerializeToString(), field_head(field, len(elements)), elements]
        padding = bytes(-self._end % _ALIGNMENT)
        offset = self._end + len(padding)
        self.data += [padding, elements]
        self._end = offset + len(elements)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": self._location, "offset": offset, "length": len(elements)}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        return [tensor.SerializeToString()]

    def _elements(self, tensor: TensorProto) -> tuple[str, _Piece | None]:
        """The field and the bytes of a tensor's elements, unless the skeleton still has them."""
        store, path = self._model.store, self._model.path
        weight = store.find(tensor) if store.has_taken(tensor) else None
        if weight and weight.name in self._new:
            return _RAW, bytes_view(self._new[weight.name])
        if tensor.data_location == TensorProto.EXTERNAL:
            weight = store.find(tensor)
            assert isinstance(weight.source, FileAttr)
            return _RAW, _Stored(weight.source.data.path, weight.source.data.offset, weight.nbytes)
        if path and (span := span_of(tensor)):
            return span.field, _Stored(str(path), span.offset, span.length)
        return _RAW, bytes_view(weight.read()) if weight and tensor.HasField(_RAW) else None


def export_model(model: OnnxModel, weights: Mapping[str, Array], path: Path) -> None:
    """`weights` replace those of their names. All else stays as it was, where it was."""
    data_path = data_file(path)
    layout = _Layout(model, weights, data_path.name, inline=True)
    if sum(map(len, layout.pieces)) > MAX_INLINE_BYTES:
        layout = _Layout(model, weights, data_path.name, inline=False)
    with durable_file(path) as file:
        _write(file, layout.pieces)
        if layout.data:
            with durable_file(data_path) as data:
                _write(data, layout.data)
                # Two files cannot change at once, and an old model must never meet the new data.
                data.sync()
                file.sync()
                path.unlink(missing_ok=True)
                sync_folder(path.parent)


def _write(file: IO[bytes], pieces: Iterable[_Piece]) -> None:
    for piece in pieces:
        if isinstance(piece, _Stored):
            piece.copy_to(file)
        else:
            file.write(piece)
