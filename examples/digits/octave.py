"""Builds a small network of octave convolutions, and trains it on the digits from scratch."""

from itertools import pairwise, product
from pathlib import Path

import numpy as np

import abele
from abele import ops

HERE = Path(__file__).parent
BATCH = 24
CHANNELS = [{"h": 1}, {"l": 8, "h": 8}, {"l": 16, "h": 16}, {"l": 32}]
"""At 4 x 4 ("l") and at 8 x 8 ("h"), from the image to the last features."""


def random_weights(rng: np.random.Generator) -> dict[str, np.ndarray]:
    weights = {"classifier": rng.normal(0, 0.01, (CHANNELS[-1]["l"] * 4 * 4, 10))}
    for layer, (before, after) in enumerate(pairwise(CHANNELS)):
        spread = (2 / (3 * 3 * sum(before.values()))) ** 0.5
        for i, o in product(before, after):
            weights[f"conv{layer}.{i}{o}"] = rng.normal(0, spread, (after[o], before[i], 3, 3))
    return weights


def network(weights: dict[str, np.ndarray], batch: int) -> abele.Builder:
    b = abele.Builder()
    w = {name: b.variable(name, array, "float32") for name, array in weights.items()}
    low, high = None, b.input("image", (batch, 1, 8, 8))
    for layer, (before, after) in enumerate(pairwise(CHANNELS)):
        paths = {i + o: w[f"conv{layer}.{i}{o}"] for i, o in product(before, after)}
        outputs = ops.octave_conv(low, high, paths, padding=1)
        low, high = (None if y is None else ops.relu(y) for y in outputs)
    b.output("logits", low.reshape(batch, -1) @ w["classifier"])
    return b


def train(epochs: int) -> dict[str, np.ndarray]:
    rng, data = np.random.default_rng(0), dict(np.load(HERE / "train.npz"))
    weights, examples = random_weights(rng), len(data["labels"])
    model, optimizer = network(weights, BATCH), abele.Adam(lr=3e-3)
    with abele.TrainingSession(model, loss="cross-entropy", optimizer=optimizer) as trainer:
        for epoch in range(1, epochs + 1):
            order = rng.permutation(examples)[: examples // BATCH * BATCH].reshape(-1, BATCH)
            batches = ({name: array[rows] for name, array in data.items()} for rows in order)
            losses = [trainer.step(batch)["loss"] for batch in batches]
            print(f"epoch {epoch}: loss {np.mean(losses):.4f}")
        return {name: trainer.weight(name) for name in weights}


def main() -> None:
    weights, held_out = train(epochs=8), np.load(HERE / "held_out.npz")
    images, labels = held_out["image"], held_out["labels"]
    with abele.InferenceSession(network(weights, len(images))) as session:
        (logits,) = session.run(None, {"image": images})
    print(f"accuracy: {np.mean(logits.argmax(axis=1) == labels):.1%} on {len(labels)} new digits")


if __name__ == "__main__":
    main()
