"""Rematerialization: cloning the ops that compute a value, and pointing users at the clones."""

from collections.abc import Container, Iterable, Iterator, Mapping

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter


def clone_backward_slice(
    values: Iterable[SSAValue], within: Container[SSAValue], clones: dict[SSAValue, SSAValue]
) -> Iterator[Operation]:
    """Detached clones of the ops that compute the values, each after those that it reads.

    The slice ends at the values that are not `within` it, and at those that `clones` maps already.
    Each new result is added to `clones`.
    """
    pending = [value for value in values if value in within][::-1]
    while pending:
        op = pending[-1].owner
        assert isinstance(op, Operation)
        if pending[-1] in clones:
            pending.pop()
        elif missing := [x for x in op.operands if x in within and x not in clones]:
            pending += reversed(missing)
        else:
            yield op.clone(clones)


def remap_operands(
    user: Operation, values: Mapping[SSAValue, SSAValue], rewriter: PatternRewriter
) -> None:
    """Makes an op, and the ops inside it, read what `values` maps their operands to."""
    for op in user.walk():
        if any(operand in values for operand in op.operands):
            op.operands = [values.get(operand, operand) for operand in op.operands]
            rewriter.notify_op_modified(op)
