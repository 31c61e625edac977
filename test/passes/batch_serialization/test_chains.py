"""The shape of the schedule for chains of layers on two devices, and for two losses."""

from collections import Counter
from functools import cache
from itertools import groupby, product

import numpy as np
import pytest
from helpers.popart_models import chain, two_losses
from helpers.training import ops_of, step_module
from xdsl.dialects import func, scf

import abele
from abele.compiler.driver import schedule_of
from abele.dialects import graph
from abele.dialects.exchange import DeviceCopyOp
from abele.dialects.graph.marks import UPDATE
from abele.dialects.module import entry_of

CHAINS = [(3, 3), (1, 2), (2, 4)]
"""Pairs of layers, and micro-batches."""


@cache
def trained(make, arguments, rate, **options):
    """The losses of two compiled steps, and the weights after them."""
    model, inputs = make(*arguments)
    options = abele.Options(threads=1, **options)
    with abele.TrainingSession(model, "loss", abele.SGD(lr=rate), options) as trainer:
        losses = [trainer.step(inputs)["loss"] for _ in range(2)]
        names = (tensor.name for tensor in model.graph.initializer if tensor.name.startswith("w"))
        return losses, np.concatenate([trainer.weight(name).ravel() for name in names])


def chain_step(pairs, count, shrink=0, **options):
    model, inputs = chain(pairs, 2 * count, width=16, shrink=shrink)
    return step_module(model, inputs, micro_batches=count, **options)[0]


def copies_in(schedule):
    return sum(entry.op == "exchange.device_copy" for entry in schedule)


def rounds_in(schedule):
    """For each segment, the op names of each micro-batch, in the order in which they run."""
    tagged = [entry for entry in schedule if entry.micro_batch is not None]
    rounds = []
    for (number, _), entries in groupby(tagged, lambda entry: (entry.micro_batch, entry.device)):
        rounds += [[]] * (number == 0)
        assert number == len(rounds[-1])
        rounds[-1].append([entry.op for entry in entries])
    return rounds


@pytest.mark.parametrize("context", ["forward", "backward"])
@pytest.mark.parametrize(("pairs", "count"), CHAINS)
def test_micro_batches_repeat_one_order_and_cross_devices_whole(pairs, count, context):
    schedule = schedule_of(chain_step(pairs, count, batch_context=context, outline=False))
    assert copies_in(schedule) == 4 * pairs - 2
    rounds = rounds_in(schedule)
    assert len(rounds) == 4 * pairs - 1
    for orders in rounds:
        assert orders == [orders[0]] * count
        assert "graph.matmul" in orders[0]


@pytest.mark.parametrize("context", ["forward", "backward"])
def test_without_the_join_each_micro_batch_crosses_by_itself(context):
    module = chain_step(2, 3, batch_context=context, concat_on_device_change=False)
    assert copies_in(schedule_of(module)) == 3 * (4 * 2 - 2)


@pytest.mark.parametrize(("pairs", "count"), CHAINS)
def test_only_device_copies_part_the_loops(pairs, count):
    module = chain_step(pairs, count, batch_context="backward", batch_method="loop")
    loops = ops_of(module, scf.ForOp)
    assert len(loops) == 4 * pairs - 1
    for loop in loops:
        assert [x.owner.value.value.data for x in (loop.lb, loop.ub, loop.step)] == [0, count, 1]
        assert not ops_of(loop, DeviceCopyOp)
    assert sum(entry.op == "scf.for" for entry in schedule_of(module)) == len(loops)


@pytest.mark.parametrize("context", ["forward", "backward"])
@pytest.mark.parametrize("pairs", [1, 2])
def test_four_micro_batches_become_two_calls_of_two_calls(pairs, context):
    module = chain_step(pairs, 4, shrink=1, batch_context=context, outline_threshold=-1)
    assert {entry.micro_batch for entry in schedule_of(module)} == {None}
    main = entry_of(module)
    # The optimizer has repeats of its own, one for each weight.
    calls = Counter(op.callee for op in ops_of(main, func.CallOp) if UPDATE not in op.attributes)
    assert set(calls.values()) == {2}
    assert not ops_of(main, graph.MatmulOp)


# A loop is made from the finished step in either context.
@pytest.mark.parametrize(
    ("method", "context"),
    [*product(["unroll-dynamic", "unroll-static"], ["forward", "backward"]), ("loop", "backward")],
)
def test_a_chain_trains_as_without_micro_batches(method, context):
    way = {"micro_batches": 3, "batch_method": method, "batch_context": context}
    losses, weights = trained(chain, (1, 5), 0.1, **way)
    plain_losses, plain_weights = trained(chain, (1, 5), 0.1)
    np.testing.assert_allclose(losses, plain_losses, 1e-6)
    np.testing.assert_allclose(weights, plain_weights, 1e-6, 1e-7)


@pytest.mark.parametrize("count", [4, 2])
@pytest.mark.parametrize("second", ["None", "Sum", "Mean"])
def test_each_loss_gets_one_combiner_of_its_kind(second, count):
    model, inputs = two_losses(["None", second])
    module, _ = step_module(model, inputs, until="graph-serialize-batch", micro_batches=count)
    losses = ops_of(module, graph.GatherOp) + ops_of(module, graph.CrossEntropyOp)
    assert Counter(map(graph.micro_batch_of, losses)) == dict.fromkeys(range(count), 2)
    combiners = [op for op in ops_of(module, graph.ReduceOp) if graph.micro_batch_of(op) is None]
    kinds = sorted(str(op.combiner.data) for op in combiners)
    assert kinds == ["mean" if second == "Mean" else "sum", "sum"]
    assert [op.input.type.get_shape() for op in combiners] == [(count,)] * 2


@pytest.mark.parametrize(("second", "count"), [("None", 4), ("Sum", 4), ("Mean", 4), ("Mean", 2)])
def test_two_losses_train_as_without_micro_batches(second, count):
    losses, weights = trained(two_losses, (("None", second),), 1.0, micro_batches=count)
    plain_losses, plain_weights = trained(two_losses, (("None", second),), 1.0)
    assert np.abs(np.subtract(losses, plain_losses)).sum() < 1e-6
    assert np.abs(weights - plain_weights).sum() < 1e-6
