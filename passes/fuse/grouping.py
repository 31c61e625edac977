"""Choosing which elementwise ops of a block run as one kernel.

A group runs where its last op stands, and grows only by taking in earlier groups whose other
users all come later still. So no value is ever used before it is made, and no cycle can form.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import get_effects

from ...dialects import exchange, graph
from ...dialects.types import shape_of
from ...support.dtypes import Shape
from ..analysis.matching import are_placed_together, splat_of
from .epilogues import epilogue_anchor

_MAX_OPS = 64
_MAX_OPERANDS = 16

_TRIVIAL = (graph.CastOp, graph.NegOp, graph.NotOp, graph.AddOp, graph.SubOp, graph.MulOp)
"""The ops that cost less to repeat along a broadcast than to run as a kernel of their own."""

_Store = graph.AssignOp | graph.AssignPartOp | exchange.HostStoreOp


@dataclass(eq=False)
class Group:
    """A fusion group: elementwise ops that will run as one kernel, where `last` stands."""

    last: Operation
    ops: set[Operation]
    inputs: set[SSAValue]
    """The tensors that the group reads, other than splats."""

    cost: int
    result_count: int
    stores: list[Operation] = field(default_factory=list[Operation])
    """The stores of its results that must move down to behind the group."""

    @staticmethod
    def of(op: graph.ElementwiseOp | graph.FusedOp) -> "Group":
        inputs = {x for x in op.operands if splat_of(x) is None}
        cost = len(op.body.block.ops) if isinstance(op, graph.FusedOp) else 1
        return Group(op, {op}, inputs, cost, len(op.results))

    @property
    def shape(self) -> Shape:
        return shape_of(self.last.results[0])

    @property
    def can_be_epilogue(self) -> bool:
        anchors = (epilogue_anchor(input, self.last, self.ops) for input in self.inputs)
        return self.result_count == 1 and any(anchors)

    def outside_users(self, value: SSAValue) -> Iterator[Operation]:
        return (use.operation for use in value.uses if use.operation not in self.ops)


def _deadlines(ops: list[Operation]) -> dict[Operation, int]:
    """The position before which each store must stay: that of the next op that could observe it."""
    deadlines: dict[Operation, int] = {}
    next_access: dict[Hashable, int] = {}
    barrier = len(ops) - 1
    for position, op in reversed(list(enumerate(ops))):
        if isinstance(op, graph.VariableAccessOp | exchange.HostStreamOp):
            target = op.variable if isinstance(op, graph.VariableAccessOp) else op.stream
            if isinstance(op, _Store):
                deadlines[op] = min(barrier, next_access.get(target, barrier))
            next_access[target] = position
        elif (effects := get_effects(op)) is None or effects:
            barrier = position
    return deadlines


class Grouping:
    """The fusion groups of one block, formed by merging producers into consumers."""

    def __init__(self, block: Block):
        ops = list(block.ops)
        self._block, self._deadlines = block, _deadlines(ops)
        self.positions = {op: position for position, op in enumerate(ops)}
        fusible = (op for op in ops if isinstance(op, graph.ElementwiseOp | graph.FusedOp))
        self._groups: dict[Operation, Group] = {op: Group.of(op) for op in fusible}
        # Groups with one result come first, to see which of them will be epilogues.
        for is_first_round in (True, False):
            for group in reversed(self.groups):
                self._try_merge(group, is_first_round)

    @property
    def groups(self) -> list[Group]:
        return [group for op, group in self._groups.items() if op is group.last]

    def _runs_at(self, user: Operation) -> int:
        op = self._block.find_ancestor_op_in_block(user)
        if op is None:
            return len(self.positions)
        return self.positions[self._groups[op].last if op in self._groups else op]

    def _try_merge(self, group: Group, is_first_round: bool) -> None:
        """Merges a group into its first consumer, if that is legal and profitable."""
        results = [result for op in group.ops for result in op.results]
        users = {user for result in results for user in group.outside_users(result)}
        consumers = (self._groups[user] for user in users if user in self._groups)
        consumer = min(consumers, key=lambda consumer: self.positions[consumer.last], default=None)
        if consumer is None or not are_placed_together(group.last, consumer.last):
            return
        others, position = users - consumer.ops, self.positions[consumer.last]
        is_free = not others and group.shape == consumer.shape
        if not is_free and (is_first_round or not _pays(group, consumer, bool(others))):
            return
        early = [user for user in others if self._runs_at(user) < position]
        if any(self._deadlines.get(user, 0) <= position for user in early):
            return
        kept = sum(any(user in others for user in group.outside_users(x)) for x in results)
        inputs = consumer.inputs.difference(results) | group.inputs
        operand_count = len(inputs) + consumer.result_count + kept
        if group.cost + consumer.cost > _MAX_OPS or operand_count > _MAX_OPERANDS:
            return
        consumer.ops |= group.ops
        consumer.inputs, consumer.stores = inputs, consumer.stores + early
        consumer.cost += group.cost
        consumer.result_count += kept
        self._groups.update(dict.fromkeys(group.ops, consumer))


def _pays(group: Group, consumer: Group, has_other_users: bool) -> bool:
    """Whether a merge is profitable, though it adds a result or repeats work along a broadcast."""
    if group.can_be_epilogue:
        return False
    if group.shape == consumer.shape:
        return not consumer.can_be_epilogue
    is_trivial = group.cost == len(group.inputs) == 1 and isinstance(group.last, _TRIVIAL)
    return is_trivial and not has_other_users
