"""Writes `model.onnx`, two layers with the plugin's op between them, and data for it."""

import numpy as np
import onnx

TEXT = """
<ir_version: 9, opset_import: ["": 18, "com.example": 1]>
network (float[N, 8] x) => (float[N, 4] y) {
    product = MatMul(x, first)
    hidden = com.example.Softsign(product)
    y = MatMul(hidden, second)
}
"""

random = np.random.default_rng(0)
model = onnx.parser.parse_model(TEXT)
for name, shape in {"first": (8, 16), "second": (16, 4)}.items():
    weight = random.normal(0, 0.5, shape).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
onnx.save(model, "model.onnx")

x = random.standard_normal((32, 8), np.float32)
np.savez("x.npz", x=x)
np.savez("data.npz", x=x, labels=np.tanh(x[:, :4]))
