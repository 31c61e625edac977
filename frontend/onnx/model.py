"""A model's structure, read without its weights."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TensorShapeProto, ValueInfoProto

from ...dialects.graph import BoundAttr, RandomOp
from ...dialects.graph.marks import StatedRole
from ...protocol.model_files import SerializedModel
from ...protocol.signature import Dimension, Signature, TensorInfo
from ...support.dtypes import Array, is_float
from ...support.errors import ModelError, NotOnnxError, UnsupportedError
from ...support.files.destinations import in_real_folder
from ...support.files.sniffing import HEAD_BYTES, sniff_model_format
from .definitions.popart import stated_marks
from .definitions.roles import exported_roles
from .files.protos import nested, op_type_of, opsets_of
from .files.sparse import densify
from .files.weights import MODEL_TYPES, StoredTensor, WeightStore, checked_size
from .files.wire import CutOffError, WireError, slim
from .library import Library
from .ops.random import RANDOM_OP_TYPES

_TENSOR_PATHS = (
    "graph",
    "functions",
    "initializer",
    "node",
    "attribute",
    "attribute_proto",
    "t",
    "g",
)
"""The fields that lead from a model to its tensors."""


@dataclass(frozen=True, eq=False)
class OnnxModel:
    """An ONNX model whose graph is in memory, and whose weights stay where they are."""

    skeleton: ModelProto
    """The model, with its tensors' elements left to `store`."""

    store: WeightStore
    path: Path | None

    @cached_property
    def signature(self) -> Signature:
        graph = self.skeleton.graph
        initialized = {tensor.name for tensor in graph.initializer}
        return Signature(
            inputs=tuple(_info(value) for value in graph.input if value.name not in initialized),
            outputs=tuple(map(_info, graph.output)),
            overridable=tuple(_info(value) for value in graph.input if value.name in initialized),
        )

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that the model depends on, its own first."""
        return tuple(dict.fromkeys([self.path, *self.store.file_sizes])) if self.path else ()

    @cached_property
    def bound(self) -> dict[str, Array]:
        """The arrays of the variables whose source is `#graph.bound`."""
        weights = self.store.weights.values()
        return {w.name: w.read() for w in weights if isinstance(w.source, BoundAttr)}

    @cached_property
    def weights(self) -> dict[str, StoredTensor]:
        """The initializers of the main graph."""
        tensors = self.skeleton.graph.initializer
        return {t.name: self.store.find(t) for t in tensors if t.data_type in MODEL_TYPES}

    @cached_property
    def constants(self) -> dict[str, StoredTensor]:
        """The float tensors of `Constant` nodes, where some exporters keep the weights."""
        values = (
            a.t for node in self._nodes() if node.op_type == "Constant" for a in node.attribute
        )
        stored = (self.store.find(tensor) for tensor in values if self.store.has_taken(tensor))
        return {tensor.name: tensor for tensor in stored if is_float(tensor.dtype)}

    @cached_property
    def roles(self) -> dict[str, StatedRole]:
        """The roles that the exporter gave to the initializers of the main graph."""
        return exported_roles(self.skeleton.graph)

    @cached_property
    def marks(self) -> frozenset[str]:
        draws = any(op_type_of(node) in RANDOM_OP_TYPES for node in self._nodes())
        return stated_marks(self._nodes()).union([RandomOp.name] if draws else [])

    @property
    def opset(self) -> int:
        return opsets_of(self.skeleton.opset_import).get("", 0)

    @property
    def op_counts(self) -> Counter[str]:
        return Counter(map(op_type_of, nested(self.skeleton.graph.node)))

    @cached_property
    def library(self) -> Library:
        return Library(self.skeleton)

    def fingerprint(self) -> str:
        """A hash of the nodes and their wiring. Checkpoints hold it, so it must never change."""
        digest = hashlib.sha256()
        for node in self._nodes():
            attributes = sorted(
                (a.name, a.f, a.i, a.s, [*a.floats], [*a.ints], [*a.strings])
                for a in node.attribute
            )
            digest.update(
                ascii((op_type_of(node), [*node.input], [*node.output], attributes)).encode()
            )
        return digest.hexdigest()

    def _nodes(self) -> Iterable[NodeProto]:
        """Every node, those of subgraphs and functions included."""
        functions = self.skeleton.functions
        return nested([*self.skeleton.graph.node, *(n for f in functions for n in f.node)])


def read_model(source: str | os.PathLike[str] | ModelProto | SerializedModel) -> OnnxModel:
    """Reads a model and checks that its weights are there, but leaves them in their files."""
    if isinstance(source, ModelProto):
        path, skeleton = None, ModelProto()
        skeleton.CopyFrom(source)
    elif isinstance(source, SerializedModel):
        try:
            path, skeleton = None, ModelProto.FromString(source.data)
        except DecodeError:
            raise NotOnnxError("the bytes are not an ONNX model, or are cut off") from None
    else:
        path = in_real_folder(Path(source))
        skeleton = _read_skeleton(path)
    store = WeightStore(path)
    try:
        _check(skeleton)
        densify(skeleton.graph)
        _check_names(skeleton.graph)
        for name, tensor in stored_tensors(skeleton):
            store.take(tensor, name)
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{path or 'the model'}: {error}") from None
    # A message holds on to the memory of its cleared fields, so a fresh one takes its place.
    return OnnxModel(ModelProto.FromString(skeleton.SerializeToString()), store, path)


def _read_skeleton(path: Path) -> ModelProto:
    if (size := checked_size(path)) == 0:
        raise ModelError(f"{path} is empty; copy or download it again")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        starts_as_model = head.startswith(b"\x08")  # The tag of `ir_version`.
        try:
            return ModelProto.FromString(slim(file, size))
        except (WireError, DecodeError) as error:
            if what := sniff_model_format(head):
                raise NotOnnxError(f"{path} is not an ONNX model: it is {what}") from None
            if starts_as_model and isinstance(error, CutOffError):
                raise NotOnnxError(f"{path} is cut off; copy or download it again") from None
            raise NotOnnxError(f"{path} is not an ONNX model, or is damaged") from None


def _check(model: ModelProto) -> None:
    if not model.HasField("graph") or not model.opset_import:
        missing = "opset" if model.HasField("graph") else "graph"
        raise ModelError(f"it has no {missing}, so it is cut off or is not an ONNX model")
    _check_text(model)


def _check_names(graph: GraphProto) -> None:
    for kind, items in (("input", graph.input), ("initializer", graph.initializer)):
        for name, count in Counter(item.name for item in items).items():
            if count > 1:
                raise ModelError(f"it has {count} {kind}s named {name!r}")


def _items(value: Any) -> Iterable[Any]:
    """The values of a field, whether it is repeated or not."""
    return [value] if isinstance(value, str | bytes | Message) else value


def _check_text(message: Message) -> None:
    """Refuses strings that are not UTF-8. Protobuf gives them as bytes, which nothing expects."""
    for field, value in message.ListFields():
        if field.type not in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_MESSAGE):
            continue
        if field.name in ("doc_string", "metadata_props"):
            continue
        for item in _items(value):
            if isinstance(item, bytes):
                raise ModelError(f"it is damaged: the {field.name} {item[:80]!r} is not UTF-8")
            if isinstance(item, Message):
                _check_text(item)


def stored_tensors(item: Message, name: str = "") -> Iterator[tuple[str, TensorProto]]:
    """Every stored tensor and a name for it. The initializers come first, and so keep theirs."""
    if isinstance(item, TensorProto):
        yield name or item.name, item
        return
    name = item.output[0] if isinstance(item, NodeProto) and item.output else name
    present = {field.name: value for field, value in item.ListFields()}
    for field in _TENSOR_PATHS:
        for inner in _items(present.get(field, ())):
            yield from stored_tensors(inner, name if field in ("attribute", "t") else "")


def _dimension(dimension: TensorShapeProto.Dimension) -> Dimension:
    # Some exporters write a placeholder for every open size, which does not make them equal.
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return None if dimension.dim_param in ("", "?", "*", "-1", "None") else dimension.dim_param


def _info(value: ValueInfoProto) -> TensorInfo:
    type = value.type.tensor_type
    shape = tuple(map(_dimension, type.shape.dim)) if type.HasField("shape") else None
    return TensorInfo(value.name, MODEL_TYPES.get(type.elem_type), shape)
