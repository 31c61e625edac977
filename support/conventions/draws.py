"""Random numbers outside the kernels: initial values, and the variables that key inference."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array

RUN_SEED = "session.seed"
"""The session's seed. Like `RUN_NUMBER` it is set before each run, and so is no program's state."""

RUN_NUMBER = "session.run"
"""The number of runs that the session has finished, with any of its programs."""

_DRAWN_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Uniform:
    """An initial value whose elements are drawn evenly from [-limit, limit), by PCG64."""

    seed: int
    limit: float

    def reader(self) -> Callable[[Array], None]:
        """A function that fills a flat array with the next elements, wherever they are cut."""
        # NumPy keeps the raw stream from release to release, but not a distribution's.
        bits = np.random.PCG64(self.seed)

        def read(chunk: Array) -> None:
            for start in range(0, chunk.size, _DRAWN_AT_ONCE):
                part = chunk[start : start + _DRAWN_AT_ONCE]
                part[:] = (bits.random_raw(part.size) * 2.0**-63 - 1) * self.limit

        return read
