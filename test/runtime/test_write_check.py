"""`check_writes` lets honest kernels run, and names the step of one that strays."""

from dataclasses import replace

import numpy as np
import pytest

import abele
from abele import ops
from abele.dialects import tile
from abele.lowering.numba.kernels import GENERATORS

X = np.arange(32, dtype=np.float32).reshape(4, 8)
CHECKED = abele.Options(check_writes=True)


def test_honest_kernels_pass_in_loops_calls_and_initializers():
    b = abele.Builder()
    w, total = b.variable("w", np.eye(8, dtype=np.float32)[:, ::-1]), b.variable("total", X)

    def step(h):
        ops.add_(total[::-2], h[:2])
        return h @ w

    b.output("y", ops.repeat(step, 3, b.input("x", X.shape)))
    with abele.InferenceSession(b, CHECKED) as checked, abele.InferenceSession(b) as plain:
        for _ in range(2):
            np.testing.assert_array_equal(checked.run(None, {"x": X})[0], X[:, ::-1])
            plain.run(None, {"x": X})
        np.testing.assert_array_equal(checked.weight("total"), plain.weight("total"))


def into_its_input(call):
    return replace(call, outputs=[call.inputs[0]])


def one_element_late(call):
    return replace(call, outputs=[replace(call.output, address=call.output.address + 4)])


@pytest.mark.parametrize(
    ("stray", "memory"), [(into_its_input, "byte 6 of input 'x'"), (one_element_late, "output 'y'")]
)
def test_a_kernel_that_writes_elsewhere_is_caught(stray, memory, monkeypatch):
    honest = GENERATORS[tile.MapOp]
    monkeypatch.setitem(GENERATORS, tile.MapOp, lambda op, call: honest(op, stray(call)))
    b = abele.Builder()
    x = b.input("x", X.shape)
    b.output("y", ops.concat([x * 3, x]))
    abele.InferenceSession(b).run(None, {"x": X.copy()})
    with pytest.raises(abele.Error, match=rf"test_write_check.py:\d+: its map kernel .*{memory}"):
        abele.InferenceSession(b, CHECKED).run(None, {"x": X.copy()})


@pytest.mark.usefixtures("in_tmp_path")
def test_the_flag_turns_it_on(abele_cli, monkeypatch):
    honest = GENERATORS[tile.MapOp]
    b = abele.Builder()
    b.output("y", b.input("x", X.shape) * 3)
    with open("m.mlir", "w") as file:
        file.write(str(b))
    np.savez("x.npz", x=X)
    monkeypatch.setitem(GENERATORS, tile.MapOp, lambda op, call: honest(op, into_its_input(call)))
    run = ["run", "m.mlir", "--input", "x.npz", "--output", "y.npz", "--check-writes"]
    abele_cli(*run).refused(1, "its map kernel changed byte 6 of input 'x'")
