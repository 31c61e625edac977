"""Random graphs whose inputs share a batch, to run or to train."""

from xdsl.dialects.builtin import UnitAttr
from xdsl.rewriter import InsertPoint

from abele.dialects import exchange, graph
from abele.dialects.graph.expr import Expr
from abele.dialects.types import dtype_of
from abele.support.dtypes import DTYPES, FLOAT64, is_float

from . import RandomGraph, recipes
from .grower import Grower

_TRAINABLE = [recipe for recipe in recipes.RECIPES if recipe is not recipes.update]


class _BatchGrower(Grower):
    """Ops are placed at random on `devices` devices, in runs."""

    def __init__(self, seed, dtypes, batch, devices):
        super().__init__(seed, dtypes)
        self._batch, self._devices, self._device = batch, devices, 0
        for _ in range(3):
            shape = (batch, *(self.rng.randint(1, 4) for _ in range(self.rng.randint(1, 3))))
            first = self.input(self.array(shape, self.rng.choice(self.dtypes)))
        self.pool.append(first)

    def __call__(self, op):
        if self._devices > 1:
            if self.rng.random() < 0.15:
                self._device = self.rng.randrange(self._devices)
            graph.place(op, device=self._device)
        return super().__call__(op)

    def shape(self, rank=None):
        shape = super().shape(rank)
        return (self._batch, *shape[1:]) if shape and self.rng.random() < 0.7 else shape

    def input(self, array):
        if array.shape[:1] in ((), (self._batch,)):
            return super().input(array)
        return self.read(self.variable(array), array)


def batched_graph(seed, steps, batch, devices=1, dtypes=tuple(DTYPES), only=None):
    grower = _BatchGrower(seed, [DTYPES[name] for name in dtypes], batch, devices)
    grower.grow(only or recipes.RECIPES + recipes.CONTROL_FLOW, steps)
    return RandomGraph(*grower.finish(), seed, steps)


def trained_graph(seed, steps, batch, devices=1, only=None):
    """A module and its inputs. Every float result adds to `loss`, and the weights are marked."""
    g = _BatchGrower(seed, [FLOAT64], batch, devices)
    g.dtypes = [FLOAT64]
    x = g.pool.pop()
    g.pool.append(g(graph.MulOp(x, g.weight(x.type.get_shape()[-1:], FLOAT64))))
    results = [g.pool[0]]
    g.grow(only or _TRAINABLE, steps)
    module, inputs, _ = g.finish()
    stores = [op for op in module.walk() if isinstance(op, exchange.HostStoreOp)]
    results += [op.value for op in stores if is_float(dtype_of(op.value))]
    g.builder.insertion_point = InsertPoint.before(g.main.body.block.last_op)
    emit = graph.Emitter(g.builder)
    squares = [Expr(x, emit).cast(FLOAT64) ** 2 for x in results]
    terms = [x.mean(range(x.rank)).reshape() if x.size else x.total() for x in squares]
    g.builder.insert(exchange.HostStoreOp("loss", sum(terms[1:], terms[0]).value))
    for op in module.ops:
        if isinstance(op, graph.VariableOp) and is_float(dtype_of(op.type)):
            op.trainable = UnitAttr()
    return module, inputs
