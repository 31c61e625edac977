"""Trials of a model's folder, a checkpoint, an adapter or data, of which one file is damaged."""

import json
from pathlib import Path

import numpy as np
import onnx
from helpers import adapters, decoder_folders
from helpers.imported import imported_folder
from helpers.text_models import text_model
from safetensors.numpy import save_file

from abele.frontend.hugging_face.pretrained import INDEX, Pretrained
from abele.tools.terminal import exit_code_of

from .commands import command, judged
from .files import damage

_TURNS = [{"role": "user", "content": "hi hi"}, {"role": "assistant", "content": "hi", "name": "a"}]
_DATA = {
    "texts.txt": "hi there\n\nhé, hi\n",
    "texts.csv": 'id;text\n1;"hi; ""hi""\nhi"\n2;hi\n',
    "pairs.csv": "A title\nprompt,completion\nhi, there\nhi hi,hi\n",
    "pairs.jsonl": [{"prompt": "hi", "completion": " hi"}, {"text": "hi hi"}],
    "chats.jsonl": [{"messages": _TURNS}, {"messages": _TURNS * 2}],
    "prompts.jsonl": [{"prompt": "hi"}, {"messages": _TURNS[:1]}, "hi hi"],
    "labels.csv": "text,label\nhi,good\nhi hi,0\n",
    "labels.jsonl": [{"text": "hi", "label": "bad"}, {"text": "hi hi", "label": 1}],
}
_SIZES = {"num_attention_heads": 4, "num_key_value_heads": 2, "hidden_size": 32, "head_dim": 8}
_SAMPLING = {"do_sample": True, "temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1}
_SAMPLING |= {"repetition_penalty": 1.1, "max_new_tokens": 3, "num_beams": 1}
_CONFIG = {"max_position_embeddings": 64, "vocab_size": 272, "eos_token_id": 1, "pad_token_id": 0}
_DECODER_FILES = {
    "config.json": _CONFIG | _SIZES | {"architectures": ["TinyForCausalLM"]},
    "generation_config.json": _SAMPLING | {"eos_token_id": [1, 2]},
    "genai_config.json": {
        "model": {"context_length": 64, "eos_token_id": 1, "decoder": {"filename": "model.onnx"}},
        "search": _SAMPLING,
    },
    "special_tokens_map.json": {"pad_token": "</s>", "bos_token": {"content": "<s>"}},
}
_TOKENIZERS = [
    decoder_folders.byte_tokenizer,
    decoder_folders.piece_tokenizer,
    decoder_folders.unigram_tokenizer,
]
_CLASSIFIER = """each = Gather(table, input_ids); y = ReduceSum<keepdims = 0>(each, [1])"""

_GENERATE = "abele generate m --max-tokens 3 --seed 0"
_TRAIN = "abele train m --steps 1 --batch-size 2"


def write_json(path, value):
    Path(path).write_text(json.dumps(value))


def write_data(name):
    text = _DATA[name]
    text = text if isinstance(text, str) else "".join(json.dumps(each) + "\n" for each in text)
    Path(name).write_text(text, "utf-8")
    return name


def write_decoder(random):
    """Writes the folder `m`, with each setting in one of the files that may hold it."""
    folder = decoder_folders.write_decoder(Path("m"))
    for name, settings in _DECODER_FILES.items():
        write_json(folder / name, settings)
    for name in random.sample(list(_DECODER_FILES), 2):
        (folder / name).unlink(missing_ok=True)
    named = [{"name": "default", "template": (template := decoder_folders.TEMPLATE)}]
    inside = random.choice([{}, {}, {"chat_template": template}, {"chat_template": named}])
    (folder / "chat_template.jinja").unlink()
    tokenizer, template = random.choice(_TOKENIZERS)(), None if inside else template
    decoder_folders.write_text_files(folder, tokenizer, template, model_max_length=48, **inside)


def write_classifier():
    model = text_model("int64[n, m] input_ids", _CLASSIFIER)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((272, 2), "f4"), "table"))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["n", 2]))
    onnx.save(model, decoder_folders.write_text_files(Path("m"), template=None) / "model.onnx")
    labels = {"id2label": {0: "bad", 1: "good"}, "problem_type": "single_label_classification"}
    write_json("m/config.json", _CONFIG | labels)


def damage_one(paths, random):
    path = random.choice(sorted(path for path in paths if path.suffix != ".onnx"))
    damage(path, random)


