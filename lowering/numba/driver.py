"""The native driver. One thread walks the step table, and all claim vertices.

Each thread has a queue with an equal, contiguous share of a step's vertices, so that it meets
the same rows from step to step. One that runs dry takes from the others. A claim holds the step
open, so whoever has made one reads a stable description of the work.
"""

from time import CLOCK_MONOTONIC

from ...runtime.abi import (
    FIRST_STEP_REGISTER,
    NO_FAILURE,
    POLL_SECONDS,
    WORDS_PER_LINE,
    WORKSPACE_NOTE,
    Control,
    Opcode,
    SizeOperation,
)
from ...support.system.cpu import COARSE_CLOCK
from .source import Kernel

_SPINS = 100
"""The turns that a waiting thread spins before it yields, as threads may share a core."""

_NEXT_POLL = f"clock({COARSE_CLOCK}) + {int(POLL_SECONDS * 1e9)}"


def _at(word: Control) -> str:
    return f"control + {8 * word}"


def _queue(thread: str) -> str:
    return f"{_at(Control.QUEUES)} + {thread} * {8 * WORDS_PER_LINE}"


def _term(register: str, offset: str) -> str:
    return f"peek(registers + 8 * {register}) + {offset}"


def poll_signals(depth: int) -> str:
    """The code, `depth` blocks deep, by which the leading thread lets signal handlers run."""
    lines = [
        f"if peek({_at(Control.POLL)}) and clock({COARSE_CLOCK}) > peek({_at(Control.POLL_AT)}):",
        f"    if not acquire({_at(Control.INTERRUPTED)}):",
        f"        invoke(peek({_at(Control.POLL)}))",
        f"    poke({_at(Control.POLL_AT)}, {_NEXT_POLL})",
    ]
    return ("\n" + "    " * depth).join(lines)


DRAIN = Kernel(
    "drain",
    ("control", "workspace", "thread"),
    f"""
    threads, finished, is_leader = peek({_at(Control.THREADS)}), 0, thread == 0
    poke(workspace + {WORKSPACE_NOTE}, 0)
    for _ in range(threads):
        while acquire({_queue("thread")}) > 0:
            left = fetch_add({_queue("thread")}, -1)
            if left > 0:
                vertex = divide((thread + 1) * peek({_at(Control.VERTICES)}), threads)[0] - left
                kernel, args = peek({_at(Control.KERNEL)}), peek({_at(Control.ARGUMENTS)})
                if not acquire({_at(Control.INTERRUPTED)}):
                    invoke(kernel, args, vertex, workspace, {_at(Control.FAILED)})
                if is_leader:
                    {poll_signals(5)}
                finished += 1
        thread = thread + 1 if thread + 1 < threads else 0
    if finished:
        fetch_add({_at(Control.FINISHED)}, finished)
    """,
)
"""The loop that claims and runs a step's vertices: from the thread's own queue, then the others."""

FOLLOW = Kernel(
    "follow",
    ("control", "workspace", "thread"),
    f"""
    seen = 0
    while not acquire({_at(Control.CLOSING)}):
        await_byte(peek({_at(Control.WAKE_FD)}))
        spins = 0
        while acquire({_at(Control.ACTIVE)}):
            epoch = acquire({_at(Control.EPOCH)})
            if epoch == seen:
                spins = wait(spins, {_SPINS})
            else:
                seen, spins = epoch, 0
                invoke(peek({_at(Control.DRAIN)}), control, workspace, thread)
    """,
)
"""The main loop of a worker thread, which sleeps between runs and joins each published step."""

