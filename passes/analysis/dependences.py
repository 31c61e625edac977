"""What each op of a block must come after, and the reorderings that respect it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import Rewriter

from ...dialects.graph import placement_of
from ...dialects.transfers import LoadOp
from . import AliasAnalysis
from .blocks import end_of, entry_block, inputs_of

_Key = TypeVar("_Key", bound=tuple[int, ...])


def body_of(block: Block) -> list[Operation]:
    """The ops before the terminator."""
    return list(block.ops)[:-1]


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
    """Through values, and through variables, buffers and streams, whose accesses keep order."""

    def __init__(self, module: ModuleOp, block: Block):
        self._block, self.ops = block, body_of(block)
        self.before = {op: list(producers_of(op)) for op in self.ops}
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
                self.before[op] += (other for other in earlier if other is not op)

    def delayed(self, wishes: Mapping[Operation, _Key]) -> dict[Operation, _Key]:
        """Each op's wish, or the latest of those that it must come after, if that is later."""
        keys: dict[Operation, _Key] = {}
        for op in self.ops:
            known = [keys[other] for other in self.before[op] if other in keys]
            if known := [*known, wishes[op]] if op in wishes else known:
                keys[op] = max(known)
        return keys

    def sort(self, wishes: Mapping[Operation, _Key]) -> None:
        """Orders the block by these keys as far as it may. Ops with equal keys keep their order."""
        self._reorder(sorted(self.ops, key=self.delayed(wishes).__getitem__))

    def _reorder(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            op.detach()
        Rewriter.insert_op(ops, end_of(self._block))
        self.ops = list(ops)
