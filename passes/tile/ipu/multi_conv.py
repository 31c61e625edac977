"""The joint plan for independent convolutions, which run in turn or side by side."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import isfinite
from typing import Literal

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ....dialects import tile
from ....dialects.diagnostics import warn
from ....dialects.module import functions_of
from ....dialects.names import from_ir, to_ir
from ....support.dtypes import Array
from ....support.errors import ModelError, OptionError
from ...analysis import AliasAnalysis
from ...analysis.levels import has_offsets
from ...base import Pass
from ...needs import TILE_IR
from .planning import SplitPlanner
from .trace import chip_of
from .work import work_of

Paths = Mapping[str, Sequence[tile.ComputeSetOp]]
"""The compute sets with each path's products, in order. A path cut into phases has several."""

_MOVABLE = tile.ComputeSetOp | tile.CopyOp | tile.StorageOp | tile.ViewOp
"""The ops whose order is constrained only by what they read and write."""


def divide_tiles(cycles: Sequence[Array], reserved: int, back_off: float) -> list[range] | None:
    """Disjoint tiles for each path, or None if one of them fits on none of those left to it.

    The paths come in order of their FLOPs, the least first, each with its least cycles on at most
    0, 1, 2, ... tiles.
    """
    count, total = len(cycles), len(cycles[0]) - 1
    shares, first, goal = [range(0)] * count, 0, 0.0
    for turn, path in enumerate([count - 1, *range(count - 1)]):
        waiting = count - 1 - turn
        allowed = cycles[path][: max(total - first - waiting * reserved, 0) + 1]
        if not isfinite(fastest := allowed[-1]):
            return None
        if turn == 0:
            enough = fastest * (1 + waiting * back_off)
        else:
            enough = max(fastest, goal) if waiting else fastest
        taken = int(np.argmax(np.isfinite(allowed) & (allowed <= enough)))
        goal = goal if turn else allowed[taken]
        shares[path], first = range(first, first + taken), first + taken
    return shares


@dataclass(frozen=True)
class PlanMultiConvPass(Pass):
    """Afterwards the products of each multi-convolution have a `share` of the tiles.

    A step labelled `fwd/HH` belongs to the path `HH` of the multi-convolution `fwd`, if that is
    among `groups`. In a `serial` plan each path may use all tiles. In a `parallel` plan the paths
    get disjoint tiles and share compute sets; with several IPUs, or if no such plan fits, the pass
    warns and plans serially. It runs between `lower-to-tile` and `tile-allocate`.

    `reserved-tiles` are held back for each path that is not yet planned. The largest path takes
    the fewest tiles that keep it within `1 + (paths - 1) * back-off` of its best cycles.
    """

    name = "tile-plan-multi-conv"
    needs = (TILE_IR,)
    is_essential = True

    groups: tuple[str, ...] = ()
    plan_type: Literal["parallel", "serial"] = "parallel"
    reserved_tiles: int = 50
    back_off: float = 0.1

    def rewrite(self, module: ModuleOp) -> None:
        if self.reserved_tiles < 0 or not 0 <= self.back_off < np.inf:
            raise OptionError("reserved-tiles and back-off must be finite and not negative")
        if has_offsets(module):
            raise ModelError(f"{self.name} changes lifetimes, so run it before tile-allocate")
        planner, aliases = SplitPlanner(chip_of(module)), AliasAnalysis(module)
        for function in functions_of(module):
            for group in self.groups:
                if paths := _paths(list(function.body.ops), group):
                    self._plan(group, paths, planner, aliases)

    def _plan(
        self, group: str, paths: Paths, planner: SplitPlanner, aliases: AliasAnalysis
    ) -> None:
        shares = self._parallel(paths, planner) if self.plan_type == "parallel" else None
        for label, steps in paths.items():
            tiles = shares[label] if shares else planner.chip.tile_set()
            for step in steps:
                share = tile.TileShare(to_ir(label).data, tiles.start, len(tiles))
                tile.ShareAttr(share).put_on(step.codelets[0])
        if shares:
            for alike in zip_longest(*paths.values()):
                _merge(group, [step for step in alike if step is not None], aliases)

    def _parallel(self, paths: Paths, planner: SplitPlanner) -> dict[str, range] | None:
        if planner.chip.ipus > 1:
            warn("a parallel plan cannot span several IPUs; planning serially")
            return None
        tiles, reserved = len(planner.chip.tile_set()), self.reserved_tiles
        if len(paths) * reserved > tiles:
            wanted, reserved = reserved, max(1, tiles // len(paths))
            warn(
                f"{len(paths)} x {wanted} reserved tiles exceed the {tiles} that there are; "
                f"reserving {reserved} for each path"
            )
        codelets = {label: [step.codelets[0] for step in steps] for label, steps in paths.items()}
        labels = sorted(paths, key=lambda label: sum(op.flops for op in codelets[label]))
        cycles = [
            np.sum([planner.cycles_by_tiles(work_of(op), tiles) for op in codelets[label]], axis=0)
            for label in labels
        ]
        if (shares := divide_tiles(cycles, max(reserved, 1), self.back_off)) is None:
            warn("no parallel plan fits the tiles; planning serially")
            return None
        return dict(zip(labels, shares, strict=True))


def _paths(ops: Sequence[Operation], group: str) -> Paths:
    paths: dict[str, list[tile.ComputeSetOp]] = defaultdict(list)
    for op in (op for op in ops if isinstance(op, tile.ComputeSetOp)):
        label, codelets = from_ir(op.label), op.codelets
        if label.startswith(f"{group}/") and len(codelets) == 1 and codelets[0].flops:
            paths[label].append(op)
    return paths


def _merge(label: str, steps: Sequence[tile.ComputeSetOp], aliases: AliasAnalysis) -> None:
    """Merges the steps into one compute set, less any that must follow another.

    It stands in the last one's place, and what depends on the earlier ones moves behind it.
    """
    block = steps[0].parent
    assert block is not None
    waiting, joined, delayed = set(steps), list[tile.ComputeSetOp](), list[Operation]()
    read, written = set[Hashable](), set[Hashable]()
    for op in list(block.ops):
        if not (joined or op in waiting):
            continue
        accesses = [(access.place.root, access.writes) for access in aliases.accesses(op)]
        must_follow = not isinstance(op, _MOVABLE) or any(
            root in written or (writes and root in read) for root, writes in accesses
        )
        if must_follow or op in waiting:
            if isinstance(op, tile.ComputeSetOp) and not must_follow:
                joined.append(op)
            else:
                delayed.append(op)
            for root, writes in accesses:
                (written if writes else read).add(root)
        if isinstance(op, tile.ComputeSetOp):
            waiting.discard(op)
        if not waiting:
            break
    if len(joined) > 1:
        codelets = [step.codelets[0] for step in joined]
        for codelet in codelets:
            codelet.detach()
        merged = tile.ComputeSetOp(label, codelets)
        merged.attributes.update(joined[0].attributes)
        last = next(op for op in reversed(block.ops) if op in steps)
        block.insert_op_after(merged, last)
        for op in (*joined, *delayed):
            op.detach()
        block.insert_ops_after(delayed, merged)
        for step in joined:
            step.erase()
