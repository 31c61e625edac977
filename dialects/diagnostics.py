"""Errors and warnings about the IR, which carry the op that they are about."""

import warnings

from xdsl.ir import Operation

from ..support.errors import CompilerWarning, ModelError
from .origins import origin_of, own_origin


class IrError(ModelError):
    """An error at an op."""

    def __init__(self, message: str, op: Operation):
        super().__init__(message)
        self.op = op

    def __reduce__(self) -> tuple[object, ...]:
        # The IR stays in the compiler's process.
        return ModelError, self.args


class IrWarning(CompilerWarning):
    """A pass's warning, at an op if there is one to blame."""

    def __init__(self, message: str, op: Operation | None = None):
        super().__init__(message)
        self.op = op


def warn(message: str, op: Operation | None = None) -> None:
    """Warns with a message that starts with the op's origin, or failing that with the module's."""
    root = op and op.get_toplevel_object()
    if op and isinstance(root, Operation) and (origin := origin_of(op) or own_origin(root)):
        message = f"{origin}: {message}"
    warnings.warn(IrWarning(message, op), stacklevel=2)
