"""Segments: the runs of ops that finish one micro-batch before they start the next."""

from collections.abc import Iterable

from xdsl.ir import Operation, SSAValue

from ..analysis import AliasAnalysis
from ..analysis.blocks import inputs_of
from ..analysis.memory.aliasing import Root


class _Accesses:
    """The variables and streams that some ops read and write."""

    def __init__(self, aliases: AliasAnalysis):
        self._aliases = aliases
        self._is_written: dict[Root, bool] = {}

    def add(self, op: Operation) -> None:
        for access in self._aliases.accesses(op):
            root = access.place.root
            self._is_written[root] = self._is_written.get(root, False) or access.writes

    def conflict_with(self, op: Operation) -> bool:
        seen, accesses = self._is_written, self._aliases.accesses(op)
        return any(x.place.root in seen and (x.writes or seen[x.place.root]) for x in accesses)


class Segment:
    """A run of consecutive ops, of which those `inside` run once for each micro-batch.

    The others run once: before the micro-batches if an op inside needs them, and else after.
    """

    def __init__(self, aliases: AliasAnalysis):
        self._aliases = aliases
        self.ops: list[Operation] = []
        self.inside: dict[Operation, None] = {}
        self._late: set[SSAValue] = set()
        """The results of the ops outside that must wait for the last micro-batch."""

        self._late_accesses = _Accesses(aliases)

    def add_inside(self, op: Operation) -> None:
        self.ops.append(op)
        self.inside[op] = None

    def add_outside(self, op: Operation) -> None:
        self.ops.append(op)
        if self.completes(inputs_of(op)) or self._late_accesses.conflict_with(op):
            self._late.update(op.results)
            self._late_accesses.add(op)

    def makes(self, value: SSAValue) -> bool:
        return value.owner in self.inside

    def delays(self, values: Iterable[SSAValue]) -> bool:
        """Whether any of the values comes from an op that must run after the segment."""
        return not self._late.isdisjoint(values)

    def completes(self, values: Iterable[SSAValue]) -> bool:
        """Whether any of the values is whole only after the last micro-batch."""
        return any(value in self._late or self.makes(value) for value in values)

    def divided(self) -> tuple[list[Operation], list[Operation]]:
        """The ops that must run before the micro-batches, and all others, each in block order."""
        first = next((n for n, op in enumerate(self.ops) if op in self.inside), len(self.ops))
        needed, accesses, early = set[SSAValue](), _Accesses(self._aliases), set(self.ops[:first])
        for op in reversed(self.ops[first:]):
            if op not in self.inside:
                if needed.isdisjoint(op.results) and not accesses.conflict_with(op):
                    continue
                early.add(op)
                accesses.add(op)
            needed.update(inputs_of(op))
        return [op for op in self.ops if op in early], [op for op in self.ops if op not in early]
