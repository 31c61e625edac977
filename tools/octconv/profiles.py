"""`--profile`, `--report-var-storage` and `--profile-dir`, for an IPU and for the host."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import prod
from pathlib import Path

from ...passes.tile.ipu.profile import ChipProfile
from ...runtime.executable import Executable
from ...support.dtypes import Array
from ...support.files.destinations import check_writable, replacing, writing
from ..reports.chip import ESTIMATES, graph_counts, storage_lines, summary_lines
from ..terminal import table_lines

_TEXT, _JSON = "profile.txt", "profile.json"


@dataclass(frozen=True)
class ProfileReport:
    """A profile as lines of text, and as a record for JSON."""

    summary: Sequence[str]
    storage: Sequence[str]
    record: object

    def write(self, folder: Path) -> None:
        texts = {_TEXT: "\n".join([*self.summary, *self.storage]), _JSON: json.dumps(self.record)}
        for name, text in texts.items():
            with writing(folder / name), replacing(folder / name) as temporary:
                temporary.write_text(text + "\n", encoding="utf-8")


def prepare_folder(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / _TEXT)


def chip_report(profile: ChipProfile) -> ProfileReport:
    steps = [
        {"label": s.step.label, "compute": s.compute, "exchange": s.exchange, "sync": s.sync}
        for s in profile.steps
    ]
    record = {
        "note": f"cycles are {ESTIMATES}",
        **asdict(profile.chip),
        "graph": graph_counts(profile),
        "bytes_by_tile": {name: each.tolist() for name, each in profile.categories.items()},
        "estimate": asdict(profile.estimate),
        "steps": steps,
    }
    return ProfileReport([*summary_lines(profile)], [*storage_lines(profile)], record)


def host_report(executable: Executable, threads: int, seconds: Array | None) -> ProfileReport:
    """The profile on the host. `seconds` has each step's measured time, if the program has run."""
    numbers = range(*executable.main.steps)
    times = [None if seconds is None else float(seconds[number]) for number in numbers]
    steps = list(zip(executable.run_steps, times, strict=True))
    streams = (*executable.inputs, *executable.outputs)
    sizes = {
        **{v.name: v.nbytes for v in executable.variables if v.name in executable.main.variables},
        **{stream.name: prod(stream.shape) * stream.dtype.itemsize for stream in streams},
        "scratch, shared by all other tensors": executable.scratch_bytes,
    }
    rows = [["-" if t is None else f"{t * 1e3:.3f}", f"{s.label} ({s.kernel})"] for s, t in steps]
    summary = [
        f"Target: the host, with {threads} threads",
        f"Memory: {sum(sizes.values()):,} bytes",
        "",
        "Steps, with the measured time of one run:",
        *table_lines("><", [["ms", "step"], *rows]),
    ]
    listed = [[f"{size:,}", name] for name, size in sorted(sizes.items(), key=lambda x: -x[1])]
    storage = ["", "Variable storage:", *table_lines("><", [["bytes", "name"], *listed])]
    timed = [{"label": step.label, "seconds": spent} for step, spent in steps]
    return ProfileReport(summary, storage, {"target": "host", "bytes": sizes, "steps": timed})
