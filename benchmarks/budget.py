"""Runs jobs under their budgets, with empty caches, and measures their memory from outside.

Usage: budget.py MODELS [JOB...]

MODELS holds what export_models.py and models/generate_transformer.py write. Each job is run again
without a budget, which takes up to 8 GiB, and the results are compared.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from resident import ABELE, MIB, Usage, measure_abele
from timing import print_heading, print_row

from abele.frontend.onnx.model import read_model
from abele.support.files.page_cache import uncache

HEADING = [
    "Job",
    "Budget, MiB",
    "Peak",
    "`peak_bytes`",
    "Smallest",
    "Unbudgeted",
    "Cached",
    "Error",
]


@dataclass(frozen=True)
class Job:
    model: str
    budget: str
    training: tuple[str, ...] = ()
    """The flags that make it one."""

    def flags(self, models: Path) -> list[object]:
        model = models / f"{self.model}.onnx"
        if not self.training:
            return [model, "--input", model.with_suffix(".inputs.npz")]
        data = model.with_suffix(".train.npz")
        return [model, "--data", data, "--loss", "cross-entropy", "--lr", "1e-5", *self.training]


JOBS = {
    "bert": Job("bert", "320MiB"),
    "gen4g": Job("gen4g", "512MiB"),
    "distilgpt2": Job("distilgpt2-dynamic", "512MiB", ("--steps", "3", "--checkpoint", "saved")),
    "gen1.5g": Job("gen1.5g", "768MiB", ("--steps", "2", "--batch-size", "2")),
}


def run(job: Job, models: Path, folder: Path, *flags: str) -> Usage:
    folder.mkdir()
    command, output = ("train", "out.onnx") if job.training else ("run", "out.npz")
    env = os.environ | {"ABELE_CACHE_DIR": str(folder / "cache")}
    arguments = [*job.flags(models), "--output", output, *flags]
    return measure_abele(command, *arguments, cwd=folder, env=env)


def cached_bytes(files: list[Path]) -> int:
    return sum(map(int, subprocess.check_output(["fincore", "-bno", "RES", *files]).split()))


def error_of(job: Job, models: Path, kept: Path, free: Path) -> str:
    """The largest difference. Weights move little, so its norm is set against the update's too."""
    if not job.training:
        ours, theirs = (np.load(folder / "out.npz") for folder in (kept, free))
        return f"{max(np.abs(ours[name] - theirs[name]).max() for name in ours):.0e}"
    paths = (models / f"{job.model}.onnx", kept / "out.onnx", free / "out.onnx")
    before, ours, theirs = (read_model(path).weights for path in paths)
    largest = squares = update = 0.0
    for name in (name for name, weight in before.items() if weight.dtype.kind == "f"):
        difference = np.abs(ours[name].read() - (expected := theirs[name].read()))
        largest = max(largest, difference.max())
        squares += float(np.square(difference).sum())
        update += float(np.square(expected - before[name].read()).sum())
    return f"{largest:.0e} ({(squares / update) ** 0.5:.1%})"


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-") or not set(sys.argv[2:]) <= JOBS.keys():
        sys.exit(f"{__doc__}\nJobs: {', '.join(JOBS)}")
    models = Path(sys.argv[1]).absolute()
    print_heading(HEADING)
    for name in sys.argv[2:] or JOBS:
        job = JOBS[name]
        budget, files = ("--memory", job.budget), [*models.glob(f"{job.model}.onnx*")]
        planning = [*ABELE, "plan", *job.flags(models), *budget, "--json"]
        plan = json.loads(subprocess.check_output([*map(str, planning)]))
        # The system's temporary folder may lie in memory.
        with tempfile.TemporaryDirectory(dir=models) as folder:
            kept, free = Path(folder, "kept"), Path(folder, "free")
            for file in files:
                uncache(file)
            peak = run(job, models, kept, *budget).peak
            cached = cached_bytes([*files, *kept.glob("out.*"), *kept.glob("saved/*")])
            unbudgeted = run(job, models, free).peak
            error = error_of(job, models, kept, free)
        sizes = plan["budget_bytes"], peak, plan["peak_bytes"], plan["minimum_bytes"], unbudgeted
        print_row([name, *(f"{n / MIB:,.0f}" for n in (*sizes, cached)), error], HEADING)


if __name__ == "__main__":
    main()
