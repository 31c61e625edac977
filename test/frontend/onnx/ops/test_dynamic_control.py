"""Loops of any length, and branches that do not fit: one import, many runs, against onnxruntime."""

import os
import signal
import threading

import numpy as np
import onnx
import pytest
from helpers.onnx_models import (
    assert_same,
    f32,
    i64,
    imported,
    model_of,
    noise,
    op,
    run_onnxruntime,
)

import abele
from abele.dialects.module import new_module
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.onnx.import_pass import ImportOnnxPass
from abele.frontend.onnx.model import read_model
from abele.passes.verify import check_module
from abele.support.dims import Undecided, symbol
from abele.support.errors import (
    CompilerWarning,
    InputError,
    ModelError,
    NeedsElementsError,
    UnsupportedError,
)

N, B = symbol("n", 0, 16), symbol("b", 0, 4)
YES, NO = np.array(True), np.array(False)


def parsed(signature, nodes, functions="", **weights):
    header = '<ir_version: 10, opset_import: ["": 20, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} case {signature} {{ {nodes} }} {functions}")
    numbers = {"zero": i64(0), "one": i64(1), "yes": YES, "endless": i64(2**63 - 1), **weights}
    used = set(f"{nodes}".replace("(", " ").replace(")", " ").replace(",", " ").split())
    tensors = (onnx.numpy_helper.from_array(x, name) for name, x in numbers.items() if name in used)
    model.graph.initializer.extend(tensors)
    return model


def agree(model, feeds, shapes=None):
    """Checks one import on all the feeds, and gives the names of its ops."""
    module, read = imported(model, shapes)
    check_module(module)
    for feed in feeds:
        assert_same(Interpreter(module, read.bound).run(feed), run_onnxruntime(model, feed))
    return [op.name for op in module.walk()]


def agree_compiled(model, feeds, **options):
    with abele.InferenceSession(model, abele.Options(threads=1, **options)) as session:
        for feed in feeds:
            want = run_onnxruntime(model, feed)
            assert_same(dict(zip(want, session.run(None, feed), strict=True)), want)
        assert not session.fixed_sizes
        return session.compilations


def doubling(trips="m", condition="c", emits=False):
    """A loop that adds a half and the trip's number to `x`, until its sum is 100."""
    return parsed(
        f"(int64 m, bool c, float[2] x) => (y {', all' * emits})",
        f"""y {", all" * emits} = Loop({trips}, {condition}, x) <body = b (int64 i, bool go,
            float[2] s) => (bool more, float[2] t {", float[2] row" * emits}) {{
            f = Cast<to = 1>(i) grown = Mul(s, rate) t = Add(grown, f) row = Neg(t)
            sum = ReduceSum<keepdims = 0>(t) more = Less(sum, most) }}>""",
        rate=f32(1.5),
        most=f32(100),
        five=i64(5),
    )


DOUBLINGS = [
    {"m": i64(m), "c": c, "x": f32([x, 2 * x])}
    for m, c, x in [(3, YES, 1), (0, YES, 1), (-2, YES, 1), (9, NO, 1), (99, YES, 1), (99, YES, 70)]
]


@pytest.mark.parametrize("trips", ["m", "five", "endless", '""'])
@pytest.mark.parametrize("condition", ["c", "yes"])
def test_a_loop_ends_by_its_count_or_its_condition(trips, condition):
    assert agree(doubling(trips, condition), DOUBLINGS).count("scf.while") == 1


@pytest.mark.parametrize("trips", ["m", "five", "endless"])
def test_scan_outputs_have_a_row_for_each_trip(trips):
    assert agree(doubling(trips, emits=True), DOUBLINGS).count("graph.bind") == 1


def test_scan_outputs_that_outgrow_a_program_get_the_next():
    feeds = [{"m": i64(m), "c": YES, "x": f32([-1e3, -1e3])} for m in (3, 0, 40, 512, 5000, 7)]
    assert agree_compiled(doubling(emits=True), feeds) == 2


def test_a_body_may_slice_by_its_trip():
    model = parsed(
        "(float[4, 2] x) => (y)",
        """y = Loop(three, yes) <body = b (int64 i, bool go) => (bool on, float[1, 2] row) {
            start = Unsqueeze(i, axes) stop = Add(start, one) row = Slice(x, start, stop, axes)
            on = Identity(go) }>""",
        three=i64(3),
        axes=i64([0]),
    )
    agree(model, [{"x": noise(4, 2)}])


