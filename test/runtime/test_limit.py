"""Programs that take turns in a machine which has no room for all of their variables."""

import gc

import numpy as np
import pytest
from helpers.compiled import compiled
from helpers.programs import noise

from abele.runtime.executable import Variable
from abele.runtime.machine import Machine
from abele.runtime.memory import suballocate
from abele.runtime.requirements import MemoryRequirements, evicted_bytes, spill_bytes
from abele.runtime.storage import remote
from abele.support.errors import ModelError
from abele.support.files.ranges import FileRange
from abele.support.sizes import MIB
from abele.support.system import cgroups, memory

COUNT = 4096
T, SIZE, X = f"tensor<{COUNT}xf32>", 4 * COUNT, noise(COUNT)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(remote, "CHUNK_BYTES", 4096)


@pytest.fixture
def weights(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(b"odd" + X.tobytes())
    return path


def adding(weights, total, is_remote=False):
    """Adds a frozen variable of its own to the variable `total`."""
    source = f'{T} = #graph.file<"{weights}", 3>'
    read, write = "graph.read", f"graph.assign @{total}, %next"
    if is_remote:
        read, write = "exchange.load", f"exchange.store %next to @{total}"
    return compiled(f"""
    graph.variable frozen @{total}.step : {source}
    graph.variable {"remote" * is_remote} @{total} : {source}
    func.func @main() {{
      %step = graph.read @{total}.step : {T}
      %total = {read} @{total} : {T}
      %next = graph.add %total, %step : {T}
      {write} : {T}
      func.return
    }}""")


def limited(limit, folder):
    (machine := Machine(1, spill_dir=folder)).restrict(limit)
    return machine


@pytest.mark.parametrize("room", [2, 3, 4])
def test_programs_push_each_other_out_only_as_far_as_they_must(room, weights, tmp_path):
    machine = limited(room * SIZE + 100, tmp_path)
    executables = [adding(weights, name) for name in "ab"]
    a, b = map(machine.load, executables)
    assert machine.resident_bytes == 0
    for program in (a, b, a, a, b):
        program.run({})
        assert machine.resident_bytes <= machine.limit
    assert machine.state.resident_bytes() == room * SIZE
    np.testing.assert_allclose(machine.state.value("a").copy(), 4 * X, rtol=1e-6)
    np.testing.assert_allclose(machine.state.value("b").copy(), 3 * X, rtol=1e-6)
    assert evicted_bytes(executables, machine.limit) == (0 if room == 4 else 2 * SIZE)


def test_a_variable_moves_to_the_side_on_which_each_program_expects_it(weights, tmp_path):
    machine = Machine(1, spill_dir=tmp_path)
    near, far = (machine.load(adding(weights, "a", is_remote)) for is_remote in (False, True))
    for program, resident in [(far, 1), (near, 2), (near, 2), (far, 1), (near, 2)]:
        program.run({})
        assert machine.state.resident_bytes() == resident * SIZE
    np.testing.assert_allclose(machine.state.value("a").copy(), 6 * X, rtol=1e-6)
    assert spill_bytes([near.executable, far.executable]) == SIZE
    assert MemoryRequirements.of(near.executable).peak == 2 * SIZE


def test_room_for_a_compiler_loses_no_state(weights, tmp_path):
    machine = limited(2 * SIZE, tmp_path)
    (program := machine.load(adding(weights, "a"))).run({})
    with machine.reserving(2 * SIZE):
        assert machine.resident_bytes == 0
    program.run({})
    np.testing.assert_allclose(program.variable("a"), 3 * X, rtol=1e-6)


@pytest.mark.parametrize("room", [0, SIZE, None])
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_value_is_assigned_and_forgotten_wherever_it_lies(room, is_remote, weights, tmp_path):
    (saved := tmp_path / "saved").write_bytes((5 * X).tobytes())
    machine = limited(MIB, tmp_path)
    machine.state.assign(Variable("a", X.shape, X.dtype, 0, False, FileRange(str(saved), 0)), room)
    assert machine.resident_bytes == (room or 0)
    (program := machine.load(adding(weights, "a", is_remote))).run({})
    np.testing.assert_allclose(machine.state.value("a").copy(), 6 * X, rtol=1e-6)
    machine.state.forget("a")
    program.run({})
    np.testing.assert_array_equal(machine.state.value("a").copy(), 2 * X)


def test_a_file_that_changes_under_a_run_is_noticed(weights, tmp_path):
    program = Machine(1, spill_dir=tmp_path).load(
        compiled(f"""
        graph.variable frozen remote @w : {T} = #graph.file<"{weights}", 3>
        func.func @main() -> {T} {{
          %w = exchange.load @w : {T}
          func.return %w : {T}
        }}""")
    )
    np.testing.assert_array_equal(program.run({})["result0"], X)
    weights.write_bytes(bytes(2 * SIZE))
    with pytest.raises(ModelError, match="weights was changed while"):
        program.run({})


def test_each_part_of_an_allocation_is_given_back_when_its_last_view_goes():
    parts = suballocate([100, 32 * MIB + 100, 100])
    for part in parts:
        part[:] = 1
    view = parts.pop(1)[::2]
    gc.collect()
    before = memory.resident_bytes()
    assert view.all()
    del view
    assert before - memory.resident_bytes() > 30 * MIB
    assert all(part.all() for part in parts)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "max", "memory.current": 5}, 1000 << 10),
        ("0::/a/b", {"a/memory.max": 900, "a/memory.current": 200, "a/b/memory.max": 800}, 700),
        ("0::/unseen", {"memory.high": 500, "memory.max": 900, "memory.current": 600}, 0),
        (
            "0::/",
            {"memory.max": 900, "memory.current": 600, "memory.stat": "inactive_file 400\nshmem 9"},
            700,
        ),
        (
            "5:cpu:/\n4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": 900,
                "memory/job/memory.usage_in_bytes": 600,
                "memory/job/memory.stat": "active_file 1\ntotal_active_file 100",
            },
            400,
        ),
    ],
)
def test_what_is_available_is_what_the_tightest_limit_leaves(
    membership, files, expected, tmp_path, monkeypatch
):
    files = {**files, "self/cgroup": membership, "meminfo": "MemAvailable:   1000 kB"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_PROC", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "self/cgroup")
    monkeypatch.setattr(cgroups, "_MOUNTS", tmp_path)
    assert memory.available_bytes() == expected
