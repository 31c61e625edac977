"""Steps that do work: compute sets of vertices, and copies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import MemRefType, StringAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_prop_def,
    opt_region_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    ParsingState,
    PrintingState,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
    HasParent,
    IsolatedFromAbove,
    NoTerminator,
    RecursiveMemoryEffect,
)

from ...support.dims import Size, upper
from ...support.dtypes import DType, Shape, StaticShape
from ...support.sizes import ceil_div
from ..interfaces import HasEffects, reads, writes
from ..names import to_ir
from ..scalar import check_body
from ..strided import Layout
from ..syntax import OPERAND_TYPES, Integers, integers, require
from ..types import dtype_of, is_open, scalar_type, shape_of
from .storage import layout_of

OPERANDS = (
    "`vertex` custom<Extents>($vertex) (`ins` `(` $inputs^ `:` type($inputs) `)`)? "
    "`outs` `(` $outputs `:` type($outputs) `)` attr-dict-with-keyword (`body` $body^)?"
)


@irdl_custom_directive
class Extents(CustomDirective):
    """The directive for a vertex's extents: `[4, 2]`, or `auto` if the op states none."""

    property: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        if not parser.parse_optional_keyword("auto"):
            self.property.parse(parser, state)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        if self.property.is_present(op):
            self.property.print(printer, state, op)
        else:
            state.print_whitespace(printer)
            printer.print_string("auto")


class CodeletOp(HasEffects, ABC):
    """A grid of vertices of one kernel, which run in any order.

    The op's `space` is cut into boxes of extents `vertex`, and each vertex computes one box. With
    `vertex auto` the property is absent, and the boxes follow the sizes of each run.
    """

    inputs = var_operand_def(MemRefType)
    outputs = var_operand_def(MemRefType)
    vertex = opt_prop_def(Integers)
    body = opt_region_def("single_block")
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    custom_directives = (*HasEffects.custom_directives, Extents)
    assembly_format = OPERANDS
    traits = lazy_traits_def(lambda: (IsolatedFromAbove(), HasParent(ComputeSetOp)))

    OWN_INPUTS: ClassVar[int] = 1
    """The number of inputs that the kernel itself reads. Any others go to the body."""

    def __init__(
        self,
        inputs: Sequence[SSAValue],
        outputs: Sequence[SSAValue],
        properties: Mapping[str, Attribute | None] | None = None,
        body: Region | None = None,
    ):
        """Builds the op with one vertex for all of its space, or `vertex auto` if it is open."""
        super().__init__(operands=[inputs, outputs], properties=properties, regions=[body])
        if not any(map(is_open, self.operands)):
            self.vertex = integers(max(int(size), 1) for size in self.space)

    @property
    @abstractmethod
    def space(self) -> Shape:
        """The axes along which the work divides."""

    @abstractmethod
    def check_operands(self) -> None: ...

    @property
    def output(self) -> SSAValue:
        return self.outputs[0]

    @property
    def extras(self) -> Sequence[SSAValue]:
        """The inputs after the kernel's own, which the body takes."""
        return self.inputs[self.OWN_INPUTS :]

    @property
    def extents(self) -> StaticShape | None:
        """The box of one vertex, or None for `vertex auto`."""
        return None if self.vertex is None else self.vertex.get_values()

    @property
    def vertex_count(self) -> Size:
        """The number of vertices of an op that states their extents."""
        assert self.extents is not None
        return prod(ceil_div(size, n) for size, n in zip(self.space, self.extents, strict=True))

    @property
    def flops(self) -> Size:
        """The multiplications and additions of the op's products, for profiles."""
        return 0

    def may_overwrite(self, position: int) -> bool:
        """Whether this input may be the very view that an output is, to work in place."""
        return position >= self.OWN_INPUTS

    def written_layout(self, output: SSAValue) -> Layout:
        """A layout that is injective if no two vertices write one element."""
        return layout_of(output)

    def effects(self) -> Iterable[EffectInstance]:
        return [*map(reads, self.inputs), *map(writes, self.outputs)]

    def verify_(self) -> None:
        rule = f"{self.name} needs {self.OWN_INPUTS} inputs and an output"
        has_operands = len(self.inputs) >= self.OWN_INPUTS and self.outputs
        require(has_operands, rule, f"{len(self.inputs)} and {len(self.outputs)}")
        self.check_operands()
        if (extents := self.extents) is not None:
            most = [upper(size) for size in self.space]
            fits = len(extents) == len(most) and all(
                1 <= extent <= max(size, 1) for extent, size in zip(extents, most, strict=True)
            )
            require(fits, f"a vertex must be a box within {most}", extents)
        for output in self.outputs:
            is_disjoint = self.written_layout(output).is_injective
            require(is_disjoint, "no element may be written by two vertices", output.type)

    def check_bare(self, inputs: int) -> None:
        """Verifies the operand counts of a codelet that has no body."""
        counts = (len(self.inputs), len(self.outputs))
        require(counts == (inputs, 1), f"{self.name} takes {inputs} inputs and 1 output", counts)
        require(self.body is None, f"{self.name} takes no body", "one")

    def check_whole_panels(self, axis: int, panel: int) -> None:
        """Verifies that vertices cut an axis of the space only between panels of this width."""
        for width in (self.extents or ())[axis : axis + 1]:
            is_whole = width % panel == 0 or width >= upper(self.space[axis])
            require(is_whole, "a vertex must take whole panels", f"{width} columns")

    def check_epilogue(self, working: DType) -> None:
        """Verifies a body that finishes each element, which the kernel computes in `working`."""
        result = dtype_of(self.output)
        require(len(self.outputs) == 1, f"{self.name} has one output", len(self.outputs))
        check_shapes([self.output, *self.extras])
        if self.body is not None:
            check_body(self.body, [working, *map(dtype_of, self.extras)], [result])
            return
        require(not self.extras, "only a body takes further inputs", len(self.extras))
        is_storable = scalar_type(result) == scalar_type(working) or (
            working.kind == "i" and result.kind in "iu" and result.itemsize < working.itemsize
        )
        require(is_storable, f"without a body the output must hold {working}", result)


