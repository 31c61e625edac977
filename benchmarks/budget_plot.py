"""Plots the time of a step against the budget, for bert's inference and distilgpt2's training.

Usage: budget_plot.py MODELS PLOT.svg      (needs matplotlib)
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from timing import print_heading, print_row, wait_until_idle

import abele

THREADS, BATCH = 2, 8
HEADING = ["Model", "Budget, MiB", "Step, s", "Ratio", "Error"]

Step = Callable[[], np.ndarray]
"""Takes a step, and gives the logits or the loss."""


def inference(models: Path, options: abele.Options, stack: ExitStack) -> Step:
    session = stack.enter_context(abele.InferenceSession(models / "bert.onnx", options))
    feed = dict(np.load(models / "bert.inputs.npz"))
    return lambda: session.run(None, feed)[0]


def training(models: Path, options: abele.Options, stack: ExitStack) -> Step:
    path, optimizer = models / "distilgpt2-dynamic.onnx", abele.AdamW(1e-5)
    session = stack.enter_context(abele.TrainingSession(path, "cross-entropy", optimizer, options))
    data = np.load(path.with_suffix(".train.npz"))
    batch = {name: array[:BATCH] for name, array in data.items()}
    return lambda: session.step(batch)["loss"]


@dataclass(frozen=True)
class Curve:
    name: str
    task: str
    open: Callable[[Path, abele.Options, ExitStack], Step]
    budgets: tuple[int, ...]
    """In MiB."""

    rounds: int

    def steps(self, models: Path, stack: ExitStack) -> dict[int | None, Step]:
        """One for each budget and one for none, each of which has run once."""
        steps: dict[int | None, Step] = {}
        for budget in (None, *self.budgets):
            options = abele.Options(memory=budget and budget << 20, threads=THREADS)
            steps[budget] = self.open(models, options, stack)
            steps[budget]()
        return steps


CURVES = [
    Curve("bert", "inference, 1 x 128 tokens", inference, (240, 320, 400, 480, 560, 640), 15),
    Curve("distilgpt2", "AdamW, 8 x 128 tokens", training, (512, 896, 1344, 1792), 3),
]


def time_in_turns(curve: Curve, steps: dict[int | None, Step]) -> dict[int | None, float]:
    times: dict[int | None, list[float]] = {budget: [] for budget in steps}
    results: dict[int | None, np.ndarray] = {}
    for _ in range(curve.rounds):
        for budget, step in steps.items():
            wait_until_idle()
            start = time.perf_counter()
            results[budget] = step()
            times[budget].append(time.perf_counter() - start)
    medians = {budget: median(samples) for budget, samples in times.items()}
    for budget, seconds in medians.items():
        error = np.abs(results[budget] - results[None]).max()
        figures = f"{seconds:.3f}", f"{seconds / medians[None]:.2f}", f"{error:.0e}"
        print_row([curve.name, str(budget or "none"), *figures], HEADING)
    return medians


def draw(results: list[dict[int | None, float]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((9, 3.1), layout="constrained")
    for axes, curve, times in zip(figure.subplots(1, len(CURVES)), CURVES, results, strict=True):
        axes.plot(curve.budgets, [times[n] for n in curve.budgets], "o-", label="under a budget")
        axes.axhline(times[None], color="gray", linestyle="--", label="no budget")
        axes.set(title=f"{curve.name}: {curve.task}", xlabel="--memory, MiB", ylabel="step, s")
        axes.set(xticks=curve.budgets, ylim=(0, 1.15 * max(times.values())))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower left", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    results: list[dict[int | None, float]] = []
    print_heading(HEADING)
    for curve in CURVES:
        with ExitStack() as stack:
            results.append(time_in_turns(curve, curve.steps(Path(sys.argv[1]), stack)))
    draw(results, Path(sys.argv[2]))


if __name__ == "__main__":
    main()
