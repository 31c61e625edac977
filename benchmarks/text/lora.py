"""Times LoRA steps of rank 8 on all linear layers: against PEFT, and under budgets.

`peft` has abele and PEFT take turns on SmolLM2-135M, a step each, in f32 and in bf16. The other
cases run `abele train` from an empty cache under a budget, measure its memory from outside, and
then run it without one. Missing models are written first.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from generate import REPOSITORIES, own_folder
from resident import ABELE, MIB, measure
from timing import print_heading, print_row, processor, say_if_bf16_is_lacking
from train import stepping

RANK, ALPHA, RATE = 8, 16, 2e-4
GENERATED = "decoder-7b"


class Case(NamedTuple):
    model: str
    bits: int
    rows: int
    length: int
    memory: str


CASES = {
    "135m": Case("smollm2", 16, 8, 128, "320MiB"),
    "1.7b": Case("smollm2-1.7b", 16, 4, 128, "640MiB"),
    "1.7b-4": Case("smollm2-1.7b", 4, 4, 128, "512MiB"),
    "7b-4": Case(GENERATED, 4, 1, 512, "1GiB"),
}

Batch = dict[str, np.ndarray]


def batch_of(case: Case, rows: int, seed: int = 0) -> Batch:
    tokens = np.random.default_rng(seed).integers(32000, size=(rows, case.length + 1))
    batch = {"input_ids": tokens[:, :-1].copy(), "labels": tokens[:, 1:].copy()}
    if case.model == GENERATED:
        return batch | {"position_ids": np.tile(np.arange(case.length), (rows, 1))}
    return batch | {"attention_mask": np.ones((rows, case.length), np.int64)}


def folder_of(flags: argparse.Namespace, case: Case) -> Path:
    if case.model != GENERATED:
        return own_folder(flags.models, case.model, case.bits)
    if not ((folder := flags.models / GENERATED) / "model.onnx").exists():
        subprocess.run(
            [sys.executable, Path(__file__).with_name("narrow_decoder.py"), folder], check=True
        )
    return folder


def abele_step(flags: argparse.Namespace, precision: str) -> Callable[[Batch], float]:
    import abele

    session = abele.TrainingSession(
        folder_of(flags, CASES["135m"]),
        "cross-entropy",
        abele.AdamW(RATE),
        abele.Options(threads=flags.threads, precision=precision),
        lora=abele.LoRA(RANK, ALPHA),
    )
    return lambda batch: float(session.step(batch)["loss"])


def peft_step(flags: argparse.Namespace, precision: str) -> Callable[[Batch], float]:
    """The model's weights have that precision, and PEFT keeps the adapter in f32."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(flags.threads)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    base = AutoModelForCausalLM.from_pretrained(REPOSITORIES["smollm2"], dtype=dtype)
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    base.config.use_cache = False
    return stepping(peft.get_peft_model(base, config), RATE)


def serve(flags: argparse.Namespace) -> None:
    """Takes a step for each line of standard input, and answers with a line of JSON."""
    engine, precision = flags.serve.split(":")
    step, case = {"abele": abele_step, "PEFT": peft_step}[engine](flags, precision), CASES["135m"]
    for line in sys.stdin:
        batch, start = batch_of(case, case.rows, int(line)), time.perf_counter()
        loss = step(batch)
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        print(json.dumps([seconds, loss, usage.ru_maxrss << 10]), flush=True)


def against_peft(flags: argparse.Namespace, precision: str) -> None:
    own = [sys.executable, __file__, "--models", flags.models, "--threads", str(flags.threads)]
    answers: dict[str, list[list[float]]] = {"abele": [], "PEFT": []}
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = {
            name: stack.enter_context(
                subprocess.Popen([*own, "--serve", f"{name}:{precision}"], **pipes)
            )
            for name in answers
        }
        for number in range(flags.steps + 1):
            for name, worker in workers.items():
                print(number, file=worker.stdin, flush=True)
                answers[name].append(json.loads(worker.stdout.readline()))
                # The workers of one spin for a while on the cores that the next is to get.
                time.sleep(0.3)
    heading = [f"8 x 128, {precision}", "step s", "of PEFT's", "first loss", "peak MiB"]
    print_heading(heading)
    seconds = {name: median(x[0] for x in each[1:]) for name, each in answers.items()}
    for name, each in answers.items():
        figures = f"{seconds[name]:.2f}", f"{seconds[name] / seconds['PEFT']:.2f}"
        print_row([name, *figures, f"{each[0][1]:.4f}", f"{each[-1][2] / MIB:,.0f}"], heading)


def under_budget(flags: argparse.Namespace, name: str, folder: Path) -> list[list[str]]:
    """A row for the run under the case's budget and, unless it is too large, one without."""
    case, rows, times = CASES[name], [], []
    steps = 2 if case.model == GENERATED else flags.steps + 1
    np.savez(folder / "data.npz", **batch_of(case, case.rows * steps))
    train = [*ABELE, "train", folder_of(flags, case), "--data", folder / "data.npz"]
    train += ["--loss", "cross-entropy", "--batch-size", case.rows, "--threads", flags.threads]
    train += ["--lora-rank", RANK, "--lr", RATE, "--output", folder / "tuned"]
    environment = os.environ | {"ABELE_CACHE_DIR": str(folder / "cache")}
    for memory in (case.memory,) if case.model == GENERATED else (case.memory, None):
        log, budget = folder / f"{memory}.jsonl", ["--memory", memory] if memory else []
        usage = measure([*train, *budget, "--log", log], env=environment, stdout=sys.stderr)
        if usage.code:
            sys.exit(f"{name} has failed with {memory or 'no budget'}")
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        times.append(median(line["seconds"] for line in lines[1:]))
        figures = f"{usage.peak / MIB:,.0f}", f"{usage.seconds:.0f}", f"{lines[-1]['loss']:.4f}"
        rows.append([f"{name}, {memory or 'no budget'}", f"{times[-1]:.2f}", "", *figures])
    if len(times) > 1:
        rows[0][2] = f"{times[0] / times[1]:.2f}"
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of: peft, {', '.join(CASES)} (default: all)")
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after a first")
    parser.add_argument("--precision", action="append", choices=("f32", "bf16"), help="for `peft`")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.serve:
        serve(flags)
        return
    if unknown := {*flags.cases} - {"peft", *CASES}:
        parser.error(f"there is no case {unknown.pop()}")
    cases = flags.cases or ["peft", *CASES]
    print(f"{processor()}, {flags.threads} threads")
    if "peft" in cases:
        say_if_bf16_is_lacking()
        folder_of(flags, CASES["135m"])
        for precision in flags.precision or ("f32", "bf16"):
            against_peft(flags, precision)
    heading = ["abele train", "step s", "of unbudgeted", "peak MiB", "in all s", "last loss"]
    if budgeted := [name for name in cases if name != "peft"]:
        print_heading(heading)
    for name in budgeted:
        # The spilled tensors belong on the models' disk, and not in a /tmp that may be memory.
        with tempfile.TemporaryDirectory(dir=flags.models) as folder:
            for row in under_budget(flags, name, Path(folder)):
                print_row(row, heading)


if __name__ == "__main__":
    main()
