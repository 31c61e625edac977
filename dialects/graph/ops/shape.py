"""Ops that rearrange elements without looking at them."""

from abc import ABC
from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def

from ....support.dims import Size, Span, decide
from ....support.dtypes import FLOAT32
from ...dims import Sizes, sizes, sizes_in
from ...interfaces import ViewLike
from ...strided import Layout
from ...syntax import SIGNATURE, Integer, Integers, integer, integers, require
from ...types import dtype_of, encoding_of, is_open, rank_of, shape_of, size_of, tensor_type
from ..panels import Panels, PanelsAttr
from .base import TensorOp, broadcast_shapes, check_axis, common_dtype, replaced, same_shape


class ViewOp(TensorOp, ViewLike, ABC):
    """An op that lowers to a view of its input wherever strides can express it."""

    input = operand_def(TensorType)


@irdl_op_definition
class ReshapeOp(ViewOp):
    """The same elements in the same row-major order, under another shape.

    Example:
        %y = graph.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
    """

    name = "graph.reshape"
    assembly_format = f"$input {SIGNATURE}"

    def __init__(self, input: SSAValue, shape: Sequence[Size]):
        super().__init__([input], declared=tensor_type(shape, dtype_of(input)))

    def infer_type(self) -> TensorType:
        size, shape = size_of(self.input), shape_of(self.result)
        require(
            decide(size_of(self.result), size), f"the new shape must hold {size} elements", shape
        )
        return tensor_type(shape, dtype_of(self.input))

    def view(self, source: Layout) -> Layout | None:
        return source.reshape(shape_of(self.result))


@irdl_op_definition
class TransposeOp(ViewOp):
    """Reorders axes: axis `i` of the result is axis `perm[i]` of the input.

    Example:
        %y = graph.transpose %x [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
    """

    name = "graph.transpose"
    perm = prop_def(Integers)
    assembly_format = f"$input $perm {SIGNATURE}"

    def __init__(self, input: SSAValue, perm: Sequence[int]):
        super().__init__([input], {"perm": integers(perm)})

    @property
    def inverse_perm(self) -> list[int]:
        """The axis of the result that each axis of the input becomes."""
        perm = self.perm.get_values()
        return [perm.index(axis) for axis in range(len(perm))]

    def infer_type(self) -> TensorType:
        perm, shape = self.perm.get_values(), shape_of(self.input)
        require(sorted(perm) == list(range(len(shape))), "perm must name each axis once", perm)
        return tensor_type([shape[axis] for axis in perm], dtype_of(self.input))

    def view(self, source: Layout) -> Layout:
        return source.select(self.perm.get_values())


@irdl_op_definition
class BroadcastOp(ViewOp):
    """Repeats the input along new leading axes, and along its axes of size 1.

    Example:
        %y = graph.broadcast %x : tensor<3x1xf32> -> tensor<2x3x4xf32>
    """

    name = "graph.broadcast"
    assembly_format = f"$input {SIGNATURE}"

    def __init__(self, input: SSAValue, shape: Sequence[Size]):
        super().__init__([input], declared=tensor_type(shape, dtype_of(input)))

    def infer_type(self) -> TensorType:
        shape = broadcast_shapes([shape_of(self.input), shape_of(self.result)])
        return tensor_type(shape, dtype_of(self.input))

    def view(self, source: Layout) -> Layout:
        return source.broadcast(shape_of(self.result))


