"""Counting products, such as a mask convolved with ones: sums that no rewrite may make inexact."""

from collections.abc import Iterable, Iterator
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.exchange import HostLoadOp, transfers
from ...dialects.graph.marks import BACKWARD, COUNTS
from ...dialects.types import dtype_of
from ...support.dtypes import FLOAT64, Array, is_float
from .variables import variables_of

_FIRST_CHUNK, _CHUNK = 64, 1 << 14
_MAX_DISTANCE = 6
"""The most ops between a count and the op that needs it exact."""

_STEPS = graph.CompareOp | graph.FloorOp | graph.CeilOp | graph.RoundOp | graph.QuantizeOp
_LINEAR = graph.ViewOp | graph.CastOp | graph.AddOp | graph.SubOp | graph.MulOp | graph.DivOp
_CLIPPING = graph.MinOp | graph.MaxOp | graph.ReluOp


def _chunks(size: int) -> Iterator[range]:
    """The ranges in which a kernel is read. The first is short, as it rules out a learned one."""
    yield range(min(size, _FIRST_CHUNK))
    yield from (range(size)[start : start + _CHUNK] for start in range(_FIRST_CHUNK, size, _CHUNK))


def _are_counting(chunks: Iterable[Array]) -> bool:
    """Whether the elements are integers, or have one magnitude as a mean's do. Not all are zero."""
    is_integral, magnitudes = True, set[float]()
    for chunk in chunks:
        sizes = np.abs(chunk[chunk != 0].astype(FLOAT64))
        is_integral &= bool((sizes == np.floor(sizes)).all())
        magnitudes.update(np.unique(sizes)[:2].tolist())
        if not is_integral and len(magnitudes) > 1:
            return False
    return bool(magnitudes)


def is_counting_kernel(array: Array) -> bool:
    """Whether an array has the rank and the elements of a kernel that counts."""
    parts = (array.flat[part.start : part.stop] for part in _chunks(array.size))
    return array.ndim > 2 and is_float(array.dtype) and _are_counting(parts)


def _holds_counting_kernel(variable: graph.VariableOp) -> bool:
    if variable.trainable:
        return False
    source = variable.source
    if isinstance(source, graph.LiteralAttr):
        return _are_counting([source.elements])
    if not isinstance(source, graph.FileAttr):
        return COUNTS in variable.attributes

    def parts() -> Iterator[Array]:
        stored = source.data
        for part in _chunks(prod(variable.whole_shape)):
            stored = stored.read_into(array := np.empty(len(part), dtype_of(variable.type)))
            yield array

    return _are_counting(parts())


def _must_be_exact(value: SSAValue, distance: int = _MAX_DISTANCE) -> bool:
    """Whether the value is compared, rounded or divided by, perhaps after a scale or a shift."""
    for use in value.uses if distance else ():
        op = use.operation
        if BACKWARD in op.attributes:
            continue
        is_divisor = isinstance(op, graph.DivOp) and use.index == 1
        truncates = isinstance(op, graph.CastOp) and not is_float(dtype_of(op.result))
        if isinstance(op, _STEPS | graph.RemOp) or is_divisor or truncates:
            return True
        if isinstance(op, _LINEAR | _CLIPPING) and _must_be_exact(op.result, distance - 1):
            return True
    return False


class CountingProducts:
    """The set of products that count, as the convolution of a mask with a kernel of ones does.

    A stored kernel is judged by its elements unless it trains, and an input by the result's uses.
    Either operand of a matmul may be its kernel.
    """

    def __init__(self, module: ModuleOp):
        self._variables = variables_of(module)

    def __contains__(self, op: graph.ContractionOp) -> bool:
        kernels = [op.kernel] if isinstance(op, graph.ConvOp) else op.operands[:2]
        return any(self._counts(kernel, op) for kernel in kernels)

    def _counts(self, kernel: SSAValue, product: graph.ContractionOp) -> bool:
        op = kernel.owner
        if not is_float(dtype_of(kernel)):
            return True
        if isinstance(op, graph.ViewOp | graph.CastOp | graph.ConcatOp):
            return any(self._counts(operand, product) for operand in op.operands)
        if isinstance(op, graph.ConstantOp):
            return _are_counting([op.value.elements])
        if isinstance(op, graph.ReadOp | transfers.LoadOp) and op.symbol in self._variables:
            return _holds_counting_kernel(self._variables[op.symbol])
        is_fed = isinstance(op, HostLoadOp) and isinstance(product, graph.ConvOp)
        return is_fed and _must_be_exact(product.result)
