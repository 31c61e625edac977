"""Sessions on models whose sizes come from data: compiled runs, repeats, and refusals."""

import numpy as np
import onnx
import pytest
from helpers.onnx_models import (
    assert_same,
    f32,
    i64,
    interpret,
    model_of,
    noise,
    op,
    run_onnxruntime,
)
from helpers.text_models import counting_model, text_model, with_positives

import abele

RANGE = "n = ReduceSum<keepdims = 0>(x); k = Cast<to = 7>(n); r = Range(0, k, 1);"
"""A range as long as the sum of `x`. Sums of floats are never compiled for."""


def run(session, inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def of_sum(body):
    return text_model("float[2] x", RANGE + body)


def summing_to(total):
    return {"x": f32([total, 0])}


@pytest.mark.parametrize(
    "body",
    [
        "c = Compress<axis = 0>(x, mask); t = Transpose(c); w = Transpose(x); a = Neg(w);"
        "y = Concat<axis = 1>(a, t)",
        "r = Relu(x); s = Sign(r); y, first, inverse, counts = Unique<axis = 0, sorted = 0>(s)",
    ],
)
def test_one_program_serves_every_count(body):
    session = abele.InferenceSession(
        model := counting_model(body), abele.Options(check_writes=True)
    )
    for count in (6, 0, 1, 3):
        assert_same(run(session, inputs := with_positives(count)), run_onnxruntime(model, inputs))
    assert session.compilations == 1


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression_keeps_the_boxes_that_onnxruntime_keeps(centered):
    model = text_model(
        "float[2, 40, 4] boxes, float[2, 3, 40] scores, int64[1] most, float[1] iou, float[1] low",
        f"y = NonMaxSuppression<center_point_box = {centered}>(boxes, scores, most, iou, low)",
    )
    session, rng = abele.InferenceSession(model), np.random.default_rng(0)
    for most, iou, low in [(40, 1, -1), (0, 0.5, 0), (1, 0.5, 0.2), (9, 0.1, 0.3), (99, 0, 2)]:
        inputs = {"boxes": f32(rng.integers(0, 6, (2, 40, 4))), "most": i64([most])}
        inputs |= {"scores": f32(rng.integers(0, 9, (2, 3, 40)) / 8), "iou": f32([iou])}
        inputs |= {"low": f32([low])}
        want = run_onnxruntime(model, inputs)
        assert_same(run(session, inputs), want)
        assert_same(interpret(model, inputs), want)
    assert session.compilations == 1


def test_a_size_that_outgrows_its_rung_repeats_the_run_with_the_same_draws():
    model = of_sum("a = RandomUniformLike(x); f = Cast<to = 1>(r); y = Concat<axis = 0>(a, f)")
    short, long = (abele.InferenceSession(model, seed=3) for _ in range(2))
    for total in (512, 513, 7, 2048):
        (got,), (drawn,) = long.run(None, summing_to(total)), short.run(None, summing_to(0))
        np.testing.assert_array_equal(got, [*drawn, *range(total)])
    assert (short.compilations, long.compilations) == (1, 2)


def test_a_rank_that_depends_on_a_count_gets_a_program_for_each_case():
    session = abele.InferenceSession(model := of_sum("y = Squeeze(r)"))
    for total in (5, 1, 0, 9, 1, 600, 0, 2):
        assert_same(run(session, inputs := summing_to(total)), run_onnxruntime(model, inputs))
    assert session.compilations == 4


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(r, [1, 2, 3])",
        "m = ReduceMax<keepdims = 0>(x); j = Cast<to = 7>(m); s = Range(0, j, 1); y = Add(r, s)",
    ],
)
def test_a_size_of_one_broadcasts(body):
    session = abele.InferenceSession(model := of_sum(body))
    for x in ([3, 0], [3, -2], [3, 0], [1, 0], [3, -2]):
        assert_same(run(session, inputs := {"x": f32(x)}), run_onnxruntime(model, inputs))
    assert session.compilations == 2


