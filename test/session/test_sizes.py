"""Sessions and commands on models with open sizes."""

import json
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from helpers.small_models import classifier, layer, layer_result, parse, rows, save

import abele
from abele.compiler.driver import Compiler
from abele.compiler.planner import Planner
from abele.passes.weights.hoist import HoistPass
from abele.session import budget
from abele.session.training.checkpoint import Checkpoint
from abele.support.sizes import MIB


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32) / 2


def transformer():
    graph = """g (int64[batch, seq] ids) => (float[batch, seq, 8] y) {
        length = Shape<start = 1>(ids)
        words = Gather(table, ids)
        places = Slice(positions, zero, length)
        x = Add(words, places)
        split = Reshape(x, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(split)
        k = Transpose<perm = [0, 2, 3, 1]>(split)
        scores = MatMul(q, k)
        shares = Softmax(scores)
        mixed = MatMul(shares, q)
        back = Transpose<perm = [0, 2, 1, 3]>(mixed)
        joined = Reshape(back, whole)
        y = MatMul(joined, w)
    }"""
    shapes = {"zero": [0], "heads": [0, 0, 2, 4], "whole": [0, 0, 8]}
    weights = {"table": noise(10, 8), "positions": noise(40, 8), "w": noise(8, 8)}
    return parse(graph, **weights, **{name: np.array(x) for name, x in shapes.items()})


def tokens(batch, length):
    return {"ids": np.arange(batch * length).reshape(batch, length) * 7 % 10}


def network():
    graph = """g (float[n, 2, h, w] x) => (float[n, 4, 1, 1] y) {
        features = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, kernel)
        active = Relu(features)
        y = GlobalAveragePool(active)
    }"""
    return parse(graph, kernel=noise(4, 2, 3, 3))


def adding(a="N", b="N"):
    return parse(f"g (float[{a}, 4] a, float[{b}, 4] b) => (float[?, 4] s) {{ s = Add(a, b) }}")


def checked(model, feeds, **options):
    """A session that has given onnxruntime's results for each feed."""
    session = abele.InferenceSession(model, abele.Options(**options))
    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for ours, theirs in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)
    return session


@pytest.fixture
def in_process(monkeypatch):
    """Compiles under a budget without a child."""
    monkeypatch.setattr(budget.Budget, "isolates", False)


def test_a_transformer_is_one_program():
    session = checked(transformer(), [tokens(*x) for x in [(2, 40), (3, 1), (8, 17), (2, 6)]])
    assert (session.compilations, session.fixed_sizes) == (1, {})
    with pytest.raises(abele.ModelError, match="add3"):
        session.run(None, tokens(2, 41))


def test_a_convolutional_network_is_one_program():
    session = checked(network(), [{"x": noise(1, 2, *x)} for x in [(33, 64), (50, 9), (64, 64)]])
    assert (session.compilations, session.fixed_sizes) == (1, {})


def test_stated_bounds_give_one_program_and_refuse_other_sizes():
    session = checked(layer(), [{"x": rows(n)} for n in (1, 100, 9)], bounds={"N": (1, 100)})
    assert session.compilations == 1
    for count in (0, 101):
        with pytest.raises(abele.InputError, match=f"'x' has size {count} .* bound N=1:100"):
            session.run(None, {"x": rows(count)})


def test_a_range_of_one_size_gives_the_static_program():
    session = checked(layer(), [{"x": rows(2)}], bounds={"N": (2, 2)})
    assert session.ir() == abele.InferenceSession(layer(2)).ir()


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"M": 4}, "no dimension 'M' to bound; its inputs have: 'N'"),
        ({"N": (4, 2)}, "'N' runs from 4 down to 2"),
        ({"N": -1}, "'N' must be a whole number from 0"),
        ({"N": (1, 2.5)}, "'N' must be a whole number"),
        ({"N": (1, 2, 3)}, "a size or a pair of sizes"),
        ([4], "bounds must map"),
    ],
)
def test_bad_bounds_are_refused(bounds, message):
    with pytest.raises(abele.OptionError, match=message):
        abele.InferenceSession(layer(), abele.Options(bounds=bounds))


