"""A program's collectives, and how the driver's requests for them reach the other replicas."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from ...support.dtypes import DType
from ...support.replicas import Collective, Peers, sent_bytes
from ..memory import bytes_at


@dataclass(frozen=True)
class CollectiveInfo:
    label: str
    kind: str
    """A `Collective`."""

    dtype: DType
    sizes: tuple[int, int]
    """The bytes of its source and of its result."""


@dataclass(frozen=True)
class Network:
    replicas: int = 1
    collectives: tuple[CollectiveInfo, ...] = ()
    channel_slot: int = 0

    @property
    def sent_bytes(self) -> int:
        """What one replica sends, and receives, in a run that takes each collective once."""
        return sum(
            sent_bytes(Collective(item.kind), max(item.sizes), self.replicas)
            for item in self.collectives
        )

    @cached_property
    def _checksum(self) -> str:
        """It is the same however a tensor's all-reduce is cut into pieces."""
        tensors = groupby(self.collectives, lambda item: (item.label, item.kind, item.dtype))
        whole = [(key, sum(item.sizes[0] for item in pieces)) for key, pieces in tensors]
        return f"{zlib.crc32(ascii(whole).encode()):08x}"

    def handle(self, peers: Peers, request: Sequence[int]) -> None:
        number, *addresses = request[:3]
        item = self.collectives[number]
        source, result = (
            bytes_at(*side).view(item.dtype) for side in zip(addresses, item.sizes, strict=True)
        )
        purpose = f"at a collective in the program {self._checksum}"
        peers.exchange(Collective(item.kind), source, result, purpose)
