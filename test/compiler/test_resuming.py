"""A session finds where IR stands, keeps what it states, and names the options that it ignores."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.training import check_gradients, parsed

import abele
from abele import Location, Options, ops
from abele.support.errors import CompilerWarning

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error")]

X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)


def layers():
    b = abele.Builder()
    x = b.input("x", X.shape)
    for name in "vw":
        x = ops.relu_(x @ b.variable(name, X.T))
    b.output("loss", ops.mse_loss(x, 1))
    return b


def saved(text, bare=False):
    text = re.sub(r"attributes \{abele.format.*?\} ", "", text) if bare else text
    Path("m.mlir").write_text(text)
    return "m.mlir"


def printed(after, bare=False, **options):
    return saved(abele.InferenceSession(layers(), Options(**options)).ir(after), bare)


def phases_of(session):
    return {op.phase for op in session.schedule()}


BY_HAND = {"phases": 2, "weights": Location(remote=True), "micro_batches": 2}


@pytest.mark.parametrize("after", ["graph-place", "graph-outline", "graph-inplace", None])
def test_bare_ir_runs_without_a_warning(after):
    session = abele.InferenceSession(printed(after, bare=True, **BY_HAND))
    (expected,) = abele.InferenceSession(layers()).run(None, {"x": X})
    np.testing.assert_allclose(session.run(None, {"x": X})[0], expected, 1e-6)


def test_a_hand_written_schedule_is_kept_and_its_preloads_start_ahead():
    session = abele.InferenceSession(printed("graph-schedule-phases", bare=True, **BY_HAND))
    original = abele.InferenceSession(layers(), Options(**BY_HAND))
    assert phases_of(session) == {-1, 0, 1}
    steps = [
        re.findall(r"tile\.(?:start|load|wait|matmul)\w*", s.ir()) for s in (session, original)
    ]
    assert steps[0] == steps[1]


def test_hand_written_phases_are_kept_and_mirrored_but_a_builders_are_dropped():
    b = abele.Builder()
    x = b.input("x", X.shape)
    for phase in range(2):
        with b.placed(phase=phase):
            x = x @ b.variable(f"w{phase}", X.T)
    b.output("loss", ops.mse_loss(x, 1))
    assert phases_of(abele.InferenceSession(b)) == {None}
    path = saved(str(b), bare=True)
    assert phases_of(abele.InferenceSession(path)) == {0, 1}
    with abele.TrainingSession(path, optimizer=abele.SGD(0.1)) as session:
        assert phases_of(session) == {0, 1, 2}


def test_options_that_come_too_late_get_one_warning_even_from_the_cache():
    path = printed("graph-inplace")
    options = Options(**BY_HAND, fuse=False, recompute=True, threads=1)
    for _ in range(2):
        with pytest.warns(CompilerWarning) as caught:
            abele.InferenceSession(path, options).ir()
        (warning,) = caught
        assert "take fuse, recompute, micro_batches, phases, weights, and" in str(warning.message)


def test_phases_that_come_too_late_are_not_missed_again_by_each_pass():
    with pytest.warns(CompilerWarning, match="take phases, and") as caught:
        abele.InferenceSession(printed("graph-place"), Options(phases=2, micro_batches=2))
    assert len(caught) == 1


def test_options_that_the_ir_has_followed_get_no_warning():
    options = {"phases": 2, "micro_batches": 2, "fuse": False}
    session = abele.InferenceSession(
        printed("graph-hoist-invariants", **options), Options(**options)
    )
    assert phases_of(session) == {0, 1}


def test_a_weight_before_a_buffer_trains():
    b = abele.Builder()
    buffer = b.remote_buffer("buffer", X.shape)
    with b.in_sequence():
        buffer.store(b.input("x", X.shape) @ b.variable("w", X))
        b.output("loss", ops.mse_loss(buffer.load(), 0))
    with abele.TrainingSession(b, optimizer=abele.SGD(0.1)) as session:
        session.step({"x": X})
        np.testing.assert_allclose(session.weight("w"), X - 0.1 * X.T @ X @ X / 8, atol=1e-6)


def test_gradients_through_a_variable_that_is_read_back_are_those_of_finite_differences():
    check_gradients(
        parsed("""
        graph.variable trainable @w : tensor<f64> = #graph.literal<0.5 : f64>
        graph.variable @kept : tensor<f64> = #graph.literal<0.0 : f64>
        func.func @main() {
          %w = graph.read @w : tensor<f64>
          %e = graph.exp %w : tensor<f64>
          graph.assign @kept, %e : tensor<f64>
          %back = graph.read @kept : tensor<f64>
          %loss = graph.mul %back, %w : tensor<f64>
          exchange.host_store "loss", %loss : tensor<f64>
          return
        }""")
    )
