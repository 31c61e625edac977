"""The compiler of a kernel's source to object code that needs nothing of Numba's at run time.

Numba types the source and lowers it to LLVM IR. We optimise that and emit it ourselves, for any
target, and so skip Numba's own JIT, its wrappers and its loop vectoriser.
"""

from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.codegen import CodeLibrary
from numba.core.compiler_lock import global_compiler_lock

from ..source import Kernel
from ..target import Target
from . import (
    arithmetic,
    blocks,
    dots,
    memory,
    micro_kernel,
    threads,
    transcendental,
    winograd,
    words,
)
from .stages import lower_function, target_context
from .vectors import GLOBALS

INTRINSIC_MODULES = (
    arithmetic,
    blocks,
    dots,
    memory,
    micro_kernel,
    threads,
    transcendental,
    winograd,
    words,
)
"""Importing these fills `GLOBALS`."""


class _Collector(CodeLibrary):
    """A code library that only keeps the IR that it is given."""

    def __init__(self, target: Target):
        super().__init__(target_context().codegen(), "kernel")
        self._target = target
        self.modules: list[Any] = []

    def create_ir_module(self, name: str) -> Any:
        module = ir.Module(name)
        module.target, module.triple = self._target, self._target.triple
        module.data_layout = str(_machine(self._target).target_data)
        return module

    def add_ir_module(self, ir_module: Any) -> None:
        self.modules.append(llvm.parse_assembly(str(ir_module)))

    def add_linking_library(self, library: Any) -> None:
        raise NotImplementedError(f"a kernel may call only intrinsics, not {library.name}")

    def finalize(self) -> None:
        return

    def get_function(self, name: str) -> Any:
        return self.modules[0].get_function(name)

    def get_llvm_str(self) -> str:
        return str(self.modules[0])

    def get_asm_str(self) -> str:
        return _machine(self._target).emit_assembly(self.modules[0])


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # The code is loaded anywhere in memory, far from the C library.
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


def _lower(kernel: Kernel, symbol: str, target: Target) -> _Collector:
    """Compiles a kernel to optimised LLVM IR, in which its function is called `symbol`."""
    scope = dict(GLOBALS, __name__=__name__)
    exec(compile(kernel.source, f"<{kernel.name}>", "exec"), scope)
    library = _Collector(target)
    name = lower_function(scope[kernel.name], len(kernel.parameters), library)
    library.get_function(name).name = symbol
    (module,) = library.modules
    for variable in module.global_variables:
        variable.linkage = "private"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(_machine(target), options)
    passes.getModulePassManager().run(module, passes)
    return library


def compile_kernel(kernel: Kernel, symbol: str, target: Target) -> bytes:
    with global_compiler_lock:
        return _machine(target).emit_object(_lower(kernel, symbol, target).modules[0])


def assembly(kernel: Kernel, target: Target) -> str:
    with global_compiler_lock:
        return _lower(kernel, kernel.name, target).get_asm_str()
