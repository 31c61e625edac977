"""`abele import` and the way back, against transformers."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

import abele

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("in_tmp_path")]

GENERATION, TEXTS, FEATURES, IMAGES = AUTO_CLASSES = {
    "text-generation": "AutoModelForCausalLM",
    "text-classification": "AutoModelForSequenceClassification",
    "feature-extraction": "AutoModel",
    "image-classification": "AutoModelForImageClassification",
}

LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TEXT = LAYERS | {"vocab_size": 99, "num_hidden_layers": 3, "pad_token_id": 0}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
ALTERNATING = {"sliding_window": 4, "num_hidden_layers": 4}
KINDS = {"layer_types": ["sliding_attention", "full_attention"] * 2}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.5] * 4, "long_factor": [3.0] * 4}

FAMILIES = {
    "llama": (GENERATION, GROUPED | {"attention_dropout": 0.1}),
    "qwen2": (GENERATION, GROUPED | {"tie_word_embeddings": True}),
    "qwen3": (GENERATION, GROUPED),
    "mistral": (GENERATION, GROUPED | {"sliding_window": 4}),
    "gemma": (GENERATION, GROUPED),
    "gemma2": (GENERATION, GROUPED | ALTERNATING | {"attn_logit_softcapping": 0.1}),
    "gemma3_text": (GENERATION, GROUPED | ALTERNATING | KINDS),
    "phi": (GENERATION, TEXT),
    "phi3": (GENERATION, TEXT),
    "phi3 long": (
        GENERATION,
        TEXT | {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 16},
    ),
    "smollm3": (GENERATION, GROUPED | {"no_rope_layers": [1, 0, 1]}),
    "gpt2": (GENERATION, TEXT | {"scale_attn_by_inverse_layer_idx": True}),
    "gpt_neox": (GENERATION, TEXT),
    "opt": (GENERATION, TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 16}),
    "bloom": (GENERATION, TEXT),
    "llama classes": (TEXTS, GROUPED),
    "roberta": (TEXTS, TEXT),
    "albert": (TEXTS, TEXT),
    "deberta-v2": (TEXTS, TEXT | {"relative_attention": True, "pooler_hidden_size": 32}),
    "modernbert": (TEXTS, TEXT | {"local_attention": 4}),
    "mpnet": (FEATURES, TEXT),
    "resnet": (IMAGES, {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]}),
    "convnext": (
        IMAGES,
        {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2, "image_size": 32},
    ),
    "swin": (
        IMAGES,
        {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4, "image_size": 32},
    ),
}


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def save_tiny(transformers, torch):
    """Saves a random model in bf16 and in shards as `source`, and returns it in f32."""

    def save(kind, task, settings):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **settings)
        auto_class = getattr(transformers, AUTO_CLASSES[task])
        model = auto_class.from_config(config)
        for parameter in model.parameters():
            parameter.data += torch.randn_like(parameter) / 8
        model.bfloat16().save_pretrained("source", max_shard_size="20KB")
        return auto_class.from_pretrained("source", dtype="float32", attn_implementation="eager")

    return save


def inputs_for(task, side=32):
    rng = np.random.default_rng(0)
    if task == IMAGES:
        return {"pixel_values": rng.normal(size=(3, 3, side, side)).astype(np.float32)}
    mask = np.int64(np.arange(11) < np.array([[11], [7], [9]]))
    return {"input_ids": rng.integers(3, 99, mask.shape) * mask, "attention_mask": mask}


def output_of(model, inputs, torch):
    with torch.no_grad():
        return model(**{name: torch.from_numpy(x) for name, x in inputs.items()})[0].numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_computes_as_in_transformers(family, save_tiny, torch, abele_cli):
    task, settings = FAMILIES[family]
    model, inputs = save_tiny(family.split()[0], task, settings), inputs_for(task)
    outcome = abele_cli("import", "source", "--task", task, "--output", "m")
    assert outcome.code == 0, outcome.err
    onnx.checker.check_model(without_weights("m/model.onnx"))
    with abele.InferenceSession("m") as session:
        found, wanted = session.run(None, inputs)[0], output_of(model, inputs, torch)
    counted = inputs["attention_mask"] == 1 if task == GENERATION else slice(None)
    np.testing.assert_allclose(found[counted], wanted[counted], atol=2e-4)
    if task == GENERATION:
        prompt = inputs["input_ids"][:1, :9]
        wanted = model.generate(torch.from_numpy(prompt), max_new_tokens=5, eos_token_id=None)
        with abele.GenerationSession("m", context=16) as llm:
            found = llm.generate(prompt[0].tolist(), max_tokens=5, temperature=0, stop=())
            assert [*found] == wanted[0, 9:].tolist()


def test_a_new_head_is_seeded_and_dropout_drops_only_in_training(save_tiny, abele_cli):
    save_tiny("bert", TEXTS, TEXT | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0.5})
    for name in "ab":
        flags = "--task", TEXTS, "--labels", "no", "yes", "--output", name
        assert "'classifier.weight', 'classifier.bias'" in abele_cli("import", "source", *flags).err
    head = load_file("a/new.safetensors")
    assert Path("a/new.safetensors").read_bytes() == Path("b/new.safetensors").read_bytes()
    assert head["classifier.weight"].std() == pytest.approx(0.02, rel=0.3)
    assert not head["classifier.bias"].any()
    batch = inputs_for(TEXTS) | {"labels": np.array([0, 1, 1])}
    with abele.TrainingSession("a", "cross-entropy") as session:
        loss = session.evaluate(batch)
        assert session.evaluate(batch) == loss != pytest.approx(session.step(batch)["loss"])


@pytest.mark.parametrize(
    ("kind", "changes", "task", "message"),
    [
        ("bert", {}, TEXTS, "name the classes with --labels"),
        ("bert", {}, IMAGES, "no bert model for image-classification"),
        ("bert", {"num_hidden_layers": 4}, FEATURES, "they lack 'encoder.layer.3"),
        ("bert", {"vocab_size": 7}, FEATURES, "is [99, 32], and not [7, 32]"),
        ("bert", {"model_type": "own", "auto_map": {"AutoModel": "own.M"}}, FEATURES, "never run"),
        ("mixtral", {}, FEATURES, "rearranges"),
        ("mamba", {"tie_word_embeddings": True}, GENERATION, "cannot import source"),
    ],
)
def test_a_refusal_has_its_cause_and_leaves_nothing(
    kind, changes, task, message, save_tiny, abele_cli
):
    save_tiny(kind, FEATURES, GROUPED)
    config = Path("source/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert message in abele_cli("import", "source", "--task", task, "--output", "m").err
    assert [*Path().iterdir()] == [Path("source")]


def without_weights(path):
    """The model with zeros for its weights, since ONNX's own tools follow no links."""
    model = onnx.load(path, load_external_data=False)
    for tensor in filter(onnx.external_data_helper.uses_external_data, model.graph.initializer):
        tensor.raw_data = bytes(int(tensor.external_data[-1].value))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


