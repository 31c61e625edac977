"""The IPUs that a program can be mapped onto, by their published figures."""

from dataclasses import dataclass

from .errors import OptionError

HOST = "host"

MOST_IPUS = 64
MOST_WORKERS = 64
_LEAST_IO_TILES = 32


@dataclass(frozen=True)
class ChipSpec:
    """The figures of one generation of IPU. Rates are peak multiply-adds per tile and cycle."""

    tiles: int
    tile_bytes: int
    hertz: float
    half_rate: int
    float_rate: int
    workers: int = 6
    exchange_bytes: int = 4
    """The bytes that a tile can send in a cycle, and also the bytes that it can receive."""


CHIP_SPECS = {
    "ipu-mk1": ChipSpec(1216, 256 << 10, 1.6e9, half_rate=32, float_rate=8),
    "ipu-mk2": ChipSpec(1472, 624 << 10, 1.33e9, half_rate=64, float_rate=16),
}


@dataclass(frozen=True)
class Chip:
    """The hardware of one device of a program: some IPUs, with consecutively numbered tiles."""

    target: str
    tiles_per_ipu: int
    workers: int
    ipus: int = 1
    io_tiles: int = 0
    """The number of last tiles that hold only the data of transfers, and do no other work."""

    @staticmethod
    def of(
        target: str,
        tiles_per_ipu: int | None = None,
        workers: int | None = None,
        ipus: int = 1,
        io_tiles: int = 0,
    ) -> "Chip":
        """Makes a chip and checks it. None stands for the count that the real one has."""
        spec = _spec(target)
        tiles_per_ipu = spec.tiles if tiles_per_ipu is None else tiles_per_ipu
        workers = spec.workers if workers is None else workers
        chip = Chip(target, tiles_per_ipu, workers, ipus, io_tiles)
        chip.check()
        return chip

    @property
    def spec(self) -> ChipSpec:
        return _spec(self.target)

    @property
    def tiles(self) -> int:
        return self.ipus * self.tiles_per_ipu

    def tile_set(self, for_io: bool = False) -> range:
        """The compute tiles; or with `for_io` the IO tiles, if there are any."""
        border = self.tiles - self.io_tiles
        return range(border, self.tiles) if for_io and self.io_tiles else range(border)

    def check(self) -> None:
        for what, count, most in (
            ("tiles for each IPU", self.tiles_per_ipu, self.spec.tiles),
            ("workers for each tile", self.workers, MOST_WORKERS),
            ("IPUs", self.ipus, MOST_IPUS),
        ):
            if not 1 <= count <= most:
                raise OptionError(f"{self.target} takes from 1 to {most} {what}, got {count}")
        io_tiles = self.io_tiles
        if io_tiles and (io_tiles % 2 or not _LEAST_IO_TILES <= io_tiles < self.tiles):
            raise OptionError(
                f"on {self.target}, io_tiles must be 0, or even, at least {_LEAST_IO_TILES} and "
                f"below the {self.tiles} tiles of a device, got {io_tiles}"
            )


def _spec(target: str) -> ChipSpec:
    if target not in CHIP_SPECS:
        raise OptionError(f"the chip must be {' or '.join(CHIP_SPECS)}, got {target!r}")
    return CHIP_SPECS[target]


@dataclass(frozen=True)
class Estimate:
    """The cycles of one run, worked out from published rates, and the bytes of the fullest tile."""

    compute: int
    exchange: int
    sync: int
    fullest_tile: int

    @property
    def cycles(self) -> int:
        return self.compute + self.exchange + self.sync
