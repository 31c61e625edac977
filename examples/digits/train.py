"""Trains the digit classifier, and writes model.onnx, train.npz and held_out.npz beside itself.

Needs torch and scikit-learn, which supplies the data. The demo needs neither.
"""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 30
BATCH = 32


def split_digits() -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(images))
    held_out, train = (
        {"image": images[rows], "labels": digits.target[rows].astype(np.int64)}
        for rows in np.split(order, [HELD_OUT])
    )
    return train, held_out


def network() -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 16, 3, padding=1),
            relu1=nn.ReLU(),
            conv2=nn.Conv2d(16, 32, 3, padding=1),
            relu2=nn.ReLU(),
            pool=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            classifier=nn.Linear(32 * 4 * 4, 10),
        )
    )


def fit(model: nn.Module, data: dict[str, np.ndarray]) -> None:
    images, labels = torch.from_numpy(data["image"]), torch.from_numpy(data["labels"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()


def to_onnx(model: nn.Sequential) -> onnx.ModelProto:
    """A node for each layer, under the layer's name, which PyTorch's exporter would not keep."""
    window = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    onnx_ops = {
        nn.Conv2d: ("Conv", window),
        nn.ReLU: ("Relu", {}),
        nn.MaxPool2d: ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        nn.Flatten: ("Flatten", {}),
        nn.Linear: ("Gemm", {"transB": 1}),
    }
    nodes, previous = [], "image"
    for name, layer in model.named_children():
        kind, attributes = onnx_ops[type(layer)]
        inputs = [previous, *(weight for weight, _ in layer.named_parameters(name))]
        previous = "logits" if layer is model[-1] else f"{name}.output"
        nodes.append(helper.make_node(kind, inputs, [previous], name, **attributes))
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(value.numpy(), name)
            for name, value in model.state_dict().items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    train, held_out = split_digits()
    model = network()
    fit(model, train)
    onnx.save(to_onnx(model), HERE / "model.onnx")
    np.savez_compressed(HERE / "train.npz", **train)
    np.savez_compressed(HERE / "held_out.npz", **held_out)
    guesses = model(torch.from_numpy(held_out["image"])).argmax(1).numpy()
    print(f"held-out accuracy in PyTorch: {np.mean(guesses == held_out['labels']):.1%}")


if __name__ == "__main__":
    main()
