"""Times generation from a model that is larger than its budget, against the disk alone.

A worker starts from empty caches, and its peak is measured from outside. It answers each batch of
prompts twice. The first time gives the overall speed. The second finds the prompts in the cache,
and gives that of decoding. Before and after, the disk alone reads what is not resident.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).parents[1]))

from generate import Contender, own_folder, prompts
from resident import ABELE, MIB, measure
from step_time import disk_alone, seconds, traffic
from timing import print_heading, print_row, processor

import abele

HEADING = ["Prompts", "Overall tokens/s", "Decode tokens/s", "Step, ms", "Disk", "Ratio"]
HEADING += ["Read, MiB", "Written", "CPU, ms"]


def work(flags: argparse.Namespace) -> None:
    """Answers each line of prompts with the seconds, CPU seconds and bytes of its generation."""
    options = abele.Options(memory=flags.memory, threads=flags.threads)
    every_token = range(json.loads((flags.model / "config.json").read_text())["vocab_size"])
    with abele.GenerationSession(flags.model, options) as llm:
        for line in sys.stdin:
            batch, is_warm_up = json.loads(line)
            if is_warm_up:
                # These need as large a cache as the prompts do, and end at once.
                places = len(batch[0]) + flags.new_tokens - 1
                llm.generate_batch([[0]] * len(batch), places, temperature=0, stop=every_token)
                print("[]", flush=True)
                continue
            start = time.perf_counter(), time.process_time(), *traffic()
            llm.generate_batch(batch, flags.new_tokens, temperature=0, stop=())
            end = time.perf_counter(), time.process_time(), *traffic()
            print(json.dumps([float(b - a) for a, b in zip(start, end, strict=True)]), flush=True)


def compare(flags: argparse.Namespace, stack: ExitStack) -> None:
    cache = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=flags.scratch)))
    env = os.environ | {"ABELE_CACHE_DIR": str(cache)}
    (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
    command = [sys.executable, *sys.argv, "--model", flags.model, "--worker"]
    pool = stack.enter_context(ThreadPoolExecutor(1))
    usage = pool.submit(measure, command, env=env, stdin=their_input, stdout=their_output)
    usage.add_done_callback(lambda _: os.close(their_output))
    with open(our_output, "w") as questions, open(our_input) as answers:

        def ask(batch: list[list[int]], is_warm_up: bool = False) -> list[float]:
            print(json.dumps([batch, is_warm_up]), file=questions, flush=True)
            return json.loads(answers.readline() or sys.exit("the worker has stopped"))

        first, *others = prompts(flags.model, flags.prompt_tokens, flags.prompts + 1)
        ask([first], is_warm_up=True)
        planning = [*ABELE, "plan", flags.model, "--memory", flags.memory, "--json"]
        planning += ["--threads", str(flags.threads)]
        plan = json.loads(subprocess.check_output(planning, env=env))
        weights = Contender("", "abele", flags.model).file_bytes
        streamed = weights - plan["resident_bytes"]
        disk, speeds = disk_alone(cache, streamed, 0, stack), []
        print(f"{streamed / MIB:,.0f} of {weights / MIB:,.0f} MiB of weights are not resident")
        print_heading(HEADING)
        for batch in [first], others:
            ask(batch, is_warm_up=True)
            overall, *_ = ask(batch)
            alone = [seconds(disk) for _ in range(3)]
            step, cpu, read, written = (figure / flags.new_tokens for figure in ask(batch))
            floor = median(alone + [seconds(disk) for _ in range(3)])
            speeds.append([len(batch) * flags.new_tokens / overall, len(batch) / step])
            figures = *speeds[-1], 1e3 * step, 1e3 * floor, step / floor, read / MIB, written / MIB
            print_row([str(len(batch)), *(f"{x:,.2f}" for x in (*figures, 1e3 * cpu))], HEADING)
    overall, decode = (many / one for one, many in zip(*speeds, strict=True))
    print(f"{flags.prompts} prompts over one: decoding {decode:.1f}, overall {overall:.1f}")
    print(f"predicted for one: {plan['tokens_per_second']:.2f} tokens/s")
    print(f"peak {usage.result().peak / MIB:.1f} MiB in a budget of {flags.memory}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--model", type=Path, help="a folder (default: SmolLM2-1.7B in DIR)")
    parser.add_argument("--scratch", type=Path, help="a folder on the model's disk")
    parser.add_argument("--memory", default="512MiB", help="(default: %(default)s)")
    defaults = {"threads": 2, "prompts": 16, "prompt-tokens": 128, "new-tokens": 64}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="(default: %(default)s)")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    flags.model = flags.model or own_folder(flags.models, "smollm2-1.7b", 16)
    flags.scratch = flags.scratch or flags.model.parent
    if flags.worker:
        work(flags)
        return
    print(f"{processor()}, {flags.threads} threads")
    with ExitStack() as stack:
        compare(flags, stack)


if __name__ == "__main__":
    main()
