"""Merging elementwise work into kernels of its own, and into the kernels that feed it."""

from .attention import FuseAttentionPass
from .elementwise import FuseElementwisePass
from .epilogues import FuseEpiloguesPass

__all__ = ["FuseAttentionPass", "FuseElementwisePass", "FuseEpiloguesPass"]
