"""Building `scf` branches and loops over tensors."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from math import prod

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, i1
from xdsl.dialects.tensor import ExtractOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects.graph import CheckOp, VariableOp
from ...dialects.graph.expr import Expr, Operand
from ...dialects.types import tensor_type
from ...passes.analysis.binds import binds_among, names_in
from ...passes.analysis.blocks import index_op
from ...support.dims import Size, Undecided, decide, upper
from ...support.dtypes import INT64, Shape
from ...support.errors import Error, UnsupportedError
from .importer import Importer
from .statistics import NewStatistics
from .value import OnnxValue

LoopBody = Callable[[Expr, list[Expr]], tuple[Sequence[OnnxValue], Sequence[OnnxValue]]]
"""A function from an iteration's number and carried values to the next ones and scan outputs."""


class TypesDifferError(UnsupportedError):
    """The paths through a branch or a loop end in different shapes or element types."""


def only_tensors(values: Sequence[OnnxValue]) -> list[Expr]:
    tensors = [value for value in values if isinstance(value, Expr)]
    if len(tensors) != len(values):
        raise UnsupportedError("a sequence cannot pass through control flow that depends on data")
    return tensors


def _check_types(first: Sequence[Expr], second: Sequence[Expr], rule: str) -> None:
    types = [", ".join(str(tensor.value.type) for tensor in side) for side in (first, second)]
    if types[0] != types[1]:
        raise TypesDifferError(f"{rule}, got ({types[0]}) and ({types[1]})")


@contextmanager
def _new_blocks(count: int) -> Generator[list[Block]]:
    """New blocks, whose uses of outer values are dropped if building them fails."""
    blocks = [Block() for _ in range(count)]
    try:
        yield blocks
    except (Error, Undecided):
        for block in blocks:
            block.drop_all_references()
        raise


def _finish(importer: Importer, op: Operation, variables: Sequence[VariableOp]) -> list[Expr]:
    """Inserts an op whose last results update these running statistics, and gives its others."""
    results = importer.insert(op)
    for variable in reversed(variables):
        importer.statistics.update(variable, results.pop())
    return results


def _test(importer: Importer, condition: Expr) -> SSAValue:
    return importer.insert(ExtractOp(condition.reshape().value, [], i1))[0].value


def require(importer: Importer, condition: Expr, value: bool, subject: str) -> None:
    """Emits a check that ends the run unless the condition has this value."""
    importer.insert(CheckOp(condition.cast(INT64).value, subject, int(value), int(value)))


def branch(
    importer: Importer,
    condition: Expr,
    arm: Callable[[bool], Sequence[OnnxValue]],
    is_ragged: bool = False,
) -> list[Expr]:
    """Emits an `scf.if`, whose arms the function builds, and gives its results.

    If it `is_ragged`, the arms may give different sizes, which are then sizes from data.
    """
    statistics = importer.statistics
    arms: list[list[Expr]] = []
    updates: list[NewStatistics] = []
    with _new_blocks(2) as blocks:
        for block, taken in zip(blocks, (True, False), strict=True):
            with importer.inside(block), statistics.in_region() as updated:
                arms.append(only_tensors(arm(taken)))
                updates.append(updated)
        ragged = _flatten_ragged(importer, blocks, arms) if is_ragged else {}
        _check_types(arms[0], arms[1], "branches that depend on data must give the same types")
    variables = list(updates[0] | updates[1])
    for block, results, updated in zip(blocks, arms, updates, strict=True):
        results += [updated.get(variable) or statistics.latest(variable) for variable in variables]
        with importer.inside(block):
            importer.insert(scf.YieldOp(*(tensor.value for tensor in results)))
    test, types = _test(importer, condition), [tensor.value.type for tensor in arms[0]]
    op = scf.IfOp(test, types, Region(blocks[0]), Region(blocks[1]))
    results, computed = _finish(importer, op, variables), importer.computed
    for position, choices in reversed(ragged.items()):
        sizes = results.pop()
        shape = [
            a if a == b else computed.count(sizes.at(0, axis), max(upper(a), upper(b)))
            for axis, (a, b) in enumerate(zip(*choices, strict=True))
        ]
        results[position] = computed.window(results[position], 0, 0, prod(shape)).reshape(*shape)
    return results


def _flatten_ragged(
    importer: Importer, blocks: Sequence[Block], arms: Sequence[list[Expr]]
) -> dict[int, tuple[Shape, Shape]]:
    """Makes results of different sizes padded vectors, and appends their shapes to the arms.

    Gives both shapes of each such result, by its position.
    """
    pairs = enumerate(zip(*arms, strict=False))
    ragged = {
        n: (a.shape, b.shape) for n, (a, b) in pairs if a.rank == b.rank and a.shape != b.shape
    }
    for position, shapes in ragged.items():
        capacity = max(upper(prod(shape)) for shape in shapes)
        for block, results in zip(blocks, arms, strict=True):
            with importer.inside(block):
                x = results[position]
                results[position] = x.reshape(x.size).pad(0, (0, capacity - x.size))
                results.append(x.wrap(x.emit.constant(x.shape, INT64)))
    return ragged


