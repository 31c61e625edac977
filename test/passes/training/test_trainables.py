"""Which variables train by default, how names and globs change that, and the warnings."""

import numpy as np
import pytest
from helpers.onnx_models import f32, i64, model_of, noise, op
from helpers.training import imported_for, program, transformed

from abele.dialects import graph
from abele.dialects.graph.expr import concat
from abele.dialects.names import to_words
from abele.passes.analysis.variables import variables_of
from abele.passes.training.trainables.choose import ChooseTrainablesPass, judge_variables
from abele.passes.training.trainables.lookalikes import training_warnings
from abele.support.errors import ModelError

ANGLES = np.arange(8)[:, None] / [1, 10]
SINUSOIDS = f32(np.concatenate([np.sin(ANGLES), np.cos(ANGLES)], 1))

# Whether it trains, the reason, and whether that is a guess.
WEIGHT, LIKELY_WEIGHT = (True, "a weight", False), (True, "a weight", True)
CONSTANT, SCALAR = (False, "a constant", False), (False, "a scalar constant", True)
LEARNED, STATISTIC = (True, "a learned scalar", True), (False, "a running statistic", False)
MASK, TABLE = (False, "a mask", False), (False, "a folded position table", True)
BIAS = False, "a mask or a folded bias of attention", True
INPUT = False, "an input's mean or deviation", True
UNREACHED = False, "no gradient reaches it", False


def softmax(x):
    return x.wrap(graph.SoftmaxOp(x.value, x.rank - 1))


def heads(x):
    return x.unsqueeze(1).broadcast((x.shape[0], 3, 8, 4))


def rotary_angles(x, v):
    angles = x.positions(1).cast(x.dtype) * v
    return x * concat([angles, angles], 1).apply(graph.CosOp)


def layer(x, outputs=4):
    return x.matmul(x.like(1, (4, outputs)))


def attention(x, change):
    return softmax(change(x.matmul(x, False, True))).matmul(x)


def by_batch(x):
    """A product whose last axis counts the rows of the batch."""
    rows = x.reshape(x.shape[0], 32)
    return rows.matmul(rows, False, True)


def integer_layer(x):
    steps, weights = x.cast(np.dtype("i2")), x.like(1, (4, 4)).cast(np.dtype("i1"))
    return x.wrap(graph.MatmulOp(steps.value, weights.value, dtype=np.dtype("i4"))).cast(x.dtype)


