import gc
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import small_models as models
from helpers.edge_cases import CASES
from helpers.small_models import WEIGHT, layer, layer_result, rows, save

import abele
from abele.session import programs
from abele.support.files.ranges import FileRange

WIDE = np.arange(4 * 512, dtype=np.float32).reshape(4, 512) % 13
"""Too large to be written out in the IR, so it stays in its file."""


def test_compiling_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    gc.set_threshold(701, 9, 8)
    try:
        abele.InferenceSession(models.layer(2)).close()
        assert gc.get_threshold() == (701, 9, 8)
    finally:
        gc.set_threshold(*before)


def test_ir_is_given_after_a_stage_of_lowering():
    with abele.InferenceSession(models.layer(2)) as session:
        legal, bufferized = map(session.ir, ["graph-legalize", "graph-bufferize"])
        assert "graph.matmul" in legal
        assert "tile.matmul" in bufferized
        with pytest.raises(abele.OptionError, match=r"it has: import-onnx, .*graph-bufferize"):
            session.ir(after="bufferize")


@pytest.mark.parametrize("name", CASES)
def test_edge_case(name, tmp_path):
    case = CASES[name]()
    with abele.InferenceSession(case.save(tmp_path)) as session:
        results = session.run(list(case.expected), case.inputs)
    for actual, expected in zip(results, case.expected.values(), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("form", [str, lambda path: path, onnx.load], ids=["str", "path", "proto"])
def test_a_model_runs_on_any_shape(tmp_path, form, fuse):
    model = form(save(layer(weight=WIDE), tmp_path / "m.onnx"))
    with abele.InferenceSession(model, abele.Options(fuse=fuse)) as session:
        for count in (2, 3, 2, 0):
            (y,) = session.run(None, {"x": rows(count)})
            np.testing.assert_array_equal(y, layer_result(rows(count), WIDE), strict=True)
        np.testing.assert_array_equal(session.weight("w"), WIDE)


@pytest.mark.parametrize("model", [layer(), layer(2), models.lookup()])
def test_inputs_and_outputs_are_described_as_onnxruntime_does(model):
    def described(session):
        arguments = [*session.get_inputs(), *session.get_outputs()]
        return [(argument.name, argument.shape, argument.type) for argument in arguments]

    oracle = onnxruntime.InferenceSession(model.SerializeToString())
    assert described(abele.InferenceSession(model)) == described(oracle)


def test_outputs_come_in_the_order_asked_for():
    session = abele.InferenceSession(models.sum_and_difference())
    feed = {"b": np.ones((2, 4), np.float32), "a": rows(2)}
    np.testing.assert_array_equal(session.run(None, feed), [rows(2) + 1, rows(2) - 1])
    np.testing.assert_array_equal(session.run(["d", "s"], feed), [rows(2) - 1, rows(2) + 1])
    with pytest.raises(abele.InputError, match="no output 'ss'; did you mean 's'"):
        session.run(["ss"], feed)


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, np.ndarray.tolist, lambda x: x.astype(">f4")],
    ids=["F", "list", ">"],
)
def test_inputs_may_have_any_layout(form):
    (y,) = abele.InferenceSession(layer()).run(None, {"x": form(rows(2))})
    np.testing.assert_array_equal(y, layer_result(rows(2)))


def test_an_initializer_that_is_an_input_can_be_fed_or_not():
    graph = "g (float[2, 4] a, float[2, 4] b) => (float[2, 4] s) { s = Add(a, b) }"
    session = abele.InferenceSession(models.parse(graph, b=np.ones((2, 4), np.float32)))
    assert [argument.name for argument in session.get_inputs()] == ["a"]
    np.testing.assert_array_equal(session.run(None, {"a": rows(2), "b": rows(2)}), [2 * rows(2)])
    np.testing.assert_array_equal(session.run(None, {"a": rows(2)}), [rows(2) + 1])


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"a": rows(2), "bb": rows(2)}, "no input 'bb'; did you mean 'b'"),
        ({"a": rows(2)}, "no array was given for the input 'b'"),
        ({"a": rows(2), "b": rows(2)[0]}, r"'b' must have shape \[N, 4\], got \[4\]: its rank"),
        ({"a": rows(2), "b": rows(4)[:2, :3]}, "axis 1 is 3, not 4"),
        ({"a": rows(2), "b": rows(3)}, "'N' is 2 in input 'a' but 3 in input 'b'"),
        ({"a": rows(2), "b": rows(2).astype(float)}, "'b' must be float32, got float64"),
        ({"a": rows(2), "b": [[1], [2, 3]]}, "'b' is not an array"),
        ([rows(2), rows(2)], "must be a dict"),
    ],
)
def test_a_wrong_feed_is_refused(feed, message):
    with pytest.raises(abele.InputError, match=message):
        abele.InferenceSession(models.sum_and_difference()).run(None, feed)


