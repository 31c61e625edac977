"""The shape of the schedule for chains of layers on two devices, and for two losses."""

from collections import Counter
from itertools import groupby

import numpy as np
import pytest
from helpers.popart_models import chain, two_losses
from helpers.training import ops_of, parsed
from xdsl.dialects import func, scf

import abele
from abele.dialects import graph
from abele.dialects.exchange import DeviceCopyOp
from abele.dialects.module import entry_of

CHAINS = [(3, 3), (1, 2), (2, 4)]
"""Pairs of layers, and micro-batches."""


def trainer(model, rate=0.1, **options):
    options = abele.Options(threads=1, **options)
    return abele.TrainingSession(model, loss="loss", optimizer=abele.SGD(lr=rate), options=options)


def chain_trainer(pairs, count, shrink=0, **options):
    model, _ = chain(pairs, 2 * count, width=16, shrink=shrink)
    return trainer(model, micro_batches=count, **options)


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
    schedule = chain_trainer(pairs, count, batch_context=context, outline=False).schedule()
    assert copies_in(schedule) == 4 * pairs - 2
    rounds = rounds_in(schedule)
    assert len(rounds) == 4 * pairs - 1
    for orders in rounds:
        assert orders == [orders[0]] * count
        assert "graph.matmul" in orders[0]


@pytest.mark.parametrize("context", ["forward", "backward"])
def test_without_the_join_each_micro_batch_crosses_by_itself(context):
    session = chain_trainer(3, 3, batch_context=context, concat_on_device_change=False)
    assert copies_in(session.schedule()) == 30


@pytest.mark.parametrize(("pairs", "count"), CHAINS)
def test_only_device_copies_part_the_loops(pairs, count):
    session = chain_trainer(pairs, count, batch_context="backward", batch_method="loop")
    loops = ops_of(parsed(session.ir(after="graph-serialize-step")), scf.ForOp)
    assert len(loops) == 4 * pairs - 1
    for loop in loops:
        assert [x.owner.value.value.data for x in (loop.lb, loop.ub, loop.step)] == [0, count, 1]
        assert not ops_of(loop, DeviceCopyOp)
    assert sum(entry.op == "scf.for" for entry in session.schedule()) == len(loops)


@pytest.mark.parametrize("context", ["forward", "backward"])
@pytest.mark.parametrize("pairs", [1, 2])
def test_four_micro_batches_become_two_calls_of_two_calls(pairs, context):
    session = chain_trainer(pairs, 4, shrink=1, batch_context=context, outline_threshold=-1)
    assert {entry.micro_batch for entry in session.schedule()} == {None}
    main = entry_of(parsed(session.ir(after="graph-outline")))
    calls = Counter(call.callee for call in ops_of(main, func.CallOp))
    assert set(calls.values()) == {2}
    assert not ops_of(main, graph.MatmulOp)


@pytest.mark.parametrize("method", ["unroll-dynamic", "unroll-static", "loop"])
@pytest.mark.parametrize("context", ["forward", "backward"])
def test_a_chain_trains_as_without_micro_batches(method, context):
    model, inputs = chain(2, 5)
    plain = trainer(model)
    cut = trainer(model, micro_batches=3, batch_method=method, batch_context=context)
    for _ in range(2):
        np.testing.assert_allclose(cut.step(inputs)["loss"], plain.step(inputs)["loss"], 1e-6)
    for name in (f"w{n}" for n in range(6)):
        np.testing.assert_allclose(cut.weight(name), plain.weight(name), 1e-6, 1e-7)


@pytest.mark.parametrize("count", [4, 2])
@pytest.mark.parametrize("second", ["None", "Sum", "Mean"])
def test_each_loss_gets_one_combiner_of_its_kind(second, count):
    model, inputs = two_losses(["None", second])
    plain, cut = trainer(model, 1.0), trainer(model, 1.0, micro_batches=count)
    module = parsed(cut.ir(after="graph-serialize-batch"))
    losses = ops_of(module, graph.GatherOp) + ops_of(module, graph.CrossEntropyOp)
    assert Counter(map(graph.micro_batch_of, losses)) == dict.fromkeys(range(count), 2)
    combiners = [op for op in ops_of(module, graph.ReduceOp) if graph.micro_batch_of(op) is None]
    kinds = sorted(str(op.combiner.data) for op in combiners)
    assert kinds == ["mean" if second == "Mean" else "sum", "sum"]
    assert [op.input.type.get_shape() for op in combiners] == [(count,)] * 2
    for _ in range(2):
        np.testing.assert_allclose(cut.step(inputs)["loss"], plain.step(inputs)["loss"], 1e-6)
    error = np.abs(cut.weight("w") - plain.weight("w")).sum()
    assert error <= 1e-6 * np.abs(plain.weight("w")).sum()