def try_folder(random, runs):
    """The configuration, the tokenizer and the chat template."""
    if is_decoder := random.random() < 0.8:
        write_decoder(random)
    else:
        write_classifier()
    # The tokenizer has as many fields as all the others together.
    damage_one([*Path("m").iterdir(), *[Path("m/tokenizer.json")] * 2], random)
    if is_decoder and runs and random.random() < 0.6:
        return command(f"{_GENERATE} --prompt 'hi </s> é' {random.choice(['', '', '--raw'])}")
    data = random.choice(["texts.txt", "chats.jsonl"]) if is_decoder else "labels.csv"
    return _try_training(write_data(data), runs)


def _try_training(data, runs):
    if runs:
        return command(f"{_TRAIN} --data {data} --output tuned.safetensors")
    return command(f"abele plan m --data {data} --batch-size 2 --print-pipeline")


def try_text_data(random, runs):
    damage(name := write_data(random.choice(list(_DATA))), random)
    if name.startswith("labels"):
        write_classifier()
    else:
        decoder_folders.write_decoder(Path("m"))
    if runs and (name == "prompts.jsonl" or (name == "texts.txt" and random.random() < 0.5)):
        return command(f"{_GENERATE} --prompts {name}")
    if runs and random.random() < 0.3:
        return command(f"abele run m --input {name} --output y.npz")
    return _try_training(name, runs)


def try_adapter(random, runs):
    onnx.save(adapters.network(), "m.onnx")
    np.savez("d.npz", **adapters.BATCH)
    settings = {"target_modules": random.choice([["up", "down"], "up|down"]), "bias": "none"}
    settings |= {"rank_pattern": {"up": 2}, "alpha_pattern": {"down": 3}, "lora_dropout": 0.0}
    settings |= {"modules_to_save": ["head"], "base_model_name_or_path": "m", "use_rslora": False}
    settings |= {"init_lora_weights": True, "task_type": "SEQ_CLS", "layers_to_transform": None}
    tensors = adapters.FACTORS | {"head.weight": adapters.WEIGHTS["head.weight"]}
    damage_one(Path(adapters.write_adapter("adapter", tensors, **settings)).iterdir(), random)
    jobs = ["run --input d.npz --output y.npz"]
    jobs += ["train --data d.npz --loss cross-entropy --batch-size 6 --output tuned"]
    job = random.choice(jobs) if runs else "plan --input d.npz --print-pipeline"
    return command(f"abele {job} m.onnx --adapter adapter")


def try_imported(random, runs):
    """The record and the shards of a folder that `abele import` wrote."""
    folder, _ = imported_folder(Path.cwd(), np.float32)
    np.savez("d.npz", **adapters.BATCH)
    damage_one([*folder.iterdir(), *[folder / "abele.json"] * 3], random)
    train = "train --data d.npz --loss cross-entropy --batch-size 6"
    jobs = ["quantize --bits 8", *[train, f"{train} --lora-rank 2", "run --input d.npz"] * runs]
    return command(f"abele {random.choice(jobs)} imported --output out")


def try_checkpoint(random, runs):
    """What `abele import` reads before it needs PyTorch."""
    shards = {key: f"{number}.safetensors" for number, key in enumerate(adapters.FACTORS)}
    for key, file in shards.items():
        save_file({key: adapters.FACTORS[key]}, file, {"format": "pt"})
    write_json(INDEX, {"metadata": {"total_size": 0}, "weight_map": shards})
    write_json("config.json", _CONFIG)
    damage(random.choice([INDEX, INDEX, "config.json", "0.safetensors"]), random)

    def read():
        checkpoint = Pretrained.read(Path())
        Path("out").mkdir()
        checkpoint.link_into(Path("out"), checkpoint.tensors, {"head": np.ones(2)})

    return judged(lambda: exit_code_of("abele", read), "Pretrained.read")


def try_arrays(random, runs):
    onnx.save(adapters.network(), "m.onnx")
    save_file(adapters.BATCH, "d.safetensors", {"format": "np"})
    damage("d.safetensors", random)
    jobs = [
        "run --output y.safetensors --input",
        "train --loss cross-entropy --output t.onnx --data",
    ]
    job = random.choice(jobs) if runs else "plan --print-pipeline --input"
    return command(f"abele {job} d.safetensors m.onnx --batch-size 6")
