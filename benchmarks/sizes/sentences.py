"""Embeds sentences of many lengths with MiniLM, one to a call, in abele and in its peers.

The sentences come from Python's own manual. abele first gets them in a new process with empty
caches. Then the engines take turns, each with one session for all lengths.
"""

import argparse
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).parents[1]))

from compare import Feed, Run, largest_error, open_abele, open_onnxruntime, open_openvino
from timing import interleave, print_heading, print_row, processor

HERE = Path(__file__).parent
TOKENIZER = "Xenova/all-MiniLM-L6-v2"
HEADING = ["sentences", "compilations", "cold s", "abele ms", "onnxruntime ms", "OpenVINO ms"]
HEADING += ["to the faster", "error"]

COLD = """
import pickle, sys, abele
from compilations import compilations
with compilations() as requests:
    session = abele.InferenceSession(sys.argv[1], abele.Options(threads=int(sys.argv[2])))
    for feed in pickle.load(sys.stdin.buffer):
        session.run(None, feed)
print(len(requests))
"""


def sentences(count: int) -> list[str]:
    """A seeded sample of the manual's prose, without its indented code and its headings."""
    text = "\n\n".join(topics[name] for name in sorted(topics))
    text = re.sub(r"^(\s{3}|[*=+|-]{3}).*", "", text, flags=re.MULTILINE)
    parts = (" ".join(part.split()) for part in re.split(r"(?<=[.?])\s|\n\n", text))
    found = sorted({part for part in parts if part.endswith(".") and " " in part})
    return [found[n] for n in np.random.default_rng(0).choice(len(found), count, replace=False)]


def tokenized(texts: list[str]) -> list[Feed]:
    tokenizer = Tokenizer.from_pretrained(TOKENIZER)
    tokenizer.no_padding()
    return [
        {
            "input_ids": np.array([encoding.ids], np.int64),
            "attention_mask": np.array([encoding.attention_mask], np.int64),
            "token_type_ids": np.array([encoding.type_ids], np.int64),
        }
        for encoding in map(tokenizer.encode, texts)
    ]


def cold_start(model: Path, threads: int, feeds: list[Feed]) -> tuple[int, float]:
    """The compilations, and the seconds from starting Python to its exit after the last run."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", COLD, model.absolute(), str(threads)]
        environment, start = os.environ | {"ABELE_CACHE_DIR": cache}, time.perf_counter()
        said = subprocess.check_output(
            command, input=pickle.dumps(feeds), cwd=HERE, env=environment
        )
        return int(said), time.perf_counter() - start


def run_all(run: Run, feeds: list[Feed]) -> None:
    for feed in feeds:
        run(feed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("build/models"), metavar="DIR")
    parser.add_argument("--sentences", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=4, help="turns each (default: %(default)s)")
    parser.add_argument("--no-cold", action="store_true", help="skip the run from empty caches")
    flags = parser.parse_args()
    if not (model := flags.models / "minilm.onnx").exists():
        sys.exit(f"{model} is missing; `make open-models` writes it")
    feeds = tokenized(sentences(flags.sentences))
    lengths = [feed["input_ids"].size for feed in feeds]
    print(f"{processor()}, {flags.threads} threads. Times are for a sentence.")
    print(f"{len(set(lengths))} lengths, from {min(lengths)} to {max(lengths)} tokens")

    cells = ["", ""]
    if not flags.no_cold:
        count, seconds = cold_start(model, flags.threads, feeds)
        cells = [str(count), f"{seconds:.1f}"]
    engines = {
        "abele": open_abele(model, flags.threads),
        "onnxruntime": open_onnxruntime(model, flags.threads),
        "openvino": open_openvino(model, flags.threads, dict.fromkeys(feeds[0], (1, -1))),
    }
    error = max(largest_error(engines["abele"](x), engines["onnxruntime"](x)) for x in feeds)
    runs = {name: partial(run_all, run, feeds) for name, run in engines.items()}
    ours, *peers = times = list(interleave(runs, flags.rounds).values())
    cells += [f"{taken / len(feeds) * 1e3:.2f}" for taken in times]
    print_heading(HEADING)
    print_row([str(len(feeds)), *cells, f"{ours / min(peers):.2f}", f"{error:.0e}"], HEADING)


if __name__ == "__main__":
    main()
