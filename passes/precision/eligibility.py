"""The matmuls and convolutions that gain from bf16 operands, and lose little by them."""

from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import graph
from ...dialects.exchange import HostLoadOp
from ...dialects.graph.marks import BACKWARD, UPDATE
from ...dialects.types import encoding_of, shape_of
from ...support.dims import upper
from ...support.dtypes import FLOAT32
from ..analysis.counting import CountingProducts
from ..analysis.invariants import Invariants
from ..analysis.matching import origin_of
from ..analysis.variables import variables_of
from ..convolution.winograd import best_tile

_MIN_TERMS = 16
_MIN_COLUMNS = 8
_SPEED_UP = 2
"""The rate of bf16 products, as a multiple of that of f32."""

_MAX_DISTANCE = 6
"""The most ops between an angle and its sine."""

_LINEAR = graph.ViewOp | graph.CastOp | graph.ConcatOp | graph.AddOp | graph.SubOp | graph.MulOp


class Eligibility:
    """The rules that keep a product in f32."""

    def __init__(self, module: ModuleOp, with_winograd: bool):
        self._invariants, self._counting = Invariants(module), CountingProducts(module)
        self._variables, self._with_winograd = variables_of(module), with_winograd

    def allows(self, op: graph.MatmulOp | graph.ConvOp, has_rounded_operand: bool) -> bool:
        """Whether the op should take bf16 operands. One of them may exist in bf16 already."""
        factors = op.operands[:2]
        if op.working_dtype != FLOAT32 or UPDATE in op.attributes or any(map(encoding_of, factors)):
            return False
        origins = [origin_of(factor) for factor in factors]
        is_quantized = any(isinstance(x.owner, graph.DequantizeOp) for x in origins)
        if is_quantized or op.result in self._invariants or _is_angle(op.result):
            return False
        if isinstance(op, graph.ConvOp) and (op.is_depthwise or self._takes_winograd(op)):
            return False
        if BACKWARD in op.attributes:
            # A gradient follows its forward op, whose f32 operands it would else keep alive.
            return has_rounded_operand
        if any(map(self._is_cache, origins)) and not any(map(self._is_weight, origins)):
            return False
        return not _is_tiny(op) and op not in self._counting

    def _takes_winograd(self, op: graph.ConvOp) -> bool:
        if op.winograd.value.data:
            return True
        return self._with_winograd and bool(best_tile(op, self._invariants, _SPEED_UP))

    def _is_weight(self, value: SSAValue) -> bool:
        return isinstance(op := value.owner, graph.ReadOp) and not self._is_state(op)

    def _is_state(self, read: graph.ReadOp) -> bool:
        return bool(self._variables[read.symbol].mutable)

    def _is_cache(self, value: SSAValue) -> bool:
        """Whether the value is mostly what earlier runs have left, as a decoder's past keys are.

        Rounding all of it in each run would cost more than the product.
        """
        op = value.owner
        if isinstance(op, graph.ConcatOp | graph.DynamicUpdateOp):
            parts = map(origin_of, op.operands)
            return any(isinstance(x.owner, HostLoadOp) or self._is_cache(x) for x in parts)
        return isinstance(op, graph.ReadOp) and self._is_state(op)


def _is_tiny(op: graph.MatmulOp | graph.ConvOp) -> bool:
    """Whether the sums are short or the columns few, whatever the size of the batch.

    A convolution of one channel counts too: it is a filter bank, whose stop bands need the bits.
    """
    if isinstance(op, graph.MatmulOp):
        terms, columns = op.depth, shape_of(op.result)[-1]
    else:
        columns, channels, *taps = shape_of(op.kernel)
        terms = 0 if channels == 1 else channels * prod(taps)
    return upper(terms) < _MIN_TERMS or upper(columns) < _MIN_COLUMNS


def is_tiny_attention(op: graph.ScoringOp) -> bool:
    """Whether either of attention's products would count as tiny by its head's size."""
    depth, width = (upper(shape_of(factor)[-1]) for factor in op.operands[:3:2])
    return depth < _MIN_TERMS or width < _MIN_COLUMNS


def _is_angle(value: SSAValue, distance: int = _MAX_DISTANCE) -> bool:
    """Whether a sine or a cosine is taken of the value, perhaps after a scale or a shift."""
    users = {use.operation for use in value.uses} if distance else ()
    return any(
        isinstance(op, graph.SinOp | graph.CosOp)
        or (isinstance(op, _LINEAR) and _is_angle(op.result, distance - 1))
        for op in users
    )
