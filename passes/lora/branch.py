"""The rewrite that gives linear layers their low-rank branches."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import graph
from ...dialects.graph.expr import Expr
from ...dialects.graph.marks import ADAPTER
from ...dialects.names import label_of
from ...dialects.types import dtype_of, static_shape_of, tensor_type
from ...support.conventions.lora import AdaptedLayer
from ...support.conventions.training import SEED, STEP
from ...support.dtypes import INT64, DType, StaticShape, widened
from ...support.errors import ModelError
from ..analysis.variables import variables_of
from ..training.trainables.uses import Uses
from ..utils.rewriting import (
    apply_once,
    emitter_for,
    pass_name_on,
    with_operands,
)
from ..utils.symbols import read_variable, state_variable
from .layers import Linear, Product, owns_weight


@dataclass(frozen=True)
class Branch:
    """A pair of factors, and the layers that share them."""

    layers: Sequence[Linear]
    a: graph.VariableOp
    b: graph.VariableOp
    scale: float


def working_dtype(layer: Linear) -> DType:
    """The type of a layer's factors: f32, or f64 if the layer computes in that."""
    return widened(dtype_of(layer.products[0].op.result))


def adapter_variable(
    name: str, shape: StaticShape, dtype: DType, source: graph.VariableSource
) -> graph.VariableOp:
    variable = graph.VariableOp(name, tensor_type(shape, dtype), source)
    variable.attributes[ADAPTER] = UnitAttr()
    return variable


def stream_of(*terms: object) -> int:
    """The number of a random stream, as a hash of what it is for."""
    return int.from_bytes(blake2b(ascii(terms).encode(), digest_size=7).digest())


@dataclass
class AddBranch(RewritePattern):
    """x @ W.T -> x @ W.T + (dropout(x) @ A.T * scale) @ B.T, and likewise with W on the left"""

    branches: dict[Operation, tuple[Branch, Product, int]]
    """The branch of each product, and the stream of its dropout."""

    dropout: float
    counters: Sequence[graph.VariableOp]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if op not in self.branches:
            return
        branch, (op, side), stream = self.branches[op]
        emit = emitter_for(op)
        read = partial(read_variable, emit)
        x, scale = Expr(op.operands[1 - side], emit).cast(dtype_of(branch.a.type)), branch.scale
        if self.dropout:
            seed, step = (read(counter).value for counter in self.counters)
            x = x.where(x.wrap(graph.RandomOp(seed, step, stream, x.shape)) >= self.dropout)
            scale /= 1 - self.dropout
        if side:
            is_swapped = isinstance(op, graph.MatmulOp) and bool(op.transpose_lhs)
            low = x.matmul(read(branch.a), is_swapped, True).scaled(scale)
            change = low.matmul(read(branch.b), transpose_rhs=True)
        else:
            low = read(branch.a).matmul(x, transpose_rhs=bool(op.transpose_rhs)).scaled(scale)
            change = read(branch.b).matmul(low)
        base = x.wrap(with_operands(op, op.operands))
        y = (base.cast(change.dtype) + change).cast(base.dtype)
        pass_name_on(op, y.value)
        rewriter.replace(op, [], [y.value])


def add_branches(
    module: ModuleOp, uses: Uses, branches: Sequence[Branch], dropout: float
) -> tuple[AdaptedLayer, ...]:
    """Declares the factors, and adds their product to each of their layers."""
    known = {op.variable_name: op for op in variables_of(module).values()}
    new = [factor for branch in branches for factor in (branch.a, branch.b)]
    for factor in new:
        if (name := factor.variable_name) in known:
            raise ModelError(f"the model has a weight {name!r} already; train that with --train")
    counters = [known.get(x) or state_variable(x, INT64) for x in (SEED, STEP) if dropout]
    new += [counter for counter in counters if counter.parent is None]
    first_function = next(op for op in module.ops if op.regions)
    Rewriter.insert_op(new, InsertPoint.before(first_function))
    adapted = tuple(x for branch in branches for x in _described(branch, uses))
    by_op: dict[Operation, tuple[Branch, Product, int]] = {
        product.op: (branch, product, stream_of(layer.name, call))
        for branch in branches
        for layer in branch.layers
        for call, product in enumerate(layer.products)
    }
    apply_once(module, AddBranch(by_op, dropout, counters))
    return adapted


def _described(branch: Branch, uses: Uses) -> list[AdaptedLayer]:
    return [
        AdaptedLayer(
            layer.name,
            (branch.a.variable_name, branch.b.variable_name),
            layer.shape,
            static_shape_of(branch.a.type)[0],
            branch.scale,
            tuple((label_of(op), side) for op, side in layer.products),
            dtype_of(layer.products[0].op.result),
            layer.weight,
            layer.matrix.is_transposed,
            owns_weight(branch.layers, uses),
        )
        for layer in branch.layers
    ]
