"""The rewrite of a graph from weights of floats to quantised ones, in onnxruntime's ops."""

from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from typing import TypeVar

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from ....runtime.storage.state import ChunkedValue
from ....support.dtypes import FLOAT32, DType
from ..files.protos import FIRST_IR_WITH_CONSTANTS, graphs_in, new_node, opsets_of
from ..files.weights import WeightStore
from ..microsoft.blocks import INT8_ACTIVATIONS
from ..microsoft.table import MICROSOFT
from .packing import QuantizedMatrix
from .uses import NodePlace, Usage, Use, attribute_of, integer_of

_Named = TypeVar("_Named", TensorProto, ValueInfoProto)


class Rewriter:
    """Replaces uses of weights in a model's skeleton. New tensors go to the main graph."""

    def __init__(self, model: ModelProto, store: WeightStore):
        self._model, self._store = model, store
        self._names = set(store.weights)
        for graph in graphs_in(model.graph):
            self._names.update(x.name for x in (*graph.input, *graph.initializer, *graph.node))
            self._names.update(name for node in graph.node for name in node.output)
        self._edits: list[tuple[NodePlace, list[NodeProto]]] = []
        self._nodes: list[NodeProto] = []
        self._stem = ""
        self.values: dict[str, ChunkedValue] = {}
        """The elements of the new tensors."""

    def replace(self, matrix: QuantizedMatrix, tensors: Mapping[str, ChunkedValue]) -> None:
        """Adds a matrix's tensors, and has each of its uses take them."""
        has_product = not all(use.is_gather for use in matrix.uses)
        names: list[str] = []
        for part, value in tensors.items():
            names.append(name := self._fresh(f"{matrix.weights[0].name}.{part}"))
            shape = value.shape if has_product else (value.shape[0], _row_length(value))
            self._model.graph.initializer.append(self._store.declare(name, shape, value.dtype))
            self.values[name] = value
        for use in matrix.uses:
            node, self._nodes = use.place.node, []
            self._stem = node.output[0]
            if use.is_gather:
                self._gather(use, matrix, names, has_product)
            else:
                self._product(use, matrix, names)
            self._nodes[-1].output[0] = node.output[0]
            next(x for x in self._nodes if x.domain).name = node.name
            self._edits.append((use.place, self._nodes))

    def _product(self, use: Use, matrix: QuantizedMatrix, tensors: Sequence[str]) -> None:
        """alpha * a @ w + beta * c -> alpha * MatMulNBits(a, ...) + beta * c"""
        node, format, (rows, depth) = use.place.node, matrix.format, matrix.shape
        a, _, bias = [*node.input, ""][:3]
        if integer_of(node, "transA"):
            a = self._op("Transpose", [a], perm=[1, 0])
        # onnxruntime lacks the op in bf16, and in f16 may give zeros unless it optimises fully.
        y = self._op(
            "MatMulNBits",
            [self._cast(a, use.view.dtype, FLOAT32), *tensors],
            MICROSOFT,
            K=depth,
            N=rows,
            bits=format.bits,
            block_size=format.block,
            accuracy_level=INT8_ACTIVATIONS,
        )
        y = self._scaled(self._cast(y, FLOAT32, use.view.dtype), use, "alpha")
        if bias and ((beta := attribute_of(node, "beta")) is None or beta.f):
            self._op("Add", [y, self._scaled(bias, use, "beta")])

    def _gather(
        self, use: Use, matrix: QuantizedMatrix, tensors: Sequence[str], is_in_blocks: bool
    ) -> None:
        """gather(w, i) -> GatherBlockQuantized(reshape(levels), i, ...)[..., :depth]"""
        format, (rows, depth), (levels, *parameters) = matrix.format, matrix.shape, tensors
        padded = matrix.blocks * format.block
        if is_in_blocks:
            levels = self._op("Reshape", [levels, self._integers(rows, padded * format.bits // 8)])
        y = self._op(
            "GatherBlockQuantized",
            [levels, use.place.node.input[1], *parameters],
            MICROSOFT,
            bits=format.bits,
            block_size=format.block,
            gather_axis=0,
            quantize_axis=1,
        )
        if padded > depth and opsets_of(self._model.opset_import).get("", 0) < 10:
            y = self._op("Slice", [y], starts=[0], ends=[depth], axes=[-1])
        elif padded > depth:
            y = self._op("Slice", [y, *map(self._integers, (0, depth, -1))])
        self._cast(y, FLOAT32, use.view.dtype)

    def finish(self, replaced: Iterable[Usage]) -> list[str]:
        """Makes the edits, and removes the old weights. Gives those that were inputs too."""
        model, main = self._model, self._model.graph
        gone: dict[int, tuple[GraphProto, set[str]]] = {id(main): (main, set())}
        for usage in replaced:
            self._edits += [(place, []) for place in usage.views]
            defined = [(place.graph, place.node.output[0]) for place in usage.views]
            defined += [(x[0], x[1].name) for x in [usage.initializer] if x]
            for graph, name in defined:
                gone.setdefault(id(graph), (graph, set()))[1].add(name)
        inputs = [value.name for value in main.input if value.name in gone[id(main)][1]]
        if model.ir_version < FIRST_IR_WITH_CONSTANTS:
            model.ir_version, inputs = FIRST_IR_WITH_CONSTANTS, []
            for graph in graphs_in(main):
                _remove(graph.input, {tensor.name for tensor in graph.initializer})
        for graph, names in gone.values():
            _remove(graph.initializer, names)
            _remove(graph.input, names)
            _remove(graph.value_info, names)
        for (graph, position, _), nodes in sorted(self._edits, key=lambda x: -x[0].position):
            del graph.node[position]
            for node in reversed(nodes):
                graph.node.insert(position, node)
        if MICROSOFT not in opsets_of(model.opset_import):
            model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        return inputs

    def _fresh(self, name: str) -> str:
        while name in self._names:
            name = f"{name}.{len(self._names)}"
        self._names.add(name)
        return name

    def _op(
        self, op_type: str, inputs: Sequence[str], domain: str = "", **attributes: int | list[int]
    ) -> str:
        name = self._fresh(f"{self._stem}.{op_type}")
        self._nodes.append(node := new_node(op_type, inputs, name, attributes))
        node.name, node.domain = name, domain
        return name

    def _constant(self, code: int, shape: Sequence[int], values: Sequence[float]) -> str:
        name = self._fresh(f"{self._stem}.constant")
        self._model.graph.initializer.append(helper.make_tensor(name, code, shape, values))
        return name

    def _integers(self, *values: int) -> str:
        return self._constant(TensorProto.INT64, [len(values)], values)

    def _cast(self, x: str, source: DType, target: DType) -> str:
        code = helper.np_dtype_to_tensor_dtype(target)
        return x if source == target else self._op("Cast", [x], to=code)

    def _scaled(self, x: str, use: Use, factor: str) -> str:
        if (attribute := attribute_of(use.place.node, factor)) is None or attribute.f == 1:
            return x
        code = helper.np_dtype_to_tensor_dtype(use.view.dtype)
        return self._op("Mul", [x, self._constant(code, [], [attribute.f])])


def _row_length(value: ChunkedValue) -> int:
    return value.nbytes // value.dtype.itemsize // value.shape[0]


def _remove(items: MutableSequence[_Named], names: set[str]) -> None:
    for position in reversed([n for n, item in enumerate(items) if item.name in names]):
        del items[position]
