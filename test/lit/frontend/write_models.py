"""`write_models.py TEST FOLDER` saves each graph in a lit test, which is in ONNX's text syntax.

A graph named `g` becomes `FOLDER/g.onnx`, and its initializers lie one after another in `g.data`.
"""

import re
import shutil
import sys
from pathlib import Path

import onnx
from onnx.numpy_helper import from_array, to_array

test, folder = map(Path, sys.argv[1:])
shutil.rmtree(folder, ignore_errors=True)
folder.mkdir(parents=True)
for part in test.read_text().split("// -----"):
    graph = re.sub("//.*", "", part)
    header = "" if "opset_import" in graph else '<ir_version: 9, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(header + graph)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(from_array(to_array(tensor), tensor.name))
    name = model.graph.name
    path, data = folder / f"{name}.onnx", f"{name}.data"
    onnx.save(model, path, save_as_external_data=True, location=data, size_threshold=0)
