"""The session's only way to the compiler: calls that run in this process, or in a child.

Each function that imports a compiler does so when it is called, since a session that is warm or
has a budget must never load one.
"""

import gc
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, TypeAlias, TypeVar

from ..protocol.adapter import Adapter
from ..protocol.reserves import LLVM_PAGES
from ..protocol.service import CompilerService
from ..support.errors import Error, ModelError, OptionError, UnsupportedError
from ..support.messages import listed
from ..support.plugins import SCRIPT_NAMES
from ..support.progress import report
from ..support.system.memory import release_memory, resident_bytes
from .child import Child

if TYPE_CHECKING:
    from ..compiler.driver import Compiler

_GC_THRESHOLD = 20_000

_P = ParamSpec("_P")
_T = TypeVar("_T")

ServiceMethod: TypeAlias = Callable[Concatenate[CompilerService, _P], _T]
"""A method of `CompilerService`, by which a call is checked on both sides of the boundary."""

_UNKNOWN_TO_CHILD = (
    "under a budget, or when memory is short, a child process compiles, and it lacks what this "
    "script has registered ({}); install that as a plugin, in the entry point group abele.plugins"
)

_opened: "dict[Path, Compiler]" = {}
"""In a child, the compiler that its first call has opened."""


class ModelFile(NamedTuple):
    """A model as a child can open it."""

    path: Path
    name: str
    """What messages call it. The path may be that of a copy which the user has never heard of."""

    is_ir: bool = False
    descriptors: tuple[int, ...] = ()
    """The open files that a process must have for the path to lead to the model."""

    adapter: Adapter | None = None


@contextmanager
def collecting_rarely() -> Generator[None]:
    """Keeps the garbage collector from walking the compiler's libraries and the IR over and over.

    Among threads, only the one that raised the threshold lowers it again.
    """
    before = gc.get_threshold()
    if is_low := 0 < before[0] < _GC_THRESHOLD:
        gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        if is_low:
            gc.set_threshold(*before)


def open_compiler(
    origin: object, is_ir: bool = False, adapter: Adapter | None = None
) -> "Compiler":
    from ..compiler.driver import Compiler
    from ..frontend.opening import open_source

    source = open_source(origin, is_ir)
    source.adapter = adapter
    return Compiler(source)


def ask(
    compiler: CompilerService, method: ServiceMethod[_P, _T], *args: _P.args, **kwargs: _P.kwargs
) -> _T:
    return getattr(compiler, method.__name__)(*args, **kwargs)


def ask_child(
    child: Child,
    file: ModelFile,
    limit: int | None,
    room: int,
    method: ServiceMethod[_P, _T],
    *args: _P.args,
    **kwargs: _P.kwargs,
) -> _T:
    """Calls the method of the file's compiler in a child. `Child.call` takes the two sizes."""
    try:
        return child.call(partial(_answer, file, method, *args, **kwargs), limit, room)
    except Error as error:
        error.args = (str(error).replace(str(file.path), file.name),)
        if SCRIPT_NAMES and isinstance(error, ModelError | OptionError | UnsupportedError):
            error.args = (f"{error}\n{_UNKNOWN_TO_CHILD.format(listed(sorted(SCRIPT_NAMES)))}",)
        raise


def _answer(
    file: ModelFile, method: ServiceMethod[_P, _T], *args: _P.args, **kwargs: _P.kwargs
) -> _T:
    """The child's side of `ask_child`."""
    if file.path not in _opened:
        gc.set_threshold(_GC_THRESHOLD)
        release_memory()
        _opened[file.path] = open_compiler(file.path, file.is_ir, file.adapter)
        gc.freeze()
    gc.collect()
    release_memory()
    return ask(_opened[file.path], method, *args, **kwargs)


def compile_kernels(jobs: Sequence[bytes]) -> dict[str, bytes]:
    """The object code of kernel jobs by symbol, from this process."""
    from ..lowering.numba.jobs import run_job

    codes: dict[str, bytes] = {}
    for job in jobs:
        report_kernels(len(codes), len(jobs))
        codes |= run_job(job)
    return codes


def compile_kernel_in_child(job: bytes, until: int) -> tuple[dict[str, bytes], bool]:
    """A job's object code, and whether this child of a `KernelPool` has room for another."""
    gc.set_threshold(_GC_THRESHOLD)
    from ..lowering.numba.jobs import import_numba, run_job

    if "numba" not in sys.modules:
        import_numba()
    codes = run_job(job)
    # LLVM's code stays paged in while there is room: releasing it costs as much as a small kernel.
    if resident_bytes() < until + LLVM_PAGES:
        return codes, True
    gc.collect()
    release_memory()
    return codes, resident_bytes() < until


def report_kernels(done: int, total: int) -> None:
    report(f"compiling kernel {done + 1} of {total}")