@irdl_op_definition
class SliceOp(ViewOp):
    """A strided slice: element `i` of the result is element `starts + i * steps` of the input.

    The result type says how many elements are taken. A negative step walks backwards.

    Example:
        %y = graph.slice %x from [0, 1] by [1, 2] : tensor<2x6xf32> -> tensor<2x3xf32>
    """

    name = "graph.slice"
    starts = prop_def(Sizes)
    steps = prop_def(Integers)
    assembly_format = f"$input `from` custom<SizeProperty>($starts) `by` $steps {SIGNATURE}"

    def __init__(self, input: SSAValue, ranges: Sequence[range | Span]):
        """Takes, along each axis, the positions in its range."""
        spans = [Span.of(positions) for positions in ranges]
        starts, steps = sizes(span.start for span in spans), integers(span.step for span in spans)
        type = tensor_type([span.size for span in spans], dtype_of(input))
        super().__init__([input], {"starts": starts, "steps": steps}, type)

    @property
    def spans(self) -> list[Span]:
        starts, steps = sizes_in(self.starts), self.steps.get_values()
        return [Span(*axis) for axis in zip(starts, shape_of(self.result), steps, strict=True)]

    def infer_type(self) -> TensorType:
        shape, steps = shape_of(self.input), self.steps.get_values()
        lengths = (len(sizes_in(self.starts)), len(steps), rank_of(self.result))
        rule = f"starts, steps and the result must each have {len(shape)} axes"
        require(set(lengths) == {len(shape)}, rule, lengths)
        require(0 not in steps, "steps must not be zero", steps)
        for axis, (span, size) in enumerate(zip(self.spans, shape, strict=True)):
            if not span.lies_within(0, size):
                for end in (span.start, span.last):
                    rule = f"positions on axis {axis} must lie in [0, {size})"
                    require(0 <= end < size, rule, end)
        return tensor_type(shape_of(self.result), dtype_of(self.input))

    def view(self, source: Layout) -> Layout:
        for axis, span in enumerate(self.spans):
            source = source.slice(axis, span.start, span.size, span.step)
        return source


@irdl_op_definition
class ConcatOp(TensorOp):
    """Joins its inputs along an axis. Padding is a concatenation with a broadcast value.

    Example:
        %y = graph.concat %a, %b axis 0 : tensor<2xf32>, tensor<3xf32> -> tensor<5xf32>
    """

    name = "graph.concat"
    inputs = var_operand_def(TensorType)
    axis = prop_def(Integer)
    assembly_format = f"$inputs `axis` $axis {SIGNATURE}"

    def __init__(self, inputs: Sequence[SSAValue], axis: int):
        super().__init__([inputs], {"axis": integer(axis)})

    def infer_type(self) -> TensorType:
        shapes = [shape_of(input) for input in self.inputs]
        require(shapes, "there must be an input", "none")
        axis = check_axis(self.axis.value.data, min(map(len, shapes)))
        first, *others = (replaced(shape, axis, 0) for shape in shapes)
        require(
            all(same_shape(first, other) for other in others),
            f"shapes may differ only on axis {axis}",
            shapes,
        )
        total = sum(shape[axis] for shape in shapes)
        return tensor_type(replaced(shapes[0], axis, total), common_dtype(self.inputs))


@irdl_op_definition
class PackOp(TensorOp):
    """The same tensor, stored in the panels that a matmul or a convolution reads fastest.

    Example:
        %y = graph.pack %w : tensor<4x8xf32> -> tensor<4x8xf32, #graph.panels<[0, 1], 1>>
    """

    name = "graph.pack"
    input = operand_def(TensorType)
    assembly_format = f"$input {SIGNATURE}"

    def __init__(self, input: SSAValue, panels: Panels):
        plain = tensor_type(shape_of(input), dtype_of(input))
        type = TensorType(plain.element_type, plain.shape, PanelsAttr(panels))
        super().__init__([input], declared=type)

    @property
    def panels(self) -> Panels:
        encoding = encoding_of(self.result)
        require(isinstance(encoding, PanelsAttr), "the result needs #graph.panels", encoding)
        assert isinstance(encoding, PanelsAttr)
        return encoding.data

    def infer_type(self) -> TensorType:
        require(not is_open(self.input), "a packed tensor has no open size", self.input.type)
        self.panels.check(shape_of(self.input))
        fits = not self.panels.winograd or dtype_of(self.input) == FLOAT32
        require(fits, "Winograd's panels hold float32", dtype_of(self.input))
        plain = tensor_type(shape_of(self.input), dtype_of(self.input))
        return TensorType(plain.element_type, plain.shape, PanelsAttr(self.panels))
