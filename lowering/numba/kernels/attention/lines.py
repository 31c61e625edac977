"""Source for lines: vectors of 16 floats, which are the rows of a panel."""

from .....dialects.graph import PANEL_WIDTH
from .....support.dtypes import FLOAT32
from ...source import Lanes

LINE = 4 * PANEL_WIDTH
"""The bytes of a line."""

WHOLE = Lanes(PANEL_WIDTH, str(PANEL_WIDTH))


def each(value: object) -> str:
    return WHOLE.splat(FLOAT32, value)


def load(address: str) -> str:
    return f'load("{PANEL_WIDTH}xf32", {address}, 4, {PANEL_WIDTH})'


def store(address: str, value: str) -> str:
    return f'store("{PANEL_WIDTH}xf32", {address}, 4, {PANEL_WIDTH}, {value})'


def folded(operation: str, line: str) -> str:
    """Source for the line's lanes combined, in every lane."""
    return each(f'fold("{operation}", {line})')


def larger(score: str, largest: str) -> str:
    """Source for a running maximum. It passes over a NaN, which spoils the total anyway."""
    return f'select(cmpf("ogt", {score}, {largest}), {score}, {largest})'


def shift_for(largest: str) -> str:
    """Source for what is subtracted from scores: their largest, or 0 if all are masked."""
    return f'select(cmpf("oeq", {largest}, {each("-inf")}), {each(0)}, {largest})'
