"""Times `abele generate` from its start to its first token, and measures `abele import`.

A folder is timed from empty caches, and then in further processes that find its programs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parents[1]))

from resident import ABELE, MIB, measure
from timing import print_heading, print_row

HEADING = ["first token", "cold s", "warm s"]
PROMPT = "Why is the sky blue?"


def first_token_seconds(folder: Path, threads: int, cache: str) -> float:
    command = [*ABELE, "generate", folder, "--prompt", PROMPT, "--threads", str(threads)]
    command += ["--max-tokens", "4", "--temperature", "0"]
    environment, start = os.environ | {"ABELE_CACHE_DIR": cache}, time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        process.stdout.read(1)
        seconds = time.perf_counter() - start
        _, errors = process.communicate()
    if process.returncode:
        sys.exit(errors.decode())
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--source", help="a model to import, which has been downloaded")
    parser.add_argument("--threads", type=int, default=2, help="(default: %(default)s)")
    flags = parser.parse_args()
    print_heading(HEADING)
    for folder in flags.folders:
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (first_token_seconds(folder, flags.threads, cache) for _ in range(4))
        print_row(["/".join(folder.parts[-2:]), f"{cold:.1f}", f"{median(warm):.2f}"], HEADING)
    if flags.source:
        with tempfile.TemporaryDirectory() as work:
            command = [*ABELE, "import", flags.source, "--task", "text-generation"]
            usage = measure([*command, "--output", Path(work, "model")], stdout=sys.stderr)
        if usage.code:
            sys.exit(usage.code)
        print(f"\nabele import: {usage.seconds:.0f} s, {usage.peak / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
