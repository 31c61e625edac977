"""Filling the micro-kernel's columns when a convolution has few output channels."""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.graph import PANEL_WIDTH, ConvOp, Emitter
from ...dialects.graph.expr import Expr
from ...dialects.types import (
    dtype_of,
    encoding_of,
    is_open,
    most_elements_of,
    shape_of,
    static_shape_of,
)
from ...support.dims import Span
from ...support.sizes import ceil_div
from ..base import Pass
from ..utils.rewriting import apply_patterns

_MAX_TAPS = 16
_MIN_TERMS = 32
"""The fewest terms in a partial sum. A shorter one does not pay for its trip through memory."""

_MIN_WORK = 1 << 20


def _pays(op: ConvOp) -> bool:
    if is_open(op.kernel):
        return False
    (outputs, *_, taps), size = static_shape_of(op.kernel), most_elements_of(op.kernel)
    panels = ceil_div(outputs * taps, PANEL_WIDTH)
    halves_the_work = 2 * panels <= taps <= _MAX_TAPS
    is_large = most_elements_of(op.result) * size >= _MIN_WORK * outputs > 0
    return halves_the_work and is_large and size >= _MIN_TERMS * outputs * taps


class SpreadTaps(RewritePattern):
    """conv(x, w) -> z[:, 0, ..., 0:] + z[:, 1, ..., 1:] + ..., for z = conv(x, w's taps stacked)"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvOp, rewriter: PatternRewriter) -> None:
        windows, is_bare = op.window.data, not op.epilogue and not encoding_of(op.kernel)
        if not (windows and is_bare and op.is_plain and op.groups.value.data == 1):
            return
        if windows[-1].stride > 1 or not _pays(op):
            return
        kernel = Expr(op.kernel, Emitter(rewriter))
        (outputs, *middle, taps), last = kernel.shape, kernel.rank - 1
        stacked = kernel.move_axis(last, 0).reshape(taps * outputs, *middle, 1)
        undilated = [*windows[:-1], replace(windows[-1], kernel_dilation=1)]
        z = kernel.wrap(ConvOp(op.input, stacked.value, undilated, dtype=op.working_dtype))

        def part(tap: int) -> Expr:
            start, width = tap * windows[-1].kernel_dilation, shape_of(op.result)[-1]
            channels = range(tap * outputs, (tap + 1) * outputs)
            return z.slice({1: channels, last: Span(start, width)})

        total = sum(map(part, range(1, taps)), part(0))
        rewriter.replace(op, [], [total.cast(dtype_of(op.result)).value])


@dataclass(frozen=True)
class SpreadTapsPass(Pass):
    """Afterwards no large convolution leaves half a panel idle that a row of its taps could fill.

    A layer that gives an image or a waveform has a few channels, and the micro-kernel 16 columns.
    So each tap of the last axis gets channels of its own, which are then shifted and added.
    """

    name = "graph-spread-taps"

    def rewrite(self, module: ModuleOp) -> None:
        apply_patterns(module, [SpreadTaps()])
