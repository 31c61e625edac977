"""Trains a digit classifier from scratch, exports it, and runs the export on unseen digits."""

import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import abele

HERE = Path(__file__).parent
EPOCHS = 20
BATCH = 32


def untrained(random: np.random.Generator) -> onnx.ModelProto:
    """The example's network, with random weights in place of its own."""
    model = onnx.load(HERE / "model.onnx")
    for tensor in model.graph.initializer:
        bound = np.sqrt(3 / np.prod(tensor.dims[1:])) if len(tensor.dims) > 1 else 0.05
        values = random.uniform(-bound, bound, tensor.dims).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return model


def train(export: Path) -> None:
    random, data = np.random.default_rng(0), dict(np.load(HERE / "train.npz"))
    count = len(data["labels"])
    print(f"Training on {count} handwritten digits; the first step compiles the model ...")
    with abele.TrainingSession(untrained(random), "cross-entropy", abele.AdamW(3e-3)) as trainer:
        for epoch in range(1, EPOCHS + 1):
            batches = random.permutation(count)[: count // BATCH * BATCH].reshape(-1, BATCH)
            losses = [
                trainer.step({name: array[rows] for name, array in data.items()})["loss"]
                for rows in batches
            ]
            if epoch == 1 or epoch % 5 == 0:
                print(f"epoch {epoch:2}:   loss {np.mean(losses):.4f}")
        trainer.export(export)


def classify(model: Path) -> None:
    with np.load(HERE / "held_out.npz") as data:
        images, labels = data["image"], data["labels"]
    print(f"Running the exported model on {len(images)} held-out digits ...")
    with abele.InferenceSession(model) as session:
        (logits,) = session.run(None, {"image": images})
        seconds = np.median(timeit.repeat(lambda: session.run(None, {"image": images}), number=1))
    right = int(np.sum(logits.argmax(axis=1) == labels))
    print(f"accuracy:   {right / len(labels):.1%} ({right} of {len(labels)})")
    print(f"speed:      {seconds * 1e3:.2f} ms, or {len(images) / seconds:,.0f} images a second")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        train(export := Path(folder) / "digits.onnx")
        classify(export)


if __name__ == "__main__":
    main()
