"""A module's blocks as one sequence, in which any window of ops could become a call.

What differs between layers stays out of the sequence, and steps aside if a window covers it:
constants, reads of variables and work that all layers share move ahead of the call, and
assignments move behind it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ..analysis import AliasAnalysis, Liveness, VariableHazards, initializers_of
from .equivalence import kind_of, moves_users_row, only_computes


class OpSequence:
    def __init__(self, module: ModuleOp):
        self.ops: list[Operation] = []
        self.kinds: list[int] = []
        """For each op, a number that it shares with the ops that are like it."""

        self.bystanders: dict[int, list[Operation]] = defaultdict(list)
        """The ops just before a position that can step aside."""

        self._positions: dict[Operation, int] = {}
        self._ends: dict[int, int] = {}
        self._aliases = AliasAnalysis(module)
        self._sources: set[Operation] = set()
        self._snapshots: set[Operation] = set()
        self._kinds: dict[Operation, int] = {}

        initializers = initializers_of(module)
        functions = [f for f in self._aliases.functions if f.sym_name.data not in initializers]
        blocks = self._classify(functions)
        self._counts = Counter(self._kinds.values())
        for block in blocks:
            self._read(block)

        count = len(self.ops)
        ends = np.array([self._ends.get(position, count) for position in range(count)], np.int64)
        self.reach = np.minimum.accumulate(ends[::-1])[::-1] - np.arange(count)
        """How long a window can be that starts at each position."""

        self.mentions = [value for op in self.ops for value in (*op.operands, *op.results)]
        """Each op's operands and then its results."""

        self.first_mention = np.cumsum(
            [0, *(len(op.operands) + len(op.results) for op in self.ops)]
        )
        self.distances = np.fromiter(_distances(self.mentions), np.int64)
        """How far back each mention's value was last mentioned, or 0 if never."""

    def wiring(self, start: int, length: int) -> list[int]:
        """The window's distances, with 0 for a value that is new to it."""
        distances = self.distances[self.first_mention[start] : self.first_mention[start + length]]
        return np.where(distances <= np.arange(len(distances)), distances, 0).tolist()

    def mentions_in(self, start: int, length: int) -> list[SSAValue]:
        return self.mentions[self.first_mention[start] : self.first_mention[start + length]]

    def _classify(self, functions: list[func.FuncOp]) -> list[Block]:
        """Sorts out the sources, snapshots and kinds, and gives the blocks that hold the ops."""
        numbers: dict[Hashable, int] = {}
        blocks: dict[Block | None, None] = {}
        for function in functions:
            liveness = Liveness(function, self._aliases)
            hazards = VariableHazards(liveness, self._aliases)
            for op in liveness.ops:
                blocks[op.parent] = None
                if isinstance(op, graph.ReadOp) and hazards.is_overwritten(
                    op.symbol, op.result, op
                ):
                    self._snapshots.add(op)
                elif self._is_source(op):
                    self._sources.add(op)
                elif only_computes(op, self._aliases) or moves_users_row(op, self._aliases):
                    self._kinds[op] = numbers.setdefault(kind_of(op), len(numbers))
        return [block for block in blocks if block is not None]

    def _is_source(self, op: Operation) -> bool:
        """Whether the op names elements that are in memory already, and so takes no step."""
        if isinstance(op, graph.ViewOp) and op.input.owner in self._sources:
            return self._aliases.place(op.result).layout is not None
        return isinstance(op, graph.ReadOp | graph.ConstantOp | arith.ConstantOp)

    def _is_shared_work(self, op: Operation) -> bool:
        """Whether it is like an attention mask: made once, amid the first layer, for all layers."""
        users = {use.operation for result in op.results for use in result.uses}
        return (
            self._counts[self._kinds[op]] == 1 < len(users)
            and only_computes(op, self._aliases)
            and len({self._kinds.get(user, user) for user in users}) == 1
            # These would have a say in where its result lies.
            and not any(isinstance(user, graph.ViewOp | graph.ConcatOp) for user in users)
        )

    def _follows_producer(self, op: Operation) -> bool:
        latest = len(self.ops) - 1
        return isinstance(op, graph.AssignOp) and self._position_of(op.value) == latest >= 0

    def _position_of(self, value: SSAValue) -> int:
        return self._positions.get(value.owner, -1) if isinstance(value.owner, Operation) else -1

    def _read(self, block: Block) -> None:
        assigned: dict[str, int] = {}
        previous: Operation | None = None
        for op in block.ops:
            position = len(self.ops)
            if isinstance(op, graph.VariableAccessOp):
                self._separate(assigned.get(op.symbol, -1))
                if isinstance(op, graph.AssignOp):
                    assigned[op.symbol] = position - 1
            if op in self._sources or self._follows_producer(op):
                self.bystanders[position].append(op)
            elif op not in self._kinds:
                self._separate(position - 1)
            else:
                if previous and graph.placement_of(previous) != graph.placement_of(op):
                    self._separate(position - 1)
                self._add_work(previous := op)

    def _add_work(self, op: Operation) -> None:
        if self._is_shared_work(op):
            self.bystanders[len(self.ops)].append(op)
            self._separate(max(map(self._position_of, op.operands), default=-1))
        else:
            self._positions[op] = len(self.ops)
            self.ops.append(op)
            self.kinds.append(self._kinds[op])

    def _separate(self, earlier: int) -> None:
        """Ends here, at the latest, all windows that hold the op at position `earlier`."""
        self._ends.setdefault(earlier, len(self.ops))


def _distances(mentions: list[SSAValue]) -> Iterator[int]:
    latest: dict[SSAValue, int] = {}
    for index, value in enumerate(mentions):
        yield index - latest.get(value, index)
        latest[value] = index
