"""The IR is the whole state: printed after any pass, it parses back and runs."""

import numpy as np
import onnxruntime
import pytest
from helpers import small_models as models
from xdsl.utils.arg_spec import parse_pipeline

import abele
from abele.compiler.pipeline import LOWERING, pipeline
from abele.protocol.request import CompileRequest

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def names(passes):
    return [item.name for item in passes]


def test_resuming_goes_on_after_the_furthest_pass_done():
    whole = names(pipeline(CompileRequest()))
    assert names(pipeline(CompileRequest(), done=["import-onnx", "cse"])) == whole
    assert names(pipeline(CompileRequest(), done=[whole[2], whole[0]])) == whole[3:]
    assert names(pipeline(CompileRequest(), done=whole)) == names(LOWERING)


def digits(root):
    images = np.load(root / "examples/digits/held_out.npz")["image"][:3]
    return root / "examples/digits/model.onnx", {"image": images}


def special_constants(_):
    graph = """g (float[N, 4] x, bool[N, 4] keep) => (float[N, 4] y, float[N, 4] z) {
        y = Where(keep, x, special)
        z = Mul(x, zero)
    }"""
    special = np.array([-np.inf, np.nan, -0.0, 0.0], np.float32)
    model = models.parse(graph, special=special, zero=np.array(-0.0, np.float32))
    keep = np.array([[False] * 4, [True] * 4])
    return models.save(model, "m.onnx"), {"x": models.rows(2), "keep": keep}


@pytest.mark.parametrize("example", [digits, special_constants])
def test_every_prefix_round_trips_and_gives_the_same_bits(example, root, abele_cli, abele_opt):
    model, feed = example(root)
    np.savez("x.npz", **feed)

    def results_of(path):
        abele_cli("run", path, "--input", "x.npz", "--output", "y.npz").check()
        return list(np.load("y.npz").values())

    expected = results_of(model)
    for ours, theirs in zip(
        expected, onnxruntime.InferenceSession(model).run(None, feed), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))

    (line,) = abele_cli("plan", model, "--input", "x.npz", "--print-pipeline").out.splitlines()
    passes = [str(spec) for spec in parse_pipeline(line)]
    assert len(passes) == 1 + len(pipeline(CompileRequest()))
    for count in range(len(passes) + 1):
        for form in ([], ["--print-op-generic"]):
            abele_opt(model, "-p", ",".join(passes[:count]), "-o", "ir.mlir", *form).check()
            with open("ir.mlir") as file:
                assert abele_opt("ir.mlir", *form).out == file.read()
            actual = results_of("ir.mlir")
            assert [a.tobytes() for a in actual] == [e.tobytes() for e in expected], passes[:count]


def test_a_session_runs_the_printed_pipeline(abele_cli, abele_opt):
    model = models.save(models.layer(2), "m.onnx")
    printed = abele_opt(model, "-p", abele_cli("plan", model, "--print-pipeline").out.strip()).out
    assert abele.InferenceSession(model).ir().strip() == printed.strip()
