"""Ops without operands: constants, iota, and the values of sizes."""

from collections.abc import Iterable, Sequence
from typing import Self

from xdsl.dialects.builtin import TensorType
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from ....support.dims import Size
from ....support.dtypes import INT64, Array
from ...dims import DimsAttr
from ...syntax import RESULT_TYPE, parse_functional_type, require
from ...types import dtype_of, is_open, rank_of, shape_of, size_of, static_shape_of, tensor_type
from ..dense import Dense
from ..literal import LiteralAttr, literal_of, parse_elements
from .base import TensorOp


@irdl_op_definition
class ConstantOp(TensorOp):
    """A tensor written out in the IR: its elements in row-major order, or one that fills it.

    Example:
        %ones = graph.constant 1.0 : tensor<2x2xf32>
        %flat = graph.constant [1.0, 2.0, 3.0, -inf] : tensor<2x2xf32>
        %same = graph.constant dense<[[1.0, 2.0], [3.0, 0xFF800000]]> : tensor<2x2xf32>
    """

    name = "graph.constant"
    value = prop_def(LiteralAttr)

    def __init__(self, array: Array):
        type = tensor_type(array.shape, array.dtype)
        super().__init__([], {"value": LiteralAttr.of(array)}, type)

    @property
    def array(self) -> Array:
        return self.value.array(static_shape_of(self.result))

    def infer_type(self) -> TensorType:
        require(not is_open(self.result), "a constant has no open size", self.result.type)
        self.value.check(int(size_of(self.result)), dtype_of(self.result))
        return tensor_type(shape_of(self.result), dtype_of(self.result))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        is_dense = parser.parse_optional_keyword("dense")
        elements = Dense.parse(parser) if is_dense else parse_elements(parser)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        (type,) = parse_functional_type(parser, 0, 1) or [parser.parse_type()]
        if isinstance(elements, Dense):
            value = elements.literal(parser, type)
        else:
            value = literal_of(parser, elements, dtype_of(type))
        return cls.create(result_types=[type], properties={"value": value}, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.text()}")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)


@irdl_op_definition
class IotaOp(TensorOp):
    """The vector `0, 1, 2, ...`.

    Example:
        %y = graph.iota : tensor<4xi64>
    """

    name = "graph.iota"
    assembly_format = RESULT_TYPE

    def __init__(self, size: Size):
        super().__init__([], declared=tensor_type([size], INT64))

    def infer_type(self) -> TensorType:
        require(rank_of(self.result) == 1, "the result must be a vector", self.result.type)
        return tensor_type(shape_of(self.result), INT64)


@irdl_op_definition
class SizesOp(TensorOp):
    """The values that sizes have in this run, as the elements of a tensor.

    Example:
        %x = exchange.host_load "x" : tensor<?xf32, #graph.dims<n[0:8]>>
        %n = graph.sizes #graph.dims<2 * n[0:8], 3> : tensor<2xi64>
    """

    name = "graph.sizes"
    sizes = prop_def(DimsAttr)
    assembly_format = f"qualified($sizes) {RESULT_TYPE}"

    def __init__(self, sizes: Iterable[Size], shape: Sequence[int]):
        super().__init__([], {"sizes": DimsAttr(tuple(sizes))}, tensor_type(shape, INT64))

    def infer_type(self) -> TensorType:
        count = len(self.sizes.data)
        require(
            size_of(self.result) == count, f"the result must hold {count} sizes", self.result.type
        )
        return tensor_type(shape_of(self.result), INT64)
