"""The element types that abele computes with, under their MLIR names."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .dims import Size

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[Size, ...]
StaticShape = tuple[int, ...]
"""The shape of an array, or of anything else that has no open size."""

BOOL: DType = np.dtype(np.bool_)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

DTYPES: dict[str, DType] = {
    "i1": BOOL,
    "bf16": BFLOAT16,
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
DTYPE_NAMES: dict[DType, str] = {dtype: name for name, dtype in DTYPES.items()}

SUB_BYTE_BITS: dict[DType, int] = {
    **dict.fromkeys(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)), 4),
    **dict.fromkeys(map(np.dtype, (ml_dtypes.int2, ml_dtypes.uint2)), 2),
}
"""The widths of the types that a model may store, take and give, and that the IR has as ui8."""


def bytes_view(array: Array) -> memoryview:
    """The elements' bytes in row-major order, copied only if the array is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def widened(dtype: DType) -> DType:
    """The type in which arithmetic is done: 16-bit floats are narrow in memory only."""
    return FLOAT32 if dtype in (FLOAT16, BFLOAT16) else dtype


def accumulator(dtype: DType) -> DType:
    """The type in which products of `dtype` are summed."""
    if is_float(dtype):
        return widened(dtype)
    return INT64 if dtype.itemsize == 8 else INT32


def terms_per_lane(lhs: DType, rhs: DType) -> int:
    """The products that a dot-product instruction sums in one lane: 4 of bytes, or 2 of bf16."""
    if lhs == rhs == BFLOAT16:
        return 2
    return 4 if all(is_integer(dtype) and dtype.itemsize == 1 for dtype in (lhs, rhs)) else 1


def meets_floats_as_bytes(lhs: DType, rhs: DType) -> bool:
    """Whether these are floats that sum in f32, and a quantised weight of signed bytes."""
    return widened(lhs) == FLOAT32 and rhs == INT8
