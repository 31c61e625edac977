"""Families of models with random weights, at any depth, for `sweep.py`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from .generate_transformer import SEQUENCE, Graph

CLASSES, EXAMPLES = 16, 11


def _chain(graph: Graph, depth: int) -> str:
    """Many cheap nodes, and few weights."""
    x = graph.linear("first", "x", graph.width, graph.width)
    for _ in range(depth):
        x = graph.op("Add", x, graph.op("Tanh", graph.op("Softmax", x)))
    return x


def _layers(graph: Graph, depth: int) -> str:
    """Two weights for every four nodes."""
    x = "x"
    for n in range(depth):
        x = graph.op("Add", x, graph.op("Relu", graph.linear(f"layer{n}", x, *[graph.width] * 2)))
    return x


def _transformer(graph: Graph, depth: int) -> str:
    return graph.blocks("x", depth)


def _convolutions(graph: Graph, depth: int) -> str:
    x = graph.op("Reshape", "x", graph.constant(np.array([0, SEQUENCE, 8, -1])))
    for n in range(depth):
        kernel = graph.weight(f"conv{n}.weight", SEQUENCE, SEQUENCE, 3, 3)
        y = graph.op("Conv", x, kernel, graph.weight(f"conv{n}.bias", SEQUENCE), pads=[1] * 4)
        x = graph.op("Add", x, graph.op("Tanh", y))
    return graph.op("Reshape", x, graph.constant(np.array([0, SEQUENCE, -1])))


FAMILIES: dict[str, Callable[[Graph, int], str]] = {
    "chain": _chain,
    "layers": _layers,
    "transformer": _transformer,
    "convolutions": _convolutions,
}


def generate(family: str, depth: int, width: int, path: Path) -> None:
    """Writes a classifier of sequences, and examples as PATH.npz and their inputs as x.npz."""
    with open(f"{path}.data", "wb") as data:
        graph = Graph(data, width)
        features = FAMILIES[family](graph, depth)
        mean = graph.op("ReduceMean", features, graph.constant(np.array([1])), keepdims=0)
        logits = graph.linear("head", mean, width, CLASSES)
    graph.save(
        path,
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", SEQUENCE, width]),
        helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["batch", CLASSES]),
    )
    x = graph.rng.standard_normal((EXAMPLES, SEQUENCE, width), np.float32)
    np.savez(path.with_name("x.npz"), x=x)
    np.savez(path.with_suffix(".npz"), x=x, labels=graph.rng.integers(CLASSES, size=EXAMPLES))
