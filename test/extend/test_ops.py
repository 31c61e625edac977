"""Ops from `register_op`: they import, run and train, and what they lack or get wrong is named."""

from pathlib import Path

import numpy as np
import pytest
from helpers.onnx_models import noise
from helpers.small_models import parse, save
from xdsl.dialects import math
from xdsl.dialects.builtin import TensorType, f32
from xdsl.irdl import irdl_op_definition, operand_def

import abele
from abele import extend
from abele.compiler.driver import Compiler
from abele.dialects.reference.interpreter import Interpreter
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec

pytestmark = pytest.mark.usefixtures("toy")

X, W = noise(4, 3), noise(3, 3)
STEP = Path("step.mlir")


def model(call, result="float[4, 3]"):
    return parse(f"g (float[4, 3] x) => ({result} y) {{ h = MatMul(x, w) y = {call} }}", w=W)


def step(call, **options):
    """The loss and the weight's gradient, from the IR of a step after fusion."""
    training = TrainingSpec("mse", abele.SGD(), fetch=("w.grad",))
    request = CompileRequest({"x": X.shape}, abele.Options(**options), training)
    STEP.write_text(Compiler(open_source(model(call))).ir(request, "graph-fuse-elementwise"))
    return Interpreter(open_source(STEP).transformed([])).run({"x": X, "labels": X})


def unit(h):
    return h / np.linalg.norm(h, axis=1, keepdims=True)


def new_op(base=extend.UnaryOp, **entries):
    @irdl_op_definition
    class NewOp(base):
        name = "new.op"

    extend.register_op(NewOp, onnx=("my", "New"), **entries)
    return NewOp


class WholeOp(extend.TensorOp):
    input = operand_def()

    def __init__(self, input):
        super().__init__([input])

    def infer_type(self):
        return self.input.type


class TotalOp(WholeOp):
    def infer_type(self):
        return TensorType(f32, [])


def test_a_kernel_takes_its_attribute_and_becomes_an_epilogue():
    session = abele.InferenceSession(model("my.Scale<factor = 3.0>(h)"))
    np.testing.assert_allclose(session.run(None, {"x": X})[0], 3 * X @ W, rtol=1e-5)
    assert "epilogue" in session.ir(after="graph-fuse-epilogues")


@pytest.mark.parametrize("micro_batches", [1, 2])
def test_a_decomposition_supplies_the_gradient_and_the_tiling(micro_batches):
    def loss(w):
        return np.mean((unit(X @ w) - X) ** 2)

    nudges = np.eye(W.size).reshape(-1, *W.shape) * 1e-6
    expected = np.reshape([(loss(W + d) - loss(W - d)) / 2e-6 for d in nudges], W.shape)
    found = step("my.Unit(h)", micro_batches=micro_batches)
    np.testing.assert_allclose(found["w.grad"], expected, atol=1e-5)
    assert ("tensor<2x1xf32>" in STEP.read_text()) == (micro_batches == 2)


@pytest.mark.parametrize("micro_batches", [1, 2])
def test_a_gradient_rule_goes_before_the_decomposition(micro_batches):
    expected = X.T @ (unit(X @ W) - X) * 2 / X.size
    found = step("my.PassOn(h)", micro_batches=micro_batches)
    np.testing.assert_allclose(found["w.grad"], expected, atol=1e-5)
    assert ("tensor<2x1xf32>" in STEP.read_text()) == (micro_batches == 2)


def test_a_loss_that_a_decomposition_computes_is_known_for_a_mean():
    def imported(**entries):
        new_op(TotalOp, decomposition=lambda op, x: x.mean([0, 1]).reshape(), **entries)
        options = abele.Options(accumulation_steps=2)
        request = CompileRequest({"x": X.shape}, options, TrainingSpec("y", abele.SGD()))
        return Compiler(open_source(model("my.New(h)", "float"))).ir(request, "graph-weigh-loss")

    assert "graph.constant 12.0" in imported()
    with pytest.raises(abele.UnsupportedError, match=r"new\.op reduces the batch"):
        imported(gradient=lambda op, site: site.g.broadcast(site.shape) / 12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("my.Scale<facter = 3.0>(h)", "node 'scale1'.*unexpected keyword argument 'facter'"),
        ("my.Unit(h, h)", "node 'unit1'.*too many positional"),
        ('my.Scale<factor = "big">(h)', "node 'scale1'.*import of toy.scale failed"),
    ],
)
def test_a_node_that_does_not_fit_is_refused(call, message):
    with pytest.raises(abele.ModelError, match=message):
        abele.InferenceSession(model(call))