def check_shapes(operands: Sequence[SSAValue]) -> None:
    shapes = [shape_of(operand) for operand in operands]
    require(len(set(shapes)) == 1, "these operands must have one shape", shapes)


def check_dtypes(operands: Sequence[SSAValue]) -> None:
    dtypes = [dtype_of(operand) for operand in operands]
    require(len(set(dtypes)) == 1, "these operands must have one element type", dtypes)


@irdl_op_definition
class ComputeSetOp(IRDLOperation):
    """Vertices that run in any order, and all finish before the next step.

    What one of them writes no other may use. The label names the step in profiles and errors.

    Example:
        tile.compute_set "side by side" {
          tile.iota vertex [2] outs(%i : memref<4xi64>)
          tile.reduce sum vertex [1] ins(%x : memref<2x4xf32>) outs(%y : memref<2xf32>)
        }
    """

    name = "tile.compute_set"
    label = prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    assembly_format = "$label attr-dict-with-keyword $body"

    def __init__(self, label: str, codelets: Sequence[CodeletOp]):
        super().__init__(properties={"label": to_ir(label)}, regions=[Region(Block(codelets))])

    @property
    def codelets(self) -> list[CodeletOp]:
        return [op for op in self.body.ops if isinstance(op, CodeletOp)]

    def verify_(self) -> None:
        require(not self.body.block.args, "the body takes no arguments", self.body.block.arg_types)
        for op in self.body.ops:
            require(isinstance(op, CodeletOp), "a compute set holds only codelets", op.name)


@irdl_op_definition
class CopyOp(HasEffects):
    """Copies one view to another of the same shape. They must not overlap.

    Example:
        tile.copy "keep" %x to %y : memref<4xf32>, memref<4xf32>
    """

    name = "tile.copy"
    label = prop_def(StringAttr)
    source = operand_def(MemRefType)
    destination = operand_def(MemRefType)
    assembly_format = f"$label $source `to` $destination {OPERAND_TYPES}"

    def __init__(self, label: str, source: SSAValue, destination: SSAValue):
        super().__init__(operands=[source, destination], properties={"label": to_ir(label)})

    def effects(self) -> Iterable[EffectInstance]:
        return [reads(self.source), writes(self.destination)]

    def verify_(self) -> None:
        check_shapes(self.operands)
        check_dtypes(self.operands)
        is_disjoint = layout_of(self.destination).is_injective
        require(is_disjoint, "no element may be written twice", self.destination.type)
