"""A tiny classifier's folder as `abele import` writes it, made without PyTorch."""

import json

import numpy as np
import onnx
from ml_dtypes import bfloat16
from safetensors.numpy import save_file

from abele.frontend.hugging_face import linking
from abele.frontend.hugging_face.pretrained import tensors_in
from abele.protocol.imported import ImportRecord, LinearLayer

_TRACED = """<ir_version: 10, opset_import: ["": 18]>
traced (float[batch_size, 32] x, float[32, 32] "body.dense.weight", float[3, 32] "head.weight",
        bool "abele.training") => (float[batch_size, 3] logits) {
    turned = Transpose("body.dense.weight")
    hidden = MatMul(x, turned)
    ratio = Constant<value = float {RATIO}>()
    dropped = Dropout(hidden, ratio, "abele.training")
    logits = Gemm<transB = 1>(dropped, "head.weight")
}"""


def imported_folder(parent, dtype=bfloat16, dropout=0.0):
    """The folder and its weights. The source has two shards, no prefix, and an unused pooler."""
    rng, source, folder = np.random.default_rng(0), parent / "source", parent / "imported"
    shapes = {"dense.weight": (32, 32), "pooler.weight": (2, 2), "head.weight": (3, 32)}
    weights = {key: (rng.normal(size=shape) / 4).astype(dtype) for key, shape in shapes.items()}
    files = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    source.mkdir()
    folder.mkdir()
    tensors = {}
    for file, keys in zip(files, ([*shapes][:2], [*shapes][2:]), strict=True):
        save_file({key: weights[key] for key in keys}, source / file)
        (folder / file).symlink_to(source / file)
        tensors |= tensors_in(source / file)
    keys = {key if key == "head.weight" else f"body.{key}": key for key in shapes}
    layers = {name: LinearLayer(keys[f"{name}.weight"], False) for name in ("body.dense", "head")}
    model = onnx.parser.parse_model(_TRACED.replace("RATIO", str(dropout)))
    linking.name_layers(model.graph, layers)
    linking.link_weights(model.graph, keys, tensors, ())
    linking.add_defaults(model.graph)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    saved = {key: name for name, key in keys.items()}
    record = ImportRecord(
        "image-classification", str(source), files, keys, saved, layers, "head", []
    )
    (folder / "abele.json").write_text(record.text())
    (folder / "config.json").write_text(json.dumps({"dtype": np.dtype(dtype).name}))
    (folder / "preprocessor_config.json").write_text("{}")
    return folder, weights
