"""The layout of a matrix that is packed for the micro-kernel, and its encoding in types."""

from dataclasses import dataclass
from math import prod

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ...support.dtypes import Shape, StaticShape
from ...support.sizes import ceil_div
from ..syntax import require
from .winograd import TAPS, patch_size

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
