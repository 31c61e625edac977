"""The IPU targets, through the sessions and the commands."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models

import abele
from abele import ops
from abele.compiler.pipeline import passes_for
from abele.dialects import tile
from abele.frontend.opening import open_source
from abele.passes.tile.ipu.profile import ChipProfile
from abele.protocol.request import CompileRequest
from abele.session.model import Model

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MK1, MK2 = (abele.Options(target=f"ipu-mk{n}") for n in (1, 2))


def digits(root, name):
    with np.load(root / f"examples/digits/{name}.npz") as arrays:
        return root / "examples/digits/model.onnx", {n: a[:8] for n, a in arrays.items()}


def profile_of(builder, options):
    source = open_source(builder)
    return ChipProfile(source.transformed(passes_for(source, CompileRequest({}, options))))


@pytest.mark.parametrize("options", [MK1, MK2])
def test_a_model_runs_and_trains_as_on_the_host(options, root):
    model, batch = digits(root, "train")
    feed, results = {"image": batch["image"]}, []
    for choice in (abele.Options(), options):
        (logits,) = abele.InferenceSession(model, choice).run(None, feed)
        with abele.TrainingSession(model, "cross-entropy", abele.SGD(0.1), choice) as trainer:
            losses = [trainer.step(batch)["loss"], trainer.evaluate(batch)]
            results.append([logits, losses, trainer.weight("conv1.weight")])
            assert ("#tile.mapping" in trainer.ir()) == (choice is options)
            assert not any(item.op.startswith("tile.") for item in trainer.schedule())
    for host, chip in zip(*results, strict=True):
        np.testing.assert_allclose(chip, host, rtol=1e-4, atol=1e-5)


def layers(devices, mebibytes):
    """Sums of inputs, which take no memory here as long as nothing runs."""
    b = abele.Builder()
    for number, device in enumerate(devices):
        with b.placed(device=device):
            b.output(f"y{number}", ops.sum(b.input(f"x{number}", (mebibytes, 1 << 18)), 1))
    return b


def test_each_chip_and_each_device_has_its_own_memory():
    assert profile_of(layers([0, 0], 200), MK2).fits
    assert profile_of(layers([0, 1], 200), MK1).memory.devices == [0, 1]
    with pytest.raises(
        abele.BudgetError, match=r"tile \d+ of device 1 needs (\d+) bytes"
    ) as caught:
        abele.InferenceSession(layers([0, 1, 1], 200), MK1)
    needed, available = map(int, re.findall(r"(\d+) (?:bytes,|are av)", str(caught.value)))
    assert (needed > 400 * 2**20 / 1216, available) == (True, 256 << 10)


@pytest.mark.parametrize("count", [1, 30, 33, 1216, 2000])
def test_io_tiles_are_limited_on_an_ipu_alone(count):
    assert abele.Options(io_tiles=count).io_tiles == count
    with pytest.raises(abele.OptionError, match=f"io_tiles must be .* 1216 tiles .* got {count}"):
        abele.Options(target="ipu-mk1", io_tiles=count)


def test_an_unknown_target_is_refused():
    with pytest.raises(abele.OptionError, match="host, ipu-mk1, ipu-mk2"):
        abele.Options(target="ipu")


def test_io_tiles_hold_what_is_loaded_and_nothing_else():
    b, value = abele.Builder(), np.ones((64, 64), np.float32)
    b.output("y", b.input("x", (8, 64)) @ b.variable("w", value))
    weights = abele.Location(remote=True, load_tiles="io")
    options = abele.Options(target="ipu-mk2", io_tiles=32, weights=weights)
    trace = profile_of(b, options).trace
    for allocation in trace.allocations:
        is_loaded = isinstance(allocation.users[0].op, tile.StartLoadOp)
        tiles = allocation.mapping.tiles(allocation.size)
        assert tiles == range(1440, 1472) if is_loaded else tiles.stop <= 1440
    assert any(isinstance(step.op, tile.StartLoadOp) for step in trace.steps)
    (y,) = abele.InferenceSession(b, options).run(None, {"x": value[:8]})
    assert (y == 64).all()


@pytest.mark.parametrize(("options", "rate"), [(MK1, 1216 * 8), (MK2, 1472 * 16)])
@pytest.mark.parametrize(("dtype", "speed"), [("float32", 1), ("float16", 4)])
def test_a_large_product_is_estimated_near_the_peak_rate(options, rate, dtype, speed):
    b = abele.Builder()
    b.output("y", b.input("x", (3072, 3072), dtype) @ b.input("w", (3072, 3072), dtype))
    ideal = 3072**3 / (rate * speed)
    assert ideal <= profile_of(b, options).estimate.compute <= 1.3 * ideal


def test_the_commands_label_estimates_and_check_edited_mappings(abele_cli, abele_opt):
    model = models.save(models.layer(2), "m.onnx")
    np.savez("x.npz", x=models.rows(2))
    Path("ipu.toml").write_text('target = "ipu-mk1"')
    run = ["--input", "x.npz", "--output", "y.npz"]
    for command in (["plan", model], ["run", model, *run, "--profile"]):
        assert "estimates from published rates" in abele_cli(*command, "--config", "ipu.toml").out
        assert "published rates" not in abele_cli(*command).check().out

    figures = json.loads(abele_cli("plan", model, "--config", "ipu.toml", "--json").out)
    assert min(figures["ipu_estimate"].values()) > 0

    passes = abele_cli("plan", model, "--config", "ipu.toml", "--print-pipeline").out.strip()
    text = abele_opt(model, "-p", passes).check().out
    Path("m.mlir").write_text(text)
    assert abele_opt("m.mlir").out == text
    abele_cli("run", "m.mlir", *run).check()
    np.testing.assert_array_equal(np.load("y.npz")["y"], models.layer_result(models.rows(2)))
    Path("m.mlir").write_text(text.replace("<grain = 32>", "<grain = 32, first = 1216>"))
    abele_cli("run", "m.mlir", *run).refused(1, "up to tile 1216")


def test_a_plan_for_a_budget_is_mapped_too():
    model = models.save(models.layer(2), "m.onnx")
    options = abele.Options(target="ipu-mk1", memory="1GiB")
    assert (
        Model(model)
        .executable(CompileRequest({"x": models.rows(2).shape}, options))
        .estimate.cycles
        > 0
    )
