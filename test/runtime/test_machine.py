import gc
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.compiled import compiled
from helpers.programs import noise, program

from abele.dialects import graph
from abele.runtime.machine import Machine
from abele.support.errors import Error, InputError, ModelError


def scaling(source, size=4):
    """y = x * -w, where -w is computed once."""
    return compiled(f"""
    graph.variable frozen @w : tensor<4xf32> = {source}
    graph.variable frozen @minus : tensor<4xf32> = #graph.computed<@negate>
    func.func private @negate() -> tensor<4xf32> {{
      %w = graph.read @w : tensor<4xf32>
      %minus = graph.neg %w : tensor<4xf32>
      func.return %minus : tensor<4xf32>
    }}
    func.func @main() {{
      %x = exchange.host_load "x" : tensor<{size}x1xf32>
      %minus = graph.read @minus : tensor<4xf32>
      %y = graph.mul %x, %minus : tensor<{size}x1xf32>, tensor<4xf32> -> tensor<{size}x4xf32>
      exchange.host_store "y", %y : tensor<{size}x4xf32>
      func.return
    }}""")


@pytest.fixture
def weights(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(b"odd" + np.float32([1, 2, 3, 4]).tobytes())
    return path


@pytest.fixture(scope="module")
def negation():
    module, inputs = program(lambda emit, x: emit(graph.NegOp(x)), noise(100_000))
    return compiled(module), inputs["x0"]


def test_an_executable_survives_as_bytes(weights):
    executable = scaling(f'#graph.file<"{weights}", 3>')
    assert pickle.loads(pickle.dumps(executable)) == executable


def test_an_initializer_is_no_step_of_a_run():
    executable = scaling("#graph.bound")
    _negation, product = executable.steps
    assert executable.run_steps == [product]
    assert executable.main.steps == (1, 2)


def test_programs_share_what_they_compute_and_drop_its_inputs(weights):
    machine, source = Machine(1), f'#graph.file<"{weights}", 3>'
    first = machine.load(scaling(source))
    assert first.variable("w") is None
    weights.unlink()
    second = machine.load(scaling(source, size=1))
    assert second.run({"x": np.float32([[2]])})["y"].tolist() == [[-2, -4, -6, -8]]
    del first, second
    gc.collect()
    assert machine.state.get("minus") is None


def test_missing_weights_are_named(weights):
    with pytest.raises(ModelError, match="is cut off"):
        Machine(1).load(scaling(f'#graph.file<"{weights}", 4>'))
    with pytest.raises(ModelError, match="'w' is bound to an array that is not here"):
        Machine(1).load(scaling("#graph.bound"))
    with pytest.raises(ModelError, match=r"holds it as float32\[5\]"):
        Machine(1, {"w": noise(5)}).load(scaling("#graph.bound"))


def test_inputs_are_checked_before_any_kernel_reads_them(negation):
    executable, x = negation
    loaded = Machine(1).load(executable)
    for inputs in ({}, {"x0": x[1:]}, {"x0": x.astype(np.float16)}):
        with pytest.raises(InputError, match=r"input 'x0' must be float32\[100000\]"):
            loaded.run(inputs)
    np.testing.assert_array_equal(loaded.run({"x0": x[::-1]})["y0"], -x[::-1])


def test_many_callers_share_more_workers_than_cores(negation):
    executable, x = negation
    loaded = Machine(7).load(executable)

    def is_right(n):
        return np.array_equal(loaded.run({"x0": x + n})["y0"], -(x + n))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(300)))


def test_a_profile_times_each_step(negation):
    executable, x = negation
    seconds = np.zeros(len(executable.steps))
    Machine(2).load(executable).run({"x0": x}, seconds)
    assert (seconds > 0).all()


def test_closing_or_dropping_a_machine_ends_its_workers(negation):
    executable, x = negation
    gc.collect()
    before = set(threading.enumerate())
    closed, dropped = Machine(3), Machine(3)
    loaded = closed.load(executable)
    loaded.run({"x0": x})
    dropped.load(executable).run({"x0": x})
    assert len(set(threading.enumerate()) - before) == 4
    closed.close()
    del dropped
    gc.collect()
    assert set(threading.enumerate()) <= before
    with pytest.raises(Error, match="closed"):
        loaded.run({"x0": x})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_run(negation):
    executable, x = negation
    loaded = Machine(2).load(executable)
    loaded.run({"x0": x})
    if (child := os.fork()) == 0:
        is_right = False
        try:
            is_right = np.array_equal(loaded.run({"x0": x})["y0"], -x)
        finally:
            os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(loaded.run({"x0": x})["y0"], -x)
