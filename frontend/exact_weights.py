"""Finding the f32 weights of a file that bf16 holds exactly, as after an export from bf16."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp, UnitAttr

from ..dialects.graph import FileAttr, VariableOp
from ..dialects.graph.marks import FITS_BF16
from ..passes.base import Pass
from ..passes.needs import FROZEN_WEIGHTS, VALUES
from ..passes.weights.narrow import narrowable_weights
from ..runtime.cache import Cache, digest
from ..support.files.page_cache import uncache
from ..support.files.ranges import FileRange
from ..support.files.stamps import Stamp

_LEAST_ELEMENTS = 1 << 12
_FIRST_BLOCK, _BLOCK = 1 << 8, 1 << 18
"""The elements that are read at once. A short first block rules out a weight trained in f32."""

_MOST_CACHED_BLOCKS = 16


def _is_exact(place: FileRange, count: int, uncached: bool = False) -> bool:
    """Whether the low halves of so many f32 are all zero. It stops at the first block with another.

    A NaN is not exact, since rounding replaces its bits.
    """
    buffer = np.empty(min(count, _BLOCK), np.float32)
    for number, start in enumerate(range(0, count, _BLOCK), 1):
        place = place.read_into(block := buffer[: count - start])
        if uncached and (number % _MOST_CACHED_BLOCKS == 0 or start + _BLOCK >= count):
            uncache(place.path)
        if np.bitwise_or.reduce(block.view(np.uint32)) & 0xFFFF or np.isnan(block.max()):
            return False
    return True


@dataclass(frozen=True)
class FindExactWeightsPass(Pass):
    """Afterwards a large frozen f32 weight is marked `fits_bf16`, if bf16 holds all its elements.

    Only weights in files are read, and only those that `graph-narrow-weights` could narrow. The
    disk cache keeps the answers for each version of a file. With `uncached`, the file does not stay
    in the page cache.
    """

    name = "graph-find-exact-weights"
    needs = (*VALUES, FROZEN_WEIGHTS)

    uncached: bool = False

    def rewrite(self, module: ModuleOp) -> None:
        promising = defaultdict[str, list[tuple[VariableOp, FileRange]]](list)
        for op in narrowable_weights(module):
            if isinstance(op.source, FileAttr) and prod(op.whole_shape) >= _LEAST_ELEMENTS:
                place = op.source.data
                if place.is_raw and _is_exact(place, _FIRST_BLOCK):
                    promising[place.path].append((op, place))
        for path, weights in promising.items():
            self._mark(path, weights)

    def _mark(self, path: str, weights: Sequence[tuple[VariableOp, FileRange]]) -> None:
        cache, key = Cache(), digest(ascii([self.name, Stamp(path).key]), folder="frontend")
        known: dict[str, bool] = json.loads(cache.get(key) or b"{}")
        before = len(known)
        for op, place in weights:
            count = prod(op.whole_shape)
            if (extent := f"{place.offset}+{count}") not in known:
                known[extent] = _is_exact(place, count, self.uncached)
            if known[extent]:
                op.attributes[FITS_BF16] = UnitAttr()
        if len(known) > before:
            cache.put(key, json.dumps(known).encode())
