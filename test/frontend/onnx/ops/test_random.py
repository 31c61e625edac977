"""The random ops: their distributions, and what the numbers depend on."""

from math import erf, sqrt

import numpy as np
import onnx
import pytest
from helpers.onnx_models import assert_same, f32, graph_of, i64, imported, interpret, model_of, op
from helpers.training import transformed
from ml_dtypes import bfloat16
from onnx import TensorProto, helper

import abele
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.training.expand_random import ExpandRandomPass
from abele.support.dims import symbol

COUNT = 40_000
TRUE = np.array(True)
FLOATS = [np.dtype(kind) for kind in (np.float16, bfloat16, np.float32, np.float64)]


def drawn(kind, x=None, **attributes):
    inputs = {} if x is None else {"x": x}
    model = model_of([op(kind, " ".join(inputs), **attributes)], inputs, opset=22)
    return interpret(model, inputs)["y"]


def assert_frequencies(hits, probabilities):
    """Along the first axis, within five deviations of a binomial count."""
    deviation = np.sqrt(np.multiply(probabilities, np.subtract(1, probabilities)) / len(hits))
    assert (abs(hits.mean(0) - probabilities) <= 5 * deviation).all()


def assert_unrelated(rows):
    correlations = np.corrcoef(np.reshape(rows, (len(rows), -1))) - np.eye(len(rows))
    assert abs(correlations).max() < 5 / sqrt(np.size(rows[0]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_uniform_numbers_fill_their_half_open_interval(dtype):
    y = drawn("RandomUniformLike", np.zeros((200, 200), dtype), low=-2.0, high=6.0)
    assert (y.shape, y.dtype) == ((200, 200), dtype)
    assert -2 <= y.min() < y.max() < 6
    assert_frequencies(y.reshape(-1, 1) < [-1, 0, 1], np.array([1, 2, 3]) / 8)
    assert dtype != np.float64 or len(np.unique(y)) == COUNT


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_normal_numbers(dtype):
    element = helper.np_dtype_to_tensor_dtype(dtype)
    y = drawn("RandomNormal", shape=[200, 200], mean=3.0, scale=0.5, dtype=element)
    assert y.dtype == dtype
    points = np.arange(-3, 3.5, 0.5)
    below = [(1 + erf(point / sqrt(2))) / 2 for point in points]
    assert_frequencies(y.reshape(-1, 1) < 3 + 0.5 * points, below)
    assert_unrelated([y[:-1, :-1], y[1:, :-1], y[:-1, 1:]])


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_a_like_op_takes_only_the_shape(shape):
    y = drawn("RandomNormalLike", np.zeros(shape, np.int8), dtype=TensorProto.FLOAT16)
    assert (y.shape, y.dtype) == (shape, np.float16)


def test_bernoulli_gives_ones_with_the_probability():
    p = f32([0, 0.1, 0.7, 1])
    y = drawn("Bernoulli", np.tile(p, (COUNT, 1)), dtype=TensorProto.BOOL)
    assert y.dtype == bool
    assert_frequencies(y, p)


def test_multinomial_follows_each_rows_softmax():
    shares = np.array([[0, 0.2, 0.8, 0], [0.5, 0, 0.1, 0.4], [1, 0, 0, 0]])
    logits = np.where(shares > 0, np.log(shares + 1e-30) + 500, -np.inf)
    logits[1, 1], logits[2] = np.nan, -np.inf
    y = drawn("Multinomial", f32(logits), sample_size=COUNT)
    assert (y.shape, y.dtype) == ((3, COUNT), np.int32)
    assert_frequencies(y.T[..., None] == np.arange(4), shares)


@pytest.mark.parametrize(
    ("kind", "x", "attributes", "message"),
    [
        ("RandomNormalLike", i64([1]), {}, "its dtype must be a float type, got int64"),
        ("RandomUniform", None, {"shape": [-1]}, r"node .* \(RandomUniform\)"),
        ("Multinomial", f32([1]), {}, "must be a matrix"),
        ("Multinomial", f32([[]]), {}, "must have a class"),
        ("Multinomial", f32([[1]]), {"sample_size": 0}, "at least 1, got 0"),
    ],
)
def test_bad_nodes_are_refused(kind, x, attributes, message):
    with pytest.raises(abele.ModelError, match=message):
        drawn(kind, x, **attributes)


@pytest.mark.parametrize(("switch", "fed"), [("on", False), ("fed", True), ("fed", False)])
def test_dropout_follows_training_mode_in_inference(switch, fed):
    inputs = {"x": np.full(COUNT, 3, np.float32), "fed": np.array(fed)}
    nodes = [op("Dropout", f"x ratio {switch}", "y mask")]
    y, mask = interpret(
        model_of(nodes, inputs, "y mask", ratio=f32(0.25), on=TRUE), inputs
    ).values()
    drops = switch == "on" or fed
    assert_frequencies(mask, 0.75 if drops else 1)
    np.testing.assert_allclose(y, mask * (4 if drops else 3), rtol=1e-6)


def uniform(name, **attributes):
    return op("RandomUniform", "", name, shape=[1000], **attributes)


def looping(body, name, count):
    nodes = [body, op("Identity", "goes", "still")]
    return op("Loop", f"{count} _", name, body=graph_of(nodes, "i goes", f"still {body.output[0]}"))


@pytest.mark.parametrize("seed", [{}, {"seed": 0.5}])
def test_each_run_call_and_iteration_draws_anew(seed):
    # Its growing value has this loop written out.
    body = [uniform("u", **seed), op("Concat", "all u", "more", axis=0)]
    nodes = [
        looping(looping(uniform("u", **seed), "row", "three"), "nested", "two"),
        op("Loop", "two _ none", "grown", body=graph_of(body, "i goes all", "goes more")),
        *(op("Draw", "", name, domain="own") for name in "ab"),
    ]
    model = model_of(nodes, {}, "nested grown a b", two=i64(2), three=i64(3), none=f32([]))
    opsets = list(model.opset_import)
    model.functions.append(
        helper.make_function("own", "Draw", [], ["u"], [uniform("u", **seed)], opsets)
    )
    model.opset_import.append(helper.make_opsetid("own", 1))
    module, read = imported(model)
    interpreter = Interpreter(module, read.bound)
    runs = [y.reshape(-1, 1000) for _ in range(2) for y in interpreter.run({}).values()]
    assert_unrelated(np.concatenate(runs).reshape(20, 1000))


def test_a_node_draws_the_same_whatever_else_is_imported():
    model = model_of([uniform("a"), uniform("b")], {}, "a b")
    both = interpret(model, {})
    assert_unrelated([*both.values()])
    np.testing.assert_array_equal(interpret(model, {}, fetch=["b"])["b"], both["b"])


def test_a_nodes_own_seed_takes_the_place_of_the_sessions():
    nodes = [uniform("a", seed=0.25), uniform("b", seed=0.25), uniform("c", seed=0.5), uniform("d")]
    model = model_of(nodes, {}, "a b c d")
    (a, b, c, d), other = (abele.InferenceSession(model, seed=n).run(None, {}) for n in (0, 1))
    np.testing.assert_array_equal([b, other[0]], [a, a])
    assert_unrelated([a, c, d, other[3]])


@pytest.mark.parametrize("expands", [False, True])
def test_open_sizes_draw_what_static_ones_do(expands):
    kinds = "RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"
    nodes = [*(op(kind, "x", kind) for kind in kinds), op("Dropout", "x _ on", "y")]
    model = model_of(nodes, {"x": f32([[0]])}, " ".join([*kinds, "y"]), on=TRUE)
    for name, dimension in zip("NC", model.graph.input[0].type.tensor_type.shape.dim, strict=True):
        dimension.dim_param = name
    module, read = imported(model, {"x": (symbol("N", 0, 8), symbol("C", 1, 40))})
    module = transformed(module, *[ExpandRandomPass()] * expands)
    for shape in (0, 3), (1, 1), (8, 40), (3, 17):
        inputs = {"x": np.full(shape, 0.5, np.float32)}
        assert_same(Interpreter(module, read.bound).run(inputs), interpret(model, inputs))


NOISY = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["" : 20]>
noisy (float[N, 64] x, int64[N] picks) => (float[N, 64] y, float[N, 64] picked) {
    noise = RandomUniformLike(x)
    y = Add(x, noise)
    picked = Gather(x, picks)
}""")


def run(session, rows=4, pick=0):
    return session.run(["y"], {"x": np.zeros((rows, 64), "f"), "picks": np.full(rows, pick)})[0]


@pytest.mark.parametrize(
    "options", [{"threads": 2, "fuse": False}, {"micro_batches": 2}, {"memory": "300MiB"}], ids=str
)
def test_a_seed_gives_one_sequence_of_runs(options):
    with (
        abele.InferenceSession(NOISY, abele.Options(threads=1), seed=7) as plain,
        abele.InferenceSession(NOISY, abele.Options(**options), seed=7) as other,
    ):
        runs = [run(plain) for _ in range(3)]
        np.testing.assert_array_equal([run(other) for _ in runs], runs)
    assert_unrelated(runs)


def test_programs_share_the_count_of_runs_and_a_failed_run_is_not_counted():
    with abele.InferenceSession(NOISY) as plain, abele.InferenceSession(NOISY) as other:
        runs = [run(plain) for _ in range(3)]
        np.testing.assert_array_equal(run(other), runs[0])
        with pytest.raises(abele.InputError, match="index 9"):
            run(other, pick=9)
        np.testing.assert_array_equal(run(other, rows=600)[:4], runs[1])
        np.testing.assert_array_equal(run(other), runs[2])


def test_the_command_takes_a_seed_and_each_batch_is_a_run(abele_cli, tmp_path):
    model, inputs, outputs = (tmp_path / name for name in ("m.onnx", "x.npz", "y.npz"))
    onnx.save(NOISY, model)
    np.savez(inputs, x=np.zeros((8, 64), "f"), picks=np.zeros(8, int))
    flags = "--input", inputs, "--output", outputs, "--batch-size", 4, "--seed", 7
    abele_cli("run", model, *flags).check()
    with abele.InferenceSession(NOISY, seed=7) as session, np.load(outputs) as written:
        np.testing.assert_array_equal(written["y"], np.concatenate([run(session), run(session)]))


@pytest.mark.parametrize("is_ir", [False, True])
def test_training_resumes_its_noise_and_gradients_see_the_same(is_ir, tmp_path):
    nodes = [op("RandomUniformLike", "w", "u"), op("Mul", "w u", "y"), op("ReduceSum", "y", "loss")]
    onnx.save(model_of(nodes, {}, "loss u", w=np.ones(100, "f")), path := tmp_path / "m.onnx")
    if is_ir:
        text = abele.InferenceSession(path).ir(after="import-onnx")
        (path := tmp_path / "m.mlir").write_text(text)

    def opened(seed):
        options = abele.Options(recompute=True)
        kept = {"trainable": ["w"], "fetch": ["u", "w.grad"]}
        return abele.TrainingSession(path, "loss", abele.SGD(0.1), options, seed=seed, **kept)

    with opened(1) as session, opened(2) as resumed:
        first = session.step({})
        session.save_checkpoint(tmp_path / "state")
        session.evaluate({})
        second = session.step({})
        assert_unrelated([first["u"], second["u"], resumed.step({})["u"]])
        resumed.load_checkpoint(tmp_path / "state")
        np.testing.assert_array_equal([resumed.step({})["u"], second["w.grad"]], [second["u"]] * 2)
