"""Gives damaged ONNX and IR files to the commands, and lists each crash, hang and traceback.

A mutant follows from its number alone, so `--first N --count 1` makes it again.
"""

import argparse
import faulthandler
import multiprocessing
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random

from helpers import mutants

import abele
from abele import AdamW
from abele.compiler.pipeline import passes_for
from abele.frontend.mlir.printer import print_module
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec

CPU_SECONDS, WALL_SECONDS = 30, 600
ADDRESS_SPACE = 4 << 30
"""A mutant may rightly ask for any amount of memory, which must not be taken from the machine."""

KINDS = ["ONNX bytes", "ONNX fields", "ONNX fields", "printed IR", "printed IR", "lit IR"]

OPTIONS = [
    {},
    {},
    {"fuse": False},
    {"micro_batches": 2, "batch_method": "loop"},
    {"phases": 2, "io_tiles": 1, "weights": abele.Location(remote=True)},
    {"target": "ipu-mk2"},
]


@cache
def printed_ir(number, options, trains):
    """A model's IR after each pass that changes it."""
    texts = []
    with suppress(abele.Error):
        source = open_source(mutants.sound_models()[number])
        training = TrainingSpec("mse", AdamW()) if trains else None
        first, *rest = passes_for(
            source, CompileRequest({}, abele.Options(**OPTIONS[options]), training)
        )
        texts.append(print_module(module := source.transformed([first])))
        for item in rest:
            texts.append(print_module(source.apply(module, [item])))
    return list({text.partition("\n")[2]: text for text in texts}.values())


def kind_of(number):
    return KINDS[number % len(KINDS)]


def mutant(number):
    """Its kind, the suffix of its file, and its bytes."""
    random, models = Random(number), mutants.sound_models()
    chosen = random.randrange(len(models))
    kind = kind_of(number)
    if kind == "ONNX bytes":
        return kind, ".onnx", mutants.mutate_bytes(models[chosen].SerializeToString(), random)
    if kind == "ONNX fields":
        return kind, ".onnx", mutants.mutate_model(models[chosen], random).SerializeToString()
    texts = mutants.lit_texts() if kind == "lit IR" else []
    while not texts:
        chosen, options = random.randrange(len(models)), random.randrange(len(OPTIONS))
        texts = printed_ir(chosen, options, random.random() < 0.2)
    text = random.choice([random.choice(texts), texts[-1]] if kind == "printed IR" else texts)
    return kind, ".mlir", mutants.mutate_ir(text, random).encode()


def work(numbers, folder, runs, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which sums up.
    faulthandler.enable()
    # The signals end the process even while it is in a kernel.
    for limit in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(limit, chain=True)
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        kind, suffix, data = mutant(number)
        (path := folder / f"mutant{suffix}").write_bytes(data)
        pipe.send(kind)
        try:
            pipe.send("accepted" if mutants.try_file(path, runs) == 0 else "refused")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            pipe.send(f"{Path(place.filename).name}:{place.lineno}: {error!r:.200}")


def outcomes(numbers, folder, runs):
    """Each mutant's number, kind and outcome. A new process follows one that has died."""
    context = multiprocessing.get_context("fork")
    while numbers:
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(numbers, folder, runs, theirs), daemon=True)
        worker.start()
        theirs.close()
        for number in numbers:
            numbers, kind = numbers[1:], ours.recv()
            try:
                yield number, kind, ours.recv()
            except EOFError:
                worker.join()
                is_hang = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
                yield number, kind, "a hang" if is_hang else f"a crash with {worker.exitcode}"
                break
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--only", choices=["ONNX", "IR"], default="", help="skip the others")
    parser.add_argument("--no-run", action="store_true", help="stop at the kernels' source")
    parser.add_argument("--keep", type=Path, default=Path("build/mutants"), help="failures go here")
    flags = parser.parse_args()
    mutants.sound_models()
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        numbers = range(flags.first, flags.first + flags.count)
        numbers = [number for number in numbers if flags.only in kind_of(number)]
        for number, kind, outcome in outcomes(numbers, Path(folder), not flags.no_run):
            if outcome not in ("accepted", "refused"):
                _, suffix, data = mutant(number)
                flags.keep.mkdir(parents=True, exist_ok=True)
                (flags.keep / f"{number}{suffix}").write_bytes(data)
                print(f"{number}{suffix}: {outcome}", flush=True)
                outcome = "FAILED"
            tally[kind, outcome] += 1
    for (kind, outcome), count in sorted(tally.items()):
        print(f"{kind}: {count:,} {outcome}")
    return 1 if any(outcome == "FAILED" for _, outcome in tally) else 0


if __name__ == "__main__":
    sys.exit(main())
