"""LoRA against PEFT: the same losses from the same start, and adapters in both directions."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

import abele

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("in_tmp_path")]

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")

GENERATION, TEXTS, FEATURES, IMAGES = CLASSES = {
    "text-generation": ("AutoModelForCausalLM", "CAUSAL_LM"),
    "text-classification": ("AutoModelForSequenceClassification", "SEQ_CLS"),
    "feature-extraction": ("AutoModel", "FEATURE_EXTRACTION"),
    "image-classification": ("AutoModelForImageClassification", None),
}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TINY |= {"vocab_size": 99, "num_hidden_layers": 2, "pad_token_id": 0}


def base_of(source, task, **settings):
    return getattr(transformers, CLASSES[task][0]).from_pretrained(
        source, dtype="float32", **settings
    )


def save_batch(task):
    rng, mask = np.random.default_rng(0), np.int64(np.arange(11) < np.array([[11], [7], [9]]))
    batch = {"input_ids": rng.integers(3, 99, mask.shape) * mask, "attention_mask": mask}
    if task == IMAGES:
        batch = {"pixel_values": rng.normal(size=(3, 3, 224, 224)).astype(np.float32)}
    labels = rng.integers(2, size=3)
    if task == GENERATION:
        labels = np.where(mask, rng.integers(99, size=mask.shape), -100)
    if task == FEATURES:
        labels = rng.normal(size=(3, 11, 384)).astype(np.float32)
    np.savez("d.npz", **batch, labels=labels)


def loss_of(model):
    batch = {name: torch.from_numpy(x) for name, x in np.load("d.npz").items()}
    labels, y = batch.pop("labels"), model(**batch)[0]
    if labels.is_floating_point():
        return torch.nn.functional.mse_loss(y, labels)
    return torch.nn.functional.cross_entropy(y.flatten(0, -2), labels.flatten())


@pytest.fixture
def train(abele_cli):
    """Trains the folder `m` on one batch. Gives each step's loss, and then the validation loss."""

    def call(task, *flags):
        Path("log").unlink(missing_ok=True)
        data = "--data", "d.npz", "--validation", "d.npz", "--batch-size", 3, "--no-shuffle"
        loss = "--loss", "mse" if task == FEATURES else "cross-entropy"
        course = "--validate-every", 100, "--log", "log"
        abele_cli("train", "m", *data, *loss, *course, *flags).check()
        return [json.loads(line)["loss"] for line in Path("log").read_text().splitlines()]

    return call


def check_keys(model, folder):
    from safetensors.torch import load_file

    wanted = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    assert load_file(f"{folder}/adapter_model.safetensors").keys() == wanted.keys()


def test_ten_losses_match_from_equal_first_values(train, abele_cli):
    abele_cli("import", SMOLLM2, "--task", GENERATION, "--output", "m").check()
    save_batch(GENERATION)
    torch.manual_seed(0)
    config = peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(base_of(SMOLLM2, GENERATION), config)
    model.save_pretrained("start")
    optimizer, theirs = torch.optim.AdamW(model.parameters(), 2e-4, weight_decay=0), []
    for _ in range(10):
        optimizer.zero_grad()
        (loss := loss_of(model)).backward()
        optimizer.step()
        theirs.append(loss.item())
    flags = "--adapter", "start", "--lr", 2e-4, "--steps", 10, "--output", "tuned"
    assert theirs[-1] < 0.9 * theirs[0]
    assert train(GENERATION, *flags) == pytest.approx([*theirs, loss_of(model).item()], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "task", "labels"),
    [
        (SMOLLM2, GENERATION, []),
        ("distilbert/distilgpt2", GENERATION, []),
        ("distilbert/distilbert-base-uncased", TEXTS, ["bad", "fair", "good"]),
        ("sentence-transformers/all-MiniLM-L6-v2", FEATURES, []),
        ("google/vit-base-patch16-224", IMAGES, []),
    ],
)
def test_peft_loads_our_adapter_and_gives_its_loss(name, task, labels, train, abele_cli):
    new_head = ["--labels", *labels] if labels else []
    abele_cli("import", name, "--task", task, "--output", "m", *new_head).check()
    save_batch(task)
    *_, ours = train(task, "--lora-rank", 4, "--steps", 3, "--output", "tuned")
    auto_class = {
        GENERATION: peft.AutoPeftModelForCausalLM,
        TEXTS: peft.AutoPeftModelForSequenceClassification,
        FEATURES: peft.AutoPeftModelForFeatureExtraction,
        IMAGES: peft.AutoPeftModel,
    }[task]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing|fan_in_fan_out|[Uu]nexpected)", module="peft")
        model = auto_class.from_pretrained(str(Path("tuned").absolute()), dtype="float32")
    check_keys(model, "tuned")
    assert loss_of(model).item() == pytest.approx(ours, abs=1e-3)
    with model.disable_adapter():
        assert loss_of(model).item() != pytest.approx(ours, abs=2e-3)


@pytest.mark.parametrize(
    ("family", "task", "settings"),
    [
        (
            "llama",
            GENERATION,
            {
                "target_modules": r".*\.(q|v|down)_proj|lm_head",
                "rank_pattern": {"down_proj": 2},
                "alpha_pattern": {r"layers\.1\..*": 3},
                "use_rslora": True,
                "modules_to_save": ["norm", "embed_tokens"],
            },
        ),
        ("gpt2", GENERATION, {"target_modules": ["c_attn"], "modules_to_save": ["lm_head"]}),
        ("roberta", TEXTS, {"target_modules": ["query", "dense"], "bias": "all"}),
        ("albert", TEXTS, {"target_modules": ["value", "ffn"]}),
    ],
)
def test_we_load_an_adapter_of_peft_and_train_it_on(family, task, settings, train, abele_cli):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY, tie_word_embeddings=True)
    getattr(transformers, CLASSES[task][0]).from_config(config).bfloat16().save_pretrained("source")
    abele_cli("import", "source", "--task", task, "--output", "m").check()
    save_batch(task)
    config = peft.LoraConfig(r=4, lora_alpha=8, task_type=CLASSES[task][1], **settings)
    model = peft.get_peft_model(base_of("source", task), config).eval()
    for parameter in (x for x in model.parameters() if x.requires_grad):
        parameter.data += torch.randn_like(parameter) / 4
    model.bfloat16().save_pretrained("start")

    def loaded(folder):
        return peft.PeftModel.from_pretrained(base_of("source", task), folder)

    *_, before = train(task, "--adapter", "start", "--lr", 0, "--output", "same")
    assert before == pytest.approx(loss_of(loaded("start")).item(), abs=1e-4)
    *_, after = train(task, "--adapter", "start", "--lr", 0.01, "--output", "tuned")
    assert after == pytest.approx(loss_of(loaded("tuned")).item(), abs=1e-4)
    assert after != pytest.approx(before, abs=1e-3)
    if task == GENERATION:
        prompt = torch.tensor([[5, 6, 7]])
        wanted = loaded("tuned").generate(input_ids=prompt, max_new_tokens=5, eos_token_id=None)
        with abele.GenerationSession("m", context=32, adapter="tuned") as llm:
            found = llm.generate([5, 6, 7], max_tokens=5, temperature=0, stop=())
            assert [*found] == wanted[0, 3:].tolist()
