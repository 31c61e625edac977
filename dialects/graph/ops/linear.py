"""Matrix products, and the ops that slide a window over an image."""

from abc import ABC
from collections.abc import Sequence
from math import prod

from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, var_operand_def

from ....support.dims import Size, decide, upper
from ....support.dtypes import (
    FLOAT32,
    DType,
    Shape,
    accumulator,
    meets_floats_as_bytes,
    terms_per_lane,
)
from ...syntax import Integer, Integers, flag, integer, integers, require
from ...types import dtype_of, encoding_of, rank_of, shape_of, tensor_type
from ..enumerations import Combiner, CombinerAttr
from ..panels import PANEL_WIDTH, Panels, PanelsAttr
from ..window import Window, WindowAttr
from ..winograd import CHANNELS, TAPS, patch_size
from .base import EPILOGUE_SIGNATURE, EpilogueOp, broadcast_shapes
from .elementwise import NUMBERS

NARROW_GROUPS = (2, 4, 8)


class ContractionOp(EpilogueOp, ABC):
    """An op that sums products of its first two operands, in f32, f64, i32 or i64.

    The operands and the result may be of any types that share that accumulator.
    """

    @property
    def extra_operands(self) -> Sequence[SSAValue]:
        return self.operands[2:]

    @property
    def working_dtype(self) -> DType:
        return accumulator(dtype_of(self.operands[0]))

    @property
    def interleave(self) -> int:
        """The `Panels.interleave` of the second operand. Any op takes plain panels too."""
        encoding = encoding_of(self.operands[1])
        if isinstance(encoding, PanelsAttr) and encoding.data.interleave == 1:
            return 1
        return terms_per_lane(*map(dtype_of, self.operands[:2]))

    @property
    def takes_bytes(self) -> bool:
        """Whether the second operand holds integers that the op takes as floats."""
        return False

    def infer_dtype(self) -> DType:
        factors = self.operands[: 1 if self.takes_bytes else 2]
        typed = factors if self.epilogue else (*factors, self.result)
        dtypes = [NUMBERS.check(dtype_of(value)) for value in typed]
        shared = len({accumulator(dtype) for dtype in dtypes}) == 1
        require(shared, "element types must share an accumulator", dtypes)
        return dtype_of(self.result)


@irdl_op_definition
class MatmulOp(ContractionOp):
    """The matrix product over the last two axes. The leading axes broadcast.

    `transpose_lhs` and `transpose_rhs` swap the last two axes of an operand first.

    Example:
        %y = graph.matmul %x, %w transpose_rhs
          : tensor<2x8xf32>, tensor<4x8xf32> -> tensor<2x4xf32>
    """

    name = "graph.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    extras = var_operand_def(TensorType)
    transpose_lhs = opt_prop_def(UnitAttr)
    transpose_rhs = opt_prop_def(UnitAttr)
    assembly_format = (
        "$lhs `,` $rhs (`transpose_lhs` $transpose_lhs^)? (`transpose_rhs` $transpose_rhs^)? "
        + EPILOGUE_SIGNATURE
    )

    def __init__(
        self,
        lhs: SSAValue,
        rhs: SSAValue,
        transpose_lhs: bool = False,
        transpose_rhs: bool = False,
        dtype: DType | None = None,
    ):
        properties = {"transpose_lhs": flag(transpose_lhs), "transpose_rhs": flag(transpose_rhs)}
        declared = tensor_type((), dtype_of(lhs) if dtype is None else dtype)
        super().__init__([lhs, rhs, []], properties, declared)

    @property
    def depth(self) -> Size:
        """The length of the contracted axis."""
        return shape_of(self.lhs)[-2 if self.transpose_lhs else -1]

    def infer_type(self) -> TensorType:
        lhs, rhs = shape_of(self.lhs), shape_of(self.rhs)
        require(min(len(lhs), len(rhs)) >= 2, "operands need at least two axes", [lhs, rhs])
        rows, depth = lhs[:-3:-1] if self.transpose_lhs else lhs[-2:]
        rhs_depth, columns = rhs[:-3:-1] if self.transpose_rhs else rhs[-2:]
        require(decide(depth, rhs_depth), "the contracted axes must be of one size", [lhs, rhs])
        batch = broadcast_shapes([lhs[:-2], rhs[:-2]])
        return tensor_type((*batch, rows, columns), self.infer_dtype())

    def packed_operand(self) -> tuple[int, PanelsAttr] | None:
        if rank_of(self.rhs) != 2:
            return None
        order = (1, 0) if self.transpose_rhs else (0, 1)
        return 1, PanelsAttr(Panels(order, interleave=self.interleave))


