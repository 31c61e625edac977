"""Times one large octave convolution by alpha, and its gradients against PyTorch's. Needs PyTorch.

The layer has 256 channels at 56 x 56, a 3 x 3 kernel and a batch of 8, in float. Both engines take
and give arrays in `[batch, channels, height, width]`, and read the weights anew in every run.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import interleave, print_heading, print_row, processor

import abele
from abele import ops
from abele.frontend.builder.ops.convolution import conv_input_gradient, conv_weight_gradient
from abele.frontend.builder.ops.octave import doubled, halved, low_channels

BATCH, CHANNELS, SIDE = 8, 256, 56
ALPHAS = (0, 0.5)
SAME = ops.Window(pad=(1, 1))

Arrays = dict[str, np.ndarray]


def layer_arrays(alpha: float, with_gradients: bool) -> Arrays:
    """`x_l`, `w_lh`, `dy_h` and so on, for the parts that have channels."""
    low = low_channels(alpha, CHANNELS)
    parts = {"l": (BATCH, low, SIDE // 2, SIDE // 2), "h": (BATCH, CHANNELS - low, SIDE, SIDE)}
    parts = {part: shape for part, shape in parts.items() if shape[1]}
    kinds = ("x", "dy") if with_gradients else ("x",)
    shapes = {f"{kind}_{part}": shape for kind in kinds for part, shape in parts.items()}
    shapes |= {f"w_{i}{o}": (parts[o][1], parts[i][1], 3, 3) for i in parts for o in parts}
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def named(tensors: dict, kind: str) -> dict:
    return {name.partition("_")[2]: x for name, x in tensors.items() if name.startswith(kind)}


def abele_layer(arrays: Arrays) -> abele.Builder:
    b = abele.Builder()
    inputs = {name: b.input(name, array.shape) for name, array in arrays.items()}
    x, w, dy = (named(inputs, kind) for kind in ("x", "w", "dy"))
    for part, y in zip("lh", ops.octave_conv(x.get("l"), x.get("h"), w, padding=1), strict=True):
        if y is not None:
            b.output(f"y_{part}", y)
    if not dy:
        return b
    dx = {}
    for path, weight in w.items():
        # The gradient of doubling sums each block, and that of halving doubles.
        g = 4 * halved(dy["h"]) if path == "lh" else dy[path[1]]
        source = halved(x["h"]) if path == "hl" else x[path[0]]
        b.output(f"dw_{path}", conv_weight_gradient(source, g, weight.shape, SAME))
        term = conv_input_gradient(g, weight, source.shape, SAME)
        term = doubled(term / 4) if path == "hl" else term
        dx[path[0]] = dx[path[0]] + term if path[0] in dx else term
    for part, gradient in dx.items():
        b.output(f"dx_{part}", gradient)
    return b


def open_abele(arrays: Arrays, options: abele.Options) -> Callable[[], Arrays]:
    session = abele.InferenceSession(abele_layer(arrays), options)
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(None, arrays), strict=True))


def run_pytorch(arrays: Arrays) -> Arrays:
    import torch
    from torch.nn.functional import avg_pool2d, conv2d, interpolate

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    x, w, dy = (named(tensors, kind) for kind in ("x", "w", "dy"))
    leaves = {name: t.requires_grad_(bool(dy)) for name, t in tensors.items() if name[0] != "d"}
    y = {}
    for path, weight in w.items():
        term = conv2d(avg_pool2d(x["h"], 2) if path == "hl" else x[path[0]], weight, padding=1)
        term = interpolate(term, scale_factor=2) if path == "lh" else term
        y[path[1]] = y[path[1]] + term if path[1] in y else term
    results = {f"y_{part}": tensor for part, tensor in y.items()}
    if dy:
        slopes = torch.autograd.grad([*y.values()], [*leaves.values()], [dy[part] for part in y])
        results |= {f"d{name}": slope for name, slope in zip(leaves, slopes, strict=True)}
    return {name: tensor.detach().numpy() for name, tensor in results.items()}


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns each (default: %(default)s)")
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    print(f"{processor()}, {flags.threads} threads; PyTorch {torch.__version__}")
    engines = {
        "abele": partial(open_abele, options=abele.Options(threads=flags.threads)),
        "winograd=False": partial(
            open_abele, options=abele.Options(threads=flags.threads, winograd=False)
        ),
        "PyTorch": lambda arrays: partial(run_pytorch, arrays),
    }
    for title, with_gradients in (("forward", False), ("with both gradients", True)):
        layers = {alpha: layer_arrays(alpha, with_gradients) for alpha in ALPHAS}
        runs = {(name, a): start(layers[a]) for name, start in engines.items() for a in ALPHAS}
        seconds = interleave(runs, flags.rounds)
        heading = [title, "alpha 0 ms", "alpha 0.5 ms", "share", "to PyTorch, 0", "at 0.5", "error"]
        print_heading(heading)
        expected = {alpha: run_pytorch(layers[alpha]) for alpha in ALPHAS}
        for name in engines:
            times = [seconds[name, alpha] for alpha in ALPHAS]
            ratios = [
                times[1] / times[0],
                *(seconds[name, a] / seconds["PyTorch", a] for a in ALPHAS),
            ]
            error = max(
                np.abs(array - expected[alpha][key]).max() / np.abs(array).max()
                for alpha in ALPHAS
                for key, array in runs[name, alpha]().items()
            )
            cells = [*(f"{time * 1e3:.1f}" for time in times), *(f"{r:.2f}" for r in ratios)]
            print_row([name, *cells, f"{error:.0e}"], heading)


if __name__ == "__main__":
    main()
