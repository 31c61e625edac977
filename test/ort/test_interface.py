"""`abele.onnxruntime` against the real onnxruntime: each scenario runs on both."""

import gc
import inspect
import json
import queue
import shutil
import subprocess
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as real
import pytest
from helpers import small_models as models
from onnx import helper

import abele
import abele.onnxruntime as ours
from abele.onnxruntime.options import DATA_FOLDER
from abele.session import isolation

pytestmark = pytest.mark.usefixtures("in_tmp_path")

X = models.rows(2)
PAIR = """pair (float[N, 4] a, float[N, 4] b, float[4] w) => (float[N, 4] s, float[N, 4] d) {
    s = Add(a, w)
    d = Neg(b)
}"""
FEED = {"a": X, "b": 2 * X}


def pair():
    model = models.parse(PAIR, w=X[0])
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


def opened(ort, model=None, options=None, **keywords):
    model = models.parse(model) if isinstance(model, str) else model or pair()
    return ort.InferenceSession(model.SerializeToString(), options, **keywords)


def options_with(ort, *calls, **attributes):
    options = ort.SessionOptions()
    for method, *arguments in calls:
        getattr(options, method)(*arguments)
    for name, value in attributes.items():
        setattr(options, name, value)
    return options


def described(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return [[(arg.name, arg.type, arg.shape) for arg in group] for group in groups]


def assert_alike(scenario):
    np.testing.assert_equal(scenario(ours), scenario(real))


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


@pytest.mark.parametrize("kind", ["InferenceSession", "IOBinding", "OrtValue", "OrtDevice"])
def test_methods_take_the_same_parameters(kind):
    def parameters(ort, name):
        items = inspect.signature(getattr(getattr(ort, kind), name)).parameters.values()
        return [(item.name, item.kind, item.default) for item in items]

    names = set(public(getattr(ours, kind))) - {"fill"}
    for name in names | ({"__init__"} if kind in ("InferenceSession", "IOBinding") else set()):
        assert parameters(ours, name) == parameters(real, name), name


@pytest.mark.parametrize("kind", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_attributes_and_defaults(kind):
    theirs, mine = getattr(real, kind)(), getattr(ours, kind)()
    for name in public(theirs):
        if not callable(default := getattr(theirs, name)):
            assert str(getattr(mine, name)) == str(default), name


def test_the_module_has_onnxruntimes_names_and_enumerations():
    for name in ours.__all__:
        theirs, mine = getattr(real, name), getattr(ours, name)
        if isinstance(mine, type) and issubclass(mine, Enum):
            assert mine.__members__ == {k: int(v) for k, v in theirs.__members__.items()}
    for name, value in vars(real.capi.onnxruntime_pybind11_state).items():
        if isinstance(value, type) and issubclass(value, Exception):
            assert issubclass(getattr(ours.capi.onnxruntime_pybind11_state, name), abele.Error)


@pytest.mark.parametrize(
    "graph",
    [
        PAIR,
        'g (float[n, ?, "?", "a + b", "None", -1] x) => (float[] y) { y = Neg(x) }',
        "g (float[n, 3] x) => (float[a, b] y, float[?, ?] z) { y = Neg(x) z = Abs(x) }",
        "g (double[n, 3] x) => (double[] y) { y = Concat<axis=0>(x, x) }",
        "g (int64[n, 6] x) => (int64[a, b, c] y) <int64[3] to = {0, 2, 3}> { y = Reshape(x, to) }",
        "g (bool[] x) => (bool[] y) { y = Not(x) }",
    ],
)
def test_inputs_and_outputs_are_described_alike(graph):
    model = pair() if graph == PAIR else models.parse(graph)
    path = models.save(model, Path("m.onnx"))
    assert_alike(lambda ort: described(ort.InferenceSession(path)))


def test_an_old_model_has_no_overridable_initializers():
    model = pair()
    model.ir_version = 3
    assert_alike(lambda ort: described(opened(ort, model)))


@pytest.mark.parametrize("is_stated", [False, True])
def test_metadata(is_stated):
    model = pair()
    if is_stated:
        model.producer_name, model.domain, model.doc_string = "maker", "org.example", "Adds."
        model.model_version, model.graph.doc_string = 3, "Two nodes."
        helper.set_model_props(model, {"character": "a\n字"})
    names = public(real.ModelMetadata)
    assert_alike(lambda ort: [getattr(opened(ort, model).get_modelmeta(), n) for n in names])


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {"w": X[1]}),
        (("d", "s", "d"), {"a": X.tolist()}),
        (None, {"b": X[:1]}),
        (None, {"b": X[:0]}),
    ],
    ids=["plain", "an initializer", "a list", "two sizes for one name", "an empty input"],
)
def test_runs(names, changes):
    assert_alike(lambda ort: opened(ort).run(names, FEED | changes, ort.RunOptions()))


