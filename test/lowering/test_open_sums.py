"""Sums that lowering splits along open axes, against the interpreter at several sizes."""

import numpy as np
import pytest
from helpers.compiled import load, lowered
from helpers.programs import noise, program

from abele.dialects import graph, tile
from abele.dialects.graph import Combiner, Window
from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.syntax import integer
from abele.support.dims import evaluate, symbol

B, N = symbol("b", 0, 4), symbol("n", 0, 70_000)
H, W = symbol("h", 3, 40), symbol("w", 3, 40)


class Declared:
    """An input's type, which stands for the arrays of all its sizes."""

    dtype = np.dtype(np.float32)

    def __init__(self, *shape):
        self.shape = shape

    def at(self, sizes):
        return noise(*(evaluate(size, sizes) for size in self.shape))


def check_at(points, compute, *declared):
    """Checks one program at each point, and gives the names of its codelets."""
    module, inputs = program(compute, *declared)
    loaded = load(module)
    for sizes in points:
        arrays = {name: input.at(sizes) for name, input in inputs.items()}
        with np.errstate(all="ignore"):
            wanted = Interpreter(module).run(arrays)["y0"]
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(loaded.run(arrays)["y0"], wanted, rtol=0, atol=2e-5 * scale)
    return [op.name for op in lowered(module).walk() if isinstance(op, tile.CodeletOp)]


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("combiner", [Combiner.SUM, Combiner.MEAN, Combiner.MAX])
def test_a_long_reduction_takes_equal_parts_and_a_rest(combiner):
    points = [{"n": n} for n in (1000, 0, 1, 15, 16, 37)]

    def reduce(emit, x):
        return emit(graph.ReduceOp(combiner, x, [0]))

    assert check_at(points, reduce, Declared(N, 40)).count("tile.reduce") == 3


def test_a_short_open_axis_has_a_part_for_each_position():
    points = [{"b": b, "n": n} for b, n in [(4, 50), (0, 3), (2, 0), (1, 1)]]

    def reduce(emit, x):
        return emit(graph.ReduceOp(Combiner.SUM, x, [0, 2]))

    assert check_at(points, reduce, Declared(B, 3, N)).count("tile.reduce") == 2


@pytest.mark.parametrize(
    ("pad", "winograd", "codelets"),
    [
        (0, 0, ["tile.matmul", "tile.matmul", "tile.reduce"]),
        (1, 0, ["tile.conv"]),
        (1, 2, ["tile.winograd_gradient", "tile.reduce"]),
    ],
)
def test_a_kernel_gradient_sums_over_open_images(pad, winograd, codelets):
    def gradient(emit, *images):
        x, g = (emit.transpose(image, [3, 0, 1, 2]) for image in images)
        conv = graph.ConvOp(x, g, [Window(pad=(pad, pad))] * 2)
        conv.winograd = integer(winograd)
        return emit(conv)

    points = [
        {"b": b, "h": h, "w": w} for b, h, w in [(4, 40, 39), (0, 5, 5), (1, 3, 4), (2, 7, 9)]
    ]
    assert check_at(points, gradient, Declared(B, H, W, 5), Declared(B, H, W, 7)) == codelets
