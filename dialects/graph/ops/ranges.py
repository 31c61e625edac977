"""Ops that turn an integer from data into a size, or compare it with sizes."""

from xdsl.dialects.builtin import TensorType
from xdsl.irdl import irdl_op_definition, operand_def

from ...ranges import RANGE, BindingOp, RangeOp


@irdl_op_definition
class BindOp(BindingOp):
    """Defines a symbol, with this name and range, as the value of an integer.

    Later ops of the block may use the symbol, and so may their regions and callees. A symbol has
    one definition, and only the entry function binds. A value outside the range stops the run.

    Example:
        graph.bind %count to "found" in [0, 8] : tensor<i64>
        %positions = graph.iota : tensor<?xi64, #graph.dims<found[0:8]>>
    """

    name = "graph.bind"
    value = operand_def(TensorType)
    assembly_format = f"$value `to` {RANGE}"


@irdl_op_definition
class CheckOp(RangeOp):
    """Stops the run unless an integer lies within two sizes. The error calls it by these words.

    Example:
        graph.check %k as "its k" in [0, 8] : tensor<i64>
    """

    name = "graph.check"
    value = operand_def(TensorType)
    assembly_format = f"$value `as` {RANGE}"
