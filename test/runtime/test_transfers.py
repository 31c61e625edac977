"""Remote buffers and variables, through real files and the IO thread."""

import errno
import fcntl
import os
import resource
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from helpers.compiled import compiled, parse
from helpers.programs import noise

from abele.dialects.reference.interpreter import Interpreter
from abele.runtime.abi import TransferKind
from abele.runtime.executable import WAITING
from abele.runtime.machine import Machine
from abele.runtime.memory import address_of, allocate
from abele.runtime.storage import io_thread
from abele.runtime.storage.disk import BLOCK, DiskFile, Extent
from abele.support.errors import Error, InputError

T = "tensor<1500xf32>"
X = noise(1500)

ROWS = f"""
exchange.buffer @rows rows 3 : {T}
func.func @main() {{
  %x = exchange.host_load "x" : {T}
  %row = exchange.host_load "row" : tensor<i64>
  %old = exchange.multi -> {T} {{
    %before = exchange.load @rows row 1 : {T}
    exchange.store %x to @rows plus (%row : tensor<i64>) {{name = "keep"}} : {T}
    exchange.yield %before : {T}
  }}
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %three = arith.constant 3 : index
  %total = scf.for %i = %zero to %three step %one iter_args(%sum = %old) -> ({T}) {{
    %landed = exchange.load @rows plus (%i : index) : {T}
    %term = exchange.io_copy %landed : {T} -> {T}
    %next = graph.add %sum, %term : {T}
    scf.yield %next : {T}
  }}
  exchange.host_store "y", %total : {T}
  func.return
}}"""


def accumulating(source):
    return compiled(f"""
    graph.variable frozen remote @step : {T} = {source}
    graph.variable remote @total : {T} = {source}
    func.func @main() {{
      %step = exchange.load @step : {T}
      %total = exchange.load @total : {T}
      %next = graph.add %total, %step : {T}
      exchange.store %next to @total : {T}
      func.return
    }}""")


@pytest.fixture
def weights(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(b"odd" + X.tobytes())
    return path


def test_a_loop_may_start_at_a_later_row(tmp_path):
    program = Machine(2, spill_dir=tmp_path).load(compiled(ROWS.replace("= %zero to", "= %one to")))
    for row, multiple in [(0, 0), (2, 1)]:
        np.testing.assert_array_equal(
            program.run({"x": X, "row": np.int64(row)})["y"], multiple * X
        )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("step %one", "step %two", "one by one"), ("(%i :", "(%one :", "must be a loop's")],
)
def test_other_indices_of_rows_are_refused(old, new, message):
    with pytest.raises(Error, match=message):
        compiled(ROWS.replace(old, new))


def test_rows_start_as_zeros_and_keep_their_contents(tmp_path):
    program, interpreter = (
        Machine(2, spill_dir=tmp_path).load(compiled(ROWS)),
        Interpreter(parse(ROWS)),
    )
    for row, multiple in [(1, 1), (0, 3), (2, 4), (2, 4)]:
        inputs = {"x": X, "row": np.array(row)}
        y = program.run(inputs)["y"]
        np.testing.assert_allclose(y, multiple * X, rtol=1e-6)
        np.testing.assert_array_equal(y, interpreter.run(inputs)["y"])


@pytest.mark.parametrize("row", [3, -1])
def test_a_row_out_of_range_stops_the_run_and_no_later_one(row, tmp_path):
    program = Machine(1, spill_dir=tmp_path).load(compiled(ROWS))
    with pytest.raises(InputError, match=f"keep: index {row} is out of range"):
        program.run({"x": X, "row": np.array(row)})
    np.testing.assert_array_equal(program.run({"x": X, "row": np.array(0)})["y"], X)


def test_the_users_file_is_read_and_never_written(weights, tmp_path):
    machine, before = Machine(1, spill_dir=tmp_path), weights.read_bytes()
    program = machine.load(accumulating(f'#graph.file<"{weights}", 3>'))
    program.run({})
    np.testing.assert_array_equal(program.variable("total"), 2 * X)
    program.variable("total")[...] = 1
    program.run({})
    np.testing.assert_array_equal(program.variable("total"), 1 + X)
    assert weights.read_bytes() == before
    assert program.executable.state_bytes == 0


def test_a_profile_has_the_time_spent_waiting(tmp_path):
    executable = accumulating("#graph.literal<1.0 : f32>")
    seconds = np.zeros(len(executable.steps))
    Machine(1, spill_dir=tmp_path).load(executable).run({}, seconds)
    waits = [t for t, step in zip(seconds, executable.steps, strict=True) if step.label == WAITING]
    assert len(waits) == 2
    assert min(waits) > 0


def test_more_transfers_than_the_pipes_hold(tmp_path):
    stores = "\n".join(f"exchange.store %x to @b row {n} : tensor<f32>" for n in range(300))
    executable = compiled(f"""
    exchange.buffer @b rows 300 : tensor<f32>
    func.func @main(%x: tensor<f32>) -> tensor<f32> {{
      {stores}
      %y = exchange.load @b row 299 : tensor<f32>
      func.return %y : tensor<f32>
    }}""")
    program = Machine(1, spill_dir=tmp_path).load(executable)
    assert program.run({"x": np.array(7, np.float32)})["result0"] == 7


