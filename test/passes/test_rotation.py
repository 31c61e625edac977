"""Rotary embedding as models spell it, recognised and then checked against onnxruntime."""

import pytest
from helpers.onnx_models import assert_same, imported, noise, run_onnxruntime
from helpers.text_models import text_model

from abele.dialects.reference.interpreter import Interpreter
from abele.dialects.registry import new_context
from abele.passes.canonicalize.recognize import RecognizePass
from abele.passes.canonicalize.simplify import SimplifyPass

FEED = {"x": noise(2, 3, 5, 8), "c": noise(2, 5, 4), "s": -noise(2, 5, 4)[::-1]}
INPUTS = "float[2, 3, 5, 8] x, float[2, 5, 4] c, float[2, 5, 4] s"
TABLES = "cos = Unsqueeze(c, [1]); sin = Unsqueeze(s, [1]);"
HALVES = "a = Slice(x, [0], [4], [3]); b = Slice(x, [4], [8], [3]);"
TURNS = "a = Slice(x, [0], [8], [3], [2]); b = Slice(x, [1], [8], [3], [2]);"
DOUBLED = "cc = Concat<axis = 3>(cos, cos); ss = Concat<axis = 3>(sin, cos);"
SUM = "p = Mul(x, cc); q = Mul(ss, t); y = Add(q, p)"
SWAPPED = f"{DOUBLED} n = Neg(b); t = Concat<axis = 3>(n, a); {SUM}"
STACKED = f"""{DOUBLED} n = Neg(b); u = Unsqueeze(n, [4]); v = Unsqueeze(a, [4]);
    j = Concat<axis = 4>(u, v); t = Reshape(j, [2, 3, 5, 8]); {SUM}"""
SPLIT = """ac = Mul(a, cos); bs = Mul(b, sin); bc = Mul(b, cos); as = Mul(sin, a);
    re = Sub(ac, bs); im = Add(as, bc); y = Concat<axis = 3>(re, im)"""
RESTACKED = """u = Unsqueeze(re, [4]); v = Unsqueeze(im, [4]); j = Concat<axis = 4>(u, v);
    y = Reshape(j, [2, 3, 5, 8])"""
PARTIAL = """r = Slice(x, [0], [4], [3]); rest = Slice(x, [4], [8], [3]);
    a = Slice(r, [0], [2], [3]); b = Slice(r, [2], [4], [3]); n = Neg(b);
    t = Concat<axis = 3>(n, a); p = Mul(r, cos); q = Mul(t, sin); z = Add(p, q);
    y = Concat<axis = 3>(z, rest)"""

CASES = {
    "rotate_half": (HALVES + SWAPPED, True),
    "rotate_every_two": (TURNS + STACKED, True),
    "split": (HALVES + SPLIT, True),
    "partial": (PARTIAL, True),
    "split and stacked": (TURNS + SPLIT.replace("y = Concat<axis = 3>(re, im)", RESTACKED), True),
    "halves that are interleaved": (HALVES + STACKED, False),
    "turns that are concatenated": (TURNS + SPLIT, False),
    "halves left in their order": (HALVES + SWAPPED.replace("(n, a)", "(a, n)"), False),
    "halves of another tensor": ("z = Abs(x);" + HALVES.replace("(x", "(z") + SWAPPED, False),
    "another table": (HALVES + SPLIT.replace("Mul(b, cos)", "Mul(b, sin)"), False),
}


@pytest.mark.parametrize(("body", "is_rotation"), CASES.values(), ids=CASES)
def test_a_rotation_swaps_by_a_view_and_its_lookalikes_stay(body, is_rotation):
    model = text_model(INPUTS, TABLES + body)
    module, _ = imported(model)
    for kind in (SimplifyPass, RecognizePass):
        kind().apply(new_context(), module)
    module.verify()
    steps = [span.step for op in module.walk() for span in getattr(op, "spans", ())]
    assert (-1 in steps) == is_rotation
    assert_same(Interpreter(module).run(FEED), run_onnxruntime(model, FEED))