def test_a_scalar_input_may_have_axes():
    assert_alike(
        lambda ort: opened(ort, "g (float x) => (float y) { y = Neg(x) }").run([], {"x": X})
    )


def test_values_go_in_and_come_out():
    def scenario(ort):
        session = opened(ort)
        feed = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
        values = session.run_with_ort_values(None, feed)
        return [value.numpy().copy() for value in values], session.run(None, feed)

    assert_alike(scenario)


def test_an_asynchronous_run_gives_outputs_or_a_message():
    def scenario(ort):
        session, answers = (
            opened(ort, None, options_with(ort, intra_op_num_threads=2)),
            queue.Queue(),
        )

        def callback(outputs, data, error):
            answers.put(([x.copy() for x in outputs], data, bool(error)))

        def answer(feed):
            session.run_async(None, feed, callback, 7)
            return answers.get(timeout=600)

        # The session must outlive the threads that call back.
        KEPT.append(session)
        return answer(FEED), answer(FEED | {"a": X[0]})

    assert_alike(scenario)


KEPT = []


@pytest.mark.parametrize(
    "call",
    [
        ("add_free_dimension_override_by_name", "N", 2),
        ("add_free_dimension_override_by_denotation", "data_batch", 2),
    ],
)
def test_an_override_fixes_a_dimension(call):
    for ort in (real, ours):
        session = opened(ort, None, options_with(ort, call))
        assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 4]
        np.testing.assert_equal(session.run(["d"], FEED), [-2 * X])
        with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
            session.run(None, {"a": X[:1], "b": X[:1]})


def test_an_added_initializer_replaces_the_models():
    def scenario(ort):
        value = ort.OrtValue.ortvalue_from_numpy(X[1])
        return opened(ort, None, options_with(ort, ("add_initializer", "w", value))).run(None, FEED)

    assert_alike(scenario)


SHIFT = "g (float[N, 4] a) => (float[N, 4] s) { s = Add(a, w) }"


def saved_apart(folder, text=SHIFT):
    """Saves a model whose weight `w` is in another file, and gives its path."""
    folder.mkdir(exist_ok=True)
    apart = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(models.parse(text, w=X[0]), path := folder / "m.onnx", **apart)
    return path


@pytest.mark.parametrize("way", ["shared", "external", "file", "folder"])
def test_the_settings_supply_tensors(way, tmp_path):
    path = saved_apart(tmp_path / "m")

    def scenario(ort):
        value = ort.OrtValue.ortvalue_from_numpy(X[1])
        calls = {
            "shared": [("add_initializer", "w", value), ("add_initializer", "other", value)],
            "external": [("add_external_initializers", ["w"], [value])],
            "file": [("add_external_initializers_from_files_in_memory", ["w.bin"], [X[1]], [16])],
            "folder": [("add_session_config_entry", DATA_FOLDER, str(path.parent))],
        }
        model = path if way == "shared" else path.read_bytes()
        return ort.InferenceSession(model, options_with(ort, *calls[way])).run(None, {"a": X})

    assert_alike(scenario)


def test_a_session_outlives_its_files(tmp_path):
    def scenario(ort):
        session = ort.InferenceSession(path := saved_apart(tmp_path / "m"))
        first = session.run(None, {"a": X[:1]})
        shutil.rmtree(path.parent)
        return first, session.run(None, {"a": X})

    assert_alike(scenario)


def test_bytes_find_their_programs_in_the_cache(monkeypatch):
    first, second = (models.parse(SHIFT, w=row) for row in X)
    opened(ours, first).run(None, {"a": X})
    np.testing.assert_array_equal(opened(ours, second).run(None, {"a": X})[0], X + X[1])
    monkeypatch.delattr(isolation, "ask")
    np.testing.assert_array_equal(opened(ours, first).run(None, {"a": X})[0], X + X[0])


