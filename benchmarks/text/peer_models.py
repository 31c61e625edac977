"""Writes a hub model of Llama's architecture in the form of one peer, at 4, 8 or 16 bits.

Usage: peer_models.py REPOSITORY llama.cpp|genai|openvino BITS OUT    (needs requirements-peers.txt)
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
)

from huggingface_hub import snapshot_download


def write_f16_gguf(checkpoint: Path, out: Path) -> None:
    """The file has no tokenizer, as the benchmark feeds tokens."""
    import gguf
    import safetensors

    config = json.loads((checkpoint / "config.json").read_text())
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    head_size, layers = config["hidden_size"] // heads, config["num_hidden_layers"]
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for shard in sorted(checkpoint.glob("*.safetensors")):
        with safetensors.safe_open(shard, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                weight = file.get_tensor(key)
                if key.endswith(("q_proj.weight", "k_proj.weight")):
                    # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
                    halves = weight.unflatten(0, (-1, 2, head_size // 2))
                    weight = halves.transpose(1, 2).flatten(0, 2)
                weight = weight.half() if weight.dim() == 2 else weight.float()
                writer.add_tensor(names.get_name(key, [".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def for_llama_cpp(checkpoint: Path, bits: int, out: Path) -> None:
    import llama_cpp

    out.mkdir()
    write_f16_gguf(checkpoint, model := out / "model.gguf")
    if bits < 16:
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_Q{bits}_0")
        wide = model.rename(out / "f16.gguf")
        if llama_cpp.llama_model_quantize(bytes(wide), bytes(model), ctypes.byref(settings)):
            sys.exit("llama.cpp could not quantise the model")
        wide.unlink()


def for_genai(checkpoint: Path, bits: int, out: Path) -> None:
    if bits == 16:
        sys.exit("onnxruntime-genai has no 16-bit form for CPUs")
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
    flags = ["-i", checkpoint, "-o", out, "-p", f"int{bits}", "-c", out.with_name("cache")]
    subprocess.run([*builder, *flags, "--extra_options", "prune_lm_head=true"], check=True)


def for_openvino(checkpoint: Path, bits: int, out: Path) -> None:
    formats = {4: ["int4", "--sym", "--group-size", "32"], 8: ["int8"], 16: ["fp16"]}
    export = [Path(sys.executable).with_name("optimum-cli"), "export", "openvino"]
    flags = ["-m", checkpoint, "--task", "text-generation-with-past", "--weight-format"]
    subprocess.run([*export, *flags, *formats[bits], out], check=True)


WRITERS = {"llama.cpp": for_llama_cpp, "genai": for_genai, "openvino": for_openvino}


def main() -> None:
    if len(sys.argv) != 5 or sys.argv[2] not in WRITERS:
        sys.exit(__doc__)
    repository, peer, bits, out = sys.argv[1:]
    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
    checkpoint = Path(snapshot_download(repository, allow_patterns=patterns))
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    # The folder gets its name last, as the sign that it is whole.
    with tempfile.TemporaryDirectory(dir=Path(out).parent) as work:
        WRITERS[peer](checkpoint, int(bits), part := Path(work, "model"))
        part.rename(out)


if __name__ == "__main__":
    main()
