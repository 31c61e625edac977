"""Updates against the formulas in NumPy, and where the pass puts them."""

import ml_dtypes
import numpy as np
import pytest
from helpers.training import normal, ops_of, program, transformed
from xdsl.utils.arg_spec import parse_pipeline

from abele.dialects import graph
from abele.dialects.graph.marks import UPDATE
from abele.dialects.reference.interpreter import Interpreter
from abele.passes.analysis.variables import variables_of
from abele.passes.canonicalize.simplify import SimplifyPass
from abele.passes.fuse.elementwise import FuseElementwisePass
from abele.passes.fuse.epilogues import FuseEpiloguesPass
from abele.passes.training.add_optimizer import AddOptimizerPass
from abele.passes.training.autodiff.differentiate import DifferentiatePass
from abele.support.conventions.training import RATE, STEP, TOTAL_STEPS, WARMUP_STEPS
from abele.support.errors import ModelError, OptionError

WEIGHTS = {"w": normal(3, 2), "b": normal(2)}
BATCHES = [normal(4, 3, seed=seed) for seed in range(4)]


def squared(x, w, b):
    y = x.matmul(w) + b
    return (y * y).total()


def training(options, formula=squared, weights=WEIGHTS, x=BATCHES[0]):
    return transformed(program(formula, weights, {"x": x}), DifferentiatePass(), options)


def reference(o):
    """The weights after all the batches."""
    weights = dict(WEIGHTS)
    m, v = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    for t, x in enumerate(BATCHES, 1):
        dy = 2 * (x @ weights["w"] + weights["b"])
        grads = {"w": x.T @ dy, "b": dy.sum(0)}
        norm = np.sqrt(sum((g**2).sum() for g in grads.values()))
        for name, w in weights.items():
            g = grads[name] * (min(1, o.clip_norm / (norm + 1e-6)) if o.clip_norm else 1)
            g = g + o.weight_decay * w if o.optimizer in ("sgd", "adam") else g
            if o.optimizer == "sgd":
                m[name] = o.momentum * m[name] + g
                step = g + o.momentum * m[name] if o.nesterov else m[name]
            else:
                m[name] = o.beta1 * m[name] + (1 - o.beta1) * g
                v[name] = o.beta2 * v[name] + (1 - o.beta2) * g**2
                step = (
                    m[name] / (1 - o.beta1**t) / (np.sqrt(v[name] / (1 - o.beta2**t)) + o.epsilon)
                )
                step = step if o.optimizer == "adam" else step + o.weight_decay * w
            if o.optimizer == "lamb":
                step = step * np.linalg.norm(w) / np.linalg.norm(step)
            weights[name] = w - o.rate * step
    return weights


OPTIONS = [
    AddOptimizerPass(optimizer="sgd", rate=0.01),
    AddOptimizerPass(optimizer="sgd", rate=0.01, momentum=0.9, weight_decay=0.1),
    AddOptimizerPass(optimizer="sgd", rate=0.01, momentum=0.9, nesterov=True, clip_norm=2),
    AddOptimizerPass(optimizer="sgd", rate=0.01, clip_norm=1e6),
    AddOptimizerPass(optimizer="adam", rate=0.1, weight_decay=0.5, beta1=0.5, epsilon=0.01),
    AddOptimizerPass(optimizer="adamw", rate=0.1),
    AddOptimizerPass(optimizer="adamw", rate=0.1, weight_decay=0.5, beta2=0.9, clip_norm=1.0),
    AddOptimizerPass(optimizer="lamb", rate=0.1, weight_decay=0.01, epsilon=1e-9),
]
each_optimizer = pytest.mark.parametrize("options", OPTIONS, ids=lambda item: str(item.spec()))


def state_of(module, interpreter):
    return {symbol: interpreter.variable(symbol).tobytes() for symbol in variables_of(module)}


@each_optimizer
def test_weights_follow_the_formulas(options):
    interpreter = Interpreter(training(options))
    for x in BATCHES:
        interpreter.run({"x": x})
    for name, wanted in reference(options).items():
        np.testing.assert_allclose(interpreter.variable(name), wanted, rtol=1e-10)
    assert interpreter.variable(STEP) == len(BATCHES)


@each_optimizer
@pytest.mark.parametrize("bad", [np.nan, 1e200])
def test_a_loss_that_is_not_finite_changes_nothing(options, bad):
    module = training(options)
    interpreter = Interpreter(module)
    interpreter.run({"x": BATCHES[0]})
    before = state_of(module, interpreter)
    assert not np.isfinite(interpreter.run({"x": BATCHES[1] * bad})["loss"])
    assert state_of(module, interpreter) == before