@pytest.mark.parametrize("names", ["NN", "NM", "??"])
def test_sizes_are_equated_or_broadcast_as_each_call_has_them(names):
    sizes = [(3, 3), (5, 1), (6, 6), (7, 1), (0, 0)]
    session = checked(adding(*names), [{"a": rows(a), "b": rows(b)} for a, b in sizes])
    assert (session.compilations, session.fixed_sizes) == (2, {})


def test_a_formula_holds_only_where_it_is_true():
    model = parse("""g (float[past] old, float[new] x, float[total] mask) => (float[?] y) {
        all = Concat<axis = 0>(old, x)
        y = Mul(all, mask)
    }""")
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    sizes = [(0, 5), (5, 1), (6, 1), (7, 3), (300, 1)]
    feeds = [{"old": noise(a), "x": noise(b), "mask": noise(a + b)} for a, b in sizes]
    session = checked(model, feeds)
    assert (session.compilations, session.fixed_sizes) == (2, {})


def fail_on_open_sizes(monkeypatch, fail):
    rewrite = HoistPass.rewrite
    monkeypatch.setattr(
        HoistPass, "rewrite", lambda self, ir: fail() if "?x" in str(ir) else rewrite(self, ir)
    )


def test_a_failure_on_open_sizes_fixes_them_and_says_why(monkeypatch):
    fail_on_open_sizes(monkeypatch, lambda: {}["the cause"])
    session = checked(layer(), [{"x": rows(n)} for n in (3, 4, 3)])
    assert session.compilations == 2
    assert session.fixed_sizes == {"N": "graph-hoist-invariants: KeyError: 'the cause'"}


