import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import small_models as models
from helpers.small_models import BIAS, WEIGHT, layer, layer_result, rows, save

from abele.session.programs import ProgramCache

RUN = ("run", "m.onnx", "--input", "x.npz", "--output", "y.npz")


@pytest.fixture(autouse=True)
def _files(in_tmp_path):
    save(layer(), "m.onnx")
    np.savez("x.npz", x=rows(5), labels=np.arange(3))


def assert_written(**expected):
    with np.load("y.npz") as written:
        assert list(written) == list(expected)
        for name, array in expected.items():
            np.testing.assert_array_equal(written[name], array, strict=True)


def words(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("flags", [[], ["--batch-size", 3], ["--batch-size", 9], ["--threads", 1]])
def test_run_writes_the_outputs_and_says_nothing(abele_cli, flags):
    outcome = abele_cli(*RUN, *flags).check()
    assert outcome.out + outcome.err == ""
    assert_written(y=layer_result(rows(5)))


def test_a_fixed_batch_size_walks_rows_that_it_divides(abele_cli):
    save(layer(2), "m.onnx")
    abele_cli(*RUN, "--batch-size", 2).refused(1, "give a multiple of 2 rows")
    np.savez("x.npz", x=rows(6))
    abele_cli(*RUN).refused(1, "must have shape [2, 4], got [6, 4]", "--batch-size 2")
    abele_cli(*RUN, "--batch-size", 2).check()
    assert_written(y=layer_result(rows(6)))


def test_a_fixed_table_goes_whole_to_each_batch(abele_cli):
    graph = "g (float[N, 4] x, float[4] t) => (float[N, 4] y) { y = Add(x, t) }"
    save(models.parse(graph), "m.onnx")
    np.savez("x.npz", x=rows(4), t=rows(1)[0])
    abele_cli(*RUN, "--batch-size", 2).check()
    assert_written(y=rows(4) + rows(1))


def test_batches_whose_rows_mix_get_a_warning_and_a_coincidence_is_refused(abele_cli):
    np.savez("x.npz", x=rows(8))
    graph = "g (float[N, 4] x) => (float[?, ?] y) { y = %s(x) }"
    save(models.parse(graph % "Softmax<axis = 0>"), "m.onnx")
    assert "rows depend on each other" in abele_cli(*RUN, "--batch-size", 4).check().err
    save(models.parse(graph % "Transpose"), "m.onnx")
    abele_cli(*RUN, "--batch-size", 4).refused(1, "'y' has shape [4, 4]", "[4, 3] for one of 3")


def test_batches_that_cannot_be_joined_are_refused(abele_cli):
    abele_cli(*RUN, "--batch-size", 2, "--fetch", "w").refused(1, "'w'", "does not count rows")
    save(models.sum_and_difference(), "m.onnx")
    np.savez("x.npz", a=rows(4), b=rows(6))
    abele_cli(*RUN, "--batch-size", 2).refused(1, "'a' has 4, 'b' has 6")
    assert not Path("y.npz").exists()


@pytest.mark.parametrize("model", ["m.onnx", "m.mlir"])
def test_fetch_replaces_the_outputs(abele_cli, abele_opt, model):
    abele_opt("m.onnx", "-p", 'import-onnx{shapes="x:5x4"}', "-o", "m.mlir").check()
    run = ("run", model, *RUN[2:])
    abele_cli(*run, "--fetch", "sum", "--fetch", "product", "--fetch", "sum").check()
    assert_written(sum=rows(5) @ WEIGHT + BIAS, product=rows(5) @ WEIGHT)
    abele_cli(*run, "--fetch", "prodcut").refused(1, "did you mean 'product'")


def test_fetch_reaches_what_comes_before_an_unsupported_op(abele_cli):
    save(models.unsupported(), "m.onnx")
    np.savez("x.npz", x=rows(2))
    abele_cli(*RUN).refused(1, "Strange: 'strange1'", "Stranger: 'stranger2'")
    abele_cli(*RUN, "--fetch", "fine").check()
    assert_written(fine=np.maximum(rows(2), 0))
    abele_cli(*RUN).refused(1, "Strange")


def test_a_lone_array_is_cast_with_a_note(abele_cli):
    np.save("x.npy", rows(5).astype(np.float64))
    outcome = abele_cli("run", "m.onnx", "--input", "x.npy", "--output", "y.npz").check()
    assert outcome.err == "abele: note: input 'x' is cast from float64 to float32\n"
    assert_written(y=layer_result(rows(5)))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": rows(5)}, "x.npz has no array for the input 'x'; it holds 'X'"),
        ({"x": rows(5)[:, :3]}, "input 'x' must have shape [N, 4], got [5, 3]"),
        ({"x": rows(5).astype(np.uint8)}, "input 'x' must be float32, got uint8"),
        ({"x": rows(5).astype(str)}, "input 'x' must be float32, got <U"),
        ({"x": np.full((5, 4), 1e300)}, "float32, which cannot hold 1e+300"),
    ],
)
def test_wrong_arrays_are_refused(abele_cli, arrays, message):
    np.savez("x.npz", **arrays)
    abele_cli(*RUN).refused(1, message)


