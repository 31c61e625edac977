"""Times `abele train` on distilgpt2 with one replica of one thread, and with several.

The runs take turns. Each one's first step, which touches its memory, is not counted.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from resident import ABELE
from timing import print_heading, print_row

NAME = "distilgpt2-dynamic"
HEADING = ("replicas", "batch", "step s", "examples/s", "ratio", "loss differs by")


def train(flags: argparse.Namespace, replicas: int, batch: int, config: str) -> list[dict]:
    """The run's log."""
    with tempfile.TemporaryDirectory() as folder:
        log, options = Path(folder, "log"), Path(folder, "options.toml")
        options.write_text(config)
        command = [*ABELE, "train", flags.models / f"{NAME}.onnx"]
        command += ["--data", flags.models / f"{NAME}.train.npz", "--loss", "cross-entropy"]
        command += ["--lr", 5e-5, "--steps", flags.steps, "--batch-size", batch, "--threads", 1]
        command += ["--replicas", replicas, "--config", options, "--log", log]
        command += ["--output", Path(folder, "weights.safetensors")]
        subprocess.run([*map(str, command)], check=True, stdout=subprocess.DEVNULL)
        return [json.loads(line) for line in log.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=4, help="at least 2")
    parser.add_argument("--rounds", type=int, default=2)
    flags = parser.parse_args()
    count, batch = flags.replicas, flags.batch_size
    runs = {
        "1": (1, batch, ""),
        f"{count}": (count, batch, ""),
        f"{count}, sharded state": (count, batch, "optimizer_state.sharded = true"),
        f"{count}, larger batch": (count, count * batch, ""),
    }
    logs: dict[str, list[list[dict]]] = {name: [] for name in runs}
    for round in range(flags.rounds):
        for name in reversed(runs) if round % 2 else runs:
            logs[name].append(train(flags, *runs[name]))

    print_heading(HEADING)
    seconds = {name: median(x["seconds"] for log in logs[name] for x in log[1:]) for name in runs}
    for name, (_, size, _) in runs.items():
        rate = size / seconds[name]
        pairs = zip(logs[name][0], logs["1"][0], strict=True)
        error = max(abs(ours["loss"] / theirs["loss"] - 1) for ours, theirs in pairs)
        figures = [f"{seconds[name]:.2f}", f"{rate:.2f}", f"{rate * seconds['1'] / batch:.2f}"]
        print_row([name, str(size), *figures, f"{error:.0e}" if size == batch else ""], HEADING)


if __name__ == "__main__":
    main()
