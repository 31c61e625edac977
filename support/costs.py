"""The cost model of a typical machine. A plan never depends on the one that it is made on."""

READ_RATE = 2e9
"""Bytes a second from a solid-state disk."""

WRITE_RATE = READ_RATE / 4
TRANSFER_SECONDS = 1e-4
"""The fixed cost of a transfer, however small it is."""

FLOP_RATE = 8e10
"""Floating-point operations a second of one core, in a matmul or a convolution."""

MEMORY_RATE = 1e10
"""Bytes a second that one core reads or writes in any other kernel."""


def disk_seconds(read: float, written: float, transfers: float = 0) -> float:
    return read / READ_RATE + written / WRITE_RATE + transfers * TRANSFER_SECONDS
