"""Times an AdamW step of distilgpt2, distilbert or resnet50 in abele and in PyTorch, side by side.

Each engine has a process of its own, so that its peak memory is its own. They take turns, a step
each, on the same batches; the one that waits sleeps. With `--precision bf16` PyTorch takes
autocast, and abele runs in f32 too, for the losses to compare with.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from timing import say_if_bf16_is_lacking

MODELS = {
    "distilgpt2": ("distilgpt2-dynamic", "distilbert/distilgpt2", "AutoModelForCausalLM"),
    "distilbert": (
        "distilbert-open",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
    ),
    "resnet50": ("resnet50-raw8", "microsoft/resnet-50", "AutoModelForImageClassification"),
}
"""The exported file's name, and where PyTorch finds the original."""

RATE = 5e-5

Step = Callable[[dict[str, np.ndarray]], float]


def abele_step(flags: argparse.Namespace, precision: str | None = None) -> Step:
    import abele

    session = abele.TrainingSession(
        flags.models / f"{flags.name}.onnx",
        loss="cross-entropy",
        optimizer=abele.AdamW(lr=RATE),
        options=abele.Options(threads=flags.threads, precision=precision or flags.precision),
    )
    return lambda batch: float(session.step(batch)["loss"])


def pytorch_step(flags: argparse.Namespace) -> Step:
    """The original model, with no dropout and frozen statistics, and PyTorch's fastest AdamW."""
    import torch
    import transformers

    torch.set_num_threads(flags.threads)
    _, repository, auto_class = MODELS[flags.model]
    model = getattr(transformers, auto_class).from_pretrained(repository, dtype=torch.float32)
    model.config.use_cache = False
    model.eval()
    if flags.channels_last:
        model.to(memory_format=torch.channels_last)
    return stepping(model, RATE, autocast=flags.precision == "bf16")


def stepping(model: Any, rate: float, autocast: bool = False) -> Step:
    """A step of fused AdamW on the cross-entropy of a PyTorch model's logits."""
    import torch

    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=rate, weight_decay=0, fused=True)

    def step(batch: dict[str, np.ndarray]) -> float:
        inputs = {name: torch.from_numpy(array) for name, array in batch.items()}
        labels = inputs.pop("labels").flatten()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            logits = model(**inputs).logits.flatten(0, -2).float()
            loss = torch.nn.functional.cross_entropy(logits, labels)
        del logits
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


ENGINES = {
    "abele": abele_step,
    "pytorch": pytorch_step,
    "in f32": partial(abele_step, precision="f32"),
}


def serve(flags: argparse.Namespace) -> None:
    """Takes a step for each line of input, and answers with a line of JSON."""
    data = dict(np.load(flags.models / f"{flags.name}.train.npz"))
    step = None
    for number, _ in enumerate(sys.stdin):
        step = step or ENGINES[flags.engine](flags)
        rows = np.arange(number * flags.batch_size, (number + 1) * flags.batch_size)
        batch = {name: array[rows % len(array)] for name, array in data.items()}
        start = time.perf_counter()
        loss = step(batch)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_mib = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        print(json.dumps({"loss": loss, "seconds": seconds, "peak": peak_mib}), flush=True)


def compare(flags: argparse.Namespace, cache: str) -> None:
    environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "ABELE_CACHE_DIR": cache}
    pythons = {"abele": sys.executable, "pytorch": flags.pytorch_python}
    if flags.precision == "bf16":
        pythons["in f32"] = sys.executable
        say_if_bf16_is_lacking()
    workers = {
        engine: subprocess.Popen(
            [python, __file__, *sys.argv[1:], "--engine", engine],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for engine, python in pythons.items()
    }
    steps: dict[str, list[dict[str, float]]] = {engine: [] for engine in workers}
    for _ in range(flags.steps):
        for engine, worker in workers.items():
            print("step", file=worker.stdin, flush=True)
            if not (answer := worker.stdout.readline()):
                sys.exit(f"{engine} stopped")
            steps[engine].append(json.loads(answer))
    for worker in workers.values():
        worker.communicate()

    print("| engine  | step s | peak MiB | losses |\n| ------- | -----: | -------: | ------ |")
    # The first step compiles or warms up. It counts towards the peak, but not the time.
    seconds = {engine: median(s["seconds"] for s in taken[1:]) for engine, taken in steps.items()}
    for engine, taken in steps.items():
        losses = " ".join(f"{step['loss']:.5f}" for step in taken)
        print(f"| {engine:7} | {seconds[engine]:6.2f} | {taken[-1]['peak']:8.0f} | {losses} |")
    ours, theirs = steps.pop("abele"), steps["pytorch"]
    time_ratio = seconds["abele"] / seconds["pytorch"]
    peak_ratio = ours[-1]["peak"] / theirs[-1]["peak"]
    print(f"\nabele / PyTorch: time {time_ratio:.2f}, memory {peak_ratio:.2f}")
    for engine, taken in steps.items():
        error = max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, taken, strict=True))
        print(f"The losses differ from the row {engine!r} by at most {error:.0e}, relative.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", choices=MODELS, default="distilgpt2")
    parser.add_argument("--channels-last", action="store_true", help="for PyTorch's images")
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--precision", choices=("f32", "bf16"), default="f32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=6, help="at least 2")
    parser.add_argument("--pytorch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--engine", choices=ENGINES, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    flags.name = MODELS[flags.model][0]
    if flags.engine:
        serve(flags)
    elif not (data := flags.models / f"{flags.name}.train.npz").exists():
        sys.exit(f"{data} is missing; benchmarks/export_models.py writes it")
    else:
        with tempfile.TemporaryDirectory() as cache:
            compare(flags, cache)


if __name__ == "__main__":
    main()
