"""Two ways around the emulator's slowness, for each Python that `run.py` starts.

With `MASKED_CPU`, a CPU's name and features, LLVM takes the host for that CPU. With `HOST_PYTHON`,
that Python cross-compiles the kernels, as it runs this file as a script.
"""

import os
import pickle
import subprocess
import sys
from functools import cache, partial
from importlib import import_module
from threading import Lock
from types import ModuleType

_COMPILER = "abele.lowering.numba.intrinsics.compiler"
_lock = Lock()


def _mask(name, features):
    from llvmlite import binding

    flags = binding.FeatureMap({each[1:]: each[0] == "+" for each in features.split(",")})
    binding.get_host_cpu_name, binding.get_host_cpu_features = lambda: name, lambda: flags


@cache
def _server(_process):
    command, variables = [os.environ["HOST_PYTHON"], __file__], os.environ | {"HOST_PYTHON": ""}
    return subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _call_on_host(name, *arguments):
    with _lock:
        server = _server(os.getpid())
        pickle.dump((name, arguments), server.stdin)
        server.stdin.flush()
        return pickle.load(server.stdout)


def _serve():
    while sys.stdin.buffer.peek():
        name, arguments = pickle.load(sys.stdin.buffer)
        found = getattr(import_module(_COMPILER), name)
        pickle.dump(
            found(*arguments) if callable(found) else dict.fromkeys(found), sys.stdout.buffer
        )
        sys.stdout.flush()


class _CompilerProxy(ModuleType):
    """The compiler's module, with the host's functions, and the keys of its table of intrinsics."""

    def __getattr__(self, name):
        if name in ("assembly", "compile_kernel"):
            return partial(_call_on_host, name)
        return _call_on_host(name) if name == "GLOBALS" else super().__getattribute__(name)


if __name__ == "__main__":
    _serve()
elif cpu := os.environ.get("MASKED_CPU"):
    _mask(*cpu.split())
elif os.environ.get("HOST_PYTHON"):
    sys.modules[_COMPILER] = _CompilerProxy(_COMPILER)
