"""How one run is expected to go on a typical machine."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Moment:
    """One of the equal slices of a run."""

    scratch: int
    """The most scratch memory that is in use."""

    computing: float
    reading: float
    writing: float
    """Shares of the slice's time."""

    label: str
    """The node that runs longest in it."""


@dataclass(frozen=True)
class Timeline:
    flops: int
    read_bytes: int
    written_bytes: int
    compute_seconds: float
    disk_seconds: float
    seconds: float
    moments: tuple[Moment, ...]
    traffic: Mapping[str, int]
    """The bytes that are read from and written to each remote variable or buffer."""
