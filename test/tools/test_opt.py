import os
import re
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models
from xdsl.rewriter import Rewriter

import abele
from abele.dialects import graph
from abele.passes.base import Pass
from abele.support.errors import UnsupportedError
from abele.tools.opt.listing import pass_lines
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
    needs = ()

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
    passes = "graph-outline{threshold=-1},lower-to-tile"
    command = [Path(sys.executable).with_name("xdsl-opt"), "ir.mlir", "-p", passes]
    assert "tile." in subprocess.check_output(command, text=True)


def expecting(comment, op="graph.and"):
    """Writes the program with a comment at the end of line 4, which `op` may make an error."""
    lines = DIFFERENCE.replace("graph.sub", op).split("\n")
    lines[3] += f" // {comment}"
    Path("ir.mlir").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("comment", "op", "message"),
    [
        ("expected-error @+1 {{integers}}", "graph.and", "ir.mlir:4:3: unexpected error"),
        ("expected-error @unknown {{integers}}", "graph.and", '"integers" was not produced'),
        ("expected-error {{int.*rs}}", "graph.and", '"int.*rs" was not produced'),
        ("expected-error-re {{int.*rs}}", "graph.and", '"int.*rs" was not produced'),
        ("expected-error-re {{{{(}}}}", "graph.and", "invalid regex"),
        ("expected-warning {{integers}}", "graph.and", "emitted when expecting a 'warning'"),
        # The line that a parser's error quotes is no part of its message.
        ("expected-error {{%a}}", "graph.no", "unexpected error"),
    ],
)
def test_an_expectation_that_is_nearly_right_fails(abele_opt, comment, op, message):
    expecting(comment, op)
    outcome = abele_opt("ir.mlir", "--verify-diagnostics", "-o", "out.mlir")
    assert (outcome.code, message in outcome.err) == (1, True)
    assert not Path("out.mlir").exists()


@dataclass(frozen=True)
class Complain(Pass):
    """Complains of the last op of a kind. The second sentence is no summary."""

    name = "complain"
    needs = ()
    about: str = "graph.sub"
    fatally: bool = False
    level: float = 0.5

    def rewrite(self, module):
        self.complain([op for op in module.walk() if op.name == self.about][-1])

    def complain(self, op):
        if self.fatally:
            raise UnsupportedError(f"bad at level {self.level}")
        warnings.warn("odd", stacklevel=1)


@pytest.fixture
def _complaining(monkeypatch):
    monkeypatch.setitem(UNIVERSE.all_passes, Complain.name, lambda: Complain)


@pytest.mark.usefixtures("_complaining")
@pytest.mark.filterwarnings("default")
def test_a_warning_has_a_position_and_can_be_expected(abele_opt):
    assert "warning: ir.mlir:4:3: odd" in abele_opt("ir.mlir", "-p", "complain").check().err
    expecting("expected-warning {{odd}}", "graph.sub")
    assert not abele_opt("ir.mlir", "-p", "complain", "--verify-diagnostics").check().err
    outcome = abele_opt(
        "ir.mlir", "-p", 'complain,complain{about="func.return"}', "--verify-diagnostics"
    )
    outcome.refused(1, "ir.mlir:6:3: unexpected warning: odd")


@pytest.mark.usefixtures("_complaining")
@pytest.mark.parametrize(
    ("earlier", "kind"), [("graph-fuse-elementwise", "graph.fused"), ("lower-to-tile", "tile.map")]
)
def test_an_error_at_an_op_that_a_pass_made_has_the_position_of_its_source(
    abele_opt, earlier, kind
):
    passes = f'{earlier},complain{{about="{kind}" fatally=true level=1e-3}}'
    abele_opt("ir.mlir", "-p", passes).refused(1, "error: ir.mlir:4:3: bad at level 0.001")
    model = models.layer(2)
    model.graph.node[-1].name = "last"
    abele_opt(models.save(model, "m.onnx"), "-p", passes).refused(1, "node 'last': bad")


