"""The loader of plugins, with their dialects and passes, and the messages about their faults."""

import traceback
import warnings
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import EntryPoint
from inspect import ismodule
from pathlib import Path
from typing import Literal, TypeVar

from xdsl.ir import Dialect, Operation
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.exceptions import DiagnosticException

from ..support.dims import Undecided
from ..support.errors import CompilerWarning, Error
from ..support.messages import reason
from ..support.plugins import HOST_PACKAGES, PLUGIN_GROUP, installed_plugins, package_of

_T = TypeVar("_T")

PLUGIN_OPS: dict[str, type[Operation]] = {}
PLUGIN_PASSES: dict[str, type[ModulePass]] = {}
"""The passes that `abele.extend` has registered, by name. `PLUGIN_OPS` has the ops."""

OpEntry = Literal["reference semantics", "gradient rule", "batch rule", "kernel or decomposition"]

_ARGUMENTS: dict[OpEntry, str] = {
    "reference semantics": "semantics=",
    "gradient rule": "gradient= or decomposition=",
    "batch rule": "batch=",
    "kernel or decomposition": "kernel= or decomposition=",
}


def is_from_plugin(kind: type) -> bool:
    return package_of(kind.__module__) not in HOST_PACKAGES


def missing_entry(op: Operation, entry: OpEntry) -> str:
    """The message that an op lacks an entry in a table, with where a plugin adds it."""
    remedy = f"; give it one with {_ARGUMENTS[entry]} in abele.extend.register_op"
    return f"{op.name} has no {entry}{remedy if is_from_plugin(type(op)) else ''}"


@contextmanager
def running_plugin_code(what: str) -> Generator[None]:
    """Reports a crash in the block as one line, with the place in the plugin's code."""
    try:
        yield
    except (Error, DiagnosticException, MemoryError, Undecided):
        raise
    except Exception as error:
        raise Error(f"{what} failed: {_described(error)}") from error


def _described(error: BaseException) -> str:
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = package_of(frame.f_globals.get("__name__", ""))
        if package not in (*HOST_PACKAGES, "contextlib", "importlib", "numpy"):
            place = f" ({Path(frame.f_code.co_filename).name}:{line})"
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return f"{kind}{reason(error)}{place}"


def _warn(entry: EntryPoint, fault: str) -> None:
    warnings.warn(
        f"the plugin {entry.name!r} ({entry.value}) {fault}", CompilerWarning, stacklevel=2
    )


@cache
def load_plugins() -> dict[EntryPoint, Universe]:
    """Imports each installed plugin, and gives the universes of those that use xDSL's entry point.

    A plugin that fails is a warning, since a model that does not need it still compiles.
    """
    universes: dict[EntryPoint, Universe] = {}
    for entry in installed_plugins():
        try:
            loaded = entry.load()
        except (Exception, SystemExit) as error:
            _warn(entry, f"failed to load: {_described(error)}")
            continue
        if entry.group == PLUGIN_GROUP:
            if not ismodule(loaded):
                _warn(entry, "must name a module, which registers its ops as it is imported")
        elif isinstance(loaded, Universe):
            universes[entry] = loaded
        else:
            _warn(entry, "must name an xdsl.universe.Universe")
    return universes


def registered_universe() -> Universe:
    """The dialects and passes from `abele.extend`, but for those in a plugin's own universe."""
    own = load_plugins().values()
    dialects: dict[str, list[type[Operation]]] = {}
    for name, kind in PLUGIN_OPS.items():
        dialects.setdefault(Dialect.split_name(name)[0], []).append(kind)
    return Universe(
        all_dialects={
            name: partial(Dialect, name, ops)
            for name, ops in dialects.items()
            if not any(name in universe.all_dialects for universe in own)
        },
        all_passes={
            name: partial(PLUGIN_PASSES.__getitem__, name)
            for name in PLUGIN_PASSES
            if not any(name in universe.all_passes for universe in own)
        },
    )


def with_plugins(*hosts: Universe) -> Universe:
    """The union of these universes and those of all plugins. A name stays with its first owner."""
    merged = Universe()
    sources = [*((None, host) for host in (*hosts, registered_universe())), *load_plugins().items()]
    for entry, universe in sources:
        _merge(merged.all_dialects, universe.all_dialects, entry)
        _merge(merged.all_passes, universe.all_passes, entry)
        _merge(merged.all_targets, universe.all_targets, entry)
        _merge(merged.all_frontends, universe.all_frontends, entry)
    return merged


def _merge(
    table: dict[str, Callable[[], _T]],
    more: Mapping[str, Callable[[], _T]],
    entry: EntryPoint | None,
) -> None:
    for name, load in more.items():
        if entry is None:
            table.setdefault(name, load)
        elif name in table:
            _warn(entry, f"defines {name!r}, which is taken; that definition is left out")
        else:
            guarded = running_plugin_code(f"loading {name!r} of the plugin {entry.name!r}")
            table[name] = guarded(load)
