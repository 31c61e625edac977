"""Classifies handwritten digits that the model has never seen, and prints accuracy and speed."""

import timeit
from pathlib import Path

import numpy as np

import abele

HERE = Path(__file__).parent


def main() -> None:
    with np.load(HERE / "held_out.npz") as data:
        images, labels = data["image"], data["labels"]

    with abele.InferenceSession(HERE / "model.onnx") as session:
        print(f"Classifying {len(images)} handwritten digits; a first run compiles the model ...")
        start = timeit.default_timer()
        (logits,) = session.run(None, {"image": images})
        first = timeit.default_timer() - start
        later = np.median(timeit.repeat(lambda: session.run(None, {"image": images}), number=1))

    right = int(np.sum(logits.argmax(axis=1) == labels))
    print(f"accuracy:   {right / len(labels):.1%} ({right} of {len(labels)})")
    print(f"first run:  {first:.2f} s")
    print(f"later runs: {later * 1e3:.2f} ms, or {len(images) / later:,.0f} images a second")


if __name__ == "__main__":
    main()
