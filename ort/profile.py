"""The file that `enable_profiling` asks for: a session's calls, in Chrome's trace format."""

import json
import os
import threading
import time
from pathlib import Path


class CallTrace:
    """The times of a session's loading and of its runs."""

    def __init__(self, prefix: str):
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns % 10**9}.json"
        self._events: list[dict[str, object]] = []

    def record(self, name: str, start_ns: int) -> None:
        """Adds an event that ends at this moment."""
        self._events.append(
            {
                "cat": "Session",
                "name": name,
                "ph": "X",
                "ts": (start_ns - self.start_ns) // 1000,
                "dur": (time.time_ns() - start_ns) // 1000,
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "args": {},
            }
        )

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
