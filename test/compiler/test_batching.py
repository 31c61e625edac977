"""What becomes of a batch's rows, judged against onnxruntime on the batches and on the whole."""

import numpy as np
import onnxruntime
import pytest
from helpers import small_models as models

from abele.protocol.request import CompileRequest
from abele.session.model import Model

ZERO = "a = Constant<value_ints = [0]>()"
FLAT = "s = Constant<value_ints = [-1, 2]>() f = Reshape(x, s) z = Shape(x)"
GRAM = "t = Transpose(x) g = MatMul(x, t)"

CASES = [
    ("fine", "y = Softmax<axis = 1>(x)"),
    ("fine", "t = Transpose(x) u = Softmax<axis = 0>(t) y = Transpose(u)"),
    ("fine", f"{FLAT} u = Softmax<axis = 1>(f) y = Reshape(u, z)"),
    ("fine", f"{ZERO} c = Concat<axis = 0>(x, x) p, q = Split<num_outputs = 2>(c) y = Mul(p, q)"),
    ("mixed", "y = Softmax<axis = 0>(x)"),
    ("mixed", f"{FLAT} u = Softmax<axis = 0>(f) y = Reshape(u, z)"),
    ("mixed", f"{ZERO} m = ReduceMean(x, a) y = Sub(x, m)"),
    ("mixed", "a = Constant<value_int = 0>() y = CumSum(x, a)"),
    ("mixed", "a = Constant<value_int = 0>() r = Gather(x, a) y = Sub(x, r)"),
    ("mixed", "k = Shape<end = 1>(x) y, i = TopK<axis = 0>(x, k)"),
    ("mixed", f"{GRAM} y = MatMul(g, x)"),
    ("misfit", "y = Transpose(x)"),
    ("misfit", f"{ZERO} y = ReduceSum<keepdims = 0>(x, a)"),
    ("misfit", f"{GRAM} y = Relu(g)"),
]


def model_of(body, rows):
    rank = "?" if "keepdims" in body else "?, ?"
    return models.parse(f"g (float[{rows}, 4] x) => (float[{rank}] y) {{ {body} }}")


@pytest.mark.parametrize(("declared", "rows"), [("N", 4), ("N", 1), (4, 4)])
@pytest.mark.parametrize(("verdict", "body"), CASES)
def test_the_verdict_holds_even_where_sizes_coincide(verdict, body, declared, rows):
    x = np.random.default_rng(0).standard_normal((8, 4), np.float32)
    oracle = onnxruntime.InferenceSession(model_of(body, "N").SerializeToString())
    whole, *parts = (oracle.run(None, {"x": part})[0] for part in (x, x[:4], x[4:]))
    joined = np.concatenate(parts)
    assert (joined.shape != whole.shape) == (verdict == "misfit")
    assert verdict == "misfit" or np.allclose(joined, whole) == (verdict == "fine")

    info = Model(model_of(body, declared)).batching_info(CompileRequest({"x": (rows, 4)}), ["x"])
    assert verdict == ("misfit" if info.misfits else "mixed" if info.mixers else "fine")