def test_from_onnx_gets_tensors_and_plain_values():
    def from_onnx(x, *, mode, sizes):
        assert (mode, sizes) == ("fast", [1, 2])
        return -x

    new_op(from_onnx=from_onnx)
    source = open_source(model('my.New<mode = "fast", sizes = [1, 2]>(h)'))
    assert "graph.neg" in Compiler(source).ir(CompileRequest(), "import-onnx")


@pytest.mark.parametrize("base", [extend.UnaryOp, WholeOp])
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("operand", ["h", "w"], ids=["of data", "of a constant"])
def test_a_missing_kernel_is_named(base, fuse, operand):
    new_op(base)
    message = r"new1: new\.op has no kernel or decomposition; .* abele\.extend\.register_op"
    with pytest.raises(abele.UnsupportedError, match=message):
        abele.InferenceSession(model(f"my.New({operand})", "float[N, 3]"), abele.Options(fuse=fuse))


def test_a_missing_gradient_is_named():
    new_op(kernel=lambda emit, op, x: x)
    with pytest.raises(abele.UnsupportedError, match=r"new\.op has no gradient rule; .*gradient="):
        step("my.New(h)")


def test_missing_semantics_are_named(abele_opt):
    path = save(model("my.Unit(h)"), "m.onnx")
    outcome = abele_opt(path, "-p", "graph-decompose", "--check-numerics")
    outcome.refused(1, "toy.unit has no reference semantics", "semantics=")


def test_a_missing_batch_rule_is_named_and_costs_no_accuracy():
    new_op(WholeOp, gradient=lambda op, site: site.g * 2, decomposition=lambda op, x: x * 2)
    with pytest.warns(UserWarning, match=r"new\.op has no batch rule; .*batch="):
        found = step("my.New(h)", micro_batches=2)
    np.testing.assert_allclose(found["w.grad"], X.T @ (2 * X @ W - X) * 4 / X.size, atol=1e-5)


def same(op, x):
    return x


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"decomposition": lambda op, x: x.sum([0])}, "decomposition .* must be tensor<2x3"),
        ({"decomposition": lambda op, x: x.apply(type(op))}, "leads back to it"),
        ({"decomposition": lambda op, x: {}[1]}, r"failed: KeyError: 1 \(test_ops.py:\d+\)"),
        ({"decomposition": same, "gradient": lambda op, s: s.g.sum([0])}, "gradient .* shape"),
        ({"decomposition": same, "gradient": lambda op, s: None}, "must return an Expr"),
        ({"decomposition": same, "batch": lambda op: [extend.TilingAxis([1], 0)]}, "one size"),
        (
            {"kernel": lambda emit, op, x: emit(math.AsinOp(x)), "gradient": lambda op, s: s.g},
            "kernel of new.op is wrong: .*math.asin",
        ),
    ],
)
def test_a_wrong_rule_is_named(entries, message):
    new_op(**entries)
    with pytest.raises(abele.Error, match=message):
        step("my.New(h)", micro_batches=2)


def test_semantics_of_the_wrong_shape_are_not_broadcast():
    new_op(semantics=lambda op, x: x[:1])
    with pytest.raises(abele.Error, match=r"semantics of new\.op is wrong: the shape"):
        abele.InferenceSession(model("my.New(w)", "float[3, 3]"))


@pytest.mark.parametrize(
    ("op_name", "base", "entries", "message"),
    [
        ("graph.new", extend.UnaryOp, {}, "a dialect of its own"),
        ("toy.unit", extend.UnaryOp, {}, "'toy.unit' is defined already"),
        ("new.op", extend.UnaryOp, {"onnx": ("", "Relu")}, "'Relu' is defined already"),
        ("new.op", extend.UnaryOp, {"onnx": "my.New"}, r"\(domain, op type\)"),
        ("new.op", WholeOp, {"kernel": same}, "give it a decomposition"),
        ("new.op", extend.TensorOp, {}, "infers its type"),
    ],
)
def test_a_bad_registration_is_refused(op_name, base, entries, message):
    @irdl_op_definition
    class NewOp(base):
        name = op_name

    with pytest.raises(abele.Error, match=message):
        extend.register_op(NewOp, **entries)


def test_a_script_may_register_again_and_is_not_served_from_the_cache():
    path = save(model("my.New(h)"), "m.onnx")
    for factor in (2, 3):
        new_op(decomposition=lambda op, x, factor=factor: x * factor)
        (y,) = abele.InferenceSession(path).run(None, {"x": X})
        np.testing.assert_allclose(y, factor * X @ W, rtol=1e-5)


def test_a_budget_says_that_it_lacks_what_a_script_registered():
    new_op(decomposition=same)
    with pytest.raises(abele.UnsupportedError, match=r"(?s)script .*'new\.op'.* abele\.plugins"):
        abele.InferenceSession(save(model("my.New(h)"), "m.onnx"), abele.Options(memory="1GiB"))
