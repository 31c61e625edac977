import warnings

import numpy as np
import pytest
from helpers import small_models as models
from helpers.edge_cases import CASES
from helpers.small_models import CLASSIFIER_WEIGHT as W
from helpers.small_models import classifier, classifier_loss, examples

import abele

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def session(model=None, optimizer=None, **more):
    optimizer = optimizer or abele.SGD(0.1)
    return abele.TrainingSession(model or classifier(), "cross-entropy", optimizer, **more)


@pytest.mark.parametrize("name", [name for name, make in CASES.items() if make().gradients])
def test_the_gradients_of_the_edge_cases(name, tmp_path):
    case = CASES[name]()
    fetch = [f"{weight}.grad" for weight in case.gradients]
    with abele.TrainingSession(
        case.save(tmp_path), optimizer=abele.SGD(0.5), trainable=case.gradients, fetch=fetch
    ) as trainer:
        before = {weight: trainer.weight(weight) for weight in case.gradients}
        result = trainer.step(case.inputs)
        np.testing.assert_allclose(result["loss"], case.expected["loss"], 1e-5)
        for weight, gradient in case.gradients.items():
            np.testing.assert_allclose(result[f"{weight}.grad"], gradient, 1e-4, 1e-6)
            moved = before[weight] - trainer.weight(weight)
            np.testing.assert_allclose(moved, 0.5 * gradient, 1e-4, 1e-6)


def test_steps_of_any_batch_size_change_one_set_of_weights():
    with session(freeze=["b"], fetch=["w.grad", "y"]) as trainer:
        w = W
        np.testing.assert_array_equal(trainer.weight("w"), W)
        for size, rate in ((4, 0.1), (2, 0.1), (4, 0.03)):
            batch, trainer.learning_rate = examples(size), rate
            assert trainer.evaluate(batch) == pytest.approx(classifier_loss(batch, w), rel=1e-5)
            result = trainer.step(batch)
            assert set(result) == {"loss", "w.grad", "y"}
            assert result["loss"] == pytest.approx(classifier_loss(batch, w), rel=1e-5)
            w = w - rate * result["w.grad"]
            np.testing.assert_allclose(trainer.weight("w"), w, 1e-5, 1e-7)
        assert trainer.steps == 3
        assert not trainer.weight("b").any()
        assert "graph.gradient" in trainer.ir(after="graph-differentiate")
        assert "graph.assign" in [item.op for item in trainer.schedule()]
    with pytest.raises(abele.Error, match="closed"):
        trainer.weight("w")


def test_the_rate_warms_up_and_decays():
    optimizer = abele.SGD(0.1, warmup_steps=2, decay="linear", total_steps=4)
    with session(optimizer=optimizer, freeze=["b"], fetch=["w.grad"]) as trainer:
        for rate in (0.05, 0.1, 0.1, 0.05, 0):
            before, gradient = trainer.weight("w"), trainer.step(examples(4))["w.grad"]
            np.testing.assert_allclose(before - trainer.weight("w"), rate * gradient, 1e-3, 1e-6)


def test_a_decay_without_an_end_is_warned_about():
    with pytest.warns(UserWarning, match="needs the optimizer's total_steps"):
        session(optimizer=abele.SGD(decay="cosine"))


def test_a_loss_that_is_not_finite_names_its_step_and_changes_nothing():
    with session() as trainer:
        trainer.step(examples(4))
        before = trainer.weight("w")
        with pytest.raises(abele.Error, match="step 2: the loss is NaN"):
            trainer.step({**examples(4), "x": np.full((4, 4), np.nan, np.float32)})
        np.testing.assert_array_equal(trainer.weight("w"), before)
        assert trainer.steps == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "no array was given for 'labels'"),
        ([0, 1, 2], r"'labels' must have shape \[4\]"),
        ([0.0, 1, 2, 0], "'labels' must hold the classes' numbers"),
        ([0, 1, 3, 0], "step 1: labels: index 3 is out of range"),
        ([0, 1, -1, 0], "step 1: labels: index -1 is out of range"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    batch = {"x": examples(4)["x"]} | ({"labels": labels} if labels else {})
    with session() as trainer:
        with pytest.raises(abele.InputError, match=message):
            trainer.step(batch)
        np.testing.assert_array_equal(trainer.weight("w"), W)


def test_labels_that_equal_an_input_are_warned_about_once():
    batch = {"ids": np.array([0, 2, 1]), "labels": np.array([0, 2, -100])}
    with session(models.lookup()) as trainer, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer.step(batch)
        trainer.step(batch)
    (warning,) = caught
    assert "'labels' equals the input 'ids'" in str(warning.message)
    assert warning.filename == __file__


def test_merged_parameters_are_warned_about_even_from_the_cache():
    graph = """g (float[N, 4] x) => (float[N, 4] y) {
        p = MatMul(x, u)  q = Add(p, b)  r = MatMul(q, v)  y = Add(r, b)
    }"""
    weights = {"u": models.rows(4), "v": models.rows(4) + 1, "b": np.zeros(4, np.float32)}
    path = models.save(models.parse(graph, **weights), "m.onnx")
    for _ in range(2):
        with pytest.warns(UserWarning, match="'b' is the bias of 2 layers") as caught:
            session(path).close()
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: abele.SGD(-1), "lr must be a number"),
        (lambda: abele.SGD("0.1"), "lr must be a number"),
        (lambda: abele.SGD(nesterov=True), "needs a momentum"),
        (lambda: abele.Adam(betas=(0.9, 1)), "each of betas"),
        (lambda: abele.Adam(betas=0.9), "a pair"),
        (lambda: abele.AdamW(clip_norm=0), "clip_norm must be above 0"),
        (lambda: abele.Lamb(warmup_steps=0.5), "warmup_steps must be a whole number"),
        (lambda: abele.Lamb(decay="step"), "decay must be one of"),
        (lambda: session(optimizer="adam"), "optimizer must be an abele.SGD"),
        (lambda: session(trainable=[1]), "trainable must be a list of names"),
        (lambda: session(freeze=["v"]), "'v' matches no weight"),
        (lambda: session(seed=-1), "seed must be a whole number"),
        (lambda: abele.TrainingSession(classifier()), "no output 'loss'"),
    ],
)
def test_bad_settings_are_refused_at_once(make, message):
    with pytest.raises(abele.Error, match=message):
        make()
