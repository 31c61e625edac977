"""How much of the time to stream weights is hidden by loading them a phase early.

One thread runs a stack of matmuls three ways, in turns: with resident weights, which is compute
alone; with each weight loaded on demand, which is compute plus IO; and with weights preloaded.
The number of rows is chosen so that compute and IO take about equally long.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import TensorProto, helper

import abele


def write_model(folder: Path, layers: int, width: int) -> Path:
    rng, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "weights").open("wb") as file:
        for n in range(layers):
            weight = TensorProto(name=f"w{n}", dims=[width, width], data_type=TensorProto.FLOAT)
            weight.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell()}.items():
                weight.external_data.add(key=key, value=str(value))
            file.write((rng.standard_normal((width, width), np.float32) * width**-0.5).tobytes())
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["rows", width])
        for n in (0, layers)
    )
    graph = helper.make_graph(nodes, "stack", [first], [last], weights)
    onnx.save(helper.make_model(graph), folder / "model.onnx")
    return folder / "model.onnx"


def measure(
    sessions: dict[str, abele.InferenceSession], rows: int, width: int, rounds: int
) -> dict[str, float]:
    feed = {"x0": np.ones((rows, width), np.float32)}
    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(1 + rounds):
        for name, session in sessions.items():
            start = time.perf_counter()
            session.run(None, feed)
            times[name].append(time.perf_counter() - start)
    return {name: median(taken[1:]) for name, taken in times.items()}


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
        model = write_model(Path(folder), flags.layers, flags.width)
        sessions = {
            name: abele.InferenceSession(
                model, abele.Options(threads=1, phases=flags.layers, weights=weights)
            )
            for name, weights in locations.items()
        }
        rows = 96
        for _ in range(2):
            trial = measure(sessions, rows, flags.width, rounds=3)
            io = trial["on demand"] - trial["resident"]
            rows = max(round(rows * io / trial["resident"]), 1)
        seconds = measure(sessions, rows, flags.width, flags.rounds)

    print(f"{flags.layers} layers of {4 * flags.width**2 >> 20} MiB, {rows} rows, 1 thread")
    for name, taken in seconds.items():
        print(f"{name:10} {taken * 1e3:6.0f} ms")
    compute, io = seconds["resident"], seconds["on demand"] - seconds["resident"]
    hidden = (seconds["on demand"] - seconds["preloaded"]) / io
    print(
        f"IO takes {io / compute:.2f} times as long as compute; preloading hides {hidden:.0%} of it"
    )


if __name__ == "__main__":
    main()
