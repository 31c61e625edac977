"""Winograd's method against the plain definition, at sizes that leave a remainder in every loop."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import conv_oracle
from helpers.programs import check, noise

import abele
from abele import ops
from abele.dialects import graph
from abele.dialects.graph import Window
from abele.dialects.syntax import integer
from abele.lowering.numba import Target
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass

FUSION = (FuseElementwisePass, FuseEpiloguesPass)
LAYERS = {
    "ragged": ((2, 20, 9, 11), 37, [(1, 1), (1, 1)]),
    "one pixel": ((1, 3, 3, 3), 5, [(0, 0), (0, 0)]),
    "wide padding": ((1, 16, 2, 5), 16, [(7, 0), (2, 9)]),
    "many tiles": ((5, 16, 31, 38), 80, [(1, 1), (0, 2)]),
    "deep": ((2, 1024, 10, 9), 130, [(1, 1), (1, 1)]),
}


def by_winograd(emit, x, w, pads, tile, is_packed=False, dtype=None):
    op = graph.ConvOp(x, w, [Window(pad=pad) for pad in pads], dtype=dtype)
    op.winograd = integer(tile)
    if is_packed:
        op.operands[1] = emit(graph.PackOp(w, op.panels))
    return emit(op)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize("is_packed", [False, True])
def test_convolution(name, tile, is_packed):
    image, outputs, pads = LAYERS[name]
    arrays = noise(*image), noise(outputs, image[1], 3, 3)
    check(lambda *a: by_winograd(*a, pads, tile, is_packed), *arrays, tolerance=1e-5)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("tile", [2, 4])
def test_kernel_gradient(name, tile):
    (batch, inputs, *field), outputs, pads = LAYERS[name]
    places = [size + sum(pad) - 2 for size, pad in zip(field, pads, strict=True)]
    arrays = noise(inputs, batch, *field), noise(outputs, batch, *places)
    check(lambda *a: by_winograd(*a, pads, tile), *arrays, tolerance=1e-5)


@pytest.mark.parametrize("taps", [(3, 3), (30, 40)])
def test_epilogues_and_narrow_results(taps):
    def compute(emit, x, w, residual):
        y, half = (
            by_winograd(emit, x, w, [(1, 1)] * 2, 4, dtype=t) for t in (None, np.dtype("f2"))
        )
        return [emit(graph.ReluOp(emit(graph.AddOp(y, residual)))), half]

    residual = noise(4, 16, 33 - taps[0], 43 - taps[1])
    arrays = noise(4, 16, 30, 40), noise(16, 16, *taps), residual
    check(compute, *arrays, passes=FUSION, tolerance=1e-3)


def test_threads_and_register_files_change_no_bit():
    def compute(emit, x, w):
        return by_winograd(emit, x, w, [(1, 1)] * 2, 4)

    narrow = replace(Target.host(), vector_bytes=16, registers=16)
    arrays, settings = (noise(2, 32, 30, 30), noise(80, 32, 3, 3)), [{"threads": 1}, {"threads": 3}]
    results = [
        check(compute, *arrays, tolerance=1e-5, **s) for s in [*settings, {"target": narrow}]
    ]
    assert len({result["y0"].tobytes() for result in results}) == 1


@pytest.mark.parametrize("winograd", [True, False])
def test_a_layer_trains_accurately_with_the_option_on_and_off(winograd):
    # Activations after a ReLU have a mean, which the transforms must cancel.
    x, w, dy = np.abs(noise(4, 32, 20, 20)), noise(48, 32, 3, 3), noise(4, 48, 20, 20)
    b = abele.Builder()
    b.output("y", y := ops.conv(b.variable("x", x), b.variable("w", w), padding=1))
    b.output("loss", ops.sum(y * dy))
    options, fetch = abele.Options(winograd=winograd), ["y", "x.grad", "w.grad"]
    with abele.TrainingSession(b, options=options, fetch=fetch) as session:
        step = session.step({})
        assert session.ir("graph-pack-weights").count(" winograd 4 ") == 3 * winograd

    def exact(image, kernel):
        return conv_oracle.conv(image.astype(float), kernel, [Window(pad=(1, 1))] * 2, 1)

    dw = exact(x.swapaxes(0, 1), dy.swapaxes(0, 1)).swapaxes(0, 1)
    expected = [exact(x, w), exact(dy, np.flip(w.swapaxes(0, 1), (2, 3))), dw]
    for name, wanted in zip(fetch, expected, strict=True):
        assert np.abs(step[name] - wanted).max() < 5e-6 * np.abs(wanted).max()
