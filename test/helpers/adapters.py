"""A small network with its loss in NumPy, and adapters as PEFT writes them, for LoRA's tests."""

import json
from pathlib import Path

import numpy as np
from helpers.onnx_models import f32, noise
from helpers.small_models import parse
from safetensors.numpy import load_file, save_file

PREFIX = "base_model.model."
BATCH = {"x": noise(6, 32), "labels": np.arange(6) % 3}
WEIGHTS = {
    "up.weight": noise(48, 32) / 6,
    "up.bias": noise(48) / 6,
    "down.weight": noise(32, 48).T.copy() / 7,
    "head.weight": noise(3, 32) / 6,
    "head.bias": noise(3),
}
"""`down` is stored as [inputs, outputs], like GPT-2's layers."""


def network(rows="N"):
    """`head(x + down(tanh(up(x))))`."""
    graph = f"""network (float[{rows}, 32] x) => (float[{rows}, 3] y) {{
        u = Gemm<transB = 1>(x, "up.weight", "up.bias")
        t = Tanh(u)
        d = MatMul(t, "down.weight")
        h = Add(x, d)
        y = Gemm<transB = 1>(h, "head.weight", "head.bias")
    }}"""
    return parse(graph, **WEIGHTS)


def logits(tensors, scales, x=BATCH["x"]):
    """The network's result with an adapter's tensors, in f64."""
    w = {name: np.float64(value) for name, value in (WEIGHTS | tensors).items()}
    w["down.weight"] = w["down.weight"].T
    for name, scale in scales.items():
        w[f"{name}.weight"] += scale * w[f"{name}.lora_B.weight"] @ w[f"{name}.lora_A.weight"]
    h = x + np.tanh(x @ w["up.weight"].T + w["up.bias"]) @ w["down.weight"].T
    return h @ w["head.weight"].T + w["head.bias"]


def cross_entropy(scores, labels=BATCH["labels"]):
    return np.mean(np.log(np.exp(scores).sum(1)) - scores[range(len(labels)), labels])


def factors(name, rank, outputs, inputs):
    a, b = noise(rank, inputs) / 4, noise(outputs, rank) / 4
    return {f"{name}.lora_A.weight": f32(a), f"{name}.lora_B.weight": f32(b)}


FACTORS = factors("up", 2, 48, 32) | factors("down", 2, 32, 48)


def write_adapter(folder="adapter", tensors=FACTORS, **settings):
    Path(folder).mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "use_dora": False, **settings}
    Path(folder, "adapter_config.json").write_text(json.dumps(config))
    arrays = {PREFIX + name: value for name, value in tensors.items()}
    save_file(arrays, f"{folder}/adapter_model.safetensors")
    return folder


def read_adapter(folder):
    """The configuration, and the tensors without their prefix."""
    arrays = load_file(f"{folder}/adapter_model.safetensors")
    assert all(name.startswith(PREFIX) for name in arrays)
    config = json.loads(Path(folder, "adapter_config.json").read_text())
    return config, {name.removeprefix(PREFIX): value for name, value in arrays.items()}
