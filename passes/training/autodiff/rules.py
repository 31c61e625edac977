"""The table of gradient rules. `sweep` adds those of loops, branches and attention."""

from collections.abc import Callable

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue
from xdsl.utils.hints import isa

from ....dialects import graph
from ....dialects.exchange.collectives import AllReduceOp
from ....dialects.graph.expr import Expr, positions_of
from ....dialects.types import dtype_of, shape_of
from ....support.dims import Span
from ....support.dtypes import is_float
from . import linear, quantized, reduction
from .elementwise import DERIVATIVES
from .site import GradientRule, Scattered, Site, Sliced


def _of_site(derivative: Callable[[Site], Expr]) -> GradientRule:
    return lambda _op, site: derivative(site)


def _concat(op: graph.ConcatOp, s: Site) -> Expr:
    axis = op.axis.value.data
    start = sum(shape_of(input)[axis] for input in op.inputs[: s.position])
    return s.g.slice({axis: Span(start, s.shape[axis])})


def _dynamic_slice(op: graph.DynamicSliceOp, s: Site) -> Sliced | Scattered:
    if (positions := op.known_positions) is None:
        return Scattered(s.g.value, [positions_of(op, s.g.emit).value], op.part_axis)
    ranges = [Span(0, size) for size in s.shape]
    ranges[op.part_axis] = Span.of(positions)
    return Sliced(s.g.value, ranges)


def _dynamic_update(op: graph.DynamicUpdateOp, s: Site) -> Expr:
    g, steps = s.g, (op.step.value.data, op.offset.value.data)
    if s.position == 0:
        return g.wrap(graph.DynamicSliceOp(g.value, op.index, op.part_axis, op.length, *steps))
    zeros = g.like(0, shape_of(op.update)).value
    return g.wrap(graph.DynamicUpdateOp(zeros, g.value, op.index, op.part_axis, *steps))


def _all_reduce(op: AllReduceOp, s: Site) -> Expr:
    """The gradient summed over the replicas, since every replica's loss depends on this input."""
    return s.g.wrap(s.g.emit.builder.insert(AllReduceOp(s.g.value, op.replicas.value.data)).result)


RULES: dict[type[Operation], GradientRule] = {
    **{kind: _of_site(derivative) for kind, derivative in DERIVATIVES.items()},
    graph.ReshapeOp: lambda _op, s: s.g.reshape(*s.shape),
    graph.TransposeOp: lambda op, s: s.g.transpose(*op.inverse_perm),
    graph.BroadcastOp: lambda _op, s: s.g,
    graph.SliceOp: lambda op, s: Sliced(s.g.value, op.spans),
    graph.ConcatOp: _concat,
    graph.DynamicSliceOp: _dynamic_slice,
    graph.DynamicUpdateOp: _dynamic_update,
    graph.GatherOp: lambda op, s: Scattered(s.g.value, op.indices, op.axis.value.data),
    graph.ScatterOp: reduction.scatter,
    graph.ReduceOp: reduction.reduce,
    graph.ScanOp: reduction.scan,
    graph.SoftmaxOp: reduction.softmax,
    graph.NormalizeOp: reduction.normalize,
    graph.CrossEntropyOp: reduction.cross_entropy,
    graph.DequantizeOp: quantized.dequantize,
    graph.QuantizedMatmulOp: quantized.matmul,
    graph.MatmulOp: linear.matmul,
    graph.ConvOp: linear.conv,
    graph.PoolOp: linear.pool,
    AllReduceOp: _all_reduce,
}

STEP_FUNCTIONS: frozenset[type[Operation]] = frozenset({graph.FloorOp, graph.CeilOp, graph.RoundOp})
"""The ops from floats to floats whose derivative is zero wherever they have one."""


UNREACHED = "no gradient reaches it"


def has_gradient(value: SSAValue) -> bool:
    """Whether the value is a float tensor that a gradient flows back through."""
    is_real = isa(value.type, TensorType) and is_float(dtype_of(value))
    return is_real and type(value.owner) not in (*STEP_FUNCTIONS, graph.StopGradientOp)
