"""The fallbacks for the calls that only Linux has, in processes from which those are taken away."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import small_models as models

pytestmark = pytest.mark.usefixtures("in_tmp_path")

MEMORY = """
import os, time
from abele.runtime.memory import allocate, discard, suballocate
from abele.support.system import cpu, memory

assert not hasattr(os, "preadv") and not memory.mapped_files()
assert cpu.usable_cores() == os.cpu_count()
assert 0 < memory.available_bytes() < memory.physical_bytes()
whole, parts = allocate(32 << 20), suballocate([100, (32 << 20) + 100, 100])
for array in (whole, *parts):
    array[:] = 1
time.sleep(0.1)  # For so long, the last answer of `ps` stands.
before = memory.resident_bytes()
discard(whole)
del parts[1]
time.sleep(0.1)
assert before - memory.resident_bytes() > 60 << 20
assert not whole.any() and all(part.all() for part in parts)
"""

SESSIONS = """
import abele, numpy as np, onnx

x, disk = np.load("x.npy"), abele.Location(remote=True)
options = abele.Options(memory="400MiB", threads=2, weights=disk, spill_dir="spill")
model = onnx.load("m.onnx")
with abele.TrainingSession(model, "mse", abele.SGD(1 / 64), options=options) as trainer:
    trainer.step({"x": x, "labels": np.zeros((len(x), 3), np.float32)})
    trainer.export("trained.onnx")
with abele.InferenceSession("trained.onnx", options) as session:
    np.save("y.npy", session.run(None, {"x": x})[0])
"""


def run_without_linux(script, root):
    path = [
        root / "test/helpers/without_linux",
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)


def test_memory_is_measured_and_given_back(root):
    run_without_linux(MEMORY, root)


def test_a_model_trains_and_runs_under_a_budget_with_its_weights_on_disk(root):
    models.save(models.layer(), "m.onnx")
    np.save("x.npy", x := models.rows(2))
    run_without_linux(SESSIONS, root)
    step = 2 * (y := models.layer_result(x)) / y.size / 64
    wanted = x @ (models.WEIGHT - x.T @ step) + models.BIAS - step.sum(0)
    np.testing.assert_allclose(np.load("y.npy"), np.maximum(wanted, 0), atol=1e-4)
    assert os.listdir("spill") == []


def test_no_other_module_names_the_files_of_the_kernel(root):
    """Ruff keeps the calls out, and cannot see paths."""
    sources = [x for init in root.glob("*/__init__.py") for x in init.parent.rglob("*.py")]
    naming = {x.parent for x in sources if re.search(r"[\"']/(proc|sys)\b", x.read_text("utf-8"))}
    assert naming == {root / "support/system"}
