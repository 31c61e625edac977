"""Links object code into the process, through llvmlite alone."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from threading import Lock
from typing import Any

from llvmlite import binding

from ..support.system.cpu import has_arm_dot_product
from .executable import NativeFunction
from .forks import no_fork

LINKER_BYTES = 48 << 20
"""An upper bound on the LLVM code that linking brings into memory."""

BF16_FEATURE = "avx512bf16"
"""The CPU feature with which products of bf16 are faster than those of f32."""

llvm: Any = binding  # It has no type annotations.
_lock = Lock()
_addresses: dict[str, int] = {}
_library_numbers = count()


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


@cache
def host_cpu() -> tuple[str, str, str]:
    """This process's LLVM triple, and the name and features of its CPU."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    triple = llvm.get_process_triple()
    if is_arm(triple):
        # LLVM does not look for this feature, and would assume it from the CPU's name.
        features = f"{features},{'+' if has_arm_dot_product() else '-'}dotprod".lstrip(",")
    return triple, llvm.get_host_cpu_name(), features


def offers_bf16() -> bool:
    """Whether this CPU multiplies bf16, or `ABELE_EMULATE_BF16=1` asks for its rounding anyway."""
    is_native = f"+{BF16_FEATURE}" in host_cpu()[2].split(",")
    return is_native or os.environ.get("ABELE_EMULATE_BF16") == "1"


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    # The small code model needs an object's sections within 2 GiB of each other. JITLink maps them
    # as one range, whereas MCJIT maps each wherever there is room.
    return llvm.create_lljit_compiler(machine, use_jit_link=True)


def load(functions: Sequence[NativeFunction]) -> list[int]:
    """Links functions and returns their addresses.

    A symbol identifies its code, so each is linked once per process.
    """
    with no_fork(), _lock:
        missing = {f.symbol: f.object_code for f in functions if f.symbol not in _addresses}
        if missing:
            engine, builder = _engine(), llvm.JITLibraryBuilder().add_current_process()
            for symbol, object_code in missing.items():
                builder.add_object_img(object_code).export_symbol(symbol)
            library = builder.link(engine, f"kernels{next(_library_numbers)}")
            library.detach()  # Its code stays for good.
            _addresses.update({symbol: library[symbol] for symbol in missing})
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
