"""The cost model: which repeats are worth a function."""

from collections.abc import Sequence
from itertools import accumulate

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects import graph
from .repeats import Repeat
from .sequence import OpSequence

_UNIT = 10
"""The steps in a worth of 1. Counting in integers makes ten cheap ops worth exactly 1."""

PRODUCT_WORTH = 1000
"""The worth of a product, an attention or a normalisation."""

_COSTLY = graph.ContractionOp | graph.ScoringOp | graph.CachedAttentionOp | graph.NormalizeOp


def _worth(op: Operation) -> int:
    if isinstance(op, graph.FusedOp):
        return max(len(op.body.block.ops) - 1, 1)
    return PRODUCT_WORTH * _UNIT if isinstance(op, _COSTLY) else 1


def select(sequence: OpSequence, repeats: Sequence[Repeat], threshold: float) -> list[Repeat]:
    """The whole sequence and the repeats that pay. Those inside a dropped one move up a level."""
    whole, *candidates = repeats
    totals = [0, *accumulate(map(_worth, sequence.ops))]
    kept: set[Repeat] = set()

    def worth(repeat: Repeat) -> int:
        return totals[repeat.start + repeat.length] - totals[repeat.start]

    for repeat in reversed(candidates):
        _dissolve_nested(repeat, kept)
        own_worth = worth(repeat) - sum(map(worth, repeat.nested.values()))
        # A function that would only call another is no gain.
        if 0 in repeat.nested:
            is_one_call = repeat.nested[0].length == repeat.length
        else:
            is_one_call = repeat.length == 1 and isinstance(sequence.ops[repeat.start], func.CallOp)
        if own_worth / _UNIT > threshold and not is_one_call:
            kept.add(repeat)
    _dissolve_nested(whole, kept)
    return [whole, *(repeat for repeat in candidates if repeat in kept)]


def _dissolve_nested(repeat: Repeat, kept: set[Repeat]) -> None:
    """Replaces each nested repeat that is not kept by those nested in it."""
    repeat.nested = {
        offset + further: inner
        for offset, child in sorted(repeat.nested.items())
        for further, inner in ({0: child} if child in kept else child.nested).items()
    }
