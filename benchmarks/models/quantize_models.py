"""Writes NAME-int8.onnx from NAME.onnx with onnxruntime's quantisers, at their defaults.

A model of images goes through `quantize_static`, as QDQ, calibrated on NAME.train.npz. Any other
goes through `quantize_dynamic`.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from onnxruntime import quantization

IMAGES = "pixel_values"


class Examples(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray):
        self._feeds = ({IMAGES: image[None]} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("models", type=Path, metavar="DIR")
    flags = parser.parse_args()
    source, target = (flags.models / f"{flags.name}{suffix}" for suffix in ("", "-int8"))
    model = onnx.load(f"{source}.onnx")
    # The quantisers transpose weights, and then stumble over the shapes that the file states.
    del model.graph.value_info[:]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, plain := Path(folder, "plain.onnx"))
        if model.graph.input[0].name == IMAGES:
            examples = Examples(np.load(f"{source}.train.npz")[IMAGES])
            quantization.quantize_static(plain, f"{target}.onnx", examples)
        else:
            quantization.quantize_dynamic(plain, f"{target}.onnx")
    # Written last: make takes this file as the sign that the model is whole.
    shutil.copyfile(f"{source}.inputs.npz", f"{target}.inputs.npz")


if __name__ == "__main__":
    main()