def counting(test, start=0, step=1, trips="endless"):
    """A recurrence as TensorFlow exports it, whose condition tests a counter of its own."""
    return parsed(
        "(float[n, 2] x) => (y, all)",
        f"""shape = Shape<end = 1>(x) length = Squeeze(shape)
        end, y, all = Loop({trips}, yes, start, h) <body = b (int64 i, bool go, int64 t,
            float[2] s) => (bool more, int64 u, float[2] next, float[2] row) {{
            given = Gather(x, i) sum = Add(s, given) next = Tanh(sum) row = Identity(next)
            u = Add(t, step) {test} }}>""",
        start=i64(start),
        step=i64(step),
        h=noise(2),
        six=i64(6),
    )


@pytest.mark.parametrize(
    ("test", "start", "step"),
    [
        ("more = Less(u, six)", 0, 1),
        ("more = Less(u, six)", 9, 1),
        ("more = LessOrEqual(t, six)", -3, 2),
        ("more = Greater(u, zero)", 10, -3),
        ("a = GreaterOrEqual(u, six) more = Not(a)", 0, 2),
        ("a = Less(u, six) c = Less(i, one) more = And(a, c)", 0, 1),
        ("a = Equal(u, six) more = Not(a)", 0, 2),
        ("a = Mul(u, u) more = Less(a, six)", 0, 1),
    ],
)
def test_a_condition_on_counters_gives_a_trip_count(test, start, step):
    names = agree(counting(test, start, step), [{"x": noise(9, 2)}], {"x": (9, 2)})
    assert (names.count("scf.for"), names.count("graph.tanh")) == (1, 1)


@pytest.mark.parametrize("trips", ["endless", "length"])
def test_a_counter_may_run_to_an_open_size(trips):
    model, n = counting("more = Less(u, length)", trips=trips), symbol("n", 1, 2000)
    names = agree(model, [{"x": noise(n, 2)} for n in (1, 2, 1100)], {"x": (n, 2)})
    assert not {"scf.while", "graph.bind"} & set(names)


def test_a_body_that_declares_vectors_gets_them():
    model = parsed(
        "(float[4, 3] x) => (y, z)",
        """y, z = Loop(four, start) <body = b (int64[1] i, bool[1] c)
            => (bool[1] d, row, bool[1] e) {
            d = Identity(c) e = Not(c) row = Gather(x, i) }>""",
        four=i64([4]),
        start=np.array([True]),
    )
    agree(model, [{"x": noise(4, 3)}])


def nested():
    """The steps that Collatz's sequences take from each number below `m`, in a function."""
    function = """<domain: "local", opset_import: ["": 20]> Steps (start) => (count) {
        n0 = Constant<value_int = 0>() n1 = Constant<value_int = 1>()
        n2 = Constant<value_int = 2>() n3 = Constant<value_int = 3>() first = Greater(start, n1)
        end, count = Loop("", first, start, n0) <body = b (int64 j, bool g, int64 v, int64 k)
            => (bool more, int64 w, int64 l) {
            r = Mod(v, n2) odd = Equal(r, n1) l = Add(k, n1)
            w = If(odd) <then_branch = t () => (int64 up) { p = Mul(v, n3) up = Add(p, n1) },
                else_branch = e () => (int64 down) { down = Div(v, n2) }>
            more = Greater(w, n1) }> }"""
    nodes = """y = Loop(m, "", zero) <body = o (int64 i, bool go, int64 s) => (bool on, int64 u) {
        steps = local.Steps(i) u = Add(s, steps) on = Identity(go) }>"""
    return parsed("(int64 m) => (int64 y)", nodes, function)


def test_loops_nest_in_functions():
    assert agree(nested(), [{"m": i64(m)} for m in (0, 1, 8)]).count("scf.while") == 2
    agree_compiled(nested(), [{"m": i64(m)} for m in (0, 8, 3000)])


def test_a_loop_of_any_length_runs_under_a_budget():
    model = parsed(
        "(int64 m, float[1, 64] x) => (y)",
        """y = Loop(m, yes, x) <body = b (int64 i, bool go, float[1, 64] s) => (bool on, t) {
            p = MatMul(s, w) t = Tanh(p) on = Identity(go) }>""",
        w=noise(64, 64) / 8,
    )
    agree_compiled(model, [{"m": i64(m), "x": noise(1, 64)} for m in (0, 5)], memory="400MiB")


