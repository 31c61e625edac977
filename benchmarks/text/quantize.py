"""Measures `abele quantize`: the quality of what it writes, and the memory that it takes.

quality  Mean KL from f32 on the two texts of prose.txt, in onnxruntime and in abele.
running  The peak memory of a warm `abele run` of a 4-bit model, beside the size of its file.
large    The peak memory and the time of quantising a generated model of 3 GB, in 300 MiB.

Memory is sampled from outside. The exit code is 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

sys.path.append(str(Path(__file__).parents[1]))

from models.generate_transformer import generate
from resident import MIB, measure_abele
from timing import print_heading, print_row, processor

import abele
from abele.session.model import Model
from abele.support.sizes import parse_size

MOST_KL = {8: 0.006, 4: 0.20}
MOST_DISAGREEMENT = 0.006
"""The KL between the engines. Each rounds activations, and a last bit may tip a rounding."""

MOST_ABOVE_FILE = 100 * MIB
BUDGET = 300 * MIB


def quantized(flags: argparse.Namespace, bits: int) -> Path:
    """The file of the quantised decoder, which is made anew unless `--reuse` is given."""
    folder = flags.models / f"{flags.decoder}-q{bits}"
    if not (flags.reuse and folder.exists()):
        measure_abele("quantize", flags.models / flags.decoder, "--bits", bits, "--output", folder)
    return folder / "model.onnx"


def feeds_of(path: Path, length: int) -> list[dict[str, np.ndarray]]:
    """The first tokens of each text, with an empty past."""
    tokenizer = Tokenizer.from_file(str(path.with_name("tokenizer.json")))
    texts = Path(__file__).with_name("prose.txt").read_text(encoding="utf-8").split("\n\n")
    inputs, feeds = Model(path).signature.inputs, []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids[:length]], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        given["position_ids"] = np.arange(ids.size)[None]
        for info in inputs:
            if info.name not in given:
                given[info.name] = np.zeros((1, info.shape[1], 0, info.shape[3]), info.dtype)
        feeds.append({info.name: given[info.name] for info in inputs})
    return feeds


def log_chances(session, feeds: list[dict[str, np.ndarray]]) -> np.ndarray:
    logits = np.concatenate([session.run(["logits"], feed)[0][0] for feed in feeds])
    logits -= logits.max(-1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def divergence(p: np.ndarray, q: np.ndarray) -> float:
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def quality(flags: argparse.Namespace) -> Iterator[bool]:
    def in_onnxruntime(path: Path) -> np.ndarray:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = flags.threads
        return log_chances(onnxruntime.InferenceSession(path, options), feeds)

    feeds = feeds_of(source := flags.models / flags.decoder / "model.onnx", flags.tokens)
    exact = in_onnxruntime(source)
    print_heading(
        heading := ["bits", "MiB", "engine", "mean KL", "same top token", "KL from onnxruntime"]
    )
    for bits, most in MOST_KL.items():
        results = {"onnxruntime": in_onnxruntime(path := quantized(flags, bits))}
        if not flags.only_onnxruntime:
            with abele.InferenceSession(path, abele.Options(threads=flags.threads)) as session:
                results["abele"] = log_chances(session, feeds)
        for engine, result in results.items():
            kl, apart = divergence(exact, result), divergence(results["onnxruntime"], result)
            same = (exact.argmax(-1) == result.argmax(-1)).mean()
            size = f"{path.stat().st_size / MIB:.1f}"
            print_row(
                [str(bits), size, engine, f"{kl:.4f}", f"{same:.1%}", f"{apart:.4f}"], heading
            )
            yield kl <= most and apart <= MOST_DISAGREEMENT


def running(flags: argparse.Namespace) -> Iterator[bool]:
    path = quantized(flags, 4)
    with TemporaryDirectory(dir=flags.models) as folder:
        np.savez(inputs := Path(folder, "x.npz"), **feeds_of(path, 8)[0])
        command = ["run", path, "--input", inputs, "--output", Path(folder, "y.npz")]
        *_, usage = (measure_abele(*command, "--threads", flags.threads) for _ in ("cold", "warm"))
    size = path.stat().st_size
    print_heading(heading := ["file, MiB", "peak, MiB", "above the file"])
    print_row([f"{x / MIB:.1f}" for x in (size, usage.peak, usage.peak - size)], heading)
    yield usage.peak - size <= MOST_ABOVE_FILE


def large(flags: argparse.Namespace) -> Iterator[bool]:
    with TemporaryDirectory(dir=flags.models) as folder:
        generate(flags.size, source := Path(folder, "model.onnx"), 2048)
        before = Path(f"{source}.data").stat().st_size
        print_heading(heading := ["bits", "before, MiB", "after, MiB", "peak, MiB", "seconds"])
        for bits in MOST_KL:
            output = Path(folder, "quantized.onnx")
            limits = ["--memory", BUDGET, "--threads", flags.threads]
            usage = measure_abele("quantize", source, "--bits", bits, "--output", output, *limits)
            after = sum(file.stat().st_size for file in Path(folder).glob("quantized.*"))
            sizes = (f"{x / MIB:.0f}" for x in (before, after, usage.peak))
            print_row([str(bits), *sizes, f"{usage.seconds:.1f}"], heading)
            yield usage.peak <= BUDGET


def main() -> int:
    jobs = {job.__name__: job for job in (quality, running, large)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--models", type=Path, default=Path("build/models"))
    parser.add_argument("--decoder", default="smollm2", help="a folder among the models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=512, help="the most of each text")
    parser.add_argument("--size", type=parse_size, default="3GB", help="of the generated model")
    parser.add_argument("--reuse", action="store_true", help="keep quantised folders that exist")
    parser.add_argument("--only-onnxruntime", action="store_true")
    flags = parser.parse_args()
    flags.models.mkdir(parents=True, exist_ok=True)
    print(processor())
    return 0 if all(list(jobs[flags.job](flags))) else 1


if __name__ == "__main__":
    sys.exit(main())
