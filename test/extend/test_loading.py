"""How plugins are found, what happens if they fail, and their part in the cache's key."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models
from helpers.onnx_models import noise
from helpers.plugins import TOY, installed, write_plugin

import abele
from abele.support.plugins import plugins_key

pytestmark = pytest.mark.usefixtures("in_tmp_path")

XDSL_ONLY = """
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.universe import Universe

@irdl_op_definition
class MarkOp(IRDLOperation):
    name = "plain.mark"
    input = operand_def()
    result = result_def()

class StripPass(ModulePass):
    name = "plain-strip"

    def apply(self, ctx, op):
        for mark in [x for x in op.walk() if isinstance(x, MarkOp)]:
            Rewriter.replace_op(mark, [], [mark.input])

UNIVERSE = Universe(
    all_dialects={"plain": lambda: Dialect("plain", [MarkOp]), "lazy": lambda: 1 / 0},
    all_passes={"plain-strip": lambda: StripPass},
)
"""
MARKED = """func.func @main() {
  %x = exchange.host_load "x" : tensor<4xf32>
  %y = "plain.mark"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  exchange.host_store "y", %y : tensor<4xf32>
  return
}"""


def test_a_plugin_of_xdsl_alone_is_known_to_sessions():
    Path("m.mlir").write_text(MARKED)
    with installed(write_plugin("site", "plain", XDSL_ONLY, "xdsl.universe", ":UNIVERSE")):
        with pytest.raises(abele.UnsupportedError, match=r"m.mlir:3:3: plain\.mark has no kernel"):
            abele.InferenceSession("m.mlir")
        options = abele.Options(extra_passes={"graph-simplify": "plain-strip"})
        (y,) = abele.InferenceSession("m.mlir", options).run(None, {"x": noise(4)})
        np.testing.assert_array_equal(y, noise(4))
        Path("m.mlir").write_text(MARKED.replace("plain.", "lazy."))
        with pytest.raises(abele.Error, match="'lazy' of the plugin 'plain' failed: ZeroDivision"):
            abele.InferenceSession("m.mlir")


@pytest.mark.parametrize(
    ("source", "entry", "fault"),
    [
        ("import absent", (), "failed to load: ModuleNotFoundError: No module named 'absent'"),
        ("def f(:", ("xdsl.universe", ":UNIVERSE"), "failed to load: SyntaxError"),
        ("UNIVERSE = 1", ("xdsl.universe", ":UNIVERSE"), "must name an xdsl.universe.Universe"),
        ("def register(): ...", ("abele.plugins", ":register"), "must name a module"),
    ],
)
def test_a_plugin_that_fails_to_load_gives_one_line(source, entry, fault, abele_opt, abele_cli):
    model = models.save(models.layer(2), "m.onnx")
    for command, *arguments in ([abele_opt, model], [abele_cli, "info", model]):
        with installed(write_plugin("site", "bad", source, *entry)):
            (line,) = command(*arguments).check().err.splitlines()
        assert "warning: the plugin 'bad'" in line
        assert fault in line


def test_an_edit_changes_the_key_though_size_and_time_stay():
    folder = write_plugin("site", "edited", "")
    (folder / "edited.py").unlink()
    (folder / "edited").mkdir()
    (folder / "edited/__init__.py").write_text("raise AssertionError")
    keys = []
    for text in ("a = 1", "a = 2", "a = 1"):
        (folder / "edited/inner.py").write_text(text)
        os.utime(folder / "edited/inner.py", (0, 0))
        with installed(folder):
            keys.append(plugins_key())
    assert keys[0] == keys[2] != keys[1] != plugins_key()
    with installed(folder):
        plugins_key()
        (folder / "edited/inner.py").write_text("a = 2")
        assert plugins_key() not in keys


def test_a_warm_session_imports_no_plugin_and_an_edit_makes_it_cold(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    x, source = noise(4, 3), (TOY / "toy.py").read_text()
    path = models.save(
        models.parse("g (float[4, 3] x) => (float[4, 3] y) { y = my.Scale(x) }"), "m.onnx"
    )
    for factor, is_cold in ((2, True), (2, False), (3, True)):
        with installed(write_plugin("site", "toy", source.replace("=2.0", f"={factor}.0"))):
            (y,) = abele.InferenceSession(path).run(None, {"x": x})
            np.testing.assert_array_equal(y, factor * x)
            assert ("toy" in sys.modules) == is_cold
