"""Writes DETR with open image sides as detr.onnx, and a photograph for it as detr.inputs.npz.

Usage: export_detr.py OUT_DIR      (needs requirements.txt)

The graph ends in a detector's usual post-processing, whose sizes come from data: it keeps the
queries that score above the input `threshold`, and then suppresses boxes that overlap.
"""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image
from safetensors.torch import load_file

REPOSITORY = "facebook/detr-resnet-50"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

TIMM_NAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers",
    r"conv(\d)": lambda match: f"layer.{int(match[1]) - 1}.convolution",
    r"bn(\d)": lambda match: f"layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}
"""The checkpoint's backbone is timm's ResNet. These rename it to transformers' own."""

POST_PROCESSING = """
post (float threshold) => (float[detections, 4] boxes, float[detections] scores,
                           int64[detections] labels) {
    zero = Constant <value_ints = [0]> ()
    two = Constant <value_ints = [2]> ()
    last = Constant <value_ints = [-1]> ()
    first_two = Constant <value_ints = [0, 1]> ()
    most = Constant <value_ints = [100]> ()
    overlap = Constant <value_floats = [0.5]> ()
    selected_box = Constant <value_int = 2> ()

    probabilities = Softmax <axis = -1> (logits)
    objects = Slice (probabilities, zero, last, two)
    queries = Squeeze (objects, zero)
    all_scores = ReduceMax <keepdims = 0> (queries, last)
    all_labels = ArgMax <axis = -1, keepdims = 0> (queries)

    is_likely = Greater (all_scores, threshold)
    places = NonZero (is_likely)
    likely = Squeeze (places, zero)
    likely_boxes = Gather <axis = 1> (pred_boxes, likely)
    likely_scores = Gather (all_scores, likely)
    likely_labels = Gather (all_labels, likely)

    one_class = Unsqueeze (likely_scores, first_two)
    triples = NonMaxSuppression <center_point_box = 1> (likely_boxes, one_class, most, overlap)
    kept = Gather <axis = 1> (triples, selected_box)
    box_rows = Squeeze (likely_boxes, zero)
    boxes = Gather (box_rows, kept)
    scores = Gather (likely_scores, kept)
    labels = Gather (likely_labels, kept)
}
"""


class Detector(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        config = transformers.DetrConfig(
            num_labels=91, backbone_config=transformers.ResNetConfig(out_features=["stage4"])
        )
        self.model = transformers.DetrForObjectDetection.from_pretrained(REPOSITORY, config=config)
        weights = {}
        for name, weight in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
            name = name.partition("conv_encoder.model.")[2]
            if name and not name.endswith("num_batches_tracked"):
                for pattern, replacement in TIMM_NAMES.items():
                    name = re.sub(pattern, replacement, name)
                weights[name] = weight
        backbone = next(x for x in self.modules() if isinstance(x, transformers.ResNetBackbone))
        backbone.load_state_dict(weights)

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(pixel_values=pixel_values)
        return found.logits, found.pred_boxes


def photograph() -> np.ndarray:
    pixels = np.asarray(Image.open(get_sample_data("grace_hopper.jpg"))) / 255
    return ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32, order="C")


def main() -> None:
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    path, pixels = folder / "detr.onnx", photograph()
    torch.onnx.export(
        Detector().eval(),
        (torch.from_numpy(pixels),),
        path,
        output_names=["logits", "pred_boxes"],
        dynamic_shapes=({2: "height", 3: "width"},),
    )
    model = onnx.load(path, load_external_data=False)
    post = onnx.parser.parse_graph(POST_PROCESSING)
    for field in ("node", "input", "output"):
        getattr(model.graph, field).extend(getattr(post, field))
    onnx.save(model, path)
    onnx.checker.check_model(path)
    # Written last: make takes this file as the sign that the export is whole.
    np.savez(folder / "detr.inputs.npz", pixel_values=pixels, threshold=np.float32(0.3))


if __name__ == "__main__":
    main()
