"""A plugin's rules as table entries: what each gives is checked, and its faults name it.

Sessions do not verify the IR between abele's own passes, so a wrong type would reach a kernel.
"""

from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager
from typing import Any

import numpy as np
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects.graph import ElementwiseOp, TensorOp
from ..dialects.graph.expr import Expr
from ..dialects.plugins import running_plugin_code
from ..dialects.reference.semantics import Semantics
from ..dialects.scalar import check_body
from ..dialects.syntax import require
from ..dialects.types import dtype_of, shape_of
from ..passes.analysis.tiling import TilingAxis, TilingRule
from ..passes.decompose import Decomposition
from ..passes.training.autodiff.site import GradientRule, Site
from ..passes.utils.body_builder import BodyBuilder
from ..passes.utils.scalar_forms import Form
from ..support.dtypes import Array
from ..support.errors import Error
from ..support.messages import reason


@contextmanager
def _running(entry: str, op: TensorOp) -> Generator[None]:
    try:
        with running_plugin_code(f"the {entry} of {op.name}"):
            yield
    except VerifyException as error:
        raise Error(f"the {entry} of {op.name} is wrong: {reason(error)}") from error


def _expr(value: object) -> Expr:
    if not isinstance(value, Expr):
        raise VerifyException(f"it must return an Expr, got {type(value).__name__}")
    return value


def semantics(rule: Callable[..., Array]) -> Semantics:
    def entry(op: TensorOp, *arrays: Array) -> Array:
        with _running("reference semantics", op):
            result, shape = np.asarray(rule(op, *arrays)), shape_of(op.result)
            require(result.dtype != object, "it must return an array of numbers", result)
            # Folding gives an elementwise op one element of each splat.
            if isinstance(op, ElementwiseOp):
                shape = np.broadcast_shapes(*(array.shape for array in arrays))
            require(result.shape == shape, f"the shape must be {list(shape)}", result.shape)
            return result

    return entry


def gradient(rule: Callable[[Any, Site], Expr]) -> GradientRule:
    def entry(op: TensorOp, site: Site) -> Expr:
        with _running("gradient rule", op):
            result = _expr(rule(op, site))
            # The caller sums over the axes along which an elementwise op repeats an operand.
            shape = shape_of(op.result) if isinstance(op, ElementwiseOp) else site.shape
            fits = result.shape in (shape, site.shape)
            require(fits, f"the shape must be {list(shape)}", result.shape)
            return result

    return entry


def batch(rule: Callable[[Any], Iterable[TilingAxis]]) -> TilingRule:
    def entry(op: TensorOp) -> list[TilingAxis]:
        with _running("batch rule", op):
            axes, tensors = list(rule(op)), (*op.operands, op.result)
            for along in axes:
                places = [*along.operands, along.result]
                require(len(places) == len(tensors), "each operand needs an axis or None", places)
                sizes = {
                    dict(enumerate(shape_of(x))).get(axis) if isinstance(axis, int) else None
                    for x, axis in zip(tensors, places, strict=True)
                    if axis is not None
                }
                require(len(sizes) == 1 and None not in sizes, "the axes need one size", places)
            return axes

    return entry


def kernel(rule: Callable[..., SSAValue]) -> Form:
    def entry(emit: BodyBuilder, op: TensorOp, *elements: SSAValue) -> SSAValue:
        with _running("kernel", op):
            own, dtypes = BodyBuilder(), [dtype_of(operand) for operand in op.operands]
            body = own.finish([rule(own, op, *map(own.argument, dtypes))])
            check_body(body, dtypes, [dtype_of(op.result)])
            for scalar in list(body.ops)[:-1]:
                scalar.verify()
        return emit.inline(body, elements)[0]

    return entry


def decomposition(rule: Callable[..., Expr]) -> Decomposition:
    def entry(op: TensorOp, *operands: Expr) -> Expr:
        with _running("decomposition", op):
            result, type = _expr(rule(op, *operands)), op.result.type
            require(result.value.type == type, f"the result must be {type}", result.value.type)
            return result

    return entry
