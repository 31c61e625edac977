"""A model's metadata and signature, as onnxruntime reports them."""

from contextlib import suppress
from math import prod

from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_shapes

from ...protocol.signature import Declarations, Dimension, ModelMetadata, Signature, TensorInfo
from .files.protos import FIRST_IR_WITH_CONSTANTS, graphs_in, nested
from .files.weights import ELEMENT_TYPES, MODEL_TYPES
from .model import OnnxModel

_NO_VERSION = 2**63 - 1
_SHAPE_ELEMENTS = 64
"""The most elements of a tensor that shape inference may need, such as a `Pad`'s widths."""


def declarations_of(model: OnnxModel) -> Declarations:
    proto, graph = model.skeleton, model.skeleton.graph
    metadata = ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=graph.name,
        domain=proto.domain,
        description=proto.doc_string,
        graph_description=graph.doc_string,
        version=proto.model_version if proto.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
    inputs = {value.name: _info(value) for value in graph.input}
    has_defaults = proto.ir_version >= FIRST_IR_WITH_CONSTANTS
    overridable = model.signature.overridable if has_defaults else ()
    signature = Signature(
        tuple(inputs[info.name] for info in model.signature.inputs),
        _inferred_outputs(model),
        tuple(inputs[info.name] for info in overridable),
    )
    denotations = {
        (value.name, axis): dimension.denotation
        for value in graph.input
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim)
        if dimension.denotation
    }
    return Declarations(metadata, signature, denotations)


def _inferred_outputs(model: OnnxModel) -> tuple[TensorInfo, ...]:
    """The outputs as declared, with all that ONNX's shape inference adds to that."""
    proto = ModelProto()
    proto.CopyFrom(model.skeleton)
    graph = proto.graph
    attributes = [attribute for node in nested(graph.node) for attribute in node.attribute]
    graphs = graphs_in(graph)
    tensors = [attribute.t for attribute in attributes if attribute.HasField("t")]
    for tensor in [*tensors, *(tensor for each in graphs for tensor in each.initializer)]:
        is_small = tensor.data_type in ELEMENT_TYPES and prod(tensor.dims) <= _SHAPE_ELEMENTS
        if model.store.has_taken(tensor) and is_small:
            tensor.CopyFrom(numpy_helper.from_array(model.store.find(tensor).read(), tensor.name))
        else:
            tensor.data_location = TensorProto.EXTERNAL
    values = [value for g in graphs for value in (*g.input, *g.output, *g.value_info)]
    dimensions = [dimension for v in values for dimension in v.type.tensor_type.shape.dim]
    for dimension in dimensions:
        if dimension.dim_value < 0:
            dimension.ClearField("dim_value")
    names = {dimension.dim_param for dimension in dimensions}
    # The importer has the last word on whether a model is valid.
    with suppress(InferenceError, ValidationError):
        graph = infer_shapes(proto).graph
    return tuple(_info(value, names) for value in graph.output)


def _info(value: ValueInfoProto, names: set[str] | None = None) -> TensorInfo:
    """A value's type. Given the model's own `names`, those that inference made up are left out."""
    type, shape = value.type.tensor_type, list[Dimension]()
    for dimension in type.shape.dim:
        if dimension.HasField("dim_value") and dimension.dim_value >= 0:
            shape.append(dimension.dim_value)
        else:
            name = dimension.dim_param
            shape.append(name if name and (names is None or name in names) else None)
    dtype = MODEL_TYPES.get(type.elem_type)
    return TensorInfo(value.name, dtype, tuple(shape) if type.HasField("shape") else None)
