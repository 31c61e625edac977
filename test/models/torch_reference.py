"""What PyTorch computes with the original of an exported model.

Usage: torch_reference.py MODEL LOSS STEPS FOLDER

Splits FOLDER/data.npz into STEPS batches for AdamW, and writes their `losses` to
FOLDER/reference.npz. With 0 steps it writes each gradient for the whole data too, computed in f64,
and as `NAME.error` the norm by which f32 misses that. Exporters lose names, so each is named by the
hash of its parameter's bytes. FOLDER/kinks.npz decides their ReLUs and max pools.
"""

import hashlib
import runpy
import sys
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

EXPORTS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "export_models.py"))
ORIGINALS = {
    "minilm": {"repo": "sentence-transformers/all-MiniLM-L6-v2", "auto_class": "AutoModel"}
}
LOSSES = {
    "mse": torch.nn.functional.mse_loss,
    "cross-entropy": lambda y, labels: torch.nn.functional.cross_entropy(
        y.flatten(0, -2), labels.flatten()
    ),
}


def backward(model, loss, data):
    """The loss, whose gradients the parameters then hold."""
    model.zero_grad()
    value = LOSSES[loss](model(*(x for key, x in data.items() if key != "labels")), data["labels"])
    value.backward()
    return value.item()


def follow_kinks(model, tensors):
    """Makes each ReLU and max pool in turn take the branches that it takes on one of `tensors`."""
    given = cycle(map(torch.from_numpy, tensors))

    def follow(layer, inputs, output):
        if isinstance(layer, torch.nn.ReLU):
            return inputs[0] * (next(given) > 0)
        window = layer.kernel_size, layer.stride, layer.padding
        _, places = torch.nn.functional.max_pool2d(next(given), *window, return_indices=True)
        return inputs[0].flatten(2).gather(2, places.flatten(2)).view_as(output)

    for layer in model.modules():
        if isinstance(layer, torch.nn.ReLU | torch.nn.MaxPool2d):
            layer.register_forward_hook(follow)


def exact_gradients(model, loss, data):
    """The gradients in f64, and the error of each in f32."""
    backward(model, loss, data)
    single = {
        hashlib.sha256(p.detach().numpy().tobytes()).hexdigest(): (p, p.grad.clone())
        for p in model.parameters()
        if p.grad is not None
    }
    wide = {key: x.double() if x.is_floating_point() else x for key, x in data.items()}
    backward(model.double(), loss, wide)
    errors = {f"{key}.error": (p.grad - grad).norm().item() for key, (p, grad) in single.items()}
    return errors | {key: p.grad.numpy() for key, (p, _) in single.items()}


def main(name, loss, steps, folder):
    data = {key: torch.from_numpy(x) for key, x in np.load(folder / "data.npz").items()}
    original = replace(EXPORTS["MODELS"][name], **ORIGINALS.get(name, {}))
    model = EXPORTS["load_module"](original, [key for key in data if key != "labels"])
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0)
    losses = []
    for rows in torch.arange(len(data["labels"])).chunk(steps or 1):
        losses.append(backward(model, loss, {key: x[rows] for key, x in data.items()}))
        if steps:
            optimizer.step()
    gradients = {}
    if not steps:
        follow_kinks(model, np.load(folder / "kinks.npz").values())
        gradients = exact_gradients(model, loss, data)
    np.savez(folder / "reference.npz", losses=losses, **gradients)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
