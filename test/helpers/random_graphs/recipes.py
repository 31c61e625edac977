"""Ways to extend a random graph. Each takes a `Grower` and returns a new value."""

from contextlib import contextmanager, suppress
from math import pi, prod, sqrt

import numpy as np
from helpers.conv_oracle import random_window
from xdsl.dialects import arith, scf, tensor
from xdsl.dialects.builtin import IndexType, IntegerAttr, i1
from xdsl.ir import Block, Region
from xdsl.rewriter import InsertPoint

from abele.dialects import graph
from abele.dialects.graph import AddOp, Combiner, DivOp, MulOp, SubOp, Window
from abele.dialects.graph.ops.base import replaced
from abele.dialects.types import dtype_of, rank_of, shape_of
from abele.support.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, is_float

from .grower import Unfit

_UNARY = [kind for kind in graph.Graph.operations if issubclass(kind, graph.UnaryOp)]
_UNARY.remove(graph.StopGradientOp)  # Finite differences would see through it.
_BINARY = [kind for kind in graph.Graph.operations if issubclass(kind, graph.BinaryOp)]
_SOME_AXES = range(1, 5)


def _is_number(dtype):
    return dtype != BOOL


def _axis(g, x):
    return g.rng.randrange(rank_of(x))


def _positive(g, x):
    return g(AddOp(g(graph.AbsOp(x)), g.scalar(1, x)))


def _commuted(g, kind, a, b):
    return g(kind(a, b) if g.rng.random() < 0.5 else kind(b, a))


def unary(g):
    kind = g.rng.choice(_UNARY)
    x = g.pick(kind.DOMAIN.holds)
    return g(kind(_positive(g, x) if kind in (graph.LogOp, graph.Log1pOp, graph.SqrtOp) else x))


def binary(g):
    kind = g.rng.choice(_BINARY)
    x = g.pick(kind.DOMAIN.holds)
    y = g.partner(x)
    if kind in (DivOp, graph.RemOp, graph.Atan2Op) and is_float(dtype_of(x)):
        y = _positive(g, y)
    return g(kind(x, y))


def arithmetic(g):
    x = g.pick(_is_number)
    return _commuted(g, g.rng.choice([AddOp, SubOp, MulOp]), x, g.partner(x))


def with_number(g):
    x = g.pick(is_float)
    kind, number = (
        g.rng.choice([AddOp, MulOp, DivOp, graph.PowOp]),
        g.rng.choice([-1, 0.5, 1, 2, 3]),
    )
    return g(kind(_positive(g, x) if kind is graph.PowOp else x, g.scalar(number, x)))


def compare(g):
    x = g.pick()
    return g(graph.CompareOp(g.rng.choice(list(graph.Predicate)), x, g.partner(x)))


def select(g):
    x = g.pick()
    return g(graph.SelectOp(g.partner(x, BOOL), x, g.partner(x)))


def cast(g):
    x, dtype = g.pick(), g.rng.choice(g.dtypes)
    if is_float(dtype_of(x)) and dtype.kind == "u":
        x = g(graph.AbsOp(x))
    return g(graph.CastOp(x, dtype))


