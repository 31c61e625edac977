"""The commands' output: errors, notes, tables and progress. Names are always plain text."""

import gc
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from shutil import get_terminal_size

from ..support.errors import Error
from ..support.interrupts import Terminated
from ..support.messages import reason
from ..support.progress import listening, report

EXIT_NO_MEMORY = 77
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_QUIET_SECONDS = 1.0
_ESTIMATE_SECONDS = 3600
"""The window from which the time left is estimated. It must hold two of the slowest steps."""


def printable(text: str) -> str:
    """Escapes the characters with which a name could steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(program: str, kind: str, message: str) -> None:
    """Prints `program: kind: message` to standard error."""
    lines = "\n".join(printable(line) for line in message.split("\n"))
    report("")
    # After SIGHUP there may be no terminal to print to.
    with suppress(OSError):
        print(f"{program}: {kind}: {lines}", file=sys.stderr)


def note(*messages: str) -> None:
    for message in messages:
        say("abele", "note", message)


def warn(message: str) -> None:
    say("abele", "warning", message)


@contextmanager
def _saying_warnings(program: str) -> Generator[None]:
    """Prints each warning in the block once, in one line, without Python's source location."""
    said: set[str] = set()

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(program, "warning", str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        yield


def _open_standard_streams() -> None:
    """Puts the null device in the place of each closed stream, so that no file gets its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        name, mode = (("stdin", "r"), ("stdout", "w"), ("stderr", "w"))[descriptor]
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
    os.close(descriptor)


def exit_code_of(program: str, command: Callable[[], None]) -> int:
    """Runs a command and returns its exit code. A user's or the system's error is one message."""
    # The collector would otherwise spend a fifth of a compilation walking the IR over and over.
    gc.set_threshold(20_000)
    _open_standard_streams()
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        # The terminal's encoding may lack some characters of a name or of an answer.
        reconfigure(errors="backslashreplace")
    try:
        with _saying_warnings(program):
            command()
        sys.stdout.flush()
    except Error as error:
        say(program, "error", str(error))
        return error.exit_code
    except MemoryError as error:
        say(program, "error", f"out of memory ({reason(error)}); use a smaller batch")
        return EXIT_NO_MEMORY
    except Terminated as error:
        say(program, "error", f"stopped by {error}")
        return error.exit_code
    except KeyboardInterrupt:
        say(program, "error", "interrupted")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        say(program, "error", place + reason(error))
        return Error.exit_code
    return 0


def show(text: str = "") -> None:
    print(printable(text))


def table_lines(alignments: str, rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    """The lines of a table whose columns are each aligned by `<` or `>`.

    Nothing wraps, so that grep finds any name.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    columns = (zip(row, alignments, widths, strict=True) for row in cells)
    return [
        indent + "  ".join(f"{cell:{side}{width}}" for cell, side, width in row).rstrip()
        for row in columns
    ]


def show_table(alignments: str, rows: Sequence[Sequence[str]], indent: str = "  ") -> None:
    for line in table_lines(alignments, rows, indent):
        show(line)


@contextmanager
def showing_activity() -> Generator[None]:
    """Keeps a line on a terminal that says what the compiler does, once the user has waited."""
    start, is_shown = time.monotonic(), False

    def show_activity(activity: str) -> None:
        nonlocal is_shown
        seconds = time.monotonic() - start
        line = f"abele: {activity} ({seconds:.0f} s)" * bool(activity and seconds > _QUIET_SECONDS)
        if line or is_shown:
            with suppress(OSError):
                width = get_terminal_size().columns - 1
                print(f"\r{line[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
        is_shown = bool(line)

    with listening(show_activity) if sys.stderr.isatty() else nullcontext():
        yield


@contextmanager
def progress(batches: int, done: int = 0) -> Generator[Callable[[str], None]]:
    """Yields a function to call with a caption after each batch. A terminal shows a bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return

    from rich import progress as bars
    from rich.console import Console

    bar = bars.Progress(
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        speed_estimate_period=_ESTIMATE_SECONDS,
    )
    task = bar.add_task("compiling", total=batches, completed=done)
    timer = threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        with listening(lambda activity: bar.update(task, description=activity or None)):
            yield lambda caption: bar.update(task, advance=1, description=caption)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            # A terminal that has hung up must not hide why the work stopped.
            with suppress(OSError):
                bar.stop()
