"""Many processes on one cache, and many runs and sessions in one process."""

import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers.onnx_models import model_of, op
from helpers.small_models import layer, rows, save

import abele

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MIB = 1 << 20

# Forking after the imports starts all eight at one moment, for a fraction of the time.
EIGHT_AT_ONCE = """
import os, sys
import abele.compiler.driver, abele.frontend.onnx.source
import abele.lowering.numba.intrinsics.compiler
from abele.tools.main import main
for n in range(8):
    if os.fork() == 0:
        os._exit(main(["run", "m.onnx", "--input", "x.npz", "--output", f"y{n}.npy"]))
sys.exit(any([os.wait()[1] for _ in range(8)]))
"""


def test_eight_processes_fill_one_cache_and_damage_to_it_is_repaired(monkeypatch, abele_cli):
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    save(model_of([op("Neg", "x")], {"x": rows(2)}), "m.onnx")
    np.savez("x.npz", x=rows(2))
    subprocess.run([sys.executable, "-c", EIGHT_AT_ONCE], check=True)
    np.testing.assert_array_equal([np.load(f"y{n}.npy") for n in range(8)], [-rows(2)] * 8)

    entries = sorted(Path("cache/compiled").iterdir())
    assert not [entry for entry in entries if entry.suffix]
    damaged = {}
    for n, entry in enumerate(entries):
        data = entry.read_bytes()
        damaged[entry] = [data[:-1], data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], b""][n % 3]
        entry.write_bytes(damaged[entry])
    abele_cli("run", "m.onnx", "--input", "x.npz", "--output", "y.npy").check()
    np.testing.assert_array_equal(np.load("y.npy"), -rows(2))
    assert all(entry.read_bytes() != data for entry, data in damaged.items())


def holdings():
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return np.array([resident, len(os.listdir("/proc/self/fd")), threading.active_count()])


def assert_flat(work, count):
    """Each time round takes half a MiB or more, so holding on to it would show at once."""
    for _ in range(5):
        work()
    before = holdings()
    for _ in range(count):
        work()
    grown = holdings() - before
    assert grown[0] < 4 * MIB
    assert max(grown[1:]) <= 0


needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
WEIGHT = np.ones((4, 1 << 16), np.float32)


@needs_proc
def test_memory_is_flat_over_a_thousand_runs():
    with abele.InferenceSession(layer(2, WEIGHT)) as session:
        assert_flat(lambda: session.run(None, {"x": rows(2)}), 1000)


@needs_proc
def test_memory_is_flat_over_a_hundred_sessions():
    def open_and_close():
        with abele.InferenceSession("m.onnx", abele.Options(threads=2)) as session:
            session.run(None, {"x": rows(2)})

    save(layer(2, WEIGHT), "m.onnx")
    assert_flat(open_and_close, 100)
