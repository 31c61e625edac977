"""Times generation in abele, llama.cpp, onnxruntime-genai and OpenVINO, which take turns.

A case is MODEL:BITS, or MODEL:BITS:LENGTH for a prompt of another length than 128. Missing files
are written first. abele runs its own files, and onnxruntime-genai's, whose 4-bit head is narrower.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import tokenizers

sys.path.append(str(Path(__file__).parents[1]))

from peak import read_peak
from resident import ABELE
from timing import print_heading, print_row, processor

HERE = Path(__file__).parent
REPOSITORIES = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}
CASES = ("smollm2:4", "smollm2:8", "smollm2:16", "smollm2:4:4096", "smollm2-1.7b:4")
NEW_TOKENS = 64
HEADING = ["engine", "prompt tokens/s", "decode tokens/s", "file MiB", "GB/s", "first token"]


@dataclass(frozen=True)
class Contender:
    title: str
    engine: str
    folder: Path

    @property
    def file_bytes(self) -> int:
        weights = ("*.onnx*", "*.safetensors", "*.gguf", "openvino_model.bin")
        return sum(path.stat().st_size for glob in weights for path in self.folder.glob(glob))


def own_folder(models: Path, name: str, bits: int) -> Path:
    """The hub's own bf16 weights, or what `abele quantize` makes of them."""
    folder = models / "hub" / (name if bits == 16 else f"{name}-{bits}")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        if bits == 16:
            command = ["import", REPOSITORIES[name], "--task", "text-generation"]
        else:
            command = ["quantize", own_folder(models, name, 16), "--bits", str(bits)]
        subprocess.run([*ABELE, *command, "--output", folder], check=True, stdout=sys.stderr)
    return folder


def contenders(flags: argparse.Namespace, name: str, bits: int) -> list[Contender]:
    found = [Contender("abele", "abele", own_folder(flags.models, name, bits))]
    for peer in ("genai", "llama.cpp", "openvino")[bits == 16 :]:
        if not (folder := flags.models / peer / f"{name}-{bits}").exists():
            write = [flags.peers, HERE / "peer_models.py", REPOSITORIES[name], peer, str(bits)]
            subprocess.run([*write, folder], check=True, stdout=sys.stderr)
        if peer == "genai":
            found.append(Contender("abele, genai's file", "abele", folder))
        engines = [peer, f"{peer}, flash"] if peer == "llama.cpp" else [peer]
        found += [Contender(engine, engine, folder) for engine in engines]
    return found


def prompts(folder: Path, length: int, count: int) -> list[list[int]]:
    """Passages that start with different tokens, so that no engine can keep a prefix."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode((HERE / "prose.txt").read_text()).ids
    starts = sorted({token: start for start, token in enumerate(ids)}.values())[:count]
    return [[ids[(start + n) % len(ids)] for n in range(length)] for start in starts]


def take_turns(flags: argparse.Namespace, all: list[Contender], length: int) -> list[list[dict]]:
    """Each contender's answers, without a first that warms it up."""
    numbers = [str(n) for n in (flags.threads, length + NEW_TOKENS, NEW_TOKENS)]
    answers: list[list[dict]] = [[] for _ in all]
    warm_up, *texts = prompts(all[0].folder, length, flags.rounds + 1)
    with ExitStack() as stack:
        workers = []

        def ask(number: int, prompt: list[int]) -> dict:
            worker, log = workers[number]
            time.sleep(0.3)  # The last engine's threads may still spin.
            print(json.dumps(prompt), file=worker.stdin, flush=True)
            if not (answer := worker.stdout.readline()):
                log.seek(0)
                sys.exit(f"{all[number].title} stopped:\n{log.read()[-2000:]}")
            return json.loads(answer)

        for number, each in enumerate(all):
            # optimum-intel holds the peers to an older OpenVINO.
            python = sys.executable if each.engine in ("abele", "openvino") else flags.peers
            command = [python, HERE / "engines.py", each.engine, each.folder, *numbers]
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            workers.append(
                (stack.enter_context(subprocess.Popen(command, text=True, **pipes)), log)
            )
            ask(number, warm_up[:128])
        for round, prompt in enumerate(texts):
            for number in range(len(all))[:: -1 if round % 2 else 1]:
                answers[number].append(ask(number, prompt))
    return answers


def compare(flags: argparse.Namespace, name: str, bits: int, length: int) -> None:
    all = contenders(flags, name, bits)
    answers = take_turns(flags, all, length)
    print(f"\n{name} at {bits} bits, {length} prompt tokens; memory is read at", end=" ")
    print(f"{read_peak(flags.threads):.1f} GB/s")
    print_heading(HEADING)
    speeds = {}
    for each, given in zip(all, answers, strict=True):
        speeds[each] = [median(one[job] for one in given) for job in ("prompt", "decode")]
        prompt, decode = speeds[each]
        cells = [f"{prompt:.0f}", f"{decode:.1f}", f"{each.file_bytes / 2**20:.0f}"]
        traffic = f"{decode * each.file_bytes / 1e9:.1f}"
        print_row([each.title, *cells, traffic, str(given[0]["tokens"][0])], HEADING)
    peers = [speeds[each] for each in all if each.engine != "abele"]
    best = [max(figures) for figures in zip(*peers, strict=True)]
    for each in (each for each in all if each.engine == "abele"):
        prompt, decode = (ours / theirs for ours, theirs in zip(speeds[each], best, strict=True))
        print(f"{each.title}, over the fastest peer: prompt {prompt:.2f}, decode {decode:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--peers", default="build/peers/bin/python", help="the peers' Python")
    parser.add_argument("--threads", type=int, default=2, help="(default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="turns each (default: %(default)s)")
    flags = parser.parse_args()
    print(f"{processor()}, {flags.threads} threads")
    for case in flags.cases:
        name, bits, *length = case.split(":")
        compare(flags, name, int(bits), int(*length or [128]))


if __name__ == "__main__":
    main()
