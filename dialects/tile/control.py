"""Control flow: the loops, branches and calls that the driver runs between compute sets."""

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType, MemRefType, SymbolRefAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryEffectKind, NoTerminator, RecursiveMemoryEffect

from ...support.dims import Size, surely
from ...support.dtypes import BOOL
from ..dims import OneSize, SizeProperty, one_size, size_in
from ..interfaces import HasEffects
from ..syntax import DIRECTIVES, Integer, require
from ..types import MAX_BYTES, dtype_of, size_of

ALIGNMENT = 64
"""The bytes of a cache line, of which every scratch offset is a multiple."""


@irdl_op_definition
class RepeatOp(IRDLOperation):
    """Runs its body `count` times, which may be an open size. The body's argument counts from 0.

    Example:
        tile.repeat 2 {
        ^bb0(%i: index):
          %row = tile.view %y plus %i times [4] : memref<2x4xf32> -> memref<4xf32>
          tile.copy "fill" %x to %row : memref<4xf32>, memref<4xf32>
        }
    """

    name = "tile.repeat"
    count = prop_def(OneSize)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    custom_directives = (SizeProperty,)
    assembly_format = "custom<SizeProperty>($count) attr-dict-with-keyword $body"

    def __init__(self, count: Size):
        body = Region(Block(arg_types=[IndexType()]))
        super().__init__(properties={"count": one_size(count)}, regions=[body])

    @property
    def trips(self) -> Size:
        return size_in(self.count)

    def verify_(self) -> None:
        arguments = self.body.block.arg_types
        require(arguments == (IndexType(),), "the body must take one index", arguments)
        require(surely(0, self.trips), "the count must not be negative", self.trips)


def trip_count(index: SSAValue) -> Size:
    """The number of values that the index of a `tile.repeat` takes."""
    loop = index.owner.parent_op() if isinstance(index.owner, Block) else None
    require(isinstance(loop, RepeatOp), "an index must be that of a tile.repeat", "another value")
    assert isinstance(loop, RepeatOp)
    return loop.trips


def _check_condition(condition: SSAValue) -> None:
    is_flag = dtype_of(condition) == BOOL and size_of(condition) == 1
    require(is_flag, "the condition must hold one i1", condition.type)


@irdl_op_definition
class WhileOp(IRDLOperation):
    """Runs its body for as long as `condition` holds true before a trip.

    A step of the body itself must write the condition. So each trip has a step, and a signal can
    end the run there.

    Example:
        tile.while %flag : memref<i1> {
          tile.copy "keep" %x to %y : memref<4xf32>, memref<4xf32>
          %next = tile.input "more" : memref<i1>
          tile.copy "test" %next to %flag : memref<i1>, memref<i1>
        }
    """

    name = "tile.while"
    condition = operand_def(MemRefType)
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    assembly_format = "$condition `:` type($condition) attr-dict-with-keyword $body"

    def __init__(self, condition: SSAValue):
        super().__init__(operands=[condition], regions=[Region(Block())])

    def verify_(self) -> None:
        _check_condition(self.condition)
        block = self.body.block
        require(not block.args, "the body takes no arguments", block.arg_types)
        steps = (op for op in block.ops if not isinstance(op, ControlOp))
        written = (
            effect.value
            for step in steps
            for op in step.walk()
            if isinstance(op, HasEffects)
            for effect in op.effects()
            if effect.kind == MemoryEffectKind.WRITE
        )
        require(self.condition in written, "a step of the body must write the condition", "none")


@irdl_op_definition
class IfOp(IRDLOperation):
    """Runs one of two programs, by the boolean that `condition` holds at this point.

    Example:
        tile.if %flag : memref<i1> {
          tile.copy "keep" %x to %y : memref<4xf32>, memref<4xf32>
        } else {
        }
    """

    name = "tile.if"
    condition = operand_def(MemRefType)
    then_body = region_def()
    else_body = region_def()
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    assembly_format = (
        "$condition `:` type($condition) attr-dict-with-keyword $then_body `else` $else_body"
    )

    def __init__(self, condition: SSAValue):
        super().__init__(operands=[condition], regions=[Region(Block()), Region(Block())])

    def verify_(self) -> None:
        _check_condition(self.condition)
        for block in (block for region in self.regions for block in region.blocks):
            require(not block.args, "a branch takes no arguments", block.arg_types)


LoopOp = RepeatOp | WhileOp
ControlOp = LoopOp | IfOp
"""The ops whose regions hold steps that may run any number of times."""


@irdl_op_definition
class CallOp(IRDLOperation):
    """Runs a function on memrefs, passed by reference.

    Allocation places the callee's frame `at` a byte of the caller's. The attribute `labels`
    renames, for this call, the compute sets and copies of the callee and of its callees, in order.

    Example:
        func.func private @keep(%from: memref<4xf32>, %to: memref<4xf32>) {
          tile.copy "keep" %from to %to : memref<4xf32>, memref<4xf32>
          return
        }
        tile.call @keep(%x, %y) : (memref<4xf32>, memref<4xf32>)
    """

    name = "tile.call"
    callee = prop_def(SymbolRefAttr)
    arguments = var_operand_def(MemRefType)
    at = opt_prop_def(Integer)
    custom_directives = DIRECTIVES
    assembly_format = (
        "$callee `` `(` $arguments `)` (`at` $at^)? attr-dict "
        "`:` custom<Arguments>(type($arguments))"
    )

    def __init__(self, callee: SymbolRefAttr, arguments: Sequence[SSAValue]):
        super().__init__(operands=[arguments], properties={"callee": callee})

    def verify_(self) -> None:
        at = 0 if self.at is None else self.at.value.data
        require(0 <= at < MAX_BYTES, "the frame's offset must not be negative", at)
        require(at % ALIGNMENT == 0, f"the frame's offset must be a multiple of {ALIGNMENT}", at)