def _output_field(windows: Sequence[Window], input: Shape, taps: Shape) -> Shape:
    """The spatial shape of the result of sliding a kernel of shape `taps` over the input."""
    rule = f"the input needs a batch, channels and {len(windows)} spatial axes"
    require(len(input) == 2 + len(windows), rule, input)
    require(len(taps) == len(windows), f"the kernel needs {len(windows)} spatial axes", taps)
    return tuple(w.output_size(*sizes) for w, *sizes in zip(windows, input[2:], taps, strict=True))


@irdl_op_definition
class ConvOp(ContractionOp):
    """Correlates `input[N, G * Ci, ...]` with `kernel[G * Co, Ci, ...]`, in `G` groups.

    The window's transforms cover transposed convolution, and both gradients of any convolution.
    Axes have this order in the IR only: in memory, lowering puts the channels innermost.
    `winograd` asks for Winograd's method, with tiles of that side. It changes only the rounding.
    An input of floats that sum in f32 may also meet a kernel of i8, as a quantised weight is.

    Example:
        %y = graph.conv %x, %kernel window<{pad = [1, 1]}, {stride = 2}>
          : tensor<1x3x8x9xf32>, tensor<6x3x3x3xf32> -> tensor<1x6x8x4xf32>
    """

    name = "graph.conv"
    input = operand_def(TensorType)
    kernel = operand_def(TensorType)
    extras = var_operand_def(TensorType)
    window = prop_def(WindowAttr)
    groups = prop_def(Integer, default_value=integer(1))
    winograd = prop_def(Integer, default_value=integer(0))
    assembly_format = (
        "$input `,` $kernel `window` `` $window (`groups` $groups^)? (`winograd` $winograd^)? "
        + EPILOGUE_SIGNATURE
    )

    def __init__(
        self,
        input: SSAValue,
        kernel: SSAValue,
        windows: Sequence[Window],
        groups: int = 1,
        dtype: DType | None = None,
    ):
        properties = {"window": WindowAttr(tuple(windows)), "groups": integer(groups)}
        declared = tensor_type((), dtype_of(input) if dtype is None else dtype)
        super().__init__([input, kernel, []], properties, declared)

    @property
    def takes_bytes(self) -> bool:
        return meets_floats_as_bytes(dtype_of(self.input), dtype_of(self.kernel))

    @property
    def is_plain(self) -> bool:
        return all(window.is_plain for window in self.window.data)

    @property
    def is_depthwise(self) -> bool:
        """Whether the depthwise kernel suits the op.

        It does with groups of one channel, and with many groups so narrow that a vector holds
        several: each output channel then reads only input channels at or beside its position.
        """
        groups, (outputs, width, *taps) = self.groups.value.data, shape_of(self.kernel)
        is_narrow = width == 1 or (width in NARROW_GROUPS and upper(outputs) >= 2 * PANEL_WIDTH)
        return groups > 1 and bool(taps) and outputs == groups * width and is_narrow

    @property
    def has_small_kernel(self) -> bool:
        """Whether the kernel is 3 x 3, and has no more channels than Winograd's method takes."""
        _, channels, *taps = shape_of(self.kernel)
        return tuple(taps) == TAPS and isinstance(channels, int) and channels in CHANNELS

    @property
    def suits_winograd(self) -> bool:
        """Whether the op is a 3 x 3 convolution in f32 that only pads, or its kernel's gradient."""
        is_f32 = all(dtype_of(operand) == FLOAT32 for operand in self.operands[:2])
        only_pads = self.groups.value.data == 1 and all(w.only_pads for w in self.window.data)
        field = _output_field(self.window.data, shape_of(self.input), shape_of(self.kernel)[2:])
        return is_f32 and only_pads and (self.has_small_kernel or field == TAPS)

    @property
    def panels(self) -> Panels:
        """The layout of the kernel when it is packed."""
        order = (*range(2, rank_of(self.kernel)), 1, 0)
        return Panels(order, self.groups.value.data, self.winograd.value.data, self.interleave)

    @property
    def flops(self) -> int:
        """The op's floating-point operations, two for each product that reaches the result.

        Zeros from padding and dilation do not count, and open sizes count at their upper bounds.
        """
        (batch, _, *field), (outputs, inputs, *taps) = shape_of(self.input), shape_of(self.kernel)
        per_pair = prod(map(Window.products, self.window.data, field, taps))
        return 2 * upper(batch * outputs * inputs) * per_pair

    def infer_type(self) -> TensorType:
        input, kernel, groups = shape_of(self.input), shape_of(self.kernel), self.groups.value.data
        require(len(kernel) >= 2, "the kernel needs output and input channels", kernel)
        field = _output_field(self.window.data, input, kernel[2:])
        fits = groups > 0 and decide(kernel[0] % groups, 0) and decide(input[1], groups * kernel[1])
        require(fits, f"input and kernel channels must form {groups} groups", [input, kernel])
        require(self.is_plain or not self.epilogue, "an epilogue needs a plain window", self.window)
        if self.winograd.value.data:
            patch_size(self.winograd.value.data)
            rule = "Winograd's method needs f32, one group, no step, and a 3 x 3 kernel or result"
            require(self.suits_winograd, rule, [input, kernel])
        return tensor_type((input[0], kernel[0], *field), self.infer_dtype())

    def packed_operand(self) -> tuple[int, PanelsAttr] | None:
        is_gradient = self.winograd.value.data and not self.has_small_kernel
        if not self.is_plain or self.is_depthwise or is_gradient:
            return None
        return 1, PanelsAttr(self.panels)


