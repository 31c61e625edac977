"""The ops that name memory: the state, the inputs and outputs, scratch, and views of them.

A memref is the address of its first element, with the strides of its type.
"""

from abc import ABC
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import ClassVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IndexType,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    SymbolRefAttr,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)
from xdsl.traits import EffectInstance, MemoryEffectKind
from xdsl.utils.hints import isa

from ...support.dims import Dim, Size, upper
from ...support.dtypes import DType, Shape
from ..dims import (
    DimsAttr,
    OneSize,
    Sizes,
    closed,
    filled,
    one_size,
    open_ones,
    size_in,
    sizes,
    sizes_in,
)
from ..graph import VariableLike
from ..interfaces import HasEffects, HasStream, ViewLike
from ..names import hint, to_ir
from ..strided import Layout
from ..syntax import RESULT_TYPE, Integer, integer, integers, require
from ..types import (
    ELEMENT_TYPES,
    MAX_BYTES,
    check_size,
    dtype_of,
    open_sizes_of,
    per_type,
    shape_of,
)
from .control import ALIGNMENT, trip_count

Move = tuple[SSAValue, Size]
"""The index of a loop, and the elements by which each trip shifts a view."""

UNDEFINED = "undefined"
"""A unit attribute on scratch memory or an output that may be read where nothing has written it.

It stems from a `graph.init` that holds anything. On a function, it holds for the arguments.
"""


def memref_type(layout: Layout, dtype: DType) -> MemRefType:
    """The type of a view with this shape and these strides. Its offset is not part of it."""
    # One cache alone holds the types, so that equal ones are one object, as `step_key` likes.
    return _memref_type(layout.shape, _stated_strides(layout), dtype)


@lru_cache(maxsize=4096)
def _stated_strides(layout: Layout) -> Shape:
    return () if layout.is_row_major else layout.strides


@lru_cache(maxsize=4096)
def _memref_type(shape: Shape, stated: Shape, dtype: DType) -> MemRefType:
    listed = [None if isinstance(stride, Dim) else stride for stride in stated]
    strides = StridedLayoutAttr(listed) if stated else NoneAttr()
    given = DimsAttr(open) if (open := open_ones(shape + stated)) else NoneAttr()
    return MemRefType(ELEMENT_TYPES[dtype], closed(shape), strides, given)


@per_type
def layout_of(type: Attribute) -> Layout:
    """The shape and strides of a memref, or those of a tensor as if it were row-major."""
    shape = shape_of(type)
    if not isa(type, MemRefType) or isinstance(type.layout, NoneAttr):
        return Layout.dense(shape)
    given = type.layout.get_strides() if isinstance(type.layout, StridedLayoutAttr) else None
    strides = filled(given or (), iter(open_sizes_of(type)[len(open_ones(shape)) :]))
    fit = all(s != DYNAMIC_INDEX and upper(abs(s)) < MAX_BYTES for s in strides)
    is_stated = given is not None and len(strides) == len(shape) and fit
    require(is_stated, "a memref needs a stride for each axis", type)
    return Layout(shape, strides)


def check_memref(type: Attribute, dense: bool = False) -> None:
    require(isa(type, MemRefType), "expected a memref", type)
    assert isa(type, MemRefType)
    check_size(shape_of(type), dtype_of(type))
    if not isinstance(type.layout, NoneAttr):
        require(not dense, "storage is row-major, and only a view has strides", type)
        require(type.layout.get_offset() == 0, "an offset belongs to tile.view, not its type", type)


@irdl_op_definition
class VariableOp(VariableLike):
    """Storage in the session's state, which all its programs share by name.

    A computed variable's function takes the storage as its only argument, and fills it.

    Example:
        tile.variable @w : memref<4xf32> = #graph.literal<0.0 : f32>
    """

    name = "tile.variable"

    def verify_(self) -> None:
        check_memref(self.type, dense=True)
        super().verify_()


class StorageOp(HasEffects, ABC):
    """An op that names one whole buffer, which is row-major."""

    result = result_def(MemRefType)

    def verify_(self) -> None:
        check_memref(self.result.type, dense=True)


@irdl_op_definition
class StateOp(StorageOp):
    """A variable's storage.

    Example:
        tile.variable @w : memref<4xf32> = #graph.bound
        %w = tile.state @w : memref<4xf32>
    """

    name = "tile.state"
    variable = prop_def(SymbolRefAttr)
    assembly_format = f"$variable {RESULT_TYPE}"

    def __init__(self, variable: VariableOp):
        properties = {"variable": SymbolRefAttr(variable.sym_name)}
        super().__init__(result_types=[variable.type], properties=properties)
        hint(self.result, variable.variable_name)

    @property
    def symbol(self) -> str:
        return self.variable.root_reference.data


