"""What PyTorch computes with the original of an exported model.

Usage: torch_reference.py MODEL LOSS STEPS FOLDER

Splits FOLDER/data.npz into STEPS batches for AdamW, and writes their `losses` to
FOLDER/reference.npz. With 0 steps it writes the gradients for the whole data too. Exporters lose
names, so each is named by the hash of its parameter's bytes.
"""

import hashlib
import runpy
import sys
from dataclasses import replace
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


def main(name, loss, steps, folder):
    inputs = {key: torch.from_numpy(x) for key, x in np.load(folder / "data.npz").items()}
    labels = inputs.pop("labels")
    original = replace(EXPORTS["MODELS"][name], **ORIGINALS.get(name, {}))
    model = EXPORTS["load_module"](original, list(inputs))
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0)
    losses = []
    for rows in torch.arange(len(labels)).chunk(steps or 1):
        optimizer.zero_grad()
        value = LOSSES[loss](model(*(x[rows] for x in inputs.values())), labels[rows])
        value.backward()
        losses.append(value.item())
        if steps:
            optimizer.step()
    gradients = {
        hashlib.sha256(p.detach().numpy().tobytes()).hexdigest(): p.grad.numpy()
        for p in model.parameters()
        if not steps and p.grad is not None
    }
    np.savez(folder / "reference.npz", losses=losses, **gradients)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
