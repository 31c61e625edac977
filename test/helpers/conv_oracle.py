"""Grouped convolution in float64, slow and literal: every transform is materialised."""

import numpy as np
from hypothesis import strategies as st

from abele.dialects.graph import Window


def _spread(a, truncate, step, pad):
    a = a[truncate[0] : len(a) - truncate[1]]
    span = (len(a) - 1) * step + 1 if len(a) else 0
    out = np.zeros((pad[0] + span + pad[1], *a.shape[1:]))
    out[pad[0] : pad[0] + span : step] = a
    return out


def _transform(a, axis, truncate, dilation, pad, flip):
    a = _spread(a.swapaxes(0, axis), truncate, dilation, pad)
    return (a[::-1] if flip else a).swapaxes(0, axis)


def conv(x, w, windows, groups):
    for axis, t in enumerate(windows, 2):
        x = _transform(x, axis, t.truncate, t.dilation, t.pad, t.flip)
        w = _transform(w, axis, t.kernel_truncate, t.kernel_dilation, t.kernel_pad, t.kernel_flip)
    (batch, _, *field), (outputs, inputs, *kernel) = x.shape, w.shape
    valid = [f - k + 1 for f, k in zip(field, kernel, strict=True)]
    x = x.reshape(batch, groups, inputs, *field)
    w = w.reshape(groups, outputs // groups, inputs, *kernel)
    y = np.zeros((batch, groups, outputs // groups, *valid))
    for tap in np.ndindex(*kernel):
        met = x[..., *(slice(k, k + v) for k, v in zip(tap, valid, strict=True))]
        y += np.einsum("ngi...,goi->ngo...", met, w[..., *tap])
    y = y.reshape(batch, outputs, *valid)
    for axis, t in enumerate(windows, 2):
        y = y.swapaxes(0, axis)
        y = y[t.output_truncate[0] : len(y) - t.output_truncate[1] : t.stride]
        y = _spread(y, (0, 0), 1, t.output_pad).swapaxes(0, axis)
    return y


def random_window(rng, size, taps):
    """Any valid window over `size` elements with a kernel of `taps`."""

    def ends(total):
        lower = rng.randint(0, min(total, 2))
        return (lower, rng.randint(0, min(total - lower, 2))) if rng.random() < 0.4 else (0, 0)

    while True:
        operands = {}
        for prefix, length in (("", size), ("kernel_", taps)):
            operands[f"{prefix}truncate"] = ends(length)
            operands[f"{prefix}dilation"] = rng.choice([1, 1, 2, 3, 4])
            operands[f"{prefix}pad"] = ends(4)
            operands[f"{prefix}flip"] = rng.random() < 0.3
        field, reach = Window(**operands).input_size(size), Window(**operands).kernel_size(taps)
        if 1 <= reach <= field:
            cut, stride = ends(field - reach + 1), rng.choice([1, 1, 2, 3, 4])
            return Window(**operands, output_truncate=cut, stride=stride, output_pad=ends(4))


@st.composite
def convolutions(draw):
    """An input, a kernel, their windows and the number of groups. Elements are small integers."""
    rng = draw(st.randoms(use_true_random=True))
    rank, groups, inputs, outputs = (rng.randint(1, most) for most in (3, 2, 3, 3))
    field, taps = ([rng.randint(1, most) for _ in range(rank)] for most in (7, 4))
    windows = [random_window(rng, *sizes) for sizes in zip(field, taps, strict=True)]
    numbers = np.random.default_rng(rng.getrandbits(32))
    x = numbers.integers(-9, 10, (2, groups * inputs, *field)).astype(np.float64)
    w = numbers.integers(-9, 10, (groups * outputs, inputs, *taps)).astype(np.float64)
    return x, w, windows, groups
