"""Makes `fork` safe beside other threads, none of which exists in the child.

A fork waits for the work that would leave shared structures half changed. It does not wait for
runs, so the child replaces the locks that they hold.
"""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from operator import attrgetter
from threading import RLock, local
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

from ..support.interrupts import handlers_deferred

_T = TypeVar("_T")

_LIBRARY_LOCKS = {
    "numba.core.compiler_lock": "global_compiler_lock",
    "llvmlite.binding.ffi": "lib._lock",
}
"""The locks that the application's own use of these libraries takes too, in their order."""


class _Gate:
    """A readers-writer lock with a mutex for each thread. Its writer is the thread that forks."""

    def __init__(self) -> None:
        self._own, self._all, self._joining = local(), WeakSet[RLock](), RLock()

    def __call__(self) -> AbstractContextManager[object]:
        if not hasattr(self._own, "lock"):
            with self._joining:
                self._all.add(lock := RLock())
                self._own.lock = lock
        return self._own.lock

    def close(self, stack: ExitStack) -> None:
        """Waits for the threads that are inside, and keeps all out until `stack` unwinds."""
        stack.enter_context(self._joining)
        for lock in list(self._all):
            stack.enter_context(lock)


no_fork = _Gate()
"""A block that no other thread's fork divides. It must not wait for a lock of a session."""

no_fork_in_transfer = _Gate()
"""The same for one direct read or write, which a fork may corrupt (open(2), on `O_DIRECT`).

A thread in `no_fork` may wait for the IO thread, so this gate is the later one to close.
"""

_forking = local()
_repairs = WeakKeyDictionary[Any, Callable[[Any], None]]()


def after_fork(owner: _T, repair: Callable[[_T], None]) -> None:
    """Has each forked child call `repair(owner)` first of all, for as long as `owner` lives."""
    _repairs[owner] = repair


def _before() -> None:
    _forking.held = held = ExitStack()
    # An exception here would not stop the fork.
    with handlers_deferred():
        no_fork.close(held)
        no_fork_in_transfer.close(held)
        for module, name in _LIBRARY_LOCKS.items():
            if hasattr(library := sys.modules.get(module), name.partition(".")[0]):
                held.enter_context(attrgetter(name)(library))


def _in_parent() -> None:
    _forking.held.close()


def _in_child() -> None:
    _forking.held.close()
    for owner, repair in list(_repairs.items()):
        repair(owner)


# These lock themselves for a fork, and a compiling thread may need them. The hook that is
# registered last runs first, so ours has done its waiting by then.
for _module in ("logging", "concurrent.futures.thread"):
    import_module(_module)
os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
