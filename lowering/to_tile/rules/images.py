"""The layout and element type of images, as the kernels that slide windows need them."""

from xdsl.dialects import arith
from xdsl.ir import Region

from ....dialects.types import scalar_type
from ....passes.utils.body_builder import BodyBuilder
from ....support.dtypes import DType
from ..buffers import Buffer, StepBuilder


def channels_last(rank: int) -> list[int]:
    """The order of axes that takes `[N, C, ...]` to `[N, ..., C]`."""
    return [0, *range(2, rank), 1]


def with_adjacent_channels(steps: StepBuilder, image: Buffer) -> Buffer:
    return image if image.layout.has_dense_rows else steps.copied(image)


def widening(narrow: DType, wide: DType) -> Region:
    """A body that gives its element in the wider type. Loads and stores convert 16-bit floats."""
    emit = BodyBuilder()
    element = emit.argument(narrow)
    if element.type != scalar_type(wide):
        extend = arith.ExtUIOp if narrow.kind == "u" else arith.ExtSIOp
        element = emit(extend.create(operands=[element], result_types=[scalar_type(wide)]))
    return emit.finish([element])
