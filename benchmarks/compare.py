"""Times abele and onnxruntime side by side, and prints Markdown tables.

Each NAME stands for NAME.onnx and NAME.inputs.npz in the folder of models.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np

import abele
from abele.frontend.model import Model
from abele.lowering.numba.peak import fma_peak
from abele.runtime.machine import usable_cores

# Read as onnxruntime is imported, here and in the processes that this one starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

MODELS = ("minilm", "resnet50", "distilgpt2", "bert")
TURN_SECONDS = 0.3
NAP_SECONDS = 0.02

FIRST_RESULT = """
import sys, numpy, {engine}
{engine}.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""


@dataclass(frozen=True)
class Job:
    name: str
    model: Path
    inputs: Path


def onnxruntime_session(model: Path, threads: int) -> onnxruntime.InferenceSession:
    """All defaults stay, spinning included, but for the number of threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def wait_until_idle() -> None:
    """Both engines' workers spin for a while after a run, on cores that the other is to get."""
    for _ in range(250):
        before = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - before < NAP_SECONDS / 10:
            return
    sys.exit("threads are still spinning after 5 s, so the times would not be fair")


def take_turn(run: Callable[[], object]) -> list[float]:
    """Times back-to-back runs, after one that wakes the workers and refills the caches."""
    wait_until_idle()
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def interleave(runs: dict[object, Callable[[], object]], rounds: int) -> dict[object, float]:
    """The median time of each. They take turns, so a drift in the machine's speed hits all."""
    times: dict[object, list[float]] = {key: [] for key in runs}
    for round in range(rounds):
        for key in reversed(runs) if round % 2 else runs:
            times[key] += take_turn(runs[key])
    return {key: median(samples) for key, samples in times.items()}


def largest_error(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    """As a share of the largest value of the same output."""
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(ours, theirs, strict=True)]
    return float(np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs]))


def steady_rows(job: Job, peaks: dict[int, float], rounds: int) -> list[list[str]]:
    """A row for each thread count that `peaks` has."""
    feed = dict(np.load(job.inputs))
    sessions = {}
    for threads in peaks:
        sessions["abele", threads] = abele.InferenceSession(
            job.model, abele.Options(threads=threads)
        )
        sessions["onnxruntime", threads] = onnxruntime_session(job.model, threads)
    runs = {key: partial(session.run, None, feed) for key, session in sessions.items()}
    errors = {n: largest_error(runs["abele", n](), runs["onnxruntime", n]()) for n in peaks}
    seconds = interleave(runs, rounds)

    shapes = {name: array.shape for name, array in feed.items()}
    executable = Model(job.model).executable(shapes, abele.Options())
    flops = sum(step.flops for step in executable.run_steps)
    rows, fewest = [], min(peaks)
    for threads, peak in peaks.items():
        sessions["abele", threads].close()
        ours, theirs = seconds["abele", threads], seconds["onnxruntime", threads]
        rate = flops / ours / 1e9
        rows.append(
            [
                job.name,
                str(threads),
                f"{ours * 1e3:.2f}",
                f"{theirs * 1e3:.2f}",
                f"{ours / theirs:.2f}",
                f"{seconds['abele', fewest] / ours:.2f}",
                f"{seconds['onnxruntime', fewest] / theirs:.2f}",
                f"{rate:.1f}",
                f"{rate / peak:.0%}",
                f"{errors[threads]:.0e}",
            ]
        )
    return rows


def first_result_seconds(engine: str, job: Job, cache: str) -> float:
    """From starting Python to its exit, with one run in between."""
    command = [sys.executable, "-c", FIRST_RESULT.format(engine=engine), job.model, job.inputs]
    start = time.perf_counter()
    subprocess.run(command, env={**os.environ, "ABELE_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


def start_row(job: Job) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        engines = ("abele", "abele", "onnxruntime")
        return [job.name, *(f"{first_result_seconds(name, job, cache):.2f}" for name in engines)]


def print_row(cells: Sequence[str], heading: Sequence[str]) -> None:
    (name, _), *figures = zip(cells, heading, strict=True)
    padded = [name.ljust(18), *(cell.rjust(len(title)) for cell, title in figures)]
    print(f"| {' | '.join(padded)} |", flush=True)


def print_heading(heading: Sequence[str]) -> None:
    print()
    print_row(heading, heading)
    print_row(["-" * 18, *("-" * (len(title) - 1) + ":" for title in heading[1:])], heading)


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS, metavar="NAME")
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--threads", default="1,2", help="thread counts (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=8, help="turns each (default: %(default)s)")
    parser.add_argument("--no-start", action="store_true", help="skip the time to a first result")
    flags = parser.parse_args()
    folder = flags.models
    jobs = [Job(n, folder / f"{n}.onnx", folder / f"{n}.inputs.npz") for n in flags.names]
    if missing := [path for job in jobs for path in (job.model, job.inputs) if not path.exists()]:
        sys.exit(f"{missing[0]} is missing; benchmarks/export_models.py writes it")

    counts = sorted({int(count) for count in flags.threads.split(",")})
    peaks = {threads: max(fma_peak(threads) for _ in range(5)) for threads in counts}
    print(f"{processor()}, {usable_cores()} cores; onnxruntime {version('onnxruntime')}")
    print("FMA peak in GFLOP/s:", ", ".join(f"{peaks[n]:.1f} on {n}" for n in counts), "threads")

    heading = ["model", "threads", "abele ms", "onnxruntime ms", "ratio", "abele scaling"]
    heading += ["onnxruntime scaling", "GFLOP/s", "of peak", "error"]
    print_heading(heading)
    for job in jobs:
        for row in steady_rows(job, peaks, flags.rounds):
            print_row(row, heading)

    if not flags.no_start:
        heading = ["first result", "abele cold s", "abele warm s", "onnxruntime s"]
        print_heading(heading)
        for job in jobs:
            print_row(start_row(job), heading)


if __name__ == "__main__":
    main()
