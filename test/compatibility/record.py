"""Writes the folder of a release, with the abele that is installed and only its public names.

In `test/`, run `python -m compatibility.record NAME`.
"""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from compatibility.replay import (
    GUESSED_TRAIN,
    SEED,
    TRAIN,
    continued_losses,
    logged_losses,
    results_of,
)
from compatibility.surface import surface

import abele
from abele import Location, Options, ops

NETWORK = """network (float[2, 2, 4, 4] image, int64[2, 4] ids) => (float[2, 4, 8] y) {
    features = Conv<pads = [1, 1, 1, 1]>(image, kernel, bias)
    active = Relu(features)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    shape = Constant<value_ints = [2, 8, 4]>()
    channels = Reshape(pooled, shape)
    patches = Transpose<perm = [0, 2, 1]>(channels)
    words = Gather(table, ids)
    tokens = Add(patches, words)
    normal = LayerNormalization(tokens, scale)
    keys = Transpose<perm = [0, 2, 1]>(normal)
    scores = MatMul(normal, keys)
    shares = Softmax(scores)
    y = MatMul(shares, tokens)
}"""

LAYERS = """layers (float[4, 8] x) => (float[4, 8] y) {
    m0 = MatMul(x, w0)   h0 = Relu(m0)
    m1 = MatMul(h0, w1)  h1 = Relu(m1)
    m2 = MatMul(h1, w2)  h2 = Relu(m2)
    y = Sub(h2, m0)
}"""

CLASSIFIER = """classifier (float[N, 8] x) => (float[N, 3] y)
<float ratio = {0.25}, bool drops = {1}> {
    kept = Dropout(x, ratio, drops)
    y = Gemm(kept, w, b)
}"""

# Its large activations make the planner work, and its maximum is the same in any order.
WIDE = """wide (float[N, 8] x) => (float[N, 3] y)
<float start = {0}, float stop = {1}, float step = {5e-7}, int64[1] axis = {1}> {
    ramp = Range(start, stop, step)
    column = Unsqueeze(ramp, axis)
    row = Unsqueeze(x, axis)
    scaled = Mul(row, column)
    shares = Softmax(scaled)
    features = ReduceMax<keepdims = 0>(shares, axis)
    y = Gemm(features, w, b)
}"""

# Which of `mean`, `gate` and `heat` train is a guess, and releases guess differently.
GUESSED = """guessed (float[N, 8] x) => (float[N, 3] y) <float[1] gate = {0}, float heat = {0.5}> {
    centered = Sub(x, mean)
    plain = MatMul(centered, w)
    gated = Mul(plain, gate)
    sum = Add(plain, gated)
    factor = Exp(heat)
    y = Mul(sum, factor)
}"""

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return (RANDOM.standard_normal(shape) / 2).astype(np.float32)


def save_model(path, graph, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape), name))
    onnx.save(model, path)


