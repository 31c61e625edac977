"""Grows a module op by op, while following each value and its rounding error.

So every graph is well conditioned: values stay finite and small, and ops that jump, such as
comparisons, only see values that every implementation computes exactly.
"""

from contextlib import suppress
from math import prod
from random import Random

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from abele.dialects import exchange, graph
from abele.dialects.module import MAIN, new_module
from abele.dialects.reference.semantics import evaluate
from abele.dialects.types import dtype_of, shape_of, size_of, tensor_type
from abele.support.dtypes import BOOL, FLOAT32, is_float, widened

_MAX_ELEMENTS = 512
_MAX_MAGNITUDE = 500
_JUMPING = (
    *(graph.FloorOp, graph.CeilOp, graph.RoundOp, graph.RemOp, graph.Atan2Op),
    *(graph.ArgReduceOp, graph.ArgSortOp, graph.CompareOp),
)
_EXACT_ON_QUARTERS = (
    *(graph.AddOp, graph.SubOp, graph.MulOp, graph.NegOp, graph.AbsOp, graph.ReluOp, graph.MaxOp),
    *(graph.MinOp, graph.SelectOp, graph.CastOp, graph.FloorOp, graph.CeilOp, graph.RoundOp),
    *(graph.ViewOp, graph.ConcatOp, graph.GatherOp, graph.ContractionOp, graph.PoolOp),
)


class Unfit(Exception):
    """A recipe cannot be applied to the values that it drew."""


def _magnitude(array):
    return float(np.abs(array.astype(float)).max(initial=0))


def _is_in_quarters(array):
    return _magnitude(array) < 16 and not (array.astype(float) % 0.25).any()


