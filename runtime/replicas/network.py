"""A program's collectives, and how the driver's requests for them reach the other replicas."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from ...support.conventions.replicas import Collective, Peers, sent_bytes
from ...support.dtypes import DType
from ..memory import bytes_at


@dataclass(frozen=True)
class CollectiveInfo:
    """One collective of a program, which the driver's requests name by its index."""

    label: str
    kind: str
    """The value of a `Collective`."""

    dtype: DType
    sizes: tuple[int, int]
    """The bytes of the source and of the result."""


@dataclass(frozen=True)
class Network:
    """The collectives of a program, and the number of replicas that it was compiled for."""

    replicas: int = 1
    collectives: tuple[CollectiveInfo, ...] = ()
    channel_register: int = 0

    @property
    def sent_bytes(self) -> int:
        """The bytes that one replica sends, and receives, in a run with each collective once."""
        return sum(
            sent_bytes(Collective(item.kind), max(item.sizes), self.replicas)
            for item in self.collectives
        )

    @cached_property
    def _checksum(self) -> str:
        """A checksum of the collectives, the same however a tensor is split into pieces."""
        tensors = groupby(self.collectives, lambda item: (item.label, item.kind, item.dtype))
        whole = [(key, sum(item.sizes[0] for item in pieces)) for key, pieces in tensors]
        return f"{zlib.crc32(ascii(whole).encode()):08x}"

    def handle(self, peers: Peers, request: Sequence[int]) -> None:
        """Serves a request whose words are a collective's index, its source and its result."""
        number, *addresses = request[:3]
        item = self.collectives[number]
        source, result = (
            bytes_at(*side).view(item.dtype) for side in zip(addresses, item.sizes, strict=True)
        )
        purpose = f"at a collective in the program {self._checksum}"
        peers.exchange(Collective(item.kind), source, result, purpose)
