"""Attention as one op, whose scores never reach memory."""

from collections.abc import Sequence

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

from ....support.dims import greatest
from ....support.dtypes import FLOAT32, DType, Shape, widened
from ...scalar import check_body
from ...syntax import SIGNATURE, flag, require
from ...types import dtype_of, shape_of, tensor_type
from .base import TensorOp, broadcast_shapes

WIDEST_HEAD = 1024
"""The most elements in a query or a value. A block of keys must fit a thread's workspace."""


def scores_shape(query: Shape, keys: Shape, values: Shape) -> Shape:
    """The shape `[..., M, S]` of the scores, for operands whose shapes it verifies."""
    shapes = [query, keys, values]
    require(min(map(len, shapes)) >= 2, "operands need at least two axes", shapes)
    fits = query[-1] == keys[-2] and keys[-1] == values[-2] != 0
    require(fits, "the shapes must be [M, D], [D, S] and [S, E], with S > 0", shapes)
    widest = greatest(query[-1], values[-1])
    require(widest <= WIDEST_HEAD, f"D and E must be at most {WIDEST_HEAD}", widest)
    return *broadcast_shapes([shape[:-2] for shape in shapes]), query[-2], keys[-1]


def check_single(dtypes: Sequence[DType]) -> None:
    is_single = all(widened(dtype) == FLOAT32 for dtype in dtypes)
    require(is_single, "attention takes f32, f16 and bf16", dtypes)


def check_scoring(
    tensors: Sequence[SSAValue],
    extras: Sequence[SSAValue],
    body: Region | None,
    own_arguments: Sequence[DType] = (FLOAT32,),
) -> None:
    """Verifies the element types of the query, keys, values and result, and the body."""
    check_single([dtype_of(tensor) for tensor in tensors])
    if body is None:
        require(not extras, "only a body takes extra operands", len(extras))
    else:
        check_body(body, [*own_arguments, *map(dtype_of, extras)], [FLOAT32])


@irdl_op_definition
class AttentionOp(TensorOp):
    """`softmax(scores(query[..., M, D] @ keys[..., D, S])) @ values[..., S, E]`, all in f32.

    The body `scores` scales and masks: it takes a product, and an element of each of `extras`,
    which broadcast to `[..., M, S]`. If `safe`, a row whose softmax would be NaN gives zeros.
    So does every row where an open `S` is 0. If operands and result are all bf16, a kernel rounds
    the softmax to that too.

    Example:
        %y = graph.attention %query, %keys, %values
          : tensor<2x8xf32>, tensor<8x5xf32>, tensor<5x4xf32> -> tensor<2x4xf32>
    """

    name = "graph.attention"
    query = operand_def(TensorType)
    keys = operand_def(TensorType)
    values = operand_def(TensorType)
    extras = var_operand_def(TensorType)
    safe = opt_prop_def(UnitAttr)
    scores = opt_region_def("single_block")
    traits = traits_def(IsolatedFromAbove())
    assembly_format = (
        "$query `,` $keys `,` $values (`safe` $safe^)? (`with` $extras^)? "
        f"{SIGNATURE} (`scores` $scores^)?"
    )

    def __init__(
        self,
        factors: Sequence[SSAValue],
        extras: Sequence[SSAValue],
        scores: Region | None,
        safe: bool,
        dtype: DType,
    ):
        super().__init__([*factors, extras], {"safe": flag(safe)}, tensor_type((), dtype))
        if scores is not None:
            self.add_region(scores)

    @property
    def scores_shape(self) -> Shape:
        return scores_shape(*map(shape_of, self.operands[:3]))

    def infer_type(self) -> TensorType:
        shape = (*self.scores_shape[:-1], shape_of(self.values)[-1])
        return tensor_type(shape, dtype_of(self.result))

    def verify_(self) -> None:
        super().verify_()
        shape = self.scores_shape
        for extra in self.extras:
            fits = broadcast_shapes([shape, shape_of(extra)]) == shape
            require(fits, f"extra operands must broadcast to {list(shape)}", shape_of(extra))
        check_scoring([*self.operands[:3], self.result], self.extras, self.scores)
