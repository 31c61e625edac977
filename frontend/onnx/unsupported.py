"""The causes of a model's refusal that show without an import: its opset, types and ops."""

from collections.abc import Sequence

from onnx import NodeProto, defs

from ...support.errors import ModelError, UnsupportedError
from ...support.messages import listed
from .files.protos import labelled
from .files.weights import model_type
from .library import Library
from .model import OnnxModel
from .rules import NEWEST_OPSET, OLDEST_OPSET


def check_support(model: OnnxModel, nodes: Sequence[tuple[str, NodeProto]] | None = None) -> None:
    """Raises an error that lists the `evident_causes`, if there are any."""
    if lines := evident_causes(model, nodes):
        raise UnsupportedError("\n".join(lines))


def evident_causes(
    model: OnnxModel, nodes: Sequence[tuple[str, NodeProto]] | None = None
) -> list[str]:
    """The causes of a refusal that show without an import: the opset, types, and ops of `nodes`."""
    graph, lines = model.skeleton.graph, list[str]()
    if is_too_new := model.opset > (newest := defs.onnx_opset_version()):
        lines.append(
            f"the model uses opset {model.opset}, and the installed onnx package knows only "
            f"{newest}; upgrade it, or export with an older opset"
        )
    elements = {f"initializer {tensor.name!r}": tensor.data_type for tensor in graph.initializer}
    for input in graph.input:
        if input.type.WhichOneof("value") in ("tensor_type", None):
            elements[f"input {input.name!r}"] = input.type.tensor_type.elem_type
        else:
            lines.append(f"input {input.name!r} is not a tensor, as inputs must be")
    places: dict[str, list[str]] = {}
    for place, code in elements.items():
        try:
            model_type(code)
        except UnsupportedError as error:
            places.setdefault(str(error), []).append(place)
        except ModelError as error:
            raise ModelError(f"{place}: {error}") from None
    lines += [f"{listed(names, str)}: {cause}" for cause, names in places.items()]
    labels: dict[str, list[str]] = {}
    for op_type, label in model.library.unsupported(
        labelled(graph.node) if nodes is None else nodes
    ):
        # Nothing is known about the standard ops of an opset that is too new.
        if "." in op_type or not is_too_new:
            labels.setdefault(op_type, []).append(label)
    if labels:
        version = f" in opset {model.opset}" if model.opset else ""
        lines.append(f"the model uses ops that abele does not support{version}:")
        lines += [f"  {op_type}: {listed(names)}" for op_type, names in labels.items()]
        lines += dict.fromkeys(filter(None, (_remedy(op_type, model.opset) for op_type in labels)))
    return lines


def _remedy(op_type: str, opset: int) -> str | None:
    """The way to a form of an unsupported op that is supported, if there is one."""
    if op_type.startswith("com.microsoft.nchwc."):
        return "save it from onnxruntime at ORT_ENABLE_EXTENDED, which leaves out the nchwc ops"
    node = NodeProto(op_type=op_type)
    later = range(max(opset + 1, OLDEST_OPSET), NEWEST_OPSET + 1)
    first = next((version for version in later if Library.standard(node, {"": version})), None)
    if first and 0 < opset < OLDEST_OPSET == first:
        return f"convert it to opset {OLDEST_OPSET} or later with onnx.version_converter"
    return f"{op_type} is supported from opset {first} on" if first else None