@pytest.mark.parametrize(
    ("name", "task", "labels"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", GENERATION, []),
        ("distilbert/distilgpt2", GENERATION, []),
        ("distilbert/distilbert-base-uncased", TEXTS, ["bad", "fair", "good"]),
        ("sentence-transformers/all-MiniLM-L6-v2", FEATURES, []),
        ("google/vit-base-patch16-224", IMAGES, []),
    ],
)
def test_transformers_loads_a_tuned_model_and_gives_its_loss(
    name, task, labels, transformers, torch, abele_cli
):
    flags = ["--labels", *labels] if labels else []
    assert abele_cli("import", name, "--task", task, "--output", "m", *flags).code == 0
    inputs, rng = inputs_for(task, 224), np.random.default_rng(1)
    if task == FEATURES:
        loss, targets = "mse", rng.normal(size=(3, 11, 384)).astype(np.float32)
    else:
        loss, targets = "cross-entropy", rng.integers(3, size=(3, 11) if task == GENERATION else 3)
    np.savez("d.npz", **inputs, labels=targets)
    data = "--data", "d.npz", "--validation", "d.npz", "--loss", loss, "--batch-size", 3
    outcome = abele_cli("train", "m", *data, "--lr", 2e-5, "--log", "log", "--output", "tuned")
    assert outcome.code == 0, outcome.err
    ours = json.loads(Path("log").read_text().splitlines()[-1])["loss"]

    auto_class = getattr(transformers, AUTO_CLASSES[task])
    model, report = auto_class.from_pretrained("tuned", output_loading_info=True)
    assert not any(report.values())
    assert not labels or [*model.config.id2label.values()] == labels
    (transformers.AutoConfig if task == IMAGES else transformers.AutoTokenizer).from_pretrained(
        "tuned"
    )
    y, targets = torch.from_numpy(output_of(model, inputs, torch)), torch.from_numpy(targets)
    if task == FEATURES:
        theirs = torch.nn.functional.mse_loss(y, targets)
    else:
        theirs = torch.nn.functional.cross_entropy(y.flatten(0, -2), targets.flatten())
    assert ours == pytest.approx(theirs.item(), abs=1e-4)
    with abele.InferenceSession("tuned") as session:
        np.testing.assert_allclose(session.run(None, inputs)[0], y, atol=1e-3)
