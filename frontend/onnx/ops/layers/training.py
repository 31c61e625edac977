"""Batch normalisation, which behaves differently in training, and the losses."""

from math import prod

from .....dialects import graph
from .....dialects.exchange import HostLoadOp
from .....dialects.graph.expr import Expr
from .....dialects.graph.ops.base import same_shape
from .....dialects.names import node_location
from .....passes.analysis.matching import origin_of
from .....support.dims import Size
from .....support.dtypes import FLOAT64
from ...node import Node, expect
from ...rules import rule
from ..indexing import take_along
from .normalization import moments


def _unbiased(variance: Expr, count: Size) -> Expr:
    if isinstance(count, int):
        return variance * (count / (count - 1))
    wide = variance.wrap(variance.emit.constant(count, FLOAT64))
    return variance * (wide / (wide - 1)).cast(variance.dtype)


@rule("BatchNormalization")
def batch_normalization(
    node: Node, x: Expr, scale: Expr, bias: Expr, average: Expr, variance: Expr
) -> list[Expr]:
    importer, wide, running = node.importer, x.widen(), [average, variance]
    states = importer.statistics.claim(running, (scale, bias)) if importer.update_batch_norm else []
    if importer.mode == "inference":
        uses_batch = node.flag("training_mode") or (node.version < 14 and node.wants(1))
    else:
        uses_batch = importer.mode == "training" and importer.update_batch_norm
    if uses_batch:
        # Without `spatial`, the statistics have an element for every position too.
        axes = [0, *range(1 + average.rank, x.rank)]
        average, variance = (moment.reshape(*average.shape) for moment in moments(wide, axes))
        count, momentum = prod(x.shape[axis] for axis in axes), node.real("momentum")
        # PyTorch keeps the unbiased variance, and ONNX's own output the biased one.
        expect(not states or count > 1, "its statistics need over one value for each channel")
        observed = average, _unbiased(variance, count) if states else variance
        before = [importer.statistics.latest(state) for state in states] or running
        running = [
            (old.cast(new.dtype) * momentum + new * (1 - momentum)).cast(old.dtype)
            for old, new in zip(before, observed, strict=True)
        ]
        for state, new in zip(states, running, strict=False):
            importer.statistics.update(state, new)
    scale, bias, average, variance = (p.cast(wide.dtype) for p in (scale, bias, average, variance))
    deviation = (variance + node.real("epsilon")).sqrt()
    factor = scale / deviation
    shift = bias - average * factor
    shape = (*factor.shape, *[1] * (x.rank - 1 - factor.rank))
    y = (wide * factor.reshape(*shape) + shift.reshape(*shape)).cast(x.dtype)
    # Before opset 14. As in onnxruntime, `saved_var` is the inverse of the standard deviation.
    saved = (average, 1 / deviation) if node.wants(3) else ()
    return [y, *running, *(statistic.cast(x.dtype) for statistic in saved)]


def _counted(node: Node, x: Expr, labels: Expr) -> Expr | None:
    """The mask of the labels that are not ignored, or None if the node ignores none."""
    wanted = (*x.shape[:1], *x.shape[2:])
    fits = same_shape(labels.shape, wanted)
    expect(fits, f"labels must have shape {[*wanted]}, got {[*labels.shape]}")
    return labels.ne(node.integer("ignore_index")) if node.has("ignore_index") else None


def _reduced(
    node: Node, losses: Expr, labels: Expr, counted: Expr | None, weights: Expr | None
) -> Expr:
    """Weighs and combines the losses, which are zero where they are not counted."""
    shares = losses.like(1, labels.shape)
    if weights:
        shares = weights.gather([labels.where(counted) if counted else labels], 0).widen()
        losses = losses * shares
    reduction = node.keyword("reduction", "mean", "sum", "none")
    if reduction != "mean":
        return losses if reduction == "none" else losses.total()
    divisor = (shares.where(counted) if counted else shares).total()
    if node.importer.mode != "inference":
        # A batch whose labels are all ignored teaches nothing, and must not end the run.
        divisor = divisor.unless(divisor.eq(0), 1)
    return losses.total() / divisor


@rule("NegativeLogLikelihoodLoss")
def negative_log_likelihood(node: Node, x: Expr, labels: Expr, weights: Expr | None = None) -> Expr:
    counted = _counted(node, x, labels)
    classes = labels.where(counted) if counted else labels
    losses = -take_along(x, classes.unsqueeze(1), 1).squeeze([1]).widen()
    losses = losses.where(counted) if counted else losses
    return _reduced(node, losses, labels, counted, weights).cast(x.dtype)


@rule("SoftmaxCrossEntropyLoss")
def cross_entropy(
    node: Node, scores: Expr, labels: Expr, weights: Expr | None = None
) -> list[Expr]:
    counted = _counted(node, scores, labels)
    ignored = node.integer("ignore_index") if counted else None
    op = graph.CrossEntropyOp(scores.move_axis(1, scores.rank - 1).value, labels.value, ignored)
    losses = scores.wrap(op)
    if isinstance(source := origin_of(labels.value).owner, HostLoadOp):
        op.location = node_location(source.stream_name)
    loss = _reduced(node, losses, labels, counted, weights).cast(scores.dtype)
    return [loss, scores.wrap(graph.SoftmaxOp(scores.value, 1, log=True))]
