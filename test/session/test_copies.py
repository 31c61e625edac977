"""The cache knows a model by its bytes, wherever they lie."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import adapters
from helpers import small_models as models

import abele
from abele.session.model import Model
from abele.support.files import stamps

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ROWS = 3 << 16
"""The rows of a table of 3 MiB, whose middle only a whole checksum sees."""


@pytest.fixture(params=[False, True], ids=["inline", "external"])
def weights(request):
    """The file in `first/` that holds a new table of twos."""
    graph = "m (int64[1] ids) => (float[1, 4] y) { y = Gather(w, ids) }"
    table = np.full((ROWS, 4), 2, np.float32)
    table[0] = np.random.default_rng().random(4)
    os.makedirs("first/data")
    model, outside = models.parse(graph, w=table), request.param
    onnx.save(model, "first/m.onnx", save_as_external_data=outside, location="data/w")
    return Path("data/w" if outside else "m.onnx")


@pytest.fixture
def calls(monkeypatch):
    """The calls of the compiler, and the checksums of whole files."""
    made, ask, checksum = [], Model.ask, stamps._checksum
    monkeypatch.setattr(Model, "ask", lambda *x: made.append("ask") or ask(*x))
    monkeypatch.setattr(stamps, "_checksum", lambda *x: made.append("checksum") or checksum(*x))
    return made


def middle_row(folder):
    with abele.InferenceSession(Path(folder, "m.onnx")) as session:
        return session.run(None, {"ids": np.array([ROWS // 2])})[0].tolist()


def test_a_copy_is_read_once_and_compiles_nothing(weights, calls):
    assert middle_row("first") == [[2] * 4]
    shutil.copytree("first", "second")
    shutil.rmtree("first")
    os.symlink("second", "link")
    calls.clear()
    assert middle_row("second") == middle_row("second") == middle_row("link") == [[2] * 4]
    assert calls == ["checksum"]


def test_a_changed_byte_is_another_model(weights, calls):
    middle_row("first")
    shutil.copytree("first", "second")
    data = bytearray((path := "second" / weights).read_bytes())
    start = data.index(np.full(64, 2, np.float32).tobytes()) - 16
    data[start + 16 * (ROWS // 2) + 3] ^= 0x80
    path.write_bytes(data)
    shutil.copystat("first" / weights, path)
    calls.clear()
    assert middle_row("second") == [[-2, 2, 2, 2]]
    assert "ask" in calls
    assert middle_row("first") == [[2] * 4]


def test_a_copy_of_an_adapter_compiles_nothing_and_is_the_one_that_is_read(abele_cli, calls):
    models.save(adapters.network(), "m.onnx")
    np.savez("x.npz", x=adapters.BATCH["x"])
    adapters.write_adapter()
    abele_cli("run", "m.onnx", "--input", "x.npz", "--output", "a.npy", "--adapter", "adapter")
    shutil.move("adapter", "moved")
    calls.clear()
    abele_cli(
        "run", "m.onnx", "--input", "x.npz", "--output", "b.npy", "--adapter", "moved"
    ).check()
    assert calls == []
    np.testing.assert_array_equal(np.load("b.npy"), np.load("a.npy"))


def test_ir_that_names_a_relative_file_is_read_beside_the_working_directory(monkeypatch):
    text = """graph.variable frozen @w : tensor<2xf32> = #graph.file<"w", 0>
        func.func @main() -> tensor<2xf32> {
          %w = graph.read @w : tensor<2xf32>
          func.return %w : tensor<2xf32>
        }"""
    for number, folder in enumerate([Path(name).absolute() for name in "ab"]):
        folder.mkdir()
        monkeypatch.chdir(folder)
        Path("m.mlir").write_text(text)
        np.full(2, number, np.float32).tofile("w")
        with abele.InferenceSession("m.mlir") as session:
            assert session.run(None, {})[0].tolist() == [number] * 2