def test_an_index_out_of_range_keeps_the_earlier_output(abele_cli):
    save(models.lookup(), "m.onnx")
    np.savez("x.npz", ids=np.array([3, 1], np.int32))
    abele_cli(*RUN).check()
    np.savez("x.npz", ids=np.array([0, 1, 2, 9]))
    abele_cli(*RUN, "--batch-size", 2).refused(1, "gather0", "out of range")
    assert_written(y=WEIGHT[[3, 1]])


@pytest.mark.parametrize("name", ["m.onnx", "x.npz"])
def test_a_cut_off_or_missing_file_is_named(abele_cli, name):
    Path(name).write_bytes(Path(name).read_bytes()[:100])
    abele_cli(*RUN).refused(1, name, "cut off")
    Path(name).unlink()
    abele_cli(*RUN).refused(1, name, "No such file")


@pytest.mark.parametrize(
    ("output", "code", "message"),
    [
        ("x.npz", 2, "would overwrite x.npz"),
        ("link.npz", 2, "would overwrite"),
        ("m.onnx", 2, "would overwrite"),
        ("y.csv", 2, "cannot tell the format of y.csv"),
        ("absent/y.npz", 1, "cannot write absent/y.npz: No such file"),
        ("x.npz/y", 1, "cannot write x.npz/y"),
    ],
)
def test_a_bad_output_is_found_before_the_work(abele_cli, monkeypatch, output, code, message):
    monkeypatch.delattr(ProgramCache, "specialize")
    os.symlink("m.onnx", "link.npz")
    abele_cli(*RUN[:-1], output).refused(code, message)


@pytest.mark.parametrize("flags", [["--batch-size", 0], ["--threads", "many"], ["--batch", 2]])
def test_bad_flags_exit_with_2(abele_cli, flags):
    abele_cli(*RUN, *flags).refused(2, flags[0])


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (MemoryError, 77)])
def test_a_run_that_is_stopped_leaves_nothing(abele_cli, monkeypatch, error, code):
    def stop(*_):
        raise error

    monkeypatch.setattr(ProgramCache, "specialize", stop)
    abele_cli(*RUN).refused(code)
    assert sorted(os.listdir()) == ["m.onnx", "x.npz"]


def test_a_reader_that_has_gone_is_no_error_message():
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [sys.executable, "-m", "abele.tools.main", "info", "m.onnx"]
    done = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, check=False)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_shows_the_progress_of_a_long_run():
    script = """
import sys
from abele.tools.terminal import progress
with progress(7) as advance:
    advance('batches')
    sys.stdin.read()
"""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=terminal, env=environment
    ) as child:
        os.close(terminal)
        shown = b""
        while b"1/7" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert child.returncode == 0


def test_the_profile_names_nodes_as_plain_text(abele_cli):
    model = layer()
    model.graph.node[0].name = "[bold]/mat\x1b[2J"
    save(model, "m.onnx")
    Path("unfused.toml").write_text("fuse = false")
    _, heading, *table = words(abele_cli(*RUN, "--profile", "--config", "unfused.toml").check().out)
    assert heading == ["ms", "share", "GFLOP/s", "kernel", "node"]
    assert {r"[bold]/mat\x1b[2J", "add1", "relu2", "total"} <= {row[-1] for row in table}
    assert sum(float(row[1].rstrip("%")) for row in table[:-1]) == pytest.approx(100, abs=1)


def test_plan_lists_the_inputs_of_equal_layers_once(abele_cli):
    inputs = 'float[2] "past.0.key", float[2] "past.1.key", float[1] "past.2.key"'
    body = 'y = Sum("past.0.key", "past.1.key", "past.2.key")'
    save(models.parse(f"g ({inputs}) => (float[2] y) {{ {body} }}"), "layers.onnx")
    lines = words(abele_cli("plan", "layers.onnx").check().out)
    assert [line[1:] for line in lines if line[:1] == ["input"]] == [
        ["past.N.key", "(2)", "float32", "[2]"],
        ["past.2.key", "float32", "[1]"],
    ]


def test_plan_sums_up_one_batch_and_flags_beat_the_config(abele_cli):
    abele_cli("plan", "m.onnx").refused(1, "'x' [N, 4]", "pass --input")
    Path("c.toml").write_text("threads = 7")
    plan = ("plan", "m.onnx", "--input", "x.npz", "--batch-size", 2, "--config", "c.toml")
    lines = words(abele_cli(*plan).check().out)
    assert ["output", "y", "float32", "[2,", "3]"] in lines
    assert ["threads", "7"] in lines
    assert int(dict(line for line in lines if len(line) == 2)["FLOPs"]) >= 2 * 2 * 4 * 3
    assert ["threads", "3"] in words(abele_cli(*plan, "--threads", 3).out)


def test_info_describes_a_model(abele_cli):
    text = abele_cli("info", "m.onnx").check().out
    assert ["x", "float32", "[N,", "4]"] in words(text)
    assert ["1", "MatMul"] in words(text)
    assert "Weights: 2, with 15 elements in 60 B" in text
    save(models.unsupported(), "m.onnx")
    assert "Stranger: 'stranger2'" in abele_cli("info", "m.onnx").check().out
