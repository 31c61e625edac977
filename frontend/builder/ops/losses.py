"""Losses. Classes are on the last axis, and a `reduction` is "mean", "sum" or "none"."""

from typing import Literal

import numpy as np

from ....dialects import graph
from ....support.conventions.training import IGNORED_LABEL
from ....support.dtypes import INT64
from ..blame import blamed
from ..tensor import Tensor, TensorLike, emitted, first_tensor, index_value, tensor_like, value_of
from . import elementwise, shapes

LossReduction = Literal["mean", "sum", "none"]


def _reduced(losses: Tensor, reduction: str, counted: Tensor | None = None) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"the reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    if reduction != "mean":
        return shapes.sum(losses) if reduction == "sum" else losses
    if counted is None:
        return shapes.mean(losses)
    count = elementwise.maximum(shapes.sum(counted.astype(INT64)), 1)
    return shapes.sum(losses) / count.astype(losses.dtype)


def _errors(x: Tensor, target: TensorLike) -> Tensor:
    """`x - target`.

    The target is a scalar or has `x`'s shape, as a broadcast would hide a mistake.
    """
    wanted = tensor_like(target, first_tensor(x), x.dtype)
    if wanted.ndim and wanted.shape != x.shape:
        raise ValueError(f"the target must have shape {list(x.shape)}, got {list(wanted.shape)}")
    return x - wanted


@blamed
def l1_loss(x: Tensor, target: TensorLike = 0, reduction: LossReduction = "mean") -> Tensor:
    """The absolute error, `|x - target|`."""
    return _reduced(abs(_errors(x, target)), reduction)


@blamed
def mse_loss(x: Tensor, target: TensorLike = 0, reduction: LossReduction = "mean") -> Tensor:
    """The squared error, `(x - target) ** 2`."""
    errors = _errors(x, target)
    return _reduced(errors * errors, reduction)


@blamed
def nll_loss(
    log_probabilities: Tensor,
    labels: TensorLike,
    ignore_index: int = IGNORED_LABEL,
    reduction: LossReduction = "mean",
) -> Tensor:
    """The negative log-probability of each label. Labels equal to `ignore_index` do not count."""
    x = first_tensor(log_probabilities)
    labels = Tensor(x.trace, index_value(labels, x))
    if not x.shape or labels.shape != x.shape[:-1]:
        raise ValueError(f"labels must have shape {list(x.shape[:-1])}, got {list(labels.shape)}")
    counted = ~elementwise.equal(labels, ignore_index)
    classes = elementwise.where(counted, labels, 0).reshape(labels.size)
    picked = x.reshape(labels.size, x.shape[-1])[np.arange(labels.size), classes]
    return _reduced(
        elementwise.where(counted, -picked.reshape(labels.shape), 0), reduction, counted
    )


@blamed
def cross_entropy(
    logits: Tensor,
    labels: TensorLike,
    ignore_index: int = IGNORED_LABEL,
    reduction: LossReduction = "mean",
) -> Tensor:
    """The cross-entropy of logits and class labels: `nll_loss(log_softmax(logits), labels)`."""
    trace, classes = first_tensor(logits).trace, index_value(labels, logits)
    losses = emitted(trace, graph.CrossEntropyOp(value_of(logits), classes, ignore_index))
    return _reduced(losses, reduction, ~elementwise.equal(Tensor(trace, classes), ignore_index))
