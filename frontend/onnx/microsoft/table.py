"""The table of contrib ops, each with its schema and its import rule."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from onnx import AttributeProto, NodeProto, helper

from ....dialects.graph.expr import Expr
from ....support.errors import UnsupportedError
from ..definitions.schema import Attributes, Parameter, Schema, schema_of
from ..node import Node
from ..ops import RULES
from ..rules import ImportRule

MICROSOFT = "com.microsoft"

INT, INTS = "INT", "INTS"
FLOAT, FLOATS = "FLOAT", "FLOATS"
STRING, STRINGS = "STRING", "STRINGS"

Declaration = str | tuple[float | str]
"""An attribute's type if it has no default, and else the default, as in `(1.0,)`."""

_RuleT = TypeVar("_RuleT", bound=ImportRule)


class ContribSchema(Schema):
    """The schema of a contrib op, from a signature such as `x bias? -> y`.

    An optional input or output ends in `?`, and any number of them in `*`. The inputs and
    attributes that are `refused` have no implementation: such an attribute must be absent or 0.
    """

    def __init__(self, signature: str, refused: str, attributes: Mapping[str, Declaration]):
        inputs, outputs = (side.split() for side in signature.split("->"))
        self.version = self._opset = 1
        self.parameters = [
            Parameter(word.rstrip("?*"), word.endswith("?"), True, takes_sequence=False)
            for word in inputs
        ]
        self._arity, self._output_arity = _arity(inputs), _arity(outputs)
        self.defaults = {
            name: helper.make_attribute(name, declared[0])
            for name, declared in attributes.items()
            if isinstance(declared, tuple)
        }
        self._types = {
            name: int(AttributeProto.AttributeType.Value(declared))
            if isinstance(declared, str)
            else self.defaults[name].type
            for name, declared in attributes.items()
        }
        self._required = []
        self._refused = refused.split()

    def check(self, node: NodeProto, attributes: Attributes) -> None:
        super().check(node, attributes)
        given = (p.name for p, name in zip(self.parameters, node.input, strict=False) if name)
        found = [f"the input {name!r}" for name in given if name in self._refused]
        found += [
            f"the attribute {name!r}"
            for name, attribute in attributes.items()
            if name in self._refused and attribute.i
        ]
        if found:
            verb = "is" if len(found) == 1 else "are"
            raise UnsupportedError(f"{' and '.join(found)} {verb} not supported")


def _arity(words: Sequence[str]) -> range:
    least = max((n for n, word in enumerate(words, 1) if not word.endswith("?")), default=0)
    return range(least, sys.maxsize if words[-1].endswith("*") else len(words) + 1)


CONTRIB_OPS: dict[str, tuple[ContribSchema, ImportRule]] = {}
"""The schema and the rule for each op type, with its domain in front."""


def contrib(
    name: str,
    signature: str,
    refused: str = "",
    domain: str = MICROSOFT,
    /,
    **attributes: Declaration,
) -> Callable[[_RuleT], _RuleT]:
    """A decorator that enters a function in `CONTRIB_OPS`."""

    def register(function: _RuleT) -> _RuleT:
        schema = ContribSchema(signature, refused, attributes)
        CONTRIB_OPS[f"{domain}.{name}" if domain else name] = schema, function
        return function

    return register


def standard(
    node: Node,
    op_type: str,
    *inputs: Expr,
    opset: int = 21,
    stated: Mapping[str, float] | None = None,
) -> Expr:
    """Emits one of ONNX's own ops, with the node's attributes and the `stated` ones."""
    schema = schema_of(op_type, "", opset)
    assert schema is not None
    own = {name: helper.make_attribute(name, value) for name, value in (stated or {}).items()}
    attributes = {**schema.defaults, **node.attributes, **own}
    proto = NodeProto(op_type=op_type, output=["y"])
    view = replace(node, proto=proto, schema=schema, attributes=attributes, inputs=inputs)
    result = RULES[op_type](view, *inputs)
    result = result[0] if isinstance(result, list) else result
    assert isinstance(result, Expr)
    return result
