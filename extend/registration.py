"""Entering a plugin's ops and passes in the tables that hold abele's own."""

import traceback
from collections.abc import Callable, Container, Iterable
from inspect import currentframe, isabstract
from typing import Any, TypeVar

from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.universe import XDSL_UNIVERSE

from ..compiler.pipeline import PASS_NAMES
from ..dialects.graph import ElementwiseOp, TensorOp
from ..dialects.graph.expr import Expr
from ..dialects.plugins import PLUGIN_OPS, PLUGIN_PASSES
from ..dialects.reference.semantics import SEMANTICS
from ..dialects.registry import OWN_DIALECTS
from ..frontend.onnx.rules import PLUGIN_OP_TYPES
from ..passes.analysis.tiling import TILING_RULES, TilingAxis, elementwise_axes
from ..passes.decompose import DECOMPOSITIONS
from ..passes.training.autodiff.rules import RULES as GRADIENT_RULES
from ..passes.training.autodiff.site import Site
from ..passes.utils.scalar_forms import SCALAR_FORMS
from ..support.dtypes import Array
from ..support.errors import Error
from ..support.plugins import SCRIPT_NAMES, installed_plugins, package_of
from . import checked

_OpT = TypeVar("_OpT", bound=TensorOp)
_PassT = TypeVar("_PassT", bound=ModulePass)


def register_op(
    kind: type[_OpT],
    *,
    semantics: Callable[..., Array] | None = None,
    onnx: tuple[str, str] | None = None,
    from_onnx: Callable[..., Expr | TensorOp] | None = None,
    gradient: Callable[[_OpT, Site], Expr] | None = None,
    batch: Callable[[_OpT], Iterable[TilingAxis]] | None = None,
    kernel: Callable[..., SSAValue] | None = None,
    decomposition: Callable[..., Expr] | None = None,
) -> None:
    """Makes an op known, with its entry in each table. One that is left out is named when needed.

    `semantics(op, *arrays)` is its result in NumPy. A node of the domain and op type `onnx` becomes
    `from_onnx(*inputs, **attributes)`, by default the op's constructor. `gradient(op, site)` is one
    operand's gradient, and `batch(op)` lists the axes along which the work can be cut.
    `kernel(emit, op, *elements)` is the scalar form of an elementwise op. `decomposition(op,
    *operands)` is the result in other ops, and stands in for any of the three before it.
    """
    _check_op(kind)
    is_elementwise = issubclass(kind, ElementwiseOp)
    if kernel and not is_elementwise:
        raise Error(f"{kind.name} is no ElementwiseOp, so give it a decomposition, not a kernel")
    if from_onnx and onnx is None:
        raise Error(f"{kind.name} has from_onnx, so it needs onnx=(domain, op type)")
    _check_free(kind.name, PLUGIN_OPS)

    if onnx is not None:
        _register_import(kind, onnx, from_onnx or kind)
    PLUGIN_OPS[kind.name] = kind
    _note_origin(kind.name)
    if semantics:
        SEMANTICS[kind] = checked.semantics(semantics)
    if gradient:
        GRADIENT_RULES[kind] = checked.gradient(gradient)
    if batch or is_elementwise:
        TILING_RULES[kind] = checked.batch(batch) if batch else elementwise_axes
    if kernel:
        SCALAR_FORMS[kind] = checked.kernel(kernel)
    if decomposition:
        DECOMPOSITIONS[kind] = checked.decomposition(decomposition)


def register_pass(kind: type[_PassT]) -> type[_PassT]:
    """Makes a pass known to `abele-opt` and to `Options.extra_passes`. It serves as a decorator."""
    if not _derives(kind, ModulePass) or not hasattr(kind, "name") or isabstract(kind):
        raise Error(f"{kind!r} must be a subclass of Pass, with a name and a method rewrite")
    _check_free(kind.name, {*PLUGIN_PASSES, *PASS_NAMES, *XDSL_UNIVERSE.all_passes})
    PLUGIN_PASSES[kind.name] = kind
    _note_origin(kind.name)
    return kind


def _derives(kind: object, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)


def _check_op(kind: type[TensorOp]) -> None:
    if not _derives(kind, TensorOp) or "get_irdl_definition" not in vars(kind) or isabstract(kind):
        raise Error(
            f"{kind!r} must be a subclass of TensorOp, UnaryOp, BinaryOp or ElementwiseOp that "
            "infers its type, under @irdl_op_definition"
        )
    dialect, dot, _ = kind.name.partition(".")
    if not dot or dialect in {*XDSL_UNIVERSE.all_dialects, *(own.name for own in OWN_DIALECTS)}:
        raise Error(f"{kind.name!r} must start with a dialect of its own, as 'mine.op' does")


def _register_import(kind: type[TensorOp], onnx: object, function: Callable[..., Any]) -> None:
    # The onnx package is slow to import, and abele's own rules are entered as they are imported.
    from ..frontend.onnx.ops import RULES
    from ..frontend.onnx.plugins import calling_rule

    match onnx:
        case (str(domain), str(op_type)):
            name = op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"
        case _:
            raise Error(f"{kind.name}: onnx must be (domain, op type), got {onnx!r}")
    _check_free(name, RULES)
    RULES[name] = calling_rule(function, f"the import of {kind.name}")
    PLUGIN_OP_TYPES.add(name)
    _note_origin(name)


def _check_free(name: str, taken: Container[str]) -> None:
    # A notebook's cell may run again.
    if name in taken and name not in SCRIPT_NAMES:
        raise Error(f"{name!r} is defined already; a plugin can only add new names")


def _note_origin(name: str) -> None:
    """Notes the name as a script's, unless an installed plugin is being imported."""
    packages = {package_of(entry.value) for entry in installed_plugins()}
    frames = (frame for frame, _ in traceback.walk_stack(currentframe()))
    importing = (x.f_globals.get("__name__", "") for x in frames if x.f_code.co_name == "<module>")
    if packages.isdisjoint(map(package_of, importing)):
        SCRIPT_NAMES.add(name)
