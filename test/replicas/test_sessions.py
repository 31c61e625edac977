"""Sessions under a user's own `mpiexec`."""

import os
import sys

import numpy as np
import onnx
import pytest
from helpers import jobs, ranks, replicated
from onnx import numpy_helper
from safetensors.numpy import load_file


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared by the workers of one test run."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "jobs"


@pytest.fixture(scope="module")
def alone(folder):
    """One replica's losses on the whole batch, and its evaluation after two steps."""
    with ranks.session_of() as session:
        first = ranks.losses(session, 2)
        session.save_checkpoint(folder / "two/one")
        return first, session.evaluate(ranks.BATCH), ranks.losses(session, 2)


@pytest.fixture(scope="module")
def two(folder, alone):
    return jobs.on_ranks(2, ranks.two_replicas, folder / "two")


@pytest.fixture(scope="module")
def three(folder, two):
    """These talk through TCP, as ranks on several hosts would."""
    return jobs.on_ranks(3, ranks.three_replicas, folder / "three", jobs.LOOPBACK_TCP)


@pytest.mark.parametrize("job", ["two", "three"])
def test_three_weights_take_their_step(job, request):
    results = [rank["three weights"] for rank in request.getfixturevalue(job)]
    assert results[0]
    for key in results[0]:
        _, size, has_own_data = key
        _, weights = replicated.three_weights(*size)
        offsets = (
            ranks.offset_of(has_own_data * n, weights["D"].shape) for n in range(len(results))
        )
        wanted = [replicated.three_weights_step(weights, offset) for offset in offsets]
        shared = {"loss": sum(own["loss"] for own in wanted)}
        for name, old in weights.items():
            shared[name] = old - replicated.RATE * np.mean([x[f"{name}.grad"] for x in wanted], 0)
            assert all(np.array_equal(rank[key][name], results[0][key][name]) for rank in results)
        for rank, own in zip(results, wanted, strict=True):
            for name, array in (own | shared).items():
                np.testing.assert_allclose(
                    rank[key][name], array, 1e-5, 1e-4, err_msg=f"{key} {name}"
                )


def test_replicas_with_different_lengths_take_one_rung(two):
    (loss, ir), other = (rank["uneven"] for rank in two)
    assert (loss, ir) == other
    assert "seq[0:2048]" in ir
    ids = np.concatenate(ranks.UNEVEN, axis=1)[0]
    logits = ranks.models.CLASSIFIER_WEIGHT[ids]
    losses = np.log(np.exp(logits).sum(1)) - logits[range(len(ids)), ids % 3]
    assert loss == pytest.approx(losses.mean(), rel=1e-5)


def test_collectives_of_any_length(two, three):
    for rank in two + three:
        assert rank["exchanges"] == [True] * 3 * len(ranks.LENGTHS)


@pytest.mark.parametrize("kind", ["whole", "sharded"])
def test_ranks_with_unequal_numbers_of_labels_give_one_replicas_losses(kind, alone, two):
    for losses, evaluation in (rank[kind] for rank in two):
        assert losses == pytest.approx(alone[0], rel=1e-5)
        assert evaluation == pytest.approx(alone[1], rel=1e-5)


def test_a_checkpoint_resumes_on_any_number_of_replicas(folder, alone, two, three):
    for rank in two + three:
        assert rank["resumed"] == pytest.approx(alone[2], rel=1e-5)
    for name in ("whole", "sharded"):
        with ranks.session_of() as session:
            session.load_checkpoint(folder / "two" / name)
            assert ranks.losses(session, 2) == pytest.approx(alone[2], rel=1e-5)


def test_the_first_rank_writes_whole_weights_and_the_others_may_wait_for_it(folder, two):
    assert all(rank["is written"] for rank in two)
    wanted = load_file(folder / "two/one/checkpoint.safetensors")
    tensors = onnx.load(folder / "two/tuned.onnx").graph.initializer
    exported = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    for weights in (exported, load_file(folder / "two/alone.safetensors")):
        for name in "wb":
            np.testing.assert_allclose(weights[name], wanted[name], 1e-4, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("mistake", "phrase"),
    [
        ("model", "InputError: the replicas differ in the model"),
        ("options", "the option fuse: replica 0 has True, and replica 1 has False"),
        ("file", "missing.onnx"),
        ("label", "is out of range"),
        ("shape", "input 'x' must have shape"),
        ("calls", "the replicas are out of step"),
    ],
)
def test_one_ranks_mistake_is_an_error_on_all(mistake, phrase, two):
    errors = [rank["mistakes"][0][mistake] for rank in two]
    assert all(phrase in error for error in errors), errors
    assert len({error.split(":")[0] for error in errors}) == 1


def test_a_step_that_failed_changed_nothing(alone, two):
    for _, losses in (rank["mistakes"] for rank in two):
        assert losses == pytest.approx(alone[0], rel=1e-5)


def test_a_rank_that_exits_is_not_waited_for(tmp_path):
    assert "replica 1 has exited" in jobs.on_ranks(2, ranks.leave, tmp_path)[0]


def test_an_exception_in_a_script_ends_the_job(tmp_path):
    ended = jobs.mpiexec("-n", 2, sys.executable, "-m", "helpers.ranks", "crash", tmp_path)
    assert ended.returncode != 0
    assert ended.stderr.count("Traceback") == 1
