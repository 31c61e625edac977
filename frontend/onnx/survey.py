"""An import with error recovery, which finds every cause for which a model is refused."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from onnx import GraphProto, NodeProto, TypeProto, ValueInfoProto, defs, helper
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError, infer_node_outputs
from xdsl.utils.exceptions import VerifyException

from ...dialects.graph.expr import Expr
from ...dialects.types import tensor_type
from ...protocol.feeds import Shapes, fixed_shapes, guessed_shapes
from ...support.dims import Undecided, upper
from ...support.dtypes import DTYPES, Shape
from ...support.errors import Error, ModelError, NeedsElementsError, UnsupportedError
from ...support.messages import listed
from .building.importer import Importer, Unknown
from .building.regions import TypesDifferError
from .building.value import OnnxValue
from .files.protos import domain_of, graphs_in, labelled, op_type_of, subgraphs_of
from .files.weights import ELEMENT_TYPES, MODEL_TYPES
from .import_pass import import_input
from .model import OnnxModel
from .scope import Refused, Scope, ScopeEntry
from .unsupported import evident_causes

_STAND_IN = "the result of a node that was not imported"
"""What a stand-in's elements depend on. An error that names this merely follows from another."""

_FAILURES = (Error, Undecided, VerifyException, ValueError, IndexError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class _Failed(Refused):
    """A poison value with all its causes, and a stand-in on which later nodes are tried."""

    causes: tuple[str, ...]
    stand_in: OnnxValue | None


class _SubgraphError(UnsupportedError):
    """The causes for which a subgraph's outputs are missing."""

    def __init__(self, causes: Sequence[str]):
        super().__init__(*causes)
        self.causes = causes


def _causes_of(values: Iterable[ScopeEntry]) -> tuple[str, ...]:
    failed = (value for value in values if isinstance(value, _Failed))
    return tuple(dict.fromkeys(cause for value in failed for cause in value.causes))


@dataclass(frozen=True)
class _Survey(Scope):
    """A scope that goes on past a failed node, with a stand-in for each of its results.

    Causes travel with the values, so that those count which an output needs. A stand-in's type may
    be a guess, so after one only what is unsupported counts, and no misfit of shapes or types.
    """

    declared: dict[str, TypeProto] = field(default_factory=dict[str, TypeProto])
    invalid: list[str] = field(default_factory=list[str])
    """The nodes that break their schemas, which is fatal even if no output needs them."""

    misfits: list[str] = field(default_factory=list[str])
    """The nodes of the main graph that fail with these shapes, and perhaps not with others."""

    def add_input(self, input: ValueInfoProto, shape: Shape) -> None:
        if input.type.tensor_type.elem_type not in MODEL_TYPES:
            self._add_refused(input.name, (), input.type.tensor_type.elem_type, shape)
        else:
            self.values[input.name] = import_input(self.importer, input, shape)

    def add_initializers(self, graph: GraphProto) -> None:
        for tensor in graph.initializer:
            try:
                super().add_initializers(GraphProto(initializer=[tensor]))
            except Error as error:
                # Those of the main graph are among the evident causes.
                causes = (str(error),) if self.depth else ()
                self._add_refused(tensor.name, causes, tensor.data_type, tuple(tensor.dims))

    def _add_refused(self, name: str, causes: tuple[str, ...], element: int, shape: Shape) -> None:
        stand_in = self._tensor(element, shape, Unknown(_STAND_IN))
        self.values[name] = _Failed(UnsupportedError(), causes, stand_in)

    def lookup(self, name: str) -> OnnxValue:
        if isinstance(value := self.values.get(name), _Failed):
            raise _SubgraphError(value.causes)
        return super().lookup(name)

    def _open_input(self, node: NodeProto) -> Undecided | None:
        # `_attempt` has taken the failures that may depend on a size, so the main graph has none.
        return super()._open_input(node) if self.depth else None

    def _outputs(self, graph: GraphProto) -> list[OnnxValue]:
        values = [self.values.get(output.name) for output in graph.output]
        if any(isinstance(value, _Failed) for value in values):
            raise _SubgraphError(_causes_of(values))
        return super()._outputs(graph)

    def _results(self, node: NodeProto, label: str) -> Sequence[ScopeEntry]:
        if self.is_expansion:
            return super()._results(node, label)
        for name in node.input:
            if name and name not in self.values and not self.depth:
                try:
                    self.lookup(name)
                except ModelError as error:
                    self.invalid.append(str(self._blame(error, node, label)))
                self._add_refused(name, (), 0, ())
        entries = [self._input(name) for name in node.input]
        is_tainted = any(isinstance(entry, Refused) for entry in entries)
        inputs = [x.stand_in if isinstance(x, _Failed) else x for x in entries]
        inputs = [None if isinstance(x, Refused) else x for x in inputs]
        results, causes = self._attempt(node, label, inputs, is_tainted)
        if results is not None and not is_tainted:
            return results
        causes = tuple(dict.fromkeys([*_causes_of(entries), *causes]))
        if not node.output:
            self.invalid.extend(causes)
        return [
            _Failed(
                UnsupportedError(),
                (*causes, *_causes_of([result])),
                result.stand_in if isinstance(result, _Failed) else result,
            )
            for result in (self._stand_ins(node, inputs) if results is None else results)
            if isinstance(result, _Failed) or not isinstance(result, Refused)
        ]

    def _attempt(
        self, node: NodeProto, label: str, inputs: Sequence[OnnxValue | None], is_tainted: bool
    ) -> tuple[Sequence[ScopeEntry] | None, Sequence[str]]:
        """The node's results, or else the causes of its failure that are its own and new."""
        library = self.model.library
        if not library.function(node):
            if (standard := library.standard(node, self.opsets)) is None:
                return None, ()
            try:
                standard[0].check(node, self._attributes(node))
            except Error as error:
                cause = str(self._blame(error, node, label))
                if isinstance(error, ModelError) and not self.depth:
                    self.invalid.append(cause)
                return None, [cause]
        try:
            return self._convert(node, inputs, self.prefix + label), ()
        except _SubgraphError as error:
            return None, [*error.causes, *self._causes_in_branches(node, inputs)]
        except _FAILURES as error:
            cause = str(self._blame(error, node, label))
            # The session answers these by compiling again, with more known.
            if isinstance(error, NeedsElementsError | Undecided) or _STAND_IN in cause:
                return None, self._causes_in_branches(node, inputs)
            if isinstance(error, UnsupportedError):
                return None, () if is_tainted and isinstance(error, TypesDifferError) else [cause]
            if not is_tainted and self.depth:
                raise
            if not is_tainted:
                self.misfits.append(cause)
            return None, ()

    def _causes_in_branches(self, node: NodeProto, inputs: Sequence[OnnxValue | None]) -> list[str]:
        """The causes in both branches of an `If` that may take either. Its rule stops at one."""
        causes: list[str] = []
        condition = inputs[0] if op_type_of(node) == "If" else None
        if isinstance(condition, Expr) and isinstance(self.importer.evaluate(condition), Unknown):
            for graph in subgraphs_of(node):
                with suppress(*_FAILURES):
                    try:
                        self._inline(graph, [])
                    except _SubgraphError as error:
                        causes += error.causes
        return causes

    def _stand_ins(self, node: NodeProto, inputs: Sequence[OnnxValue | None]) -> list[Expr | None]:
        """Tensors of the types that ONNX infers, or the model declares, or the first input has."""
        tensors = {n: x for n, x in zip(node.input, inputs, strict=True) if isinstance(x, Expr)}
        types = {name: _type_of(tensor) for name, tensor in tensors.items()}
        first = next(iter(types.values()), TypeProto())
        inferred: dict[str, TypeProto] = {}
        origin = Unknown(_STAND_IN)
        with suppress(defs.SchemaError, InferenceError, ValidationError, KeyError, ValueError):
            domain = domain_of(node)
            schema = defs.get_schema(node.op_type, self.opsets.get(domain, 0), domain)
            # What a standard op makes of data is data, even once the op is supported.
            origins = (self.importer.evaluate(tensor) for tensor in tensors.values())
            data = (x for x in origins if isinstance(x, Unknown) and x.input is None)
            origin = next(data, origin)
            inferred = infer_node_outputs(schema, node, types)
        stand_ins: list[Expr | None] = []
        for name in node.output:
            found = [t.tensor_type for t in (inferred.get(name), self.declared.get(name)) if t]
            found.append(first.tensor_type)
            element = next((type.elem_type for type in found if type.elem_type), 0)
            shapes = [[*type.shape.dim] for type in found if type.HasField("shape")]
            shapes = shapes or [[]]
            alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
            shape = tuple(
                next((dims[axis].dim_value for dims in alike if dims[axis].dim_value > 0), 1)
                for axis in range(len(shapes[0]))
            )
            stand_ins.append(self._tensor(element, shape, origin))
        return stand_ins

    def _tensor(self, element: int, shape: Shape, origin: Unknown) -> Expr | None:
        """A stand-in, unless it is too large. Bytes replace elements of an unsupported type."""
        with suppress(Error, VerifyException):
            type = tensor_type(shape, ELEMENT_TYPES.get(element, DTYPES["ui8"]))
            return self.importer.stand_in(type, origin)
        return None


def _type_of(tensor: Expr) -> TypeProto:
    element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_type_proto(element, [*map(upper, tensor.shape)])


def _survey(model: OnnxModel, shapes: Shapes) -> tuple[list[str], list[str]]:
    """The causes that hold at any shapes, and the nodes that do not fit these."""
    graph = model.skeleton.graph
    declared = {x.name: x.type for g in graphs_in(graph) for x in (*g.value_info, *g.output)}
    try:
        importer = Importer(model.library.count(graph.node))
    except Error as error:
        return [str(error)], []
    scope = _Survey(model, importer, model.library.opsets, declared=declared)
    try:
        for input in graph.input:
            if input.name in shapes:
                scope.add_input(input, shapes[input.name])
        scope.add_initializers(graph)
        scope.add_nodes(labelled(graph.node))
    except (Error, VerifyException) as error:
        return [*scope.invalid, *_causes_of(scope.values.values())], [*scope.misfits, str(error)]
    outputs = {output.name: scope.values.get(output.name) for output in graph.output}
    causes = [*scope.invalid, *_causes_of(outputs.values())]
    for name, value in outputs.items():
        if value is None:
            causes.append(f"no node computes the output {name!r}")
        elif isinstance(value.stand_in if isinstance(value, _Failed) else value, tuple):
            causes.append(f"output {name!r} is a sequence; only tensors can be output")
    return causes, scope.misfits


def _grouped(causes: Iterable[str]) -> list[str]:
    """A line for each cause, with all the nodes that have it."""
    labels: dict[str, list[str]] = {}
    for cause in dict.fromkeys(causes):
        match = re.fullmatch(r"node '(.*?)' (\([\w.]+\): .*)", cause, re.DOTALL)
        labels.setdefault(match[2] if match else cause, []).extend([match[1]] if match else [])
    return [
        f"node{'s' * (len(names) > 1)} {listed(names)} {text}" if names else text
        for text, names in labels.items()
    ]


def all_causes(model: OnnxModel) -> list[str]:
    """A line for each independent cause of the model's refusal, and none if it can be imported.

    Where sizes are open they are guessed, and what may be due to the guess is set apart.
    """
    lines = evident_causes(model)
    if model.opset > defs.onnx_opset_version():
        return lines
    fixed = fixed_shapes(model.signature)
    attempts: list[tuple[list[str], list[str], Shapes]] = []
    with warnings.catch_warnings(action="ignore"):
        for shapes in guessed_shapes(model.signature) if fixed is None else [fixed]:
            attempts.append((*_survey(model, shapes), shapes))
            if not attempts[-1][1]:
                break
    causes, misfits, shapes = min(attempts, key=lambda attempt: len(attempt[1]))
    if fixed is not None or not misfits:
        return lines + _grouped(causes + misfits)
    guess = ", ".join(f"{name!r} {[*shape]}" for name, shape in shapes.items())
    heading = f"with the guessed shapes {guess} this fails too, which it may not with yours:"
    return [*lines, *_grouped(causes), heading, *(f"  {line}" for line in _grouped(misfits))]
