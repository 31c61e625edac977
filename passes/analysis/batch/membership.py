"""The inputs that hold the batch, and the micro-batches that an op or a value belongs to."""

from collections import Counter
from collections.abc import Iterable
from math import inf

from xdsl.ir import Block, Operation, SSAValue

from ....dialects import graph
from ....dialects.exchange import HostLoadOp
from ....dialects.graph import micro_batch_of
from ....dialects.types import is_tensor, rank_of, shape_of


def batched_inputs(block: Block) -> dict[SSAValue, int]:
    """The inputs that hold the batch, each with its axis.

    The batch size is the commonest length of their first axes, other than 1. Between equals, that
    of the input with the most axes wins, and then that of the first.
    """
    loads = [op.result for op in block.ops if isinstance(op, HostLoadOp)]
    axes = {x: 0 for x in (*block.args, *loads) if is_tensor(x) and rank_of(x)}
    for op in block.ops:
        if isinstance(op, graph.InitOp) and op.batch_axis is not None:
            axes[op.result] = op.batch_axis.value.data
    sizes = {x: shape_of(x)[axis] for x, axis in axes.items()}
    votes = Counter(sizes.values())
    best = max(sizes, key=lambda x: (sizes[x] != 1, votes[sizes[x]], rank_of(x)), default=None)
    return {x: axis for x, axis in axes.items() if best and sizes[x] == sizes[best]}


def rounds_of(ops: Iterable[Operation]) -> list[list[Operation]]:
    """The ops of micro-batches in rounds: runs from the first micro-batch to the last."""
    rounds: list[list[Operation]] = []
    latest = inf
    for op in ops:
        if (number := micro_batch_of(op)) is not None:
            if number < latest:
                rounds.append([])
            rounds[-1].append(op)
            latest = number
    return rounds


def is_shared(value: SSAValue) -> bool:
    """Whether several micro-batches use the value."""
    numbers = (micro_batch_of(use.operation) for use in value.uses)
    first = next((number for number in numbers if number is not None), None)
    return any(number not in (None, first) for number in numbers)
