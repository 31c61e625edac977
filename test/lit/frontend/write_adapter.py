"""`write_adapter.py FOLDER NAME=RxC...` writes an adapter of rank 2 and alpha 6, all bf16 ones."""

import json
import sys
from pathlib import Path

import numpy as np

from abele.support.dtypes import BFLOAT16
from abele.support.files.safetensors import write_header

folder, arrays = Path(sys.argv[1]), {}
for name, shape in (word.split("=") for word in sys.argv[2:]):
    arrays[f"base_model.model.{name}"] = np.ones([*map(int, shape.split("x"))], BFLOAT16)
folder.mkdir(parents=True, exist_ok=True)
config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "modules_to_save": ["head"]}
(folder / "adapter_config.json").write_text(json.dumps(config))
with (folder / "adapter_model.safetensors").open("wb") as file:
    for name in write_header(file, arrays):
        file.write(arrays[name].tobytes())
