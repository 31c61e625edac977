"""Writes a decoder like Llama with random 4-bit weights: 7.0 billion of them by default.

Its ops are those that `abele quantize` writes, and its table and head have 8 bits likewise. The
weights never exist as floats, and at most a few MiB of them are in memory at a time.
"""

import argparse
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, CONTEXT, HEAD, BLOCK = 32000, 2048, 128, 32
PIECE = 1 << 22


class Decoder:
    def __init__(self, data: IO[bytes], width: int) -> None:
        self.data, self.width, self.rng = data, width, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []

    def op(self, kind: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, name: str, array: np.ndarray) -> str:
        self.tensors.append(numpy_helper.from_array(array, name))
        return name

    def stored(self, name: str, shape: tuple[int, ...], scale: float | None = None) -> str:
        """Random bytes, or floats near plus or minus `scale`, so that the weights' mean is 0."""
        offset, size = self.data.tell(), prod(shape)
        for count in (min(PIECE, size - done) for done in range(0, size, PIECE)):
            if scale is None:
                self.data.write(self.rng.bytes(count))
            else:
                self.data.write(self.rng.choice(np.float32([-scale, scale]), count).data)
        kind = TensorProto.UINT8 if scale is None else TensorProto.FLOAT
        tensor = TensorProto(name=name, dims=shape, data_type=kind)
        tensor.data_location, location = TensorProto.EXTERNAL, Path(self.data.name).name
        place = {"location": location, "offset": offset, "length": self.data.tell() - offset}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.tensors.append(tensor)
        return name

    def linear(self, name: str, x: str, inputs: int, outputs: int, bits: int = 4) -> str:
        blocks = inputs // BLOCK
        levels = self.stored(f"{name}.weight.levels", (outputs, blocks, BLOCK * bits // 8))
        scales = self.stored(f"{name}.weight.scales", (outputs, blocks), 2 / 2**bits / inputs**0.5)
        settings = {"K": inputs, "N": outputs, "bits": bits, "block_size": BLOCK}
        settings |= {"accuracy_level": 4, "domain": "com.microsoft", "name": name}
        return self.op("MatMulNBits", x, levels, scales, **settings)

    def norm(self, name: str, x: str) -> str:
        scale = self.constant(f"{name}.weight", np.ones(self.width, np.float32))
        return self.op("RMSNormalization", x, scale)

    def layer(self, name: str, x: str) -> str:
        width, heads, hidden = self.width, self.width // HEAD, self.width * 23 // 8
        y = self.norm(f"{name}.input_layernorm", x)
        q, k, v = (self.linear(f"{name}.self_attn.{n}_proj", y, width, width) for n in "qkv")
        q, k = (
            self.op("RotaryEmbedding", z, "cos", "sin", "position_ids", num_heads=heads)
            for z in (q, k)
        )
        y = self.op("Attention", q, k, v, is_causal=1, q_num_heads=heads, kv_num_heads=heads)
        x = self.op("Add", x, self.linear(f"{name}.self_attn.o_proj", y, width, width))
        y = self.norm(f"{name}.post_attention_layernorm", x)
        gate, up = (self.linear(f"{name}.mlp.{n}_proj", y, width, hidden) for n in ("gate", "up"))
        y = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.op("Add", x, self.linear(f"{name}.mlp.down_proj", y, hidden, width))

    def model(self, layers: int) -> onnx.ModelProto:
        angles = np.outer(np.arange(CONTEXT), 1e4 ** -np.linspace(0, 1, HEAD // 2, endpoint=False))
        self.constant("cos", np.float32(np.cos(angles)))
        self.constant("sin", np.float32(np.sin(angles)))
        table = self.stored("embed_tokens.weight.levels", (VOCABULARY, self.width))
        scales = self.stored("embed_tokens.weight.scales", (VOCABULARY, self.width // BLOCK), 0.01)
        settings = {"bits": 8, "block_size": BLOCK, "domain": "com.microsoft"}
        x = self.op("GatherBlockQuantized", table, "input_ids", scales, **settings)
        for number in range(layers):
            x = self.layer(f"layers.{number}", x)
        self.linear("lm_head", self.norm("norm", x), self.width, VOCABULARY, bits=8)
        rows, info = ["batch_size", "sequence_length"], helper.make_tensor_value_info
        inputs = [info(name, TensorProto.INT64, rows) for name in ("input_ids", "position_ids")]
        logits = info("lm_head", TensorProto.FLOAT, [*rows, VOCABULARY])
        graph = helper.make_graph(self.nodes, "generated", inputs, [logits], self.tensors)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--width", type=int, default=4096, help="a multiple of 256")
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    with (flags.folder / "model.onnx.data").open("wb") as data:
        model = Decoder(data, flags.width).model(flags.layers)
    (flags.folder / "model.onnx").write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main()
