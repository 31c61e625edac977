import numpy as np
import pytest
from helpers.onnx_models import noise

import abele
from abele import ops


def test_rows_are_kept_from_run_to_run_and_start_as_zeros():
    b = abele.Builder()
    x, row = b.input("x", (2, 3)), b.input("row", (), "int32")
    history = b.remote_buffer("history", (2, 3), rows=3)
    history.store(x, row)
    b.output("y", history.load(0) + 10 * history.load(2))
    session, x = abele.InferenceSession(b), noise(2, 3)
    for row, multiple in [(1, 0), (2, 10), (0, 11)]:
        (y,) = session.run(None, {"x": x, "row": np.int32(row)})
        np.testing.assert_allclose(y, multiple * x, rtol=1e-6)


def test_transfers_of_one_buffer_need_no_stated_order():
    b, values = abele.Builder(), noise(2, 3)
    w, buffer = b.variable("w", values), b.remote_buffer("buffer", (3,))
    buffer.store(w[0])
    b.output("y", buffer.load_into(w[1]))
    session = abele.InferenceSession(b)
    np.testing.assert_array_equal(session.run(None, {})[0], values[0])
    np.testing.assert_array_equal(session.weight("w"), values[[0, 0]])


def test_a_load_in_place_must_be_ordered_against_other_readers():
    b = abele.Builder()
    x = b.input("x", (3,))
    b.output("y", ops.relu(x))
    b.remote_buffer("buffer", (3,)).load_into(x)
    with pytest.raises(abele.AmbiguityError):
        abele.InferenceSession(b)


def test_a_training_step_and_its_evaluation_share_a_buffer():
    b = abele.Builder()
    x, w = b.input("x", (4,)), b.variable("w", np.ones(4, np.float32))
    previous = b.remote_buffer("previous", (4,))
    b.output("loss", ops.sum(w * previous.load()))
    previous.store(x)
    trainer, batch = (
        abele.TrainingSession(b, optimizer=abele.SGD(1)),
        {"x": np.float32([1, 2, 3, 4])},
    )
    assert (trainer.step(batch)["loss"], trainer.evaluate(batch)) == (0, 10)
    trainer.step(batch)
    np.testing.assert_array_equal(trainer.weight("w"), 1 - batch["x"])


def test_a_failed_step_takes_its_stores_back():
    b = abele.Builder()
    x, w = b.input("x", (4,)), b.variable("w", np.ones(4, np.float32))
    previous = b.remote_buffer("previous", (4,), rows=2)
    b.output("loss", ops.sum(w * previous.load(1)) + ops.sum(x))
    previous.store(x + 1, 1)
    previous.store(x, 1)
    trainer, x = abele.TrainingSession(b, optimizer=abele.SGD(0)), np.float32([1, 2, 3, 4])
    trainer.step({"x": x})
    with pytest.raises(abele.Error, match="changed nothing"):
        trainer.step({"x": x * np.nan})
    assert trainer.step({"x": 0 * x})["loss"] == 10


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x, buffer: buffer.load(2), "row 2 is out of range: 'buffer' has 2"),
        (lambda b, x, buffer: buffer.store(x, -1), "row -1 is out of range"),
        (lambda b, x, buffer: buffer.load(x), "the index must be"),
        (lambda b, x, buffer: buffer.store(x[1:]), r"is float32\[3\], got float32\[2\]"),
        (lambda b, x, buffer: buffer.load_into(b.constant(noise(3))), "cannot write to a constant"),
        (lambda b, x, buffer: buffer.store(abele.Builder().input("x", 3)), "another builder"),
        (lambda b, x, buffer: b.remote_buffer("x", 3), "the name 'x' is taken"),
        (lambda b, x, buffer: b.remote_buffer("none", 3, rows=0), "a buffer needs a row"),
    ],
)
def test_a_mistake_names_its_line(mistake, message):
    b = abele.Builder()
    with pytest.raises(abele.ModelError, match=rf"test_remote.py:\d+: .*{message}"):
        mistake(b, b.input("x", (3,)), b.remote_buffer("buffer", (3,), rows=2))
