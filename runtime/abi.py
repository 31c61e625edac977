"""The binary interface between the native driver and the runtime, all in 64-bit words."""

from enum import IntEnum, IntFlag


class Opcode(IntEnum):
    """The instruction set of the step table: the first word of each row.

    The driver keeps addresses, sizes and loop indices in numbered registers, of which register 0
    holds zero. A term is two words, a register and an offset, and stands for their sum. Each
    member's docstring lists the words that follow it.
    """

    RUN = 0
    """step, count, term for the vertices, then `count` terms: the kernel and its arguments."""

    SET = 1
    """register, term, index register, scale: `register = term + index * scale`."""

    JUMP = 2
    """term: goes to that word of the table."""

    LOOP = 3
    """register, term, target: goes to the target if `++register < term`."""

    UNLESS = 4
    """term, target: goes to the target if the byte at that address is zero."""

    STOP = 5
    SIZE = 6
    """register, operation, three terms: sets the register to a `SizeOperation` of the terms."""


class SizeOperation(IntEnum):
    """The operation that a `SIZE` row applies to its terms `x`, `y` and `z`."""

    MULTIPLY_ADD = 0
    """`x * y + z`."""

    FLOORDIV = 1
    """`x // max(y, 1)`."""

    MIN = 2
    MAX = 3
    PICK = 4
    """`y if x else z`."""

    LOAD = 5
    """The word at the address `x`."""


class Control(IntEnum):
    """Indices into the control block that the worker threads share.

    The words that change often have a cache line each.
    """

    THREADS = 0
    WAKE_FD = 1
    CLOSING = 2
    DRAIN = 3
    """The address of the function that claims and runs vertices."""

    POLL = 4
    """The address of the callback that runs Python's signal handlers, or 0 if they must wait."""

    POLL_AT = 5
    """The time at which the leading thread is next to call it."""

    ALARM_FD = 6
    """The write end of the pipe `WAKE_FD`, on which workers sleep."""

    ACTIVE = 8
    """Whether the run under way has woken the workers, so that they spin and do not sleep."""

    EPOCH = 9
    """The number of compute sets published so far."""

    KERNEL = 10
    VERTICES = 11
    ARGUMENTS = 12
    FINISHED = 16
    FAILED = 24
    """A flag set by a kernel that meets an index out of range. The index and the limit follow."""

    INTERRUPTED = 27
    """A flag set once a signal handler has raised. The step's other vertices are then skipped."""

    QUEUES = 32
    """The work queues, a cache line per thread, each with its count of unclaimed vertices."""


WORDS_PER_LINE = 8
WORKSPACE_NOTE = 4096
"""The offset in a workspace of a word that is 0 at a thread's first vertex of each step.

A kernel may note there what the workspace holds, for the thread's next vertex of the same step.
"""

WORKSPACE_BYTES = 2 << 20
"""The size of each thread's private memory, which starts as zeros and which kernels share out."""

FIRST_STEP_REGISTER = 1
"""The register that is added to a `RUN` row's `step`, so that each call has steps of its own."""

NO_FAILURE = -1


class Channel(IntEnum):
    """Indices into the block through which the driver reaches a request thread."""

    REQUESTS_FD = 0
    ANSWERS_FD = 1
    OUTSTANDING = 2
    """The number of requests whose answer has not been read."""

    CONTINUED = 3
    """The number of those that are marked `HAS_SEQUEL`."""


HAS_SEQUEL = 1 << 32
"""The mark, in a request's first word, that the next request belongs to the same transfer."""


class Answer(IntFlag):
    """The bits of the byte with which a request thread answers."""

    FAILED = 1
    CONTINUED = 2
    """The request was marked `HAS_SEQUEL`."""


class TransferKind(IntEnum):
    """The kind of a request to the IO thread.

    A request has five words: the number of a remote buffer, three operands, and its kind.
    """

    LOAD = 0
    """The operands, as for `STORE`, are a byte offset in the buffer, an address, and a size."""

    STORE = 1
    LOOKUP = 2
    """The operands are the address of i64 indices, the address of the entries, and their count."""


MOST_TRANSFERS = 96
"""The most requests in flight. They fit the smallest pipe, so no write to it ever blocks."""

POLL_SECONDS = 0.1
"""The time between two calls of `Control.POLL`, and the longest sleep in a wait for an answer."""
