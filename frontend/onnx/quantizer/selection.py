"""The choice of the weights to quantise, of their formats, and of those that are tied."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from typing import TypeVar

import numpy as np

from ....dialects.graph.marks import StatedRole
from ....support.dtypes import FLOAT16
from ..files.weights import StoredTensor
from .matrices import Matrix, Storage, opened
from .packing import QuantizedMatrix
from .search import Format
from .uses import Usage, Use

_T = TypeVar("_T")


@dataclass(frozen=True)
class Selection:
    """The matrices to quantise, and the reason for each weight that stays as it is."""

    matrices: list[QuantizedMatrix]
    left: dict[StoredTensor, str]


def select(
    usages: Mapping[StoredTensor, Usage],
    roles: Mapping[str, StatedRole],
    head: Container[str],
    bits: int,
    block: int,
    storage: Storage,
) -> Selection:
    """Reads each weight that could be quantised, to check its values and to find its copies.

    The weights of a `head` that is yet to train stay floats.
    """
    matrices: list[QuantizedMatrix] = []
    left: dict[StoredTensor, str] = {}
    # A lone product is the model's body, and not its head.
    has_body = sum(bool(usage.uses) for usage in usages.values()) > 1

    def format_for(uses: list[Use]) -> Format:
        is_sensitive = any(use.is_gather or (use.is_head and has_body) for use in uses)
        return Format(8 if is_sensitive else bits, block)

    for weight, usage in usages.items():
        sides = _grouped(usage.uses, lambda use: use.view.is_transposed)
        own = [QuantizedMatrix([weight], x[0].view.is_transposed, format_for(x), x) for x in sides]
        if weight.name in head:
            left[weight] = "it is a classifier's head, which trains beside an adapter"
        elif reason := _reason_to_keep(weight, usage, roles.get(weight.name), own, storage):
            left[weight] = reason
        else:
            matrices += own

    tied: list[QuantizedMatrix] = []
    for copies in _equal_matrices(matrices, storage):
        copies.sort(key=lambda matrix: matrix.is_transposed)
        uses = [use for matrix in copies for use in matrix.uses]
        weights = [*dict.fromkeys(matrix.weights[0] for matrix in copies)]
        tied.append(replace(copies[0], weights=weights, format=format_for(uses), uses=uses))
    order = {weight: position for position, weight in enumerate(usages)}
    return Selection(sorted(tied, key=lambda matrix: order[matrix.weights[0]]), left)


def _equal_matrices(
    matrices: list[QuantizedMatrix], storage: Storage
) -> list[list[QuantizedMatrix]]:
    """The matrices in groups of equal values. Only those that start alike are read whole."""

    def read(key: Callable[[Matrix], bytes], each: QuantizedMatrix) -> bytes:
        with opened(each.weights[0], each.is_transposed, storage) as matrix:
            return key(matrix)

    groups = _grouped(matrices, lambda matrix: matrix.shape)
    for key in (partial(read, Matrix.corner), partial(read, Matrix.digest)):
        groups = [x for group in groups for x in (_grouped(group, key) if group[1:] else [group])]
    return groups


def _reason_to_keep(
    weight: StoredTensor,
    usage: Usage,
    role: StatedRole | None,
    matrices: list[QuantizedMatrix],
    storage: Storage,
) -> str | None:
    """The reason for which a weight cannot become these matrices, if there is one."""
    if usage.reasons_to_keep:
        return usage.reasons_to_keep[0]
    if not matrices:
        return "nothing uses it"
    if role is StatedRole.BUFFER or role is StatedRole.CONSTANT:
        return f"the exporter marks it as a {role.value}, not as a parameter"
    if sum(matrix.nbytes for matrix in matrices) >= weight.nbytes:
        return "it would be no smaller"
    with opened(weight, False, storage) as matrix:
        largest = matrix.largest_magnitude()
    if not isfinite(largest):
        return "it holds NaN or infinity"
    # A block's range is up to twice its largest weight, and a level may lie beyond that.
    is_half = any(use.view.dtype == FLOAT16 for use in usage.uses)
    if 4 * largest > float(np.finfo(np.float16).max if is_half else np.finfo(np.float32).max):
        return "its values are so large that levels could overflow"
    return None


def _grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    groups: defaultdict[Hashable, list[_T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [*groups.values()]