def reshape(g):
    x = g.pick()
    shape = list(shape_of(x))
    at = g.rng.randint(0, len(shape))
    if len(shape) > 3 or g.rng.random() < 0.5:
        shape[at : at + 2] = [prod(shape[at : at + 2])]
    else:
        size = prod(shape[at : at + 1])
        factor = g.rng.choice([n for n in (1, 2, 3, 4) if size % n == 0])
        shape[at : at + 1] = [factor, size // factor]
    return g(graph.ReshapeOp(x, shape))


def transpose(g):
    x = g.pick()
    return g(graph.TransposeOp(x, g.rng.sample(range(rank_of(x)), rank_of(x))))


def broadcast(g):
    x = g.pick(rank=range(4))
    sizes = (*[1] * g.rng.randint(0, 1), *shape_of(x))
    return g(graph.BroadcastOp(x, [g.rng.randint(1, 3) if n == 1 else n for n in sizes]))


def take_slice(g):
    x = g.pick()
    cuts = [slice(None), slice(None), slice(1, None), slice(2), slice(None, None, 2)]
    cuts += [slice(None, None, -1), slice(None, None, -2)]
    return g(graph.SliceOp(x, [range(n)[g.rng.choice(cuts)] or range(n) for n in shape_of(x)]))


def concat(g):
    x = g.pick(rank=_SOME_AXES)
    axis = _axis(g, x)
    other = g.fresh(replaced(shape_of(x), axis, g.rng.randint(0, 2)), dtype_of(x))
    return g(graph.ConcatOp(g.rng.sample([x, x, other], g.rng.randint(1, 3)), axis))


def _indices(g, x):
    axis = _axis(g, x)
    sizes, shape = shape_of(x)[axis : axis + g.rng.randint(1, 2)], g.shape(g.rng.randint(0, 2))
    if 0 in sizes:
        raise Unfit
    if g.rng.random() < 0.2:
        return [g(graph.IotaOp(g.rng.randint(1, sizes[0])))], axis
    dtype = g.rng.choice([INT32, INT64])
    arrays = [np.asarray(g.numbers.integers(-n, n, shape), dtype) for n in sizes]
    return [g.input(a) if g.rng.random() < 0.5 else g.constant(a, dtype) for a in arrays], axis


def gather(g):
    x = g.pick(rank=_SOME_AXES)
    return g(graph.GatherOp(x, *_indices(g, x)))


def scatter(g):
    x = g.pick(rank=_SOME_AXES)
    indices, axis = _indices(g, x)
    updates = g.fresh(shape_of(g(graph.GatherOp(x, indices, axis))), dtype_of(x))
    return g(graph.ScatterOp(g.rng.choice(list(Combiner)), updates, x, indices, axis))


def reduce(g):
    x = g.pick(_is_number, _SOME_AXES)
    axes = {_axis(g, x), _axis(g, x)}
    return g(graph.ReduceOp(g.rng.choice(list(Combiner)), x, axes))


def along_rows(g):
    x = g.pick(_is_number, _SOME_AXES)
    axis, flag = _axis(g, x), g.rng.random() < 0.5
    builders = [
        lambda: graph.ArgReduceOp(g.rng.choice([Combiner.MAX, Combiner.MIN]), x, axis, flag),
        lambda: graph.ArgSortOp(x, axis, flag),
        lambda: graph.ScanOp(Combiner.SUM if flag else Combiner.PROD, x, axis),
        lambda: graph.SoftmaxOp(x, axis, flag, g.rng.random() < 0.5),
        lambda: graph.NormalizeOp(x, axis, 0.125, flag),
    ]
    return g(g.rng.choice(builders)())


def matmul(g):
    x = g.pick(_is_number, range(2, 5))
    flip_lhs, flip_rhs = g.rng.random() < 0.2, g.rng.random() < 0.3
    matrix = (shape_of(x)[-2 if flip_lhs else -1], g.rng.choice([1, 3, 8, 9, 17]))
    batch = g.rng.choice([(), (), (1,), shape_of(x)[:-2]])
    is_narrow = dtype_of(x) == FLOAT32 and FLOAT16 in g.dtypes and g.rng.random() < 0.2
    w = g.fresh(
        (*batch, *(matrix[::-1] if flip_rhs else matrix)), FLOAT16 if is_narrow else dtype_of(x)
    )
    w = g.cast(w, dtype_of(x))
    if flip_rhs and g.rng.random() < 0.5:
        w, flip_rhs = g.transpose(w, [*range(len(batch)), len(batch) + 1, len(batch)]), False
    return g(graph.MatmulOp(x, w, flip_lhs, flip_rhs))


def _plain_window(g):
    pad = (g.rng.randint(0, 1), g.rng.randint(0, 1))
    return Window(pad=pad, stride=g.rng.randint(1, 2), kernel_dilation=g.rng.choice([1, 1, 2]))


def conv(g):
    x = g.pick(_is_number, (3, 4))
    if g.rng.random() < 0.2:
        x = g.pad(x, rank_of(x) - 1, (1, g.rng.randint(0, 1)))
    _, channels, *field = shape_of(x)
    groups, taps = g.rng.choice([1, 1, channels or 1]), [g.rng.randint(1, 3) for _ in field]
    w = g.fresh((groups * g.rng.randint(1, 3), channels // groups, *taps), dtype_of(x))
    windows = [
        random_window(g.rng, size, count) if g.rng.random() < 0.2 else _plain_window(g)
        for size, count in zip(field, taps, strict=True)
    ]
    return g(graph.ConvOp(x, w, windows, groups))


def pool(g):
    x = g.pick(_is_number, (3, 4))
    taps = [g.rng.randint(1, 3) for _ in shape_of(x)[2:]]
    combiner = g.rng.choice([Combiner.MAX, Combiner.SUM])
    return g(graph.PoolOp(combiner, x, taps, [_plain_window(g) for _ in taps]))


def batch_norm(g):
    x = conv(g)
    per_channel = (shape_of(x)[1], *[1] * (rank_of(x) - 2))
    for kind in g.rng.choices([AddOp, SubOp, MulOp, DivOp], k=3):
        fixed = g.weight(per_channel, dtype_of(x))
        x = g(kind(x, _positive(g, fixed) if kind is DivOp else fixed))
    return x


def layer_norm(g):
    x = g.pick(is_float, _SOME_AXES)
    axes = range(_axis(g, x), rank_of(x))
    if g.rng.random() < 0.5:
        x = g(SubOp(x, g(graph.ReduceOp(Combiner.MEAN, x, axes))))
    variance = g(graph.ReduceOp(Combiner.MEAN, g(graph.PowOp(x, g.scalar(2, x))), axes))
    variance = _commuted(g, AddOp, variance, g.scalar(0.125, x))
    if g.rng.random() < 0.5:
        return g(DivOp(x, g(graph.SqrtOp(variance))))
    return _commuted(g, MulOp, x, g(graph.PowOp(variance, g.scalar(-0.5, x))))


def gelu(g):
    x = g.pick(is_float)
    if g.rng.random() < 0.5:
        gate = g(graph.ErfOp(g(DivOp(x, g.scalar(sqrt(2), x)))))
    else:
        cubic = _commuted(g, MulOp, g(graph.PowOp(x, g.scalar(3, x))), g.scalar(0.044715, x))
        inner = _commuted(g, MulOp, _commuted(g, AddOp, x, cubic), g.scalar(sqrt(2 / pi), x))
        gate = g(graph.TanhOp(inner))
    a, b, c = g.rng.sample([x, g.scalar(0.5, x), _commuted(g, AddOp, gate, g.scalar(1, x))], 3)
    return _commuted(g, MulOp, g(MulOp(a, b)), c)


def softmax(g):
    x = g.pick(is_float, _SOME_AXES)
    axes = [_axis(g, x)]
    exp = g(graph.ExpOp(g(SubOp(x, g(graph.ReduceOp(Combiner.MAX, x, axes))))))
    p = g(DivOp(exp, g(graph.ReduceOp(Combiner.SUM, exp, axes))))
    if g.rng.random() < 0.5:
        return g(graph.LogOp(p))
    return g(graph.SelectOp(g(graph.CompareOp(graph.Predicate.NE, p, p)), g.scalar(0, x), p))


def update(g):
    """Assigns a variable, and returns the value that it had before."""
    x = g.pick(_is_number)
    alike = [variable for variable in g.assigned if variable.type == x.type]
    if alike and g.rng.random() < 0.5:
        last = g.assigned[variable := g.rng.choice(alike)]
        old = g.read(variable, g.arrays[last], g.errors[last])
    else:
        array = g.array(shape_of(x), dtype_of(x))
        old = g.read(variable := g.variable(array), array)
    new = g.assigned[variable] = g(AddOp(old, x))
    g.builder.insert(graph.AssignOp(variable, new))
    g.pool.append(new)
    return g.rng.choice([old, new])


def output(g):
    g.output(x := g.pick())
    return x


@contextmanager
def _inside(g, block):
    """Grows a block in which the outer values can be used, and whose own do not escape."""
    outside, pool = g.builder.insertion_point, g.pool
    g.builder.insertion_point, g.pool = InsertPoint.at_end(block), list(pool)
    try:
        yield
    finally:
        g.builder.insertion_point, g.pool = outside, pool


def _nested(g, x, block):
    """Fills the block with work that yields a value of the type of `x`."""
    with _inside(g, block):
        g.grow(_PURE, 2)
        result = x
        with suppress(Unfit):
            other = g.partner(x)
            if np.broadcast_shapes(shape_of(x), shape_of(other)) == shape_of(x):
                result = g(graph.MaxOp(x, other))
        g.builder.insert(scf.YieldOp(result))
    return result


def branch(g):
    x, holds = g.pick(_is_number), g.rng.random() < 0.5
    condition = g.builder.insert(tensor.ExtractOp(g.input(np.array(holds)), [], i1))
    blocks = [Block(), Block()]
    taken = [_nested(g, x, block) for block in blocks][not holds]
    op = g.builder.insert(scf.IfOp(condition, [x.type], *map(Region, blocks)))
    return g.track(op.results[0], g.arrays[taken], g.errors[taken])


def loop(g):
    """Takes a maximum twice, which gives what taking it once does."""
    x = g.pick(_is_number)
    bounds = [g.builder.insert(arith.ConstantOp(IntegerAttr(n, IndexType()))) for n in (0, 2, 1)]
    body = Block(arg_types=[IndexType(), x.type])
    result = _nested(g, g.track(body.args[1], g.arrays[x], g.errors[x]), body)
    op = g.builder.insert(scf.ForOp(*bounds, [x], body))
    return g.track(op.results[0], g.arrays[result], g.errors[result])


_PURE = [
    *[unary, binary, arithmetic] * 3,
    *[with_number, reshape, transpose, matmul, conv] * 2,
    *[compare, select, cast, broadcast, take_slice, concat, gather, scatter],
    *[reduce, along_rows, pool, batch_norm, layer_norm, gelu, softmax],
]
RECIPES = [*_PURE, update, update, output]
CONTROL_FLOW = [branch, loop]
