"""Runs published clients of onnxruntime on it and on abele, and compares results and times.

Each client runs unchanged, in one process for each engine. In abele's, `sys.modules["onnxruntime"]`
is `abele.onnxruntime`. Fails if a client stops, gives other results or is slower on abele.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from jobs import JOBS, write_speech
from timing import print_heading, print_row, processor, wait_until_idle

HEADING = (
    "Client",
    "Inputs",
    "Largest difference",
    "Programs, first input",
    "Programs, others",
    "onnxruntime, ms",
    "abele, ms",
    "Ratio",
)


class Worker:
    """One client on one engine. Each process has one."""

    current: "Worker"

    def __init__(self, name: str, models: Path, on_abele: bool, most_inputs: int | None):
        self.programs, self.stack = [], ExitStack()
        if on_abele:
            from sizes.compilations import compilations

            import abele.onnxruntime

            self.programs = self.stack.enter_context(compilations())
            sys.modules["onnxruntime"] = abele.onnxruntime
        self.call, inputs = JOBS[name][0](models)
        self.inputs = inputs[:most_inputs]


def first_pass(*arguments: Any) -> tuple[list[dict[str, Any]], list[int]]:
    """Opens the client. Gives each input's results, and the count of programs after each."""
    worker = Worker.current = Worker(*arguments)
    results, programs = [], []
    for input in worker.inputs:
        results.append(worker.call(input))
        programs.append(len(worker.programs))
    wait_until_idle()
    return results, programs


def timed_pass() -> float:
    """The mean time of a call over all the inputs, after one that wakes the engine's threads."""
    worker = Worker.current
    worker.call(worker.inputs[0])
    start = time.perf_counter()
    for input in worker.inputs:
        worker.call(input)
    seconds = time.perf_counter() - start
    wait_until_idle()
    return seconds / len(worker.inputs)


def largest_difference(expected: list[dict[str, Any]], actual: list[dict[str, Any]]) -> float:
    """The largest difference between floats. Raises if anything else differs."""
    differences = [0.0]
    for number, (theirs, ours) in enumerate(zip(expected, actual, strict=True)):
        for key in theirs:
            a, b = np.asarray(theirs[key]), np.asarray(ours[key])
            if a.size == 0:
                raise ValueError(f"input {number}: onnxruntime gives no {key} to compare with")
            if a.shape != b.shape or (a.dtype.kind != "f" and (a != b).any()):
                raise ValueError(f"input {number}: {key} should be {a}, got {b}")
            if a.dtype.kind == "f":
                differences.append(np.abs(a - b).max())
    return float(np.max(differences))


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def compare(name: str, models: Path, rounds: int, most_inputs: int | None) -> list[str]:
    """Prints a client's row, and gives what is wrong with it."""
    with new_process() as theirs, new_process() as ours:
        actual, programs = ours.submit(first_pass, name, models, True, most_inputs).result()
        expected, _ = theirs.submit(first_pass, name, models, False, most_inputs).result()
        difference = largest_difference(expected, actual)
        times: dict[ProcessPoolExecutor, list[float]] = {theirs: [], ours: []}
        for round in range(rounds):
            for process in (ours, theirs) if round % 2 else (theirs, ours):
                times[process].append(process.submit(timed_pass).result())
    faults = [] if difference <= JOBS[name][1] else [f"its results differ by {difference:.1e}"]
    figures = ["-"] * 3
    if rounds:
        base, seconds = median(times[theirs]), median(times[ours])
        figures = [f"{base * 1e3:.1f}", f"{seconds * 1e3:.1f}", f"{seconds / base:.2f}"]
        faults += [f"it takes {figures[2]} of onnxruntime's time"] if seconds > base else []
    counts = programs[0], programs[-1] - programs[0]
    print_row([name, str(len(actual)), f"{difference:.1e}", *map(str, counts), *figures], HEADING)
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that has optimum's export t5-small")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS, help="the clients to run")
    parser.add_argument("--rounds", type=int, default=5, help="timed passes; 0 checks only results")
    parser.add_argument("--inputs", type=int, help="the most inputs to give each client")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if "silero-vad" in arguments.only and not (arguments.models / "speech.npz").exists():
        with new_process() as process:
            process.submit(write_speech, arguments.models).result()
    print(processor())
    print_heading(HEADING)
    failures = []
    for name in arguments.only:
        try:
            faults = compare(name, arguments.models, arguments.rounds, arguments.inputs)
        except Exception as error:
            faults = [f"{type(error).__name__}: {error}"]
        failures += [f"{name}: {fault}" for fault in faults]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
