"""Checks on the array `labels`."""

from collections.abc import Mapping

import numpy as np

from ...protocol.feeds import cast
from ...protocol.results import LabelClasses
from ...runtime.executable import Stream
from ...support.dtypes import BOOL, Array, is_float, is_integer
from ...support.errors import InputError
from ...support.messages import shape_text
from ...support.training import IGNORED_LABEL, LABELS


def fitted_labels(labels: Array | None, stream: Stream) -> Array:
    """The labels in the type that the loss reads."""
    if labels is None:
        raise InputError(f"no array was given for {LABELS!r}, which the loss needs")
    is_number = is_integer(labels.dtype) or labels.dtype == BOOL
    if not is_number and not (is_float(labels.dtype) and is_float(stream.dtype)):
        wanted = "numbers" if is_float(stream.dtype) else "the classes' numbers, as integers"
        raise InputError(f"{LABELS!r} must hold {wanted}, got {labels.dtype}")
    if labels.shape != stream.shape:
        raise InputError(
            f"{LABELS!r} must have shape {shape_text(stream.shape)} to match the model's first "
            f"output, got {shape_text(labels.shape)}"
        )
    return cast(LABELS, labels, stream.dtype)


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
