"""From allocated tile IR to Numba kernels and a step table. Only compiling imports Numba."""

from .emission import emit
from .program import EmittedProgram
from .target import Target

__all__ = ["EmittedProgram", "Target", "emit"]
