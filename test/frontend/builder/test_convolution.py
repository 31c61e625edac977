"""General and octave convolution, compiled, against a float64 model."""

import re
import runpy
from dataclasses import replace

import numpy as np
import pytest
from helpers import conv_oracle
from helpers.programs import noise
from hypothesis import given, settings

import abele
from abele import ops
from abele.frontend.builder.ops import convolution, octave
from abele.frontend.builder.ops.octave import PATHS

SAME = [ops.Window(pad=(1, 1))] * 2


def passes_of(x, w, dy, windows, groups, dtype=None):
    """The compiled result and both gradients."""
    b, feed = abele.Builder(), {"x": x, "w": w, "dy": dy}
    image, kernel, g = (b.input(name, array.shape, array.dtype) for name, array in feed.items())
    settings = {"window": windows, "groups": groups, "dtype": dtype}
    b.output("y", ops.conv(image, kernel, **settings))
    b.output("dx", convolution.conv_input_gradient(g, kernel, x.shape, **settings))
    b.output("dw", convolution.conv_weight_gradient(image, g, w.shape, **settings))
    with abele.InferenceSession(b) as session:
        return session.run(None, feed)


def flops(tensor):
    op = tensor.value.owner
    return (op if op.name == "graph.conv" else op.input.owner).flops


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(conv_oracle.convolutions())
def test_any_transforms_match_the_oracle_and_the_gradients_are_adjoint(case):
    x, w, windows, groups = case
    expected = conv_oracle.conv(*case)
    dy = np.round(noise(*expected.shape) * 3)
    y, dx, dw = passes_of(x.astype("f4"), w.astype("f4"), dy, windows, groups)
    np.testing.assert_array_equal(y, expected)
    u, v = (np.round(noise(1, *like.shape)[0] * 9).astype(float) for like in (x, w))
    assert (dx * u).sum() == (conv_oracle.conv(u, w, windows, groups) * dy).sum()
    assert (dw * v).sum() == (conv_oracle.conv(x, v, windows, groups) * dy).sum()


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(conv_oracle.convolutions())
def test_flops_count_the_products_of_real_elements_in_all_three_passes(case):
    x, w, windows, groups = case
    b = abele.Builder()
    image, kernel = b.input("x", x.shape), b.input("w", w.shape)
    y = ops.conv(image, kernel, window=windows, groups=groups)
    dx = convolution.conv_input_gradient(y, kernel, x.shape, windows, groups)
    dw = convolution.conv_weight_gradient(image, y, w.shape, windows, groups)
    products = conv_oracle.conv(np.ones_like(x), np.ones_like(w), windows, groups).sum()
    assert flops(y) == flops(dx) == flops(dw) == 2 * products


