"""Choosing Winograd's method for the convolutions that it makes faster."""

from dataclasses import dataclass
from math import prod

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.graph import PANEL_WIDTH, ConvOp
from ...dialects.graph.winograd import TAPS, patch_size, tile_counts
from ...dialects.syntax import integer
from ...dialects.types import encoding_of, shape_of
from ...support.dims import Size, lower, upper
from ..analysis.counting import CountingProducts
from ..analysis.invariants import Invariants
from ..base import Pass
from ..utils.rewriting import apply_patterns

# Costs are in multiply-adds of the micro-kernel.
_TRANSFORM = 8
"""The cost of transforming one point of a tile for one channel, on the way in or out."""

_FETCH = 18
"""The cost of fetching a stored weight from main memory, which overlaps with the products."""

_PREPARE = 40
"""The cost of transforming a weight in each run, or a sum back into its gradient."""

_MIN_WORK = 1 << 22
_MAX_SHARE = 0.8


@dataclass(frozen=True)
class _Layer:
    """The cost model of a 3 x 3 convolution, whichever of its three tensors is computed."""

    batch: int
    field: tuple[int, ...]
    inputs: int
    outputs: int
    is_frozen: bool

    @property
    def direct_cost(self) -> int:
        return prod(TAPS) * self.batch * prod(self.field) * self.inputs * self.outputs

    def cost(self, tile: int) -> int:
        tiles = self.batch * int(prod(tile_counts(self.field, tile)))
        inputs, outputs = max(self.inputs, PANEL_WIDTH), max(self.outputs, PANEL_WIDTH)
        per_weight = max(tiles, _FETCH) if self.is_frozen else tiles + _PREPARE
        per_point = inputs * outputs * per_weight + _TRANSFORM * tiles * (inputs + outputs)
        return patch_size(tile) ** 2 * per_point


def _typical(size: Size) -> int:
    """The middle of a range's upper half, in which most of the calls on a rung lie."""
    return (max(lower(size), upper(size) // 2) + upper(size) + 1) // 2


def best_tile(op: ConvOp, invariants: Invariants, speed_up: int = 1) -> int:
    """The cheaper tile, or 0 unless it beats a direct convolution that has this `speed_up`."""
    if encoding_of(op.kernel) or not op.suits_winograd:
        return 0
    batch, outputs, *field = map(_typical, shape_of(op.result))
    _, inputs, *taps = map(_typical, shape_of(op.kernel))
    if op.has_small_kernel:
        layer = _Layer(batch, tuple(field), inputs, outputs, op.kernel in invariants)
    else:
        layer = _Layer(inputs, tuple(taps), batch, outputs, is_frozen=False)
    tile = min((2, 4), key=layer.cost)
    pays = speed_up * layer.cost(tile) < _MAX_SHARE * layer.direct_cost
    return tile if pays and layer.direct_cost >= _MIN_WORK else 0


@dataclass
class ChooseTile(RewritePattern):
    """conv(x, w) -> conv(x, w) winograd 2 or 4, whichever is cheaper, if it beats the plain way"""

    invariants: Invariants
    counting: CountingProducts

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvOp, rewriter: PatternRewriter) -> None:
        if op.winograd.value.data:
            return
        if (tile := best_tile(op, self.invariants)) and op not in self.counting:
            op.winograd = integer(tile)
            rewriter.notify_op_modified(op)


@dataclass(frozen=True)
class WinogradPass(Pass):
    """Afterwards 3 x 3 convolutions and their gradients take Winograd's method where it pays.

    That is in f32, with one group and no stride or dilation. A tile of 4 takes a quarter of the
    products and makes the kernel four times as large. Small images take a tile of 2, or none.
    A convolution that counts takes none either, since the transforms round.
    """

    name = "graph-winograd"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [ChooseTile(Invariants(module), CountingProducts(module))])