def pooled_shape(input: Shape, taps: Shape, window: WindowAttr) -> Shape:
    is_plain = all(axis.is_plain for axis in window.data)
    require(is_plain, "a pool takes only pad, kernel_dilation and stride", window)
    return (*input[:2], *_output_field(window.data, input, taps))


@irdl_op_definition
class PoolOp(EpilogueOp):
    """The maximum or the sum of each window of `input[N, C, ...]`. Padding takes no part.

    Example:
        %y = graph.pool max %x taps [2] window<{stride = 2}>
          : tensor<1x3x8xf32> -> tensor<1x3x4xf32>
    """

    name = "graph.pool"
    input = operand_def(TensorType)
    extras = var_operand_def(TensorType)
    combiner = prop_def(CombinerAttr)
    taps = prop_def(Integers)
    window = prop_def(WindowAttr)
    assembly_format = f"$combiner $input `taps` $taps `window` `` $window {EPILOGUE_SIGNATURE}"

    def __init__(
        self, combiner: Combiner, input: SSAValue, taps: Sequence[int], windows: Sequence[Window]
    ):
        properties = {
            "combiner": CombinerAttr(combiner),
            "taps": integers(taps),
            "window": WindowAttr(tuple(windows)),
        }
        super().__init__([input, []], properties)

    def infer_type(self) -> TensorType:
        self.combiner.check(Combiner.MAX, Combiner.SUM)
        shape = pooled_shape(shape_of(self.input), self.taps.get_values(), self.window)
        dtype = NUMBERS.check(dtype_of(self.input))
        return tensor_type(shape, dtype_of(self.result) if self.epilogue else dtype)
