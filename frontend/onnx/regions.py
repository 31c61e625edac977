"""Building `scf` branches and loops over tensors."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, i1
from xdsl.dialects.tensor import ExtractOp
from xdsl.ir import Attribute, Block, Operation, Region

from ...dialects.graph import VariableOp
from ...dialects.graph.expr import Expr
from ...dialects.types import tensor_type
from ...support.dims import Size
from ...support.dtypes import INT64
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
    except Error:
        for block in blocks:
            block.drop_all_references()
        raise


def _finish(importer: Importer, op: Operation, variables: Sequence[VariableOp]) -> list[Expr]:
    """Inserts an op whose last results update these running statistics, and gives its others."""
    results = importer.insert(op)
    for variable in reversed(variables):
        importer.statistics.update(variable, results.pop())
    return results


def branch(
    importer: Importer,
    condition: Expr,
    on_true: Callable[[], Sequence[OnnxValue]],
    on_false: Callable[[], Sequence[OnnxValue]],
) -> list[Expr]:
    """Emits an `scf.if`, whose arms the two functions build, and gives its results."""
    statistics = importer.statistics
    arms: list[list[Expr]] = []
    updates: list[NewStatistics] = []
    with _new_blocks(2) as blocks:
        for block, arm in zip(blocks, (on_true, on_false), strict=True):
            with importer.inside(block), statistics.in_region() as updated:
                arms.append(only_tensors(arm()))
                updates.append(updated)
        _check_types(arms[0], arms[1], "branches that depend on data must give the same types")
    variables = list(updates[0] | updates[1])
    for block, results, updated in zip(blocks, arms, updates, strict=True):
        results += [updated.get(variable) or statistics.latest(variable) for variable in variables]
        with importer.inside(block):
            importer.insert(scf.YieldOp(*(tensor.value for tensor in results)))
    importer.insert(test := ExtractOp(condition.reshape().value, [], i1))
    types = [tensor.value.type for tensor in arms[0]]
    return _finish(importer, scf.IfOp(test, types, Region(blocks[0]), Region(blocks[1])), variables)


def loop(importer: Importer, count: Size, initial: Sequence[Expr], step: LoopBody) -> list[Expr]:
    """Emits an `scf.for`. Gives the last carried values, and then each scan output, stacked."""
    zero = Expr(importer.emit.constant(0, INT64), importer.emit)
    with _new_blocks(1) as (block,), importer.inside(block):

        def argument(type: Attribute) -> Expr:
            return zero.wrap(block.insert_arg(type, len(block.args)))

        block.insert_arg(IndexType(), 0)
        counter, *carried = (argument(tensor.value.type) for tensor in (zero, *initial))
        with importer.iterating(counter), importer.statistics.in_region() as updated:
            handed_on, emitted = map(only_tensors, step(counter, carried))
        _check_types(initial, handed_on, "the values that a loop carries must keep their types")
        results = [counter + 1, *handed_on]
        for row in emitted:
            stack = argument(tensor_type((count, *row.shape), row.dtype))
            results.append(stack.scatter([counter], 0, row))
        statistics = [importer.statistics.latest(variable) for variable in updated]
        for before in statistics:
            before.value.replace_uses_with_if(
                argument(before.value.type).value, lambda use: block.is_ancestor(use.operation)
            )
        importer.insert(scf.YieldOp(*(result.value for result in (*results, *updated.values()))))
    start, end, stride = (arith.ConstantOp(IntegerAttr(n, IndexType())) for n in (0, int(count), 1))
    for bound in (start, end, stride):
        importer.insert(bound)
    stacks = [row.like(0, (count, *row.shape)) for row in emitted]
    operands = [tensor.value for tensor in (zero, *initial, *stacks, *statistics)]
    return _finish(importer, scf.ForOp(start, end, stride, operands, block), list(updated))[1:]
