"""The import of an op that a plugin defines: a call, with the node's attributes as keywords."""

from collections.abc import Callable
from inspect import signature

from onnx import AttributeProto, helper
from xdsl.ir import Operation

from ...dialects.graph.expr import Expr
from ...dialects.plugins import running_plugin_code
from ...support.errors import ModelError
from .building.value import OnnxValue
from .node import Node
from .rules import ImportRule


def calling_rule(function: Callable[..., object], what: str) -> ImportRule:
    """The rule that calls `function` or, if that is an op's class, builds one on the inputs.

    The function's parameters take the place of a schema, so an attribute that it lacks is refused.
    """
    parameters, is_class = signature(function), isinstance(function, type)

    def rule(node: Node, *inputs: OnnxValue | None) -> Expr:
        operands = [x.value if is_class and isinstance(x, Expr) else x for x in inputs]
        # ONNX leaves the names that start with two underscores to implementations.
        attributes = {x: _value_of(node, x) for x in node.attributes if not x.startswith("__")}
        try:
            parameters.bind(*operands, **attributes)
        except TypeError as error:
            raise ModelError(f"its inputs and attributes do not fit {what}: {error}") from None
        with running_plugin_code(what):
            made = function(*operands, **attributes)
            if isinstance(made, Operation):
                (made,) = node.importer.insert(made)
            if not isinstance(made, Expr):
                raise TypeError(f"it must return an Expr or an op, got {type(made).__name__}")
            return made

    return rule


def _value_of(node: Node, name: str) -> object:
    match node.attributes[name].type:
        case AttributeProto.STRING:
            return node.text(name)
        case AttributeProto.STRINGS:
            return node.texts(name)
        case AttributeProto.TENSOR:
            return node.weight(name).read()
        case _:
            return helper.get_attribute_value(node.attributes[name])
