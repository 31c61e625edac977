"""Merging elementwise work into kernels of its own, and into the kernels that feed it."""

from .elementwise import FuseElementwisePass
from .epilogues import FuseEpiloguesPass

__all__ = ["FuseElementwisePass", "FuseEpiloguesPass"]
