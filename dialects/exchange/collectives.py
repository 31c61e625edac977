"""The `exchange` ops in which all replicas take part. Each must reach them in the same order."""

from abc import ABC
from collections.abc import Container
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def

from ...support.conventions.replicas import MAX_REPLICAS, Collective, Sharding
from ...support.dtypes import FLOAT32, FLOAT64, INT64, Shape
from ..graph.ops.base import IN_PLACE_SIGNATURE, OverwritingOp
from ..interfaces import HasEffects
from ..syntax import SIGNATURE, Integer, integer, require
from ..types import check_size, dtype_of, encoding_of, is_open, static_shape_of, tensor_type

SUMMED_TYPES = (FLOAT32, FLOAT64, INT64)
"""The element types that a collective can sum. Narrower ones are widened first."""


class ReplicatedOp(HasEffects, ABC):
    """The base of the collectives, at graph and at tile level."""

    replicas = prop_def(Integer)

    def check_sides(self, kind: Collective, source: SSAValue, result: SSAValue) -> None:
        """Verifies the number of replicas, and the types of a collective's source and result."""
        count, dtype = self.replicas.value.data, dtype_of(source)
        require(1 <= count <= MAX_REPLICAS, f"there must be 1 to {MAX_REPLICAS} replicas", count)
        require(dtype_of(result) == dtype, f"the result must hold {dtype}", result.type)
        is_sum = kind is not Collective.ALL_GATHER
        require(not is_sum or dtype in SUMMED_TYPES, "only f32, f64 and i64 add up", source.type)
        for side in (source, result):
            require(not is_open(side), "a collective carries no open size", side.type)
        whole, part = map(static_shape_of, (source, result) if is_sum else (result, source))
        check_size(whole, dtype)
        if kind is Collective.ALL_REDUCE:
            require(part == whole, f"the result must have shape {list(whole)}", part)
        else:
            length = Sharding(whole, count).length
            require(part == (length,), f"a shard of {list(whole)} has shape [{length}]", part)


def replicas_of(root: Operation) -> int:
    """The number of replicas that a program is made for."""
    return next((op.replicas.value.data for op in root.walk() if isinstance(op, ReplicatedOp)), 1)


class CollectiveOp(ReplicatedOp, ABC):
    """A collective on tensors. It runs asynchronously, until a later op needs its result."""

    KIND: ClassVar[Collective]
    input = operand_def(TensorType)
    result = result_def(TensorType)
    assembly_format = f"$input `over` $replicas {SIGNATURE}"

    def __init__(self, input: SSAValue, replicas: int, type: Attribute):
        properties = {"replicas": integer(replicas)}
        super().__init__(operands=[input], result_types=[type], properties=properties)

    def verify_(self) -> None:
        for value in (self.input, self.result):
            require(encoding_of(value) is None, "a collective carries plain tensors", value.type)
        self.check_sides(self.KIND, self.input, self.result)


@irdl_op_definition
class AllReduceOp(OverwritingOp, CollectiveOp):
    """The sum of all the replicas' inputs. Each gets the same bits.

    Example:
        %y = exchange.all_reduce %x over 2 : tensor<4xf32>
    """

    name = "exchange.all_reduce"
    KIND: ClassVar[Collective] = Collective.ALL_REDUCE
    assembly_format = f"$input `over` $replicas {IN_PLACE_SIGNATURE}"

    def __init__(self, input: SSAValue, replicas: int):
        super().__init__(input, replicas, input.type)

    @property
    def aliasable_operands(self) -> Container[int]:
        return (0,)


@irdl_op_definition
class ReduceScatterOp(CollectiveOp):
    """This replica's shard of the sum of all the replicas' inputs.

    Of n elements in row-major order, each of R replicas has s = ceil(n / R): replica r has those
    from r * s on, and zeros past the end.

    Example:
        %y = exchange.reduce_scatter %x over 2 : tensor<3x7xf32> -> tensor<11xf32>
    """

    name = "exchange.reduce_scatter"
    KIND: ClassVar[Collective] = Collective.REDUCE_SCATTER

    def __init__(self, input: SSAValue, replicas: int):
        length = Sharding(static_shape_of(input), replicas).length
        super().__init__(input, replicas, tensor_type([length], dtype_of(input)))


@irdl_op_definition
class AllGatherOp(CollectiveOp):
    """The whole tensor, put together from the shard that each replica gives.

    Example:
        %y = exchange.all_gather %x over 2 : tensor<11xf32> -> tensor<3x7xf32>
    """

    name = "exchange.all_gather"
    KIND: ClassVar[Collective] = Collective.ALL_GATHER

    def __init__(self, shard: SSAValue, replicas: int, shape: Shape):
        super().__init__(shard, replicas, tensor_type(shape, dtype_of(shard)))


COLLECTIVE_OPS = (AllReduceOp, ReduceScatterOp, AllGatherOp)
