"""Measures what a job waits for beside its steps, and the budgets that hold no compiler.

Usage: startup.py MODELS [ROW...]

MODELS holds bert and distilgpt2-dynamic from export_models.py, gen1.5g from
models/generate_transformer.py, and optimum's export of SmolLM2-135M in smollm2/. Each row starts
from empty caches, and runs on two threads.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from resident import MIB, measure_abele
from timing import print_heading, print_row

HEADING = ["Measure", "Result", "Peak, MiB"]
BATCH, LENGTH, STEPS = 8, 128, 4

Row = tuple[str, str, int]


def abele(folder: Path, *arguments: object) -> tuple[float, int]:
    """The seconds and the peak bytes of a command, whose cache is in `folder`."""
    env = os.environ | {"ABELE_CACHE_DIR": str(folder / "cache")}
    usage = measure_abele(*arguments, "--threads", 2, cwd=folder, env=env)
    return usage.seconds, usage.peak


def training(model: Path, data: Path, batch: int = BATCH) -> list[object]:
    return [model, "--data", data, "--loss", "cross-entropy", "--lr", 1e-5, "--batch-size", batch]


def train(folder: Path, flags: Sequence[object]) -> tuple[float, int, list[float]]:
    """The seconds and the peak bytes of a training run, and the seconds of each step."""
    log = folder / "log.jsonl"
    log.unlink(missing_ok=True)
    usage = abele(folder, "train", *flags, "--steps", STEPS, "--log", log, "--output", "out.onnx")
    return *usage, [json.loads(line)["seconds"] for line in log.read_text().splitlines()]


def distilgpt2(models: Path, _folder: Path) -> list[object]:
    return training(models / "distilgpt2-dynamic.onnx", models / "distilgpt2-dynamic.train.npz")


def smollm2(models: Path, folder: Path) -> list[object]:
    """The flags to train on random tokens, with an empty cache of keys and values."""
    config = json.loads((models / "smollm2/config.json").read_text())
    rows, width = BATCH * STEPS, config["hidden_size"] // config["num_attention_heads"]
    tokens = np.random.default_rng(0).integers(config["vocab_size"], size=(rows, LENGTH + 1))
    arrays = {"input_ids": tokens[:, :-1], "labels": tokens[:, 1:]}
    arrays["attention_mask"] = np.ones((rows, LENGTH), np.int64)
    arrays["position_ids"] = np.tile(np.arange(LENGTH), (rows, 1))
    empty = np.zeros((rows, config["num_key_value_heads"], 0, width), np.float32)
    for layer in range(config["num_hidden_layers"]):
        arrays |= {f"past_key_values.{layer}.{part}": empty for part in ("key", "value")}
    np.savez(data := folder / "data.npz", **arrays)
    return training(models / "smollm2/model.onnx", data, batch=4)


def beside_steps(
    job: Callable[[Path, Path], list[object]], budget: str, models: Path, folder: Path
) -> Row:
    seconds, peak, steps = train(folder, [*job(models, folder), "--memory", budget])
    return f"{job.__name__} in {budget}, beside the steps", f"{seconds - sum(steps):.1f} s", peak


def plan(models: Path, folder: Path) -> Row:
    flags = training(models / "gen1.5g.onnx", models / "gen1.5g.train.npz", batch=2)
    seconds, peak = abele(folder, "plan", *flags, "--memory", "768MiB")
    return "`abele plan` of gen1.5g's training step in 768MiB", f"{seconds:.1f} s", peak


def bert_ahead(models: Path, folder: Path) -> Row:
    flags = [models / "bert.onnx", "--input", models / "bert.inputs.npz", "--memory", "128MiB"]
    abele(folder, "compile", *flags)
    seconds, peak = abele(folder, "run", *flags, "--output", "out.npz")
    return "bert's inference in 128MiB, after `abele compile`", f"{seconds:.1f} s", peak


def distilgpt2_ahead(models: Path, folder: Path) -> Row:
    flags, budget = distilgpt2(models, folder), ["--memory", "160MiB"]
    abele(folder, "compile", *flags, *budget)
    (_, peak, kept), (*_, free) = train(folder, [*flags, *budget]), train(folder, flags)
    result = f"{median(kept[1:]) / median(free[1:]):.2f} of the unbudgeted step"
    return "distilgpt2 in 160MiB, after `abele compile`", result, peak


ROWS: dict[str, Callable[[Path, Path], Row]] = {
    "distilgpt2": partial(beside_steps, distilgpt2, "512MiB"),
    "smollm2": partial(beside_steps, smollm2, "640MiB"),
    "plan": plan,
    "bert-ahead": bert_ahead,
    "distilgpt2-ahead": distilgpt2_ahead,
}


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-") or not set(sys.argv[2:]) <= ROWS.keys():
        sys.exit(f"{__doc__}\nRows: {', '.join(ROWS)}")
    models = Path(sys.argv[1]).absolute()
    print_heading(HEADING)
    for name in sys.argv[2:] or ROWS:
        # The system's temporary folder may lie in memory.
        with tempfile.TemporaryDirectory(dir=models) as folder:
            *texts, peak = ROWS[name](models, Path(folder))
        print_row([*texts, f"{peak / MIB:,.0f}"], HEADING)


if __name__ == "__main__":
    main()
