"""Running the pipeline under one plan after another."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ...passes.analysis.blocks import entry_block
from ...passes.phasing.place import PlacePass
from ...passes.streaming.by_budget.fit_scratch import FitScratchPass, scratch_requirement
from ...passes.streaming.by_budget.fit_variables import FitVariablesPass, residency_candidates
from ...support.plan import Plan
from .footprint import Footprint
from .sketch import Sketch, Streamable, flops_of


class Transformer(Protocol):
    def transformed(self, passes: Sequence[ModulePass]) -> ModuleOp: ...
    def apply(self, module: ModuleOp, passes: Sequence[ModulePass]) -> ModuleOp: ...


class Trials:
    """Holds the module before any plan matters and one other, since compiling has a budget too."""

    def __init__(self, source: Transformer, passes: Callable[[Plan | None], list[ModulePass]]):
        self._source, self.passes = source, passes
        plain = passes(None)
        self._common = max(position_of(PlacePass, plain) + 1, 0)
        self.start = source.transformed(plain[: self._common])
        self._latest: tuple[Plan | None, ModuleOp] | None = None

    def can(self, kind: type[ModulePass], plan: Plan) -> bool:
        """Whether the source is early enough in the pipeline for a pass."""
        return position_of(kind, self.passes(plan)) >= 0

    def compiled(self, plan: Plan | None) -> ModuleOp:
        if self._latest is None or self._latest[0] != plan:
            module = self._source.apply(self._fresh(), self.passes(plan)[self._common :])
            self._latest = plan, module
        return self._latest[1]

    def footprint(self, plan: Plan | None) -> Footprint:
        return Footprint.of(self.compiled(plan))

    def sketch(self, plan: Plan) -> Sketch:
        """Goes as far as fusion, with all variables on disk."""
        passes = self.passes(replace(plan, resident=0))
        first, second = (position_of(kind, passes) for kind in (FitVariablesPass, FitScratchPass))
        module = self._source.apply(self._fresh(), passes[self._common : first])
        variables = [
            Streamable.of(unit)
            for unit in residency_candidates(module)
            if not unit.is_stated_remote
        ]
        flops = flops_of(block_of(module))
        self._source.apply(module, passes[first:second])
        return Sketch(plan, variables, scratch_requirement(block_of(module)), flops)

    def _fresh(self) -> ModuleOp:
        self._latest = None
        gc.collect()
        return self.start.clone()


def block_of(module: ModuleOp) -> Block:
    block = entry_block(module)
    assert block is not None
    return block


def position_of(kind: type[ModulePass], passes: Sequence[ModulePass]) -> int:
    return next((n for n, item in enumerate(passes) if isinstance(item, kind)), -1)