def test_a_run_gives_the_position_of_an_error_from_lowering(abele_cli):
    Path("ir.mlir").write_text(DIFFERENCE.replace("graph.sub", "arith.subf"))
    abele_cli(*RUN).refused(1, "ir.mlir:4:3: arith.subf cannot be lowered")


def test_a_session_gives_the_position_of_a_warning():
    with pytest.warns(UserWarning, match=r"ir\.mlir:1:1: one phase is the same as none"):
        abele.InferenceSession("ir.mlir", abele.Options(phases=1)).run(None, dict(np.load("x.npz")))


def test_positions_are_never_printed(abele_opt):
    printed = abele_opt("ir.mlir", "--pipeline", "default", "--print-debuginfo").check().out
    assert "loc(unknown)" in printed
    assert "ir.mlir" not in printed


def test_the_default_pipeline_is_a_sessions_from_any_point(abele_opt, abele_cli):
    plan = abele_cli("plan", models.save(models.layer(2), "m.onnx"), "--print-pipeline").check()
    whole = abele_opt("m.onnx", "-p", plan.out.strip()).check().out
    default = ("--pipeline", "default")
    assert abele_opt("m.onnx", *default).check().out == whole
    start = ",".join(plan.out.split(",")[:6])
    assert abele_opt("m.onnx", "-p", start, *default).check().out == whole
    abele_opt("m.onnx", "-p", start, "-o", "ir.mlir", "--print-debuginfo").check()
    assert abele_opt("ir.mlir", *default).check().out == whole

    abele_opt(models.save(models.layer(), "open.onnx"), *default).refused(1, "shapes=")
    shapes = 'import-onnx{shapes="x:3x4"}'
    assert "memref<3x4xf32>" in abele_opt("open.onnx", "-p", shapes, *default).check().out


def test_dumps_name_their_passes_and_leave_the_result_alone(abele_opt):
    def dumps(*flags):
        outcome = abele_opt("ir.mlir", "-p", "cse,dce,lower-to-tile", *flags).check()
        assert outcome.out == abele_opt("ir.mlir", "-p", "lower-to-tile").out
        return re.findall(r"IR Dump (\w+ [\w-]+)|warning: (.*)", outcome.err)

    flags = ("--print-ir-after", "cse,graph-bufferize", "--print-ir-after=dce")
    assert [x for x, _ in dumps(*flags)] == ["After cse", "After dce", "After graph-bufferize"]
    assert dumps(*flags, "--print-ir-changed") == [("After graph-bufferize", "")]
    assert len(dumps("--print-ir-before-all", "--print-ir-after-all")) == 6
    assert "did not run" in dumps("--print-ir-before", "graph-simplify")[0][1]
    abele_opt("ir.mlir", "--print-ir-after", "graph-simplfy").refused(2, "'graph-simplify'?")


def test_the_list_of_passes_has_each_of_ours_in_its_stage(abele_opt):
    listed = abele_opt("--list-passes").check().out
    assert set(re.findall(r"^  (\S+) +\w", listed, re.M)) >= set(UNIVERSE.all_passes)
    (optimize,) = (part for part in listed.split("\n\n") if part.startswith("optimize:"))
    assert re.search(r"graph-outline +Afterwards .*\n +threshold=<float>  default 1.0", optimize)


def test_the_passes_of_plugins_are_listed_last():
    *_, title, summary, about, fatally, level, _ = pass_lines(
        {**UNIVERSE.all_passes, "complain": lambda: Complain}
    )
    assert (title, summary.split(None, 1)[1]) == ("plugins:", "Complains of the last op of a kind.")
    assert about.strip() == 'about=<str>  default "graph.sub"'
    assert (fatally.split()[-1], level.split()[-1]) == ("false", "0.5")


def test_dot_draws_a_write_as_an_edge_to_its_memory(abele_opt):
    dot = abele_opt("ir.mlir", "-p", "lower-to-tile", "-t", "dot").check().out
    kinds = dict(re.findall(r'(n\d+) \[label="([\w.]+)', dot))
    edges = {(kinds.get(a), kinds.get(b)) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot)}
    assert {("tile.view", "tile.map"), ("tile.map", "tile.view")} <= edges
    assert dot.count("[color=red]") == 1
