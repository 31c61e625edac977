"""Writes a decoder with random weights and a tied table, of about the size asked for.

Usage: generate_transformer.py SIZE PATH.onnx [WIDTH]

Beside it go PATH.inputs.npz, with one row, and PATH.train.npz. One tensor is in memory at a time.
"""

import sys
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from abele.support.sizes import parse_size

VOCABULARY, SEQUENCE, HEAD = 32000, 128, 64
EXAMPLES = 64


class Graph:
    def __init__(self, data: IO[bytes], width: int) -> None:
        self.data, self.width, self.rng = data, width, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: np.ndarray) -> str:
        return self.op("Constant", value=numpy_helper.from_array(value))

    def weight(self, name: str, *shape: int, mean: float = 0) -> str:
        array = (self.rng.random(shape, np.float32) - 0.5) * 0.07 + mean
        tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": Path(self.data.name).name, "offset": self.data.tell()}
        for key, value in {**place, "length": self.data.write(array.data)}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        return name

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        product = self.op("MatMul", x, self.weight(f"{name}.weight", rows, columns))
        return self.op("Add", product, self.weight(f"{name}.bias", columns))

    def norm(self, name: str, x: str) -> str:
        scale = self.weight(f"{name}.weight", self.width, mean=1)
        return self.op("LayerNormalization", x, scale, self.weight(f"{name}.bias", self.width))

    def attention(self, name: str, x: str, mask: str) -> str:
        width, split = self.width, self.constant(np.array([0, 0, -1, HEAD]))

        def heads(part: str, order: list[int]) -> str:
            projected = self.linear(f"{name}.{part}", x, width, width)
            return self.op("Transpose", self.op("Reshape", projected, split), perm=order)

        scores = self.op("MatMul", heads("query", [0, 2, 1, 3]), heads("key", [0, 2, 3, 1]))
        scaled = self.op("Mul", scores, self.constant(np.array(HEAD**-0.5, np.float32)))
        shares = self.op("Softmax", self.op("Add", scaled, mask))
        mixed = self.op("MatMul", shares, heads("value", [0, 2, 1, 3]))
        rows = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = self.op("Reshape", rows, self.constant(np.array([0, 0, width])))
        return self.linear(f"{name}.output", joined, width, width)

    def blocks(self, x: str, layers: int) -> str:
        width = self.width
        mask = self.constant(np.triu(np.full((SEQUENCE, SEQUENCE), -1e9, np.float32), 1))
        for name in (f"layer{number}" for number in range(layers)):
            x = self.op("Add", x, self.attention(name, self.norm(f"{name}.norm1", x), mask))
            hidden = self.linear(f"{name}.up", self.norm(f"{name}.norm2", x), width, 4 * width)
            hidden = self.op("Gelu", hidden)
            x = self.op("Add", x, self.linear(f"{name}.down", hidden, 4 * width, width))
        return x

    def decoder(self, layers: int) -> None:
        table = self.weight("tokens", VOCABULARY, self.width)
        x = self.op("Gather", table, "input_ids")
        x = self.op("Add", x, self.weight("positions", SEQUENCE, self.width))
        self.op("MatMul", self.norm("norm", self.blocks(x, layers)), self.op("Transpose", table))
        self.nodes[-1].output[0] = "logits"

    def save(self, path: Path, input: onnx.ValueInfoProto, output: onnx.ValueInfoProto) -> None:
        proto = helper.make_graph(self.nodes, "generated", [input], [output], self.tensors)
        model = helper.make_model(proto, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        path.write_bytes(model.SerializeToString())


def generate(size: int, path: Path, width: int) -> None:
    layers = max(round((size / 4 - VOCABULARY * width) / (12 * width * width)), 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.data", "wb") as data:
        (graph := Graph(data, width)).decoder(layers)
    graph.save(
        path,
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", SEQUENCE]),
        helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", SEQUENCE, VOCABULARY]),
    )
    tokens = graph.rng.integers(VOCABULARY, size=(EXAMPLES, SEQUENCE + 1))
    np.savez(path.with_suffix(".train.npz"), input_ids=tokens[:, :-1], labels=tokens[:, 1:])
    # Written last: make takes this file as the sign that the model is whole.
    np.savez(path.with_suffix(".inputs.npz"), input_ids=tokens[:1, :-1])


def main() -> None:
    if len(sys.argv) not in (3, 4) or (size := parse_size(sys.argv[1])) is None:
        sys.exit(__doc__)
    width = int(sys.argv[3]) if len(sys.argv) == 4 else 2048 if size > 2 << 30 else 1024
    generate(size, Path(sys.argv[2]), width)


if __name__ == "__main__":
    main()
