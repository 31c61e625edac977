"""Times steps under a budget against the two things that bound them: the work, and the disk.

Usage: step_time.py MODELS JOB [THREADS...]

The work is the step without a budget. The disk's time is that of reading and writing, past the
page cache, as many bytes as the system counted during the step. All three take turns.
"""

import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
from budget import JOBS, Job
from resident import ABELE, MIB
from timing import print_heading, print_row, wait_until_idle

import abele

HEADING = ["Job", "Threads", "Step, ms", "Work", "Disk", "Ratio", "Read, MiB", "Written", "Floor"]
CHUNK = 8 * MIB
SECONDS, LEAST_ROUNDS = 5, 3


def stepper(
    job: Job, models: Path, options: abele.Options, stack: ExitStack
) -> Callable[[], object]:
    model = models / f"{job.model}.onnx"
    if not job.training:
        session = stack.enter_context(abele.InferenceSession(model, options))
        feed = dict(np.load(model.with_suffix(".inputs.npz")))
        return lambda: session.run(None, feed)
    size = int(dict(zip(job.training[::2], job.training[1::2], strict=True)).get("--batch-size", 8))
    batch = {name: rows[:size] for name, rows in np.load(model.with_suffix(".train.npz")).items()}
    optimizer = abele.AdamW(lr=1e-5)
    trainer = abele.TrainingSession(
        model, loss="cross-entropy", optimizer=optimizer, options=options
    )
    stack.enter_context(trainer)
    return lambda: trainer.step(batch)


def traffic() -> np.ndarray:
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return np.array([int(counts["read_bytes"]), int(counts["write_bytes"])])


def disk_alone(folder: Path, read: int, written: int, stack: ExitStack) -> Callable[[], None]:
    file = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder))  # noqa: SIM115
    descriptor = os.open(file.name, os.O_RDWR | os.O_DIRECT)
    stack.callback(os.close, descriptor)
    memory = mmap.mmap(-1, CHUNK, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory[:] = os.urandom(CHUNK)

    def move(call: Callable[..., int], size: int) -> None:
        for offset in range(0, size, CHUNK):
            call(descriptor, [memory], offset)

    def both() -> None:
        move(os.preadv, read)
        move(os.pwritev, written)

    move(os.pwritev, max(read, written))
    return both


def seconds(run: Callable[[], object]) -> float:
    wait_until_idle()
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def floor_of(job: Job, models: Path) -> int:
    """What inference must read, or what a step with nothing resident must write."""
    weights = (models / f"{job.model}.onnx.data").stat().st_size
    if job.training:
        return 3 * weights
    planning = [*ABELE, "plan", *job.flags(models), "--memory", job.budget, "--json"]
    return weights - json.loads(subprocess.check_output([*map(str, planning)]))["resident_bytes"]


def measure(job: Job, models: Path, threads: int) -> list[str]:
    with ExitStack() as stack:
        kept, free = (
            stepper(
                job, models, abele.Options(memory=memory, threads=threads, spill_dir=models), stack
            )
            for memory in (job.budget, None)
        )
        for run in (free, kept, kept):
            before = traffic()
            run()
        read, written = traffic() - before
        runs, times = (kept, free, disk_alone(models, read, written, stack)), list[list[float]]()
        while len(times) < LEAST_ROUNDS or np.sum(times) < SECONDS:
            times.append([seconds(run) for run in runs])
    step, work, disk = map(median, zip(*times, strict=True))
    ratio = step / (max(work, disk) if threads < len(os.sched_getaffinity(0)) else work + disk)
    milliseconds = (f"{1e3 * figure:,.0f}" for figure in (step, work, disk))
    sizes = (f"{size / MIB:,.0f}" for size in (read, written, floor_of(job, models)))
    return [str(threads), *milliseconds, f"{ratio:.2f}", *sizes]


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[2] not in JOBS:
        sys.exit(f"{__doc__}\nJobs: {', '.join(JOBS)}")
    models, name = Path(sys.argv[1]).absolute(), sys.argv[2]
    print_heading(HEADING)
    for threads in map(int, sys.argv[3:] or (1, 2)):
        print_row([name, *measure(JOBS[name], models, threads)], HEADING)


if __name__ == "__main__":
    main()