@pytest.mark.parametrize(("operands", "result"), [("f2", "f2"), ("f2", "f4"), ("f4", "f2")])
def test_half_and_float_mix_and_sums_are_in_float(operands, result):
    # In half, a sum of ones would stop at 2048.
    x, w = np.ones((1, 1000, 5), operands), np.ones((2, 1000, 3), operands)
    window = ops.Window(flip=True, output_pad=(0, 1))
    y, dx, dw = passes_of(x, w, np.ones((1, 2, 4), operands), window, 1, result)
    assert y.dtype == dx.dtype == dw.dtype == result
    np.testing.assert_array_equal(y[0, 0], [3000, 3000, 3000, 0])
    np.testing.assert_array_equal(dx[0, 0], [2, 4, 6, 4, 2])
    np.testing.assert_array_equal(dw, np.full(w.shape, 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": ops.Window(), "stride": 2}, "give them there"),
        ({"window": {"pad": 1}}, "must be an ops.Window, got dict"),
        ({"window": [ops.Window()]}, "1 spatial axes"),
        ({"window": ops.Window(pad=(1, 2, 3))}, "the pad needs one number, or 2"),
        ({"window": ops.Window(stride=1.5)}, "cannot be interpreted as an integer"),
        ({"window": ops.Window(flip="no")}, "flip must be True or False"),
        ({"window": ops.Window(truncate=3)}, "at most 4 elements can be truncated"),
        ({"dtype": "int32"}, "must share an accumulator"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    x = abele.Builder().input("x", (1, 2, 4, 4))
    with pytest.raises(abele.ModelError, match=message):
        ops.conv(x, np.ones((2, 2, 3, 3)), **settings)


def octave_model(x, w, windows, groups):
    def pooled(a):
        for axis in range(2, a.ndim):
            a = a.swapaxes(0, axis)
            a = ((a[::2] + a[1::2]) / 2).swapaxes(0, axis)
        return a

    y = {}
    for path, weight in w.items():
        source = pooled(x["h"]) if path == "hl" else x[path[0]]
        term = conv_oracle.conv(source, weight, windows, groups)
        for axis in range(2, term.ndim) if path == "lh" else ():
            term = term.repeat(2, axis)
        y[path[1]] = y.get(path[1], 0) + term
    return y


@pytest.mark.filterwarnings("ignore:.*is the kernel of 2 layers")
@pytest.mark.parametrize("paths", [PATHS, ("hl", "hh"), ("lh", "hh"), ("ll",)], ids="+".join)
@pytest.mark.parametrize("field", [(4, 6), (8,)], ids=str)
def test_an_octave_convolution_trains_with_its_true_gradient(paths, field):
    groups, inputs, outputs = 2, {"l": 1, "h": 3}, {"l": 2, "h": 3}
    rng, fields = np.random.default_rng(0), {"l": [n // 2 for n in field], "h": field}
    windows = [replace(window, kernel_flip=True) for window in SAME[: len(field)]]
    taps = [3] * len(field)
    x = {p[0]: rng.normal(size=(2, groups * inputs[p[0]], *fields[p[0]])) for p in paths}
    w = {p: rng.normal(size=(groups * outputs[p[1]], inputs[p[0]], *taps)) for p in paths}
    expected = octave_model(x, w, windows, groups)
    dy = {part: rng.normal(size=y.shape) for part, y in expected.items()}

    b, arrays = abele.Builder(), x | w
    tensors = {name: b.variable(name, array, "float32") for name, array in arrays.items()}
    low, high, weights = tensors.get("l"), tensors.get("h"), {p: tensors[p] for p in paths}
    results = ops.octave_conv(low, high, weights, groups=groups, window=windows)
    y = {part: y for part, y in zip("lh", results, strict=True) if y is not None}
    assert y.keys() == expected.keys()
    for part in y:
        b.output(f"y_{part}", y[part])
    b.output("total", sum(ops.sum(y[part] * dy[part]) for part in y))
    fetch = [*(f"y_{part}" for part in y), *(f"{name}.grad" for name in arrays)]
    with abele.TrainingSession(b, loss="total", optimizer=abele.SGD(0.1), fetch=fetch) as session:
        step = session.step({})

    for part in y:
        np.testing.assert_allclose(step[f"y_{part}"], expected[part], atol=2e-5)
    # The loss is linear in each array, so a difference gives a slope exactly.
    for name, array in arrays.items():
        moved = arrays | {name: array + (nudge := rng.normal(size=array.shape))}
        after = octave_model(moved, {p: moved[p] for p in paths}, windows, groups)
        slope = sum(((after[part] - expected[part]) * dy[part]).sum() for part in y)
        assert (step[f"{name}.grad"] * nudge).sum() == pytest.approx(slope, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("low", "high", "paths", "message"),
    [
        (None, 5, ["hl", "hh"], "every spatial axis must be even"),
        (4, 8, ["lh", "hh"], r"high output must agree, got \[1, 2, 4\] and \[1, 2, 6\]"),
        (None, 8, ["ll", "hh"], "reads the low input, which is None"),
        (4, 8, ["hh"], "no path reads the low input"),
        (4, None, ["LL"], "a path is one of ll, lh, hl, hh, got 'LL'"),
        (None, None, ["hh"], "expected a tensor"),
    ],
)
def test_bad_octaves_are_refused(low, high, paths, message):
    b = abele.Builder()
    inputs = [size and b.input(f"x{size}", (1, 2, size)) for size in (low, high)]
    with pytest.raises(abele.ModelError, match=message):
        ops.octave_conv(*inputs, {path: np.ones((2, 2, 3)) for path in paths})


def test_channels_split_by_the_decimal_alpha():
    assert [octave.low_channels(alpha, 100) for alpha in (0, 0.29, "0.575", 1)] == [0, 29, 57, 100]


def test_the_example_network_learns_the_digits(root, capsys):
    runpy.run_path(str(root / "examples/digits/octave.py"), run_name="__main__")
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 96


@pytest.mark.parametrize("groups", [1, 4])
@pytest.mark.parametrize(
    "settings",
    [{}, {"micro_batches": 2}, {"micro_batches": 2, "batch_method": "loop"}],
    ids=["whole", "unrolled", "loop"],
)
def test_folding_a_trained_scale_keeps_every_gradient(groups, settings):
    b, mean = abele.Builder(), noise(4, 1, 1) / 3
    arrays = {
        "w": noise(4, 4 // groups, 3, 3),
        "scale": noise(4, 1, 1),
        "shift": noise(4, 1, 1) + 1,
    }
    w, scale, shift = (b.variable(*item) for item in arrays.items())
    y = ops.conv(b.input("x", (4, 4, 9, 9)), w, stride=2, padding=1, groups=groups)
    b.output("loss", ops.mean(ops.tanh((y - mean) * scale + shift)))
    fetch, steps = [f"{name}.grad" for name in arrays], []
    for options in (abele.Options(fuse=False), abele.Options(**settings)):
        with abele.TrainingSession(b, options=options, fetch=fetch) as session:
            steps.append(session.step({"x": noise(4, 4, 9, 9)}))
            scales_the_kernel = re.search(r"graph.mul .*x3x3xf32>", session.ir("graph-place"))
            assert bool(scales_the_kernel) == options.fuse
    for name, expected in steps[0].items():
        np.testing.assert_allclose(steps[1][name], expected, atol=1e-6, err_msg=name)
