"""Adapters as PEFT writes them, in runs and as the start of training."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.adapters import BATCH, FACTORS, WEIGHTS, factors, logits, network, write_adapter
from helpers.onnx_models import noise
from helpers.small_models import save

from abele.session.model import Model
from abele.support.dtypes import BFLOAT16
from abele.support.errors import ModelError

HEAD = {"head.weight": noise(3, 32)[::-1].copy(), "head.bias": np.float32([1, 2, 3])}
RUN = ["run", "model.onnx", "--input", "x.npz", "--output", "y.npz", "--adapter", "adapter"]


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    save(network(), "model.onnx")
    np.savez("x.npz", x=BATCH["x"])
    np.savez("data.npz", **BATCH)


@pytest.mark.parametrize(
    ("tensors", "settings", "scales"),
    [
        (FACTORS, {"target_modules": ["up", "down"]}, {"up": 3, "down": 3}),
        (
            FACTORS | HEAD | {"head.original_module.bias": WEIGHTS["head.bias"]},
            {"modules_to_save": ["head"], "bias": "all"},
            {"up": 3, "down": 3},
        ),
        ({k: v.astype(BFLOAT16) for k, v in FACTORS.items()}, {}, {"up": 3, "down": 3}),
        (
            FACTORS | factors("up", 4, 48, 32),
            {"rank_pattern": {"u.": 4}, "alpha_pattern": {"^down": 1}, "use_rslora": True},
            {"up": 6 / 2, "down": 2**-0.5},
        ),
    ],
)
def test_a_run_computes_with_the_adapter(abele_cli, tensors, settings, scales):
    write_adapter(tensors=tensors, **settings)
    abele_cli(*RUN).check()
    np.testing.assert_allclose(np.load("y.npz")["y"], logits(tensors, scales), atol=1e-5)


def test_the_cache_and_a_session_notice_a_changed_adapter(abele_cli):
    for alpha in (6, 2):
        write_adapter(lora_alpha=alpha)
        abele_cli(*RUN).check()
        wanted = logits(FACTORS, {"up": alpha / 2, "down": alpha / 2})
        np.testing.assert_allclose(np.load("y.npz")["y"], wanted, atol=1e-5)
    model = Model("model.onnx", adapter="adapter")
    write_adapter(tensors=factors("up", 2, 48, 32))
    with pytest.raises(ModelError, match=r"adapter_.* was changed"):
        model.declarations()


def test_a_part_of_the_model_takes_its_part_of_the_adapter(abele_cli):
    write_adapter()
    abele_cli(*RUN, "--fetch", "u").check()
    matrix = WEIGHTS["up.weight"] + 3 * FACTORS["up.lora_B.weight"] @ FACTORS["up.lora_A.weight"]
    wanted = BATCH["x"] @ matrix.T + WEIGHTS["up.bias"]
    np.testing.assert_allclose(np.load("y.npz")["u"], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("tensors", "settings", "phrases"),
    [
        (FACTORS, {"use_dora": True}, ["is DoRA", "merge_and_unload"]),
        (FACTORS, {"peft_type": "IA3"}, ["type IA3"]),
        (FACTORS, {"alora_invocation_tokens": [1]}, ["sets alora_invocation_tokens"]),
        (FACTORS, {"init_lora_weights": "pissa"}, ["'pissa'"]),
        (FACTORS, {"lora_alpha": "8"}, ["bad value for lora_alpha"]),
        (FACTORS, {"r": 4}, ["gives it rank 4"]),
        (FACTORS, {"target_modules": ".*"}, ["targets 'head', but has no factors"]),
        ({"up.lora_A.weight": noise(2, 32)}, {}, ["lacks 'up.lora_B.weight'"]),
        ({"table.lora_embedding_A": noise(2, 9)}, {}, ["LoRA on embeddings"]),
        (factors("left", 2, 48, 32), {"base_model_name_or_path": "x/y"}, ["'left'", "for x/y"]),
        (factors("up", 2, 40, 32), {}, ["'up' is [40, 32] in it, and [48, 32] in the model"]),
        (FACTORS | {"head.bias": noise(5)}, {}, ["'head.bias' is [5] in it"]),
        (FACTORS | {"tail.bias": noise(3)}, {}, ["no weight 'tail.bias'"]),
    ],
)
def test_an_adapter_of_another_kind_or_model_is_refused(abele_cli, tensors, settings, phrases):
    write_adapter(tensors=tensors, **settings)
    abele_cli(*RUN).refused(1, "adapter", *phrases)


def test_a_plan_counts_the_adapter_as_what_is_written(abele_cli):
    plan = "plan model.onnx --data data.npz --batch-size 6 --loss cross-entropy --lora-rank 2"
    assert re.search(r"adapter +1\.3 KiB", abele_cli(*plan.split()).check().out)


def test_a_folder_that_is_no_whole_adapter_is_refused(abele_cli):
    abele_cli(*RUN).refused(1, "adapter does not exist")
    tensors = Path(write_adapter(), "adapter_model.safetensors")
    tensors.write_bytes(tensors.read_bytes()[:-4])
    abele_cli(*RUN).refused(1, "cut off")
    tensors.rename("adapter/adapter_model.bin")
    abele_cli(*RUN).refused(1, "safe_serialization=True")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--lora-alpha 4", "--lora-alpha needs --lora-rank"),
        ("--adapter adapter --lora-rank 4", "has r = 2"),
        ("--adapter adapter --lora-rank 2 --lora-target up", "adapts other layers"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(abele_cli, flags, phrase):
    write_adapter()
    train = "train model.onnx --data data.npz --loss cross-entropy --output tuned"
    abele_cli(*train.split(), *flags.split()).refused(2, phrase)
