"""The reserves that a budget holds beside the tensors, and the capacity that this leaves them.

These are fixed amounts, so that a plan never depends on the state of the process that makes it.
What grows with a graph is counted by `compiler/footprint.py`.
"""

from collections.abc import Iterable

from ..runtime.abi import WORKSPACE_BYTES
from ..runtime.executable import Executable
from ..runtime.native import LINKER_BYTES
from ..runtime.storage.disk import STAGING_BYTES
from ..runtime.storage.remote import CHUNK_BYTES
from ..support.sizes import MIB, round_up
from ..support.system.cpu import usable_cores
from .options import Options, budget_of

PYTHON = "Python and libraries"
INTERPRETER = 60 * MIB
"""Python, NumPy, abele itself, and loaded programs up to `PROGRAM_ALLOWANCE`."""

IO_BUFFERS = STAGING_BYTES + CHUNK_BYTES

REPLICA = 40 * MIB
"""One replica's MPI, its buffers, and its share of the process that started them all."""

CHILD = 168 * MIB
"""A child process that runs Numba, or the passes on any but a large graph."""

COMPILER = CHILD - IO_BUFFERS
"""A child's share of the tensors' capacity. The IO buffers are given back while it runs."""

LINKER = LINKER_BYTES - IO_BUFFERS
"""The linker's share of the capacity, which is all that a program from the cache needs of it."""

KERNELS_UNTIL = 120 * MIB
"""The size at which a child that compiles kernels starts on no further one."""

LLVM_PAGES = 34 * MIB
"""The least of LLVM's code that such a child has paged in, which the next kernel needs again."""

_KERNELS_FOR_A_CHILD = 12
"""The kernels that are worth the start of one more child."""

_THREADS_AT_ONCE = 4
"""Threads are counted in groups, so that nearby numbers of them share a plan and its bits."""

_STACK = 128 << 10
"""The stack and the heap that a worker touches. `INTERPRETER` covers the first group's."""


def workspace_bytes(options: Options) -> int:
    threads = round_up(options.threads or usable_cores(), _THREADS_AT_ONCE)
    return threads * WORKSPACE_BYTES + (threads - _THREADS_AT_ONCE) * _STACK


def fixed_parts(options: Options) -> dict[str, int]:
    workspaces = workspace_bytes(options)
    return {PYTHON: INTERPRETER, "threads": workspaces, "IO buffers": IO_BUFFERS}


def baseline(options: Options) -> int:
    """The bytes that a session has in memory beside its tensors."""
    return sum(fixed_parts(options).values())


def capacity_of(options: Options) -> int | None:
    """The bytes that the budget leaves for tensors of any kind, or for a compiler."""
    return None if (memory := budget_of(options)) is None else memory - baseline(options)


def kernel_workers(options: Options, kernels: int, room: int) -> int:
    """The number of children that compile so many kernels at once, within `room` bytes."""
    cores = min(options.threads or usable_cores(), usable_cores())
    return max(min(cores, kernels // _KERNELS_FOR_A_CHILD, room // CHILD), 1)


def export_bytes(graph_bytes: int) -> int:
    """The memory for the parts of an export, and their copies on the way through the cache."""
    return 4 * graph_bytes


def tokenizing_bytes(tokenizer_bytes: int) -> int:
    """The share of the tensors' capacity that a child takes while it loads a tokenizer."""
    return INTERPRETER + tokenizer_bytes + min(tokenizer_bytes, COMPILER) - IO_BUFFERS


def resident_compiler(executables: Iterable[Executable]) -> int:
    """The bytes of the passes and Numba in a session's own process, as without a budget."""
    return 160 * MIB + max(len(executable.steps) for executable in executables) * (32 << 10)
