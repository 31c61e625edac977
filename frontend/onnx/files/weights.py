"""The tensors that a model stores, and where their elements are."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np
from onnx import StringStringEntryProto, TensorProto, helper, numpy_helper
from xdsl.utils.exceptions import VerifyException

from ....dialects.graph import BoundAttr, FileAttr, LiteralAttr, VariableSource
from ....dialects.graph.literal import MAX_LITERAL_BYTES
from ....dialects.types import check_size
from ....protocol.imported import RECORD
from ....support.dtypes import DTYPES, SUB_BYTE_BITS, Array, DType, StaticShape, is_float
from ....support.errors import ModelError, UnsupportedError
from ....support.files.array_formats import SAFETENSORS_DTYPES
from ....support.files.ranges import FileRange
from ....support.files.safetensors import SAFETENSORS, HeaderEntry, read_header
from ....support.files.sniffing import HEAD_BYTES, sniff_placeholder
from ....support.messages import reason
from ....support.sizes import ceil_div
from .wire import DataSpan, span_of

ELEMENT_TYPES: dict[int, DType] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES.values()
}


MODEL_TYPES = ELEMENT_TYPES | {helper.np_dtype_to_tensor_dtype(x): x for x in SUB_BYTE_BITS}
"""The types of the IR, and those that only the importer knows."""

_NOTE = "abele.weight"


def model_type(code: int) -> DType:
    """The element type of one of ONNX's numbers, which may be narrower than a byte."""
    return MODEL_TYPES[code] if code in MODEL_TYPES else element_type(code)


def element_type(code: int) -> DType:
    if code in ELEMENT_TYPES:
        return ELEMENT_TYPES[code]
    if code == TensorProto.UNDEFINED or code not in TensorProto.DataType.values():
        raise ModelError(f"{code} is not one of ONNX's element types")
    raise UnsupportedError(f"{TensorProto.DataType.Name(code).lower()} elements are not supported")


