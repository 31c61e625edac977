"""Tensors that are built up step by step, and slices whose position is an operand."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import EffectInstance, MemoryEffectKind, Pure

from ....support.dims import Size, lower, surely
from ....support.dtypes import INT64
from ...dims import OneSize, SizeProperty, one_size
from ...interfaces import HasEffects, ViewLike
from ...strided import Layout
from ...syntax import RESULT_TYPE, SIGNATURE, Integer, integer, require
from ...types import check_size, dtype_of, encoding_of, rank_of, shape_of, tensor_type
from ..enumerations import Combiner, CombinerAttr
from .base import TensorOp, check_axis, common_dtype, replaced
from .constants import ConstantOp
from .elementwise import NUMBERS


@irdl_op_definition
class InitOp(HasEffects):
    """A tensor with storage of its own, which a running sum or a chain of updates starts from.

    It holds the identity of its combiner or, without one, anything. Unlike a constant it is never
    folded or merged, so the first step of a chain looks like the others. With a `batch_axis`, it is
    cut into micro-batches as an input is.

    Example:
        %zeros = graph.init for sum : tensor<4xf32>
    """

    name = "graph.init"
    combiner = opt_prop_def(CombinerAttr)
    batch_axis = opt_prop_def(Integer)
    result = result_def(TensorType)
    assembly_format = f"(`for` $combiner^)? (`batch_axis` $batch_axis^)? {RESULT_TYPE}"

    def __init__(
        self, type: TensorType, combiner: Combiner | None = None, batch_axis: int | None = None
    ):
        properties = {
            "combiner": None if combiner is None else CombinerAttr(combiner),
            "batch_axis": None if batch_axis is None else integer(batch_axis),
        }
        super().__init__(result_types=[type], properties=properties)

    def effects(self) -> Iterable[EffectInstance]:
        yield EffectInstance(MemoryEffectKind.ALLOC, self.result)

    def verify_(self) -> None:
        check_size(shape_of(self.result), dtype_of(self.result))
        require(encoding_of(self.result) is None, "the result must not be packed", self.result.type)
        if self.combiner is not None:
            self.combiner.check(Combiner.SUM, Combiner.PROD, Combiner.MAX, Combiner.MIN)
            NUMBERS.check(dtype_of(self.result))
        if self.batch_axis is not None:
            check_axis(self.batch_axis.value.data, rank_of(self.result))


@irdl_op_definition
class ExtentOp(IRDLOperation):
    """The value that a size has in this run, as an index, for the bound of an `scf.for`.

    Example:
        %x = exchange.host_load "x" : tensor<?xf32, #graph.dims<n[0:8]>>
        %n = graph.extent #graph.dims<n[0:8]>
    """

    name = "graph.extent"
    size = prop_def(OneSize)
    result = result_def(IndexType())
    traits = traits_def(Pure())
    custom_directives = (SizeProperty,)
    assembly_format = "custom<SizeProperty>($size) attr-dict"

    def __init__(self, size: Size):
        super().__init__(result_types=[IndexType()], properties={"size": one_size(size)})


_POSITION = "`axis` $axis `at` $index (`times` $step^)? (`plus` $offset^)?"


class DynamicPartOp(TensorOp, ABC):
    """An op on the part of its input that starts at `index * step + offset` along an axis."""

    input = operand_def(TensorType)
    index = operand_def()
    axis = prop_def(Integer)
    step = prop_def(Integer, default_value=integer(1))
    offset = prop_def(Integer, default_value=integer(0))

    def __init__(
        self,
        operands: Sequence[SSAValue],
        position: tuple[int, int, int],
        declared: TensorType | None = None,
    ):
        axis, step, offset = map(integer, position)
        super().__init__(operands, {"axis": axis, "step": step, "offset": offset}, declared)

    @property
    @abstractmethod
    def part(self) -> SSAValue: ...

    @property
    def part_axis(self) -> int:
        return check_axis(self.axis.value.data, rank_of(self.input))

    @property
    def length(self) -> Size:
        return shape_of(self.part)[self.part_axis]

    def positions_at(self, index: int) -> range | None:
        """The part's positions on the axis for this index, or None if they may leave the input."""
        start = index * self.step.value.data + self.offset.value.data
        stop, size = start + self.length, shape_of(self.input)[self.part_axis]
        is_inside = start >= 0 and isinstance(stop, int) and surely(stop, size)
        return range(start, stop) if is_inside else None

    @property
    def known_positions(self) -> range | None:
        """The part's positions, if the index is a constant that puts them inside the input."""
        index = self.index.owner
        return self.positions_at(int(index.array)) if isinstance(index, ConstantOp) else None

    def check_part(self) -> None:
        is_index = self.index.type in (IndexType(), tensor_type((), INT64))
        require(is_index, "the index must be an index or an i64 scalar", self.index.type)
        shape, part, axis = shape_of(self.input), shape_of(self.part), self.part_axis
        fits = len(part) == len(shape) and replaced(part, axis, shape[axis]) == shape
        rule = f"the part may differ from {list(shape)} only by being shorter on axis {axis}"
        # A loop over an open size makes no trip where that is too small, as lowering proves.
        is_looped = self.index.type == IndexType()
        holds = fits and (
            lower(part[axis] - shape[axis]) <= 0 if is_looped else part[axis] <= shape[axis]
        )
        require(holds, rule, part)


@irdl_op_definition
class DynamicSliceOp(DynamicPartOp, ViewLike):
    """The part of the input that starts at `index * step + offset` along an axis.

    The index is a loop's induction variable or an i64 scalar. Unless it comes from data, the
    result is a view. A part that does not lie inside the input stops the run with an error.

    Example:
        %y = graph.dynamic_slice %x axis 0 at %i times 2
          : tensor<6x4xf32>, tensor<i64> -> tensor<2x4xf32>
    """

    name = "graph.dynamic_slice"
    assembly_format = f"$input {_POSITION} {SIGNATURE}"

    def __init__(
        self,
        input: SSAValue,
        index: SSAValue,
        axis: int,
        length: Size,
        step: int = 1,
        offset: int = 0,
    ):
        type = tensor_type(replaced(shape_of(input), axis, length), dtype_of(input))
        super().__init__([input, index], (axis, step, offset), type)

    @property
    def part(self) -> SSAValue:
        return self.result

    def infer_type(self) -> TensorType:
        self.check_part()
        return tensor_type(shape_of(self.result), dtype_of(self.input))

    def view(self, source: Layout) -> Layout | None:
        if (positions := self.known_positions) is None:
            return None
        return source.slice(self.part_axis, positions.start, len(positions))


@irdl_op_definition
class DynamicUpdateOp(DynamicPartOp):
    """The input, with `update` in place of the part that `graph.dynamic_slice` would take.

    Example:
        %y = graph.dynamic_update %part into %x axis 0 at %i times 2
          : tensor<2x4xf32>, tensor<6x4xf32>, tensor<i64> -> tensor<6x4xf32>
    """

    name = "graph.dynamic_update"
    update = operand_def(TensorType)
    assembly_format = f"$update `into` $input {_POSITION} {SIGNATURE}"

    def __init__(
        self,
        update: SSAValue,
        input: SSAValue,
        index: SSAValue,
        axis: int,
        step: int = 1,
        offset: int = 0,
    ):
        super().__init__([update, input, index], (axis, step, offset))

    @property
    def part(self) -> SSAValue:
        return self.update

    def infer_type(self) -> TensorType:
        self.check_part()
        return tensor_type(shape_of(self.input), common_dtype([self.input, self.update]))
