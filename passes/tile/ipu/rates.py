"""The cycles that a tile computes for. Peak rates are published; these constants are assumed."""

import numpy as np

from ....dialects.graph import PANEL_WIDTH
from ....support.chips import Chip
from ....support.dtypes import Array, DType, is_float
from .work import MATRIX_BYTES, Work

SYNC_CYCLES = 64
PARTIAL_BYTES = 4
"""The least size of a partial sum, which is that of a float."""

_VECTOR_BYTES = 8


def ceil_div(amount: Array | int, step: Array | int) -> Array:
    return -(-np.asarray(amount) // step)


def round_up(amount: Array, step: int) -> Array:
    return ceil_div(amount, step) * step


def vector_cycles(operations: Array, itemsize: int, chip: Chip) -> Array:
    """The cycles of some vector operations, rounded up to whole turns of the tile's workers."""
    return round_up(operations * (itemsize / _VECTOR_BYTES), chip.workers)


def _peak(dtype: DType, chip: Chip) -> int | None:
    rates = {2: chip.spec.half_rate, 4: chip.spec.float_rate}
    return rates.get(dtype.itemsize) if is_float(dtype) else None


def _product_cycles(work: Work, extents: Array, chip: Chip) -> tuple[Array, Array]:
    """The cycles of a box's products on the matrix unit, and on the vector unit.

    The matrix unit pads its blocks with zeros.
    """
    points, peak = extents.prod(axis=0, dtype=float), _peak(work.dtype, chip)
    on_vectors = vector_cycles(points * work.products, work.dtype.itemsize, chip)
    if peak is None or (work.matrix_loops is None and work.products <= 1):
        return np.full_like(points, np.inf), on_vectors
    if work.matrix_loops is None:
        return round_up(points * work.products / peak, chip.workers), on_vectors
    terms, columns = (extents[loop] for loop in work.matrix_loops)
    block = round_up(terms, MATRIX_BYTES // work.dtype.itemsize) * round_up(columns, PANEL_WIDTH)
    return round_up(points / (terms * columns), chip.workers) * block / peak, on_vectors


def compute_cycles(work: Work, extents: Array, chip: Chip) -> Array:
    """The cycles that a tile computes for in each box. `extents` has a row for each loop."""
    operations = extents.prod(axis=0, dtype=float) * work.operations
    operations += work.result.most_elements(extents) * work.epilogue
    products = np.minimum(*_product_cycles(work, extents, chip))
    return products + vector_cycles(operations, work.dtype.itemsize, chip)


def method_of(work: Work, extents: Array, chip: Chip) -> str:
    """Poplar's name for the way in which one box multiplies."""
    on_matrices, on_vectors = _product_cycles(work, extents, chip)
    if on_matrices[0] <= on_vectors[0]:
        return "AMP"
    if work.matrix_loops is None:
        return "VMAC"
    return "HMAC" if extents[work.summed, 0].prod() > 1 else "outer product"
