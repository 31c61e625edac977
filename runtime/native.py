"""Links object code into the process, through llvmlite alone."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import Any

from llvmlite import binding

from .executable import NativeFunction

LINKER_BYTES = 48 << 20
"""An upper bound on the LLVM code that linking brings into memory."""

llvm: Any = binding  # It has no type annotations.
_lock = Lock()
_addresses: dict[str, int] = {}


@cache
def host_cpu() -> tuple[str, str, str]:
    """This process's LLVM triple, and the name and features of its CPU."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    with suppress(RuntimeError):
        # A CPU without 16-bit float instructions converts through this library.
        llvm.load_library_permanently("libgcc_s.so.1")
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def load(functions: Sequence[NativeFunction]) -> list[int]:
    """Links functions and returns their addresses.

    A symbol identifies its code, so each is linked once per process.
    """
    with _lock:
        missing = {f.symbol: f.object_code for f in functions if f.symbol not in _addresses}
        if missing:
            engine = _engine()
            for object_code in missing.values():
                engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
            engine.finalize_object()
            _addresses.update({symbol: engine.get_function_address(symbol) for symbol in missing})
        return [_addresses[function.symbol] for function in functions]


def as_callable(address: int, arity: int) -> Callable[..., int]:
    """Wraps a native function of `arity` words, in Numba's calling convention.

    Calls run without the GIL.
    """
    words = [ctypes.c_int64] * arity
    native = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *words)(address)

    def call(*arguments: int) -> int:
        result = ctypes.c_int64()
        native(ctypes.byref(result), None, *arguments)
        return result.value

    return call
