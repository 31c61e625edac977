"""The stages of Numba that take a kernel from bytecode to LLVM IR.

A kernel has only words, vectors, tuples of words, loops over ranges and calls of intrinsics. So it
needs none of the rewrites of Numba's own pipeline, nor its support of arrays, strings and
containers, in which most of the time would go.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from numba import types
from numba.core import callconv, compiler, cpu, funcdesc, lowering, ssa, targetconfig
from numba.core.ir_utils import build_definitions
from numba.core.typed_passes import PreLowerStripPhis, type_inference_stage
from numba.core.typing.context import BaseContext
from numba.core.typing.templates import builtin_registry

_IMPLEMENTATIONS = ("builtins", "iterators", "numbers", "rangeobj", "tupleobj")
"""The modules of `numba.cpython` that lower what a kernel may use of Python."""

_SIZES: dict[Any, int] = {}


class _MemoizedFunction(types.Function):
    """A function's type, which resolves its overloads once for each list of argument types."""

    def __init__(self, templates: Any):
        super().__init__(templates)
        self._signatures: dict[Any, Any] = {}

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if (key := (*args, *dict(kws).items())) not in self._signatures:
            self._signatures[key] = super().get_call_type(context, args, kws)
        return self._signatures[key]


def _is_inline(template: Any) -> bool:
    return not hasattr(template, "_overload_func")


class _TypingContext(BaseContext):
    """Numba's typing of the intrinsics, and of those of Python's functions that it lowers in line.

    An overload would be a library to link, and to have one for an attribute loads all of Numba.
    """

    def refresh(self) -> None:
        if self._functions:
            return
        for name in ("builtins", "collections"):
            import_module(f"numba.core.typing.{name}")
        for template in filter(_is_inline, builtin_registry.functions):
            self.insert_function(template(self))
        templates = defaultdict[Any, list[Any]](list)
        for function, type in builtin_registry.globals:
            if isinstance(type, types.Function):
                templates[function] += filter(_is_inline, type.templates)
        for function, own in templates.items():
            if own:
                self.insert_global(function, _MemoizedFunction(own))

    def resolve_value_type(self, val: Any) -> Any:
        return (callable(val) and self._lookup_global(val)) or super().resolve_value_type(val)


class _TargetContext(cpu.CPUContext):
    """Numba's lowering of the same."""

    def load_additional_registries(self) -> None:
        for name in _IMPLEMENTATIONS:
            import_module(f"numba.cpython.{name}")

    def post_lowering(self, mod: Any, library: Any) -> None:
        """Links nothing: a kernel counts no references."""

    def get_abi_sizeof(self, ty: Any) -> int:
        # Each variable asks, and each answer of LLVM's parses a module.
        if ty not in _SIZES:
            _SIZES[ty] = super().get_abi_sizeof(ty)
        return _SIZES[ty]


@cache
def target_context() -> Any:
    """The context of all kernels. It shares no state with other users of Numba in the process."""
    context = _TargetContext(_TypingContext())
    context.refresh()
    return context.subtarget(error_model=callconv.create_error_model("numpy", context))


def lower_function(function: Callable[..., Any], words: int, library: Any) -> str:
    """Adds a function of so many words to the library as LLVM IR, and gives its name there."""
    context, flags = target_context(), compiler.Flags()
    with targetconfig.ConfigStack().enter(flags), context.push_code_library(library):
        body = ssa.reconstruct_ssa(compiler.run_frontend(function))
        body._definitions = build_definitions(body.blocks)
        typed = type_inference_stage(
            context.typing_context, context, body, (types.int64,) * words, None
        )
        PreLowerStripPhis().run_pass(compiler.StateDict(func_ir=body))
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            body, *typed[:3], mangler=context.mangler, inline=False, noalias=False, abi_tags=()
        )
        lowering.Lower(context, library, descriptor, body, metadata={}).lower()
    return descriptor.mangled_name
