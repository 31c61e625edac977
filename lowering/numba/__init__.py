"""The back end: Numba kernels and a step table for tile IR. Only compiling imports Numba."""

from .emission import emit
from .program import EmittedProgram
from .target import Target

__all__ = ["EmittedProgram", "Target", "emit"]
