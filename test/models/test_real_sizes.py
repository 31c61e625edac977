"""Pretrained models with open sizes are one program, with no dimension fixed."""

import runpy
from contextlib import ExitStack
from functools import partial
from itertools import islice

import numpy as np
import onnxruntime
import pytest

import abele

pytestmark = pytest.mark.models

LENGTHS = [(5,), (1,), (67,), (128,)]
SIDES = [(129, 256), (224, 224), (200, 97)]


@pytest.mark.parametrize("name", ["minilm", "bert-open", "distilgpt2-open", "resnet50-open"])
def test_one_program_takes_many_sizes(name, folder):
    model = folder / f"{name}.onnx"
    sample, oracle = np.load(model.with_suffix(".inputs.npz")), onnxruntime.InferenceSession(model)
    with abele.InferenceSession(model) as session:
        for sizes in SIDES if name == "resnet50-open" else LENGTHS:
            feed = {input.name: sample[input.name][:1] for input in session.get_inputs()}
            for axis, size in enumerate(sizes, -len(sizes)):
                feed = {key: x.take(range(size), axis, mode="wrap") for key, x in feed.items()}
            for ours, theirs in zip(session.run(None, feed), oracle.run(None, feed), strict=True):
                tolerance = 1e-3 * np.abs(theirs).max()
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
        assert (session.compilations, session.fixed_sizes) == (1, {})


@pytest.mark.parametrize("case", ["smollm2", "whisper-tiny", "t5-small"])
def test_a_decoder_compiles_nothing_after_its_second_token(case, folder, root, monkeypatch):
    monkeypatch.syspath_prepend(scripts := root / "benchmarks/sizes")
    open_case, sessions = runpy.run_path(scripts / "decoders.py")["open_case"], []

    def ours(path):
        sessions.append(stack.enter_context(abele.InferenceSession(path)))
        return partial(sessions[-1].run, None)

    def theirs(path):
        return partial(onnxruntime.InferenceSession(path).run, None)

    with ExitStack() as stack:
        decodings = (islice(open_case(case, folder, engine)(), 5) for engine in (ours, theirs))
        counts = []
        for logits, expected in zip(*decodings, strict=True):
            assert logits.argmax() == expected.argmax()
            counts.append(sum(session.compilations for session in sessions))
        assert counts[1] == counts[-1]
        assert [session.fixed_sizes for session in sessions] == [{}] * len(sessions)


def test_one_training_step_takes_many_lengths_and_a_short_batch(folder):
    data = np.load(folder / "distilbert-open.train.npz")
    with abele.TrainingSession(folder / "distilbert-open.onnx", "cross-entropy") as session:
        for rows, length in [(4, 19), (4, 7), (3, 12)]:
            batch = {
                name: x[:rows, :length] if x.ndim > 1 else x[:rows] for name, x in data.items()
            }
            assert np.isfinite(session.step(batch)["loss"])
        assert (session.compilations, session.fixed_sizes) == (1, {})
