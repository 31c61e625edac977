"""Enumerations, the sources of variables, and the encoding of packed weights."""

from dataclasses import dataclass
from enum import auto
from math import prod

import numpy as np
from xdsl.dialects.builtin import StringAttr, SymbolRefAttr
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Data, ParametrizedAttribute, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.str_enum import StrEnum

from ...support.conventions.draws import Uniform
from ...support.conventions.replicas import Sharding
from ...support.dtypes import DTYPE_NAMES, DTYPES, Shape, StaticShape
from ...support.files.ranges import FileRange
from ...support.sizes import ceil_div
from ..names import from_ir, to_ir
from ..syntax import require
from .literal import LiteralAttr
from .winograd import TAPS, patch_size


class Combiner(StrEnum):
    """The operation that reduces several elements to one. `max` and `min` propagate NaN."""

    SUM = auto()
    MEAN = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    REPLACE = auto()


@irdl_attr_definition
class CombinerAttr(EnumAttribute[Combiner], SpacedOpaqueSyntaxAttribute):
    """A reduction's operation: `sum`, `mean`, `prod`, `max`, `min` or `replace`.

    Example:
        %y = graph.reduce mean %x [0] : tensor<4xf32> -> tensor<1xf32>
    """

    name = "graph.combiner"

    def check(self, *allowed: Combiner) -> None:
        require(self.data in allowed, f"the combiner must be {' or '.join(allowed)}", self.data)


class Predicate(StrEnum):
    """A comparison. With a NaN on either side only `ne` holds."""

    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()


@irdl_attr_definition
class PredicateAttr(EnumAttribute[Predicate], SpacedOpaqueSyntaxAttribute):
    """A comparison: `eq`, `ne`, `lt`, `le`, `gt` or `ge`.

    Example:
        %nan = graph.compare ne %x, %x : tensor<4xf32>, tensor<4xf32> -> tensor<4xi1>
    """

    name = "graph.predicate"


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
        return Sharding(*_parse_list_and_count(parser))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{list(self.data.whole)}, {self.data.replicas}>")


def _parse_list_and_count(parser: AttrParser) -> tuple[StaticShape, int]:
    with parser.in_angle_brackets():
        items = parser.parse_comma_separated_list(AttrParser.Delimiter.SQUARE, parser.parse_integer)
        parser.parse_punctuation(",")
        return tuple(items), parser.parse_integer()


PANEL_WIDTH = 16


@dataclass(frozen=True)
class Panels:
    """The layout of a packed matrix: contiguous panels of `PANEL_WIDTH` columns each."""

    order: StaticShape
    """The axes that make up the rows, outermost first, and then the axis of the columns."""

    groups: int = 1
    """The number of equal groups of columns. Each group starts a new panel."""

    winograd: int = 0
    """The side of Winograd's tile, if a 3 x 3 kernel is stored transformed for it, or else 0."""

    interleave: int = 1
    """The consecutive positions of the innermost row axis that each column holds side by side."""

    def storage_shape(self, shape: Shape) -> Shape:
        """The shape in memory: groups, panels in a group, rows, and a row's elements."""
        *depth, columns = (shape[axis] for axis in self.order)
        if self.winograd:
            depth[:2] = [patch_size(self.winograd) ** 2]
        depth[-1:] = [ceil_div(size, self.interleave) for size in depth[-1:]]
        panels = ceil_div(columns, self.groups * PANEL_WIDTH)
        return (self.groups, panels, prod(depth), PANEL_WIDTH * self.interleave)

    def check(self, shape: Shape) -> None:
        is_permutation = shape and sorted(self.order) == list(range(len(shape)))
        require(is_permutation, "the panels' order must name each axis once", self.order)
        divides = self.groups > 0 and shape[self.order[-1]] % self.groups == 0
        require(divides, "the panels' groups must divide the columns", self.groups)
        fits = self.interleave in (2, 4) and len(shape) > 1 and not self.winograd
        rule = "panels interleave 2 or 4 rows of a plain matrix"
        require(fits or self.interleave == 1, rule, self.interleave)
        if self.winograd:
            patch_size(self.winograd)
            is_kernel = (shape[2:], self.order, self.groups) == (TAPS, (2, 3, 1, 0), 1)
            require(is_kernel, "Winograd's panels hold a 3 x 3 kernel of one group", shape)


@irdl_attr_definition
class PanelsAttr(Data[Panels]):
    """The encoding of a tensor packed for the micro-kernel: `#graph.panels<[0, 1], 1>`.

    With `interleave 2` or `interleave 4` after that, each column holds so many rows side by side,
    for a dot-product instruction. Zeros fill the last of them.

    Example:
        %y = graph.pack %w : tensor<4x8xf32> -> tensor<4x8xf32, #graph.panels<[0, 1], 1>>
    """

    name = "graph.panels"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Panels:
        with parser.in_angle_brackets():
            square = AttrParser.Delimiter.SQUARE
            order = parser.parse_comma_separated_list(square, parser.parse_integer)
            parser.parse_punctuation(",")
            groups = parser.parse_integer()
            if not parser.parse_optional_punctuation(","):
                return Panels(tuple(order), groups)
            if parser.parse_optional_keyword("interleave"):
                return Panels(tuple(order), groups, interleave=parser.parse_integer())
            parser.parse_keyword("winograd")
            return Panels(tuple(order), groups, parser.parse_integer())

    def print_parameter(self, printer: Printer) -> None:
        method = f", winograd {self.data.winograd}" if self.data.winograd else ""
        method += f", interleave {self.data.interleave}" if self.data.interleave > 1 else ""
        printer.print_string(f"<{list(self.data.order)}, {self.data.groups}{method}>")
