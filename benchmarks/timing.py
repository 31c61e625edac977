"""Timing contenders in turns, and printing the results as Markdown tables."""

import platform
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

TURN_SECONDS = 0.3
NAP_SECONDS = 0.02


def wait_until_idle() -> None:
    """An engine's workers spin for a while after a run, on cores that the next is to get."""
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


def print_row(cells: Sequence[str], heading: Sequence[str]) -> None:
    (name, _), *figures = zip(cells, heading, strict=True)
    padded = [name.ljust(20), *(cell.rjust(len(title)) for cell, title in figures)]
    print(f"| {' | '.join(padded)} |", flush=True)


def print_heading(heading: Sequence[str]) -> None:
    print()
    print_row(heading, heading)
    print_row(["-" * 20, *("-" * (len(title) - 1) + ":" for title in heading[1:])], heading)


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def say_if_bf16_is_lacking() -> None:
    # Not at the top, as a peer's process may have no abele.
    from abele.runtime.native import BF16_FEATURE, host_cpu, offers_bf16

    if f"+{BF16_FEATURE}" not in host_cpu()[2].split(","):
        ours = "emulates it" if offers_bf16() else "stays in f32"
        print(f"This CPU has no bf16 products: abele {ours}, and these are not the times of bf16.")
