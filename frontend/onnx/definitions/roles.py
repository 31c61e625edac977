"""The roles of a model's tensors, as PyTorch's exporter and the definitions of ops state them."""

import re
from collections.abc import Iterable
from typing import Literal

from onnx import GraphProto, StringStringEntryProto, TensorProto

from ....dialects.graph.marks import StatedRole

INPUT_ROLES: dict[str, dict[int, StatedRole]] = {
    "SoftmaxCrossEntropyLoss": {2: StatedRole.CLASS_WEIGHTS},
    "NegativeLogLikelihoodLoss": {2: StatedRole.CLASS_WEIGHTS},
    "QuantizeLinear": {1: StatedRole.QUANTIZATION},
    "DequantizeLinear": {1: StatedRole.QUANTIZATION},
    "QLinearMatMul": dict.fromkeys((1, 4, 6), StatedRole.QUANTIZATION),
    "QLinearConv": dict.fromkeys((1, 4, 6), StatedRole.QUANTIZATION),
    # ONNX's op has its tables at 1 and 2, and onnxruntime's at 2 and 3.
    "RotaryEmbedding": dict.fromkeys((1, 2, 3), StatedRole.CONSTANT),
    "GroupQueryAttention": dict.fromkeys((7, 8), StatedRole.CONSTANT),
    "RNN": {3: StatedRole.PARAMETER},
    "GRU": {3: StatedRole.PARAMETER},
    "LSTM": dict.fromkeys((3, 7), StatedRole.PARAMETER),
}
"""The roles of ops' float inputs, by position, where the ops that they become would hide them."""

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_STORED_NARROW = "abele.stored_narrow"
_NARROW_TYPES = (TensorProto.BFLOAT16, TensorProto.FLOAT16)

_KINDS = {
    "PARAMETER": StatedRole.PARAMETER,
    "BUFFER": StatedRole.BUFFER,
    "CONSTANT_TENSOR": StatedRole.CONSTANT,
}
_SIGNATURE_ENTRY = re.compile(rf"\b({'|'.join(_KINDS)})\b.{{0,1000}}?target='([^']*)'")


def exported_roles(graph: GraphProto) -> dict[str, StatedRole]:
    """The role of each initializer that the exporter has marked, or folded from marked ones.

    The graph's signature lists all of a module's tensors, those that were folded away included.
    So where there is one, what comes from no parameter in it is no parameter.
    """
    signature = _notes(graph.metadata_props).get(_SIGNATURE, "")
    known = {name: _KINDS[kind] for kind, name in _SIGNATURE_ENTRY.findall(signature)}
    is_complete = bool(known)
    # Folding batch normalisation into a layer without a bias gives it one, named after its weight.
    known = {f"{name}_bias": role for name, role in known.items()} | known
    folded: dict[str, list[str]] = {}
    for value in (*graph.input, *graph.value_info, *graph.output, *graph.initializer):
        notes = _notes(value.metadata_props)
        if role := _KINDS.get(notes.get(_KIND, "")):
            known[value.name] = role
        elif _FOLDED_FROM in notes:
            folded[value.name] = re.findall(r"'([^']*)'", notes[_FOLDED_FROM])
    roles: dict[str, StatedRole] = {}
    for tensor in graph.initializer:
        sources = {known.get(name) for name in folded.get(tensor.name, [tensor.name])}
        if is_complete and (tensor.name in folded or not tensor.dims):
            sources.add(StatedRole.CONSTANT)
        if role := next((role for role in _KINDS.values() if role in sources), None):
            roles[tensor.name] = role
    return roles


def mark_kind(tensor: TensorProto, kind: Literal["PARAMETER", "BUFFER", "CONSTANT_TENSOR"]) -> None:
    """Gives an initializer the mark by which PyTorch's exporter states its role."""
    tensor.metadata_props.add(key=_KIND, value=kind)


def mark_narrow(tensor: TensorProto) -> None:
    """States that an initializer stands for an f32 weight, whatever type it is stored in."""
    tensor.metadata_props.add(key=_STORED_NARROW, value="")


def narrow_weights(graph: GraphProto) -> list[str]:
    """The 16-bit initializers that stand for f32 weights."""
    narrow = (x for x in graph.initializer if x.data_type in _NARROW_TYPES)
    return [tensor.name for tensor in narrow if _STORED_NARROW in _notes(tensor.metadata_props)]


def _notes(entries: Iterable[StringStringEntryProto]) -> dict[str, str]:
    # Protobuf gives text that is not UTF-8 as bytes.
    return {entry.key: str(entry.value) for entry in entries}
