"""Convolutions that count take neither Winograd's method nor a scale into their kernel."""

import numpy as np
import pytest
from helpers.onnx_models import f32, model_of, noise, op
from helpers.small_models import save
from helpers.training import imported_for, ops_of, transformed

from abele.dialects import graph
from abele.passes.convolution.winograd import WinogradPass
from abele.passes.weights.fold_scales import FoldScalesPass
from abele.passes.weights.freeze import FreezePass

MASK = np.ones((1, 64, 32, 32), np.float32)
LEARNED = noise(64, 64, 3, 3)
ONES = np.ones_like(LEARNED)


def convolution(model):
    module = imported_for("inference", model)
    (conv,) = ops_of(
        transformed(module, FreezePass(), FoldScalesPass(), WinogradPass()), graph.ConvOp
    )
    return conv


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    ("kernel", "counts"),
    [
        (ONES, True),
        (ONES / 9, True),
        (LEARNED.round(), True),
        (LEARNED, False),
        (np.concatenate([ONES[:-1], LEARNED[-1:]]), False),
    ],
)
def test_a_stored_kernel_is_judged_by_its_elements(tmp_path, is_file, kernel, counts):
    nodes = [op("Conv", "x w", "sums"), op("Div", "sums nine", "mean"), op("Floor", "mean")]
    model = model_of(nodes, {"x": MASK}, w=kernel, nine=f32(9))
    conv = convolution(save(model, tmp_path / "m.onnx") if is_file else model)
    assert (conv.winograd.value.data == 0) == counts
    assert isinstance(conv.kernel.owner, graph.ReadOp) == counts


@pytest.mark.parametrize(
    ("user", "counts"),
    [(op("Equal", "t one"), True), (op("Div", "one t"), True), (op("Div", "t one"), False)],
)
def test_a_kernel_that_is_an_input_is_judged_by_the_uses_of_the_result(user, counts):
    nodes = [op("Conv", "x w", "sums"), op("Add", "sums one", "t"), user]
    conv = convolution(model_of(nodes, {"x": MASK, "w": ONES}, one=f32(1)))
    assert (conv.winograd.value.data == 0) == counts
