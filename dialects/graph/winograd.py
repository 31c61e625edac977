"""The matrices of Winograd's method for 3 x 3 kernels (Lavin and Gray 2015, arXiv:1509.09308).

A tile of results is `A' ((G w G') * (B' x B)) A`, for the patch `x` of the image that it reads.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ...support.dtypes import Array, Shape
from ...support.sizes import ceil_div
from ..syntax import require

TAPS = (3, 3)

CHANNELS = range(1, 1025)
"""The numbers of input channels for which transformed patches fit a thread's workspace."""

_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
"""The interpolation points for each tile, beside infinity. 5/8 and 3/2 round far less than 1 and 2.
"""


@dataclass(frozen=True)
class Transforms:
    """The matrices `B'`, `G` and `A`. Each has a row for every interpolation point."""

    image: Array
    kernel: Array
    result: Array


def patch_size(tile: int) -> int:
    """The side of the patch that a square of `tile` results reads."""
    require(tile in _POINTS, "Winograd's tile must be 2 or 4", tile)
    return tile + 2


def tile_counts(field: Shape, tile: int) -> Shape:
    return tuple(ceil_div(size, tile) for size in field)


@cache
def transforms(tile: int) -> Transforms:
    """The matrices for a tile of this side, by Toom-Cook interpolation."""
    points = np.array(_POINTS[tile], float)
    others = [np.delete(points, n) for n in range(len(points))]
    scales = (points[:, None] - np.array(others)).prod(axis=1)

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    image = np.vstack([*(np.append(polyfromroots(r), 0) for r in others), polyfromroots(points)])
    return Transforms(image, powers(3) / np.append(scales, 1)[:, None], powers(tile))
