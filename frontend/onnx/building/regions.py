"""Building `scf` branches and loops over tensors."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, i1
from xdsl.dialects.tensor import ExtractOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ....dialects.graph import CheckOp, VariableOp
from ....dialects.graph.expr import Expr
from ....dialects.types import tensor_type
from ....passes.analysis.binds import binds_among, names_in
from ....passes.analysis.blocks import index_op
from ....support.dims import Size, Span, Undecided, decide, greatest, least, surely, upper
from ....support.dtypes import INT64
from ....support.errors import Error, UnsupportedError
from .importer import Importer
from .statistics import NewStatistics
from .value import OnnxValue

ENDLESS = 2**63 - 1
"""The trip count of a loop that nothing ends."""

LoopBody = Callable[[Expr, list[Expr]], tuple[Sequence[OnnxValue], Sequence[OnnxValue]]]
"""A function from an iteration's number and carried values to the next ones and scan outputs."""


_Cut = tuple[int, int, int]
"""A padded result of a branch, its axis, and which of the sizes that follow the results it has."""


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


def _padded(importer: Importer, blocks: Sequence[Block], arms: list[list[Expr]]) -> list[_Cut]:
    """Pads the results of two arms to common shapes. Each arm then also gives its true sizes."""
    cuts: list[_Cut] = []
    numbers: dict[tuple[Size, Size], int] = {}
    for position, (a, b) in enumerate(list(zip(*arms, strict=False))):
        for axis, sizes in enumerate(zip(a.shape, b.shape, strict=True)):
            if sizes[0] == sizes[1]:
                continue
            # A size that an arm binds has no value outside it.
            most = greatest(*(upper(n) if importer.computed.among(n) else n for n in sizes))
            is_new, number = sizes not in numbers, numbers.setdefault(sizes, len(numbers))
            for block, results, size in zip(blocks, arms, sizes, strict=True):
                with importer.inside(block):
                    results[position] = results[position].pad(axis, (0, most - size))
                    results += [a.wrap(importer.emit.constant(size, INT64))] if is_new else []
            cuts.append((position, axis, number))
    return cuts


def branch(
    importer: Importer,
    condition: Expr,
    arm: Callable[[bool], Sequence[OnnxValue]],
    may_bind: bool,
) -> list[Expr]:
    """Emits an `scf.if`, whose arms the function builds, and gives its results.

    With `may_bind`, a size in which the arms differ becomes a size from data.
    """
    statistics = importer.statistics
    arms: list[list[Expr]] = []
    updates: list[NewStatistics] = []
    with _new_blocks(2) as blocks:
        for block, taken in zip(blocks, (True, False), strict=True):
            with importer.inside(block), statistics.in_region() as updated:
                arms.append(only_tensors(arm(taken)))
                updates.append(updated)
        count, kinds = len(arms[0]), [[(x.rank, x.dtype) for x in results] for results in arms]
        cuts = _padded(importer, blocks, arms) if may_bind and kinds[0] == kinds[1] else []
        rule = "branches that depend on data must give the same types, but for their sizes"
        _check_types(arms[0], arms[1], rule)
    variables = list(updates[0] | updates[1])
    for block, results, updated in zip(blocks, arms, updates, strict=True):
        results += [updated.get(variable) or statistics.latest(variable) for variable in variables]
        with importer.inside(block):
            importer.insert(scf.YieldOp(*(tensor.value for tensor in results)))
    test, types = _test(importer, condition), [tensor.value.type for tensor in arms[0]]
    op = scf.IfOp(test, types, Region(blocks[0]), Region(blocks[1]))
    results = _finish(importer, op, variables)
    for position, axis, number in cuts:
        most = results[position].shape[axis]
        size = least(importer.computed.count(results[count + number], most), most)
        results[position] = results[position].slice({axis: Span(0, size)})
    return results[:count]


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
            sizes = (n for x in (*self.handed_on, *self.emitted) for n in x.shape)
            if not names_in(sizes).isdisjoint(inner):
                raise TypesDifferError("a body's results must have the same shapes in every trip")
            for first, later in zip(initial, self.handed_on, strict=False):
                # Two names may stand for one size.
                all(map(decide, first.shape, later.shape if first.rank == later.rank else ()))
            rule = "the values that a loop carries must keep their types"
            _check_types(initial, self.handed_on, rule)

    def _argument(self, like: Expr | Attribute) -> Expr:
        type = like.value.type if isinstance(like, Expr) else like
        return self._zero.wrap(self.block.insert_arg(type, len(self.block.args)))

    def _close(self, rows: Size, trips: Size, *last: Expr) -> list[SSAValue]:
        """Ends the block, which then also carries stacks of so many rows, and yields `last` first.

        Gives the running statistics with which the loop starts. It makes at most so many `trips`.
        """
        importer, block = self.importer, self.block
        with importer.inside(block):
            results = [*last, self.counter + 1, *self.handed_on]
            # Trips beyond the last row only count, so that the next program has room for them all.
            position = self.counter if surely(trips, rows) else self.counter.minimum(rows - 1)
            for row in self.emitted:
                stack = self._argument(tensor_type((rows, *row.shape), row.dtype))
                results.append(stack.scatter([position], 0, row))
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
        statistics = self._close(count, count)
        self.block.insert_arg(IndexType(), 0)
        start, end, stride = (self.importer.insert(index_op(n))[0].value for n in (0, count, 1))
        op = scf.ForOp(start, end, stride, [*self._starts(count), *statistics], self.block)
        return _finish(self.importer, op, list(self._updated))[1:]

    def repeated_while(
        self, first: Expr, goes_on: Expr, most: Size, limit: Expr | None
    ) -> list[Expr]:
        """Emits an `scf.while`, whose trips pass neither `most` nor `limit`, and gives the same.

        `first` and `goes_on` are the conditions before the first trip and after each. The length of
        the stacks is a size from data.
        """
        importer = self.importer
        rows = greatest(least(most, importer.computed.capacity(most)), 1)
        statistics = self._close(rows, most, goes_on)
        self.block.insert_arg(first.value.type, 0)
        test = Block(arg_types=self.block.arg_types)
        with importer.inside(test):
            holds, counter = map(first.wrap, test.args[:2])
            holds = holds if most == ENDLESS else holds & (counter < most)
            holds = holds & (counter < limit) if limit else holds
            importer.insert(scf.ConditionOp(_test(importer, holds), *test.args))
        starts = [first.value, *self._starts(rows), *statistics]
        op = scf.WhileOp(starts, test.arg_types, [test], [self.block])
        _, trips, *results = _finish(importer, op, list(self._updated))
        carried, stacks = results[: len(self.carried)], results[len(self.carried) :]
        length = least(importer.computed.trips(trips, most), rows) if stacks else 0
        return [*carried, *(stack.slice({0: Span(0, length)}) for stack in stacks)]


def loop(importer: Importer, count: Size, initial: Sequence[Expr], step: LoopBody) -> list[Expr]:
    """Emits an `scf.for`. Gives the last carried values, and then each scan output, stacked."""
    return Trip(importer, initial, step).repeated(count)
