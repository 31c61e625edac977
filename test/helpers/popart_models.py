"""The models on which batch serialization is specified, as PopART would write them."""

import numpy as np
from helpers.onnx_models import f32, graph_of, i64, noise, op
from onnx import helper

from abele.frontend.onnx.definitions.popart import GRAPHCORE


def graphcore(kind, inputs, outputs="y", **attributes):
    node = op(kind, inputs, outputs, **attributes)
    node.domain = GRAPHCORE
    return node


def popart_model(nodes, inputs, outputs="y", **initializers):
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(GRAPHCORE, 1)]
    graph = graph_of(nodes, inputs, outputs, **initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def chain_layers(pairs, width, shrink=0):
    """Each block's device and weight. Layers alternate devices, and odd ones have two blocks."""
    devices = [layer % 2 for layer in range(2 * pairs) for _ in range(1 + layer % 2)]
    for n, device in enumerate(devices):
        shape = (width - n * shrink, width - (n + 1) * shrink)
        yield device, f32(np.random.default_rng(n).standard_normal(shape) * (2 / width) ** 0.5)


def chain(pairs, batch, width=8, shrink=0):
    """Blocks of matmul and relu, with a mean L1 loss. Gives the model and its inputs."""
    nodes, weights, last = [], {}, "x"
    for n, (device, weights[f"w{n}"]) in enumerate(chain_layers(pairs, width, shrink)):
        where = {"__ipu_number": device}
        nodes += [
            op("MatMul", f"{last} w{n}", f"m{n}", **where),
            op("Relu", f"m{n}", f"r{n}", **where),
        ]
        last = f"r{n}"
    nodes.append(graphcore("L1", last, "loss", reduction="Mean", **{"lambda": 0.1}, **where))
    inputs = {"x": noise(batch, width)}
    return popart_model(nodes, inputs, f"{last} loss", **weights), inputs


def two_losses(reductions, batch=4):
    """Each column of a product goes through softmax to an Nll of its own, and the two add up."""
    rng = np.random.default_rng(1011)
    nodes, constants = [op("MatMul", "x w", "product")], {"rows": i64([batch, 4]), "axis": i64([0])}
    inputs = {"x": f32(rng.uniform(0, 0.5, (batch, 4, 6)))}
    for n, reduction in enumerate(reductions):
        constants |= {f"from{n}": i64([0, 0, n]), f"to{n}": i64([batch, 4, n + 1])}
        inputs[f"labels{n}"] = rng.integers(0, 4, batch, np.int32)
        nodes += [
            op("Slice", f"product from{n} to{n}", f"column{n}"),
            op("Reshape", f"column{n} rows", f"scores{n}"),
            op("Softmax", f"scores{n}", f"p{n}", axis=1),
            graphcore("Nll", f"p{n} labels{n}", f"nll{n}", reduction=reduction),
            op("ReduceSum", f"nll{n} axis", f"loss{n}", keepdims=0)
            if reduction == "None"
            else op("Identity", f"nll{n}", f"loss{n}"),
        ]
    nodes.append(op("Sum", "loss0 loss1", "loss"))
    return popart_model(
        nodes, inputs, "loss", w=f32(rng.uniform(0, 0.5, (1, 6, 2))), **constants
    ), inputs