def test_branches_of_different_ranks_each_get_a_program():
    model = of_sum("""c = Greater(n, 0.0); y = If(c) <then_branch = a () => (p) { p = Neg(x) },
        else_branch = b () => (q) { q = Neg(n) }>""")
    session = abele.InferenceSession(model)
    for total in (2, -1, 3, -4):
        assert_same(run(session, inputs := summing_to(total)), run_onnxruntime(model, inputs))
    assert session.compilations == 2


def test_an_input_that_is_a_length_soon_needs_no_more_programs():
    model = text_model("int64 n", "y = Range(0, n, 1)")
    session = abele.InferenceSession(model)
    for length in range(12):
        np.testing.assert_array_equal(session.run(None, {"n": i64(length)})[0], range(length))
    assert session.compilations == 4


@pytest.mark.parametrize(
    ("body", "total", "message"),
    [
        ("s = Unsqueeze(k, [0]); y = ConstantOfShape(s)", -3, r"ConstantOfShape.*got -3"),
        ("y = Identity(r)", 9e11, "no program for a size of 899"),
        ("y = Identity(r)", 1e18, r"Range.*its length must lie in"),
        ("s = Unsqueeze(k, [0]); y, at = TopK(x, s)", 3, r"k must lie in \[0, 2\], got 3"),
        ("y = Add(r, [1, 2, 3])", 2, "must match another must be 3, got 2"),
        ("y = Reshape(r, [-1, 2])", 5, "elements in its shape must be 5, got 4"),
    ],
)
def test_a_wrong_size_is_an_input_error(body, total, message):
    session = abele.InferenceSession(of_sum(body))
    with pytest.raises(abele.InputError, match=message):
        session.run(None, summing_to(total))


def test_a_size_that_outgrows_the_budget_is_refused(tmp_path):
    onnx.save(of_sum("y = Identity(r)"), path := tmp_path / "m.onnx")
    session = abele.InferenceSession(path, abele.Options(memory="300MiB"))
    with pytest.raises(abele.BudgetError):
        session.run(None, summing_to(1 << 26))
    np.testing.assert_array_equal(session.run(None, summing_to(3))[0], range(3))


@pytest.mark.parametrize("assigns_first", [False, True])
def test_a_run_can_be_repeated_until_it_changes_state(assigns_first, tmp_path):
    steps = [
        'graph.bind %n to "n" in [0, 4] : tensor<i64>',
        "graph.assign @last, %n : tensor<i64>",
    ]
    (path := tmp_path / "m.mlir").write_text(f"""
        graph.variable @last : tensor<i64> = dense<0>
        func.func @main() {{
          %n = exchange.host_load "n" : tensor<i64>
          {" ".join(steps[::-1] if assigns_first else steps)}
          %y = graph.iota : tensor<?xi64, #graph.dims<n[0:4]>>
          exchange.host_store "y", %y : tensor<?xi64, #graph.dims<n[0:4]>>
          func.return
        }}""")
    session = abele.InferenceSession(path)
    assert session.run(None, {"n": i64(4)})[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(abele.InputError, match=r"'n' must lie in \[0, 4\], got 5") as stop:
        session.run(None, {"n": i64(5)})
    assert stop.value.is_repeatable != assigns_first


@pytest.mark.parametrize("options", [{}, {"phases": 2}])
def test_training_on_the_rows_that_data_selects(options):
    nodes = [
        op("MatMul", "x w", "h"),
        op("Gather", "x first", "v", axis=1),
        op("Greater", "v zero", "mask"),
        op("Compress", "h mask", "c", axis=0),
        op("MatMul", "c u", "d"),
        op("ReduceSumSquare", "d", keepdims=0),
    ]
    w, u = noise(2, 3), noise(3, 2)
    model = model_of(nodes, with_positives(0), {"y": f32(0)}, w=w, u=u, first=i64(0), zero=f32(0))
    session = abele.TrainingSession(
        model, loss="y", optimizer=abele.SGD(lr=0.001), options=abele.Options(**options)
    )
    for count in (3, 0, 6, 1):
        x = (inputs := with_positives(count))["x"]
        d = (rows := x[x[:, 0] > 0]) @ w @ u
        np.testing.assert_allclose(session.step(inputs)["loss"], (d * d).sum(), rtol=1e-4)
        w, u = w - 0.002 * rows.T @ d @ u.T, u - 0.002 * (rows @ w).T @ d
