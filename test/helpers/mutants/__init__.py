"""Mutation fuzzing of the commands.

A trial writes damaged files in the current folder, gives them to commands, and returns the last
refusal, or "". Any exception is a fault. Unless it `runs`, it compiles no kernel.
"""

from functools import partial
from pathlib import Path

import onnx
from helpers import decoder_folders

from . import folders, seeds
from .commands import command, try_model
from .protos import mutate_model
from .texts import INTEGERS, mutate_bytes, mutate_ir

_BOUNDS = [*INTEGERS, *[9] * 30]


def _try_bytes(random, runs):
    model = random.choice(random.choice([*seeds.FAMILIES.values()][:-1])())
    Path("m.onnx").write_bytes(mutate_bytes(model.SerializeToString(), random))
    return try_model("m.onnx", random, runs)


def _try_fields(models, random, runs):
    onnx.save(model := mutate_model(random.choice(models()), random), "m.onnx")
    names = {dim.dim_param for x in model.graph.input for dim in x.type.tensor_type.shape.dim}
    flags = [
        f"--bound={name}={random.choice(['0:', '1:', '2:', ''])}{random.choice(_BOUNDS)}"
        for name in sorted(names)
        if name.isidentifier() and random.random() < 0.6
    ]
    return try_model("m.onnx", random, runs, " ".join(flags))


def _try_decoder(random, runs):
    model = mutate_model(random.choice(seeds.decoder_models()), random)
    onnx.save(model, decoder_folders.write_decoder(Path("m")) / "model.onnx")
    if random.random() < 0.3:
        return command(f"abele quantize m --bits {random.choice([4, 8])} --output out")
    job = "generate --prompt hi --max-tokens 2" if runs else "plan"
    return command(f"abele {job} m")


def _try_printed_ir(random, runs):
    texts = {}
    while not texts:
        family = random.choices(list(seeds.FAMILIES), [8, 4, 4, 6, 2, 0])[0]
        number, trains = random.randrange(len(seeds.FAMILIES[family]())), random.random() < 0.2
        made = seeds.Compilation(family, number, random.randrange(len(seeds.OPTIONS)), trains)
        texts = seeds.printed_ir(made)
    return _try_ir(texts, random.choice(sorted(texts)), random, runs, made.save())


def _try_kernel_ir(random, runs):
    op, made = random.choice(sorted(seeds.kernel_compilations().items()))
    return _try_ir(seeds.printed_ir(made), op, random, runs, made.save())


def _try_lit_ir(random, runs):
    return _try_ir(seeds.lit_ir(), random.choice(sorted(seeds.lit_ir())), random, runs)


def _try_ir(texts, op, random, runs, weights=""):
    text = mutate_ir(random.choice([random.choice(texts[op]), texts[op][-1]]), random, op)
    Path("m.mlir").write_text(text.replace("SEED", str(weights)), "utf-8")
    return try_model("m.mlir", random, runs)


TRIALS = {
    "ONNX bytes": _try_bytes,
    **{name: partial(_try_fields, models) for name, models in seeds.FAMILIES.items()},
    "ONNX decoders": _try_decoder,
    "IR of passes": _try_printed_ir,
    "IR of lit": _try_lit_ir,
    "IR of kernels": _try_kernel_ir,
    "model folders": folders.try_folder,
    "imported folders": folders.try_imported,
    "checkpoints": folders.try_checkpoint,
    "adapters": folders.try_adapter,
    "text data": folders.try_text_data,
    "safetensors data": folders.try_arrays,
}


def name_of(kind, number):
    """A mutant's name, which is its seed too."""
    return f"{kind.replace(' ', '-')}-{number}"
