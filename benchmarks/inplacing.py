"""Times the ambiguity check and inplacing on large functions, and prints Markdown tables.

Given ONNX files, each with its NAME.inputs.npz, it also prints their scratch memory with inplacing
off and on.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import abele
from abele import ops
from abele.passes.inplace.ambiguity import CheckAmbiguityPass
from abele.passes.inplace.automatic import InplacePass
from abele.passes.inplace.functionalize import FunctionalizePass
from abele.protocol.request import CompileRequest
from abele.session.model import Model


def chain(b: abele.Builder, count: int) -> None:
    """Residual blocks, ordered by their data alone."""
    x = b.input("x", (8, 8))
    for _ in range(count // 4):
        x = ops.relu_(ops.tanh(x).T) + x
    b.output("y", x)


def sequence(b: abele.Builder, count: int) -> None:
    """Reads and writes of one variable through overlapping views, in a stated order."""
    w = b.variable("w", np.ones((64, 64), np.float32))
    with b.in_sequence():
        for n in range(count // 4):
            ops.add_(w[n % 60 :][:4], w[:4])
        b.output("y", w)


def columns(b: abele.Builder, count: int) -> None:
    """Unordered writes to disjoint columns of one variable."""
    w = b.variable("w", np.ones((4, count // 2), np.float32))
    for n in range(count // 2):
        ops.relu_(w[:, n : n + 1])


def time_passes(program: Callable[[abele.Builder, int], None], count: int) -> None:
    program(b := abele.Builder(), count)
    module, seconds = b.trace.module(), []
    size = sum(1 for _ in module.walk())
    for step in (CheckAmbiguityPass(), FunctionalizePass(), InplacePass()):
        start = time.perf_counter()
        step.rewrite(module)
        seconds.append(time.perf_counter() - start)
    cells = " | ".join(f"{spent:.2f}" for spent in (*seconds, sum(seconds)))
    print(f"| {program.__name__} | {size:,} | {cells} |")


def measure_scratch(path: Path) -> None:
    model = Model(path)
    shapes = {name: x.shape for name, x in np.load(path.with_suffix(".inputs.npz")).items()}
    off, on = (
        model.executable(CompileRequest(shapes, abele.Options(inplace=on))) for on in (False, True)
    )
    print(f"| {path.stem} | {off.scratch_bytes:,} | {on.scratch_bytes:,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--ops", type=int, default=20_000, help="the size of each function")
    flags = parser.parse_args()
    print("| Function | Ops | Check, s | Functionalize, s | Inplace, s | All, s |")
    print("|---|--:|--:|--:|--:|--:|")
    for program in (chain, sequence, columns):
        time_passes(program, flags.ops)
    if flags.models:
        print("\n| Model | Scratch bytes, off | Scratch bytes, on |\n|---|--:|--:|")
    for path in flags.models:
        measure_scratch(path)


if __name__ == "__main__":
    main()
