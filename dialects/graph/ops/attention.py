"""Attention and its gradient, each as one op whose scores never reach memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    opt_region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove

from ....support.dims import Size, greatest
from ....support.dtypes import FLOAT32, DType, Shape, widened
from ...scalar import check_body, yielded_by
from ...syntax import SIGNATURE, flag, require
from ...types import dtype_of, shape_of, tensor_type
from .base import TensorOp, broadcast_shapes, check_broadcast

WIDEST_HEAD = 1024
"""The most elements in a query or a value. A block of keys must fit a thread's workspace."""

STATISTICS = 2
"""The elements that `statistics` adds to each row of a result."""


def scores_shape(query: Shape, keys: Shape, values: Shape) -> Shape:
    """The shape `[..., M, S]` of the scores, for operands whose shapes it verifies."""
    shapes = [query, keys, values]
    require(min(map(len, shapes)) >= 2, "operands need at least two axes", shapes)
    fits = query[-1] == keys[-2] and keys[-1] == values[-2] != 0
    require(fits, "the shapes must be [M, D], [D, S] and [S, E], with S > 0", shapes)
    widest = greatest(query[-1], values[-1])
    require(widest <= WIDEST_HEAD, f"D and E must be at most {WIDEST_HEAD}", widest)
    return *broadcast_shapes([shape[:-2] for shape in shapes]), query[-2], keys[-1]


def check_attention_dtypes(dtypes: Sequence[DType]) -> None:
    fits = all(widened(dtype) == FLOAT32 for dtype in dtypes)
    require(fits, "attention takes f32, f16 and bf16", dtypes)


def check_scoring(
    tensors: Sequence[SSAValue],
    extras: Sequence[SSAValue],
    body: Region | None,
    results: Sequence[int] = (1, 2),
    own_arguments: Sequence[DType] = (FLOAT32,),
) -> None:
    """Verifies the tensors' element types, and a body that yields one of these numbers of f32."""
    check_attention_dtypes([dtype_of(tensor) for tensor in tensors])
    if body is None:
        require(not extras, "only a body takes extra operands", len(extras))
        return
    count = len(yielded_by(body))
    yielded = [FLOAT32] * (count if count in results else results[0])
    check_body(body, [*own_arguments, *map(dtype_of, extras)], yielded)


def check_gradient(operands: Sequence[SSAValue], result: SSAValue, body: Region | None) -> None:
    """Verifies attention's gradient, at either level, but for the shapes of the extras."""
    query, keys, values, forward, gradient, *extras = operands
    *rows, length = scores_shape(*map(shape_of, (query, keys, values)))
    width = shape_of(values)[-1]
    wanted = [
        (forward, (*rows, width + STATISTICS)),
        (gradient, (*rows, width)),
        (result, gradients_shape((*rows, length), shape_of(query)[-1], width)),
    ]
    for tensor, shape in wanted:
        require(shape_of(tensor) == shape, f"it needs a tensor of shape {list(shape)}", tensor.type)
    dtypes = [dtype_of(forward), dtype_of(result)]
    require(set(dtypes) == {FLOAT32}, "statistics and gradients must be f32", dtypes)
    require(body is not None, "it needs a body", "none")
    check_scoring([query, keys, values, gradient], extras, body, results=[3])


def gradients_shape(scores: Shape, depth: Size, width: Size) -> Shape:
    """The shape that holds, for each matrix of scores, the gradients of all three factors."""
    *batch, queries, length = scores
    return *batch, queries * depth + length * (depth + width)


SCORES_SIGNATURE = f"(`with` $extras^)? {SIGNATURE} (`scores` $scores^)?"


class HasScoreBody(TensorOp, ABC):
    """The base of the attention ops: a body that finishes each score, and its trailing operands.

    xDSL puts a base's operands last, so each op declares its own query, keys and values.
    """

    extras = var_operand_def(TensorType)
    scores = opt_region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    @abstractmethod
    def flops(self) -> Size:
        """The floating-point operations of the op's products, as its codelet counts them."""


class ScoringOp(HasScoreBody, ABC):
    """An op that computes attention's scores and keeps none. Query, keys and values come first."""

    @property
    def scores_shape(self) -> Shape:
        return scores_shape(*map(shape_of, self.operands[:3]))

    def verify_(self) -> None:
        super().verify_()
        check_broadcast("extra operands", self.extras, self.scores_shape)


