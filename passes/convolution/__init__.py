"""The passes that choose how each convolution is computed."""

from .decompose import DecomposeConvPass
from .fold_scales import FoldScalesPass, FoldTrainedScalesPass
from .winograd import WinogradPass

__all__ = ["DecomposeConvPass", "FoldScalesPass", "FoldTrainedScalesPass", "WinogradPass"]