USES = {
    "scale": (lambda x, v: x * v, f32(0.5), SCALAR),
    "epsilon": (lambda x, v: x.mean([2]) + v, f32([1e-5]), CONSTANT),
    "exponent": (lambda x, v: x**v, f32(2), CONSTANT),
    "half of gelu": (lambda x, v: x * v * (x.apply(graph.ErfOp) + 1), f32(0.5), CONSTANT),
    "root of a head's width": (lambda x, v: attention(x, lambda s: s / v), f32(8), CONSTANT),
    "temperature": (lambda x, v: softmax(by_batch(x) / v), f32(2), SCALAR),
    "logarithm": (lambda x, v: layer(x) * v.apply(graph.ExpOp), f32(2.6), LEARNED),
    "shut gate": (lambda x, v: x + layer(x) * v, f32([0]), LEARNED),
    "shift of similarities": (lambda x, v: by_batch(x) + v, f32([-10]), SCALAR),
    "bias": (lambda x, v: layer(x) + v, noise(4), WEIGHT),
    "norm's scale": (lambda x, v: x / (x * x).mean([2]).sqrt() * v, noise(4), WEIGHT),
    "input's mean": (lambda x, v: layer(x - v), noise(4), INPUT),
    "input's deviation": (lambda x, v: layer(x / v), noise(4), INPUT),
    "inverse deviation": (lambda x, v: layer((x - 0.5) * v), noise(4), INPUT),
    "scale of colours": (lambda x, v: layer(heads(x) * v), noise(3, 1, 1), INPUT),
    "scale of integers": (
        lambda x, v: integer_layer(x) * (x.mean([2]) * v),
        noise(4),
        (False, "a quantisation scale", False),
    ),
    "class weights": (
        lambda x, v: softmax(layer(x)).apply(graph.LogOp) * v,
        noise(4),
        (False, "a loss's class weights", True),
    ),
    "gain of each place": (lambda x, v: heads(x) * v, noise(3, 8, 4), LIKELY_WEIGHT),
    "bias of one output": (lambda x, v: x.matmul(x.like(1, (4, 1))) + v, f32([0]), WEIGHT),
    "slope": (lambda x, v: x.where(x > 0, x * v), f32([0.25]), WEIGHT),
    "gain": (lambda x, v: layer(x * v), f32([1, 1, 1, 1]), LIKELY_WEIGHT),
    "class token": (
        lambda x, v: concat([v.broadcast((x.shape[0], 1, 4)), x], 1),
        noise(1, 1, 4),
        LIKELY_WEIGHT,
    ),
    "learned positions": (lambda x, v: x + v, noise(1, 8, 4), LIKELY_WEIGHT),
    "positions from zero": (lambda x, v: x + v, np.zeros((1, 8, 4), "f4"), LIKELY_WEIGHT),
    "sinusoids": (lambda x, v: x + v, SINUSOIDS[None], TABLE),
    "rotary table": (lambda x, v: heads(x) * v, noise(1, 1, 8, 4), TABLE),
    "rotary frequencies": (rotary_angles, f32([1, 0.1]), TABLE),
    "attention bias": (lambda x, v: softmax(x.matmul(x, False, True) / 2 + v), noise(8, 8), BIAS),
    "mask": (lambda x, v: x + v, np.triu(np.full((8, 4), -np.inf, "f4"), 1), MASK),
    "bias of classes": (lambda x, v: softmax(x.matmul(x.like(1, (4, 4))) + v), noise(1, 4), WEIGHT),
    "variance": (lambda x, v: x / (v + 1e-5).sqrt(), f32([1] * 4), STATISTIC),
    "mean": (lambda x, v: (x - v) / (x.like([1, 2, 3, 4]) + 1e-5).sqrt(), noise(4), STATISTIC),
    "target": (lambda x, v: (x - v) * (x - v), noise(4), LIKELY_WEIGHT),
    "rounded": (lambda x, v: x * v.apply(graph.RoundOp), noise(4), UNREACHED),
    "threshold": (lambda x, v: x.where(x > v), noise(4), UNREACHED),
    "indices": (lambda x, v: x.gather([v], 1), i64([1, 0]), (False, "not floats", False)),
}


@pytest.mark.parametrize("name", USES)
def test_the_default_goes_by_use_whatever_the_batch_size(name):
    formula, array, expected = USES[name]
    for rows in (1, 2, 3, 4, 8):
        module = program(formula, {"v": array}, {"x": noise(rows, 8, 4)}, trainable=False)
        (verdict,) = judge_variables(module).values()
        assert (verdict.trains, verdict.reason, verdict.is_guess) == expected, rows


@pytest.mark.parametrize(
    ("train", "freeze", "named"),
    [
        ([], [], {"gain", "mean", "scale"}),
        (["*"], [], {"mean", "scale"}),
        (["*", "scale"], ["mean"], set()),
        ([], ["gain", "mean"], {"scale"}),
        (["w"], [], set()),
    ],
)
def test_one_warning_names_the_guesses_that_the_user_has_left_open(train, freeze, named):
    weights = {"w": noise(4, 4), "mean": noise(4), "gain": noise(4), "scale": f32(3)}
    module = program(
        lambda x, w, mean, gain, scale: (x - mean).matmul(w) * gain * scale,
        weights,
        {"x": noise(2, 4)},
        trainable=False,
    )
    found = training_warnings(module, judge_variables(module, train, freeze))
    assert len(found) == bool(named)
    assert {name for name in weights if repr(name) in "".join(found)} == named


