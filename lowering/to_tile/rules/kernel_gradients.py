"""Lowering of the convolutions that sum over whole images, as the gradients of kernels do.

Their results are small and their sums long, so the sums are cut into parts for the cores to share.
"""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from math import prod

from ....dialects import graph, tile
from ....dialects.graph import winograd
from ....dialects.types import encoding_of, shape_of
from ....support.dims import Dim, Size, greatest, least, upper
from ....support.dtypes import Shape
from ....support.sizes import ceil_div
from ..buffers import Buffer, StepBuilder, merge_leading
from ..function import FunctionLowering
from .images import widening, with_adjacent_channels
from .linear import epilogue_of, multiply, outputs_of
from .nests import map_elements
from .reductions import OPEN_PARTS, in_parts

_WINOGRAD_VERTICES = 8
_LEAST_TILES = 128
"""The fewest Winograd tiles that pay for transforming a part back and summing it."""

_SHARED_ELEMENTS = 3 << 19
"""The elements that the vertices of one part can hope to find in the last cache."""

_MATMUL_VERTICES = 32
_LEAST_TERMS = 768
_FEWEST_PARTS = 4


def _boxes(shape: Shape, side: int) -> int:
    """The number of boxes of this side that cover the shape at its upper bounds."""
    return prod(ceil_div(upper(size), side) for size in shape)


@contextmanager
def _partial_sums(
    steps: StepBuilder, op: graph.ConvOp, outputs: Sequence[Buffer], count: Size
) -> Generator[Buffer]:
    """Yields a buffer for `count` partial results, then sums them and runs the epilogue."""
    (dest, *extras), dtype = outputs, op.working_dtype
    is_final, order = op.epilogue is None and dest.dtype == dtype, dest.layout.order
    sums = dest if is_final else steps.alloc(dest.shape, dtype, order)
    if count == 1:
        yield sums.broadcast((1, *dest.shape))
    else:
        inner = [axis + 1 for axis in order]
        yield (parts := steps.alloc((count, *dest.shape), dtype, [0, *inner]))
        source, target = merge_leading([parts.select([*inner, 0]), sums.select(order)], len(order))
        combiner = graph.CombinerAttr(graph.Combiner.SUM)
        steps.compute(tile.ReduceOp, [source], [target], {"combiner": combiner})
    if not is_final:
        map_elements(steps, [sums, *extras], [dest], epilogue_of(op) or widening(dtype, dtype))


def by_winograd(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    """Adds a Winograd gradient. Both operands are images, with batch and channels exchanged."""
    steps = lowering.steps
    images = [
        with_adjacent_channels(steps, lowering[x].select([1, 2, 3, 0])) for x in op.operands[:2]
    ]
    outputs = outputs_of(lowering, op, [1, 0, 2, 3])
    batch, *field, _ = images[1].shape
    tiles = batch * prod(winograd.tile_counts(tuple(field), op.winograd.value.data))
    to_share = _WINOGRAD_VERTICES // _boxes(outputs[0].shape[:2], 64)
    to_fit = sum(image.layout.size for image in images) // _SHARED_ELEMENTS
    count = greatest(least(greatest(to_share, to_fit), tiles // _LEAST_TILES), 1)
    with _partial_sums(steps, op, outputs, count) as parts:
        properties = {"tile": op.winograd, "window": op.window}
        steps.compute(tile.WinogradGradientOp, images, [parts.select([0, 3, 4, 2, 1])], properties)


def has_one_window(op: graph.ConvOp) -> bool:
    """Whether the kernel meets the image just once, as in the gradient of a 1 x 1 kernel."""
    is_unpadded = not any(any(window.pad) for window in op.window.data)
    is_matrix = op.groups.value.data == 1 and prod(shape_of(op.result)[2:]) == 1
    return is_unpadded and is_matrix and encoding_of(op.kernel) is None


def _part_count(terms: Size, result: Shape) -> int:
    """The number of equal parts into which a matmul's sum of `terms` products is cut."""
    most = min(_MATMUL_VERTICES // _boxes(result, 256), upper(terms) // _LEAST_TERMS)
    if isinstance(terms, Dim):
        return min(most, OPEN_PARTS) if most >= _FEWEST_PARTS else 1
    return next((n for n in range(most, _FEWEST_PARTS - 1, -1) if terms % n == 0), 1)


def by_matmul(lowering: FunctionLowering, op: graph.ConvOp) -> None:
    """Adds the convolution as one matrix product over all the channels and taps."""
    steps, image, kernel = lowering.steps, lowering[op.input], lowering[op.kernel]
    for axis, window in enumerate(op.window.data, 2):
        met = image.layout.slice(axis, 0, kernel.shape[axis], window.kernel_dilation)
        image = image.viewed(met)
    summed = [axis for axis in image.layout.order if axis]
    # The axis that lies innermost in the image stays so, which is how a kernel lies.
    first, second = (1, 0) if image.layout.inner_axis == 0 else (0, 1)
    order = [*range(2, len(image.shape)), first, second]
    outputs = [output.select([-2, -1]) for output in outputs_of(lowering, op, order)]

    terms = prod(kernel.shape[1:])
    count = _part_count(terms, outputs[0].shape)
    length, rest = terms // count, terms % count

    def matrices(x: Buffer) -> list[Buffer]:
        """The operand as `[count, rows, length]`, and then what is left as `[1, rows, rest]`."""
        is_across, x = x.layout.inner_axis == 0, x.select([0, *summed])
        shape = (x.shape[0], 1, terms) if rest else (x.shape[0], count, length)
        across = [*range(1, len(x.shape)), 0]
        cut = steps.reshaped(x, shape, across if is_across else None)
        if not rest:
            return [cut.select([1, 0, 2])]
        left = cut.slice(2, count * length, rest).select([1, 0, 2])
        return [in_parts(cut.select([0, 2]), 1, count, length), left]

    factors = matrices(image), matrices(kernel)
    lhs, rhs = factors[first], [x.select([0, 2, 1]) for x in factors[second]]
    if count == 1:
        body = epilogue_of(op)
        multiply(steps, lhs[0].select([1, 2]), rhs[0].select([1, 2]), False, outputs, body)
        return
    with _partial_sums(steps, op, outputs, count + bool(rest)) as parts:
        multiply(steps, lhs[0], rhs[0], False, [parts.slice(0, 0, count)], None)
        if rest:
            multiply(steps, lhs[1], rhs[1], False, [parts.slice(0, count, 1)], None)
