"""The `exchange` ops for a program's inputs and outputs, and for copies between devices."""

from abc import ABC
from collections.abc import Iterable
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def
from xdsl.traits import EffectInstance, MemoryEffectKind

from ..interfaces import HasEffects, HasStream
from ..names import hint, to_ir
from ..syntax import RESULT_TYPE, SIGNATURE, VALUE_TYPE, Integer, integer, require
from ..types import check_size, dtype_of, encoding_of, shape_of


class HostStreamOp(HasStream, ABC):
    """A load of an input as a tensor, or a store of one to an output."""

    def effects(self) -> Iterable[EffectInstance]:
        # A load counts as a write too, so that an unused input stays in the program's interface.
        yield EffectInstance(MemoryEffectKind.WRITE, None, self.resource)

    def verify_(self) -> None:
        (type,) = (*self.operand_types, *self.result_types)
        check_size(shape_of(type), dtype_of(type))
        require(encoding_of(type) is None, "a stream carries plain tensors", type)


@irdl_op_definition
class HostLoadOp(HostStreamOp):
    """The array that the caller gave for this input.

    Example:
        %x = exchange.host_load "x" : tensor<4xf32>
    """

    name = "exchange.host_load"
    IS_INPUT: ClassVar[bool] = True
    result = result_def(TensorType)
    assembly_format = f"$stream {RESULT_TYPE}"

    def __init__(self, stream: str, type: TensorType):
        super().__init__(result_types=[type], properties={"stream": to_ir(stream)})
        hint(self.result, stream)


@irdl_op_definition
class HostStoreOp(HostStreamOp):
    """Hands a value to the caller as this output. The last store of a run counts.

    Example:
        exchange.host_store "y", %y : tensor<4xf32>
    """

    name = "exchange.host_store"
    IS_INPUT: ClassVar[bool] = False
    value = operand_def(TensorType)
    assembly_format = f"$stream `,` $value {VALUE_TYPE}"

    def __init__(self, stream: str, value: SSAValue):
        super().__init__(operands=[value], properties={"stream": to_ir(stream)})


@irdl_op_definition
class DeviceCopyOp(HasEffects):
    """The same tensor, in the memory of another device.

    Example:
        %y = exchange.device_copy %x to 1 : tensor<4xf32>
    """

    name = "exchange.device_copy"
    input = operand_def(TensorType)
    destination = prop_def(Integer)
    result = result_def(TensorType)
    assembly_format = f"$input `to` $destination {SIGNATURE}"

    def __init__(self, input: SSAValue, destination: int):
        properties = {"destination": integer(destination)}
        super().__init__(operands=[input], result_types=[input.type], properties=properties)

    def verify_(self) -> None:
        type, device = self.input.type, self.destination.value.data
        require(self.result.type == type, f"the result must be {type}", self.result.type)
        require(encoding_of(type) is None, "a copy carries plain tensors", type)
        require(device >= 0, "the device must not be negative", device)
