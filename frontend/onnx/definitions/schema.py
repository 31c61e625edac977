"""What ONNX's specification says about an op at one version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs
from onnx.shape_inference import InferenceError

from ....support.errors import ModelError
from .popart import GRAPHCORE
from .popart_schemas import GRAPHCORE_SCHEMAS

Attributes = Mapping[str, AttributeProto]


@dataclass(frozen=True)
class Parameter:
    """One of the inputs that a schema declares."""

    name: str
    is_optional: bool
    takes_tensor: bool
    takes_sequence: bool


class Schema:
    """An `OpSchema` as plain data, since each access to the original is a slow call into C++."""

    def __init__(self, schema: Any, opset: int):
        self._schema, self._opset = schema, opset
        self.version: int = schema.since_version
        self._arity = range(schema.min_input, schema.max_input + 1)
        self._output_arity = range(schema.min_output, schema.max_output + 1)
        self.parameters = [
            Parameter(
                input.name,
                input.option == defs.OpSchema.FormalParameterOption.Optional
                # A convolution without a bias leaves a gap among the inputs.
                or (schema.domain, schema.name) == (GRAPHCORE, "MultiConv"),
                any(type.startswith(("tensor", "optional")) for type in input.types),
                any(type.startswith(("seq", "optional")) for type in input.types),
            )
            for input in schema.inputs
        ]
        attributes: dict[str, Any] = schema.attributes
        self._types = {name: int(attribute.type) for name, attribute in attributes.items()}
        self._required = [name for name, attribute in attributes.items() if attribute.required]
        self.defaults: Attributes = {
            name: default for name, a in attributes.items() if (default := a.default_value).type
        }

    @property
    def has_body(self) -> bool:
        return self._schema.has_function or self._schema.has_context_dependent_function

    def check(self, node: NodeProto, attributes: Attributes) -> None:
        counts = ("input", node.input, self._arity), ("output", node.output, self._output_arity)
        for kind, names, arity in counts:
            if len(names) not in arity:
                bound = f"least {arity[0]}" if len(names) < arity[0] else f"most {arity[-1]}"
                raise ModelError(f"it must have at {bound} {kind}(s), but has {len(names)}")
        for name in self._required:
            if name not in attributes:
                raise ModelError(f"the attribute {name!r} is missing")
        for name, attribute in attributes.items():
            # ONNX leaves the names that start with two underscores to implementations.
            if name not in self._types and not name.startswith("__"):
                raise ModelError(f"it takes no attribute {name!r} in opset {self._opset}")
            if attribute.type != (wanted := self._types.get(name, attribute.type)):
                kind = AttributeProto.AttributeType.Name(wanted).lower()
                raise ModelError(f"the attribute {name!r} must be of type {kind}")

    def body(self, node: NodeProto, input_types: Sequence[TypeProto]) -> FunctionProto:
        """The function that expands the op into others, in the opset nearest to the model's."""
        schema = self._schema

        def nearest(versions: list[int]) -> int:
            return max((v for v in versions if v <= self._opset), default=min(versions))

        if schema.has_function:
            version = nearest(schema.function_opset_versions)
            return FunctionProto.FromString(schema.get_function_with_opset_version(version))
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                nearest(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [type.SerializeToString() for type in input_types],
            )
        except (InferenceError, RuntimeError) as error:
            raise ModelError(str(error)) from None
        if not data:
            raise ModelError("its inputs and attributes do not fit together")
        return FunctionProto.FromString(data)


class OpenSchema(Schema):
    """The schema that takes any tensors and attributes, and leaves checks to the op's rule."""

    def __init__(self) -> None:
        self.version, self.defaults = 1, {}
        self.parameters = [Parameter("input", True, takes_tensor=True, takes_sequence=False)]

    def check(self, node: NodeProto, attributes: Attributes) -> None:
        pass


@cache
def schema_of(op_type: str, domain: str, opset: int) -> Schema | None:
    if domain == GRAPHCORE:
        return Schema(GRAPHCORE_SCHEMAS[op_type], opset) if op_type in GRAPHCORE_SCHEMAS else None
    try:
        return Schema(defs.get_schema(op_type, opset, domain), opset)
    except (defs.SchemaError, TypeError):
        return None
