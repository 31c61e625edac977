"""The reads of scratch memory and outputs that no step has written: a forward may-write analysis.

What is written is overestimated and what is read underestimated, so each finding is certain.
Open sizes are tried at both ends of their ranges, where a finding is a counterexample.
"""

from bisect import bisect_left, bisect_right
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ....dialects import tile
from ....dialects.module import entry_of
from ....dialects.strided import Layout
from ....dialects.types import MAX_BYTES, is_open
from ..blocks import blocks_of, outside_bodies
from .aliasing import AliasAnalysis
from .places import Place, Root


@dataclass(eq=False)
class UnwrittenRead:
    """A read of elements that nothing has written. A `tile.output` stands for its own return."""

    op: Operation
    buffer: SSAValue
    is_partial: bool
    """Whether other elements of the buffer have been written."""

    is_computed_on: bool
    may_be_harmless: bool = False
    """Whether what the read yields is later overwritten, or used only in part.

    Stored IR does not mark the buffers of `graph.init`, whose spare elements travel in this way.
    """


@dataclass(frozen=True)
class _Written:
    """A bound on the written elements of a buffer: runs that hold them, and their number."""

    bounds: tuple[int, ...] = ()
    """The start and the stop of each run, in order."""

    count: int = 0

    def adding(self, layout: Layout) -> "_Written":
        span, old = layout.span.positions, self.bounds
        low, high = bisect_left(old, span.start), bisect_right(old, span.stop)
        new = (span.start,)[low % 2 :] + (span.stop,)[high % 2 :]
        return _Written(old[:low] + new + old[high:], self.count + int(layout.size))

    def lacks_some_of(self, layout: Layout) -> bool:
        span = layout.span.positions
        first, last = (bisect_right(self.bounds, at) for at in (span.start, span.stop - 1))
        if first % 2 == 0 or last % 2 == 0:
            return True
        if first == last and self.count >= len(span):
            return False
        distinct = layout.select([axis for axis, step in enumerate(layout.strides) if step])
        is_solid = distinct.size == len(span)
        return distinct.is_injective and (distinct.size > self.count or (is_solid and first < last))


_NOTHING, _EVERYTHING = _Written(), Layout((MAX_BYTES,), (1,))
_SELECTIVE = tile.GatherOp | tile.SlidingOp
"""The ops that may skip elements of an operand."""


def unwritten_reads(module: ModuleOp, aliases: AliasAnalysis) -> list[UnwrittenRead]:
    """The module's unwritten reads, those of callees first."""
    entry, reads = entry_of(module), list[UnwrittenRead]()
    streams = (op.result for op in outside_bodies(module) if isinstance(op, tile.InputOp))
    for corner in (1, 0) if any(map(is_open, streams)) else (1,):
        flows: dict[Block, _Flow] = {}
        for function in aliases.functions:
            flows[function.body.block] = _Flow(function, function is entry, corner, aliases, flows)
        reads += (read for flow in flows.values() for read in flow.reads)
    return [read for read in reads if not isinstance(read.buffer, BlockArgument)]


