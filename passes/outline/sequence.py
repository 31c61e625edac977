"""A module's blocks as one sequence, in which any window of ops could become a call.

A window is a run of consecutive positions. What differs between layers stays out of the sequence,
and steps aside if a window covers it. Constants, reads of variables and work that all layers share
are hoistable: they move ahead of the call. Assignments are deferrable: they move behind it.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np
from xdsl.dialects import arith, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import graph
from ...dialects.exchange import transfers
from ...dialects.graph.placement import PLACEMENT, placement_of
from ..analysis import AliasAnalysis, Liveness, VariableHazards, initializers_of
from ..analysis.matching import structure_of


class OpSequence:
    """The ops that could be outlined, encoded so that equal windows have equal codes.

    Each reference to a value is encoded as the distance back to the previous reference to it. This
    is the encoding of Baker's parameterized matching, and it ignores what the values are called.
    """

    def __init__(self, module: ModuleOp):
        self.ops: list[Operation] = []
        self.kinds: list[int] = []
        """For each op, a number that it shares with the ops that are like it."""

        self.hoistable: dict[int, list[Operation]] = defaultdict(list)
        """The ops just before each position that can move ahead of a call."""

        self.deferrable: dict[int, list[Operation]] = defaultdict(list)
        """The assignments just before each position that can move behind a call."""

        self._positions: dict[Operation, int] = {}
        self._ends: dict[int, int] = {}
        self._aliases = AliasAnalysis(module)
        self._sources: set[Operation] = set()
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
        """The length of the longest window that can start at each position."""

        self.references = [value for op in self.ops for value in (*op.operands, *op.results)]
        """The value references of the sequence: each op's operands, and then its results."""

        counts = (len(op.operands) + len(op.results) for op in self.ops)
        self.first_reference = np.cumsum([0, *counts])
        latest, distances = dict[SSAValue, int](), list[int]()
        for index, value in enumerate(self.references):
            distances.append(index - latest.get(value, index))
            latest[value] = index
        self.distances = np.array(distances, np.int64)
        """For each reference, how far back the previous one to its value lies, or 0 if none."""

    def use_def_signature(self, start: int, length: int) -> list[int]:
        """The distances of a window's references, with 0 for a value that is new to it."""
        distances = self.distances[self._span(start, length)]
        return np.where(distances <= np.arange(len(distances)), distances, 0).tolist()

    def references_in(self, start: int, length: int) -> list[SSAValue]:
        return self.references[self._span(start, length)]

    def _span(self, start: int, length: int) -> slice:
        return slice(self.first_reference[start], self.first_reference[start + length])

    def _classify(self, functions: list[func.FuncOp]) -> list[Block]:
        """Finds the sources and the kind of each op that works. Gives the blocks that hold them."""
        numbers: dict[Hashable, int] = {}
        blocks: dict[Block | None, None] = {}
        for function in functions:
            liveness = Liveness(function, self._aliases)
            hazards = VariableHazards(liveness, self._aliases)
            for op in liveness.ops:
                blocks[op.parent] = None
                is_read = isinstance(op, graph.ReadOp)
                if is_read and hazards.is_overwritten(op.symbol, op.result, op):
                    continue  # The read takes a copy at this very point, and so cannot move.
                if self._is_source(op):
                    self._sources.add(op)
                elif self._only_computes(op) or self._moves_users_row(op):
                    # Two ops are of one kind if either can stand for the other, given its operands.
                    at, structure = placement_of(op), structure_of(op, ignoring=[PLACEMENT])
                    kind = structure, op.operand_types, at.device, at.tiles
                    self._kinds[op] = numbers.setdefault(kind, len(numbers))
        return [block for block in blocks if block is not None]

    def _only_computes(self, op: Operation) -> bool:
        """Whether the op makes tensors from its operands, and touches nothing else."""
        is_work = isinstance(op, graph.TensorOp | graph.FusedOp | func.CallOp)
        return is_work and not any(self._aliases.own_accesses(op))

    def _moves_users_row(self, op: Operation) -> bool:
        """Whether the op is a transfer that the author wrote. The compiler's own must not move."""
        if not isinstance(op, transfers.LoadOp | transfers.StoreOp):
            return False
        buffer = self._aliases.symbols.get(op.symbol)
        return isinstance(buffer, transfers.BufferOp) and transfers.SPILL not in buffer.attributes

    def _is_source(self, op: Operation) -> bool:
        """Whether the op names elements that are in memory already, and so takes no step."""
        if isinstance(op, graph.ViewOp) and op.input.owner in self._sources:
            return self._aliases.place(op.result).layout is not None
        return isinstance(op, graph.ReadOp | graph.ConstantOp | graph.ExtentOp | arith.ConstantOp)

    def _is_shared_work(self, op: Operation) -> bool:
        """Whether an op of a unique kind works once for all layers, as for an attention mask."""
        users = {use.operation for result in op.results for use in result.uses}
        return (
            len(users) > 1
            and self._only_computes(op)
            and len({self._kinds.get(user, user) for user in users}) == 1
            # Views and concatenations would have a say in where its result lies.
            and not any(isinstance(user, graph.ViewOp | graph.ConcatOp) for user in users)
        )

    def _position_of(self, value: SSAValue) -> int:
        return self._positions.get(value.owner, -1) if isinstance(value.owner, Operation) else -1

    def _read(self, block: Block) -> None:
        """Appends a block's ops to the sequence, and notes where windows must end."""
        assigned: dict[str, int] = {}
        placement = None
        for op in block.ops:
            position, last = len(self.ops), len(self.ops) - 1
            if isinstance(op, graph.VariableAccessOp):
                self._separate(assigned.get(op.symbol, -1))
                if isinstance(op, graph.AssignOp):
                    assigned[op.symbol] = last
            if op in self._sources:
                self.hoistable[position].append(op)
            elif isinstance(op, graph.AssignOp) and 0 <= self._position_of(op.value) == last:
                self.deferrable[position].append(op)
            elif op not in self._kinds:
                self._separate(last)
            else:
                previous, placement = placement, placement_of(op)
                if previous != placement:
                    self._separate(last)
                if self._counts[self._kinds[op]] == 1 and self._is_shared_work(op):
                    self.hoistable[position].append(op)
                    self._separate(max(map(self._position_of, op.operands), default=-1))
                else:
                    self._positions[op] = position
                    self.ops.append(op)
                    self.kinds.append(self._kinds[op])

    def _separate(self, earlier: int) -> None:
        """Ends here, at the latest, all windows that hold the op at position `earlier`."""
        self._ends.setdefault(earlier, len(self.ops))
