"""An analysis of how a model uses each of its weights, and so of which can be quantised."""

from collections import ChainMap, defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from ....support.dtypes import DType, is_float
from ..files.protos import in_order, op_type_of, subgraphs_of
from ..files.weights import ELEMENT_TYPES, StoredTensor, WeightStore

_FINISHING = frozenset(
    {"Add", "Sub", "Mul", "Div", "Tanh", "Sigmoid", "Softmax", "LogSoftmax", "Cast", "Identity"}
    | {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}
)
"""The ops that may lie between a head and its output, if their other operands are constants."""

_RESHAPING = ("Reshape", "Squeeze", "Unsqueeze")

_QUANTIZED = frozenset(
    {"DequantizeLinear", "MatMulInteger", "QLinearMatMul"}
    | {
        f"com.microsoft.{name}"
        for name in (
            "DynamicQuantizeMatMul",
            "GatherBlockQuantized",
            "MatMulIntegerToFloat",
            "MatMulNBits",
            "QGemm",
        )
    }
)

ALREADY_QUANTIZED = "it is quantised already"


class NodePlace(NamedTuple):
    """A node, and its position in its graph."""

    graph: GraphProto
    position: int
    node: NodeProto


@dataclass(frozen=True)
class View:
    """A weight as a node sees it, after any transposes and casts."""

    weight: StoredTensor
    dtype: DType
    is_transposed: bool = False


@dataclass(eq=False)
class Use:
    """A product with a weight, or a gather of its rows."""

    place: NodePlace
    view: View
    """The matrix, turned so that each row is one output of the product, or one row to gather."""

    is_head: bool = False
    """Whether the product gives an output of the model, but for a bias or the like."""

    @property
    def is_gather(self) -> bool:
        return self.place.node.op_type == "Gather"


@dataclass
class Usage:
    """All that a model does with one weight."""

    uses: list[Use] = field(default_factory=list[Use])
    reasons_to_keep: list[str] = field(default_factory=list[str])
    """The reasons for which the weight is needed as it is."""

    views: list[NodePlace] = field(default_factory=list[NodePlace])
    """The nodes that transpose or cast the weight, and any `Constant` that holds it."""

    initializer: tuple[GraphProto, TensorProto] | None = None


_Known = View | tuple[Use, ...]
"""A name's value: a view of a weight, or else the products whose finished result it is."""


def usages_of(graph: GraphProto, store: WeightStore) -> dict[StoredTensor, Usage]:
    """The usage of each weight in a graph and its subgraphs."""
    usages: defaultdict[StoredTensor, Usage] = defaultdict(Usage)

    def walk(graph: GraphProto, outer: ChainMap[str, _Known]) -> list[tuple[Use, ...]]:
        """Visits a graph, and gives the products that each of its outputs is the result of."""
        scope = outer.new_child({value.name: () for value in graph.input})
        for tensor in filter(store.has_taken, graph.initializer):
            weight = store.find(tensor)
            usages[weight].initializer = graph, tensor
            scope[tensor.name] = View(weight, weight.dtype)
        numbered = [(str(position), node) for position, node in enumerate(graph.node)]
        for position, node in in_order(numbered):
            branches = [walk(inner, scope) for inner in subgraphs_of(node)]
            inputs = [scope.get(name, ()) for name in node.input]
            results = [visit(NodePlace(graph, int(position), node), inputs)]
            if op_type_of(node) == "If":
                results = [sum(each, ()) for each in zip(*branches, strict=False)]
            scope.update(dict.fromkeys(node.output, ()))
            scope.update(zip(node.output, results, strict=False))
        outputs = [scope.get(value.name, ()) for value in graph.output]
        for view in (x for x in outputs if isinstance(x, View)):
            usages[view.weight].reasons_to_keep.append("it is an output")
        return [() if isinstance(x, View) else x for x in outputs]

    def visit(place: NodePlace, inputs: list[_Known]) -> _Known:
        node, op_type = place.node, op_type_of(place.node)
        if view := _view_from(node, inputs, store):
            usages[view.weight].views.append(place)
            return view
        products: tuple[Use, ...] = ()
        for position, input in enumerate(inputs):
            if not isinstance(input, View):
                continue
            if isinstance(found := _matrix_in(node, position, input), str):
                usages[input.weight].reasons_to_keep.append(found)
            else:
                usages[input.weight].uses.append(use := Use(place, found))
                products += () if use.is_gather else (use,)
        operands = inputs[:1] if op_type in _RESHAPING else inputs
        computed = [x for x in operands if not isinstance(x, View)]
        return computed[0] if op_type in _FINISHING and len(computed) == 1 else products

    for products in walk(graph, ChainMap()):
        for use in products:
            use.is_head = True
    return dict(usages)


def attribute_of(node: NodeProto, name: str) -> AttributeProto | None:
    return next((attribute for attribute in node.attribute if attribute.name == name), None)


def integer_of(node: NodeProto, name: str) -> int:
    """An attribute whose default is 0."""
    return 0 if (attribute := attribute_of(node, name)) is None else attribute.i


def _view_from(node: NodeProto, inputs: list[_Known], store: WeightStore) -> View | None:
    """The node's result, if it is a weight or a view of one."""
    op_type = op_type_of(node)
    if op_type == "Constant" and (value := attribute_of(node, "value")):
        weight = store.find(value.t) if store.has_taken(value.t) else None
        return weight and View(weight, weight.dtype)
    if len(inputs) != 1 or not isinstance(view := inputs[0], View):
        return None
    if op_type == "Transpose" and len(view.weight.shape) == 2:
        perm = attribute_of(node, "perm")
        swaps = perm is None or any(a > b for a, b in pairwise(perm.ints))
        return replace(view, is_transposed=view.is_transposed != swaps)
    dtype = ELEMENT_TYPES.get(integer_of(node, "to"))
    if op_type == "Cast" and dtype is not None and is_float(dtype):
        return replace(view, dtype=dtype)
    return view if op_type == "Identity" else None


def _matrix_in(node: NodeProto, position: int, view: View) -> View | str:
    """The view of a `Use` for a node's input, or else the reason for which it is none."""
    op_type, weight = op_type_of(node), view.weight
    if op_type in _QUANTIZED or not is_float(weight.dtype):
        is_narrow = op_type in _QUANTIZED or weight.dtype.itemsize == 1
        return ALREADY_QUANTIZED if is_narrow else "it holds integers"
    if op_type not in ("MatMul", "Gemm", "Gather") or len(node.output) != 1:
        return f"{op_type} takes it as floats"
    if len(weight.shape) != 2:
        return "it is not a matrix"
    if max(weight.dtype.itemsize, view.dtype.itemsize) > 4:
        return "it is float64, which the quantised ops do not take"
    if op_type == "Gather":
        takes_rows = len(node.input) == 2 and position == 0 and integer_of(node, "axis") in (0, -2)
        return view if takes_rows else "its columns are gathered"
    if position != 1:
        return f"it is {'a bias' if position else 'the left operand'} of {op_type}"
    return replace(view, is_transposed=view.is_transposed == bool(integer_of(node, "transB")))
