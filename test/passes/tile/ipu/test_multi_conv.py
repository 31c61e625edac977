import numpy as np
import pytest

from abele.passes.tile.ipu.multi_conv import divide_tiles


def scaling(work, tiles=100):
    """The cycles of a path that is twice as fast on twice the tiles."""
    return np.r_[np.inf, work / np.arange(1, tiles + 1)]


@pytest.mark.parametrize(
    ("reserved", "back_off", "counts"),
    [
        # The largest may have 80 tiles, and the smallest matches its 100 cycles on 5.
        (10, 0.0, [5, 15, 80]),
        # 1.5 times those cycles take 54 tiles.
        (10, 0.25, [4, 42, 54]),
        (30, 0.0, [3, 57, 40]),
        # The smallest cannot match them on the tile that it is left.
        (1, 0.0, [1, 1, 98]),
    ],
)
def test_the_largest_path_goes_first_and_the_second_largest_last(reserved, back_off, counts):
    small, middle, large = divide_tiles([*map(scaling, (500, 900, 8000))], reserved, back_off)
    assert [len(small), len(middle), len(large)] == counts
    assert [*large, *small, *middle] == list(range(100))


def test_there_is_no_plan_if_a_path_fits_on_none_of_the_tiles_left():
    needy = np.where(np.arange(101) < 30, np.inf, scaling(500))
    assert divide_tiles([needy, scaling(8000)], 10, 0.0) is None
    assert divide_tiles([needy, scaling(8000)], 30, 0.0) == [range(70, 100), range(70)]
