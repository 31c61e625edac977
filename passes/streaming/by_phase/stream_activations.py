"""Storing the activations and gradients that will not be used for a while."""

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.utils.hints import isa

from ....dialects.graph import LOCATION, Slot, location_of, placement_of
from ....dialects.types import size_of
from ...analysis.blocks import main_block
from ...base import Pass
from ...needs import PROGRAM
from ...utils.rewriting import apply_once
from ..intervals import direct_users, live_intervals, load_placement, times_of, transfer_placement
from ..patterns import Annotations, LiveInterval, Reload, Spill, SpillBuffers, SpilledValue


@dataclass(frozen=True)
class StreamActivationsPass(Pass):
    """Afterwards no result with a remote `location` stays in memory between distant uses.

    Its uses are cut into live intervals wherever two are more than its `gap` phases apart. It is
    stored after the first, to a `spill` buffer of its own, and loaded before each later one. A
    preload is placed one phase early. What is never loaded is never stored.
    """

    name = "graph-stream-activations"
    needs = PROGRAM

    def rewrite(self, module: ModuleOp) -> None:
        block = main_block(module)
        locations = {
            result: location
            for op in block.ops
            if (location := location_of(op)) and location.remote
            for result in op.results
            if isa(result.type, TensorType) and size_of(result)
        }
        if not locations:
            return
        times, buffers = times_of(block), SpillBuffers(module)
        users = direct_users(block, locations, times)
        for op in block.ops:
            op.attributes.pop(LOCATION, None)
        spills, intervals = list[SpilledValue](), list[LiveInterval]()
        for value, location in locations.items():
            if (made := placement_of(value.op)).slot is Slot.COPY:
                # A copy to another stage arrives for that stage's turn.
                times[value.op] += 1
            (*_, last), *later = live_intervals([value.op, *users[value]], times, location.gap)
            if not later:
                continue
            device = placement_of(later[0][0]).device if made.device is None else made.device
            at = transfer_placement(last, location, Slot.STORE)
            at = replace(at, phase=None if at.phase is None else times[last], device=device)
            spill = SpilledValue(
                value, buffers.declare(value), last, Annotations(last.location, at)
            )
            spills.append(spill)
            for ops in later:
                load = Annotations(
                    ops[0].location, replace(load_placement(ops, location), device=device)
                )
                intervals.append(LiveInterval(value, ops, spill, ops[0], load))
        apply_once(module, Spill(spills))
        apply_once(module, Reload(intervals))
