"""Times abele, onnxruntime and OpenVINO side by side, and prints Markdown tables.

A case is NAME, for NAME.onnx and NAME.inputs.npz in the folder of models. NAME:8 repeats or cuts
the inputs to a batch of 8, and NAME:1x16 sets their second axis too. With `--precision bf16`,
abele takes that, and is timed against its own f32 and OpenVINO's default.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from peak import fma_peak
from timing import interleave, print_heading, print_row, processor, say_if_bf16_is_lacking

import abele
from abele.protocol.request import CompileRequest
from abele.session.model import Model
from abele.support.system.cpu import usable_cores

# Read as onnxruntime is imported, here and in the processes that this one starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

MODELS = ("minilm", "resnet50", "distilgpt2", "bert")
STEADY = ["case", "threads", "abele ms", "onnxruntime ms", "OpenVINO ms", "to onnxruntime"]
STEADY += ["to the faster", "scaling", "of peak", "error"]
IN_BF16 = ["case", "threads", "abele ms", "in f32 ms", "OpenVINO ms", "to f32", "to OpenVINO"]
IN_BF16 += ["abele error", "OpenVINO error"]
START = ["first result", "cold s", "warm s", "new shape s", "onnxruntime s"]

FIRST_RESULT = """
import sys, numpy, {engine}
{engine}.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
"""

NEW_SHAPE = """
import sys, time, numpy, abele
session, feed = abele.InferenceSession(sys.argv[1]), dict(numpy.load(sys.argv[2]))
session.run(None, feed)
start = time.perf_counter()
session.run(None, {name: numpy.concatenate([array] * 3) for name, array in feed.items()})
print(time.perf_counter() - start)
"""

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Case:
    title: str
    model: Path
    inputs: Path
    leading: tuple[int, ...]

    @staticmethod
    def parse(text: str, folder: Path) -> "Case":
        name, _, sizes = text.partition(":")
        leading = tuple(int(size) for size in sizes.split("x") if size)
        return Case(text, folder / f"{name}.onnx", folder / f"{name}.inputs.npz", leading)

    def feed(self) -> Feed:
        feed = dict(np.load(self.inputs))
        for axis, size in enumerate(self.leading):
            feed = {name: a.take(range(size), axis, mode="wrap") for name, a in feed.items()}
        return feed


def open_abele(model: Path, threads: int, precision: str = "f32") -> Run:
    options = abele.Options(threads=threads, precision=precision)
    return partial(abele.InferenceSession(model, options).run, None)


def open_onnxruntime(model: Path, threads: int) -> Run:
    """All defaults stay, spinning included, but for the number of threads."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def open_openvino(
    model: Path, threads: int, shapes: dict[str, Sequence[int]], in_f32: bool = True
) -> Run:
    """With the shapes fixed but for sizes of -1. Its default is bf16 where a CPU has that."""
    sys.modules["openvino_telemetry"] = None  # It reports nothing if it cannot import this.
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: list(shape) for name, shape in shapes.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        **({"INFERENCE_PRECISION_HINT": "f32"} if in_f32 else {}),
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def largest_error(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> float:
    """As a share of the largest value of the same output."""
    pairs = [(a.astype(float), b.astype(float)) for a, b in zip(ours, theirs, strict=True)]
    return float(np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs]))


def time_case(case: Case, peaks: dict[int, float], rounds: int) -> dict[int, float]:
    """Prints a row for each thread count of `peaks`, and gives the ratios to the faster peer."""
    feed = case.feed()
    shapes = {name: array.shape for name, array in feed.items()}
    engines = {
        "abele": open_abele,
        "onnxruntime": open_onnxruntime,
        "openvino": partial(open_openvino, shapes=shapes),
    }
    runs = {
        (engine, threads): partial(open_engine(case.model, threads), feed)
        for threads in peaks
        for engine, open_engine in engines.items()
    }
    errors = {n: largest_error(runs["abele", n](), runs["onnxruntime", n]()) for n in peaks}
    seconds = interleave(runs, rounds)

    flops = sum(
        s.flops
        for s in Model(case.model).executable(CompileRequest(shapes, abele.Options())).run_steps
    )
    ratios = {}
    for threads, peak in peaks.items():
        ours, *peers = times = [seconds[engine, threads] for engine in engines]
        ratios[threads] = ours / min(peers)
        figures = [ours / peers[0], ratios[threads], seconds["abele", min(peaks)] / ours]
        cells = [case.title, str(threads), *(f"{taken * 1e3:.1f}" for taken in times)]
        cells += [f"{figure:.2f}" for figure in figures]
        print_row([*cells, f"{flops / ours / 1e9 / peak:.0%}", f"{errors[threads]:.0e}"], STEADY)
    return ratios


