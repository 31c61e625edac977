"""The kernels that evaluate attention's body. The loops that invoke them serve every body."""

from collections.abc import Sequence

from xdsl.ir import Region

from .....dialects.graph import PANEL_WIDTH
from .....passes.utils.slopes import has_slope, score_alone
from .....support.dtypes import Shape
from ...source import KernelOperand, KernelWriter, Lanes
from ..products.gemm_parts import unravel
from ..scalars import write_body
from .lines import each

HIDDEN = -1e8
"""The score at or below which a key counts as masked."""


class ScoringWriter(KernelWriter):
    """A writer of a kernel that scores the queries of one `matrix`, whose indices are `at`."""

    def __init__(
        self,
        kind: str,
        parameters: Sequence[str],
        batch: Shape,
        body: Region | None,
        extras: Sequence[KernelOperand],
    ):
        super().__init__(kind, ("args", "matrix", *parameters))
        self._body, self.at = body, unravel(self, "matrix", batch, "m")
        arguments = body.block.args[1:] if body else ()
        self._extras = [
            self.operand(f"extra{n}", extra, len(batch) + 1) if argument.first_use else None
            for n, (extra, argument) in enumerate(zip(extras, arguments, strict=True))
        ]

    def scored(self, product: str, lanes: Lanes) -> list[str]:
        """Writes the body for query `i` and the keys from `column` on, and names its results."""
        if self._body is None:
            return [product]
        at = [*self.at, "i", "column"]
        elements = (extra.load(at, lanes) if extra else "0" for extra in self._extras)
        return write_body(self, self._body, [product, *elements], lanes)


def visible_keys(
    batch: Shape, body: Region | None, extras: Sequence[KernelOperand]
) -> KernelWriter:
    """The kernel that finds the keys that queries see, before any product is computed.

    Of `height` queries from `top` on, each `group` gets a range of whole lines in `ranges`, after
    one for them all. A key is hidden if a product of 0 scores `HIDDEN`. The body's slope is
    bounded, so no real product gives it a weight either. This finds causal masks, windows and
    padding alike.
    """
    varies = any(extra.layout.strides[-1] != 0 for extra in extras)
    probe = score_alone(body) if body and varies and has_slope(body) else None
    parameters = "top", "height", "group", "length", "ranges"
    k = ScoringWriter(
        "visible_keys", parameters, *((batch, probe, extras) if probe else ((), None, ()))
    )
    k.write("lowest, highest, entry = length, 0, ranges")
    with k.blocked_loop("row", "top, top + height", "group", "rows"):
        k.write(f"low, high = {'length, 0' if probe else '0, length'}")
        if probe:
            with k.block("for i in range(row, row + rows)"):
                _widen_to_visible(k)
        k.write("""
            entry += 16
            poke(entry, low)
            poke(entry + 8, high)
            lowest, highest = least(lowest, low), greatest(highest, high)
        """)
    k.write("poke(ranges, lowest)\npoke(ranges + 8, highest)")
    return k


def _widen_to_visible(k: ScoringWriter) -> None:
    """Writes a search from both ends for the keys that query `i` sees."""
    k.write("since, until = 0, length")
    with k.block("for is_end in range(2)"), k.block("while since < until"):
        k.write(f"""
            column = either(is_end, (until - 1) & -{PANEL_WIDTH}, since)
            count = least({PANEL_WIDTH}, until - column)
        """)
        (score,) = k.scored(each(0), Lanes(PANEL_WIDTH, "count"))
        k.write(f"""
            is_hidden = cmpf("ole", pad({score}, count, {each(HIDDEN)}), {each(HIDDEN)})
            if not scalar(fold("andi", is_hidden)):
                break
            since, until = either(is_end, since, column + count), either(is_end, column, until)
        """)
    # A finite mask that hides every key leaves them all an equal share.
    k.write("""
        if since >= until:
            since, until = 0, length
        low, high = least(low, since), greatest(high, until)
    """)