LEAD = Kernel(
    "lead",
    ("control", "workspace", "table", "start", "registers", "args", "seconds", "poll"),
    f"""
    threads, row = peek({_at(Control.THREADS)}), table + 8 * start
    poke({_at(Control.FAILED)}, 0)
    poke({_at(Control.INTERRUPTED)}, 0)
    poke({_at(Control.POLL)}, poll)
    poke({_at(Control.POLL_AT)}, {_NEXT_POLL})
    while True:
        opcode, a, b, c = unpack(row, 4)
        if opcode == {Opcode.SIZE}:  # SIZE
            x, y, dy, z, dz = unpack(row + 32, 5)
            x, y, z = {_term("c", "x")}, {_term("y", "dy")}, {_term("z", "dz")}
            if b == {SizeOperation.MULTIPLY_ADD}:
                x = x * y + z
            elif b == {SizeOperation.FLOORDIV}:
                y = greatest(y, 1)
                x = divide(x, y)[0] if x >= 0 else -divide(y - 1 - x, y)[0]
            elif b == {SizeOperation.PICK}:
                x = either(x, y, z)
            elif b == {SizeOperation.LOAD}:
                x = peek(x)
            else:
                x = either(b - {SizeOperation.MIN}, greatest(x, y), least(x, y))
            poke(registers + 8 * a, x)
            row += 72
        elif opcode == {Opcode.RUN}:  # RUN
            step = peek(registers + {8 * FIRST_STEP_REGISTER}) + a
            vertices = {_term("c", "peek(row + 32)")}
            terms, row = row + 40, row + 40 + 16 * b
            if vertices <= 0:
                continue
            began = clock({CLOCK_MONOTONIC}) if seconds else 0
            for n in range(b):
                register, offset = unpack(terms + 16 * n, 2)
                poke(args + 8 * n, {_term("register", "offset")})
            if vertices == 1 or threads == 1:
                poke(workspace + {WORKSPACE_NOTE}, 0)
                for vertex in range(vertices):
                    invoke(peek(args), args + 8, vertex, workspace, {_at(Control.FAILED)})
                    {poll_signals(5)}
                    if peek({_at(Control.INTERRUPTED)}):
                        break
            else:
                if not peek({_at(Control.ACTIVE)}):
                    release({_at(Control.ACTIVE)}, 1)
                    for _ in range(1, threads, 8):  # Each byte of a word wakes a worker.
                        send(peek({_at(Control.ALARM_FD)}), 0)
                poke({_at(Control.KERNEL)}, peek(args))
                poke({_at(Control.ARGUMENTS)}, args + 8)
                poke({_at(Control.VERTICES)}, vertices)
                poke({_at(Control.FINISHED)}, 0)
                for n in range(threads):
                    first = divide(n * vertices, threads)[0]
                    release({_queue("n")}, divide((n + 1) * vertices, threads)[0] - first)
                release({_at(Control.EPOCH)}, peek({_at(Control.EPOCH)}) + 1)
                invoke(peek({_at(Control.DRAIN)}), control, workspace, 0)
                spins = 0
                while acquire({_at(Control.FINISHED)}) != vertices:
                    spins = wait(spins, {_SPINS})
            if seconds:
                spent = splat("1xf64", (clock({CLOCK_MONOTONIC}) - began) * 1e-9)
                total = addf(load("1xf64", seconds + 8 * step, 8, 1), spent)
                store("1xf64", seconds + 8 * step, 8, 1, total)
            if peek({_at(Control.FAILED)}) or peek({_at(Control.INTERRUPTED)}):
                return step
        elif opcode == {Opcode.SET}:  # SET
            index, scale = unpack(row + 32, 2)
            poke(registers + 8 * a, {_term("b", "c")} + peek(registers + 8 * index) * scale)
            row += 48
        elif opcode == {Opcode.JUMP}:  # JUMP
            row = table + 8 * ({_term("a", "b")})
        elif opcode == {Opcode.LOOP}:  # LOOP
            poke(registers + 8 * a, peek(registers + 8 * a) + 1)
            goes_on = peek(registers + 8 * a) < {_term("b", "c")}
            row = table + 8 * peek(row + 32) if goes_on else row + 40
        elif opcode == {Opcode.UNLESS}:  # UNLESS
            holds = scalar(load("1xi1", {_term("a", "b")}, 1, 1))
            row = row + 32 if holds else table + 8 * c
        else:
            return {NO_FAILURE}
    """,
)
"""The interpreter of the step table. It returns the step at which it gave up, or `NO_FAILURE`."""
