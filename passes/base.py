"""The base class of abele's passes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec

from ..dialects.diagnostics import IrError, warn
from ..dialects.graph import BindOp
from ..dialects.module import record_pass
from .needs import VALUES, Lack, ModuleFacts, Need
from .options import with_floats
from .utils.binds import sink_below_binds
from .utils.labels import dropping_stale_labels


@dataclass(frozen=True)
class Pass(ModulePass, ABC):
    """A pass that does its work or says what it lacks, and notes its name in the module.

    By those names, compiling resumes from printed IR. A pass may move ops by their operands and
    effects alone: what it leaves before the bind of a size that it uses is moved behind that bind.
    """

    needs: ClassVar[tuple[Need, ...]] = VALUES
    """Its preconditions. The first that is not met is reported, and the pass is skipped."""

    is_essential: ClassVar[bool] = False
    """Whether results would be wrong or absent without it, so that skipping it is an error."""

    @classmethod
    def from_spec(cls, spec: ArgSpec) -> Self:
        return super().from_spec(with_floats(cls, spec))

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None:
        """Does the work, on a module that meets the needs."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self._may_run(facts := ModuleFacts(op)):
            # A pass without needs is spared the walk for facts, and minds the labels itself.
            calls, binds = (facts.all(CallOp), facts.all(BindOp)) if self.needs else ((), ())
            with dropping_stale_labels(op, calls):
                self.rewrite(op)
            sink_below_binds(op, binds)
            record_pass(op, self.name)

    def _may_run(self, facts: ModuleFacts) -> bool:
        for need in self.needs:
            if (offender := need.offender(facts)) is None:
                continue
            if need.lack is Lack.LESS_TO_DO:
                warn(f"{self.name} finds little to do: {need.complaint}", offender)
                continue
            if self.is_essential and need.lack is not Lack.DONE:
                raise IrError(f"{self.name} cannot run: {need.complaint}", offender)
            warn(f"{self.name} is skipped: {need.complaint}", offender)
            return False
        return True