def test_transfers_at_any_alignment_leave_their_neighbours_alone(tmp_path):
    rng, size = np.random.default_rng(0), 10 * BLOCK
    file, staging, memory = DiskFile.spill(tmp_path, size), allocate(2 * BLOCK), allocate(size)
    expected = np.zeros(size, np.uint8)
    for _ in range(60):
        offset, start, count = rng.choice([0, 1, BLOCK - 1, BLOCK, 3 * BLOCK, 5 * BLOCK - 7], 3)
        chunk = memory[start : start + count]
        chunk[:] = expected[offset : offset + count] = rng.integers(256, size=count)
        file.transfer(int(offset), chunk, True, staging)
        file.transfer(0, memory, False, staging)
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("most", [2 * BLOCK, 99 * BLOCK])
@pytest.mark.parametrize("offset", [0, 1, BLOCK + 608])
@pytest.mark.parametrize("stop", [7 * BLOCK, 7 * BLOCK + 1, 9 * BLOCK - 5])
def test_a_load_with_partial_end_blocks_is_one_read(offset, stop, most, tmp_path, monkeypatch):
    """The file ends within a block, and the system may give only `most` bytes at a time."""
    stored = np.random.default_rng(0).integers(1, 256, 9 * BLOCK - 5, np.uint8)
    stored.tofile(tmp_path / "weights")
    calls, preadv, memory = [], os.preadv, allocate(10 * BLOCK)

    def short(*arguments):
        calls.append(arguments)
        return min(preadv(*arguments), most)

    monkeypatch.setattr(os, "preadv", short)
    file = DiskFile.weights(str(tmp_path / "weights"))
    file.transfer(offset, memory[offset:stop], False, allocate(2 * BLOCK))
    np.testing.assert_array_equal(memory[offset:stop], stored[offset:stop])
    assert np.count_nonzero(memory) == stop - offset
    assert len(calls) == -((offset // BLOCK * BLOCK - stop) // most)


def test_a_file_system_that_refuses_the_alignment_is_read_through_the_cache(tmp_path, monkeypatch):
    def strict(descriptor, buffers, offset, preadv=os.preadv):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT and offset % (16 * BLOCK):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return preadv(descriptor, buffers, offset)

    monkeypatch.setattr(os, "preadv", strict)
    (stored := noise(3 * BLOCK).view(np.uint8)).tofile(tmp_path / "weights")
    file, memory = DiskFile.weights(str(tmp_path / "weights")), allocate(10 * BLOCK)
    file.transfer(BLOCK + 1, memory, False, allocate(2 * BLOCK))
    np.testing.assert_array_equal(memory, stored[BLOCK + 1 :][: memory.size])


def test_a_short_read_is_an_error_and_stores_nothing(weights, tmp_path):
    program = Machine(1, spill_dir=tmp_path).load(accumulating(f'#graph.file<"{weights}", 3>'))
    os.truncate(weights, 5000)
    for _ in range(2):
        with pytest.raises(Error, match="weights is cut off at byte 5,000"):
            program.run({})
    np.testing.assert_array_equal(program.variable("total"), X)


def test_a_failing_disk_is_an_error(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    program = Machine(1, spill_dir=tmp_path).load(accumulating("#graph.literal<1.0 : f32>"))
    monkeypatch.setattr(os, "pwritev", full)
    with pytest.raises(Error, match=r"cannot write the spill file in .*: No space left on device"):
        program.run({})


def test_space_is_reserved_before_the_first_run(tmp_path):
    executable, limits = compiled(ROWS), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (BLOCK, limits[1]))
    try:
        with pytest.raises(Error, match="cannot reserve 20,480 bytes for remote tensors"):
            Machine(1, spill_dir=tmp_path).load(executable)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_an_unwritable_spill_folder_is_named(weights):
    with pytest.raises(
        Error, match=r"in .*weights/spill: Not a directory; .* another spill folder"
    ):
        Machine(1, spill_dir=weights / "spill").load(compiled(ROWS))


def test_a_spill_file_is_private_and_gone_after_a_kill(tmp_path):
    status = os.fstat((file := DiskFile.spill(tmp_path, 1)).descriptor)
    assert (stat.S_IMODE(status.st_mode), status.st_nlink, file.is_writable) == (0o600, 0, True)
    script = (
        "import os, sys, pathlib; from abele.runtime.storage.disk import DiskFile;"
        "file = DiskFile.spill(pathlib.Path(sys.argv[1]), 1 << 20); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == []


def test_a_lookup_takes_its_indices_a_block_at_a_time(monkeypatch, tmp_path):
    monkeypatch.setattr(io_thread, "_INDICES_AT_ONCE", 4)
    table = np.arange(60, dtype=np.float32).reshape(20, 3)
    table.tofile(tmp_path / "table")
    extent = Extent(DiskFile.weights(str(tmp_path / "table")), 0, table.shape, table.dtype)
    indices, entries = np.random.default_rng(0).integers(-20, 20, 11), np.zeros((11, 3), np.float32)
    request = 0, address_of(indices), address_of(entries), 11, TransferKind.LOOKUP
    io_thread.handle([extent], {}, allocate(1 << 16), lambda: False, request)
    np.testing.assert_array_equal(entries, table[indices])
