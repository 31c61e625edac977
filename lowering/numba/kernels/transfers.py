"""The steps that hand transfers to the IO thread, and wait for them."""

from math import prod

from ....runtime.abi import HAS_SEQUEL, MOST_TRANSFERS, Answer, Channel, Control, TransferKind
from ....support.dims import Size
from ....support.dtypes import DTYPE_NAMES
from ..driver import poll_signals
from ..source import SCALAR, Address, KernelOperand, KernelWriter, Launch

_OUTSTANDING = f"channel + {8 * Channel.OUTSTANDING}"
_CONTINUED = f"channel + {8 * Channel.CONTINUED}"


def _wait(k: KernelWriter, condition: str) -> None:
    """Writes the code that reads answers as long as the condition holds."""
    k.write(f"""
        control = errors - {8 * Control.FAILED}
        while {condition}:
            answer = await_byte(peek(channel + {8 * Channel.ANSWERS_FD}))
            if answer >= 0:
                poke({_OUTSTANDING}, peek({_OUTSTANDING}) - 1)
                if answer & {Answer.CONTINUED}:
                    poke({_CONTINUED}, peek({_CONTINUED}) - 1)
                if answer & {Answer.FAILED}:
                    fail(errors, 0, 0)
                    return
            {poll_signals(3)}
            if peek(control + {8 * Control.INTERRUPTED}):
                return
    """)


def wait(channel: Address, allowed: int) -> Launch:
    """The step that sleeps until at most `allowed` of the channel's starts are in flight."""
    k = KernelWriter("wait")
    k.argument("channel", channel)
    _wait(k, f"peek({_OUTSTANDING}) - peek({_CONTINUED}) > {k.argument('allowed', allowed)}")
    return k.launch()


def start(
    channel: Address,
    remote: Address,
    rows: int,
    row: Address,
    span: tuple[int, Size],
    index: KernelOperand | None,
    memory: KernelOperand,
    is_store: bool,
) -> Launch:
    """The step that starts a transfer between `memory` and one row of a remote buffer.

    The row is `row` plus the integer at `index`. The register of `remote` holds the buffer's
    number. `span` gives the bytes of a row, and how many of them come before those that move.
    """
    k = KernelWriter("start")
    size = memory.layout.size * memory.dtype.itemsize
    kind = int(TransferKind.STORE if is_store else TransferKind.LOAD)
    k.declare(channel=channel, remote=remote, rows=rows, row=row, memory=memory.address, size=size)
    k.declare(row_size=span[0], skipped=span[1], kind=kind)
    if index is not None:
        type, address = f'"1x{DTYPE_NAMES[index.dtype]}"', k.argument("index", index.address)
        k.write(f"row += scalar(load({type}, {address}, 0, 1))")
    k.write("""
        if not within(row, rows):
            fail(errors, row, rows)
            return
    """)
    send_request(k, "remote, row * row_size + skipped, memory, size, kind")
    return k.launch()


def start_spans(
    channel: Address,
    remote: Address,
    offset: Size,
    spans: KernelOperand,
    memory: KernelOperand,
    is_store: bool,
) -> Launch:
    """The step that starts a transfer of some spans of the row at `offset` in a remote buffer.

    Each takes a request, unless it starts within or at the end of those just before it.
    """
    k, (entries, *entry) = KernelWriter("start_spans"), memory.shape
    ends, size = k.operand("spans", spans), prod(entry) * memory.dtype.itemsize
    kind = int(TransferKind.STORE if is_store else TransferKind.LOAD)
    k.declare(channel=channel, remote=remote, offset=offset, memory=memory.address, kind=kind)
    k.declare(entries=entries, size=size, count=spans.shape[0])
    request = "offset + first * size, memory + first * size, (last - first) * size, kind"
    k.write("first, last = 0, 0")
    with k.block("for n in range(count)"):
        for axis, end in enumerate(["low", "high"]):
            k.write(f"""
                {end} = scalar({ends.load(["n", str(axis)], SCALAR)})
                if not within({end}, entries + 1):
                    fail(errors, {end}, entries)
                    return
            """)
        with k.block("if low < high and not first <= low <= last"):
            with k.block("if first < last"):
                send_request(k, f"remote + {HAS_SEQUEL}, {request}")
                k.write(f"poke({_CONTINUED}, peek({_CONTINUED}) + 1)")
            k.write("first, last = low, low")
        k.write("if low < high:\n    last = greatest(last, high)")
    send_request(k, f"remote, {request}")
    return k.launch()


def lookup(
    channel: Address, remote: Address, entries: int, memory: KernelOperand, indices: KernelOperand
) -> Launch:
    """The step that checks the indices, has the IO thread fetch their entries, and waits for it."""
    k = KernelWriter("lookup")
    k.declare(channel=channel, remote=remote, entries=entries, indices=indices.address)
    k.declare(count=indices.layout.size, memory=memory.address)
    k.write("""
        for n in range(count):
            index = peek(indices + 8 * n)
            if not within(index + entries, 2 * entries):
                fail(errors, index, entries)
                return
    """)
    send_request(k, f"remote, indices, memory, count, {int(TransferKind.LOOKUP)}")
    _wait(k, f"peek({_OUTSTANDING})")
    return k.launch()


def send_request(k: KernelWriter, request: str) -> None:
    """Writes the code that sends five words to a request thread, once the queue has room."""
    _wait(k, f"peek({_OUTSTANDING}) >= {MOST_TRANSFERS}")
    k.write(f"""
        send(peek(channel + {8 * Channel.REQUESTS_FD}), {request})
        poke({_OUTSTANDING}, peek({_OUTSTANDING}) + 1)
    """)