def checked_size(path: Path) -> int:
    """The size of a file, which must be readable, and no placeholder such as Git LFS leaves."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise ModelError(f"cannot read {path}: it is not a file")
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {reason(error)}") from None
    if what := sniff_placeholder(head):
        raise ModelError(f"{path} is {what}")
    return size


def point_to(tensor: TensorProto, file: str, entry: HeaderEntry) -> None:
    """Makes a tensor the external data that an entry of a safetensors file describes."""
    tensor.data_type = helper.np_dtype_to_tensor_dtype(entry.dtype)
    tensor.dims[:] = entry.shape
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": file, "offset": entry.offset, "length": entry.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A tensor that a model stores, with the source of its elements."""

    name: str
    """The name of its variable, which is unique in the model."""

    shape: StaticShape
    dtype: DType
    source: VariableSource
    array: Array | None = None
    """The elements, unless they lie in a file."""

    unpacked: tuple[StaticShape, DType] | None = None
    """The model's own shape and type, if these are bytes that each hold several elements."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        if self.array is not None:
            return self.array
        assert isinstance(self.source, FileAttr)
        array = np.empty(self.shape, self.dtype)
        self.source.data.read_into(array)
        return array


class WeightStore:
    """Takes the elements out of a model's tensors, and finds them again for the importer."""

    def __init__(self, path: Path | None):
        self._path = path
        self.weights: dict[str, StoredTensor] = {}
        self.file_sizes: dict[Path, int] = {}
        """The size of each file of external data."""
        self._headers: dict[Path, dict[str, HeaderEntry] | None] = {}

    def take(self, tensor: TensorProto, name: str) -> None:
        """Records where a tensor's elements are, and leaves a note in place of raw ones.

        A tensor of an unsupported type is left alone, and fails when it is used.
        """
        if tensor.data_type not in MODEL_TYPES:
            return
        while name in self.weights:
            name = f"{name}.{len(self.weights)}"
        try:
            self.weights[name] = self._locate(tensor, name)
        except (ModelError, VerifyException) as error:
            raise ModelError(f"tensor {name!r}: {error}") from None
        if tensor.HasField("raw_data"):
            tensor.raw_data = b""
        # The last entry of a tensor from a file is its span, which an export copies.
        del tensor.external_data[: -1 if self._path else None]
        tensor.external_data.insert(0, StringStringEntryProto(key=_NOTE, value=name))

    def declare(self, name: str, shape: StaticShape, dtype: DType) -> TensorProto:
        """A new tensor, whose elements are given when the model is exported."""
        self.weights[name] = StoredTensor(name, shape, dtype, BoundAttr())
        note = StringStringEntryProto(key=_NOTE, value=name)
        code = helper.np_dtype_to_tensor_dtype(dtype)
        return TensorProto(name=name, dims=shape, data_type=code, external_data=[note])

    def has_taken(self, tensor: TensorProto) -> bool:
        return any(entry.key == _NOTE for entry in tensor.external_data)

    def find(self, tensor: TensorProto) -> StoredTensor:
        dtype = model_type(tensor.data_type)
        if tensor.external_data:
            return self.weights[tensor.external_data[0].value]
        # The bodies that `onnx` supplies for its ops are no part of the model.
        array = numpy_helper.to_array(tensor)
        return StoredTensor(tensor.name, array.shape, dtype, LiteralAttr.of(array), array)

    def _locate(self, tensor: TensorProto, name: str) -> StoredTensor:
        shape, dtype = tuple(tensor.dims), MODEL_TYPES[tensor.data_type]
        if bits := SUB_BYTE_BITS.get(dtype):
            check_size(shape, DTYPES["ui8"])
            return replace(self._locate(_as_bytes(tensor, bits), name), unpacked=(shape, dtype))
        check_size(shape, dtype)
        if tensor.data_location == TensorProto.EXTERNAL:
            place = self._external(tensor, prod(shape) * dtype.itemsize)
            return StoredTensor(name, shape, dtype, FileAttr(place))
        if self._path and (span := span_of(tensor)):
            return StoredTensor(name, shape, dtype, FileAttr(self._inline(tensor, span)))
        try:
            array = numpy_helper.to_array(tensor)
        except ValueError:
            raise ModelError(f"its data does not fill its shape {list(shape)}") from None
        is_bound = self._path is None and array.nbytes > MAX_LITERAL_BYTES
        return StoredTensor(
            name, shape, dtype, BoundAttr() if is_bound else LiteralAttr.of(array), array
        )

    def _inline(self, tensor: TensorProto, span: DataSpan) -> FileRange:
        path, dtype = str(self._path), ELEMENT_TYPES[tensor.data_type]
        if span.field not in ("raw_data", helper.tensor_dtype_to_field(tensor.data_type)):
            raise ModelError(f"{dtype} elements cannot be stored as {span.field}")
        count = span.count_varints(path) if span.is_varint else span.length / dtype.itemsize
        if count != prod(tensor.dims):
            raise ModelError(f"it holds {count:g} elements, but has shape {list(tensor.dims)}")
        return FileRange(path, span.offset, span.is_varint)

    def _external(self, tensor: TensorProto, nbytes: int) -> FileRange:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if self._path is None:
            raise ModelError(
                f"its data is in {location!r}, but a model in memory has no folder to look in; "
                "give the model's path"
            )
        # Only the stated path counts, since a hub's cache links to files in another folder.
        path = Path(os.path.normpath(self._path.parent / str(location)))
        if os.path.isabs(location) or self._path.parent not in path.parents:
            raise ModelError(f"its data must lie under the model's folder, not at {location!r}")
        numbers = entries.get("offset") or "0", entries.get("length") or str(nbytes)
        if not all(str(number).isdecimal() and len(number) < 20 for number in numbers):
            raise ModelError(f"its offset and length must be whole numbers, got {numbers}")
        offset, length = map(int, numbers)
        if length != nbytes:
            raise ModelError(f"its shape needs {nbytes} bytes, but its length is {length}")
        if path not in self.file_sizes:
            if not os.path.exists(path) and path.is_symlink():
                raise ModelError(
                    f"{path} is a link to {path.readlink()}, which is gone; restore that file, or "
                    "download or import the model again"
                )
            if not os.path.exists(path):
                raise ModelError(f"{path} is missing; keep it beside the model, under that name")
            self.file_sizes[path] = checked_size(path)
            self._headers[path] = _checkpoint_header(path)
        header = self._headers[path]
        if header is not None and not _is_listed(tensor, offset, header):
            link = f" is a link to {path.readlink()}, which" if path.is_symlink() else ""
            raise ModelError(f"{path}{link} has changed; import the model again")
        if offset + length > self.file_sizes[path]:
            raise ModelError(
                f"{path} is cut off: it has {self.file_sizes[path]} bytes of at least "
                f"{offset + length}; copy or download it again"
            )
        return FileRange(str(path), offset)


def _checkpoint_header(path: Path) -> dict[str, HeaderEntry] | None:
    """The entries of a safetensors file that is linked or imported, and so may be saved anew."""
    is_shared = path.is_symlink() or (path.parent / RECORD).exists()
    try:
        return read_header(path)[0] if path.suffix == SAFETENSORS and is_shared else None
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {reason(error)}") from None


def _is_listed(tensor: TensorProto, offset: int, header: Mapping[str, HeaderEntry]) -> bool:
    """Whether a header has a tensor at its place, and with its type if it holds floats.

    A trained checkpoint may know the tensor by another name.
    """
    dtype, shape = MODEL_TYPES[tensor.data_type], tuple(tensor.dims)
    entries = [header[tensor.name]] if tensor.name in header else header.values()
    return any(
        not is_float(dtype) or (SAFETENSORS_DTYPES.get(x.element), x.shape) == (dtype, shape)
        for x in entries
        if x.offset == offset
    )


def _as_bytes(tensor: TensorProto, bits: int) -> TensorProto:
    """A packed tensor as its bytes: row by row if rows end with a byte, and else flat."""
    *rows, length = tensor.dims or [1]
    if length * bits % 8:
        rows, length = [], prod(tensor.dims)
    packed = TensorProto()
    packed.CopyFrom(tensor)
    packed.data_type = TensorProto.UINT8
    packed.dims[:] = [*rows, ceil_div(length * bits, 8)]
    return packed
