"""Kokoro-82M and DETR, whose sizes come from data, against onnxruntime with no optimisation."""

import numpy as np
import onnx
import pytest
from helpers.onnx_models import assert_same, run_onnxruntime

import abele

pytestmark = pytest.mark.models

VOCODER = "/decoder/decoder/generator/"
"""The prefix of Kokoro's last nodes. They take the phase of near zeros, which rounding decides."""


def run(session, feed):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def test_each_tensor_of_kokoro_up_to_its_vocoder(folder):
    model = onnx.load(folder / "kokoro.onnx")
    kept, known = [], {x.name for x in (*model.graph.input, *model.graph.initializer)} | {""}
    for node in model.graph.node:
        if not node.name.startswith(VOCODER) and known.issuperset(node.input):
            kept.append(node)
            known.update(node.output)
    outputs = [onnx.ValueInfoProto(name=name) for node in kept for name in node.output if name]
    graph = onnx.helper.make_graph(
        kept, "front", model.graph.input, outputs, model.graph.initializer
    )
    model.graph.CopyFrom(graph)
    assert len(outputs) > 1000
    session = abele.InferenceSession(model, abele.Options(bounds={"sequence_length": (1, 64)}))
    rng = np.random.default_rng(0)
    for length, speed in ((12, 1.0), (20, 1.3)):
        feed = {"input_ids": np.int64([[0, *rng.integers(43, 70, length), 0]])}
        feed |= {"style": np.float32(rng.normal(0, 0.1, (1, 256))), "speed": np.float32([speed])}
        got = run(session, feed)
        for name, want in run_onnxruntime(model, feed).items():
            scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
            assert_same({name: got[name]}, {name: want}, rtol=0, atol=1e-3 * scale)
    assert (session.compilations, session.fixed_sizes) == (1, {})


def test_detr_with_its_post_processing(folder):
    path, feed = folder / "detr.onnx", dict(np.load(folder / "detr.inputs.npz"))
    session, counts = abele.InferenceSession(path), set()
    for threshold in (0.3, 0.0, 1.0):
        feed["threshold"] = np.array(threshold, np.float32)
        want = run_onnxruntime(str(path), feed)
        assert_same(run(session, feed), want, rtol=1e-3, atol=1e-3)
        counts.add(len(want["scores"]))
    assert len(counts) == 3
    assert session.compilations == 1
