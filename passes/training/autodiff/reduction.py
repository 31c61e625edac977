"""The gradients of ops that combine elements: along axes, or at the indices of a scatter."""

from collections.abc import Callable
from math import prod

from ....dialects import graph
from ....dialects.graph import Combiner
from ....dialects.graph.expr import Expr
from ....dialects.types import shape_of
from ....support.dims import greatest
from ....support.dtypes import INT32, INT64
from ...utils.rewriting import emitter_for, pass_name_on
from .site import Site


def _nonzero(x: Expr) -> Expr:
    return x.unless(x.eq(0), 1)


def _zeros(x: Expr) -> Expr:
    return x.eq(0).cast(x.dtype)


def _other_factors(x: Expr, nonzero_product: Expr, zero_count: Expr) -> Expr:
    """The product of all factors but `x`, which may be zero."""
    return (nonzero_product / _nonzero(x)).where(zero_count.eq(_zeros(x)))


def reduce(op: graph.ReduceOp, s: Site) -> Expr:
    combiner, axes = op.combiner.data, op.axes.get_values()
    if combiner == Combiner.SUM:
        return s.g.broadcast(s.shape)
    if combiner == Combiner.MEAN:
        return (s.g / greatest(prod(s.shape[axis] for axis in axes), 1)).broadcast(s.shape)
    x = s.x
    if combiner == Combiner.PROD:
        return s.g * _other_factors(x, _nonzero(x).reduce(combiner, axes), _zeros(x).sum(axes))
    wins = x.eq(s.y)
    return (s.g / wins.cast(x.dtype).sum(axes)).where(wins)


def scatter(op: graph.ScatterOp, s: Site) -> Expr:
    g, combiner, axis, is_updates = s.g, op.combiner.data, op.axis.value.data, s.position == 0
    indices = [g.wrap(index) for index in op.indices]

    def combine(how: Combiner, updates: Expr, input: Expr) -> Expr:
        return input.scatter(indices, axis, updates, how)

    def at_operand(result: Expr) -> Expr:
        return result.gather(indices, axis) if is_updates else result

    def of_operands(how: Combiner, function: Callable[[Expr], Expr]) -> Expr:
        return at_operand(combine(how, function(s.operand(0)), function(s.operand(1))))

    if combiner == Combiner.SUM:
        return at_operand(g)
    if combiner == Combiner.PROD:
        factors = of_operands(combiner, _nonzero), of_operands(Combiner.SUM, _zeros)
        return at_operand(g) * _other_factors(s.x, *factors)
    if combiner == Combiner.REPLACE and is_updates:
        # Of several updates to one element, only the last counts.
        order = g.iota(prod(s.shape)).reshape(*s.shape)
        last = combine(combiner, order, order.like(0, g.shape))
        return at_operand(g).where(at_operand(last).eq(order))
    if combiner == Combiner.REPLACE:
        return combine(combiner, g.like(0, shape_of(op.updates)), g)
    reached = s.y.gather(indices, axis)
    wins = s.operand(0).eq(reached), s.operand(1).eq(s.y)
    winners = combine(Combiner.SUM, wins[0].cast(g.dtype), wins[1].cast(g.dtype))
    return at_operand(g / winners).where(wins[s.position])


def scan(op: graph.ScanOp, s: Site) -> Expr:
    g, axis = s.g, op.row_axis

    def running(combiner: Combiner, x: Expr) -> Expr:
        return g.wrap(graph.ScanOp(combiner, x.value, axis))

    def remaining_sum(x: Expr) -> Expr:
        return running(Combiner.SUM, x.flip(axis)).flip(axis)

    if op.combiner.data == Combiner.SUM:
        return remaining_sum(g)
    # Dividing by x fails at the first zero of a row. After it, the gradient is zero.
    x = s.x
    is_first_zero = x.eq(0) & running(Combiner.SUM, _zeros(x)).eq(1)
    at_first_zero = remaining_sum(g * running(Combiner.PROD, x.unless(is_first_zero, 1)))
    return at_first_zero.where(is_first_zero, remaining_sum(g * s.y) / _nonzero(x))


def _is_tested_for_nan(op: graph.SoftmaxOp) -> bool:
    return any(
        isinstance(test := use.operation, graph.CompareOp) and test.lhs is test.rhs
        for use in op.result.uses
    )


def softmax(op: graph.SoftmaxOp, s: Site) -> Expr:
    """The gradient of softmax. It is zero for a row of NaNs that `safe`, or its idiom, replaces."""
    g, y, row = s.g, s.y, [op.row_axis]
    if op.log:
        # A row that the loss ignores may be masked altogether, which makes its `y` NaN.
        total = g.sum(row)
        gradient = g - (y.exp() * total).unless(total.eq(0))
    else:
        gradient = y * (g - (g * y).sum(row))
    if op.safe and op.log:
        return gradient.where(s.x.reduce(Combiner.MAX, row).is_finite())
    return gradient.where(y.eq(y)) if _is_tested_for_nan(op) else gradient


def normalize(op: graph.NormalizeOp, s: Site) -> Expr:
    g, x, y, row = s.g, s.x, s.y, [op.axis.value.data]
    deviation = x - x.mean(row) if op.centered else x
    scale = 1 / ((deviation * deviation).mean(row) + op.epsilon.value.data).sqrt()
    along = (g * y).mean(row)
    return ((g - g.mean(row) if op.centered else g) - y * along) * scale


def cross_entropy(op: graph.CrossEntropyOp, s: Site) -> Expr:
    """`g * (softmax(x) - one_hot(label))`, and zero for an ignored row whatever it holds.

    The forward op is replaced by one that keeps its `statistics`, from which the softmax follows
    without another pass over the row. The loss alone would not do, since a huge one rounds it away.
    """
    forward = emitter_for(op)
    kept = graph.CrossEntropyOp(op.logits, op.labels, op.ignored_label, statistics=True)
    axis = s.g.rank
    losses = Expr(forward(kept), forward).at(axis, 0).value
    op.result.replace_all_uses_with(losses)
    pass_name_on(op, losses)
    largest, log_total = (s.g.wrap(kept.result).slice({axis: range(n, n + 1)}) for n in (1, 2))
    g, labels = s.g.unsqueeze(axis), s.other.unsqueeze(axis)
    is_label = g.iota(s.shape[-1]).cast(INT32).eq(labels.cast(INT32))
    gradient = ((s.x - largest - log_total).exp() - is_label.cast(g.dtype)) * g
    if (ignored := op.ignored_label) is None:
        return gradient
    return gradient.where(labels.cast(INT64).ne(ignored))
