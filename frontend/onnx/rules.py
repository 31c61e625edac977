"""The table of import rules. An op without one expands through the body that `onnx` gives it."""

from collections.abc import Callable
from typing import TypeVar

from ...dialects.graph.expr import Expr
from .value import OnnxValue

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""The rules follow every version of their ops between these two."""

ImportRule = Callable[..., OnnxValue | list[OnnxValue] | list[Expr]]
"""Takes a `Node` and its inputs, of which absent ones are None. Several outputs come as a list."""

RULES: dict[str, ImportRule] = {}

_RuleT = TypeVar("_RuleT", bound=ImportRule)


def rule(*op_types: str) -> Callable[[_RuleT], _RuleT]:
    def register(function: _RuleT) -> _RuleT:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register
