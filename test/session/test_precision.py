"""16-bit weights in a session: mixed precision, lossless narrowing, and frozen ones in training."""

from pathlib import Path

import numpy as np
import pytest
from helpers.onnx_models import model_of, noise, op
from helpers.planned import traffic
from helpers.small_models import save
from helpers.targets import CPUS
from onnx import TensorProto

import abele
from abele.compiler.pipeline import passes_for
from abele.compiler.planner.candidates import requirements_of
from abele.frontend import exact_weights
from abele.frontend.opening import open_source
from abele.lowering.numba.dots import PORTABLE
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.runtime import native
from abele.support.dtypes import BFLOAT16
from abele.support.errors import CompilerWarning
from abele.support.plan import Plan

WIDTH = 64
BF16 = abele.Options(precision="bf16")
FIRST, SECOND = noise(2, WIDTH, WIDTH) / 8
BATCH = {"x": noise(8, WIDTH), "labels": np.arange(8)}


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
    monkeypatch.setenv("ABELE_EMULATE_BF16", "1")


def rounded(x):
    return x.astype(np.float32).astype(BFLOAT16).astype(np.float64)


def network(first=FIRST, second=SECOND, nodes=()):
    """`y = relu(x @ first) @ second`, for any number of rows. `nodes` may make `w` of `second`."""
    nodes = nodes or [op("Identity", "second", "w")]
    nodes = [op("MatMul", "x first", "h"), op("Relu", "h", "r"), *nodes, op("MatMul", "r w")]
    model = model_of(nodes, {"x": BATCH["x"]}, first=first, second=second)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def trainer(model, options=BF16, **more):
    return abele.TrainingSession(model, "cross-entropy", abele.SGD(lr=1), options, **more)


def state_bytes(session):
    return session._programs._machine.state.resident_bytes()


@pytest.mark.parametrize("bounds", [{}, {"rows": 16}])
def test_products_take_rounded_operands_and_sum_in_f32(bounds):
    session = abele.InferenceSession(network(), abele.Options(precision="bf16", bounds=bounds))
    (y,) = session.run(None, {"x": BATCH["x"]})
    hidden = rounded(np.maximum(rounded(BATCH["x"]) @ rounded(FIRST), 0))
    np.testing.assert_allclose(y, hidden @ rounded(SECOND), atol=1e-5)
    assert state_bytes(session) == (FIRST.nbytes + SECOND.nbytes) // 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"micro_batches": 2},
        {"micro_batches": 2, "batch_method": "loop"},
        {"recompute": True},
        {"phases": 2, "weights": abele.Location(remote=True)},
    ],
    ids=str,
)
def test_a_step_has_rounded_products_and_f32_weights(options):
    x, first, second = rounded(BATCH["x"]), rounded(FIRST), rounded(SECOND)
    hidden = rounded(np.maximum(x @ first, 0))
    shares = np.exp(hidden @ second)
    g = rounded((shares / shares.sum(1, keepdims=True) - np.eye(8, WIDTH)) / 8)
    before = rounded(g @ second.T * (hidden > 0))
    with trainer(network(), abele.Options(precision="bf16", **options)) as session:
        session.step(BATCH)
        np.testing.assert_allclose(session.weight("second"), SECOND - hidden.T @ g, atol=1e-6)
        np.testing.assert_allclose(session.weight("first"), FIRST - x.T @ before, atol=1e-6)


def test_a_cpu_without_bf16_says_so_once_and_stays_in_f32(monkeypatch, tmp_path):
    path, feed = save(network(), tmp_path / "m.onnx"), {"x": BATCH["x"]}
    (narrow,) = abele.InferenceSession(path, BF16).run(None, feed)
    monkeypatch.delenv("ABELE_EMULATE_BF16")
    monkeypatch.setattr(native, "host_cpu", lambda: ("", "", CPUS["avx2"].features))
    with pytest.warns(CompilerWarning, match="no bf16 products.*stays f32") as warned:
        (y,) = abele.InferenceSession(path, BF16).run(None, feed)
    assert len(warned) == 1
    assert (y == abele.InferenceSession(path).run(None, feed)[0]).all()
    assert (y != narrow).any()


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_bf16_is_offered_just_where_kernels_have_an_instruction_for_it(monkeypatch, cpu):
    monkeypatch.delenv("ABELE_EMULATE_BF16")
    monkeypatch.setattr(native, "host_cpu", lambda: (cpu.triple, cpu.cpu, cpu.features))
    assert native.offers_bf16() == (cpu.dot("bf16", "bf16").mnemonic != PORTABLE)


