"""The attributes that give a variable's initial value, and a replica's shard of it."""

import numpy as np
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.ir import Data, ParametrizedAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.conventions.draws import Uniform
from ...support.conventions.replicas import Sharding
from ...support.dtypes import DTYPE_NAMES, DTYPES
from ...support.files.ranges import FileRange
from ..names import from_ir, to_ir
from .literal import LiteralAttr


@irdl_attr_definition
class FileAttr(Data[FileRange]):
    """Elements that start at a byte of a file.

    After that may come `varint`, or the type `f16`, `bf16`, `f32` or `f64` from which they are
    converted as they are read.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.file<"/models/m.onnx.data", 4096>
    """

    name = "graph.file"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> FileRange:
        with parser.in_angle_brackets():
            path = from_ir(StringAttr(parser.parse_str_literal()))
            parser.parse_punctuation(",")
            offset = parser.parse_integer(allow_boolean=False, allow_negative=False)
            if not parser.parse_optional_punctuation(","):
                return FileRange(path, offset)
            for name in ("f16", "bf16", "f32", "f64"):
                if parser.parse_optional_keyword(name):
                    return FileRange(path, offset, stored=DTYPES[name])
            parser.parse_keyword("varint")
            return FileRange(path, offset, varint=True)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(to_ir(self.data.path))
            printer.print_string(f", {self.data.offset}{', varint' if self.data.varint else ''}")
            if self.data.stored is not None:
                printer.print_string(f", {DTYPE_NAMES[self.data.stored]}")


@irdl_attr_definition
class UniformAttr(Data[Uniform]):
    """Elements that are drawn, by a seed, evenly from between minus and plus a limit.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.uniform<7, 0.25>
    """

    name = "graph.uniform"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Uniform:
        with parser.in_angle_brackets():
            seed = parser.parse_integer(allow_boolean=False, allow_negative=False)
            parser.parse_punctuation(",")
            return Uniform(seed, float(parser.parse_number()))

    def print_parameter(self, printer: Printer) -> None:
        limit = np.format_float_positional(self.data.limit, trim="0")
        printer.print_string(f"<{self.data.seed}, {limit}>")


@irdl_attr_definition
class BoundAttr(ParametrizedAttribute):
    """Elements that the session holds in memory, under the variable's name.

    Example:
        graph.variable @w : tensor<4xf32> = #graph.bound
    """

    name = "graph.bound"


@irdl_attr_definition
class ComputedAttr(ParametrizedAttribute):
    """Elements that a function computes once, before the first run.

    Example:
        graph.variable frozen @w : tensor<4xi64> = #graph.computed<@init>
        func.func private @init() -> tensor<4xi64> {
          %w = graph.iota : tensor<4xi64>
          return %w : tensor<4xi64>
        }
    """

    name = "graph.computed"
    initializer: SymbolRefAttr


VariableSource = FileAttr | LiteralAttr | UniformAttr | BoundAttr | ComputedAttr
"""The attributes that say where a variable's initial value comes from."""


@irdl_attr_definition
class ShardAttr(Data[Sharding]):
    """The shape of a sharded tensor, and the number of replicas: `#graph.shard<[7, 3], 2>`.

    Example:
        graph.variable @w : tensor<11xf32> = #graph.bound shard_of<[7, 3], 2>
    """

    name = "graph.shard"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Sharding:
        with parser.in_angle_brackets():
            whole = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            parser.parse_punctuation(",")
            return Sharding(tuple(whole), parser.parse_integer())

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{list(self.data.whole)}, {self.data.replicas}>")