@each_optimizer
def test_options_survive_the_pipeline_text(options):
    (spec,) = parse_pipeline(str(options.spec()))
    assert AddOptimizerPass.from_spec(spec) == options


@pytest.mark.parametrize("options", [o for o in OPTIONS if o.optimizer != "lamb"])
def test_each_weight_is_updated_by_one_kernel(options):
    module = transformed(training(options), SimplifyPass(), FuseElementwisePass())
    for name in WEIGHTS:
        stores = [op for op in ops_of(module, graph.AssignOp) if op.symbol.endswith(name)]
        (kernel,) = {store.value.owner for store in stores}
        assert len(kernel.results) == len(stores)
        assert not any(
            isinstance(x.owner, graph.FusedOp) and UPDATE in x.owner.attributes
            for x in kernel.operands
            if x.type == kernel.results[0].type
        )


def test_nothing_reads_a_weight_after_its_update_even_once_fused():
    def two_layers(x, w, v):
        return x.matmul(w).reshape(2, 2, 2).apply(graph.TanhOp).reshape(4, 2).matmul(v).total()

    module = training(AddOptimizerPass(), two_layers, {"w": normal(3, 2), "v": normal(2, 5)})
    module = transformed(module, SimplifyPass(), FuseElementwisePass(), FuseEpiloguesPass())
    ops = ops_of(module, graph.MatmulOp | graph.AssignOp)
    order = [getattr(op, "symbol", "matmul") for op in ops]
    assert [item for item in order if "." not in item] == [*["matmul"] * 4, "v", "matmul", "w"]


@pytest.mark.parametrize(
    ("decay", "warmup", "total", "factors"),
    [
        ("none", 4, 0, [0.25, 0.5, 0.75, 1, 1]),
        ("linear", 0, 4, [1, 0.75, 0.5, 0.25, 0, 0]),
        ("linear", 2, 4, [0.5, 1, 1, 0.5, 0]),
        ("cosine", 0, 3, [1, 0.75, 0.25, 0]),
        ("cosine", 0, 0, [1, 1, 1]),
    ],
)
def test_the_schedule_is_read_from_the_state(decay, warmup, total, factors):
    options = AddOptimizerPass(optimizer="sgd", decay=decay)
    module = training(options, lambda x, w: -w, {"w": np.zeros(())})
    for name, value in {RATE: 2.0, WARMUP_STEPS: warmup, TOTAL_STEPS: total}.items():
        variables_of(module)[name].source = graph.LiteralAttr.of(np.asarray(value))
    interpreter = Interpreter(module)
    losses = [interpreter.run({"x": BATCHES[0]})["loss"] for _ in range(len(factors) + 1)]
    np.testing.assert_allclose(-np.diff(losses), 2 * np.array(factors), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_master_copy_adds_up_steps_too_small_for_the_weight(dtype):
    options = AddOptimizerPass(optimizer="sgd", rate=2.0**-13)
    interpreter = Interpreter(training(options, lambda x, w: -w, {"w": np.ones((), dtype)}))
    for _ in range(64):
        interpreter.run({"x": BATCHES[0]})
    np.testing.assert_array_equal(interpreter.variable("w"), dtype(1 + 2**-7), strict=True)
    assert interpreter.variable("optimizer.master.w").dtype == np.float32


def test_lamb_moves_a_weight_that_starts_at_zero():
    module = training(AddOptimizerPass(optimizer="lamb"), lambda x, w: -w, {"w": np.zeros(())})
    interpreter = Interpreter(module)
    interpreter.run({"x": BATCHES[0]})
    assert interpreter.variable("w") == pytest.approx(1e-3)


def test_a_frozen_weight_gets_no_gradient_and_no_state():
    module = program(squared, WEIGHTS, {"x": BATCHES[0]})
    variables_of(module)["w"].trainable = None
    module = transformed(module, DifferentiatePass(), AddOptimizerPass())
    assert len(ops_of(module, graph.MatmulOp)) == 1
    assert [name for name in variables_of(module) if name.startswith("optimizer")] == [
        "optimizer.first_moment.b",
        "optimizer.second_moment.b",
    ]


def test_a_weight_cannot_take_the_name_of_the_state():
    with pytest.raises(ModelError, match=r"the name 'training\.rate'"):
        training(AddOptimizerPass(), lambda **tensors: tensors[RATE], {RATE: np.ones(())})


@pytest.mark.parametrize(
    "settings", [{"beta1": 1.0}, {"rate": np.nan}, {"clip_norm": 0.0}, {"nesterov": True}]
)
def test_settings_that_make_no_sense_are_refused(settings):
    with pytest.raises(OptionError, match=next(iter(settings))):
        AddOptimizerPass(**settings)
