"""Lowering of the ops that training adds."""

from ....dialects import graph, tile
from ....dialects.types import rank_of
from ..buffers import merge_leading
from ..function import FunctionLowering, lowers
from .images import channels_last, with_adjacent_channels


@lowers(graph.GradientOp)
def gradient(_lowering: FunctionLowering, _op: graph.GradientOp) -> None:
    """Adds nothing: a gradient that no optimizer has taken goes nowhere."""


@lowers(graph.CrossEntropyOp)
def cross_entropy(lowering: FunctionLowering, op: graph.CrossEntropyOp) -> None:
    logits, dest = lowering[op.logits], lowering.destination(op.result)
    if dest.layout.size:
        dest, *inputs = merge_leading([dest, logits, lowering[op.labels]], rank_of(op.labels))
        lowering.steps.compute(tile.CrossEntropyOp, inputs, [dest], op.properties)


@lowers(graph.UnpoolOp)
def unpool(lowering: FunctionLowering, op: graph.UnpoolOp) -> None:
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    dest = lowering.destination(op.result, order).select(order)
    if dest.layout.size:
        images = [lowering[image].select(order) for image in (op.input, op.updates)]
        inputs = [with_adjacent_channels(steps, image) for image in images]
        steps.compute(tile.UnpoolOp, inputs, [dest], op.properties)
