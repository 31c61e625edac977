"""The import of the nodes of a graph, a subgraph or a function, with the names that they see."""

import warnings
from collections import ChainMap
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import chain, zip_longest

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, helper
from xdsl.utils.exceptions import VerifyException

from ...dialects.graph import TensorOp
from ...dialects.graph.expr import Expr
from ...dialects.graph.marks import KEEP
from ...dialects.names import name_tensor, node_location
from ...support.dims import Dim, Size, Undecided
from ...support.dtypes import is_integer
from ...support.errors import Error, ModelError, UnsupportedError
from ...support.limits import MAX_NESTING
from .building.importer import Importer, Unknown
from .building.size_arithmetic import first_question
from .building.sub_byte import carried, check_taken, refuse_sub_bytes, stored
from .building.value import OnnxValue
from .definitions.popart import (
    by_priority,
    overwritten_by,
    stated_location,
    stated_placement,
    stated_recomputation,
)
from .definitions.roles import INPUT_ROLES
from .definitions.schema import Attributes, Schema
from .files.protos import Opsets, in_order, labelled, op_type_of
from .model import OnnxModel
from .node import Node, expect


@dataclass(frozen=True, eq=False)
class Refused:
    """A poison value: a result that cannot be imported, such as one whose rank depends on data.

    It spreads to the nodes that use it, and its error is raised only if an output needs it.
    """

    error: Error


ScopeEntry = OnnxValue | Refused | None
"""The value of a name. None is an optional input that a function's caller left out."""