def test_a_signal_ends_a_loop_that_nothing_else_does():
    feed = {"m": i64(2**62), "c": YES, "x": f32([-1e3, -1e3])}
    with abele.InferenceSession(doubling(), abele.Options(threads=1)) as session:
        (before,) = session.run(None, DOUBLINGS[0])
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(None, feed)
        np.testing.assert_array_equal(session.run(None, DOUBLINGS[0])[0], before)


def test_scan_runs_over_an_open_length():
    model = parsed(
        "(float[b, n] x, float[b] h) => (y, all)",
        """y, all = Scan(h, x, x) <num_scan_inputs = 2, scan_input_axes = [1, 1],
            scan_input_directions = [0, 1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[b] s, float[b] p, float[b] q) => (float[b] t, float[b] row) {
            r = Mul(s, p) t = Add(r, q) row = Neg(t) }>""",
    )
    feeds = [{"x": noise(b, n), "h": noise(b)} for b, n in [(1, 1), (2, 5), (4, 16)]]
    agree(model, feeds, shapes := {"x": (B, N), "h": (B,)})
    got = Interpreter(imported(model, shapes)[0]).run({"x": noise(2, 0), "h": noise(2)})
    assert_same(got, {"y": noise(2), "all": noise(2, 0)})


def layer(kind, direction, has_lengths):
    gates, ways = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind], 1 + (direction == "bidirectional")
    outputs = "y last cell" if kind == "LSTM" else "y last"
    inputs = f"x w r bias {'lengths' if has_lengths else '_'} h"
    node = op(kind, inputs, outputs, hidden_size=2, direction=direction)
    weights = {"w": noise(ways, 2 * gates, 3), "r": noise(ways, 2 * gates, 2)}

    def feed(n, b):
        lengths = np.int32([n, 0, n // 2, 1][:b]).clip(0, n)
        return {"x": noise(n, b, 3), "h": noise(ways, b, 2), "lengths": lengths}

    model = model_of([node], feed(1, 1), outputs, bias=noise(ways, 4 * gates), **weights)
    for input, names in zip(model.graph.input, (["n", "b"], ["", "b"], ["b"]), strict=True):
        for dim, name in zip(input.type.tensor_type.shape.dim, names, strict=False):
            if name:
                dim.dim_param = name
    return model, feed, {"x": (N, B, 3), "h": (ways, B, 2), "lengths": (B,)}


@pytest.mark.parametrize("has_lengths", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_runs_over_an_open_length_and_batch(kind, direction, has_lengths):
    model, feed, shapes = layer(kind, direction, has_lengths)
    agree(model, [feed(1, 1), feed(2, 3), feed(7, 4)], shapes)
    module, read = imported(model, shapes)
    for n, b in [(0, 2), (3, 0)]:
        got, ways = Interpreter(module, read.bound).run(feed(n, b)), shapes["h"][0]
        assert got["y"].shape == (n, ways, b, 2)
        np.testing.assert_array_equal(got["last"], np.zeros((ways, b, 2), np.float32), strict=True)


def test_one_program_serves_a_recurrent_layer():
    model, feed, _ = layer("LSTM", "bidirectional", has_lengths=True)
    feeds = [feed(7, 4), feed(1, 1), feed(2, 3)]
    assert agree_compiled(model, feeds, bounds={"n": 16, "b": 4}) <= 1


def choice(condition, then, otherwise, **weights):
    return parsed(
        "(float[n] x, bool flag, int64 k) => (y)",
        f"""{condition} y = If(c) <then_branch = t () => (float[] a) {{ {then} }},
            else_branch = e () => (float[] b) {{ {otherwise} }}>""",
        nought=f32(0),
        two=i64(2),
        square=i64([2, 2]),
        **weights,
    )


ON_DATA = "sum = ReduceSum<keepdims = 0>(x) c = Greater(sum, nought)"
ON_SIZE = "size = Size(x) c = Greater(size, two)"


def fed(x, flag=YES):
    return {"x": f32(x), "flag": flag, "k": i64(0)}


@pytest.mark.parametrize("is_then", [True, False])
def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(is_then):
    arms = ["a = Reshape(x, square)", "b = Neg(x)"]
    model = choice(ON_DATA, *(arms if is_then else ["a = Neg(x)", "b = Reshape(x, square)"]))
    spared, taken = (fed([sign] * 3) for sign in ((-1, 1) if is_then else (1, -1)))
    agree(model, [spared], {"x": (3,)})
    message = rf"If_2.*its {'then' if is_then else 'else'}_branch does not fit.*Reshape_0"
    with abele.InferenceSession(model) as session, pytest.raises(InputError, match=message):
        session.run(None, taken)


def test_two_branches_that_do_not_fit_are_refused():
    model = choice(ON_DATA, "a = Reshape(x, square)", "b = Add(x, w)", w=noise(2))
    with pytest.raises(ModelError, match=r"then_branch does not fit.*Reshape.*else_branch.*Add"):
        imported(model, {"x": (3,)})


def test_a_body_that_does_not_fit_fails_only_if_it_is_entered():
    model = parsed(
        "(int64 m, float[3] x) => (y, all)",
        """y, all = Loop(m, yes, x) <body = b (int64 i, bool go, float[] s) => (bool on, t,
            float[2] row) { t = Add(s, w) row = Neg(w) on = Identity(go) }>""",
        w=noise(2),
    )
    module, read = imported(model)
    got = Interpreter(module, read.bound).run({"m": i64(0), "x": noise(3)})
    assert_same(got, {"y": noise(3), "all": noise(0, 2)})
    with pytest.raises(InputError, match=r"its body does not fit.*Add_0"):
        Interpreter(module, read.bound).run({"m": i64(1), "x": noise(3)})


def test_a_condition_on_sizes_asks_only_if_the_branches_differ():
    feeds = [fed([1] * n) for n in (0, 2, 3)]
    assert "scf.if" in agree(choice(ON_SIZE, "a = Exp(x)", "b = Neg(x)"), feeds, {"x": (N,)})
    model = choice(ON_SIZE, "a = ReduceSum<keepdims = 0>(x)", "b = Neg(x)")
    with pytest.raises(Undecided):
        imported(model, {"x": (N,)})
    assert "scf.if" not in agree(model, feeds[2:], {"x": (symbol("n", 3, 16),)})


def test_a_shape_that_a_branch_on_sizes_picks_asks_its_question():
    model = parsed(
        "(float[n] x) => (y)",
        f"""{ON_SIZE} shape = If(c) <then_branch = t () => (int64[2] a) {{ a = Identity(row) }},
            else_branch = e () => (int64[2] b) {{ b = Identity(column) }}> y = Reshape(x, shape)""",
        two=i64(2),
        row=i64([1, -1]),
        column=i64([-1, 1]),
    )
    with pytest.raises(Undecided):
        imported(model, {"x": (N,)})


def test_a_flag_is_compiled_in_before_a_size_is_narrowed():
    model = choice("c = Not(flag)", "a = Reshape(x, square)", "b = Neg(x)")
    with pytest.raises(NeedsElementsError) as error:
        imported(model, {"x": (N,)})
    assert error.value.input == "flag"


@pytest.mark.parametrize(
    "then",
    [
        "a = Concat<axis = 0>(x, x)",
        "m = Greater(x, nought) a = Compress(x, m)",
    ],
)
def test_branches_on_data_may_differ_in_size(then):
    feeds = [fed(x) for x in ([], [1], [3, -1, 2], [-3, 1])]
    assert "scf.if" in agree(choice(ON_DATA, then, "b = Neg(x)"), feeds, {"x": (N,)})
    assert agree_compiled(choice(ON_DATA, then, "b = Neg(x)"), feeds[::-1], bounds={"n": 8}) == 1


def test_in_training_branches_on_data_must_agree_in_rank():
    model = choice(ON_DATA, "a = Reshape(x, square)", "b = Neg(x)")
    with pytest.raises(UnsupportedError, match=r"If_2.*same types"):
        ImportOnnxPass("x:4", mode="training").import_into(new_module(), read_model(model))


def test_a_loop_that_is_given_no_condition_heeds_its_bodys():
    agree(doubling(condition='""', emits=True), DOUBLINGS)


def test_a_chip_runs_a_conditional_loop_and_says_what_its_estimate_counts():
    with pytest.warns(CompilerWarning, match="counts one trip"):
        agree_compiled(doubling("five"), DOUBLINGS, target="ipu-mk2")