def command(name, *arguments):
    words = [Path(sys.executable).parent / name, *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def save_program(name, text, feed):
    """Stores IR, with paths made relative, beside its inputs and the results that it gives."""
    (path := Path(f"{name}.mlir")).write_text(text.replace(f"{Path.cwd()}/", ""))
    arrays = {f"input/{key}": array for key, array in feed.items()} | results_of(path, feed)
    np.savez(path.with_suffix(".npz"), **arrays)


def save_stages(model, options, feed, **passes):
    """Stores the IR after each of the `passes`, under its keyword."""
    with abele.InferenceSession(model, options) as session:
        for name, after in passes.items():
            save_program(name, session.ir(after), feed)


def writing_program():
    """Writes through views, in a function, a loop and a remote buffer, with inline weights."""
    builder = abele.Builder()
    x, w = builder.input("x", (4, 8)), builder.variable("w", noise(8, 8))
    counts = builder.variable("counts", np.zeros((2, 3), np.float32))
    rows = builder.remote_buffer("rows", (4, 8), rows=2)

    def layer(h):
        ops.add_(counts, 1)
        return ops.relu(h @ w)

    with builder.in_sequence():
        counts.T[0] += 1
        h = ops.repeat(layer, 2, ops.call(layer, x))
        rows.store(h, 1)
        ops.neg_(h[1:3])
        builder.output("y", h + rows.load(1))
        builder.output("counted", counts)
    return builder


def record_programs():
    save_model("network.onnx", NETWORK, kernel=(8, 2, 3, 3), bias=(8,), table=(10, 8), scale=(8,))
    feed = {"image": noise(2, 2, 4, 4), "ids": RANDOM.integers(0, 10, (2, 4))}
    stages = {"imported": "import-onnx", "fused": "graph-fuse-attention", "allocated": None}
    save_stages("network.onnx", Options(), feed, **stages, lowered="lower-to-tile")
    save_program("generic", command("abele-opt", "fused.mlir", "--print-op-generic"), feed)

    save_model("layers.onnx", LAYERS, w0=(8, 8), w1=(8, 8), w2=(8, 8))
    feed = {"x": noise(4, 8)}
    save_stages("layers.onnx", Options(), feed, outlined="graph-outline")
    looped = Options(micro_batches=2, batch_method="loop")
    save_stages("layers.onnx", looped, feed, looped="graph-serialize-step")
    remote = Location(remote=True, load_tiles="io", gap=1)
    phased = Options(phases=3, io_tiles=32, weights=remote, activations=remote, outline=False)
    save_stages("layers.onnx", phased, feed, phased="graph-assign-rows", transfers=None)
    save_stages("layers.onnx", Options(target="ipu-mk2"), feed, ipu=None)
    save_program("in_place", str(writing_program()), feed)
    save_stages("in_place.mlir", Options(), feed, overwriting="graph-inplace")


def record_training():
    save_model("classifier.onnx", CLASSIFIER, w=(8, 3), b=(3,))
    np.savez("examples.npz", x=noise(16, 8), labels=RANDOM.integers(0, 3, 16))
    batch = {name: array[:4] for name, array in np.load("examples.npz").items()}
    with abele.TrainingSession("classifier.onnx", "cross-entropy", seed=SEED) as session:
        session.step(batch)
        session.learning_rate = 0.05
        session.step(batch)
        save_program("training_step", session.ir("graph-add-optimizer"), batch)
        session.save_checkpoint("session.safetensors")
        expected = {f"session/{name}": session.weight(name) for name in ("w", "b")}
        expected["session/losses"] = continued_losses(session, batch)

    save_model("wide.onnx", WIDE, w=(8, 3), b=(3,))
    with TemporaryDirectory() as scratch, chdir(shutil.copytree(".", f"{scratch}/copy")):
        train = ("abele", *TRAIN, "--memory", "256MiB")
        command(*train, "--steps", 6, "--log", "whole.jsonl")
        expected["command/losses"] = logged_losses("whole.jsonl")[3:]
        command(*train, "--steps", 3, "--checkpoint", "state")
        for weight in onnx.load("tuned.onnx").graph.initializer:
            expected[f"command/{weight.name}"] = onnx.numpy_helper.to_array(weight)
        checkpoint = Path("state/checkpoint.safetensors").read_bytes()
    Path("command.safetensors").write_bytes(checkpoint)
    np.savez("checkpoints.npz", **expected)


def record_guesses():
    save_model("guessed.onnx", GUESSED, mean=(8,), w=(8, 3))
    batch = {name: array[:4] for name, array in np.load("examples.npz").items()}
    with abele.TrainingSession("guessed.onnx", "cross-entropy", abele.AdamW(0.05)) as session:
        session.step(batch)
        session.save_checkpoint("guessed_session.safetensors")
        expected = {"session": continued_losses(session, batch)}
    with TemporaryDirectory() as scratch, chdir(shutil.copytree(".", f"{scratch}/copy")):
        command("abele", *GUESSED_TRAIN, "--steps", 6, "--log", "whole.jsonl")
        expected["command"] = logged_losses("whole.jsonl")[2:]
        command("abele", *GUESSED_TRAIN, "--steps", 2, "--checkpoint", "state")
        checkpoint = Path("state/checkpoint.safetensors").read_bytes()
    Path("guessed_command.safetensors").write_bytes(checkpoint)
    np.savez("guessed_losses.npz", **expected)


def record_surface():
    lines = [f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in surface().items()]
    Path("surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    (folder := Path(__file__).parent / sys.argv[1]).mkdir()
    with chdir(folder):
        record_programs()
        record_training()
        record_guesses()
        record_surface()