@dataclass(frozen=True)
class Scope:
    """The symbol table of a list of nodes, which imports them one by one."""

    model: OnnxModel
    importer: Importer
    opsets: Opsets
    values: ChainMap[str, ScopeEntry] = field(default_factory=ChainMap[str, ScopeEntry])
    arguments: Attributes = field(default_factory=dict[str, AttributeProto])
    """The attributes of the function that the nodes belong to."""

    prefix: str = ""
    """The prefix of the nodes' labels, inside one of the model's functions."""

    is_expansion: bool = False
    """Whether the nodes expand a standard op, so that their names mean nothing to the user."""

    depth: int = 0
    aliases: dict[str, list[str]] = field(default_factory=dict[str, list[str]])
    """All the names of the storage of each input and output of an in-place node."""

    def lookup(self, name: str) -> OnnxValue:
        value = self.values.get(name)
        if isinstance(value, Refused):
            raise value.error
        if value is None:
            raise ModelError(
                f"nothing before it defines {name!r}; the graph is incomplete or cyclic"
            )
        return value

    def add_initializers(self, graph: GraphProto) -> None:
        for tensor in graph.initializer:
            if tensor.name not in self.values.maps[0]:
                try:
                    weight = self.model.store.find(tensor)
                    self.values[tensor.name] = stored(weight, self.importer.read(weight))
                except Error as error:
                    raise type(error)(f"initializer {tensor.name!r}: {error}") from None

    def add_nodes(self, nodes: Iterable[tuple[str, NodeProto]]) -> None:
        expect(self.depth <= MAX_NESTING, f"functions and subgraphs nest over {MAX_NESTING} deep")
        outside = self.importer.location, self.importer.placement, self.importer.mark
        for label, node in by_priority(in_order(list(nodes), self.values)):
            if not self.is_expansion:
                self.importer.location = node_location(self.prefix + label)
            self.importer.path.append(tuple(node.output))
            try:
                self.importer.placement = stated_placement(node, self.importer.placement)
                self.importer.mark = stated_recomputation(node) or self.importer.mark
                self._define(node, results := self._results(node, label))
                self._annotate(node, label, [x for x in results if isinstance(x, Expr)])
                if (name := overwritten_by(node)) is not None:
                    self._overwrite(name, node.output[0])
            except Undecided as question:
                raise self._asked_by(question, node, label) from question.__cause__
            # The numbers in a model that breaks the rules can fail in any arithmetic on them.
            except (Error, VerifyException, ValueError, IndexError, ArithmeticError) as error:
                # What fails for a whole range, such as a limit, may not fail for one size in it.
                if not isinstance(error, UnsupportedError) and (question := self._open_input(node)):
                    raise self._asked_by(question, node, label, f": {error}") from error
                raise self._blame(error, node, label) from None
            finally:
                self.importer.path.pop()
                self.importer.location, self.importer.placement, self.importer.mark = outside

    def _open_input(self, node: NodeProto) -> Undecided | None:
        """A question for an open size in the shapes or the integers that the node takes, if any."""
        tensors = [x for x in map(self.values.get, node.input) if isinstance(x, Expr)]
        known = (self.importer.evaluate_sizes(x) for x in tensors if is_integer(x.dtype))
        elements = (array.flat for array in known if not isinstance(array, Unknown))
        return first_question(chain(*(x.shape[::-1] for x in tensors), *elements))

    def _asked_by(
        self, question: Undecided, node: NodeProto, label: str, why: str = ""
    ) -> Undecided:
        """The question, with a note that names the node unless it has one already."""
        if not self.is_expansion and not hasattr(question, "__notes__"):
            question.add_note(f"node {self.prefix + label!r} ({op_type_of(node)}){why}")
        return question

    def _annotate(self, node: NodeProto, label: str, outputs: Sequence[Expr]) -> None:
        """Records how the node's outputs are kept, on ops that an earlier node may have emitted."""
        if stated_recomputation(node) == KEEP:
            for output in outputs:
                self.importer.keep(output)
        location = stated_location(node)
        for output in outputs:
            if location and not self.importer.state_location(output, location) and location.remote:
                message = (
                    f"the location of node {self.prefix + label!r} is ignored, as its output is an "
                    "input, a weight or a constant, or lies in a loop or a branch"
                )
                warnings.warn(message, stacklevel=2)

    def _overwrite(self, name: str, output: str) -> None:
        """Binds each name of the tensor that an in-place node wrote over to the node's output."""
        if self.depth:
            raise UnsupportedError("it works in place, which only the main graph can")
        names = self.aliases[output] = self.aliases.setdefault(name, [name])
        names.append(output)
        expect(output, "its output needs a name")
        self.values.update(dict.fromkeys(names, result := self.lookup(output)))
        assert isinstance(result, Expr)
        self.importer.overwrite(names, result)

    def _results(self, node: NodeProto, label: str) -> Sequence[ScopeEntry]:
        inputs = [self._input(name) for name in node.input]
        if errors := [input.error for input in inputs if isinstance(input, Refused)]:
            # A node that only has an effect has no result to carry the error on.
            if not node.output:
                raise errors[0]
            return [Refused(errors[0])] * len(node.output)
        values = [input for input in inputs if not isinstance(input, Refused)]
        try:
            return self._convert(node, values, self.prefix + label)
        except UnsupportedError as error:
            if self.is_expansion:
                raise
            return [Refused(self._blame(error, node, label))] * len(node.output)

    def _blame(self, error: Exception, node: NodeProto, label: str) -> Error:
        """The error, with the node's name in front unless it names a node already."""
        if isinstance(error, Error) and str(error).startswith("node "):
            return error
        place = "" if self.is_expansion else f"node {self.prefix + label!r} ({op_type_of(node)}): "
        blamed = copy(error) if isinstance(error, UnsupportedError) else ModelError()
        blamed.args = (f"{place}{error}",)
        return blamed

    def _define(self, node: NodeProto, results: Sequence[ScopeEntry]) -> None:
        for name, result in zip_longest(node.output, results):
            if not name:
                continue
            expect(result is not None, f"it does not compute its output {name!r}")
            expect(name not in self.values.maps[0], f"its output {name!r} is defined twice")
            self.values[name] = result
            # A function's own names would repeat, and so its caller names the results.
            if self.is_expansion or self.prefix or not isinstance(result, Expr):
                continue
            if isinstance(result.value.owner, TensorOp):
                name_tensor(result.value, name)

    def _convert(
        self, node: NodeProto, inputs: Sequence[OnnxValue | None], label: str
    ) -> Sequence[ScopeEntry]:
        self.importer.spend()
        attributes = self._attributes(node)
        library = self.model.library
        if function := library.function(node):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return replace(self, prefix=f"{label}/")._call(function, inputs, defaults | attributes)
        if (standard := library.standard(node, self.opsets)) is None:
            raise UnsupportedError(f"it needs the op {op_type_of(node)}, which is not supported")
        schema, rule = standard
        schema.check(node, attributes)
        _check_inputs(schema, inputs)
        check_taken(node.op_type, inputs)
        for position, role in INPUT_ROLES.get(node.op_type, {}).items():
            if position < len(inputs) and isinstance(input := inputs[position], Expr):
                self.importer.state_role(input, role)
        attributes = {**schema.defaults, **attributes}
        if rule is None:
            body = schema.body(_resolved(node, inputs, attributes), [*map(_type_of, inputs)])
            return replace(self, is_expansion=True)._call(body, inputs, attributes)
        view = Node(node, schema, attributes, inputs, self.importer, self.model.store, self._inline)
        asked: set[tuple[Size, Size]] = set()
        while True:
            try:
                results = rule(view, *view.inputs)
                if isinstance(results, list):
                    return results
                return [carried(node.op_type, inputs, results)]
            except Undecided as question:
                # One with a note is a subgraph's, and may hold on one path only.
                if hasattr(question, "__notes__") or (question.left, question.right) in asked:
                    raise
                if (equal := self.importer.computed.conformed(view.inputs, question)) is None:
                    raise
                asked.add((question.left, question.right))
                view = replace(view, inputs=equal)

    def _attributes(self, node: NodeProto) -> dict[str, AttributeProto]:
        """The node's attributes, with those of the function around it in place of references."""
        return {
            a.name: self.arguments[a.ref_attr_name] if a.ref_attr_name else a
            for a in node.attribute
            if not a.ref_attr_name or a.ref_attr_name in self.arguments
        }

    def _input(self, name: str) -> ScopeEntry:
        return self.values[name] if name in self.values else self.lookup(name) if name else None

    def _call(
        self, function: FunctionProto, inputs: Sequence[OnnxValue | None], arguments: Attributes
    ) -> list[ScopeEntry]:
        expect(len(inputs) <= len(function.input), f"it takes {len(function.input)} input(s)")
        values: dict[str, ScopeEntry] = dict(zip_longest(function.input, inputs))
        scope = replace(
            self,
            opsets=self.model.library.opsets_in(function),
            values=ChainMap(values),
            arguments=arguments,
            depth=self.depth + 1,
        )
        scope.add_nodes(labelled(function.node))
        return [values.get(name) for name in function.output]

    def _inline(self, graph: GraphProto, inputs: Sequence[OnnxValue]) -> list[OnnxValue]:
        names = [input.name for input in graph.input]
        if len(names) > len(inputs):
            # Up to IR version 3, each initializer is listed as an input too.
            initialized = {tensor.name for tensor in graph.initializer}
            names = [name for name in names if name not in initialized]
        expect(len(names) == len(inputs), f"its subgraph must take {len(inputs)} input(s)")
        values = self.values.new_child(dict(zip(names, inputs, strict=True)))
        scope = replace(self, values=values, depth=self.depth + 1)
        scope.add_initializers(graph)
        scope.add_nodes(labelled(graph.node))
        refuse_sub_bytes(outputs := scope._outputs(graph), "as the outputs of a subgraph")
        return outputs

    def _outputs(self, graph: GraphProto) -> list[OnnxValue]:
        return [self.lookup(output.name) for output in graph.output]


