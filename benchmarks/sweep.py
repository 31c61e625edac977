"""Checks budgets on generated models, from empty caches, and fails if any is passed.

Usage: sweep.py FOLDER [--quick | FAMILY...]      (Linux only)

Each job runs at the floor, where it may be refused, at the smallest budget that a refusal names,
and at multiples of that. Its process tree must stay within the budget and within the peak that
`abele plan` forecasts. FOLDER takes the temporary files, and must lie on a disk.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from models.generate_graphs import FAMILIES, generate
from resident import ABELE, MIB, measure
from timing import print_heading, print_row

from abele.protocol.options import Options
from abele.protocol.reserves import COMPILER, baseline

THREADS = 4
FLOOR = (baseline(Options(threads=THREADS)) + COMPILER) // MIB
REFUSED = 77
HEADING = ["Model", "Command", "Budget, MiB", "`peak_bytes`", "  Peak", "      Verdict"]


@dataclass(frozen=True)
class Job:
    family: str
    depth: int
    width: int
    trains: bool
    multiples: tuple[float, ...] = (1, 1.25, 2)
    """The budgets, in units of the smallest."""

    @property
    def flags(self) -> list[str]:
        """Flags for a full batch and a short one, and for validation if the job trains."""
        flags = ["m.onnx", "--batch-size", "8", "--threads", str(THREADS)]
        if not self.trains:
            return [*flags, "--input", "x.npz"]
        flags += ["--data", "m.npz", "--validation", "m.npz", "--loss", "cross-entropy"]
        return [*flags, "--lr", "1e-6", "--checkpoint", "out/saved"]


QUICK = [
    Job("transformer", 16, 512, False, (1,)),
    Job("layers", 12, 1024, True, (1,)),
    Job("chain", 3000, 64, False, (1,)),
]
SIZES = {
    "chain": [(30, 1024), (300, 256), (3000, 64)],
    "layers": [(12, 2048), (100, 512), (1000, 64)],
    "transformer": [(4, 1024), (16, 512), (64, 256)],
    "convolutions": [(8, 1024), (60, 256), (300, 64)],
}
"""The depths and widths of each family."""


def check(job: Job, folder: Path) -> Iterator[bool]:
    """Runs a job under each of its budgets, and tells whether that held."""
    command, output = ("train", "out/m.onnx") if job.trains else ("run", "out/y.npz")
    name, cache = f"{job.family} {job.depth} x {job.width}", folder / "cache"
    env = os.environ | {"ABELE_CACHE_DIR": str(cache)}

    def run(budget: int, may_refuse: bool) -> tuple[bool, int | None]:
        """Whether the budget held, and the one that was named if it was refused."""
        for path in (cache, folder / "out"):
            shutil.rmtree(path, ignore_errors=True)
        (folder / "out").mkdir()
        flags = [*job.flags, "--memory", f"{budget}MiB"]
        with open(folder / "log", "w+") as log:
            usage = measure(
                [*ABELE, command, *flags, "--output", output],
                stdout=log,
                stderr=log,
                cwd=folder,
                env=env,
            )
            log.seek(0)
            text = log.read()
        limit, named = budget * MIB, re.search(r"budget that works is (\d+)MiB", text)
        if usage.code == 0:
            plan = subprocess.check_output([*ABELE, "plan", *flags, "--json"], cwd=folder, env=env)
            limit = json.loads(plan)["peak_bytes"]
        is_refused = usage.code == REFUSED and may_refuse and named is not None
        verdict = f"names {named[1]}" if named and is_refused else "ok"
        if not (holds := usage.code == 0 or is_refused):
            verdict = f"FAILED: {text.strip()}"
        elif not (holds := usage.peak <= limit <= budget * MIB):
            verdict = "EXCESS"
        sizes = (f"{size / MIB:.1f}" for size in (limit, usage.peak))
        print_row([name, command, str(budget), *sizes, verdict], HEADING)
        return holds, int(named[1]) if named else None

    holds, smallest = run(FLOOR, may_refuse=True)
    yield holds
    for multiple in job.multiples:
        if (budget := round((smallest or FLOOR) * multiple)) > FLOOR:
            yield run(budget, may_refuse=False)[0]


def main() -> None:
    names = sys.argv[2:]
    if (
        len(sys.argv) < 2
        or sys.argv[1].startswith("-")
        or not (names == ["--quick"] or set(names) <= FAMILIES.keys())
    ):
        sys.exit(f"{__doc__}\nFamilies: {', '.join(FAMILIES)}")
    jobs = QUICK
    if names != ["--quick"]:
        sizes = ((family, *size) for family in names or FAMILIES for size in SIZES[family])
        jobs = [Job(*size, trains) for size in sizes for trains in (False, True)]
    (parent := Path(sys.argv[1]).absolute()).mkdir(parents=True, exist_ok=True)
    print_heading(HEADING)
    failures = 0
    for job in jobs:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            generate(job.family, job.depth, job.width, Path(folder, "m.onnx"))
            failures += sum(not holds for holds in check(job, Path(folder)))
    if failures:
        sys.exit(f"{failures} of the runs failed or passed a limit")


if __name__ == "__main__":
    main()
