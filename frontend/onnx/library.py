"""The definition of each op type in a model: an import rule, or a function of other ops."""

from collections.abc import Iterable, Iterator

from onnx import FunctionProto, ModelProto, NodeProto, defs

from ...support.errors import ModelError, UnsupportedError
from ...support.limits import MAX_NESTING, MAX_OPS
from .definitions.schema import OpenSchema, Schema, schema_of
from .files.protos import Opsets, domain_of, labelled, nested, op_type_of, opsets_of, subgraphs_of
from .microsoft import CONTRIB_OPS
from .ops import RULES
from .rules import NEWEST_OPSET, OLDEST_OPSET, PLUGIN_OP_TYPES, ImportRule


class Library:
    """The ops that one model can use."""

    def __init__(self, model: ModelProto):
        self.opsets = opsets_of(model.opset_import)
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def function(self, node: NodeProto) -> FunctionProto | None:
        """The model's own definition of the op."""
        return self._functions.get((node.domain, node.op_type, node.overload))

    def opsets_in(self, function: FunctionProto) -> Opsets:
        return self.opsets | opsets_of(function.opset_import)

    @staticmethod
    def standard(node: NodeProto, opsets: Opsets) -> tuple[Schema, ImportRule | None] | None:
        """The schema and the rule of a supported op. Without a rule, the schema's body serves."""
        if (op_type := op_type_of(node)) in PLUGIN_OP_TYPES:
            return OpenSchema(), RULES[op_type]
        domain = domain_of(node)
        opset = opsets.get(domain, 0)
        schema = schema_of(node.op_type, domain, opset)
        if schema is None:
            # Like onnxruntime, this takes them whether or not the model imports their domain.
            return CONTRIB_OPS.get(op_type)
        if opset > defs.onnx_opset_version():
            return None
        oldest = schema_of(node.op_type, domain, max(opset, OLDEST_OPSET))
        is_known = oldest is not None and oldest.version == schema.version <= NEWEST_OPSET
        rule = RULES.get(op_type) if is_known else None
        return (schema, rule) if rule or schema.has_body else None

    def count(self, nodes: Iterable[NodeProto]) -> int:
        """The number of nodes once every call is inlined. Too many are refused."""
        counts: dict[int, int] = {}

        def total(nodes: Iterable[NodeProto], depth: int) -> int:
            if depth > MAX_NESTING:
                raise ModelError(f"functions call themselves, or nest over {MAX_NESTING} deep")
            functions = [self.function(node) for node in nested(nodes)]
            for function in filter(None, functions):
                if id(function) not in counts:
                    counts[id(function)] = total(function.node, depth + 1)
            return sum(1 + counts.get(id(function), 0) for function in functions)

        if (found := total(nodes, 0)) > MAX_OPS:
            raise UnsupportedError(
                f"with its functions written out the model has {found:,} nodes, and at most "
                f"{MAX_OPS:,} can be compiled"
            )
        return found

    def unsupported(self, nodes: Iterable[tuple[str, NodeProto]]) -> list[tuple[str, str]]:
        """The op type and label of each unsupported node, in subgraphs and functions too."""
        found: list[tuple[str, str]] = []
        seen: set[int] = set()
        pending: list[tuple[Iterator[tuple[str, NodeProto]], Opsets]] = [(iter(nodes), self.opsets)]
        while pending:
            body, opsets = pending.pop()
            for label, node in body:
                pending += [(iter(labelled(graph.node)), opsets) for graph in subgraphs_of(node)]
                if (function := self.function(node)) is None:
                    if self.standard(node, opsets) is None:
                        found.append((op_type_of(node), label))
                elif id(function) not in seen:
                    seen.add(id(function))
                    inner = [(f"{label}/{name}", n) for name, n in labelled(function.node)]
                    pending.append((iter(inner), self.opsets_in(function)))
        return found
