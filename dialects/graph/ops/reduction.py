"""Ops that work along whole axes: reductions, scans, sorting, softmax and normalisation."""

from abc import ABC
from collections.abc import Container, Mapping, Sequence

from xdsl.dialects.builtin import Float64Type, FloatAttr, TensorType, UnitAttr, f64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from ....support.dims import Size
from ....support.dtypes import BFLOAT16, FLOAT32, INT64, DType, widened
from ...syntax import SIGNATURE, Integer, Integers, flag, integer, integers, require
from ...types import dtype_of, is_tensor, rank_of, shape_of, tensor_type
from ..enumerations import REDUCE_COMBINERS, Combiner, CombinerAttr
from .base import (
    EPILOGUE_SIGNATURE,
    IN_PLACE_SIGNATURE,
    EpilogueOp,
    OverwritingOp,
    TensorOp,
    check_axis,
    replaced,
)
from .elementwise import FLOATS, NUMBERS


def _declares(op: TensorOp, operand: DType, result: DType) -> bool:
    """Whether the op's result has this element type, and that computes as the operand's does."""
    is_declared = is_tensor(op.result) and dtype_of(op.result) == result
    return is_declared and widened(operand) == widened(result)


@irdl_op_definition
class ReduceOp(TensorOp):
    """Combines the elements along `axes`, which keep size 1. An empty axis gives the identity.

    The result of 16-bit floats may be f32.

    Example:
        %y = graph.reduce sum %x [1] : tensor<2x3xf32> -> tensor<2x1xf32>
    """

    name = "graph.reduce"
    input = operand_def(TensorType)
    combiner = prop_def(CombinerAttr)
    axes = prop_def(Integers)
    assembly_format = f"$combiner $input $axes {SIGNATURE}"

    def __init__(self, combiner: Combiner, input: SSAValue, axes: Sequence[int]):
        properties = {"combiner": CombinerAttr(combiner), "axes": integers(sorted(axes))}
        super().__init__([input], properties)

    def infer_type(self) -> TensorType:
        self.combiner.check(*REDUCE_COMBINERS)
        axes, shape = self.axes.get_values(), shape_of(self.input)
        require(list(axes) == sorted(set(axes)), "axes must ascend", axes)
        for axis in axes:
            shape = replaced(shape, check_axis(axis, len(shape)), 1)
        domain = FLOATS if self.combiner.data == Combiner.MEAN else NUMBERS
        dtype = domain.check(dtype_of(self.input))
        return tensor_type(shape, FLOAT32 if _declares(self, dtype, FLOAT32) else dtype)


class RowOp(TensorOp, ABC):
    """An op that treats each row along one axis by itself."""

    input = operand_def(TensorType)
    axis = prop_def(Integer)

    def __init__(self, input: SSAValue, axis: int, properties: Mapping[str, Attribute | None]):
        super().__init__([input], {"axis": integer(axis), **properties})

    @property
    def row_axis(self) -> int:
        return check_axis(self.axis.value.data, rank_of(self.input))

    @property
    def row_length(self) -> Size:
        return shape_of(self.input)[self.row_axis]

    def rows_of(self, length: Size, dtype: DType) -> TensorType:
        """The type of a result whose rows have this length and element type."""
        return tensor_type(replaced(shape_of(self.input), self.row_axis, length), dtype)


@irdl_op_definition
class ArgReduceOp(RowOp):
    """The position of each row's first, or `last`, extreme element. NaN is the most extreme.

    Example:
        %y = graph.arg_reduce max %x axis 1 : tensor<2x3xf32> -> tensor<2x1xi64>
    """

    name = "graph.arg_reduce"
    combiner = prop_def(CombinerAttr)
    last = opt_prop_def(UnitAttr)
    assembly_format = f"$combiner $input `axis` $axis (`last` $last^)? {SIGNATURE}"

    def __init__(self, combiner: Combiner, input: SSAValue, axis: int, last: bool = False):
        super().__init__(input, axis, {"combiner": CombinerAttr(combiner), "last": flag(last)})

    def infer_type(self) -> TensorType:
        self.combiner.check(Combiner.MAX, Combiner.MIN)
        NUMBERS.check(dtype_of(self.input))
        require(self.row_length > 0, "rows must not be empty", shape_of(self.input))
        return self.rows_of(1, INT64)