class Grower(graph.Emitter):
    def __init__(self, seed, dtypes):
        self.main = func.FuncOp(MAIN, ([], []))
        super().__init__(Builder(InsertPoint.at_end(self.main.body.block)))
        self.rng, self.numbers = Random(seed), np.random.default_rng(seed)
        self.dtypes = dtypes + [FLOAT32] * len(dtypes) * (FLOAT32 in dtypes)
        self.module = new_module()
        self.module.body.block.add_op(self.main)
        self.inputs, self.output_errors, self.assigned = {}, {}, {}
        self.arrays, self.errors, self.pool = {}, {}, []

    def __call__(self, op):
        """Inserts a graph op, unless its result would be large or badly conditioned."""
        if size_of(op.result) > _MAX_ELEMENTS:
            raise Unfit
        (array,) = evaluate(op, [self.arrays[x] for x in op.operands])
        error = self._error(op, array)
        return self.track(super().__call__(op), array, error)

    def _error(self, op, array):
        operands, errors = ([known[x] for x in op.operands] for known in (self.arrays, self.errors))
        if any(errors) and (isinstance(op, _JUMPING) or not is_float(array.dtype)):
            # A NaN test finds none whatever the rounding.
            if not (isinstance(op, graph.CompareOp) and op.lhs is op.rhs):
                raise Unfit
            return 0
        if not is_float(array.dtype):
            return 0
        if not np.isfinite(array).all() or _magnitude(array) > _MAX_MAGNITUDE:
            raise Unfit
        is_exact = isinstance(op, _EXACT_ON_QUARTERS) and all(map(_is_in_quarters, operands))
        if not operands or (is_exact and not any(errors) and _is_in_quarters(array)):
            return 0
        scale = max(1, _magnitude(array), *map(_magnitude, operands))
        error = max(float(np.spacing(np.ones((), array.dtype))), 2**-50) * scale
        error *= 4 if widened(array.dtype) == array.dtype else 1
        error += max(self._deviation(op, operands, errors, array) for _ in range(3))
        if not error < 0.05 * max(1, _magnitude(array)):
            raise Unfit
        return error

    def _deviation(self, op, operands, errors, array):
        if not any(errors):
            return 0
        shaken = [
            (x + e * self.numbers.choice([-1, 1], x.shape)).astype(widened(x.dtype)) if e else x
            for x, e in zip(operands, errors, strict=True)
        ]
        moved = _magnitude(evaluate(op, shaken)[0].astype(float) - array.astype(float))
        return max(moved, *errors) if np.isfinite(moved) else np.inf

    def track(self, value, array, error=0):
        self.arrays[value], self.errors[value] = array, error
        return value

    def grow(self, recipes, steps):
        while steps:
            with suppress(Unfit, VerifyException):
                self.pool.append(self.rng.choice(recipes)(self))
                steps -= 1

    def shape(self, rank=None):
        rank = self.rng.choice([0, 1, 2, 2, 3, 3, 4]) if rank is None else rank
        sizes = [1, 2, 2, 3, 3, 4] + [8, 17] * (rank < 3)
        return tuple(self.rng.choice(sizes) if self.rng.random() > 0.01 else 0 for _ in range(rank))

    def array(self, shape, dtype):
        if dtype == BOOL:
            return np.asarray(self.numbers.random(shape) < 0.5)
        whole = self.numbers.integers(0 if dtype.kind == "u" else -8, 9, shape)
        return np.asarray(whole / 4 if is_float(dtype) else whole).astype(dtype)

    def input(self, array):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = array
        load = exchange.HostLoadOp(name, tensor_type(array.shape, array.dtype))
        return self.track(self.builder.insert(load).result, array)

    def variable(self, array):
        name, type = f"v{len(self.module.ops)}", tensor_type(array.shape, array.dtype)
        variable = graph.VariableOp(name, type, graph.LiteralAttr.of(array))
        self.module.body.block.insert_op_before(variable, self.main)
        return variable

    def read(self, variable, array, error=0):
        return self.track(self.builder.insert(graph.ReadOp(variable)).result, array, error)

    def weight(self, shape, dtype):
        if prod(shape) > _MAX_ELEMENTS:
            raise Unfit
        array = self.array(shape, dtype)
        return self.read(self.variable(array), array)

    def fresh(self, shape, dtype):
        """An input, a weight, a constant or a splat."""
        kind = self.rng.choice(["input", "input", "weight", "weight", "constant", "splat"])
        if kind == "weight":
            return self.weight(shape, dtype)
        if kind == "input":
            return self.input(self.array(shape, dtype))
        if kind == "splat":
            return self.constant(self.rng.choice([0, 1, 2]), dtype, shape)
        return self.constant(self.array(shape, dtype), dtype)

    def pick(self, accepts=lambda dtype: True, rank=None):
        """Mostly a recent value, so that chains form."""
        ranks = range(5) if rank is None else rank
        found = [x for x in self.pool if accepts(dtype_of(x)) and len(shape_of(x)) in ranks]
        if found and self.rng.random() < 0.9:
            return found[-1] if self.rng.random() < 0.6 else self.rng.choice(found)
        if not (dtypes := list(filter(accepts, self.dtypes))):
            raise Unfit
        shape = self.shape(None if rank is None else self.rng.choice(rank))
        self.pool.append(self.fresh(shape, self.rng.choice(dtypes)))
        return self.pool[-1]

    def partner(self, x, dtype=None):
        """A value that broadcasts with `x`."""
        dtype, shape = dtype_of(x) if dtype is None else dtype, shape_of(x)
        alike = [y for y in self.pool if dtype_of(y) == dtype and _fit(shape, shape_of(y))]
        if alike and self.rng.random() < 0.6:
            return self.rng.choice(alike)
        tail = shape[self.rng.randint(0, len(shape)) :] if self.rng.random() < 0.5 else shape
        return self.fresh(tuple(n if self.rng.random() < 0.8 else 1 for n in tail), dtype)

    def output(self, value):
        name = f"out{len(self.output_errors)}"
        self.output_errors[name] = self.errors[value]
        self.builder.insert(exchange.HostStoreOp(name, value))

    def finish(self):
        rejected = {
            use.operation for x in self.arrays for use in x.uses if not use.operation.parent
        }
        for op in rejected:
            op.erase()
        for value in dict.fromkeys(self.pool):
            if not value.uses or value is self.pool[-1] or self.rng.random() < 0.1:
                self.output(value)
        for variable, value in self.assigned.items():
            self.output(self.read(variable, self.arrays[value], self.errors[value]))
        self.builder.insert(func.ReturnOp())
        self.module.verify()
        return self.module, self.inputs, self.output_errors


def _fit(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))
