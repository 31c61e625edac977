"""`abele quantize`. onnxruntime runs both the original and the result."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from helpers.onnx_models import f32, graph_of, i64, interpret, model_of, noise, op, run_onnxruntime
from onnx import TensorProto, helper, numpy_helper

from abele.frontend.onnx.exporting import layout as export
from abele.frontend.onnx.files.protos import nested
from abele.frontend.onnx.quantizer import packing

pytestmark = pytest.mark.usefixtures("in_tmp_path")

X, W = noise(3, 64), noise(64, 48)
IDS = i64([[3, 0, -1]])
MOST_ERROR = {8: 0.015, 4: 0.11}


def product(w=W, x=X):
    return model_of([op("MatMul", "x w")], {"x": x}, w=w)


@pytest.fixture
def quantize(abele_cli):
    def call(model, bits=4, *flags, source="m.onnx", output="q.onnx"):
        if model is not None:
            onnx.save(model, source)
        return abele_cli("quantize", source, "--bits", bits, "--output", output, *flags)

    return call


def error_of(got, want):
    got, want = got.astype(np.float64), want.astype(np.float64)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def assert_close(feed, most, source="m.onnx", output="q.onnx"):
    """Compares the result with the original in onnxruntime, and with itself in abele."""
    want, got = run_onnxruntime(source, feed), run_onnxruntime(output, feed)
    own = interpret(output, feed)
    assert list(got) == list(want)
    for name in want:
        assert (got[name].shape, got[name].dtype) == (want[name].shape, want[name].dtype)
        assert error_of(got[name], want[name]) < most
        assert error_of(own[name], got[name]) < 0.01


def bits_of(path="q.onnx"):
    """The bits of each quantised op, by its output."""
    nodes = nested(onnx.load(path).graph.node)
    return {n.output[0]: a.i for n in nodes for a in n.attribute if a.name == "bits"}


def dequantized(depth):
    """The one matrix of q.onnx, as onnxruntime multiplies by it without rounding."""
    model = onnx.load("q.onnx")
    for attribute in model.graph.node[0].attribute:
        attribute.i *= attribute.name != "accuracy_level"
    model.graph.input[0].type.tensor_type.ClearField("shape")
    return run_onnxruntime(model, {"x": np.eye(depth, dtype=np.float32)})["y"]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("depth", "block"), [(64, 32), (75, 16), (96, 32), (300, 256)])
def test_a_product_stays_close_and_its_error_is_reported(quantize, bits, depth, block):
    x, w = noise(2, 3, depth), noise(depth, 37)
    report = quantize(product(w, x), bits, "--block-size", block).check().out
    assert bits_of() == {"y": bits}
    assert_close({"x": x}, MOST_ERROR[bits] * 1.2)
    (stated,) = re.findall(rf"([\d.]+)%  \[{depth}, 37\]  w", report)
    assert float(stated) == pytest.approx(100 * error_of(dequantized(depth), w), abs=0.006)
    share = Path("q.onnx").stat().st_size / Path("m.onnx").stat().st_size
    assert report.endswith(f"({share:.1%})\n")


@pytest.mark.parametrize("bits", [4, 8])
def test_the_search_beats_scales_from_the_extremes(quantize, bits):
    quantize(product(w := noise(64, 512)), bits).check()
    blocks = w.reshape(2, 32, -1)
    low, high = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    scales = (high - low) / 15 if bits == 4 else np.maximum(high, -low) / 127
    naive = (np.rint(blocks / scales) * scales).reshape(w.shape)
    assert error_of(dequantized(64), w) < 0.99 * error_of(naive, w)


def test_positions_whose_weights_are_small_get_less_error(quantize):
    w = noise(64, 512)
    w[5] /= 3
    quantize(product(w)).check()
    errors = np.square(dequantized(64) - w).mean(1)
    assert errors[5] < 0.8 * np.median(errors)


@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_of_zeros_of_one_sign_and_of_extreme_sizes(quantize, bits):
    w = noise(64, 8) * f32([0, 1e-30, 1e30, 1e-44, 1, 1, 1, 1])
    w[:, 4], w[:, 5], w[:, 6] = abs(w[:, 4]), -abs(w[:, 5]), 0.3
    assert quantize(product(w), bits).check().err == ""
    got = dequantized(64)
    assert not got[:, 0].any()
    assert abs(got[:, 3]).max() < 1e-37
    assert all(error_of(got[:, n], w[:, n]) < MOST_ERROR[bits] for n in (1, 2, 4, 5, 6, 7))


@pytest.mark.parametrize(
    "settings", [{}, {"transA": 1, "alpha": 0.5}, {"transB": 1, "beta": 2.0}, {"beta": 0.0}]
)
def test_gemm(quantize, settings):
    x, w = X.T.copy() if "transA" in settings else X, W.T if "transB" in settings else W
    model = model_of([op("Gemm", "x w c", **settings)], {"x": x}, w=w, c=8 * noise(48))
    quantize(model, 8).check()
    assert_close({"x": x}, MOST_ERROR[8])


def decoder(tie, width=64, opset=20, dtype=np.float32):
    table, body = noise(100, width).astype(dtype), (noise(width, width) / 8).astype(dtype)
    nodes = [op("Gather", "table ids", "e"), op("MatMul", "e body", "h"), op("Add", "e h", "r")]
    weights = {"table": table, "body": body, "bias": noise(100).astype(dtype)}
    if tie == "transpose":
        nodes.append(op("Transpose", "table", "head"))
    else:
        weights["head"] = table.T.copy()
        # Only the last element tells this head from the table.
        weights["head"][-1, -1] += tie == "none"
    nodes += [op("MatMul", "r head", "z"), op("Add", "z bias")]
    return model_of(nodes, {"ids": IDS}, opset=opset, **weights)


@pytest.mark.parametrize("tie", ["transpose", "copy", "none"])
@pytest.mark.parametrize(("width", "opset"), [(64, 20), (40, 20), (40, 9)])
def test_the_table_and_the_head_keep_8_bits_and_their_tie(quantize, tie, width, opset):
    report = quantize(decoder(tie, width, opset)).check().out
    assert [*bits_of().values()] == [8, 4, 8]
    tensors = onnx.load("q.onnx").graph.initializer
    assert sum(x.name.endswith("levels") for x in tensors) == (3 if tie == "none" else 2)
    assert not {"table", "body", "head"} & {x.name for x in tensors}
    assert ("table = head" in report) == (tie == "copy")
    assert_close({"ids": IDS}, 0.08)


def test_f16(quantize):
    quantize(decoder("copy", dtype=np.float16)).check()
    assert [*bits_of().values()] == [8, 4, 8]
    assert_close({"ids": IDS}, 0.08)


def test_bf16_is_multiplied_in_f32_which_onnxruntime_has(quantize):
    nodes = [op("Cast", "x", "a", to=16), op("MatMul", "a w", "b"), op("Cast", "b", to=1)]
    quantize(model_of(nodes, {"x": X}, w=W.astype(ml_dtypes.bfloat16)), 8).check()
    assert error_of(run_onnxruntime("q.onnx", {"x": X})["y"], X @ W) < MOST_ERROR[8]


def test_a_constant_in_varints_behind_a_cast_and_a_transpose(quantize):
    value = helper.make_tensor("v", TensorProto.FLOAT16, (48, 64), W.T.astype(np.float16).ravel())
    nodes = [op("Constant", "", "v", value=value), op("Cast", "v", "c", to=1)]
    nodes += [op("Transpose", "c", "w", perm=[1, 0]), op("MatMul", "x w")]
    quantize(model_of(nodes, {"x": X[0]}), 8, "--spill-dir", "spill/here").check()
    assert [node.op_type for node in onnx.load("q.onnx").graph.node] == ["MatMulNBits"]
    assert_close({"x": X[0]}, MOST_ERROR[8])


def test_branches_share_a_weight_and_may_have_their_own(quantize):
    def branch(own):
        nodes = [op("MatMul", "x shared", "h"), op("Relu", "h", "r"), op("MatMul", "r own", "z")]
        return graph_of(nodes, "", "z", own=own)

    node = op("If", "c", then_branch=branch(noise(48, 9)), else_branch=branch(-noise(48, 9)))
    quantize(model_of([node], {"c": np.array(True), "x": X}, shared=W)).check()
    model = onnx.load("q.onnx")
    assert Counter(n.op_type for n in nested(model.graph.node))["MatMulNBits"] == 4
    assert bits_of() == {"h": 4, "z": 8}
    assert sum(x.name.endswith("levels") for x in model.graph.initializer) == 3
    assert not any(a.g.initializer for a in model.graph.node[0].attribute)
    for condition in (True, False):
        assert_close({"c": np.array(condition), "x": X}, 0.15)


def test_a_weight_that_is_passed_to_a_function(quantize):
    model = model_of([op("Linear", "x w", domain="own")], {"x": X}, w=W)
    body = [op("MatMul", "a b", "c")]
    model.functions.append(
        helper.make_function("own", "Linear", "ab", "c", body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("own", 1))
    quantize(model, 8).check()
    assert_close({"x": X}, MOST_ERROR[8])


@pytest.mark.parametrize("version", [3, 10])
def test_a_weight_that_is_an_input_too(quantize, version):
    model = model_of([op("MatMul", "x w")], {"x": X, "w": W}, opset=8, w=W)
    model.ir_version = version
    outcome = quantize(model, 8).check()
    assert ("'w' can no longer be given" in outcome.err) == (version > 3)
    assert_close({"x": X}, MOST_ERROR[8])


@pytest.mark.parametrize(
    ("node", "other", "reason"),
    [
        (op("MatMul", "x v", "z"), np.where(W > 2, np.inf, W), "it holds NaN or infinity"),
        (op("MatMul", "x v", "z"), np.where(W > 2, np.nan, W), "it holds NaN or infinity"),
        (op("MatMul", "x v", "z"), np.where(W > 2, -3e38, W), "its values are so large"),
        (op("MatMul", "x v", "z"), noise(2, 64, 5), "it is not a matrix"),
        (op("MatMul", "v x", "z"), noise(40, 3), "it is the left operand of MatMul"),
        (op("Gemm", "x v", "z", transA=1), noise(3, 40), "it would be no smaller"),
        (op("Add", "x v", "z"), X, "Add takes it as floats"),
        (op("Identity", "v", "z"), X, "it is an output"),
    ],
)
def test_what_is_left_alone_is_named_and_unchanged(quantize, node, other, reason):
    report = quantize(model_of([op("MatMul", "x w"), node], {"x": X}, "y z", w=W, v=other)).out
    assert re.search(rf"Left alone, because {reason}.*\n.* v\n", report)
    want, got = (run_onnxruntime(path, {"x": X})["z"] for path in ("m.onnx", "q.onnx"))
    np.testing.assert_array_equal(got, want)


def test_a_model_with_nothing_to_quantise_is_refused(quantize):
    quantize(product()).check()
    quantize(None, source="q.onnx", output="r.onnx").refused(1, "is quantised already")
    wide = product(W.astype(np.float64), X.astype(np.float64))
    quantize(wide, output="r.onnx").refused(1, "'w', stays because it is float64")
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "q.onnx"]


@pytest.mark.parametrize("transposed", [False, True])
def test_bands_and_pieces_leave_no_seams_and_threads_change_nothing(
    quantize, monkeypatch, transposed
):
    x, w = noise(3, 150), noise(150, 70)
    model = model_of([op("Gemm", "x w", transB=transposed)], {"x": x}, w=w.T if transposed else w)
    quantize(model, 8, output="whole.onnx").check()
    for name, size in {"_BAND_ELEMENTS": 4000, "PIECE_ELEMENTS": 512, "_FEWEST_ROWS": 7}.items():
        monkeypatch.setattr(packing, name, size)
    quantize(None, 8).check()
    assert Path("q.onnx").read_bytes() == Path("whole.onnx").read_bytes()
    quantize(None, 4, "--threads", 1, output="one.onnx").check()
    quantize(None, 4, "--threads", 3).check()
    assert Path("q.onnx").read_bytes() == Path("one.onnx").read_bytes()
    assert_close({"x": x}, MOST_ERROR[4])


def save_folder(folder):
    """Two models, one with external data and one whose weight lies in a safetensors file."""
    (folder / "onnx").mkdir(parents=True)
    external = {"save_as_external_data": True, "location": "decoder.onnx_data", "size_threshold": 0}
    onnx.save(decoder("copy"), folder / "onnx" / "decoder.onnx", **external)
    safetensors.numpy.save_file({"w": W}, file := folder / "model.safetensors")
    (tensor,) = (model := product()).graph.initializer
    onnx.external_data_helper.set_external_data(tensor, file.name, file.stat().st_size - W.nbytes)
    tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for name in ("tokenizer.json", "genai_config.json", "pytorch_model.bin"):
        (folder / name).write_text(name)


def test_a_folder_gives_a_folder(quantize):
    save_folder(Path("m"))
    for _ in range(2):
        outcome = quantize(None, source="m", output="q").check()
    assert "pytorch_model.bin is not copied" in outcome.err
    written = sorted(str(path.relative_to("q")) for path in Path("q").rglob("*.*"))
    assert written == ["genai_config.json", "model.onnx", "onnx/decoder.onnx", "tokenizer.json"]
    assert Path("q/tokenizer.json").read_text() == "tokenizer.json"
    assert_close({"x": X}, MOST_ERROR[4], "m/model.onnx", "q/model.onnx")
    assert_close({"ids": IDS}, 0.08, "m/onnx/decoder.onnx", "q/onnx/decoder.onnx")
    assert sorted(path.name for path in Path().iterdir()) == ["m", "q"]


def test_no_input_and_no_other_file_is_lost(quantize):
    save_folder(Path("m"))
    Path("link").symlink_to("m")
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for source, output, phrase in [
        ("m", "link", "would overwrite"),
        ("m", ".", "would overwrite"),
        ("m", "m/q", "lies inside the model"),
        ("m", "mine", "holds other files ('notes.txt')"),
        ("m", "mine/notes.txt", "is a file"),
        ("m/model.onnx", "link/model.onnx", "would overwrite"),
        ("m/model.onnx", "m/model.safetensors", "would overwrite"),
    ]:
        quantize(None, source=source, output=output).refused(2, phrase)
    quantize(None, source="mine", output="q").refused(1, "holds no .onnx file")
    quantize(None, source="m/model.onnx", output="mine").refused(1, "it is a folder")
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_an_interruption_leaves_the_old_output(quantize, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    save_folder(Path("m"))
    quantize(None, 8, source="m", output="q").check()
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    monkeypatch.setattr(packing, "search", interrupt)
    quantize(None, source="m", output="q").refused(130)
    quantize(None, source="m/model.onnx", output="q/model.onnx").refused(130)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_what_outgrows_one_file_gets_external_data(quantize, monkeypatch):
    monkeypatch.setattr(export, "MAX_INLINE_BYTES", 4000)
    quantize(decoder("copy")).check()
    assert Path("q.onnx.data").stat().st_size > Path("q.onnx").stat().st_size
    assert_close({"ids": IDS}, 0.08)


def test_a_weight_larger_than_the_smallest_budget_is_quantised_inside_it(quantize, root):
    tensor = numpy_helper.from_array(W, "w")
    tensor.dims[:] = 2048, 20480
    onnx.external_data_helper.set_external_data(tensor, "w.bin")
    tensor.ClearField("raw_data")
    with open("w.bin", "wb") as file:
        file.truncate(size := 2048 * 20480 * 4)
    (model := product(x=noise(1, 2048))).graph.initializer[0].CopyFrom(tensor)
    Path("m.onnx").write_bytes(model.SerializeToString())
    Path("options.toml").write_text('memory = "64MiB"')
    refusal = quantize(None, 8, "--config", "options.toml")
    (budget,) = map(int, re.findall(r"the smallest budget that works .* is (\d+)MiB", refusal.err))
    assert budget << 20 < size
    command = [sys.executable, root / "benchmarks" / "resident.py", sys.executable, "-m"]
    command += ["abele.tools.main", "quantize", "m.onnx", "--bits=8", "--output=q.onnx"]
    command += [f"--memory={budget}MiB", "--spill-dir=spill"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(re.findall(r"peak ([\d.]+) MiB", done.stderr)[0]) <= budget
