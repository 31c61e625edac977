import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models
from xdsl.rewriter import Rewriter

from abele.dialects import graph
from abele.passes.base import Pass
from abele.tools.universe import UNIVERSE

pytestmark = pytest.mark.usefixtures("in_tmp_path")

DIFFERENCE = """\
func.func @main() {
  %a = exchange.host_load "a" : tensor<2x4xf32>
  %b = exchange.host_load "b" : tensor<2x4xf32>
  %d = graph.sub %a, %b : tensor<2x4xf32>
  exchange.host_store "d", %d : tensor<2x4xf32>
  return
}
"""
RUN = ("run", "ir.mlir", "--input", "x.npz", "--output", "y.npz")


@pytest.fixture(autouse=True)
def _files(in_tmp_path):
    Path("ir.mlir").write_text(DIFFERENCE)
    np.savez("x.npz", a=models.rows(2), b=np.ones((2, 4), np.float32))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hand_written_ir_runs_and_is_profiled_by_line(abele_cli, encoding):
    Path("ir.mlir").write_bytes(DIFFERENCE.replace("\n", "\r\n").encode(encoding))
    assert "ir.mlir:4" in abele_cli(*RUN, "--profile").check().out
    np.testing.assert_array_equal(np.load("y.npz")["d"], models.rows(2) - 1)


@pytest.mark.parametrize(
    ("old", "new", "phrases"),
    [
        ("graph.sub", "graph.subtract", ["ir.mlir:4:", "graph.subtract"]),
        ("%a, %b", "%a %b", ["ir.mlir:4:"]),
        ("graph.sub", "graph.and", ["ir.mlir:4:3", "graph.and", "must be integers or booleans"]),
        ("  return\n", "", ["ir.mlir:5:3", "not a terminator"]),
        ("%a, %b", "%a, %d", ["ir.mlir:4:3"]),
        ("%b : tensor<2x4xf32>", "%b : f32", ["ir.mlir:4:"]),
        ('"b" :', f'"{"b" * 99} :', ["ir.mlir:3:", "closing string literal"]),
        ("}\n", "", ["ir.mlir:"]),
        (DIFFERENCE, "builtin.module {" * 2000, ["ir.mlir:1:", "nested too deeply"]),
        (DIFFERENCE, "\n\udcff", ["ir.mlir:2", "UTF-8"]),
    ],
    ids=range(10),
)
def test_malformed_ir_gets_one_message_with_a_place(abele_opt, abele_cli, old, new, phrases):
    Path("ir.mlir").write_text(DIFFERENCE.replace(old, new), errors="surrogateescape")
    abele_opt("ir.mlir").refused(1, *phrases)
    abele_cli(*RUN).refused(1, *phrases)


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("cse,lower-to-tiel", "no pass 'lower-to-tiel'; did you mean 'lower-to-tile'?"),
        ("import-onnx{shape=1}", "bad option in import-onnx{shape=1}"),
        ("import-onnx{shapes=1}", "bad option"),
        ("cse{", "pipeline"),
    ],
)
def test_a_bad_pipeline_exits_with_2(abele_opt, passes, message):
    abele_opt("ir.mlir", "-p", passes).refused(2, message)


def test_onnx_is_imported_if_its_shapes_allow(abele_opt):
    assert "graph.matmul" in abele_opt(models.save(models.layer(2), "m.onnx"), "-p", "cse").out
    outcome = abele_opt(models.save(models.layer(), "m.onnx")).check()
    assert "abele.source" in outcome.out
    assert "not imported yet" in outcome.err
    abele_opt("m.onnx", "-p", "cse").refused(1, "'x'", "import-onnx{shapes=")
    abele_opt("absent.onnx").refused(1, "absent.onnx", "No such file")


def test_a_model_without_passes_shows_the_kernels_that_a_run_uses(abele_opt, abele_cli):
    plan = abele_cli("plan", models.save(models.layer(2), "m.onnx"), "--print-pipeline").check()
    kernels = abele_opt("m.onnx", "-t", "numba").check().out
    assert kernels == abele_opt("m.onnx", "-p", plan.out.strip(), "-t", "numba").out
    assert kernels != abele_opt("m.onnx", "-p", "import-onnx", "-t", "numba").check().out
    abele_opt(models.save(models.layer(), "m.onnx"), "-t", "numba").refused(1, "'x'", "shapes=")


def test_the_output_is_whole_or_untouched(abele_opt):
    Path("out.mlir").write_text("earlier")
    Path("ir.mlir").write_text(f"{DIFFERENCE}// -----\nnonsense")
    abele_opt("ir.mlir", "--split-input-file", "-o", "out.mlir").refused(1, "ir.mlir:9:")
    assert Path("out.mlir").read_text() == "earlier"
    assert sorted(os.listdir()) == ["ir.mlir", "out.mlir", "x.npz"]
    abele_opt(models.save(models.layer(2), "m.onnx"), "-o", "m.onnx").refused(2, "overwrite")
    abele_opt("m.onnx", "-o", "absent/out.mlir").refused(1, "cannot write absent/out.mlir")


@dataclass(frozen=True)
class SwapOperands(Pass):
    """Wrong on purpose: a - b -> b - a."""

    name = "swap-operands"

    def rewrite(self, module):
        for op in list(module.walk()):
            if isinstance(op, graph.SubOp):
                Rewriter.replace_op(op, graph.SubOp(op.rhs, op.lhs))


@dataclass(frozen=True)
class SwapInputs(Pass):
    """Wrong on purpose, in tile IR."""

    name = "swap-inputs"

    def rewrite(self, module):
        first, second = [op for op in module.walk() if "stream" in op.properties][:2]
        first.stream, second.stream = second.stream, first.stream


@pytest.mark.parametrize(
    ("wrong", "passes"),
    [(SwapOperands, "cse,swap-operands,dce"), (SwapInputs, "lower-to-tile,swap-inputs,cse")],
)
def test_check_numerics_names_the_wrong_pass(abele_opt, monkeypatch, wrong, passes):
    monkeypatch.setitem(UNIVERSE.all_passes, wrong.name, lambda: wrong)
    outcome = abele_opt("ir.mlir", "--check-numerics", "-p", passes)
    outcome.refused(1, f"{wrong.name} changes the output 'd': 8 of 8 elements differ")


@pytest.mark.parametrize("model", [models.layer(), models.lookup()], ids=["floats", "indices"])
def test_check_numerics_passes_the_whole_pipeline(abele_opt, abele_cli, model):
    np.savez("x.npz", x=models.rows(2), ids=np.arange(2))
    plan = abele_cli("plan", models.save(model, "m.onnx"), "--input", "x.npz", "--print-pipeline")
    checked = abele_opt("m.onnx", "-p", plan.out.strip(), "--check-numerics").check()
    assert checked.out == abele_opt("m.onnx", "-p", plan.out.strip()).out


def test_xdsl_opt_knows_the_plugin():
    command = [Path(sys.executable).with_name("xdsl-opt"), "ir.mlir", "-p", "lower-to-tile"]
    assert "tile." in subprocess.check_output(command, text=True)
