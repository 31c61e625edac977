"""ONNX's element types of 4 and 2 bits, which exist only while importing.

A file packs their elements into bytes, and an ml_dtypes array gives each the low bits of a byte.
In the IR both are ui8. Ops that take such a tensor see its values, in a type that holds them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import ml_dtypes
import numpy as np

from ....dialects.graph import Quantization, RoundOp
from ....dialects.graph.expr import Expr
from ....dialects.graph.formulas.quantization import unpacked
from ....support.dims import Span, is_static
from ....support.dtypes import DTYPES, FLOAT32, INT32, SUB_BYTE_BITS, DType, Shape, is_float
from ....support.errors import UnsupportedError
from ..files.weights import StoredTensor
from .value import OnnxValue

FLOAT4: DType = np.dtype(ml_dtypes.float4_e2m1fn)
_UINT8, _INT8 = DTYPES["ui8"], DTYPES["i8"]

_RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOVING = (*_RESHAPING, "Pad", "Transpose")
"""The ops whose result has the element type of their first input."""

_READING = ("Cast", "CastLike", "DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear")
_TAKING = frozenset({*_MOVING, *_READING, "Shape", "Size"})


@dataclass(frozen=True, eq=False)
class SubByte(Expr):
    """The values of a tensor whose `element` type is narrower than a byte, as i8, ui8 or f32."""

    element: DType
    packed: Expr | None = None
    """The elements as the file has them, if its bytes divide the last axis. Nothing need unpack."""

    @property
    def bits(self) -> int:
        return SUB_BYTE_BITS[self.element]

    def codes(self) -> Expr:
        """The bytes of an ml_dtypes array."""
        if self.element != FLOAT4:
            return self.cast(_UINT8) & 2**self.bits - 1
        size = abs(self)
        code = (size * 2).minimum(size + 2).minimum(size / 2 + 4)
        return (code + 8).where(1 / self < 0, code).cast(_UINT8)


def element_of(x: Expr) -> DType:
    """The element type, as ONNX has it."""
    return x.element if isinstance(x, SubByte) else x.dtype


def is_signed(element: DType) -> bool:
    return element.name.startswith("int")


def _typed(values: Expr, element: DType, packed: Expr | None = None) -> SubByte:
    return SubByte(values.value, values.emit, element, packed)


def decoded(codes: Expr, element: DType) -> SubByte:
    """The tensor whose elements are the low bits of these bytes."""
    sign = 2 ** (SUB_BYTE_BITS[element] - 1)
    if element == FLOAT4:
        code = (codes & 7).cast(FLOAT32)
        size = (code / 2).maximum(code - 2).maximum(code * 2 - 8)
        return _typed((-size).where((codes & sign).ne(0), size), element)
    codes &= 2 * sign - 1
    return _typed((codes ^ sign).cast(_INT8) - sign if is_signed(element) else codes, element)


def stored(weight: StoredTensor, elements: Expr) -> Expr:
    """The tensor that a weight's stored elements stand for."""
    if weight.unpacked is None:
        return elements
    shape, element = weight.unpacked
    codes = unpacked(elements, SUB_BYTE_BITS[element])
    if codes.shape == shape:
        return _typed(decoded(codes, element), element, elements)
    return decoded(codes.slice({0: Span(0, prod(shape))}).reshape(*shape), element)


def narrowest(x: Expr, quantization: Quantization) -> tuple[Expr, Quantization]:
    """The integers for `graph.dequantize` and their form: the packed bytes, if `x` has them."""
    if isinstance(x, SubByte) and x.packed:
        return x.packed, replace(quantization, bits=x.bits, signed=is_signed(x.element))
    return x, quantization


def cast(x: Expr, dtype: DType) -> Expr:
    """ONNX's `Cast`. Floats round to even; then integers wrap around, and float4 saturates."""
    if dtype not in SUB_BYTE_BITS:
        return x.wrap(x.value).cast(dtype)
    if element_of(x) == dtype:
        return x
    if dtype != FLOAT4:
        whole = x.widen().apply(RoundOp).cast(INT32) if is_float(x.dtype) else x
        return decoded(whole.cast(_UINT8), dtype)
    x = x.widen() if is_float(x.dtype) else x.cast(FLOAT32)
    # ONNX has NaN become the largest value.
    x = x.maximum(-6).where(x < 6, 6)
    step = x.like(0.5).where(abs(x) < 2, x.like(1).where(abs(x) < 4, 2))
    return _typed(((x / step).apply(RoundOp) * step).cast(FLOAT32), dtype)


def refuse_sub_bytes(values: Sequence[OnnxValue | None], place: str) -> None:
    for value in values:
        if isinstance(value, SubByte):
            raise UnsupportedError(
                f"{value.element} elements are not supported {place}; cast them to a wider type"
            )


def check_taken(op_type: str, inputs: Sequence[OnnxValue | None]) -> None:
    """Refuses the op unless it takes no such tensor, or is known to treat it rightly."""
    if op_type not in _TAKING:
        refuse_sub_bytes(inputs, "as its inputs")


def carried(op_type: str, inputs: Sequence[OnnxValue | None], result: OnnxValue) -> OnnxValue:
    """The result of an op, with the element type of its input if it only moves elements."""
    if op_type not in _MOVING or not isinstance(x := inputs[0], SubByte):
        return result
    assert isinstance(result, Expr)
    rows = _packed_shape(result.shape, x.bits) if op_type in _RESHAPING else None
    return _typed(result, x.element, x.packed.reshape(*rows) if x.packed and rows else None)


def _packed_shape(shape: Shape, bits: int) -> Shape | None:
    if shape and is_static(shape) and shape[-1] * bits % 8 == 0:
        return (*shape[:-1], shape[-1] * bits // 8)
    return None
