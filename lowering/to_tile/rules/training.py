"""Lowering of the ops that training adds."""

from ....dialects import graph, tile
from ....dialects.types import rank_of
from ..buffers import merge_leading
from ..function import FunctionLowering, lowers
from .images import channels_last, with_adjacent_channels


@lowers(graph.GradientOp)
def gradient(_lowering: FunctionLowering, _op: graph.GradientOp) -> None:
    """With no optimizer to take it, a gradient goes nowhere."""


@lowers(graph.CrossEntropyOp)
def cross_entropy(lowering: FunctionLowering, op: graph.CrossEntropyOp) -> None:
    logits, home = lowering[op.logits], lowering.home(op.result)
    if home.layout.size:
        home, *inputs = merge_leading([home, logits, lowering[op.labels]], len(home.shape))
        lowering.steps.compute(tile.CrossEntropyOp, inputs, [home], op.properties)


@lowers(graph.UnpoolOp)
def unpool(lowering: FunctionLowering, op: graph.UnpoolOp) -> None:
    steps, order = lowering.steps, channels_last(rank_of(op.result))
    home = lowering.home(op.result, order).select(order)
    if home.layout.size:
        images = [lowering[image].select(order) for image in (op.input, op.updates)]
        inputs = [with_adjacent_channels(steps, image) for image in images]
        steps.compute(tile.UnpoolOp, inputs, [home], op.properties)