class _Flow:
    """One walk over a function. Its arguments count as unwritten, which tells what a call needs."""

    def __init__(
        self,
        function: func.FuncOp,
        is_entry: bool,
        corner: int,
        aliases: AliasAnalysis,
        callees: Mapping[Block, "_Flow"],
    ):
        self._is_entry, self._aliases, self._callees = is_entry, aliases, callees
        self._corner = corner
        self.reads: list[UnwrittenRead] = []
        self.outputs: dict[Root, tile.OutputOp] = {}
        self._written: MutableMapping[Root, _Written] = {}
        self._tainted: dict[Root, tuple[set[UnwrittenRead], int]] = {}
        """The buffers that depend on unwritten reads, each with those and how many elements do."""

        self._moving: list[tuple[Operation, Place]] = []
        self._loop: tile.LoopOp | None = None
        self._walk(function.body.block)
        for op, place in self._moving:
            self._check(op, place.root, place.hull)
        for root, output in self.outputs.items():
            self._check(output, root, tile.layout_of(output.result))
        self.is_lenient = tile.UNDEFINED in function.attributes
        self.needs = {
            read.buffer.index: read
            for read in ([] if self.is_lenient else self.reads)
            if isinstance(read.buffer, BlockArgument)
            and not (read.is_partial or read.may_be_harmless)
        }
        """The arguments that the function reads before it has written any of them."""

    def _size(self, layout: Layout) -> int:
        return int(layout.at_corner(self._corner).size)

    def _walk(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, tile.ViewOp):
                continue
            if isinstance(op, tile.StorageOp):
                if tile.UNDEFINED in op.attributes:
                    self._write([self._aliases.place(op.result)])
                elif isinstance(op, tile.OutputOp):
                    self.outputs[op.resource] = op
            elif isinstance(op, tile.ComputeSetOp):
                self._walk(op.body.block)
            elif isinstance(op, tile.LoopOp):
                self._repeat(op)
            elif isinstance(op, tile.IfOp):
                self._branch(op)
            else:
                self._step(op)

    def _repeat(self, op: tile.LoopOp) -> None:
        """Follows the first iteration, in which the back edge has brought nothing."""
        if isinstance(op, tile.WhileOp):
            self._step(op)
        elif self._size(Layout.dense((op.trips,))) == 0:
            self._write_all_of(op)
            return
        is_outermost, self._loop = self._loop is None, self._loop or op
        self._walk(op.body.block)
        if is_outermost:
            self._loop = None

    def _branch(self, op: tile.IfOp) -> None:
        self._step(op)
        if self._loop is not None:
            # The branch may first be taken in a later iteration.
            self._write_all_of(self._loop)
            self._loop = None
        before = self._written
        for block in blocks_of(op):
            self._written = ChainMap({}, before)
            self._walk(block)
        self._written = before
        self._write_all_of(op)

    def _write_all_of(self, op: Operation) -> None:
        for inner in op.walk():
            self._write(self._writes(inner))

    def _writes(self, op: Operation) -> list[Place]:
        if isinstance(op, tile.CodeletOp):
            return [*map(self._aliases.place, op.outputs)]
        if isinstance(op, tile.StorageOp) and tile.UNDEFINED in op.attributes:
            return [self._aliases.place(op.result)]
        places = [access.place for access in self._aliases.own_accesses(op) if access.writes]
        if isinstance(op, tile.CallOp) and self._callees[self._aliases.body_of(op)].is_lenient:
            places += map(self._aliases.place, op.arguments)
        return places

    def _write(self, places: Iterable[Place]) -> None:
        for place in places:
            hull = (place.hull or _EVERYTHING).at_corner(self._corner)
            if not isinstance(place.root, str) and hull.size:
                self._written[place.root] = self._written.get(place.root, _NOTHING).adding(hull)

    def _step(self, op: Operation) -> None:
        writes, found = self._writes(op), list[UnwrittenRead]()
        if isinstance(op, tile.CodeletOp):
            has_work = self._size(tile.layout_of(op.output))
            reads = [*map(self._aliases.place, op.inputs)] if has_work else []
        else:
            reads = [access.place for access in self._aliases.own_accesses(op) if not access.writes]
        if isinstance(op, tile.CallOp):
            callee = self._callees[self._aliases.body_of(op)]
            self.outputs |= callee.outputs
            for index, need in callee.needs.items():
                root = self._aliases.place(op.arguments[index]).root
                if self._size(tile.layout_of(op.arguments[index])) and root not in self._written:
                    found += self._found(op, root, need.is_computed_on)
        else:
            for place in reads:
                found += self._check(op, place.root, place.layout)
                if place.moves and not found:
                    self._moving.append((op, place))
        if found or self._tainted:
            self._taint(found, reads, writes)
        self._write(writes)

    def _check(self, op: Operation, root: Root, layout: Layout | None) -> list[UnwrittenRead]:
        layout = layout and layout.at_corner(self._corner)
        if layout is None or not layout.size or self._buffer(root) is None:
            return []
        written = self._written.get(root, _NOTHING)
        if written.count and (isinstance(op, _SELECTIVE) or not written.lacks_some_of(layout)):
            return []
        return self._found(op, root, not isinstance(op, tile.CopyOp))

    def _buffer(self, root: Root) -> SSAValue | None:
        """The value that names a root, unless the root has contents from the start."""
        if self._is_entry and root in self.outputs:
            return self.outputs[root].result
        return root if isinstance(root, SSAValue) and isinstance(root.type, MemRefType) else None

    def _found(self, op: Operation, root: Root, is_computed_on: bool) -> list[UnwrittenRead]:
        if (buffer := self._buffer(root)) is None:
            return []
        self.reads.append(UnwrittenRead(op, buffer, root in self._written, is_computed_on))
        return self.reads[-1:]

    def _taint(
        self, found: Sequence[UnwrittenRead], reads: Sequence[Place], writes: Sequence[Place]
    ) -> None:
        """Follows the results of the reads that a `graph.init` could explain."""
        causes = {read for read in found if read.is_partial or not read.is_computed_on}
        excused: list[UnwrittenRead] = []
        for place in reads:
            if place.root in self._tainted and place.hull:
                earlier, size = self._tainted[place.root]
                if self._size(place.hull) < size:
                    excused += self._tainted.pop(place.root)[0]
                else:
                    causes |= earlier
        for place in writes:
            earlier, _ = self._tainted.pop(place.root, (set[UnwrittenRead](), 0))
            excused += earlier - causes
            if causes and place.hull:
                self._tainted[place.root] = causes, self._size(place.hull)
        for read in excused:
            read.may_be_harmless = True
