"""Small graphs, imported once with open sizes, against onnxruntime at sizes across the range."""

from itertools import product

import numpy as np
import onnxruntime
import pytest
from helpers.onnx_models import assert_same, imported
from helpers.text_models import cases_in, open_model
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.onnx.shapes_option import parse_shapes, shapes_text
from abele.protocol.feeds import KnownInput
from abele.support.dims import Undecided, evaluate, least, symbol, symbols_in
from abele.support.errors import OptionError, UnsupportedError

TRIED = {1: (0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 40), 2: (0, 1, 2, 5, 12), 3: (0, 1, 5)}
"""The steps above its lower bound at which a symbol is tried, by the number of symbols."""


def shapes_from(text):
    """Shapes as `import-onnx` takes them, but that a range with no end runs to 48."""
    return parse_shapes(text.replace(":]", ":48]"))


@pytest.mark.parametrize("case", cases_in("open_sizes.txt"))
def test_one_import_serves_every_size(case):
    text, body = case.split(" | ")
    model = open_model(shapes := shapes_from(text), body)
    module, read = imported(model, shapes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    oracle = onnxruntime.InferenceSession(model.SerializeToString(), options)
    symbols = symbols_in(size for shape in shapes.values() for size in shape)
    points, refused = list(product(TRIED[len(symbols)], repeat=len(symbols))), 0
    rng = np.random.default_rng(0)
    for steps in points:
        sizes = {s.name: min(s.low + step, s.high) for s, step in zip(symbols, steps, strict=True)}
        inputs = {
            name: rng.standard_normal([evaluate(size, sizes) for size in shape], np.float32)
            for name, shape in shapes.items()
        }
        try:
            (want,) = oracle.run(None, inputs)
        except (Fail, InvalidArgument, RuntimeException):
            assert 0 in sizes.values()
            refused += 1
            continue
        assert_same(Interpreter(module, read.bound).run(inputs), {"y": want}, atol=1e-4)
    assert refused < len(points)


@pytest.mark.parametrize(
    ("text", "body", "question"),
    [
        ("x:n[0:]", "f = Cast<to = 1>(N); g = Sqrt(f); k = Cast<to = 7>(g)", "n as a number"),
        ("x:n[0:]", "a = Less(N, 4); k = Where(a, 1, 9)", "4 <= n"),
        ("x:n[0:]", "a = Cast<to = 3>(N); b = Mul(a, a); k = Cast<to = 7>(b)", r"n \* n <= 127"),
        ("x:n[0:]", "n = Size(x); r = Range(0, n, 1); k = ReduceSum(r)", "n as a number"),
        # A 0 would copy the other size.
        ("x:n[0:]xm[0:]", "s = Concat<axis = 0>(M, [-1]); r = Reshape(x, s); k = Shape(r)", "m <="),
        ("x:n[0:]", "r = Squeeze(x); k = Shape(r)", "n == 1"),
        # These fit where an open size is 1.
        ("x:n[0:] z:m[0:]", "r = Add(x, z); k = Shape(r)", "n == m"),
        ("x:n[0:2] z:5", "r = Add(x, z); k = Shape(r)", "n == 1"),
        ("x:n[0:] z:(n[0:] + 1)", "r = Add(x, z); k = Shape(r)", "n == 1"),
        # This is too large only towards the end of the range.
        ("x:n[0:9999]", "k = Tile(N, [4])", "n as a number"),
    ],
)
def test_a_shape_that_does_not_fold_asks(text, body, question):
    shapes = shapes_from(text)
    with pytest.raises(Undecided, match=question) as raised:
        imported(open_model(shapes, f"{body}; y = ConstantOfShape(k)"), shapes)
    assert raised.value.__notes__[0].startswith("node ")


def test_a_shape_from_data_is_no_question_about_sizes():
    body = "n = Size(x); r = Range(0, n, 1); a = ReduceSum(r); b = ArgMax(x); c = Add(a, b)"
    shapes = shapes_from("x:n[1:]")
    with pytest.raises(UnsupportedError, match="the data of input 'x'"):
        imported(open_model(shapes, f"{body}; y = ReduceSum(x, c)"), shapes)


def test_the_option_spells_any_name():
    names = (
        "x",
        "max_x",
        "2x",
        "a b",
        "past + 1",
        'é"(',
        "n:0=%41",
        "Dimension.0",
        "min",
        "floordiv",
    )
    for size in (symbol(name, 0, 9) for name in names):
        shapes = {
            "a:0": (2, size, size, 3),
            "b (": (least(size, 4), 2 * ((size + 1) // 2)),
            "c": (),
        }
        assert parse_shapes(shapes_text(shapes)) == shapes
    assert parse_shapes("f(:2 g(x):1=3") == {"f(": (2,), "g(x)": KnownInput.of((1,), [3])}


@pytest.mark.parametrize(
    "size", ["n", "n[3:1]", "(n[0:4] +)", "(n[0:4] 2)", "(n[0:4]", "n[1:1:1]", "n[0:2]=1"]
)
def test_the_option_refuses_a_bad_size(size):
    with pytest.raises(OptionError, match="import-onnx: "):
        parse_shapes(f"x:{size}")