def test_terminate_ends_a_run_that_has_begun():
    endless = """g (float x) => (float y) {
        y = Loop("", "", x) <body = b (int64 i, bool c, float v) => (bool on, float w) {
            w = Neg(v)
            on = Less(w, top)
        }>
    }"""
    session, ends = opened(ours, models.parse(endless, top=np.float32(2))), queue.Queue()
    options, feed = ours.RunOptions(), {"x": np.array(1, np.float32)}
    session.run_async(None, feed, lambda *result: ends.put(result[2]), None, options)
    with pytest.raises(queue.Empty):
        ends.get(timeout=0.1)
    options.terminate = True
    assert "terminate" in ends.get(timeout=60)
    assert session.run(None, {"x": np.array(-3, np.float32)}) == [3]


def terminating(ort):
    options = ort.RunOptions()
    options.terminate = True
    return options


def from_file(ort, data):
    Path("m.onnx").write_bytes(data)
    return ort.InferenceSession("m.onnx")


def bound(ort, *outputs, feed=FEED):
    binding = (session := opened(ort)).io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output in outputs:
        binding.bind_output(*output)
    session.run_with_iobinding(binding)


SPARE = np.zeros(64, np.float32)
MISFIT = "g (float[a] x, float[b] y) => (float[c] z) { z = Add(x, y) }"
MISTAKES = {
    "no file": lambda ort: ort.InferenceSession("none.onnx"),
    "no model in bytes": lambda ort: ort.InferenceSession(b"junk"),
    "a file that is cut off": lambda ort: from_file(ort, pair().SerializeToString()[:40]),
    "a proto": lambda ort: ort.InferenceSession(pair()),
    "options of another type": lambda ort: opened(ort, None, 3),
    "a malformed provider": lambda ort: opened(ort, providers=[3], enable_fallback=0),
    "too few provider options": lambda ort: opened(
        ort, providers=["CPUExecutionProvider"], provider_options=[], enable_fallback=0
    ),
    "an unknown attribute": lambda ort: options_with(ort, threads=2),
    "threads as text": lambda ort: options_with(ort, intra_op_num_threads="2"),
    "a level as a number": lambda ort: options_with(ort, graph_optimization_level=99),
    "an entry as a number": lambda ort: options_with(ort, ("add_session_config_entry", "a", 1)),
    "an unset entry": lambda ort: ort.RunOptions().get_run_config_entry("a"),
    "a missing input": lambda ort: opened(ort).run(None, {"a": X}),
    "an unknown input": lambda ort: opened(ort).run(None, FEED | {"c": X}),
    "an unknown output": lambda ort: opened(ort).run(["c"], FEED),
    "a name for a list": lambda ort: opened(ort).run("s", FEED),
    "another type": lambda ort: opened(ort).run(None, FEED | {"a": X.astype(np.float64)}),
    "another rank": lambda ort: opened(ort).run(None, FEED | {"a": X[0]}),
    "another size": lambda ort: opened(ort).run(None, FEED | {"a": X[:1, :3].copy()}),
    "operands that misfit": lambda ort: opened(ort, MISFIT).run(None, {"x": X[0], "y": X[0, :3]}),
    "a bad index": lambda ort: opened(ort, models.lookup()).run(None, {"ids": np.array([0, 9])}),
    "terminate": lambda ort: opened(ort).run(None, FEED, terminating(ort)),
    "no bound output": lambda ort: bound(ort),
    "an unknown bound output": lambda ort: bound(ort, ["c"]),
    "an unknown bound input": lambda ort: bound(ort, ["s"], feed=FEED | {"c": X}),
    "an unbound input": lambda ort: bound(ort, ["s"], feed={"b": X}),
    "a buffer's shape": lambda ort: bound(ort, ["s", "cpu", 0, 1, (3, 4), SPARE.ctypes.data]),
    "a buffer's type": lambda ort: bound(ort, ["s", "cpu", 0, 6, (2, 4), SPARE.ctypes.data]),
    "a buffer with no shape": lambda ort: bound(ort, ["s", "cpu", 0, 1, None, SPARE.ctypes.data]),
    "a null buffer": lambda ort: bound(ort, ["s", "cpu", 0, 1, (2, 4), 0]),
    "a foreign binding": lambda ort: opened(ort).run_with_iobinding(opened(ort).io_binding()),
    "a value on a GPU": lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
    "a value of a list": lambda ort: ort.OrtValue.ortvalue_from_numpy([1]),
    "a negative size": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([-2], 1),
    "a short update": lambda ort: ort.OrtValue.ortvalue_from_numpy(SPARE).update_inplace(X),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_the_same_class(mistake):
    def scenario(ort):
        try:
            MISTAKES[mistake](ort)
        except Exception as error:
            return type(error).__name__
        pytest.fail(f"{ort.__name__} raised nothing")

    assert_alike(scenario)


def test_bound_buffers_are_read_and_written_in_each_run():
    def scenario(ort):
        binding, state = (session := opened(ort)).io_binding(), X.copy()
        result = np.zeros_like(X)
        binding.bind_input("a", "cpu", 0, np.float32, state.shape, state.ctypes.data)
        binding.bind_ortvalue_input("b", value := ort.OrtValue.ortvalue_from_numpy(X.copy()))
        binding.bind_output("d")
        binding.bind_output("s", "cpu", 0, 1, result.shape, result.ctypes.data)
        seen = [binding.get_outputs()[0].has_value()]
        for _ in range(2):
            session.run_with_iobinding(binding)
            seen += [result.copy(), binding.copy_outputs_to_cpu()]
            state += 1
            value.update_inplace(state)
        assert binding.get_outputs()[1].data_ptr() == result.ctypes.data
        binding.clear_binding_outputs()
        binding.bind_ortvalue_output("d", ort.OrtValue.ortvalue_from_numpy(result))
        session.run_with_iobinding(binding)
        return seen, result, len(binding.get_outputs())

    assert_alike(scenario)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_a_value_is_a_view_of_its_array(dtype):
    def scenario(ort):
        value = ort.OrtValue.ortvalue_from_numpy(array := X.astype(dtype))
        assert value.data_ptr() == array.ctypes.data
        facts = "shape data_type element_type device_name tensor_size_in_bytes is_tensor numpy"
        blank = ort.OrtValue.ortvalue_from_shape_and_type([3], value.element_type())
        transposed = ort.OrtValue.ortvalue_from_numpy(array.T)
        known = [np.array(getattr(value, name)()) for name in facts.split()]
        return known, blank.numpy().dtype, np.array(transposed, copy=True)

    assert_alike(scenario)


def test_values_cross_by_dlpack_and_as_bfloat16():
    assert np.shares_memory(np.from_dlpack(ours.OrtValue.from_dlpack(X)), X)
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ours.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, 16)
    assert value.data_type() == "tensor(bfloat16)"
    np.testing.assert_array_equal(value.numpy().astype(np.float32), X)


