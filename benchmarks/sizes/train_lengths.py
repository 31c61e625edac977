"""Trains DistilBERT on batches of many lengths, and compares the losses with PyTorch's.

Each job is a process of its own with empty caches, whose tree's memory is measured from outside.
The batches come in a seeded order, and one is as long as the bound.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from compilations import compilations
from resident import MIB, measure
from timing import print_heading, print_row
from train import MODELS, RATE, Step, pytorch_step

import abele

JOBS = ("ladder", "bounds", "budget")
HEADING = ["job", "compilations", "all steps s", "peak MiB", "loss error"]
SHORTEST = 8


def batches(flags: argparse.Namespace) -> list[dict[str, np.ndarray]]:
    data = dict(np.load(flags.models / f"{flags.name}.train.npz"))
    labels, found = data.pop("labels"), []
    lengths = np.linspace(flags.longest, SHORTEST, flags.lengths).round().astype(int)
    for number, length in enumerate(np.random.default_rng(0).permutation(lengths)):
        rows = (number * flags.batch_size + np.arange(flags.batch_size)) % len(labels)
        cut = np.ix_(rows, np.arange(length) % data["input_ids"].shape[1])
        texts = {name: array[cut] for name, array in data.items()}
        found.append(texts | {"labels": labels[rows]})
    return found


def abele_step(flags: argparse.Namespace) -> Step:
    bounds = {"batch": flags.batch_size, "sequence": flags.longest}
    options = abele.Options(
        threads=flags.threads,
        memory=flags.memory if flags.worker == "budget" else None,
        bounds={} if flags.worker == "ladder" else bounds,
    )
    model = flags.models / f"{flags.name}.onnx"
    session = abele.TrainingSession(model, "cross-entropy", abele.AdamW(lr=RATE), options)
    return lambda batch: float(session.step(batch)["loss"])


def work(flags: argparse.Namespace) -> None:
    """Takes all the steps, and prints what came of them as JSON."""
    with compilations() as requests:
        step = pytorch_step(flags) if flags.worker == "pytorch" else abele_step(flags)
        start = time.perf_counter()
        losses = [step(batch) for batch in batches(flags)]
    seconds = time.perf_counter() - start
    print(json.dumps({"losses": losses, "seconds": seconds, "compilations": len(requests)}))


def run(job: str) -> dict:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as output:
        environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "ABELE_CACHE_DIR": cache}
        command = [sys.executable, __file__, *sys.argv[1:], "--worker", job]
        usage = measure(command, stdout=output, env=environment)
        if usage.code:
            sys.exit(f"the job {job} stopped with code {usage.code}")
        output.seek(0)
        return json.load(output) | {"peak": usage.peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--jobs", nargs="+", choices=JOBS, default=JOBS, help="`budget` has the bounds too")
    add("--models", type=Path, default=Path("build/models"), metavar="DIR")
    add("--lengths", type=int, default=13, help="how many, a step each (default: %(default)s)")
    add("--longest", type=int, default=128, help="the bound (default: %(default)s)")
    add("--batch-size", type=int, default=8, help="default: %(default)s")
    add("--memory", default="512MiB", help="the budget (default: %(default)s)")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--worker", help=argparse.SUPPRESS)
    parser.set_defaults(model="distilbert", name=MODELS["distilbert"][0], channels_last=False)
    parser.set_defaults(precision="f32")
    flags = parser.parse_args()
    if flags.worker:
        work(flags)
        return
    if not (flags.models / f"{flags.name}.train.npz").exists():
        sys.exit(f"{flags.name} is missing from {flags.models}; `make open-models` writes it")
    reference = run("pytorch")
    print_heading(HEADING)
    for job in ("pytorch", *flags.jobs):
        result = reference if job == "pytorch" else run(job)
        error = np.abs(np.divide(result["losses"], reference["losses"]) - 1).max()
        cells = [f"budget {flags.memory}" if job == "budget" else job, str(result["compilations"])]
        cells += [f"{result['seconds']:.1f}", f"{result['peak'] / MIB:.0f}", f"{error:.0e}"]
        print_row(cells, HEADING)


if __name__ == "__main__":
    main()