def _check_inputs(schema: Schema, inputs: Sequence[OnnxValue | None]) -> None:
    for position, input in enumerate(inputs):
        parameter = schema.parameters[min(position, len(schema.parameters) - 1)]
        if input is None:
            expect(parameter.is_optional, f"its input {parameter.name!r} is missing")
        elif isinstance(input, Expr):
            expect(parameter.takes_tensor, f"its input {parameter.name!r} must be a sequence")
        else:
            expect(parameter.takes_sequence, f"its input {parameter.name!r} must be a tensor")


def _resolved(
    node: NodeProto, inputs: Sequence[OnnxValue | None], attributes: Attributes
) -> NodeProto:
    """The node, free of references to the inputs and attributes of a function around it."""
    names = ["" if input is None else name for name, input in zip(node.input, inputs, strict=True)]
    resolved = NodeProto(op_type=node.op_type, input=names, output=node.output)
    for name, attribute in attributes.items():
        resolved.attribute.append(attribute)
        resolved.attribute[-1].name = name
    return resolved


def _type_of(value: OnnxValue | None) -> TypeProto:
    if isinstance(value, Expr):
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = [str(size) if isinstance(size, Dim) else size for size in value.shape]
        return helper.make_tensor_type_proto(element, shape)
    return helper.make_sequence_type_proto(_type_of(value[0])) if value else TypeProto()
