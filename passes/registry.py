"""Every pass of this folder."""

from .base import Pass
from .decompose_conv import DecomposeConvPass

PASSES: tuple[type[Pass], ...] = (DecomposeConvPass,)
