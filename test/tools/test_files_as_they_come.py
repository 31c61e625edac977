"""Files as people save them, and names and edits that must do no harm."""

import ast
import codecs
import io
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import small_models as models
from helpers.arrays import read_array
from helpers.onnx_models import model_of, op
from helpers.small_models import layer, layer_result, rows

from abele.session.data.reading import ArrayReader
from abele.tools.main import main

pytestmark = pytest.mark.usefixtures("in_tmp_path")

WIDE = np.arange(4 * 512, dtype=np.float32).reshape(4, 512) % 13
RUN = "--input", "x.npz", "--output", "y.npz"


def test_a_read_only_folder_with_spaces_and_accents(abele_cli, abele_opt):
    (folder := Path("mes modèles (2) 100%")).mkdir()
    model, inputs = folder / "modèle final.ONNX", folder / "données.npz"
    onnx.save(layer(2, WIDE), model, "protobuf", save_as_external_data=True, location="poids é.bin")
    np.savez_compressed(inputs, np.asfortranarray(rows(2)).astype(">f8"))
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
    folder.chmod(0o555)
    abele_opt(model, "-o", "l'IR é.mlir").check()
    for source in (model, "l'IR é.mlir"):
        ran = abele_cli("run", source, "--input", inputs, "--output", "résultat 1.npy").check()
        assert "cast from float64 to float32" in ran.err
        np.testing.assert_array_equal(np.load("résultat 1.npy"), layer_result(rows(2), WIDE))
    assert before == {path: path.stat().st_mtime_ns for path in (folder, *folder.iterdir())}
    folder.chmod(0o755)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_from_windows(encoding, abele_cli, abele_opt):
    text = abele_opt(models.save(layer(2), "m.onnx")).check().out
    Path("m.mlir").write_text(text, encoding, newline="\r\n")
    Path("c.toml").write_text("# é\nthreads = 1\nfuse = true\n", encoding, newline="\r\n")
    np.savez("x.npz", x=rows(2))
    abele_cli("run", "m.mlir", "--config", "c.toml", *RUN).check()
    np.testing.assert_array_equal(np.load("y.npz")["y"], layer_result(rows(2)))
    assert abele_opt("m.mlir").check().out == text


@pytest.mark.parametrize("name", ["m.onnx", "x.npz"])
@pytest.mark.parametrize(
    ("data", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\r\n", "a Git LFS pointer"),
        (codecs.BOM_UTF8 + b"\n<!DOCTYPE html>", "an HTML page"),
    ],
)
def test_a_failed_download_is_named(name, data, what, abele_cli):
    models.save(layer(), "m.onnx")
    np.savez("x.npz", x=rows(2))
    Path(name).write_bytes(data)
    abele_cli("run", "m.onnx", *RUN).refused(1, name, what)


NAMES = [
    "x\"'''\\",
    "\nopen('planted', 'w')\r#",
    "../../planted",
    "<script>alert(1)</script>",
    "{0} %s %41 \x1b[2J\u2028",
]


def test_names_stay_text_in_kernels_files_and_reports(abele_cli, abele_opt):
    x, w, product, y, node = NAMES
    nodes = [onnx.helper.make_node("MatMul", [x, w], [product], node), op("Relu", "p", name=w)]
    nodes[1].input[0], nodes[1].output[0] = product, y
    outputs = {product: rows(2) @ WIDE, y: np.maximum(rows(2) @ WIDE, 0)}
    Path("a/b").mkdir(parents=True)
    os.chdir("a/b")
    models.save(model_of(nodes, {x: rows(2)}, outputs, **{w: WIDE}), "m.onnx")
    np.savez("x.npz", **{x: rows(2)})

    abele_opt("m.onnx", "--print-debuginfo", "-o", "m.mlir").check()
    printed = abele_cli("info", "m.onnx").check().out
    for model, output in (("m.onnx", "out"), ("m.mlir", "y.npz"), ("m.onnx", "y.safetensors")):
        printed += abele_cli("run", model, *RUN[:3], output, "--profile").check().out
        with ArrayReader(Path(output)) as reader:
            np.testing.assert_equal({n: read_array(reader.open(n)) for n in reader.names}, outputs)
    printed += abele_cli("plan", "m.onnx", "--html", "plan.html").check().out
    assert all(line.isprintable() for line in printed.split("\n"))
    assert "<script" not in Path("plan.html").read_text(encoding="utf-8")
    assert "&lt;script" in Path("plan.html").read_text(encoding="utf-8")

    source = abele_opt("m.onnx", "-t", "numba").check().out
    assert "planted" in source
    assert not re.search("planted|alert", ast.dump(ast.parse(source)))
    shutil.rmtree("out")
    assert not [*Path("../..").rglob("*planted*")]


def test_a_name_that_an_archive_would_cut_short_is_refused(abele_cli):
    models.save(model_of([op("Neg", "x", "a\0b")], {"x": rows(2)}, "a\0b"), "m.onnx")
    np.savez("x.npz", x=rows(2))
    abele_cli("run", "m.onnx", *RUN).refused(2, "cannot hold the name", ".safetensors")


COPY = """func.func @main() {
  %x = tile.input "x" : memref<2x4xf32>
  %y = tile.output "y" : memref<2x4xf32>
  tile.repeat 2 {
  ^bb0(%i: index):
    %from = tile.view %x offset 3 plus %i times [4] : memref<2x4xf32> -> memref<4xf32, strided<[-1]>>
    %to = tile.view %y plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
    tile.copy "flip" %from to %to : memref<4xf32, strided<[-1]>>, memref<4xf32>
  }
  func.return
}"""  # noqa: E501


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("offset 3", "offset 4"),
        ("offset 3", "offset 2"),
        ("repeat 2", "repeat 3"),
        ("%y plus %i times [4]", "%y plus %i times [5]"),
        ("%y plus", "%y offset -1 plus"),
        ("[-1]", "[-2]"),
        ("<4xf32", "<5xf32"),
    ],
)
def test_tile_ir_that_is_edited_out_of_bounds_never_runs(old, new, abele_cli):
    np.savez("x.npz", x=rows(2))
    Path("m.mlir").write_text(COPY)
    abele_cli("run", "m.mlir", *RUN).check()
    Path("m.mlir").write_text(COPY.replace(old, new))
    abele_cli("run", "m.mlir", *RUN).refused(1, "m.mlir:", "must stay within elements [0, 8)")
    np.testing.assert_array_equal(np.load("y.npz")["y"], rows(2)[:, ::-1])


def test_an_output_of_a_function_that_nothing_calls_is_none(abele_cli):
    np.savez("x.npz", x=rows(2))
    Path("m.mlir").write_text(COPY + COPY.replace("@main", "@spare").replace('"y"', '"z"'))
    abele_cli("run", "m.mlir", *RUN).check()
    assert list(np.load("y.npz")) == ["y"]


def test_a_terminal_that_lacks_a_name_s_characters_gets_escapes(monkeypatch):
    models.save(model_of([op("Relu", "é")], {"é": rows(2)}, {"y": rows(2)}), "m.onnx")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["info", "m.onnx"]) == 0
    assert rb"  \xe9  float32" in terminal.buffer.getvalue()
