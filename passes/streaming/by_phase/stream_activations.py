"""Storing the activations and gradients that will not be used for a while."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from xdsl.dialects.builtin import ModuleOp, TensorType, UnitAttr
from xdsl.ir import Operation, OpResult
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.hints import isa

from ....dialects.graph import LOCATION, Slot, location_of, place, placement_of
from ....dialects.module import symbols_of
from ....dialects.transfers import SPILL, BufferOp, StoreOp
from ....dialects.types import size_of
from ....support.location import Location
from ...analysis.blocks import entry_block
from ...base import Pass
from .timeline import Timeline, load_for, tag


@dataclass(frozen=True)
class StreamActivationsPass(Pass):
    """Afterwards no result with a remote `location` stays in memory between distant uses.

    Its uses are cut into stretches wherever two are more than its `gap` phases apart. It is stored
    after the first, to a `spill` buffer of its own, and loaded before each later one. A preload is
    tagged one phase early. What is never loaded is never stored.
    """

    name = "graph-stream-activations"

    def rewrite(self, module: ModuleOp) -> None:
        if (block := entry_block(module)) is None:
            return
        locations = {
            result: location
            for op in block.ops
            if (location := location_of(op)) and location.remote
            for result in op.results
            if isa(result.type, TensorType) and size_of(result)
        }
        if not locations:
            return
        timeline, names = Timeline(block), unused_names(module)
        readers = timeline.readers(locations)
        for op in block.ops:
            op.attributes.pop(LOCATION, None)
        for value, location in locations.items():
            if placement_of(value.op).slot is Slot.COPY:
                # A copy to another stage arrives for that stage's turn.
                timeline.times[value.op] += 1
            first, *later = timeline.stretches([value.op, *readers[value]], location.gap)
            if later:
                buffer = BufferOp(next(names), 1, value.type)
                buffer.attributes[SPILL] = UnitAttr()
                _declare(buffer, block.parent_op())
                store = _store(value, first[-1], buffer, location)
                if (at := placement_of(store)).phase is not None:
                    place(store, phase=timeline.times[first[-1]])
                device = placement_of(later[0][0]).device if at.device is None else at.device
                place(store, device=device)
                for stretch in later:
                    place(load_for(stretch, value, buffer, location), device=device)


def unused_names(module: ModuleOp) -> Iterator[str]:
    taken = symbols_of(module)
    return (name for number in count() if (name := f"spill.{number}") not in taken)


def _declare(buffer: BufferOp, function: Operation | None) -> None:
    assert function is not None
    Rewriter.insert_op(buffer, InsertPoint.before(function))


def _store(value: OpResult, last: Operation, buffer: BufferOp, location: Location) -> StoreOp:
    store = StoreOp(value, buffer)
    tag(store, last, location, Slot.STORE)
    place(store, device=placement_of(value.op).device)
    Rewriter.insert_op(store, InsertPoint.after(last))
    return store
