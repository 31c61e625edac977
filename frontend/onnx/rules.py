"""The table of import rules. An op without one expands through the body that `onnx` gives it."""

from collections.abc import Callable
from typing import TypeVar

from ...dialects.graph.expr import Expr
from .building.value import OnnxValue

OLDEST_OPSET, NEWEST_OPSET = 7, 29
"""The range of opsets that the rules cover. They follow every version of their ops in it."""

ImportRule = Callable[..., OnnxValue | list[OnnxValue] | list[Expr]]
"""A function from a `Node` and its inputs to its output, or to a list of them.

An absent input is None.
"""

RULES: dict[str, ImportRule] = {}

PLUGIN_OP_TYPES: set[str] = set()
"""The op types in `RULES` that plugins have added. Their rules check the nodes by themselves."""

_RuleT = TypeVar("_RuleT", bound=ImportRule)


def rule(*op_types: str) -> Callable[[_RuleT], _RuleT]:
    """A decorator that enters a function in `RULES` for these op types."""

    def register(function: _RuleT) -> _RuleT:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register