def test_the_cpu_stands_in_for_other_providers():
    def scenario(ort):
        providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
            session = opened(ort, providers=providers)
        session.set_providers(["CPUExecutionProvider"], [{}])
        return session.get_providers(), session.get_provider_options(), ort.get_device()

    assert_alike(scenario)


def test_the_seed_decides_what_later_sessions_draw(monkeypatch):
    def drawn(seed):
        ours.set_seed(seed)
        graph = "g (float[2, 4] x) => (float[2, 4] y) { y = RandomUniformLike(x) }"
        return opened(ours, graph).run(None, {"x": X})[0].tolist()

    monkeypatch.setattr("abele.onnxruntime.environment.ENVIRONMENT.seed", 0)
    assert drawn(1) == drawn(1) != drawn(-2)


def test_a_profile_has_an_event_for_each_run():
    def scenario(ort):
        session = opened(ort, None, options_with(ort, enable_profiling=True))
        for _ in range(2):
            session.run(None, FEED)
        events = json.loads(Path(session.end_profiling()).read_text())
        return [sorted(e) for e in events if e["name"] == "model_run"], opened(ort).end_profiling()

    assert_alike(scenario)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("is_shared", [False, True])
def test_the_thread_count_is_honoured(is_shared, monkeypatch):
    def started(count):
        options = options_with(ours, use_per_session_threads=not is_shared)
        ours.set_global_thread_pool_sizes(count if is_shared else 0)
        options.intra_op_num_threads = 0 if is_shared else count
        gc.collect()
        before = set(Path("/proc/self/task").iterdir())
        (session := opened(ours, None, options)).run(None, FEED)
        assert session.get_session_options() is options
        return len(set(Path("/proc/self/task").iterdir()) - before)

    monkeypatch.setattr("abele.onnxruntime.environment.ENVIRONMENT.threads", 0)
    assert started(5) - started(2) == 3


