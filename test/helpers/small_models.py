"""Tiny ONNX models for the tests of sessions and commands. They share their few kernels."""

import numpy as np
import onnx
from onnx import numpy_helper

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
BIAS = np.array([1, -20, 3], np.float32)


def parse(graph, **initializers):
    """A model from ONNX's text format. Each node is named after its op and its position."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "my": 1]> {graph}')
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type.lower()}{position}"
    arrays = [numpy_helper.from_array(array, name) for name, array in initializers.items()]
    model.graph.initializer.extend(arrays)
    return model


def save(model, path):
    onnx.save(model, path)
    return path


def layer(batch="N", weight=WEIGHT):
    """`y = relu(x @ w + b)`, through the tensors `product` and `sum`."""
    graph = f"""layer (float[{batch}, 4] x) => (float[{batch}, {weight.shape[1]}] y) {{
        product = MatMul(x, w)
        sum = Add(product, b)
        y = Relu(sum)
    }}"""
    return parse(graph, w=weight, b=np.resize(BIAS, weight.shape[1]))


def layer_result(x, weight=WEIGHT):
    return np.maximum(x @ weight + np.resize(BIAS, weight.shape[1]), 0)


def rows(count):
    """Whole numbers, so that results are exact in any order of summing."""
    return (np.arange(4 * count, dtype=np.float32).reshape(count, 4) * 7) % 11 - 4


def lookup():
    """`y = w[ids]`."""
    return parse("lookup (int64[N] ids) => (float[N, 3] y) { y = Gather(w, ids) }", w=WEIGHT)


def sum_and_difference():
    return parse("""both (float[N, 4] a, float[N, 4] b) => (float[N, 4] s, float[N, 4] d) {
        s = Add(a, b)
        d = Sub(a, b)
    }""")


def unsupported():
    return parse("""odd (float[2, 4] x) => (float[2, 4] y) {
        fine = Relu(x)
        strange = my.Strange(fine)
        y = my.Stranger(strange)
    }""")


CLASSIFIER_WEIGHT = WEIGHT / 16


def classifier(batch="N", weight=CLASSIFIER_WEIGHT):
    """`y = x @ w + b`, where `b` starts as zero."""
    graph = f"""classifier (float[{batch}, 4] x) => (float[{batch}, {weight.shape[1]}] y) {{
        product = MatMul(x, w)
        y = Add(product, b)
    }}"""
    return parse(graph, w=weight, b=np.zeros(weight.shape[1], np.float32))


def examples(count):
    return {"x": rows(count) / 4, "labels": np.arange(count) % 3}


def classifier_loss(batch, weight=CLASSIFIER_WEIGHT, bias=0):
    """The mean cross-entropy of the labels that are not -100."""
    counted = batch["labels"] != -100
    logits, labels = (batch["x"] @ weight + bias)[counted], batch["labels"][counted]
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[range(len(labels)), labels])