class StreamOp(StorageOp, HasStream, ABC):
    """An op that names one of the program's inputs or outputs."""

    assembly_format = f"$stream {RESULT_TYPE}"

    def __init__(self, stream: str, type: MemRefType):
        super().__init__(result_types=[type], properties={"stream": to_ir(stream)})
        hint(self.result, stream)

    def effects(self) -> Iterable[EffectInstance]:
        # Freeing is never dead code, so an unused stream stays in the program's interface.
        yield EffectInstance(MemoryEffectKind.FREE, None, self.resource)


@irdl_op_definition
class InputOp(StreamOp):
    """The caller's array for this input. It is never written.

    Example:
        %x = tile.input "x" : memref<4xf32>
    """

    name = "tile.input"
    IS_INPUT: ClassVar[bool] = True


@irdl_op_definition
class OutputOp(StreamOp):
    """The array that the caller gets for this output.

    Example:
        %y = tile.output "y" : memref<4xi64>
        tile.iota vertex [4] outs(%y : memref<4xi64>)
    """

    name = "tile.output"
    IS_INPUT: ClassVar[bool] = False


@irdl_op_definition
class AllocOp(StorageOp):
    """Scratch memory. Allocation places it `at` a byte of its function's frame.

    Example:
        %t = tile.alloc at 64 : memref<2x4xf32>
    """

    name = "tile.alloc"
    at = opt_prop_def(Integer)
    assembly_format = f"(`at` $at^)? {RESULT_TYPE}"

    def __init__(self, type: MemRefType):
        super().__init__(result_types=[type])

    def effects(self) -> Iterable[EffectInstance]:
        yield EffectInstance(MemoryEffectKind.ALLOC, self.result)

    def verify_(self) -> None:
        super().verify_()
        if self.at is not None:
            at = self.at.value.data
            is_placed = 0 <= at < MAX_BYTES and at % ALIGNMENT == 0
            require(is_placed, f"the offset must be a multiple of {ALIGNMENT}, from 0 on", at)


@irdl_op_definition
class ViewOp(HasEffects, ViewLike):
    """Elements of `source` under another shape and other strides. It copies nothing.

    The first element lies `offset + sum(indices * steps)` elements past that of `source`. The
    indices are those of enclosing loops, so every element is proved to lie inside `source`, at all
    sizes. The offset and the steps may be a `#graph.dims`.

    Example:
        %row = tile.view %x offset 4 : memref<2x4xf32> -> memref<4xf32>
        %transposed = tile.view %x : memref<2x4xf32> -> memref<4x2xf32, strided<[1, 4]>>
    """

    name = "tile.view"
    source = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    offset = prop_def(OneSize, default_value=integer(0))
    steps = prop_def(Sizes, default_value=integers([]))
    result = result_def(MemRefType)
    assembly_format = (
        "$source (`offset` custom<SizeProperty>($offset)^)? "
        "(`plus` $indices^ `times` custom<SizeProperty>($steps))? attr-dict "
        "`:` custom<Conversion>(type($source), type($result))"
    )

    def __init__(self, source: SSAValue, layout: Layout, moves: Sequence[Move] = ()):
        """`layout` counts from the first element of `source`; `moves` pairs indices and steps."""
        super().__init__(
            operands=[source, [index for index, _ in moves]],
            result_types=[memref_type(layout, dtype_of(source))],
            properties={"offset": one_size(layout.offset), "steps": sizes(s for _, s in moves)},
        )

    @property
    def shift(self) -> Size:
        """The `offset` as a size."""
        return size_in(self.offset)

    @property
    def moves(self) -> list[Move]:
        return list(zip(self.indices, sizes_in(self.steps), strict=True))

    def view(self, source: Layout) -> Layout:
        return layout_of(self.result).shifted(source.offset + self.shift)

    def verify_(self) -> None:
        check_memref(self.result.type)
        dtype = dtype_of(self.result)
        require(dtype == dtype_of(self.source), "a view keeps the element type", dtype)
        steps = sizes_in(self.steps)
        require(len(self.indices) == len(steps), "each index needs one step", len(steps))
        # An empty view, or one in a loop that runs once, lies inside its source whatever these are.
        farthest = max([self.shift, *steps], key=lambda distance: upper(abs(distance)))
        fits = upper(abs(farthest)) < MAX_BYTES
        require(fits, "the offset and steps must fit an address", farthest)
        source = layout_of(self.source)
        covered = swept(self.view(source), self.moves)
        reached, allowed, is_inside = covered.span, source.span, covered.lies_within(source)
        rule = f"the view must stay within elements [{allowed.start}, {allowed.stop}) of its source"
        require(is_inside, rule, f"[{reached.start}, {reached.stop})")


def swept(layout: Layout, moves: Sequence[Move]) -> Layout:
    """The layout of all that a moving view covers while its loops run."""
    counts, steps = [trip_count(index) for index, _ in moves], [step for _, step in moves]
    return Layout((*counts, *layout.shape), (*steps, *layout.strides), layout.offset)
