"""What the native driver and the runtime agree on. Everything is made of 64-bit words."""

from enum import IntEnum


class Opcode(IntEnum):
    """The first word of a row of the step table.

    The driver keeps addresses and loop indices in numbered slots, of which slot 0 holds zero.
    A term is two words, a slot and an offset, and stands for their sum.
    """

    RUN = 0
    """step, vertices, count, then `count` terms: the kernel's address and its arguments."""

    SET = 1
    """slot, term, index slot, scale: `slot = term + index * scale`."""

    JUMP = 2
    """term: goes to that word of the table."""

    LOOP = 3
    """slot, count, target: adds one to the slot, and goes to the target while it is below count."""

    UNLESS = 4
    """term, target: goes to the target if the byte at that address is zero."""

    STOP = 5


class Control(IntEnum):
    """The words that the threads share. Those that change often have a cache line each."""

    THREADS = 0
    WAKE_FD = 1
    CLOSING = 2
    DRAIN = 3
    """The address of the function that claims and runs vertices."""

    ACTIVE = 8
    """Whether a run is under way, so that waiting workers spin and do not sleep."""

    EPOCH = 9
    """Counts the compute sets published."""

    KERNEL = 10
    VERTICES = 11
    ARGUMENTS = 12
    FINISHED = 16
    FAILED = 24
    """Set by a kernel that meets an index out of range. The index and the limit follow."""

    QUEUES = 32
    """From here on, a line per thread: how many vertices of its share are unclaimed."""


WORDS_PER_LINE = 8
WORKSPACE_BYTES = 2 << 20
"""Each thread's private memory. It starts as zeros, and kernels divide it among themselves."""

FIRST_STEP_SLOT = 1
"""The `step` of a `RUN` row counts from this slot, so that each call has steps of its own."""

NO_FAILURE = -1


class Channel(IntEnum):
    """The words through which the driver reaches the IO thread."""

    REQUESTS_FD = 0
    ANSWERS_FD = 1
    OUTSTANDING = 2
    """How many requests have not had their answer read."""


class TransferKind(IntEnum):
    """The last of a request's five words. The first is the number of a remote buffer."""

    LOAD = 0
    """Between them stand a byte offset in the buffer, an address, and a size."""

    STORE = 1
    LOOKUP = 2
    """Between them stand the address of i64 indices, that of the entries, and their count."""


MOST_TRANSFERS = 96
"""So many requests fit the smallest pipe, and neither side ever blocks in a write."""
