"""Sessions in processes that have few file descriptors, or no standard streams."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import small_models as models

import abele
from abele.runtime.executable import Variable
from abele.runtime.storage import remote

pytestmark = pytest.mark.usefixtures("in_tmp_path")

COUNT = 40


@pytest.fixture
def few_descriptors(monkeypatch):
    monkeypatch.setattr(remote, "_MOST_OPEN_FILES", 2)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    taken = len(os.listdir("/dev/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (taken + COUNT // 2, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("few_descriptors")
def test_weights_stream_from_more_files_than_can_be_open():
    sums = " ".join(f"t{n + 1} = Add(t{n}, w{n})" for n in range(COUNT))
    weights = {f"w{n}": np.full(2048, n, "f") for n in range(COUNT)}
    model = models.parse(f"g (float[2048] t0) => (float[2048] t{COUNT}) {{ {sums} }}", **weights)
    onnx.save(model, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    options = abele.Options(fuse=False, weights=abele.Location(remote=True))
    session, feed = abele.InferenceSession("m.onnx", options), {"t0": np.zeros(2048, "f")}
    assert (session.run(None, feed)[0] == sum(range(COUNT))).all()
    Path("other").write_bytes(bytes(8192))
    Path("other").replace("w20")
    with pytest.raises(abele.ModelError, match="w20 was changed"):
        session.run(None, feed)


@pytest.mark.usefixtures("few_descriptors")
def test_variables_that_go_to_disk_one_by_one_share_a_file(tmp_path):
    storage = remote.RemoteStorage(tmp_path, {}, lambda _: None)
    variable, extents = Variable("v", (5000,), np.dtype("u1"), 0, False, b""), []
    for n in range(COUNT):
        extents += storage.reserve([variable])
        storage.write(extents[n], [np.full(5000, n, "u1")])
    assert [set(extent.mapped()) for extent in extents] == [{n} for n in range(COUNT)]


def test_nothing_of_ours_takes_the_number_of_a_closed_stream():
    script = """if True:
        import os, sys, numpy, abele
        from abele.session.child import call_in_child
        from abele.tools.main import main
        os.closerange(0, 3)
        sys.stdin = sys.stdout = sys.stderr = None
        assert call_in_child(os.getppid) == os.getpid()
        options = abele.Options(threads=2, weights=abele.Location(remote=True))
        session = abele.InferenceSession("m.onnx", options)
        session.run(None, {"x": numpy.zeros((2, 4), "f")})
        assert not any(os.path.exists(f"/dev/fd/{n}") for n in range(3))
        sys.exit(main(["info", "m.onnx"]))"""
    models.save(models.layer(2), "m.onnx")
    subprocess.run([sys.executable, "-c", script], check=True)