class Trip:
    """The body of a loop, built before it is known which kind of loop will hold it.

    The block's arguments are the trip's number and the carried values.
    """

    def __init__(self, importer: Importer, initial: Sequence[Expr], step: LoopBody):
        self.importer, self.initial = importer, initial
        self._zero = Expr(importer.emit.constant(0, INT64), importer.emit)
        with _new_blocks(1) as (self.block,), importer.inside(self.block):
            self.counter, *self.carried = (self._argument(x) for x in (self._zero, *initial))
            with importer.iterating(self.counter), importer.statistics.in_region() as self._updated:
                self.handed_on, self.emitted = map(only_tensors, step(self.counter, self.carried))
            inner = binds_among(self.block.walk())
            if inner and importer.mode != "inference":
                raise UnsupportedError("a size from data inside a loop cannot be trained through")
            if not names_in(n for row in self.emitted for n in row.shape).isdisjoint(inner):
                raise TypesDifferError("a scan output's shape must be the same in every trip")
            for first, later in zip(initial, self.handed_on, strict=False):
                # Two names may stand for one size.
                all(map(decide, first.shape, later.shape if first.rank == later.rank else ()))
            rule = "the values that a loop carries must keep their types"
            _check_types(initial, self.handed_on, rule)

    def _argument(self, like: Expr | Attribute) -> Expr:
        type = like.value.type if isinstance(like, Expr) else like
        return self._zero.wrap(self.block.insert_arg(type, len(self.block.args)))

    def discard(self) -> None:
        self.block.drop_all_references()

    def _close(self, rows: Size, *last: Expr) -> list[SSAValue]:
        """Ends the block, which then also carries stacks of so many rows, and yields `last` first.

        Gives the running statistics with which the loop starts.
        """
        importer, block = self.importer, self.block
        with importer.inside(block):
            results = [*last, self.counter + 1, *self.handed_on]
            for row in self.emitted:
                stack = self._argument(tensor_type((rows, *row.shape), row.dtype))
                results.append(stack.scatter([self.counter], 0, row))
            statistics = [importer.statistics.latest(variable) for variable in self._updated]
            for before in statistics:
                before.value.replace_uses_with_if(
                    self._argument(before).value, lambda use: block.is_ancestor(use.operation)
                )
            importer.insert(scf.YieldOp(*(x.value for x in (*results, *self._updated.values()))))
        return [x.value for x in statistics]

    def _starts(self, rows: Size) -> list[SSAValue]:
        stacks = [row.like(0, (rows, *row.shape)) for row in self.emitted]
        return [tensor.value for tensor in (self._zero, *self.initial, *stacks)]

    def repeated(self, count: Size) -> list[Expr]:
        """Emits an `scf.for`. Gives the last carried values, and then each scan output, stacked."""
        statistics = self._close(count)
        self.block.insert_arg(IndexType(), 0)
        start, end, stride = (self.importer.insert(index_op(n))[0].value for n in (0, count, 1))
        op = scf.ForOp(start, end, stride, [*self._starts(count), *statistics], self.block)
        return _finish(self.importer, op, list(self._updated))[1:]

    def repeated_while(
        self, first: Expr, goes_on: Expr, limits: Sequence[Operand], rows: Size = 0
    ) -> list[Expr]:
        """Emits an `scf.while`, which makes no more trips than any of the limits.

        `first` and `goes_on` are the conditions before the first trip and after each. Gives the
        last condition, the number of trips, the carried values, and stacks of so many `rows`.
        """
        importer, statistics = self.importer, self._close(rows, goes_on)
        self.block.insert_arg(first.value.type, 0)
        test = Block(arg_types=self.block.arg_types)
        with importer.inside(test):
            holds, counter = map(first.wrap, test.args[:2])
            for limit in limits:
                holds &= counter < limit
            importer.insert(scf.ConditionOp(_test(importer, holds), *test.args))
        starts = [first.value, *self._starts(rows), *statistics]
        op = scf.WhileOp(starts, test.arg_types, [test], [self.block])
        return _finish(importer, op, list(self._updated))


def loop(importer: Importer, count: Size, initial: Sequence[Expr], step: LoopBody) -> list[Expr]:
    """Emits an `scf.for`. Gives the last carried values, and then each scan output, stacked."""
    return Trip(importer, initial, step).repeated(count)
