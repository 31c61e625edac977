"""How much of the time to stream weights is hidden by loading them a phase early.

One thread runs a stack of matmuls three ways, in turns. With each weight loaded on demand, nothing
overlaps, so the time spent waiting is that of the IO; the number of rows is chosen so that compute
takes about as long. Resident weights are packed beforehand, so their kernels are a little faster.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper
from timing import print_heading, print_row

import abele
from abele.protocol.request import CompileRequest
from abele.runtime.executable import WAITING
from abele.session.model import Model
from abele.session.programs import ProgramCache


class Times(NamedTuple):
    whole: float
    waiting: float

    @property
    def computing(self) -> float:
        return self.whole - self.waiting


def write_model(folder: Path, layers: int, width: int) -> Path:
    rng, nodes, weights = np.random.default_rng(0), list[NodeProto](), list[TensorProto]()
    with (folder / "weights").open("wb") as file:
        for n in range(layers):
            weight = TensorProto(name=f"w{n}", dims=[width, width], data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell()}.items():
                weight.external_data.add(key=key, value=str(value))
            file.write((rng.standard_normal((width, width), np.float32) * width**-0.5).tobytes())
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]))
        # Or else the disk would still be busy writing while it is timed.
        file.flush()
        os.fsync(file.fileno())
    first, last = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["rows", width])
        for n in (0, layers)
    )
    graph = helper.make_graph(nodes, "stack", [first], [last], weights)
    (folder / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    return folder / "model.onnx"


def measure(
    runners: dict[str, ProgramCache], rows: int, width: int, rounds: int
) -> dict[str, Times]:
    feed = {"x0": np.ones((rows, width), np.float32)}
    samples: dict[str, list[Times]] = {name: [] for name in runners}
    for _ in range(1 + rounds):
        for name, runner in runners.items():
            program = runner.specialize(feed).program
            waits = [step.label == WAITING for step in program.executable.steps]
            seconds, start = np.zeros(len(waits)), time.perf_counter()
            program.run(feed, seconds)
            samples[name].append(Times(time.perf_counter() - start, seconds[waits].sum()))
    return {name: Times(*np.median(taken[1:], axis=0)) for name, taken in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--width", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--folder", help="a folder on the disk to measure (default: here)")
    flags = parser.parse_args()
    locations = {
        "resident": abele.Location(),
        "on demand": abele.Location(remote=True, io="on-demand"),
        "preloaded": abele.Location(remote=True, io="preload"),
    }
    with tempfile.TemporaryDirectory(dir=flags.folder or ".") as folder:
        model = Model(write_model(Path(folder), flags.layers, flags.width))
        runners = {
            name: ProgramCache(
                model,
                CompileRequest({}, abele.Options(threads=1, phases=flags.layers, weights=weights)),
            )
            for name, weights in locations.items()
        }
        rows = 96
        for _ in range(3):
            trial = measure(runners, rows, flags.width, rounds=3)["on demand"]
            rows = max(round(rows * trial.waiting / trial.computing), 1)
        times = measure(runners, rows, flags.width, flags.rounds)

    print(f"{flags.layers} layers of {4 * flags.width**2 >> 20} MiB, {rows} rows, 1 thread")
    print_heading(heading := ["Weights", "Run, ms", "Waiting, ms"])
    for name, taken in times.items():
        print_row([name, *(f"{seconds * 1e3:.0f}" for seconds in taken)], heading)
    serial = times["on demand"]
    hidden = (serial.whole - times["preloaded"].whole) / serial.waiting
    print(f"\nIO takes {serial.waiting / serial.computing:.2f} times as long as compute.")
    print(f"Preloading shortens a run by {hidden:.0%} of the IO.")


if __name__ == "__main__":
    main()