@irdl_op_definition
class ArgSortOp(RowOp):
    """The positions that would sort each row. Equal elements keep their order; NaN is largest.

    Example:
        %y = graph.arg_sort %x axis 1 descending : tensor<2x3xf32> -> tensor<2x3xi64>
    """

    name = "graph.arg_sort"
    descending = opt_prop_def(UnitAttr)
    assembly_format = f"$input `axis` $axis (`descending` $descending^)? {SIGNATURE}"

    def __init__(self, input: SSAValue, axis: int, descending: bool = False):
        super().__init__(input, axis, {"descending": flag(descending)})

    def infer_type(self) -> TensorType:
        NUMBERS.check(dtype_of(self.input))
        return self.rows_of(self.row_length, INT64)


@irdl_op_definition
class ScanOp(RowOp):
    """Running sums or products along each row, each including its own element.

    Example:
        %y = graph.scan sum %x axis 1 : tensor<2x3xf32>
    """

    name = "graph.scan"
    combiner = prop_def(CombinerAttr)
    assembly_format = f"$combiner $input `axis` $axis {SIGNATURE}"

    def __init__(self, combiner: Combiner, input: SSAValue, axis: int):
        super().__init__(input, axis, {"combiner": CombinerAttr(combiner)})

    def infer_type(self) -> TensorType:
        self.combiner.check(Combiner.SUM, Combiner.PROD)
        return self.rows_of(self.row_length, NUMBERS.check(dtype_of(self.input)))


@irdl_op_definition
class SoftmaxOp(OverwritingOp, RowOp):
    """`exp(x) / sum(exp(x))` along each row, or its logarithm.

    A `safe` softmax gives zero where a plain one gives NaN, as on a row that is all `-inf`.
    The result of f32 may be bf16.

    Example:
        %y = graph.softmax %x axis 1 : tensor<2x3xf32>
    """

    name = "graph.softmax"
    log = opt_prop_def(UnitAttr)
    safe = opt_prop_def(UnitAttr)
    assembly_format = f"$input `axis` $axis (`log` $log^)? (`safe` $safe^)? {IN_PLACE_SIGNATURE}"

    def __init__(self, input: SSAValue, axis: int, log: bool = False, safe: bool = False):
        super().__init__(input, axis, {"log": flag(log), "safe": flag(safe)})

    @property
    def aliasable_operands(self) -> Container[int]:
        return (0,)

    def infer_type(self) -> TensorType:
        dtype = FLOATS.check(dtype_of(self.input))
        return self.rows_of(
            self.row_length, BFLOAT16 if _declares(self, dtype, BFLOAT16) else dtype
        )


@irdl_op_definition
class NormalizeOp(EpilogueOp):
    """`x / sqrt(mean(x * x) + epsilon)` along each row. If `centered`, `x` is `x - mean(x)`.

    Layer, RMS, instance and group normalisation are this op, and then a scale and a bias.

    Example:
        %y = graph.normalize %x axis 1 epsilon 1.0e-05 centered : tensor<2x8xf32>
    """

    name = "graph.normalize"
    input = operand_def(TensorType)
    extras = var_operand_def(TensorType)
    axis = prop_def(Integer)
    epsilon = prop_def(FloatAttr[Float64Type])
    centered = opt_prop_def(UnitAttr)
    assembly_format = (
        f"$input `axis` $axis `epsilon` $epsilon (`centered` $centered^)? {EPILOGUE_SIGNATURE}"
    )

    def __init__(self, input: SSAValue, axis: int, epsilon: float, centered: bool):
        properties = {
            "axis": integer(axis),
            "epsilon": FloatAttr(float(epsilon), f64),
            "centered": flag(centered),
        }
        super().__init__([input, []], properties)

    @property
    def aliasable_operands(self) -> Container[int]:
        return range(len(self.operands))

    def infer_type(self) -> TensorType:
        check_axis(self.axis.value.data, rank_of(self.input))
        dtype = FLOATS.check(dtype_of(self.input))
        return tensor_type(shape_of(self.input), dtype_of(self.result) if self.epilogue else dtype)
