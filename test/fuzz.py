"""Gives damaged files of every kind to the commands, and lists each crash, hang and traceback.

A mutant follows from its kind and its number, so `--only KIND --first N --count 1` makes it again.
"""

import argparse
import faulthandler
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from helpers.mutants import TRIALS, name_of

CPU_SECONDS, WALL_SECONDS = 30, 600
ADDRESS_SPACE = 4 << 30
"""A mutant may rightly ask for any amount of memory, which must not be taken from the machine."""


def work(mutants, folder, runs, pipe):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which sums up.
    faulthandler.enable()
    # The signals end the process even while it is in a kernel.
    for limit in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(limit, chain=True)
    for mutant in mutants:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        (own := folder / name_of(*mutant)).mkdir()
        os.chdir(own)
        try:
            refusal = TRIALS[mutant[0]](Random(own.name), runs)
            pipe.send(("refused" if refusal else "accepted", refusal))
        # A panic in a library that is written in Rust is no `Exception`.
        except BaseException as error:
            (own / "traceback.txt").write_text(traceback.format_exc(), errors="replace")
            place = traceback.extract_tb(error.__traceback__)[-1]
            pipe.send(("FAILED", f"{Path(place.filename).name}:{place.lineno}: {error!r:.200}"))


def outcomes(mutants, folder, runs):
    """Each mutant, its verdict and the message. A new process follows one that has died."""
    context = multiprocessing.get_context("fork")
    while mutants:
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(mutants, folder, runs, theirs), daemon=True)
        worker.start()
        theirs.close()
        for mutant in mutants:
            mutants = mutants[1:]
            try:
                yield mutant, *ours.recv()
            except EOFError:
                worker.join()
                is_hang = -worker.exitcode in (signal.SIGPROF, signal.SIGALRM)
                yield mutant, "FAILED", "a hang" if is_hang else f"a crash with {worker.exitcode}"
                break
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Kinds: {', '.join(TRIALS)}.")
    add = parser.add_argument
    add("--first", type=int, default=0)
    add("--count", type=int, default=300, help="the mutants of each kind")
    add("--only", nargs="+", default=[""], metavar="WORD", help="the kinds that have such a word")
    add("--no-run", action="store_true", help="stop at the kernels' source")
    add("--verbose", action="store_true", help="also print each refusal")
    add("--keep", type=Path, default=Path("build/mutants"), help="failures go here")
    flags = parser.parse_args()
    if not (kinds := [kind for kind in TRIALS if any(word in kind for word in flags.only)]):
        parser.error(f"--only must name some of: {', '.join(TRIALS)}")
    mutants = [(kind, n) for n in range(flags.first, flags.first + flags.count) for kind in kinds]
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        for mutant, verdict, message in outcomes(mutants, Path(folder), not flags.no_run):
            own = Path(folder, name_of(*mutant))
            if verdict == "FAILED":
                shutil.rmtree(kept := flags.keep / own.name, ignore_errors=True)
                shutil.copytree(own, kept, symlinks=True)
            if verdict == "FAILED" or (flags.verbose and message):
                print(f"{own.name} {verdict}: {message}", flush=True)
            shutil.rmtree(own)
            tally[mutant[0], verdict] += 1
    for (kind, verdict), count in sorted(tally.items()):
        print(f"{kind}: {count:,} {verdict}")
    return 1 if any(verdict == "FAILED" for _, verdict in tally) else 0


if __name__ == "__main__":
    sys.exit(main())
