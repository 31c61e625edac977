"""Times one session on many sizes against a static program for each, in turns.

The sizes lie evenly in a range: lengths of text, or heights and widths of pictures.
"""

import argparse
import sys
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from compare import Feed, largest_error
from compilations import compilations
from timing import interleave, print_heading, print_row, processor

import abele

RANGES = {"bert-open": (64, 128), "distilgpt2-open": (64, 128), "resnet50-open": (160, 320)}
SIZES = ["open ms", "static ms", "ratio", "error"]
SUMMARY = ["model", "sizes", "compilations", "mean ratio", "worst ratio"]

Sizes = dict[str, int]


def sizes_in(names: list[str], low: int, high: int, flags: argparse.Namespace) -> list[Sizes]:
    """Each dimension after the batch takes the sizes in a seeded order of its own."""
    rng, spread = np.random.default_rng(0), np.linspace(low, high, flags.sizes).round().astype(int)
    columns = [[flags.batch_size] * flags.sizes]
    columns += [rng.permutation(spread).tolist() for _ in names[1:]]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def resized(sample: Feed, shapes: dict[str, list], sizes: Sizes) -> Feed:
    """The sample's arrays, repeated or cut along each open axis."""
    feed = dict(sample)
    for name, shape in shapes.items():
        for axis, dimension in enumerate(shape):
            feed[name] = feed[name].take(range(sizes.get(dimension, dimension)), axis, mode="wrap")
    return feed


def time_model(name: str, flags: argparse.Namespace) -> list[str]:
    """Prints a row for each size, and gives the model's row of the summary."""
    model, (low, high) = flags.models / f"{name}.onnx", flags.range or RANGES[name]
    sample = dict(np.load(flags.models / f"{name}.inputs.npz"))

    def opened(bounds: dict[str, tuple[int, int]]) -> abele.InferenceSession:
        return abele.InferenceSession(model, abele.Options(threads=flags.threads, bounds=bounds))

    with opened({}) as session:
        shapes = {input.name: input.shape for input in session.get_inputs()}
    names = list(dict.fromkeys(n for shape in shapes.values() for n in shape if isinstance(n, str)))
    all_sizes = sizes_in(names, low, high, flags)
    feeds = [resized(sample, shapes, sizes) for sizes in all_sizes]
    stated = {names[0]: (1, flags.batch_size)} | dict.fromkeys(names[1:], (low, high))

    ratios = []
    print_heading(heading := [name, *SIZES])
    with compilations() as requests:
        session = opened(stated if flags.bounds else {})
        for feed in feeds:
            session.run(None, feed)
    with session:
        for sizes, feed in zip(all_sizes, feeds, strict=True):
            with opened({key: (size, size) for key, size in sizes.items()}) as static:
                runs = {each: partial(each.run, None, feed) for each in (session, static)}
                error = largest_error(runs[session](), runs[static]())
                times = list(interleave(runs, flags.rounds).values())
            ratios.append(times[0] / times[1])
            cells = ["x".join(map(str, sizes.values())), *(f"{taken * 1e3:.1f}" for taken in times)]
            print_row([*cells, f"{ratios[-1]:.2f}", f"{error:.0e}"], heading)
    return [name, str(len(feeds)), str(len(requests)), f"{mean(ratios):.2f}", f"{max(ratios):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=list(RANGES), metavar="MODEL", help=", ".join(RANGES))
    add("--models", type=Path, default=Path("build/models"), metavar="DIR")
    add("--sizes", type=int, default=20, help="how many (default: %(default)s)")
    add("--range", type=int, nargs=2, metavar=("LOW", "HIGH"), help="default: a twofold one")
    add("--bounds", action="store_true", help="state the range, in place of the ladder")
    add("--batch-size", type=int, default=1, help="default: %(default)s")
    add("--threads", type=int, default=2, help="default: %(default)s")
    add("--rounds", type=int, default=4, help="turns each (default: %(default)s)")
    flags = parser.parse_args()
    for name in flags.names:
        if not (inputs := flags.models / f"{name}.inputs.npz").exists():
            sys.exit(f"{inputs} is missing; `make {inputs}` writes it")
        if name not in RANGES and not flags.range:
            sys.exit(f"{name} has no range of its own; give one with --range")
    print(f"{processor()}, {flags.threads} threads")
    rows = [time_model(name, flags) for name in flags.names]
    print_heading(SUMMARY)
    for row in rows:
        print_row(row, SUMMARY)


if __name__ == "__main__":
    main()
