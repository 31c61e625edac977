"""From allocated tile IR to Numba kernels and a step table. Only compiling imports Numba."""

from .emission import emit
from .program import Program
from .target import Target

__all__ = ["Program", "Target", "emit"]
