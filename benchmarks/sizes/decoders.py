"""Decodes greedily with optimum's exports, through `run`, in abele and in onnxruntime.

Both get the feeds that optimum gives, with an empty past at first. A case that ends in `-split`
has one decoder for the first token and one for the rest, and the others a merged one. Decoding goes
on past the end of the text. The exit code is 1 if the engines' tokens differ.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).parents[1]))

from compare import Feed, Run, largest_error, open_abele, open_onnxruntime
from compilations import compilations
from timing import interleave, print_heading, print_row, processor

from abele.session.model import Model

MERGED = ("decoder_model_merged",)
SPLIT = ("decoder_model", "decoder_with_past_model")
CASES = {
    "smollm2": ("model",),
    "whisper-tiny": MERGED,
    "whisper-tiny-split": SPLIT,
    "t5-small": MERGED,
    "t5-small-split": SPLIT,
}
"""The files of each case's decoders."""

HEADING = ["case", "same tokens", "compilations", "after the second", "abele ms"]
HEADING += ["onnxruntime ms", "ratio", "error"]

STORY = "The white poplar grows beside rivers, where its leaves turn silver in the wind. It"
SPEECH = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
PAST, PRESENT = "past_key_values", "present"

Engine = Callable[[Path], Run]
Decoding = Callable[[], Iterator[np.ndarray]]


class Graph:
    """One file in one engine. It takes from a feed the inputs that it has."""

    def __init__(self, path: Path, engine: Engine):
        self._run, signature = engine(path), Model(path).signature
        self.inputs = {info.name: info.shape for info in signature.inputs}
        self._outputs = [info.name for info in signature.outputs]

    def __call__(self, feed: Feed) -> Feed:
        outputs = self._run({name: feed[name] for name in self.inputs})
        return dict(zip(self._outputs, outputs, strict=True))


def prompt_of(folder: Path) -> tuple[Feed, list[int]]:
    """The encoder's inputs, if there is one, and the decoder's first tokens."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if folder.name == "smollm2":
        return {}, tokenizer.encode(STORY).ids
    if folder.name == "t5-small":
        ids = np.array([tokenizer.encode(f"translate English to German: {STORY}").ids], np.int64)
        start = tokenizer.token_to_id("<pad>")
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}, [start]
    # A spectrogram of noise takes as long as one of speech.
    features = np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)
    return {"input_features": features}, tokenizer.encode(SPEECH, add_special_tokens=False).ids


def open_case(case: str, models: Path, engine: Engine) -> Decoding:
    """A function that starts to decode, and gives each token's logits without end."""
    folder = models / case.removesuffix("-split")
    source, prompt = prompt_of(folder)
    encoder = Graph(folder / "encoder_model.onnx", engine) if source else None
    decoders = [Graph(folder / f"{name}.onnx", engine) for name in CASES[case]]

    def decoding() -> Iterator[np.ndarray]:
        feed = {
            name: np.zeros((1, shape[1], 0, shape[3]), np.float32)
            for name, shape in decoders[0].inputs.items()
            if name.startswith(PAST)
        }
        if encoder:
            feed["encoder_hidden_states"] = encoder(source)["last_hidden_state"]
            feed["encoder_attention_mask"] = source.get("attention_mask")
        new, past = prompt, 0
        while True:
            feed["input_ids"] = np.array([new], np.int64)
            feed["position_ids"] = np.arange(past, past + len(new), dtype=np.int64)[None]
            feed["attention_mask"] = np.ones((1, past + len(new)), np.int64)
            feed["use_cache_branch"] = np.array([past > 0])
            outputs = decoders[-1 if past else 0](feed)
            for name, array in outputs.items():
                # Only the first step computes the keys and values of the encoder's output.
                if name.startswith(PRESENT) and not (past and ".encoder." in name):
                    feed[name.replace(PRESENT, PAST)] = array
            logits = outputs["logits"][0, -1]
            new, past = [int(logits.argmax())], past + len(new)
            yield logits

    return decoding


def time_case(case: str, flags: argparse.Namespace) -> bool:
    """Prints the case's row, and says whether the tokens agree."""

    def decode(decoding: Decoding) -> list[np.ndarray]:
        return list(islice(decoding(), flags.tokens))

    with compilations() as requests:
        ours = open_case(case, flags.models, partial(open_abele, threads=flags.threads))
        steps = [(row, len(requests)) for row in islice(ours(), flags.tokens)]
    logits, counts = zip(*steps, strict=True)
    theirs = open_case(case, flags.models, partial(open_onnxruntime, threads=flags.threads))
    expected = decode(theirs)
    same = sum(a.argmax() == b.argmax() for a, b in zip(logits, expected, strict=True))
    runs = {engine: partial(decode, engine) for engine in (ours, theirs)}
    times = list(interleave(runs, flags.rounds).values())
    cells = [case, f"{same} of {flags.tokens}", str(counts[-1]), str(counts[-1] - counts[1])]
    cells += [f"{taken / flags.tokens * 1e3:.1f}" for taken in times]
    cells += [f"{times[0] / times[1]:.2f}", f"{largest_error(logits, expected):.0e}"]
    print_row(cells, HEADING)
    return same == flags.tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    add("--models", type=Path, default=Path("build/models"), metavar="DIR")
    add("--tokens", type=int, default=32, help="at least 2 (default: %(default)s)")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--rounds", type=int, default=4, help="turns each (default: %(default)s)")
    flags = parser.parse_args()
    if flags.tokens < 2 or not CASES.keys() >= set(flags.cases):
        parser.error(f"--tokens must be at least 2, and the cases among {', '.join(CASES)}")
    for case in flags.cases:
        if not (folder := flags.models / case.removesuffix("-split")).exists():
            sys.exit(f"{folder} is missing; `make {folder}` writes it")
    print(f"{processor()}, {flags.threads} threads.")
    print("Times are for a token, with its share of the encoder and the prompt.")
    print_heading(HEADING)
    agreements = [time_case(case, flags) for case in flags.cases]
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
