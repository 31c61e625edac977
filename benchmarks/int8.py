"""Times int8 models in abele, onnxruntime and OpenVINO, and measures how far each is from f32.

A case is NAME, for NAME-int8.onnx and its f32 original NAME.onnx. An error is the root mean square
of the difference from onnxruntime's f32 result, as a share of that result's.
"""

import argparse
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from compare import Case, open_abele, open_onnxruntime, open_openvino
from timing import interleave, print_heading, print_row, processor

MODELS = ("minilm", "bert", "resnet50")
HEADING = ["case", "abele ms", "onnxruntime ms", "OpenVINO ms", "to the faster"]
HEADING += ["abele's error", "onnxruntime's", "OpenVINO's"]


def row(case: Case, threads: int, rounds: int) -> list[str]:
    feed, quantized = case.feed(), case.model.with_stem(f"{case.model.stem}-int8")
    exact = open_onnxruntime(case.model, threads)(feed)[0].astype(float)
    shapes = {name: array.shape for name, array in feed.items()}
    engines = open_abele, open_onnxruntime, partial(open_openvino, shapes=shapes)
    runs = {engine: partial(engine(quantized, threads), feed) for engine in engines}
    errors = [np.linalg.norm(run()[0] - exact) / np.linalg.norm(exact) for run in runs.values()]
    ours, *peers = times = list(interleave(runs, rounds).values())
    cells = [case.title, *(f"{taken * 1e3:.1f}" for taken in times), f"{ours / min(peers):.2f}"]
    return [*cells, *(f"{error:.3f}" for error in errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=MODELS, metavar="CASE")
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--threads", type=int, default=2, help="(default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=8, help="turns each (default: %(default)s)")
    flags = parser.parse_args()
    cases = [Case.parse(text, flags.models) for text in flags.cases]
    for model in (case.model for case in cases):
        for path in (model, model.with_stem(f"{model.stem}-int8")):
            if not path.exists():
                sys.exit(f"{path} is missing; `make bench-int8` writes it")

    peers = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino"))
    print(f"{processor()}, {flags.threads} threads; {peers}")
    print_heading(HEADING)
    for case in cases:
        print_row(row(case, flags.threads, flags.rounds), HEADING)


if __name__ == "__main__":
    main()
