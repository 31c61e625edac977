"""Few rows by a large, transposed second factor, against NumPy in f64."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.compiled import load, lowered
from helpers.programs import check, noise, program

from abele.dialects import graph
from abele.lowering.numba import Target, emit
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.support.dims import symbol
from abele.support.dtypes import BFLOAT16, FLOAT32


def product(emit, x, w):
    return emit(graph.MatmulOp(x, w, transpose_rhs=True, dtype=FLOAT32))


def kinds(module):
    return {kernel.kind for kernel in emit(lowered(module)).table.kernels}


def assert_product(actual, x, w):
    wanted = x.astype(float) @ w.astype(float).swapaxes(-1, -2)
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=5e-6 * np.abs(wanted).max(initial=0))


@pytest.mark.parametrize(
    ("rows", "weights", "vector_bytes"),
    [
        (FLOAT32, FLOAT32, 16),
        (FLOAT32, np.float16, 32),
        (FLOAT32, BFLOAT16, 32),
        (BFLOAT16, BFLOAT16, 64),
    ],
)
def test_element_types_and_vector_widths(rows, weights, vector_bytes):
    x, w = noise(2, 2, 1061, dtype=rows), noise(2, 503, 1061, dtype=weights)
    module, inputs = program(product, x, w)
    target = replace(Target.host(), vector_bytes=vector_bytes)
    assert_product(load(module, target=target).run(inputs)["y0"], x, w)
    assert kinds(module) & {"few_rows", "pack"} == {"few_rows"}


def test_an_open_count_of_rows_takes_either_form():
    w, x = noise(3301, 160, dtype=BFLOAT16), noise(40, 160)
    module, _ = program(product, SimpleNamespace(shape=(symbol("n", 0, 40), 160), dtype=x.dtype), w)
    assert {"few_rows", "matmul"} <= kinds(module)
    loaded = load(module)
    results = {n: loaded.run({"x0": x[:n], "x1": w})["y0"] for n in (0, 1, 2, 7, 24, 25, 40)}
    for n, result in results.items():
        assert_product(result, x[:n], w)
        if n <= 24:
            assert result.tobytes() == results[24][:n].tobytes()


def test_an_epilogue_and_a_nan_that_stays_in_its_column():
    def layer(emit, x, w, bias):
        return emit(graph.AddOp(product(emit, x, w), bias))

    w = noise(503, 1061)
    w[7, 0] = np.nan
    passes = FuseElementwisePass, FuseEpiloguesPass
    result = check(layer, noise(2, 1061), w, noise(503), passes=passes, tolerance=5e-6)["y0"]
    assert np.isnan(result).sum() == 2