def time_bf16_case(case: Case, threads: int, rounds: int) -> float:
    """Prints a row, with errors against onnxruntime's f32. Gives the ratio to OpenVINO."""
    feed = case.feed()
    shapes = {name: array.shape for name, array in feed.items()}
    exact = open_onnxruntime(case.model, threads)(feed)
    runs = {
        "bf16": partial(open_abele(case.model, threads, "bf16"), feed),
        "f32": partial(open_abele(case.model, threads), feed),
        "openvino": partial(open_openvino(case.model, threads, shapes, in_f32=False), feed),
    }
    errors = [largest_error(runs[engine](), exact) for engine in ("bf16", "openvino")]
    ours, *others = times = list(interleave(runs, rounds).values())
    cells = [case.title, str(threads), *(f"{taken * 1e3:.1f}" for taken in times)]
    cells += [f"{ours / other:.2f}" for other in others]
    print_row([*cells, *(f"{error:.1e}" for error in errors)], IN_BF16)
    return ours / others[-1]


def compare_in_bf16(cases: Sequence[Case], threads: int, rounds: int) -> None:
    say_if_bf16_is_lacking()
    print_heading(IN_BF16)
    ratios = [time_bf16_case(case, threads, rounds) for case in cases]
    print(f"\nGeometric mean to OpenVINO, on {threads} threads: {geometric_mean(ratios):.2f}")


def run_script(script: str, model: Path, inputs: Path, cache: str) -> str:
    command, environment = [sys.executable, "-c", script, model, inputs], {"ABELE_CACHE_DIR": cache}
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def first_result_seconds(engine: str, case: Case, cache: str) -> float:
    """From starting Python to its exit, with one run in between."""
    start = time.perf_counter()
    run_script(FIRST_RESULT.format(engine=engine), case.model, case.inputs, cache)
    return time.perf_counter() - start


def start_row(case: Case) -> list[str]:
    """The new shape is a batch of three, in the model's `-dynamic` variant if it is there."""
    dynamic = case.model.with_stem(f"{case.model.stem}-dynamic")
    with tempfile.TemporaryDirectory() as cache:
        engines = ("abele", "abele", "onnxruntime")
        cells = [f"{first_result_seconds(engine, case, cache):.1f}" for engine in engines]
        seconds = dynamic.exists() and float(run_script(NEW_SHAPE, dynamic, case.inputs, cache))
    return [case.title, *cells[:2], f"{seconds:.1f}" if seconds else "", cells[2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=MODELS, metavar="CASE")
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--threads", default="1,2", help="thread counts (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=8, help="turns each (default: %(default)s)")
    parser.add_argument("--no-start", action="store_true", help="skip the time to a first result")
    parser.add_argument("--precision", choices=("f32", "bf16"), default="f32")
    flags = parser.parse_args()
    cases = [Case.parse(text, flags.models) for text in flags.cases]
    if missing := [path for c in cases for path in (c.model, c.inputs) if not path.exists()]:
        sys.exit(f"{missing[0]} is missing; benchmarks/export_models.py writes it")

    counts = sorted({int(count) for count in flags.threads.split(",")})
    peaks = {threads: max(fma_peak(threads) for _ in range(5)) for threads in counts}
    peers = ", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino"))
    print(f"{processor()}, {usable_cores()} cores; {peers}")
    print("FMA peak in GFLOP/s:", ", ".join(f"{peaks[n]:.1f} on {n}" for n in counts), "threads")
    if flags.precision == "bf16":
        compare_in_bf16(cases, counts[-1], flags.rounds)
        return

    print_heading(STEADY)
    ratios = [time_case(case, peaks, flags.rounds)[counts[-1]] for case in cases]
    print(f"\nGeometric mean to the faster, on {counts[-1]} threads: {geometric_mean(ratios):.2f}")

    if not flags.no_start:
        print_heading(START)
        for case in cases:
            if not case.leading:
                print_row(start_row(case), START)


if __name__ == "__main__":
    main()
