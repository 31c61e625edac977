"""The passes that choose how each convolution is computed."""

from .decompose import DecomposeConvPass
from .fold_scales import FoldScalesPass
from .winograd import WinogradPass

__all__ = ["DecomposeConvPass", "FoldScalesPass", "WinogradPass"]