@pytest.mark.parametrize("more", [{"precision": "f16"}, {"precision": "bf16", "target": "ipu-mk2"}])
def test_other_precisions_are_refused(more):
    with pytest.raises(abele.OptionError, match="precision"):
        abele.Options(**more)


def test_resuming_needs_the_precision_that_the_run_began_with(abele_cli, in_tmp_path):
    save(network(), "m.onnx")
    np.savez("d.npz", **BATCH)
    Path("o.toml").write_text('precision = "bf16"\n')
    train = "train", "m.onnx", "--data", "d.npz", "--loss", "cross-entropy", "--checkpoint", "c"
    train += "--optimizer", "sgd"
    abele_cli(*train, "--output", "t.onnx", "--steps", 1, "--precision", "bf16").check()
    resume = *train, "--output", "u.onnx", "--steps", 2, "--resume", "--config", "o.toml"
    abele_cli(*resume, "--precision", "f32").refused(1, "precision was bf16 and is now f32")
    abele_cli(*resume).check()


def test_exact_weights_take_half_the_bytes_and_are_read_through_once(monkeypatch, tmp_path):
    model = network(rounded(FIRST).astype(np.float32), SECOND)
    read, is_exact = [], exact_weights._is_exact
    monkeypatch.setattr(exact_weights, "_is_exact", lambda *x: read.append(x[1]) or is_exact(*x))
    narrow = abele.InferenceSession(save(model, tmp_path / "m.onnx"))
    wide = abele.InferenceSession(model)
    for rows in (1, 40):
        feed = {"x": noise(rows, WIDTH)}
        assert (narrow.run(None, feed)[0] == wide.run(None, feed)[0]).all()
    assert "bf16" in narrow.ir()
    assert state_bytes(wide) - state_bytes(narrow) == FIRST.nbytes // 2
    assert read.count(FIRST.size) == 1
    assert (narrow.weight("first") == rounded(FIRST)).all()


_CAST = op("Cast", "second", "wide", to=TensorProto.FLOAT)
_FROZEN = {
    "cast": [_CAST, op("Identity", "wide", "w")],
    "views": [_CAST, op("Flatten", "wide", "flat", axis=2), op("Transpose", "flat", "w")],
}


@pytest.mark.parametrize(("dtype", "form"), [(np.float16, "cast"), (BFLOAT16, "views")])
def test_a_gradient_makes_no_copy_of_a_frozen_16_bit_weight(dtype, form):
    stored = SECOND.astype(dtype)
    second = stored.T.reshape(8, 8, WIDTH) if form == "views" else stored
    wide = trainer(network(FIRST, stored.astype(np.float32)), None, trainable=["first"])
    narrow = trainer(network(FIRST, second, _FROZEN[form]), None, trainable=["first"])
    for session in (wide, narrow):
        session.step(BATCH)
        session.evaluate(BATCH)
    np.testing.assert_allclose(narrow.weight("first"), wide.weight("first"), atol=1e-6)
    assert 0 <= state_bytes(narrow) - FIRST.nbytes - stored.nbytes < 1024


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("kind", ["stored", "exact", "rounded"])
def test_a_budget_holds_a_frozen_weight_whole_in_16_bits(tmp_path, kind, trains):
    second = noise(WIDTH, 1 << 14)
    forms = {"stored": second.astype(BFLOAT16), "exact": rounded(second).astype(np.float32)}
    model = network(FIRST, forms.get(kind, second), _FROZEN["cast"])
    source = open_source(save(model, tmp_path / "m.onnx"))
    training = TrainingSpec("cross-entropy", abele.SGD(lr=1), ("first",)) if trains else None
    precision = "bf16" if kind == "rounded" else "f32"
    request = CompileRequest({"x": (2, WIDTH)}, abele.Options(precision=precision), training)
    plan = Plan(piece=second.size // 4, resident=second.nbytes * 5 // 8, scratch=second.nbytes)
    module = source.transformed(passes_for(source, request, plan))
    assert traffic(module) == (0, 0)
    assert 0 < requirements_of(module).variables - second.nbytes // 2 < second.nbytes // 16