@pytest.mark.parametrize(
    ("call", "kind", "phrase"),
    [
        (("optimization.enable_gelu_approximation", "1"), "NotImplemented", "cannot honour"),
        (("session.set_denormal_as_zero", "1"), "NotImplemented", "cannot honour"),
        (("abele.memroy", "1GiB"), "InvalidArgument", "abele.memory"),
        (("abele.memory", "much"), "InvalidArgument", "such as 512MiB"),
        (("abele.memory", "1MiB"), "Fail", "budget"),
    ],
)
def test_an_entry_that_cannot_be_honoured_is_refused(call, kind, phrase):
    options = options_with(ours, ("add_session_config_entry", *call))
    with pytest.raises(getattr(ours.capi._pybind_state, kind), match=phrase) as caught:
        opened(ours, None, options).run(None, FEED)
    assert isinstance(caught.value, abele.BudgetError) == (kind == "Fail")


def test_other_settings_that_cannot_be_honoured_are_refused():
    replacing = "add_initializer", "b", ours.OrtValue.ortvalue_from_numpy(models.BIAS)
    for options in (
        options_with(ours, replacing, ("add_session_config_entry", "abele.memory", "1GiB")),
        options_with(ours, optimized_model_filepath="o"),
    ):
        with pytest.raises(ours.capi._pybind_state.NotImplemented):
            opened(ours, models.layer(), options)


def test_the_type_helper_knows_each_type():
    convert = import_module("abele.onnxruntime.transformers.io_binding_helper").TypeHelper
    for dtype in map(
        np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    ):
        value = real.OrtValue.ortvalue_from_numpy(X.astype(dtype))
        assert convert.ort_type_to_numpy_type(value.data_type()) == dtype
        assert convert.ort_type_to_onnx_type(value.data_type()) == value.element_type()


REPLACED = """
import importlib.util, pathlib, sys
import abele.onnxruntime
sys.modules["onnxruntime"] = abele.onnxruntime

import numpy as np, onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, SessionOptions
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert importlib.util.find_spec("onnxruntime") and InferenceSession is onnxruntime.InferenceSession
options = SessionOptions()
options.add_session_config_entry("abele.memory", "400MiB")
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = InferenceSession(pathlib.Path("m.onnx").read_bytes(), options)
x = np.load("x.npy").astype(TypeHelper.ort_type_to_numpy_type(session.get_inputs()[0].type))
np.save("y.npy", session.run(None, {"x": x})[0])
try:
    session.run(["z"], {"x": x})
except InvalidArgument:
    print("caught")
assert not {"numba", "onnx", "xdsl"} & sys.modules.keys()
files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
assert not any(file.startswith(sys.argv[1]) for file in files)
"""


def test_it_takes_the_place_of_onnxruntime_and_keeps_a_budget_for_bytes():
    models.save(models.layer(), "m.onnx")
    np.save("x.npy", X)
    command = [sys.executable, "-c", REPLACED, real.__path__[0]]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.stdout == "caught\n", outcome.stderr
    assert outcome.returncode == 0, outcome.stderr
    np.testing.assert_array_equal(np.load("y.npy"), models.layer_result(X))


def test_a_session_outlives_a_folder_that_a_link_leads_to(tmp_path):
    folder = saved_apart(tmp_path / "m").parent
    (link := tmp_path / "links" / "model").parent.mkdir()
    link.symlink_to(folder)
    session = ours.InferenceSession(link)
    (first,) = session.run(None, {"a": X[:1]})
    shutil.rmtree(folder)
    np.testing.assert_array_equal(session.run(None, {"a": X})[0][:1], first)
