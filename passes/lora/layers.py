"""The linear layers of a module: its products with stored matrices, their names, and the head."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, NameLoc, StringAttr
from xdsl.ir import Operation, SSAValue

from ...dialects import graph
from ...dialects.graph.marks import ROLE, StatedRole
from ...dialects.names import label_of
from ...dialects.strided import Layout
from ...dialects.types import dtype_of, is_open, most_elements_of, shape_of
from ...support.conventions.lora import is_target
from ...support.conventions.torch_names import module_of, without_call_numbers
from ...support.dtypes import is_float
from ..analysis.matching import origin_of, views_behind
from ..analysis.variables import variables_of
from ..training.trainables.uses import Uses, final_uses

_NOT_PARAMETERS = (StringAttr(StatedRole.BUFFER.value), StringAttr(StatedRole.CONSTANT.value))
_RESCALING = graph.DequantizeOp | graph.QuantizeOp | graph.MulOp | graph.DivOp | graph.SubOp
"""The ops that may lie between a stored tensor and a matrix, beside views and casts."""


class Product(NamedTuple):
    """A matrix product, and the position of the operand that is the layer's matrix."""

    op: graph.MatmulOp | graph.QuantizedMatmulOp
    side: int


class StoredMatrix(NamedTuple):
    """A matrix of [outputs, inputs], and where its elements lie in a variable."""

    variable: graph.VariableOp
    layout: Layout
    is_plain: bool
    """Whether the variable holds the floats themselves."""

    @property
    def is_transposed(self) -> bool:
        return not self.layout.is_row_major

    @property
    def is_whole(self) -> bool:
        """Whether the variable is this matrix or its transpose, and no more."""
        shape = shape_of(self.variable.type)
        dense = Layout.dense(shape)
        return self.is_plain and len(shape) == 2 and self.layout in (dense, dense.select([1, 0]))


@dataclass(frozen=True, eq=False)
class Linear:
    """A module that multiplies by a matrix, once or several times."""

    name: str
    matrix: StoredMatrix
    products: list[Product] = field(default_factory=list[Product])

    @property
    def shape(self) -> tuple[int, int]:
        outputs, inputs = self.matrix.layout.shape
        return int(outputs), int(inputs)

    @property
    def weight(self) -> str:
        return self.matrix.variable.variable_name

    @property
    def stem(self) -> str:
        return _stem(self.weight)

    @property
    def has_module(self) -> bool:
        """Whether its name is known to be a module's, and is not taken from its weight."""
        return bool(_module_of(self.products[0].op))

    def is_matched_by(self, glob: str) -> bool:
        """Whether the glob matches the name of the module, of its weight or of a node."""
        names = self.name, f"{self.name}.weight", self.weight, self.stem
        nodes = (label_of(product.op) for product in self.products)
        return any(is_target(name, glob) for name in (*names, *nodes))


def linear_layers(module: ModuleOp, uses: Uses) -> list[Linear]:
    """The layers in the order of their first products. Each has a name of its own."""
    variables, taken = variables_of(module), set[str]()
    layers: dict[tuple[StoredMatrix, str], Linear] = {}
    for product, matrix in _products(module, variables, uses):
        name = _module_of(product.op) or _stem(matrix.variable.variable_name)
        if (key := (matrix, without_call_numbers(name))) not in layers:
            while name in taken:
                name = f"{name}.{len(taken)}"
            taken.add(name)
            layers[key] = Linear(name, matrix)
        layers[key].products.append(product)
    return list(layers.values())


def _products(
    module: ModuleOp, variables: Mapping[str, graph.VariableOp], uses: Uses
) -> Iterator[tuple[Product, StoredMatrix]]:
    for op in module.walk():
        if not isinstance(op, graph.MatmulOp | graph.QuantizedMatmulOp) or op.epilogue:
            continue
        is_matmul = isinstance(op, graph.MatmulOp)
        for side in (1, 0) if is_matmul and op.rhs in uses.of_data else (1,):
            operand = op.operands[side]
            matrix = None if operand in uses.of_data else _matrix_behind(operand, variables)
            if matrix is None or not is_float(dtype_of(op.result)):
                continue
            if isinstance(op, graph.QuantizedMatmulOp):
                dense = Layout.dense(op.matrix_shape)
                layout = Layout(dense.shape, dense.strides, matrix.layout.offset)
                matrix, swaps = StoredMatrix(matrix.variable, layout, False), not op.transpose_rhs
            else:
                swaps = not op.transpose_rhs if side else bool(op.transpose_lhs)
            if swaps:
                matrix = matrix._replace(layout=matrix.layout.select([1, 0]))
            # A product with a single term is an outer one, such as gives rotary angles.
            if side or matrix.layout.shape[1] > 1:
                yield Product(op, side), matrix
                break


def _matrix_behind(
    value: SSAValue, variables: Mapping[str, graph.VariableOp]
) -> StoredMatrix | None:
    """The one matrix that the value holds along its last two axes, if it stems from a variable."""
    op = (origin := origin_of(value)).owner
    layout = None if is_open(origin) else Layout.dense(shape_of(origin))
    for view in views_behind(value):
        layout = layout and view.view(layout)
    is_plain = isinstance(op, graph.ReadOp) and is_float(dtype_of(origin))
    while isinstance(op, graph.ViewOp | graph.CastOp | _RESCALING):
        op = max(op.operands, key=most_elements_of).owner
    if not isinstance(op, graph.ReadOp) or layout is None or any(layout.strides[:-2]):
        return None
    matrix = layout.select([len(layout.shape) - 2, len(layout.shape) - 1])
    variable = variables[op.symbol]
    if not matrix.is_static or matrix.size == 0 or not matrix.is_injective:
        return None
    is_parameter = variable.attributes.get(ROLE) not in _NOT_PARAMETERS
    return StoredMatrix(variable, matrix, is_plain) if is_parameter else None


def _module_of(op: Operation) -> str | None:
    return module_of(label_of(op)) if isinstance(op.location, NameLoc) else None


def _stem(weight: str) -> str:
    """A weight's name without `.weight`, and without what a quantiser has put behind that."""
    return weight.rpartition(".weight")[0] or weight


def is_head(layer: Linear, uses: Uses) -> bool:
    """Whether the layer's result goes on to no other layer, and joins no skip connection."""
    reached: set[SSAValue] = {product.op.result for product in layer.products}
    pending = list(reached)
    sums: list[graph.AddOp] = []
    while pending:
        for op in (use.operation for use in pending.pop().uses):
            is_carried = op.parent is not None and op is op.parent.last_op and op.parent.args
            if is_carried or not uses.to_layers.isdisjoint(op.results):
                return False
            if isinstance(op, graph.AddOp):
                sums.append(op)
            pending += (result for result in op.results if result not in reached)
            reached.update(op.results)
    others = (x for op in sums for x in op.operands if x not in reached)
    return not any(x in uses.of_layers and most_elements_of(x) > 1 for x in others)


def by_matrix(layers: Sequence[Linear]) -> list[list[Linear]]:
    """The layers in groups that share a matrix."""
    groups: dict[StoredMatrix, list[Linear]] = defaultdict(list)
    for layer in layers:
        groups[layer.matrix].append(layer)
    return list(groups.values())


def owns_weight(layers: Sequence[Linear], uses: Uses) -> bool:
    """Whether the layers' common matrix is a whole variable, which nothing else uses."""
    matrix = layers[0].matrix
    products = {product for layer in layers for product in layer.products}
    every = final_uses(uses.reads[matrix.variable.sym_name.data])
    return matrix.is_whole and all((use.operation, use.index) in products for use in every)
