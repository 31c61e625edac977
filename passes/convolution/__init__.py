"""The passes that choose how each convolution is computed."""

from .decompose import DecomposeConvPass
from .fold_scales import FoldScalesPass, FoldTrainedScalesPass
from .spread_taps import SpreadTapsPass
from .winograd import WinogradPass

__all__ = [
    "DecomposeConvPass",
    "FoldScalesPass",
    "FoldTrainedScalesPass",
    "SpreadTapsPass",
    "WinogradPass",
]
