"""`Options.extra_passes`: where the passes stand, and that each runs just as often as it should."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.onnx_models import noise
from helpers.small_models import parse, save

import abele
from abele import extend
from abele.compiler.driver import Compiler
from abele.compiler.pipeline import passes_for
from abele.compiler.planner import CandidateCompiler
from abele.frontend.opening import open_source
from abele.protocol.request import CompileRequest, TrainingSpec
from abele.support.plan import Plan

pytestmark = [pytest.mark.usefixtures("toy"), pytest.mark.filterwarnings("error::UserWarning")]

X, W = noise(4, 3), noise(3, 3)
MODEL = parse("g (float[4, 3] x) => (float[4, 3] y) { h = MatMul(x, w) y = my.Scale(h) }", w=W)


def request(extra, training=None, **options):
    return CompileRequest({"x": X.shape}, abele.Options(extra_passes=extra, **options), training)


def names(model, *arguments, **options):
    passes = passes_for(open_source(model), request(*arguments, **options))
    return " ".join(item.name for item in passes)


def printed(extra, after):
    text = Compiler(open_source(save(MODEL, Path("m.onnx")))).ir(request(extra), after)
    (path := Path("resumed.mlir")).write_text(text)
    return path


def test_the_option_is_a_value():
    given = {"graph-place": "cse", "graph-simplify": "toy-amplify"}
    options, swapped = (
        abele.Options(extra_passes=dict(x)) for x in (given, reversed(given.items()))
    )
    assert options == pickle.loads(pickle.dumps(swapped)) != abele.Options()
    assert (hash(options), repr(options)) == (hash(swapped), repr(swapped))
    for bad in ("cse", {"graph-place": ["cse"]}, {"graph-place": " "}, {1: "cse"}):
        with pytest.raises(abele.OptionError, match="extra_passes must map"):
            abele.Options(extra_passes=bad)


def test_a_config_file_places_a_pass_and_the_printed_pipeline_has_it(abele_cli, abele_opt):
    Path("o.toml").write_text('[extra_passes]\ngraph-simplify = "toy-amplify{n=3},cse"')
    np.savez("x.npz", x=X)
    flags = save(MODEL, "m.onnx"), "--config", "o.toml"
    abele_cli("run", *flags, "--input", "x.npz", "--output", "y.npz").check()
    np.testing.assert_allclose(np.load("y.npz")["y"], 6 * X @ W, rtol=1e-5)
    text = abele_cli("plan", *flags, "--print-pipeline").check().out.strip()
    assert "graph-simplify,toy-amplify{n=3},cse," in text
    assert "arith.constant 6.0" in abele_opt("m.onnx", "-p", text).check().out


def test_the_passes_follow_each_pass_of_the_name():
    extra = dict.fromkeys(["import-onnx", "graph-simplify", "graph-bufferize"], "dce")
    found = names(MODEL, extra, TrainingSpec("mse", abele.SGD()))
    anchors = ["import-onnx", "graph-simplify", "graph-simplify", "graph-bufferize"]
    assert re.findall(r"(\S+) dce", found) == anchors
    assert "graph-legalize graph-advance-preloads graph-bufferize dce lower-to-tile" in found


def test_a_pass_between_the_stages_of_lowering_leaves_the_results():
    options = abele.Options(extra_passes={"graph-legalize": "cse", "graph-bufferize": "dce"})
    session = abele.InferenceSession(MODEL, options)
    np.testing.assert_allclose(session.run(None, {"x": X})[0], 2 * X @ W, rtol=1e-5)
    assert '"graph-legalize", "cse"' in session.ir(after="tile-insert-waits")
    assert "graph.matmul" in [entry.op for entry in session.schedule()]


@pytest.mark.parametrize("anchor", ["graph-simplify", "graph-place", "graph-split-tensors"])
def test_a_candidate_of_the_planner_has_run_the_pass_once(anchor):
    candidates = CandidateCompiler(open_source(MODEL), request({anchor: "toy-amplify{n=3}"}))
    assert "arith.constant 6.0" in str(candidates.compiled(Plan(piece=1 << 20, scratch=1 << 20)))


@pytest.mark.parametrize(
    "after", ["import-onnx", "graph-simplify", "toy-amplify", "graph-place", "tile-allocate"]
)
def test_resumed_ir_has_run_the_pass_once(after):
    extra = {"graph-simplify": "toy-amplify{n=3},cse", "lower-to-tile": "dce"}
    text = Compiler(open_source(printed(extra, after))).ir(request(extra), None)
    assert "arith.constant 6.0" in text
    assert [text.count(f'"{name}"') for name in ("toy-amplify", "cse", "dce")] == [1, 1, 1]


def test_an_anchor_that_does_not_run_is_reported():
    with pytest.warns(UserWarning, match="graph-recognize does not run, so cse is left out"):
        Compiler(open_source(MODEL)).pipeline_text(request({"graph-recognize": "cse"}, fuse=False))
    resumed = Compiler(open_source(printed({}, "graph-place")))
    with pytest.warns(UserWarning, match="the IR is past graph-simplify, so cse is left out"):
        resumed.pipeline_text(request({"graph-simplify": "cse"}))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"graph-simplfy": "cse"}, "no pass 'graph-simplfy'; did you mean 'graph-simplify'"),
        ({"graph-place": "toy-amplfy"}, "no pass 'toy-amplfy'; did you mean 'toy-amplify'"),
        ({"graph-place": "toy-amplify{m=1}"}, "bad option in 'toy-amplify{m=1}'"),
        ({"graph-place": "toy-amplify{"}, "cannot read 'toy-amplify{'"),
    ],
)
def test_a_name_that_is_not_known_is_refused(extra, message):
    with pytest.raises(abele.OptionError, match=re.escape(message)):
        names(MODEL, extra)


def test_a_pass_that_breaks_the_ir_or_crashes_is_named():
    @extend.register_pass
    class BreakPass(extend.Pass):
        name = "break"

        def rewrite(self, module):
            (op,) = (op for op in module.walk() if isinstance(op, extend.graph.MatmulOp))
            op.operands = op.operands[::-1]

    with pytest.raises(abele.ModelError, match="in break: "):
        abele.InferenceSession(MODEL, abele.Options(extra_passes={"graph-place": "break"}))
    BreakPass.rewrite = lambda self, module: 1 / 0
    with pytest.raises(abele.Error, match="the pass break failed: ZeroDivisionError"):
        abele.InferenceSession(MODEL, abele.Options(extra_passes={"graph-place": "break"}))
