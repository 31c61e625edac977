"""The dependence graph of a block, and the reorderings that respect it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeVar

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from ...dialects.exchange.transfers import LoadOp
from ...dialects.graph import placement_of
from . import AliasAnalysis
from .binds import binds_among, names_used_in
from .blocks import end_of, entry_block, inputs_of, without_terminator

_Priority = TypeVar("_Priority", bound=tuple[int, ...])


def phased_block(module: ModuleOp) -> Block | None:
    """The entry function's block, if any of its ops has a phase."""
    block = entry_block(module)
    return block if block and any(placement_of(op).phase is not None for op in block.ops) else None


def is_source(op: Operation) -> bool:
    """Whether the op only names a tensor, as a constant, an input or a read does."""
    does_work = op.operands or op.regions or isinstance(op, LoadOp | func.CallOp)
    return bool(op.results) and not does_work


def producers_of(op: Operation) -> Iterator[Operation]:
    return (value.owner for value in inputs_of(op) if isinstance(value.owner, Operation))


class Dependences:
    """The dependence graph of a block's ops: the `predecessors` that each must come after.

    An op depends on the producers of its operands, and the binds of its sizes. It also depends on
    the earlier accesses to each variable, buffer or stream that it accesses, unless both only read.
    """

    def __init__(self, module: ModuleOp, block: Block):
        self._block, self.ops = block, without_terminator(block)
        self.predecessors = {op: list(producers_of(op)) for op in self.ops}
        if binds := binds_among(self.ops):
            for op in self.ops:
                self.predecessors[op] += (binds[x] for x in sorted(names_used_in(op)) if x in binds)
        aliases = AliasAnalysis(module)
        writers: dict[object, Operation] = {}
        readers: dict[object, list[Operation]] = defaultdict(list)
        for op in self.ops:
            for access in aliases.accesses(op):
                root = access.place.root
                earlier = [writers[root]] if root in writers else []
                if access.writes:
                    earlier += readers.pop(root, [])
                    writers[root] = op
                else:
                    readers[root].append(op)
                self.predecessors[op] += (other for other in earlier if other is not op)

    def earliest_legal(self, wanted: Mapping[Operation, _Priority]) -> dict[Operation, _Priority]:
        """Each op's earliest legal position: the latest of its own priority and its predecessors'.

        An op that has no priority, and depends on none that has, is left out.
        """
        earliest: dict[Operation, _Priority] = {}
        for op in self.ops:
            known = [earliest[other] for other in self.predecessors[op] if other in earliest]
            if known := [*known, wanted[op]] if op in wanted else known:
                earliest[op] = max(known)
        return earliest

    def sort(self, priorities: Mapping[Operation, _Priority]) -> None:
        """Sorts the block stably by priority, lowest first, as far as the dependences allow."""
        self.ops = sorted(self.ops, key=self.earliest_legal(priorities).__getitem__)
        for op in self.ops:
            op.detach()
        Rewriter.insert_op(self.ops, end_of(self._block))
