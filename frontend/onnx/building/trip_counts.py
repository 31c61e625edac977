"""The trip counts of conditional loops, where they follow from constants and sizes alone."""

import numpy as np
from xdsl.ir import Operation, SSAValue

from ....dialects import graph
from ....dialects.graph import Predicate
from ....dialects.graph.expr import Expr
from ....dialects.reference.semantics import SEMANTICS, evaluate
from ....dialects.specialization import is_closed
from ....dialects.types import dtype_of, size_of
from ....support.dims import Size, greatest, least
from ....support.dtypes import INT64, Array
from ....support.errors import InputError
from ....support.limits import MAX_DECIDING_ELEMENTS
from .importer import Unknown
from .regions import ENDLESS, Trip

_ORDERINGS = {
    Predicate.LT: (1, 0),
    Predicate.LE: (1, -1),
    Predicate.GT: (-1, 0),
    Predicate.GE: (-1, -1),
}
"""For each ordering, the `(sign, offset)` that make it `sign * (lhs - rhs) + offset < 0`."""


def _known(trip: Trip, value: SSAValue) -> "Size | None":
    """The one integer or boolean that the value holds in every trip."""
    array = trip.importer.evaluate_sizes(trip.counter.wrap(value))
    return None if isinstance(array, Unknown) else array.item()


def _progression(
    trip: Trip, value: SSAValue, variables: dict[SSAValue, tuple[Size, int]]
) -> tuple[Size, int] | None:
    """An integer as `start + step * trip`, given the same of the induction variables."""
    if size_of(value) != 1 or dtype_of(value) not in (INT64, np.int32):
        return None
    if value in variables:
        return variables[value]
    if isinstance(op := value.owner, graph.ReshapeOp | graph.CastOp | graph.AddOp | graph.SubOp):
        is_inner = op.parent is trip.block
        match [_progression(trip, x, variables) for x in op.operands] if is_inner else []:
            case [(start, step)]:
                return start, step
            case [(start, step), (other, other_step)]:
                sign = 1 if isinstance(op, graph.AddOp) else -1
                return start + sign * other, step + sign * other_step
            case _:
                pass
    return None if (known := _known(trip, value)) is None else (known, 0)


def solved_trips(trip: Trip, goes_on: Expr) -> "Size | None":
    """The trips of a loop that makes its first, by induction-variable analysis.

    The condition must be a conjunction of comparisons between counters and known integers.
    """
    variables: dict[SSAValue, tuple[Size, int]] = {trip.counter.value: (0, 1)}
    for first, argument, later in zip(trip.initial, trip.carried, trip.handed_on, strict=True):
        # As a function of the argument alone, a counter's next value is `step + 1 * argument`.
        match _progression(trip, later.value, {argument.value: (0, 1)}):
            case (int(step), 1) if (start := _known(trip, first.value)) is not None:
                variables[argument.value] = start, step
            case _:
                pass

    def trips(condition: SSAValue, holds: bool) -> "Size | None":
        op = condition.owner
        if (known := _known(trip, condition)) is not None:
            return ENDLESS if known == holds else 1
        if isinstance(op, graph.ReshapeOp | graph.NotOp):
            return trips(op.operands[0], holds != isinstance(op, graph.NotOp))
        if isinstance(op, graph.AndOp if holds else graph.OrOp):
            a, b = (trips(operand, holds) for operand in op.operands)
            return None if a is None or b is None else least(a, b)
        if not isinstance(op, graph.CompareOp) or op.predicate.data not in _ORDERINGS:
            return None
        lhs, rhs = (_progression(trip, operand, variables) for operand in op.operands)
        if lhs is None or rhs is None:
            return None
        sign, offset = _ORDERINGS[op.predicate.data]
        sign, offset = (sign, offset) if holds else (-sign, -1 - offset)
        start, step = sign * (lhs[0] - rhs[0]) + offset, sign * (lhs[1] - rhs[1])
        return greatest((step - 1 - start) // step + 1, 1) if step > 0 else None

    return trips(goes_on.value, True)


def simulated_trips(trip: Trip, goes_on: Expr, most: int) -> int | None:
    """The trips of a loop that makes its first, by running only what its condition depends on.

    There is no answer if that takes data, large tensors or over `most` trips.
    """
    updates = {a.value: b.value for a, b in zip(trip.carried, trip.handed_on, strict=True)}
    starts = {a.value: b for a, b in zip(trip.carried, trip.initial, strict=True)}
    values: dict[SSAValue, Array] = {trip.counter.value: np.array(0, INT64)}
    needed, pending = set[Operation](), [goes_on.value]
    while pending:
        if (value := pending.pop()) in values or (op := value.owner) in needed:
            continue
        if not isinstance(size := size_of(value), int) or size > MAX_DECIDING_ELEMENTS:
            return None
        known = trip.importer.evaluate(starts.get(value) or goes_on.wrap(value))
        if not isinstance(known, Unknown):
            values[value] = known
            pending += [updates[value]] if value in updates else []
        elif (
            isinstance(op, Operation)
            and op.parent is trip.block
            and type(op) in SEMANTICS
            and is_closed(op)
        ):
            needed.add(op)
            pending += op.operands
        else:
            return None
    ops = [op for op in trip.block.ops if op in needed]
    for count in range(1, most + 1):
        try:
            for op in ops:
                results = evaluate(op, [values[operand] for operand in op.operands])
                values.update(zip(op.results, results, strict=True))
        except InputError:
            return None  # The run reports it, if it gets this far.
        if not values[goes_on.value]:
            return count
        values |= {x: values[update] for x, update in updates.items() if x in values}
        values[trip.counter.value] = np.array(count, INT64)
    return None
