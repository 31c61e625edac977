"""The parameters of a transformers model, recovered from the graph that optimum has exported."""

import re

from ....support.conventions.torch_names import (
    ExportedParameter,
    in_full,
    module_of,
    without_call_numbers,
)
from ....support.dtypes import is_float
from ....support.errors import UnsupportedError
from ....support.messages import listed
from ..model import OnnxModel

_PARAMETER = re.compile(r"\w+(\.\w+)+")


def parameters_of(model: OnnxModel) -> dict[str, ExportedParameter]:
    """The weight of each parameter, by its name in PyTorch. Refuses a model that has lost a name.

    TorchScript's exporter keeps one of several equal parameters, and gives each other's name to an
    Identity of it. It transposes a linear layer's matrix, whose name only its product then tells.
    """
    if model.skeleton.producer_name != "pytorch":
        raise UnsupportedError("neither `abele import` nor optimum wrote the model")
    if any(x.dtype.itemsize == 1 and x.dtype.kind != "b" for x in model.weights.values()):
        raise UnsupportedError("the model is quantised")
    nodes = model.skeleton.graph.node
    floats = {name: name for name, weight in model.weights.items() if is_float(weight.dtype)}
    for node in nodes:
        if node.op_type == "Identity" and node.input[0] in floats:
            floats[node.output[0]] = floats[node.input[0]]
    named = {x: ExportedParameter(y, False) for x, y in floats.items() if _PARAMETER.fullmatch(x)}
    modules: dict[tuple[str, str], str] = {}
    roots = {name.partition(".")[0] for name in named}
    for node in nodes:
        if node.op_type == "MatMul" and node.name[:1] == "/" and (module := module_of(node.name)):
            roots.add(module.partition(".")[0])
            matrix = node.input[1]
            if matrix in floats and matrix not in named:
                modules.setdefault((floats[matrix], without_call_numbers(module)), module)
    parameters = dict(named)
    for (weight, _), module in modules.items():
        if len(model.weights[weight].shape) == 2:
            parameters.setdefault(
                f"{in_full(module, named)}.weight", ExportedParameter(weight, True)
            )
    if lost := sorted({*floats.values()} - {x.weight for x in parameters.values()}):
        raise UnsupportedError(f"the exporter has left no parameter's name for {listed(lost[:3])}")
    # A model of transformers has several modules at its top, such as a body and a head.
    if len(roots) == 1:
        raise UnsupportedError(f"all names start with {listed(roots)}, as those of a wrapper do")
    return parameters
