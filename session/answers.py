"""The compiler's answers in the disk cache, where any copy of the model's files finds them.

A key holds the checksum of each file, and no path. An answer names each file by its role, and so
leads to the files of whoever reads it.
"""

import json
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from io import BytesIO
from threading import Event, Thread
from typing import Any

from ..runtime.cache import Cache, digest
from ..runtime.native import offers_bf16
from ..support.files.destinations import in_real_folder
from ..support.files.stamps import Stamp
from ..support.plugins import plugins_key
from ..support.progress import report, reporting

_GRAPH = "graph"


class FileRoles:
    """The roles of a model's files: its graph, data by its place beside that, and an adapter's."""

    def __init__(self, graph: Stamp | None, adapter: Sequence[Stamp]):
        self._own = {f"adapter {number}": stamp for number, stamp in enumerate(adapter)}
        self._folder = self._key = ""
        if graph is not None:
            # Answers have the path that the compiler knows the file by.
            if (path := str(in_real_folder(graph.path))) != graph.path:
                (graph := copy(graph)).path = path
            self._folder, name = os.path.split(path)
            self._own[_GRAPH] = graph
            # IR may name files relative to the working directory.
            base = os.path.abspath("") if name.lower().endswith(".mlir") else None
            self._key = digest(ascii(["files", graph.outline, base]), folder="session")

    def recalled(self) -> dict[str, Stamp] | None:
        """The files that a graph with this outline has had, if the cache knows of one.

        They are a guess, which is right if the cache has an answer under their checksums.
        """
        if (known := Cache().get(self._key) if self._key else b"[]") is None:
            return None
        return self._with(json.loads(known))

    def assigned(self, files: Sequence[str]) -> dict[str, Stamp]:
        """The files that a model's description lists, under their roles. The cache keeps them."""
        if (graph := self._own.get(_GRAPH)) and files[:1] == [graph.path]:
            files = [os.path.join(os.curdir, os.path.relpath(x, self._folder)) for x in files[1:]]
        if self._key:
            Cache().put(self._key, json.dumps(files).encode())
        return self._with(files)

    def _with(self, places: Sequence[str]) -> dict[str, Stamp]:
        paths = {place: os.path.normpath(os.path.join(self._folder, place)) for place in places}
        return self._own | {place: Stamp(path) for place, path in paths.items()}


class _Pickler(pickle.Pickler):
    """A pickler that writes a file's role in the place of its path."""

    def __init__(self, file: BytesIO, roles: Mapping[str, str]):
        super().__init__(file)
        self._roles = roles

    def persistent_id(self, obj: object) -> str | None:
        return self._roles.get(obj) if type(obj) is str else None


class _Unpickler(pickle.Unpickler):
    """An unpickler that gives each role the path of this model's own file."""

    def __init__(self, file: BytesIO, stamps: Mapping[str, Stamp]):
        super().__init__(file)
        self._stamps = stamps

    def persistent_load(self, pid: str) -> str:
        return self._stamps[pid].path


class AnswerCache:
    """The answers about one set of files.

    Each version of a large file is read once for its checksum. Unless the cache may know a copy of
    it, that happens in the background, and answers wait in memory until it is done.
    """

    def __init__(self, stamps: Mapping[str, Stamp], uncached: bool, contents: str = ""):
        """Takes each file under its role, and the hash of any `contents` that lie in no file.

        With `uncached`, the files do not stay in the page cache.
        """
        self._cache, self._stamps, self._contents = Cache(), stamps, contents
        self._uncached, self._stop = uncached, Event()
        self._waiting: dict[str, bytes] = {}
        self._thread: Thread | None = None
        for stamp in self._unread():
            stamp.checksum = (self._cache.get(_version_key(stamp)) or b"").decode() or None
        if self._unread() and all(map(self._may_be_copy, self._unread())):
            self.settle()

    def start(self) -> Callable[[], None]:
        """Starts to take the checksums that are missing. Gives the way to stop."""
        if self._unread():
            thread = Thread(target=self._take_checksums, name="abele-checksums", daemon=True)
            # If the system refuses another thread, `settle` does the work.
            with suppress(RuntimeError):
                thread.start()
                self._thread = thread
        return self._stop.set

    def settle(self) -> None:
        """Waits for the checksums, and for the answers so far to be on disk."""
        if self._unread() or self._waiting:
            with reporting():
                report("taking the model's checksum")
                if self._thread is not None:
                    self._thread.join()
                self._take_checksums()

    def has(self, *terms: object) -> bool:
        key = self._key(text := ascii(terms))
        return text in self._waiting or bool(key and self._cache.has(key))

    def get(self, *terms: object) -> Any:
        key = self._key(text := ascii(terms))
        data = self._waiting.get(text) or (key and self._cache.get(key))
        # The cache is trusted with machine code as well.
        return _Unpickler(BytesIO(data), self._stamps).load() if data else None

    def put(self, answer: object, *terms: object) -> None:
        roles = {stamp.path: role for role, stamp in self._stamps.items()}
        _Pickler(file := BytesIO(), roles).dump(answer)
        self._waiting[ascii(terms)] = file.getvalue()
        self._flush()

    def _unread(self) -> list[Stamp]:
        return [stamp for stamp in self._stamps.values() if stamp.checksum is None]

    def _may_be_copy(self, stamp: Stamp) -> bool:
        # Reading the entry keeps it in the cache as long as the answers that it leads to.
        return self._cache.get(_outline_key(stamp)) is not None

    def _take_checksums(self) -> None:
        for stamp in self._unread():
            stamp.take_checksum(self._uncached, self._stop)
            if stamp.checksum is not None:
                self._cache.put(_version_key(stamp), stamp.checksum.encode())
                self._cache.put(_outline_key(stamp), b"")
        self._flush()

    def _flush(self) -> None:
        for text, data in list(self._waiting.items()):
            if key := self._key(text):
                self._cache.put(key, data)
                self._waiting.pop(text, None)

    def _key(self, text: str) -> str | None:
        if self._unread():
            return None
        checksums = sorted((role, stamp.checksum) for role, stamp in self._stamps.items())
        return digest(ascii([self._contents, checksums, plugins_key(), offers_bf16()]), text)


def _version_key(stamp: Stamp) -> str:
    return digest(ascii(["checksum", stamp.path, stamp.key]), folder="support")


def _outline_key(stamp: Stamp) -> str:
    return digest(ascii(["outline", stamp.outline]), folder="support")
