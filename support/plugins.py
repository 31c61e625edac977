"""The plugins that are installed, and a hash of their source. Neither takes importing them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import EntryPoint, distributions
from importlib.util import find_spec
from pathlib import Path

PLUGIN_GROUP = "abele.plugins"
UNIVERSE_GROUP = "xdsl.universe"
HOST_PACKAGES = ("abele", "xdsl")
"""The packages that plugins extend. They have entry points too, but are no plugins."""

SCRIPT_NAMES: set[str] = set()
"""The ops, ONNX op types and passes that were registered here, but by no installed plugin.

Neither a child process nor the cache's key knows them.
"""


def package_of(name: str) -> str:
    """The top-level package of a module, or of an entry point's `module:attribute`."""
    return name.partition(":")[0].partition(".")[0].strip()


@cache
def installed_plugins() -> list[EntryPoint]:
    """The entry points of all plugins, by name."""
    groups = PLUGIN_GROUP, UNIVERSE_GROUP
    found: dict[tuple[str, str, str], EntryPoint] = {}
    for distribution in distributions():
        # Only the few files that name a group are parsed, so that no other one can be in the way.
        with suppress(OSError, UnicodeError):
            text = distribution.read_text("entry_points.txt") or ""
            for entry in distribution.entry_points if any(x in text for x in groups) else ():
                if entry.group in groups and package_of(entry.value) not in HOST_PACKAGES:
                    found.setdefault((entry.name, entry.group, entry.value), entry)
    return [found[key] for key in sorted(found)]


def plugins_key() -> tuple[str, str]:
    """The plugins' part of a cache key: hashes of their source, at first and at present.

    After an edit, this process may hold the old code and its children load the new. The two hashes
    then differ, so that no later process takes what these compile for its own.
    """
    return _first_hash(), _source_hash()


@cache
def _first_hash() -> str:
    return _source_hash()


def _source_hash() -> str:
    hash = sha256()
    for entry in installed_plugins():
        # A wheel's record has a hash of each of its files, in whichever package.
        record = entry.dist and entry.dist.read_text("RECORD")
        hash.update(ascii([entry.name, entry.value, record]).encode())
        for path in sorted(_files_of(package_of(entry.value))):
            with suppress(OSError):
                if path.suffix == ".py":
                    version = sha256(path.read_bytes()).hexdigest()
                else:
                    status = path.stat()
                    version = status.st_size, status.st_mtime_ns
                hash.update(ascii([path.name, version]).encode())
    return hash.hexdigest()


def _files_of(package: str) -> Iterator[Path]:
    """The files of a top-level package or module, where importing it would find them."""
    with suppress(ImportError, ValueError):
        if (spec := find_spec(package)) is None:
            return
        if spec.submodule_search_locations is None and spec.origin:
            yield Path(spec.origin)
        for folder in spec.submodule_search_locations or ():
            paths = Path(folder).rglob("*")
            yield from (x for x in paths if x.parent.name != "__pycache__" and x.is_file())
