"""The stages that take graph IR to tile IR. The IR after each can be printed, edited and run."""

from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from ...passes.base import Pass
from ...passes.tile.insert_waits import InsertWaitsPass
from ...passes.tile.outline_calls import OutlineCallsPass
from .bufferize import BufferizePass
from .legalize import LegalizePass
from .preloads import AdvancePreloadsPass


@dataclass(frozen=True)
class LowerToTilePass(Pass):
    """Afterwards only tile ops remain, in functions on memrefs.

    It applies `graph-legalize`, `graph-advance-preloads`, `graph-bufferize`, `tile-outline-calls`
    and `tile-insert-waits`. Each does nothing once its work is done, so on IR that is partly
    lowered this pass does just what is left.
    """

    name = "lower-to-tile"
    needs = ()

    stages: ClassVar[tuple[type[Pass], ...]] = (
        LegalizePass,
        # Before bufferization, which decides what shares memory by the order of the ops.
        AdvancePreloadsPass,
        BufferizePass,
        # When the strides are known, which decide whether two calls can share their steps.
        OutlineCallsPass,
        # When the steps are final. A wait for a call's argument stands before the call.
        InsertWaitsPass,
    )

    def rewrite(self, module: ModuleOp) -> None:
        for stage in self.stages:
            stage().rewrite(module)
