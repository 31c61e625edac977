"""Runs a command, and measures from outside the summed resident memory of its process tree.

Usage: resident.py COMMAND...      (Linux only)
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ABELE = [sys.executable, "-m", "abele.tools.main"]
MIB = 1 << 20
_INTERVAL = 0.01


@dataclass
class Usage:
    code: int = 0
    peak: int = 0
    """The highest sum, or the kernel's own record for one process if that is higher."""

    peak_with_children: int = 0
    read: int = 0
    written: int = 0
    seconds: float = 0


def _tree(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for task in os.listdir(f"/proc/{pid}/task"):
            for child in Path(f"/proc/{pid}/task/{task}/children").read_text().split():
                # Until it has called exec, a child shows the pages of its parent.
                if _command(child) not in (_command(pid), b""):
                    yield from _tree(int(child))


def _command(pid: int | str) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def _resident(pid: int) -> tuple[int, int]:
    """Now, and at most so far."""
    with suppress(OSError, KeyError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        now, most = (int(status[name].split()[0]) << 10 for name in ("VmRSS", "VmHWM"))
        return now, most
    return 0, 0


def measure(command: Sequence[object], **settings: Any) -> Usage:
    """`settings` are those of `subprocess.Popen`."""
    usage, start = Usage(), time.perf_counter()
    with subprocess.Popen([*map(str, command)], **settings) as process:
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            now, most = zip(*map(_resident, _tree(process.pid)), strict=True)
            usage.peak = max(usage.peak, sum(now), *most)
            if len(now) > 1:
                usage.peak_with_children = max(usage.peak_with_children, sum(now))
            time.sleep(_INTERVAL)
        with suppress(OSError, KeyError):
            lines = Path(f"/proc/{process.pid}/io").read_text().splitlines()
            counts = dict(line.split(": ") for line in lines)
            usage.read, usage.written = int(counts["read_bytes"]), int(counts["write_bytes"])
    usage.code, usage.seconds = process.returncode, time.perf_counter() - start
    return usage


def measure_abele(*arguments: object, **settings: Any) -> Usage:
    """Measures a subcommand of `abele` with its output discarded, and exits if it fails."""
    usage = measure([*ABELE, *arguments], stdout=subprocess.DEVNULL, **settings)
    if usage.code:
        sys.exit(f"abele {arguments[0]} failed with exit code {usage.code}")
    return usage


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    usage = measure(sys.argv[1:])
    print(
        f"peak {usage.peak / MIB:.1f} MiB ({usage.peak_with_children / MIB:.1f} while compiling), "
        f"read {usage.read / MIB:.0f} MiB, wrote {usage.written / MIB:.0f} MiB, "
        f"{usage.seconds:.1f} s",
        file=sys.stderr,
    )
    sys.exit(usage.code)


if __name__ == "__main__":
    main()