def test_what_a_signal_handler_raises_is_no_failure_to_fall_back_from(monkeypatch):
    def handler(*_):
        raise RuntimeError("time is up")

    fail_on_open_sizes(monkeypatch, lambda: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(RuntimeError, match="time is up"):
            abele.InferenceSession(layer()).run(None, {"x": rows(3)})
    finally:
        signal.signal(signal.SIGUSR1, before)


def outer(width=1 << 18):
    """A model whose output takes a MiB for each element of its input."""
    graph = "g (float[n] x) => (float[?, n] y) { y = Expand(x, shape) }"
    return parse(graph, shape=np.array([width, 1]))


@pytest.mark.filterwarnings("error")
def test_a_rung_too_large_for_the_memory_gives_way_to_a_lower_one(monkeypatch):
    monkeypatch.setattr(budget, "available_bytes", lambda: 400 * MIB)
    session = checked(outer(), [{"x": noise(3)}, {"x": noise(4)}])
    assert (session.compilations, session.fixed_sizes) == (1, {})
    assert "n[3:4]" in session.ir()


@pytest.mark.usefixtures("in_process")
def test_under_a_budget_stated_bounds_must_fit_and_the_ladder_falls_back(abele_cli, tmp_path):
    with pytest.raises(abele.BudgetError, match="at the stated bounds, the budget is too small"):
        abele.InferenceSession(outer(), abele.Options(memory="256MiB", bounds={"n": 400}))
    np.savez(tmp_path / "x.npz", x=noise(2))
    files = save(outer(), tmp_path / "m.onnx"), "--input", tmp_path / "x.npz", "--memory", "256MiB"
    abele_cli("run", *files, "--output", tmp_path / "y.npz", "--bound", "n=400").refused(77)
    abele_cli("plan", *files, "--bound", "n=4", "--bound", "n=5").refused(2, "two different")

    session = checked(outer(1 << 21), [{"x": noise(2)}], memory="256MiB")
    assert "the tensors need at least" in session.fixed_sizes["n"]


@pytest.mark.usefixtures("in_process")
def test_under_a_budget_the_ladder_applies_within_the_bounds():
    feeds = [{"x": rows(n)} for n in (3, 12, 4, 9, 3)]
    assert checked(layer(), feeds, memory="256MiB", bounds={"N": 12}).compilations == 2


def test_a_second_process_knows_the_obstacles_without_a_compiler(tmp_path):
    path = save(adding("N", "M"), tmp_path / "m.onnx")
    abele.InferenceSession(path).run(None, {"a": rows(2), "b": rows(2)})
    script = """
import sys, abele
(s,) = abele.InferenceSession(sys.argv[1]).run(None, dict.fromkeys("ab", [[1, 2, 3, 4]] * 5))
print(s.sum(), sorted({"onnx", "xdsl", "numba"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "100.0 []\n"


def test_ir_with_open_sizes_has_its_ranges_as_bounds(tmp_path):
    text = checked(layer(), [{"x": rows(2)}], bounds={"N": (1, 6)}).ir(after="import-onnx")
    (path := tmp_path / "m.mlir").write_text(text)
    session = abele.InferenceSession(path)
    for count in (1, 6):
        (y,) = session.run(None, {"x": rows(count)})
        np.testing.assert_array_equal(y, layer_result(rows(count)))
    assert session.compilations == 1
    with pytest.raises(abele.InputError, match="outside the bound N=1:6"):
        session.run(None, {"x": rows(7)})
    with pytest.raises(abele.InputError, match="outside the bound N=1:3"):
        abele.InferenceSession(path, abele.Options(bounds={"N": 3})).run(None, {"x": rows(4)})
    with pytest.raises(abele.OptionError, match="written for N=1:6"):
        abele.InferenceSession(path, abele.Options(bounds={"N": 7}))


@pytest.mark.parametrize("name", ["长度", "100% of a:b"])
def test_any_name_of_a_dimension_comes_back_from_ir(name, tmp_path):
    model = layer()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    (path := tmp_path / "m.mlir").write_text(checked(model, [{"x": rows(2)}]).ir("import-onnx"))
    assert abele.InferenceSession(path).get_inputs()[0].shape[0] == name


@pytest.mark.usefixtures("in_tmp_path")
def test_plan_says_what_became_of_each_size(abele_cli, tmp_path):
    save(transformer(), "m.onnx")
    np.savez("x.npz", **tokens(4, 5))
    report = abele_cli("plan", "m.onnx", "--input", "x.npz", "--micro-batches", 2).check().out
    lines = [" ".join(line.split()) for line in report.splitlines()]
    assert any(line.startswith("seq narrowed to 0:40 import-onnx: node 'add3'") for line in lines)
    assert any(line.startswith("batch fixed at 4 graph-serialize-batch") for line in lines)

    (tmp_path / "c.toml").write_text("[bounds]\nbatch = [1, 4]\nseq = 99")
    flags = "--config", "c.toml", "--bound", "seq=2:5", "--json"
    at_bounds = json.loads(abele_cli("plan", "m.onnx", *flags).check().out)
    assert (at_bounds["sizes"], at_bounds["restarts"]) == ({"batch": [1, 4], "seq": [2, 5]}, [])
    at_hand = json.loads(abele_cli("plan", "m.onnx", "--input", "x.npz", "--json").check().out)
    assert at_hand["flops"] == at_bounds["flops"]
    abele_cli("plan", "m.onnx", "--bound", "seq").refused(2, "NAME=MAX or NAME=MIN:MAX")


def examples(batch, length):
    return tokens(batch, length) | {"labels": tokens(batch, length)["ids"][:, ::-1] % 8}


def trainer(model=None, **options):
    settings = "cross-entropy", abele.SGD(0.5), abele.Options(**options)
    return abele.TrainingSession(model or transformer(), *settings, trainable=["w"])


def test_training_on_many_lengths_is_one_program_with_the_static_losses(tmp_path):
    session = trainer(bounds={"batch": 4, "seq": 20})
    for batch, length in [(4, 20), (1, 3)]:
        session.save_checkpoint(tmp_path)
        static = trainer(bounds={"batch": (batch, batch), "seq": (length, length)})
        static.load_checkpoint(tmp_path)
        losses = [each.step(examples(batch, length))["loss"] for each in (session, static)]
        np.testing.assert_allclose(*losses, 1e-5)
        np.testing.assert_allclose(session.weight("w"), static.weight("w"), 1e-4, 1e-6)
    assert (session.compilations, session.fixed_sizes) == (1, {})
    with pytest.raises(abele.InputError, match=r"'labels' must have shape \[2, 5\]"):
        session.step(examples(2, 5) | {"labels": np.zeros((2, 4), int)})


@pytest.mark.parametrize(("declared", "most"), [("[n, 3, 2, t]", 1), ("[?, ?, ?, ?]", 3)])
def test_classes_on_axis_1_are_found_beside_an_open_length(declared, most):
    graph = f"g (float[n, 3, 2, t] x) => (float{declared} y) {{ y = Mul(x, w) }}"
    session = trainer(parse(graph, w=np.ones((3, 1, 1), np.float32)))
    for length in (5, 7):
        x = noise(2, 3, 2, length)
        loss = session.evaluate({"x": x, "labels": np.zeros((2, 2, length), int)})
        np.testing.assert_allclose(loss, np.mean(np.log(np.exp(x).sum(1)) - x[:, 0]), 1e-5)
    assert session.compilations <= most


@pytest.mark.parametrize(("axes", "axis"), [("n, 3, t", 1), ("n, t, 3", 2)])
def test_a_length_is_not_taken_for_the_number_of_classes(axes, axis):
    graph = f"g (float[{axes}] x) => (float[{axes}] y) {{ y = Mul(x, w) }}"
    session = trainer(parse(graph, w=np.ones(1, np.float32)))
    for length in (5, 3):
        x = noise(2, 3, length)
        batch = {"x": np.moveaxis(x, 1, axis), "labels": np.zeros((2, length), int)}
        wanted = np.mean(np.log(np.exp(x).sum(1)) - x[:, 0])
        np.testing.assert_allclose(session.evaluate(batch), wanted, 1e-5)
    assert session.compilations == 1


@pytest.mark.usefixtures("in_tmp_path")
def test_a_short_last_batch_runs_in_the_full_ones_program(abele_cli, monkeypatch):
    save(classifier(), "m.onnx")
    np.savez("d.npz", x=rows(1027), labels=np.arange(1027) % 3)
    programs, compile = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *x: programs.append(x) or compile(*x))
    flags = "--data", "d.npz", "--loss", "cross-entropy", "--batch-size", 1025
    abele_cli("train", "m.onnx", *flags, "--output", "t.onnx").check()
    abele_cli("run", "m.onnx", "--input", "d.npz", "--batch-size", 1025, "--output", "y").check()
    assert len(programs) == 2


def test_a_session_s_short_batch_runs_in_the_full_ones_program_after_a_checkpoint_too(tmp_path):
    full, short = ({"x": rows(n), "labels": np.arange(n) % 3} for n in (1025, 2))
    first, second = (abele.TrainingSession(classifier(), "cross-entropy") for _ in range(2))
    first.step(full)
    first.save_checkpoint(tmp_path)
    second.load_checkpoint(tmp_path)
    assert first.step(short)["loss"] == second.step(short)["loss"]
    second.step(full)
    assert first.compilations == second.compilations == 1


@pytest.mark.usefixtures("in_process")
def test_a_few_long_rows_are_no_short_batch():
    session = trainer(memory="256MiB")
    for shape in (16, 3), (2, 30):
        session.step(examples(*shape))
    assert "batch[0:2]" in session.ir("import-onnx")


@pytest.mark.usefixtures("in_process")
def test_a_checkpoint_has_a_plan_for_each_rung_and_they_are_followed(tmp_path, monkeypatch):
    monkeypatch.setattr(Planner, "_may_fit", lambda *_: False)
    first, batches = trainer(memory="256MiB"), [examples(2, length) for length in (5, 9, 35)]
    for batch in batches:
        first.step(batch)
    first.save_checkpoint(tmp_path)
    assert set(Checkpoint.open(tmp_path).plans) == {"ids[0:2, 0:32]", "ids[0:2, 0:40]"}
    (second := trainer()).load_checkpoint(tmp_path)
    assert second.step(batches[2])["loss"] == first.step(batches[2])["loss"]
    assert second.schedule() == first.schedule()
    assert "graph-fit-scratch" in second.ir()


def test_a_growing_input_keeps_its_checks_and_its_rungs():
    graph = "g (float[n] x, float[n] z) => (float[n] y) { y = Add(x, z) }"
    with abele.InferenceSession(parse(graph)) as session:
        for size in (513, 514, 515, 512, 511, 510):
            (y,) = session.run(None, {"x": noise(size), "z": noise(size)})
            np.testing.assert_array_equal(y, 2 * noise(size))
            assert session.compilations == (1 if size > 512 else 2)
        with pytest.raises(abele.InputError, match="must be float32, got float64"):
            session.run(None, {"x": noise(509), "z": np.zeros(509)})
