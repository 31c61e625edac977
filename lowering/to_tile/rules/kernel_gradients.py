"""Lowering of the convolutions that sum over whole images, as the gradients of kernels do.

Their results are small and their sums long, so the sums are cut into parts for the cores to share.
"""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from math import prod

from ....dialects import graph, tile
from ....dialects.graph import winograd
from ....dialects.types import encoding_of, shape_of
from ....support.sizes import ceil_div
from ..buffers import Buffer, StepBuilder, merge_leading
from ..function import FunctionLowering
from .images import widening, with_adjacent_channels
from .linear import epilogue_of, multiply, outputs_of
from .nests import map_elements

_WINOGRAD_VERTICES = 8
_LEAST_TILES = 128
"""The fewest Winograd tiles that pay for transforming a part back and summing it."""

_SHARED_ELEMENTS = 3 << 19
"""The elements that the vertices of one part can hope to find in the last cache."""

_MATMUL_VERTICES = 32
_LEAST_TERMS = 768
_FEWEST_PARTS = 4


def _blocks(shape: Sequence[int], side: int) -> int:
    return prod(ceil_div(size, side) for size in shape)


@contextmanager
def _in_parts(
    steps: StepBuilder, op: graph.ConvOp, outputs: Sequence[Buffer], count: int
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
    to_share = _WINOGRAD_VERTICES // _blocks(outputs[0].shape[:2], 64)
    to_fit = sum(image.layout.size for image in images) // _SHARED_ELEMENTS
    count = max(min(max(to_share, to_fit), tiles // _LEAST_TILES), 1)
    with _in_parts(steps, op, outputs, count) as parts:
        properties = {"tile": op.winograd, "window": op.window}
        steps.compute(tile.WinogradGradientOp, images, [parts.select([0, 3, 4, 2, 1])], properties)


def has_one_place(op: graph.ConvOp) -> bool:
    """Whether the kernel meets the image just once, as in the gradient of a 1 x 1 kernel."""
    is_unpadded = not any(any(window.pad) for window in op.window.data)
    is_matrix = op.groups.value.data == 1 and prod(shape_of(op.result)[2:]) == 1
    return is_unpadded and is_matrix and encoding_of(op.kernel) is None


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
    most = min(_MATMUL_VERTICES // _blocks(outputs[0].shape, 256), terms // _LEAST_TERMS)
    count = next((n for n in range(most, _FEWEST_PARTS - 1, -1) if terms % n == 0), 1)

    def matrices(x: Buffer) -> Buffer:
        """The operand as `[count, rows, terms]`."""
        is_across, x = x.layout.inner_axis == 0, x.select([0, *summed])
        shape, across = (x.shape[0], count, terms // count), [*range(1, len(x.shape)), 0]
        cut = x.reshape(shape) or steps.copied(x, across if is_across else None).reshape(shape)
        assert cut is not None
        return cut.select([1, 0, 2])

    factors = matrices(image), matrices(kernel)
    lhs, rhs = factors[first], factors[second].select([0, 2, 1])
    if count == 1:
        multiply(steps, lhs.select([1, 2]), rhs.select([1, 2]), False, outputs, epilogue_of(op))
        return
    with _in_parts(steps, op, outputs, count) as parts:
        multiply(steps, lhs, rhs, False, [parts], None)
