"""The ops and the attribute of programs that mutate tensors. `graph-functionalize` removes them."""

from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Data, Operation, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, HasParent

from ...interfaces import Modifier, overwritten_by, writes
from ...syntax import SIGNATURE, require
from ...types import encoding_of, shape_of
from .base import check_broadcast, common_dtype
from .variables import VariableReadingOp

ORDER = "order"

IN_SEQUENCE = "in_sequence"
"""The attribute of a function whose ops must take effect in block order."""


@irdl_op_definition
class CopyOp(Modifier):
    """Writes the source, which broadcasts, over the destination. The result is the destination.

    Example:
        %x = graph.init : tensor<4xf32>
        %y = graph.copy %one into %x : tensor<f32>, tensor<4xf32> -> tensor<4xf32>
    """

    name = "graph.copy"
    source = operand_def(TensorType)
    destination = operand_def(TensorType)
    result = result_def(TensorType)
    assembly_format = f"$source `into` $destination {SIGNATURE}"

    def __init__(self, source: SSAValue, destination: SSAValue):
        super().__init__(operands=[source, destination], result_types=[destination.type])

    @property
    def overwritten(self) -> int:
        return 1

    def effects(self) -> Iterable[EffectInstance]:
        yield writes(self.destination)

    def verify_(self) -> None:
        common_dtype(self.operands)
        type = self.destination.type
        require(self.result.type == type, f"the result must be {type}", self.result.type)
        check_broadcast("the source", [self.source], shape_of(type))
        for operand in self.operands:
            require(encoding_of(operand) is None, "tensors must not be packed", operand.type)


@irdl_op_definition
class BorrowOp(VariableReadingOp):
    """A variable's own storage: what in-place ops write there stays for the next run.

    It stands in the entry function, and is the only op that refers to its variable.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.bound
        %w = graph.borrow @w : tensor<4xf32>
        %y = graph.add %w, %x inplace 0 : tensor<4xf32>
    """

    name = "graph.borrow"
    traits = traits_def(HasParent(FuncOp))


def is_pure(root: Operation) -> bool:
    """Whether the IR has value semantics: no op in it works in place or borrows a variable."""
    return not any(isinstance(op, BorrowOp) or overwritten_by(op) is not None for op in root.walk())


class Order(NamedTuple):
    """An op's position in a stated sequence: the number of the sequence, and the step within it."""

    scope: int
    step: int


@irdl_attr_definition
class OrderAttr(Data[Order]):
    """A stated order, `#graph.order<scope, step>`.

    The op takes effect after those ops of its block that have the same scope and a smaller step.

    Example:
        %y = graph.relu %x {order = #graph.order<0, 1>} : tensor<4xf32>
    """

    name = "graph.order"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Order:
        with parser.in_angle_brackets():
            scope = parser.parse_integer(allow_boolean=False, allow_negative=False)
            parser.parse_punctuation(",")
            return Order(scope, parser.parse_integer(allow_boolean=False, allow_negative=False))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.scope}, {self.data.step}>")


def order_of(op: Operation) -> Order | None:
    attribute = op.attributes.get(ORDER)
    return attribute.data if isinstance(attribute, OrderAttr) else None
