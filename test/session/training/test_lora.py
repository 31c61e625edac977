"""Training a new adapter, against NumPy and finite differences."""

import numpy as np
import pytest
from helpers.adapters import BATCH, FACTORS, WEIGHTS, cross_entropy, logits, network
from safetensors.numpy import load_file

import abele

pytestmark = pytest.mark.usefixtures("in_tmp_path")

LORA, SCALES = abele.LoRA(rank=2, alpha=6), {"up": 3, "down": 3}


def session(lora=LORA, model=None, **more):
    return abele.TrainingSession(
        model or network(), "cross-entropy", abele.SGD(0.5), lora=lora, **more
    )


def factors_of(trainer):
    return {name: trainer.weight(name) for name in FACTORS}


def test_each_step_follows_the_gradient_of_the_factors_and_leaves_the_model_alone():
    with session() as trainer:
        first = factors_of(trainer)
        assert trainer.step(BATCH)["loss"] == pytest.approx(cross_entropy(logits({}, {})), 1e-5)
        before = factors_of(trainer)
        loss = trainer.step(BATCH)["loss"]
        after = factors_of(trainer)
        for name, value in WEIGHTS.items():
            np.testing.assert_array_equal(trainer.weight(name), value)
    assert not first["up.lora_B.weight"].any()
    assert 0.9 < abs(first["down.lora_A.weight"]).max() * 48**0.5 <= 1
    assert loss == pytest.approx(cross_entropy(logits(before, SCALES)), 1e-5)
    for name, value in before.items():
        direction = np.random.default_rng(0).standard_normal(value.shape) * 1e-6
        up, down = (
            cross_entropy(logits(before | {name: value + sign * direction}, SCALES))
            for sign in (1, -1)
        )
        step = np.sum((value - after[name]) / 0.5 * direction)
        assert step == pytest.approx((up - down) / 2, 1e-3)


def test_factors_on_disk_and_micro_batches_train_alike():
    results, remote = [], abele.Location(remote=True, min_remote_elements=1)
    for options in (None, abele.Options(weights=remote, optimizer_state=remote, micro_batches=2)):
        with session(options=options) as trainer:
            for _ in range(2):
                trainer.step(BATCH)
            results.append(factors_of(trainer))
            assert ("remote @up.lora_A" in trainer.ir("graph-inplace")) == bool(options)
    for name, value in results[0].items():
        np.testing.assert_allclose(results[1][name], value, atol=1e-6)


def test_the_seed_decides_the_first_values():
    drawn = []
    for seed in (0, 0, 1):
        with session(seed=seed) as trainer:
            drawn.append(trainer.weight("up.lora_A.weight"))
    assert (drawn[0] == drawn[1]).all()
    assert (drawn[0] != drawn[2]).all()


@pytest.mark.parametrize(
    ("more", "trained"),
    [
        ({}, "down.lora_A down.lora_B up.lora_A up.lora_B"),
        ({"lora": abele.LoRA(targets=["h*d.weight"])}, "head.lora_A head.lora_B"),
        ({"lora": abele.LoRA(targets="up"), "trainable": ["head.w*"]}, "head up.lora_A up.lora_B"),
        ({"trainable": ["up.weight"], "freeze": ["*lora_A*"]}, "down.lora_B up"),
    ],
)
def test_targets_and_globs_choose_what_trains(more, trained):
    with session(**more) as trainer:
        trainer.export("weights.safetensors")
    names = sorted(name.removesuffix(".weight") for name in load_file("weights.safetensors"))
    assert names == trained.split()


def test_dropout_is_on_in_a_step_and_off_in_evaluation():
    with session(abele.LoRA(2, 6, dropout=0.5)) as trainer:
        trainer.step(BATCH)
        plain = cross_entropy(logits(factors_of(trainer), SCALES))
        assert trainer.evaluate(BATCH) == pytest.approx(plain, 1e-5)
        assert trainer.step(BATCH)["loss"] != pytest.approx(plain, 1e-4)


def test_a_checkpoint_resumes_to_the_bit_and_only_with_the_same_settings():
    with session() as trainer:
        trainer.step(BATCH)
        trainer.save_checkpoint("saved")
        trainer.step(BATCH)
        wanted = factors_of(trainer)
    with session(seed=1) as trainer:
        trainer.load_checkpoint("saved")
        trainer.step(BATCH)
        np.testing.assert_equal(factors_of(trainer), wanted)
    for lora, message in [
        (abele.LoRA(2, 8), "had LoRA with rank 2, alpha 6 and dropout 0, and this one has .* 8"),
        (abele.LoRA(2, 6, ["up"]), "holds 'down.lora_A.weight'.*use the same LoRA targets"),
        (None, "this one has no LoRA"),
    ]:
        with session(lora) as trainer, pytest.raises(abele.InputError, match=message):
            trainer.load_checkpoint("saved")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: abele.LoRA(0), "rank must be a whole number from 1"),
        (lambda: abele.LoRA(alpha=0), "alpha must be above 0"),
        (lambda: abele.LoRA(dropout=1), "dropout must be .* below 1"),
        (lambda: abele.LoRA(targets=[]), "targets are empty"),
        (lambda: session(8), "lora must be an abele.LoRA"),
        (lambda: session(abele.LoRA(targets=["up", "dawn"])), "'dawn' matches no .* mean 'down'"),
        (lambda: session(abele.LoRA(targets=["up"]), trainable=["up.*"]), "which trains in full"),
        (lambda: session(trainable=["*"]), "nothing to adapt"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(abele.Error, match=message):
        make()
