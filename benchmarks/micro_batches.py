"""Trains distilgpt2 with and without micro-batches, and compares losses, memory and time.

Activation memory is a step's scratch memory less the size of all gradients. That flatters the
whole batch, whose gradients never exist all at once.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import numpy as np
from resident import MIB
from timing import print_heading, print_row, wait_until_idle

import abele
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.session.model import Model

NAME = "distilgpt2-dynamic"
TRAINING = TrainingSpec("cross-entropy", abele.AdamW(lr=5e-5))
HEADING = ("method", "context ", "loss error", "activations MiB", "ratio", "step s", "ratio")

Batch = dict[str, np.ndarray]


def activation_bytes(path: Path, batch: Batch, options: abele.Options) -> int:
    model = Model(path)
    shapes = {info.name: batch[info.name].shape for info in model.signature.inputs}
    weights = model.training_info(CompileRequest(shapes, options, TRAINING), False).state
    gradient_bytes = sum(int(np.prod(weight.shape)) * weight.dtype.itemsize for weight in weights)
    return (
        model.executable(CompileRequest(shapes, options, TRAINING)).scratch_bytes - gradient_bytes
    )


def train(path: Path, batches: list[Batch], contenders: list[abele.Options]) -> np.ndarray:
    """For each contender, its losses and its steps' seconds. They take turns, a step each."""
    sessions = [
        abele.TrainingSession(
            path, loss=TRAINING.loss, optimizer=TRAINING.optimizer, options=options
        )
        for options in contenders
    ]
    figures = np.zeros((len(sessions), 2, len(batches)))
    for step, batch in enumerate(batches):
        for number, session in enumerate(sessions):
            wait_until_idle()
            start = time.perf_counter()
            loss = session.step(batch)["loss"]
            figures[number, :, step] = loss, time.perf_counter() - start
    for session in sessions:
        session.close()
    return figures


def compare(flags: argparse.Namespace, batches: list[Batch], method: str, context: str) -> None:
    path, whole = flags.models / f"{NAME}.onnx", abele.Options(threads=flags.threads)
    cut = abele.Options(
        threads=flags.threads,
        micro_batches=flags.micro_batches,
        batch_method=method,
        batch_context=context,
    )
    sizes = [activation_bytes(path, batches[0], options) for options in (whole, cut)]
    (wanted, before), (losses, after) = train(path, batches, [whole, cut])
    # The first step loads the weights and touches all memory.
    seconds = [median(times[1:]) for times in (before, after)]
    cells = [
        *(method, context, f"{np.abs(losses - wanted).max():.0e}"),
        *(f"{sizes[1] / MIB:.0f} / {sizes[0] / MIB:.0f}", f"{sizes[1] / sizes[0]:.2f}"),
        *(f"{seconds[1]:.2f} / {seconds[0]:.2f}", f"{seconds[1] / seconds[0]:.2f}"),
    ]
    print_row(cells, HEADING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        default=["unroll-dynamic:forward", "unroll-dynamic:backward", "loop:backward"],
        metavar="METHOD:CONTEXT",
    )
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--micro-batches", type=int, default=4)
    parser.add_argument("--steps", type=int, default=6, help="at least 2")
    flags = parser.parse_args()
    if not (path := flags.models / f"{NAME}.train.npz").exists():
        parser.error(f"{path} is missing; benchmarks/export_models.py writes it")
    data = dict(np.load(path))
    rows = np.arange(flags.steps * flags.batch_size).reshape(flags.steps, -1)
    batches = [{name: x[taken % len(x)] for name, x in data.items()} for taken in rows]
    print_heading(HEADING)
    for case in flags.cases:
        compare(flags, batches, *case.split(":"))


if __name__ == "__main__":
    main()