def network():
    nodes = [
        op("BatchNormalization", "x bn.scale bn.bias bn.mean bn.var", "a"),
        op("Gemm", "a w[0] w0", "b"),
        op("Mul", "b {a,b}", "c"),
        op("ReduceSum", "c", "loss"),
    ]
    vectors = {name: noise(2) ** 2 for name in ("bn.scale", "bn.bias", "bn.mean", "bn.var", "w0")}
    others = {"w[0]": noise(2, 2), "{a,b}": f32(2)}
    return imported_for(
        "training", model_of(nodes, {"x": noise(3, 2)}, "loss", **vectors, **others)
    )


def chosen(train=(), freeze=()):
    module = transformed(network(), ChooseTrainablesPass(to_words(train), to_words(freeze)))
    return {op.variable_name for op in variables_of(module).values() if op.trainable}


@pytest.mark.parametrize(
    ("train", "freeze", "wanted"),
    [
        ([], [], {"bn.scale", "bn.bias", "w[0]", "w0"}),
        (["bn.*"], [], {"bn.scale", "bn.bias"}),
        (["w[0]"], [], {"w[0]"}),
        (["w[0-9]"], [], {"w0"}),
        (["{a,b}", "*.mean"], [], {"{a,b}", "bn.mean"}),
        ([], ["bn.*", "w[0]"], {"w0"}),
        (["*"], ["w*"], {"bn.scale", "bn.bias"}),
        (["w0"], ["*"], {"w0"}),
    ],
)
def test_names_and_globs(train, freeze, wanted):
    assert chosen(train, freeze) == wanted


@pytest.mark.parametrize(
    ("train", "freeze", "message"),
    [
        (["bn.scal"], [], "'bn.scal' matches no weight to train; did you mean 'bn.scale'"),
        ([], ["head.*"], "matches no weight to freeze"),
        ([], ["*"], "no weight would train"),
    ],
)
def test_choices_that_make_no_sense_are_refused(train, freeze, message):
    with pytest.raises(ModelError, match=message):
        chosen(train, freeze)


def warnings(formula, train=(), **weights):
    module = program(formula, weights, {"x": i64([0, 1])}, trainable=False)
    return training_warnings(module, judge_variables(module, train))


def test_a_bias_of_several_layers_was_probably_merged():
    nodes = [op("Gemm", "x w b", "h"), op("Gemm", "h w b")]
    module = imported_for(
        "training", model_of(nodes, {"x": noise(2, 3)}, w=noise(3, 3), b=noise(3))
    )
    merged_matrix, merged_bias = training_warnings(module, judge_variables(module))
    assert merged_matrix.startswith("'w' is the matrix of 2 layers, such as 'Gemm_0' and 'Gemm_1'")
    assert merged_bias.startswith("'b' is the bias of 2 layers")
    assert merged_bias.endswith("optimize=False")


def test_the_steps_of_a_recurrent_node_are_one_layer():
    weights = {"w": noise(1, 8, 4), "r": noise(1, 8, 2), "b": noise(1, 16)}
    model = model_of([op("LSTM", "x w r b", hidden_size=2)], {"x": noise(3, 2, 4)}, **weights)
    module = imported_for("training", model)
    assert training_warnings(module, judge_variables(module)) == []


def test_a_transposed_copy_is_a_twin_but_a_tied_table_is_fine():
    def untied(x, table, head):
        return table.gather([x], 0).matmul(head)

    table = noise(20, 9)
    (warning,) = warnings(untied, table=table, head=table.T.copy())
    assert warning.startswith("'head' looks like a transposed copy of 'table'")
    assert not warnings(untied, table=table, head=noise(9, 20))
    assert not warnings(lambda x, table: untied(x, table, table.transpose(1, 0)), table=table)


def test_asking_for_a_weight_that_gets_no_gradient_is_a_warning():
    found = warnings(lambda x, a, b: a + b.apply(graph.FloorOp), ["a", "b"], a=noise(2), b=noise(2))
    assert found == ["'b' will not change, as no gradient reaches it"]
