"""Memory allocation: an offset for each scratch buffer in its function's frame, by live ranges."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...dialects import tile
from ...dialects.syntax import integer
from ...dialects.types import bytes_of
from ...support.sizes import PAGE, round_up
from ..analysis import AliasAnalysis, Liveness, liveness_through_calls
from ..analysis.blocks import outside_bodies
from ..analysis.calls import callee_name
from ..base import Pass
from ..needs import TILE_IR
from .insert_waits import check_waits_inserted
from .offsets import assign_offsets

Placed = tile.AllocOp | tile.CallOp
"""The ops that take room in a frame: a buffer, or a callee's own frame."""


@dataclass(frozen=True)
class AllocatePass(Pass):
    """Afterwards each `tile.alloc` and each callee's frame has an offset in its function's frame.

    Buffers that are never in use at the same time share memory. An argument of a call is in use
    only from the first to the last step of the callee that uses it.
    """

    name = "tile-allocate"
    needs = (TILE_IR,)

    def rewrite(self, module: ModuleOp) -> None:
        # Without its wait, a buffer would seem free while the disk still uses it.
        check_waits_inserted(module)
        aliases = AliasAnalysis(module)
        frames: dict[str, int] = {}
        # The disk reads and writes memory directly only at whole pages.
        has_transfers = any(isinstance(op, tile.StartOp) for op in module.walk())
        granule = PAGE if has_transfers else tile.ALIGNMENT
        livenesses = liveness_through_calls(aliases)
        for function in aliases.functions:
            liveness = livenesses[function.sym_name.data]
            ops = [op for op in liveness.ops if isinstance(op, Placed)]
            if any(op.at is None for op in ops):
                sizes = [round_up(_size(op, frames), granule) for op in ops]
                live_ranges = [_live_range(op, liveness) for op in ops]
                for op, offset in zip(ops, assign_offsets(sizes, live_ranges), strict=True):
                    op.at = integer(offset)
            frames[function.sym_name.data] = frame_bytes(function, frames)


def frame_bytes(function: func.FuncOp, frames: Mapping[str, int]) -> int:
    """The size of an allocated function's frame, given those of its callees."""
    placed = (op for op in outside_bodies(function) if isinstance(op, Placed))
    return max(
        (op.at.value.data + _size(op, frames) for op in placed if op.at is not None), default=0
    )


def _size(op: Placed, frames: Mapping[str, int]) -> int:
    if isinstance(op, tile.CallOp):
        return frames[callee_name(op)]
    return round_up(bytes_of(op.result), tile.ALIGNMENT)


def _live_range(op: Placed, liveness: Liveness) -> range:
    return liveness.extent(op) if isinstance(op, tile.CallOp) else liveness.live_range(op.result)