@irdl_op_definition
class AttentionOp(ScoringOp):
    """`softmax(scores(query[..., M, D] @ keys[..., D, S])) @ values[..., S, E]`, all in f32.

    The body `scores` scales and masks: it takes a product, and an element of each of `extras`,
    which broadcast to `[..., M, S]`. A second result multiplies the softmax, as dropout does.
    If `safe`, a row whose softmax would be NaN gives zeros. So does every row where an open `S` is
    0. If operands and result are all bf16, a kernel rounds the softmax to that too.

    With `statistics` the result is f32, and a row has two more elements: what its scores were
    shifted by, and the reciprocal of the sum of their exponentials.

    A kernel may skip keys that the body masks with -1e8 or less, and so miss a NaN among them.

    Example:
        %y = graph.attention %query, %keys, %values
          : tensor<2x8xf32>, tensor<8x5xf32>, tensor<5x4xf32> -> tensor<2x4xf32>
    """

    name = "graph.attention"
    query = operand_def(TensorType)
    keys = operand_def(TensorType)
    values = operand_def(TensorType)
    safe = opt_prop_def(UnitAttr)
    statistics = opt_prop_def(UnitAttr)
    assembly_format = (
        "$query `,` $keys `,` $values (`safe` $safe^)? (`statistics` $statistics^)? "
        + SCORES_SIGNATURE
    )

    def __init__(
        self,
        factors: Sequence[SSAValue],
        extras: Sequence[SSAValue],
        scores: Region | None,
        safe: bool,
        dtype: DType,
        statistics: bool = False,
    ):
        properties = {"safe": flag(safe), "statistics": flag(statistics)}
        super().__init__([*factors, extras], properties, tensor_type((), dtype))
        if scores is not None:
            self.add_region(scores)

    def with_scoring(
        self, factors: Sequence[SSAValue], extras: Sequence[SSAValue], scores: Region | None
    ) -> "AttentionOp":
        """An op with the same properties and element type, on other operands and another body."""
        settings = bool(self.safe), dtype_of(self.result), bool(self.statistics)
        return AttentionOp(factors, extras, scores, *settings)

    @property
    def flops(self) -> Size:
        return 2 * prod(self.scores_shape) * (shape_of(self.query)[-1] + shape_of(self.values)[-1])

    def infer_type(self) -> TensorType:
        width = shape_of(self.values)[-1] + STATISTICS * bool(self.statistics)
        dtype = FLOAT32 if self.statistics else dtype_of(self.result)
        return tensor_type((*self.scores_shape[:-1], width), dtype)

    def verify_(self) -> None:
        super().verify_()
        check_scoring([*self.operands[:3], self.result], self.extras, self.scores)


@irdl_op_definition
class AttentionGradientOp(ScoringOp):
    """The gradients of attention's factors, from its result with `statistics` and its `gradient`.

    For each matrix of scores the last axis holds those of the query `[M, D]`, of the keys as
    `[S, D]`, and of the values `[S, E]`. Scores are computed again, as in FlashAttention. The body
    yields a score, the factor of its softmax, and the score's derivative by the product.

    Example:
        %all = graph.attention_gradient %query, %keys, %values from %forward, %g
          : tensor<2x8xf32>, tensor<8x5xf32>, tensor<5x4xf32>, tensor<2x6xf32>, tensor<2x4xf32>
          -> tensor<76xf32> scores {
        ^bb0(%product: f32):
          %one = arith.constant 1.0 : f32
          graph.yield %product, %one, %one : f32, f32, f32
        }
    """

    name = "graph.attention_gradient"
    query = operand_def(TensorType)
    keys = operand_def(TensorType)
    values = operand_def(TensorType)
    forward = operand_def(TensorType)
    gradient = operand_def(TensorType)
    assembly_format = (
        f"$query `,` $keys `,` $values `from` $forward `,` $gradient {SCORES_SIGNATURE}"
    )

    def __init__(self, forward: AttentionOp, gradient: SSAValue, scores: Region):
        super().__init__([*forward.operands[:3], forward.result, gradient, forward.extras])
        self.add_region(scores)

    @property
    def flops(self) -> Size:
        depth, width = shape_of(self.query)[-1], shape_of(self.values)[-1]
        return 2 * prod(self.scores_shape) * (3 * depth + 2 * width)

    def infer_type(self) -> TensorType:
        widths = (shape_of(factor)[-1] for factor in (self.query, self.values))
        return tensor_type(gradients_shape(self.scores_shape, *widths), FLOAT32)

    def verify_(self) -> None:
        super().verify_()
        check_gradient(self.operands, self.result, self.scores)
