"""Checks on the array `labels`."""

from collections.abc import Mapping

import numpy as np

from ...protocol.feeds import ArrayType, cast
from ...protocol.results import LabelClasses
from ...protocol.signature import Signature
from ...support.conventions.training import CROSS_ENTROPY, IGNORED_LABEL, LABELS
from ...support.dtypes import BOOL, Array, DType, StaticShape, is_float, is_integer
from ...support.errors import InputError
from ...support.messages import shape_text


def label_shape_of(feed: Mapping[str, Array | ArrayType], loss: str) -> StaticShape:
    """The shape of one example's labels, if the loss depends on it."""
    return feed[LABELS].shape[1:] if loss == CROSS_ENTROPY and LABELS in feed else ()


def usual_label_shape(signature: Signature, loss: str) -> StaticShape:
    """The shape of one example's labels by the first output, if its classes are the last axis."""
    declared = signature.outputs[0].shape if signature.outputs and loss == CROSS_ENTROPY else None
    between = (declared or ())[1:-1]
    sizes = tuple(size for size in between if isinstance(size, int))
    return sizes if sizes == between else ()


def fitted_labels(labels: Array | None, shape: StaticShape, dtype: DType) -> Array:
    """The labels in the type that the loss reads."""
    if labels is None:
        raise InputError(f"no array was given for {LABELS!r}, which the loss needs")
    is_number = is_integer(labels.dtype) or labels.dtype == BOOL
    if not is_number and not (is_float(labels.dtype) and is_float(dtype)):
        wanted = "numbers" if is_float(dtype) else "the classes' numbers, as integers"
        raise InputError(f"{LABELS!r} must hold {wanted}, got {labels.dtype}")
    if labels.shape != shape:
        has_choice = is_integer(dtype) and len(shape) > 1
        other = "; they lack its axis of classes, which is the last or axis 1" if has_choice else ""
        raise InputError(
            f"{LABELS!r} must have shape {shape_text(shape)} to match the model's first "
            f"output, got {shape_text(labels.shape)}{other}"
        )
    return cast(LABELS, labels, dtype)


def counted(labels: Array, classes: LabelClasses) -> Array:
    """Where the labels count towards the loss."""
    return np.ones(labels.shape, BOOL) if classes.ignored is None else labels != classes.ignored


def check_range(place: str, labels: Array, classes: LabelClasses, first_row: int) -> None:
    wrong = counted(labels, classes) & ((labels < 0) | (labels >= classes.size))
    if wrong.any():
        row = first_row + int(np.argwhere(np.atleast_1d(wrong))[0, 0])
        other = "" if classes.ignored is None else f", or {classes.ignored} to be ignored"
        raise InputError(
            f"{place}: the label {labels[wrong][0]} in row {row} is out of range; with "
            f"{classes.size} classes a label is 0 to {classes.size - 1}{other}"
        )


def unshifted_warning(feed: Mapping[str, Array]) -> str | None:
    """A warning if the labels, but for those that are ignored, equal one of the inputs."""
    labels = feed.get(LABELS)
    if labels is None or not is_integer(labels.dtype):
        return None
    kept = labels != IGNORED_LABEL
    for name, array in feed.items():
        is_alike = name != LABELS and array.shape == labels.shape and kept.sum() > 1
        if is_alike and np.array_equal(array[kept], labels[kept]):
            return (
                f"{LABELS!r} equals the input {name!r}, and abele never shifts labels; unless the "
                f"model does, give each position the next token, and {IGNORED_LABEL} at the end"
            )
    return None