def test_an_index_out_of_range_leaves_the_session_usable():
    session = abele.InferenceSession(models.lookup())
    with pytest.raises(abele.InputError, match="gather0"):
        session.run(None, {"ids": np.array([0, 4])})
    np.testing.assert_array_equal(session.run(None, {"ids": np.array([3, -4])}), [WEIGHT[[3, 0]]])


def test_bad_models_are_refused_at_construction(tmp_path):
    with pytest.raises(abele.UnsupportedError, match=r"(?s)Strange.*strange1.*Stranger.*stranger2"):
        abele.InferenceSession(models.unsupported())
    with pytest.raises(abele.ModelError, match=r"absent\.onnx: No such file"):
        abele.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(abele.ModelError, match=r"a path or an onnx\.ModelProto, got int"):
        abele.InferenceSession(3)


def test_ir_and_schedule_follow_the_latest_shapes():
    session = abele.InferenceSession(layer(), abele.Options(fuse=False))
    with pytest.raises(abele.InputError, match=r"shape of 'x' \[N, 4\]; call run first"):
        session.ir()
    for count, size in [(2, "N[0:8]"), (1, '"x" : tensor<1x4xf32>'), (9, "N[0:32]"), (2, "N[0:8]")]:
        session.run(None, {"x": rows(count)})
        assert size in session.ir(after="import-onnx")
    assert "graph.matmul" not in session.ir()
    ops = [item.op for item in session.schedule() if item.op != "graph.read"]
    assert ops[0] == "exchange.host_load"
    assert ops.index("graph.matmul") < ops.index("graph.relu") < ops.index("exchange.host_store")
    with pytest.raises(abele.OptionError, match="no pass 'nothing'"):
        session.ir(after="nothing")


def test_threads_share_a_session_while_programs_come_and_go(monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    session = abele.InferenceSession(layer())

    def is_right(seed):
        x = rows((1, 2, 9, 33)[seed // 8 % 4]) + seed
        return np.array_equal(session.run(None, {"x": x})[0], layer_result(x))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(64)))


def test_weights_are_read_once_for_all_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 1)
    session = abele.InferenceSession(save(layer(weight=WIDE), tmp_path / "m.onnx"))
    session.run(None, {"x": rows(2)})
    read_into = FileRange.read_into

    def read_small(self, array):
        assert array.size < WIDE.size
        read_into(self, array)

    monkeypatch.setattr(FileRange, "read_into", read_small)
    for count in (9, 2):
        (y,) = session.run(None, {"x": rows(count)})
        np.testing.assert_array_equal(y, layer_result(rows(count), WIDE))


def test_streamed_weights_may_get_a_new_mode_but_no_new_bytes_under_the_old_time(tmp_path):
    path = save(layer(weight=WIDE), tmp_path / "m.onnx")
    with abele.InferenceSession(path, abele.Options(weights={"remote": True})) as session:
        session.run(None, {"x": rows(2)})
        os.chmod(path, 0o600)
        (y,) = session.run(None, {"x": rows(2)})
        np.testing.assert_array_equal(y, layer_result(rows(2), WIDE))
        status = os.stat(path)
        time.sleep(0.02)
        save(layer(weight=-WIDE), path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        with pytest.raises(abele.ModelError, match="was changed"):
            session.run(None, {"x": rows(2)})


@pytest.mark.parametrize("changed", ["m.onnx", "m.data"])
def test_a_file_that_changes_is_never_mixed_with_its_old_self(tmp_path, changed):
    path = tmp_path / "m.onnx"
    onnx.save(
        layer(weight=WIDE), path, save_as_external_data=changed == "m.data", location="m.data"
    )
    old = abele.InferenceSession(path)
    old.run(None, {"x": rows(2)})
    data = (tmp_path / changed).read_bytes()
    (tmp_path / changed).write_bytes(data.replace(WIDE.tobytes(), (-WIDE).tobytes()))

    np.testing.assert_array_equal(old.run(None, {"x": rows(2)}), [layer_result(rows(2), WIDE)])
    with pytest.raises(abele.ModelError, match=f"{changed} was changed"):
        old.run(None, {"x": rows(9)})
    new = abele.InferenceSession(path)
    np.testing.assert_array_equal(new.run(None, {"x": rows(2)}), [layer_result(rows(2), -WIDE)])


def test_a_closed_session_says_so():
    with abele.InferenceSession(layer(2)) as session:
        pass
    with pytest.raises(abele.Error, match="closed"):
        session.run(None, {"x": rows(2)})


def test_a_second_process_imports_no_compiler(tmp_path):
    path = save(layer(), tmp_path / "m.onnx")
    (expected,) = abele.InferenceSession(path).run(None, {"x": rows(2)})
    script = f"""
import sys, abele
session = abele.InferenceSession(sys.argv[1])
print(session.get_inputs()[0].shape, session.run(None, {{"x": {rows(2).tolist()}}})[0].tolist())
print(sorted({{"onnx", "xdsl", "numba"}} & set(sys.modules)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.splitlines() == [f"['N', 4] {expected.tolist()}", "[]"]
